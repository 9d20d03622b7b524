"""Forwarding a door's audit events to the station, as part of the door's reports.

Each reply from the station contains a cursor: the sequence number and hash of the last event that the station
received. If the door's log has no such event, as after a restore, the door resends every event since joining
the station, and the station skips duplicates.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError

from edge.domain.events import STATION_ACTOR, StoredEvent
from edge.domain.people import Document
from edge.errors import SiteDataError
from edge.site import Site
from edge.store.database import StorageError
from edge.store.forwarded_events import LogCursor
from edge.store.log.reader import EventFilter
from edge.store.roster.replication_state import FOLLOWER_RULE

_MAX_REPORT_EVENTS = 1000
# These event types are not forwarded, because they are frequent and identify no person.
_ROUTINE_TYPES = frozenset({"door_opened", "door_closed", "exit_button"})
_EVENT_ADAPTER = TypeAdapter(StoredEvent)


class EventForwarder:
    """A reader of the events in a door's log that the station has not yet received."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self.cursor: LogCursor | None = None  # None until a reply from the station supplies it.

    def build_batch(self) -> Document:
        """Return report fields with the next events, or {} if `cursor` is None or the log is unreadable."""
        try:
            if not self.cursor:
                return {}
            rows = self._site.audit.fetch_page(self._find_resume_seq(*self.cursor), _MAX_REPORT_EVENTS)
            if not rows:
                return {"more_events": False}
        except SiteDataError:
            return {}
        events = [
            event
            for event in _parse_valid_events(rows)
            if event.type not in _ROUTINE_TYPES and event.actor != STATION_ACTOR
        ]
        cursor = rows[-1][0], str(rows[-1][-1])
        return {"events": events, "mark": cursor, "more_events": len(rows) == _MAX_REPORT_EVENTS}

    def _find_resume_seq(self, seq: int, event_hash: str) -> int:
        rows = self._site.audit.fetch_page(seq - 1, 1, seq)
        return seq if rows and str(rows[0][-1]) == event_hash else self._join_seq

    @cached_property
    def _join_seq(self) -> int:
        """The sequence number at which this door joined the station. Earlier events are not forwarded."""
        rule_events = self._site.audit.iter_events(EventFilter(types=["rule_set"]))
        return max(
            (
                event.seq
                for event in rule_events
                if (event.reason, event.details.get("name")) == FOLLOWER_RULE
            ),
            default=0,
        )


def store_forwarded_events(site: Site, door_key: str, door_name: str, report: Document) -> None:
    """Store the events in `report` under `door_name`, so that a door cannot forge another door's events."""
    events = [event._replace(door=door_name) for event in _parse_valid_events(report["events"])]
    with _discard_on_corruption(site):
        site.forwarded_events.add_events(door_key, events, report["mark"])


def get_forwarding_cursor(site: Site, door_key: str) -> LogCursor:
    with _discard_on_corruption(site):
        return site.forwarded_events.get_cursor(door_key)


@contextmanager
def _discard_on_corruption(site: Site) -> Iterator[None]:
    """Discard the forwarded-event database if the block finds it corrupt, and re-raise the error."""
    try:
        yield
    except StorageError as error:
        if error.is_corrupt:
            site.discard_forwarded_events()
        raise


def _parse_valid_events(rows: Iterable[Any]) -> list[StoredEvent]:
    events = []
    for row in rows:
        with suppress(ValidationError):
            events.append(_EVENT_ADAPTER.validate_python(row))
    return events

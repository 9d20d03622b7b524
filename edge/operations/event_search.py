"""Event queries on a site's log or on an auditor's archive. An archive can be searched without a site."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime, tzinfo
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from zoneinfo import ZoneInfo

from edge.clock import Clock, format_timestamp
from edge.domain.events import GRANT_VOIDED, StoredEvent
from edge.domain.names import to_name_key
from edge.domain.rule_names import RuleNames
from edge.errors import DaemonError, InputError, NotFoundError
from edge.operations.site_events import create_event_reader, describe_missing_events, find_forwarded_events
from edge.store.audit_archive.reader import AuditArchiveReader, open_archive_reader
from edge.store.log.reader import EventFilter as EventFilter
from edge.store.log.voided_grants import EffectiveEventReader, to_storage_filter

if TYPE_CHECKING:
    from edge.site import Site


class TailCursor(NamedTuple):
    """The position up to which the local log and the forwarded events have been read."""

    seq: int = 0
    forwarded_id: int = 0  # The row id of the latest event forwarded by another door.


class EventSearch(ABC):
    """An event source, with the time zone and the name lookup that are needed to parse a query."""

    log: EffectiveEventReader

    @property
    @abstractmethod
    def zone(self) -> tzinfo: ...

    @abstractmethod
    def get_current_time(self) -> datetime: ...

    @abstractmethod
    def check_export_path(self, path: Path) -> None:
        """Raise `InputError` if an export to `path` could overwrite the data that is being searched."""

    @abstractmethod
    def _find_person_id(self, name: str) -> str: ...

    def get_group_names(self) -> RuleNames:
        """Return the groups' current names. Without a roster, they are the logged keys."""
        return RuleNames()

    def build_filter(
        self,
        types: Sequence[str] = (),
        person: str | None = None,
        since: str | None = None,
        until: str | None = None,
        door: str | None = None,
    ) -> EventFilter:
        """Parse the user's input into an `EventFilter`. Raise `InputError` if an argument is invalid.

        Each of `types` lists event types, separated by commas or spaces. `person` is a name or an id, `since`
        and `until` are times for `DateTimeParser`, and `door` is a door name.
        """
        start, end = self._parse_period(since, until) if (since, until) != (None, None) else (None, None)
        door = None if door is None else door.strip().lower()
        if door is not None and not (door and self.log.get_latest(1, EventFilter(door=door))):
            raise NotFoundError(f"there are no events of a door called {door}")
        event_types = sorted({type_name for text in types for type_name in _parse_type_names(text)})
        return EventFilter(
            event_types, None if person is None else self._resolve_person_id(person), start, end, door
        )

    def describe_missing_events(self, event_filter: EventFilter) -> list[str]:
        """Return a warning for each door whose events could match `event_filter` but are not stored here."""
        return []

    def can_span_doors(self) -> bool:
        """Return whether the source can contain the events of several doors."""
        return True

    def find_absent_types(self, event_filter: EventFilter) -> list[str]:
        """Return the event types in `event_filter` that never occur in the log."""
        return (
            sorted(set(event_filter.types) - {*self.log.count_by_type(), GRANT_VOIDED})
            if event_filter.types
            else []
        )

    def _resolve_person_id(self, text: str) -> str:
        """Return the person id for `text`, which is a name or an id. An erased person is found only by id."""
        if re.fullmatch("[0-9a-f]+", text) and self.log.get_latest(1, EventFilter(person=text)):
            return text
        return self._find_person_id(text)

    def _parse_period(self, since: str | None, until: str | None) -> tuple[str | None, str | None]:
        from edge.domain.datetime_parser import DateTimeParser

        parser = DateTimeParser(self.get_current_time(), self.zone, "back")
        start_range = None if since is None else parser.parse_start(since)
        end_range = None if until is None else parser.parse_end(until, start_range)
        if start_range and end_range and start_range.start.timestamp() >= end_range.end.timestamp():
            raise InputError(
                f"the start ({start_range.start:%Y-%m-%d %H:%M %Z}) is not before "
                f"the end ({end_range.end:%Y-%m-%d %H:%M %Z})"
            )
        start = format_timestamp(start_range.start) if start_range else None
        end = format_timestamp(end_range.end) if end_range else None
        return start, end


class SiteEventSearch(EventSearch):
    """A search of a site's log. At a station, it includes the events that other doors have forwarded."""

    def __init__(self, site: "Site") -> None:
        self._site = site
        self.log = create_event_reader(site)

    def describe_missing_events(self, event_filter: EventFilter) -> list[str]:
        return describe_missing_events(self._site, event_filter.door)

    def get_group_names(self) -> RuleNames:
        from edge.operations.rule_names import get_rule_names  # An auditor's search does not load a site.

        return get_rule_names(self._site, "group")

    def can_span_doors(self) -> bool:
        return self.get_end_cursor().forwarded_id > 0

    @property
    def zone(self) -> tzinfo:
        return self._site.zone

    def get_current_time(self) -> datetime:
        return self._site.clock.now()

    def check_export_path(self, path: Path) -> None:
        self._site.paths.require_outside(path)

    def read_latest(self, count: int, event_filter: EventFilter) -> tuple[list[StoredEvent], TailCursor]:
        """Return the latest `count` events that match `event_filter`, and the cursor for `read_after`."""
        forwarded_events = find_forwarded_events(self._site)
        with (
            self._site.audit.db.read_transaction(),
            forwarded_events.db.read_transaction() if forwarded_events else nullcontext(),
        ):
            return self._create_live_reader().get_latest(count, event_filter), self.get_end_cursor()

    def read_after(
        self, cursor: TailCursor, event_filter: EventFilter
    ) -> tuple[list[StoredEvent], TailCursor]:
        """Return the events after `cursor` that match `event_filter`, and the new cursor."""
        log = self._site.audit
        with log.db.read_transaction():
            end_cursor = self.get_end_cursor()
            events = (
                list(log.iter_events(to_storage_filter(event_filter), cursor.seq))
                if end_cursor.seq != cursor.seq
                else []
            )
        if end_cursor.forwarded_id != cursor.forwarded_id:
            events += self._site.forwarded_events.get_events_in_id_range(
                cursor.forwarded_id, end_cursor.forwarded_id, to_storage_filter(event_filter)
            )
        return self._create_live_reader().to_effective_events(events, event_filter), end_cursor

    def _create_live_reader(self) -> EffectiveEventReader:
        return create_event_reader(self._site, self._fetch_voided_grants)

    def _fetch_voided_grants(self) -> list[int]:
        """Ask the daemon for the sequence numbers of voided grants, as the log may not yet record a void."""
        from edge.transport.control.client import send_request

        with suppress(DaemonError):  # If no daemon is running, the log is the only source.
            return list(send_request(self._site, "withdrawn")["grants"])
        return []

    def get_end_cursor(self) -> TailCursor:
        forwarded_events = find_forwarded_events(self._site)
        return TailCursor(
            self._site.audit.get_last_seq(), forwarded_events.get_last_id() if forwarded_events else 0
        )

    def _find_person_id(self, name: str) -> str:
        return self._site.roster.get_person_by_name(name).id


class ArchiveEventSearch(EventSearch):
    def __init__(self, path: Path, archive: AuditArchiveReader, zone: str | None) -> None:
        self._path = path
        self._zones = {zone} if zone else archive.get_time_zones()
        self.log = EffectiveEventReader(archive)

    @cached_property
    def zone(self) -> tzinfo:
        """Return the requested time zone, or else the time zone that the archive records for its doors.

        Doors on release 0.1 report no time zone, so the fallback is this host's time zone.
        """
        from dateutil import tz

        if len(self._zones) > 1:
            raise InputError(f"{self._path} has doors in several time zones: choose one with --zone")
        try:
            return ZoneInfo(*self._zones) if self._zones else tz.tzlocal()
        except (KeyError, ValueError, OSError):
            raise InputError(f"{min(self._zones)!r} is not a time zone such as Europe/London") from None

    def get_current_time(self) -> datetime:
        return Clock().now()

    def check_export_path(self, path: Path) -> None:
        if path.exists() and path.samefile(self._path):
            raise InputError(f"{path} is the auditor's file itself: choose another name")

    def _find_person_id(self, name: str) -> str:
        ids = sorted(
            id
            for id, stored_name in self.log.get_names().items()
            if to_name_key(stored_name) == to_name_key(name)
        )
        if not ids:
            raise NotFoundError(f"nobody in {self._path} is called {name}")
        if len(ids) > 1:
            raise InputError(
                f"{len(ids)} people are called {name}: give one of the ids {', '.join(ids[:10])}"
            )
        return ids[0]


@contextmanager
def open_archive_search(path: Path, zone: str | None = None) -> Iterator[ArchiveEventSearch]:
    with open_archive_reader(path) as archive:
        yield ArchiveEventSearch(path, archive, zone)


def find_event_details(site: "Site", seq: int) -> dict[str, Any]:
    """Return the details of event `seq` in the door's own log, or {} if there is no such event."""
    return next((event.details for event in site.audit.get_latest(1, EventFilter(seqs=[seq]))), {})


def _parse_type_names(text: str) -> list[str]:
    type_names = text.lower().replace(",", " ").split()
    if not re.fullmatch(r"[\w-]+", "".join(type_names)):
        raise InputError(f"{text!r} is not a type of event, such as denied")
    return type_names

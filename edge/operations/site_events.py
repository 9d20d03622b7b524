"""A combined view of a station's log and the events that its doors have forwarded."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from edge.clock import format_timestamp
from edge.domain.events import StoredEvent
from edge.errors import CorruptDataError, SiteDataError
from edge.store.database import StorageError
from edge.store.forwarded_events import ForwardedEventStore
from edge.store.log.reader import AuditReader, EventFilter
from edge.store.log.voided_grants import (
    EffectiveEventReader,
    EventSource,
    UnloggedVoidsCallback,
    VoidedGrants,
)
from edge.store.roster.replication_state import get_follower_names, is_follower
from edge.transport.replication.replica_status import get_latest_reports, is_report_stale

if TYPE_CHECKING:
    from edge.site import Site


class _MergedEventSource:
    """An `EventSource` that merges the local log and the forwarded events by time."""

    def __init__(self, local_log: AuditReader, forwarded_events: ForwardedEventStore) -> None:
        self._local_log, self._forwarded_events = local_log, forwarded_events

    def iter_events(self, event_filter: EventFilter) -> Iterator[StoredEvent]:
        streams = [source.iter_events(event_filter) for source in self._list_sources(event_filter)]
        with explain_forwarded_corruption(self._local_log.db.path):
            yield from heapq.merge(*streams, key=_get_sort_key)

    def get_latest(self, count: int, event_filter: EventFilter) -> list[StoredEvent]:
        with explain_forwarded_corruption(self._local_log.db.path):
            pages = [source.get_latest(count, event_filter) for source in self._list_sources(event_filter)]
        return list(heapq.merge(*pages, key=_get_sort_key))[-count:]

    def get_names(self, person_ids: Iterable[str] | None = None) -> dict[str, str]:
        return self._local_log.get_names(person_ids)

    def count_by_type(self) -> dict[str, int]:
        return dict(
            Counter(self._local_log.count_by_type()) + Counter(self._forwarded_events.count_by_type())
        )

    def _list_sources(self, event_filter: EventFilter) -> list[AuditReader | ForwardedEventStore]:
        if event_filter.door and not self._forwarded_events.has_door(event_filter.door):
            return [self._local_log]
        return [self._local_log, self._forwarded_events]


@contextmanager
def explain_forwarded_corruption(local_log_path: Path) -> Iterator[None]:
    """Replace the remedy of a corrupt store of forwarded events, which a restore would not repair."""
    try:
        yield
    except StorageError as error:
        if not error.is_corrupt or error.path == local_log_path:
            raise
        raise CorruptDataError(
            error.problem, "delete it and restart the daemon: the doors send their events again"
        ) from None


def _get_sort_key(event: StoredEvent) -> str:
    return str(event.time)  # The `time` of a corrupt row can have any type.


class _StationEventReader(EffectiveEventReader):
    def __init__(
        self,
        local_log: AuditReader,
        forwarded_events: ForwardedEventStore,
        get_unlogged_voids: UnloggedVoidsCallback,
    ) -> None:
        super().__init__(_MergedEventSource(local_log, forwarded_events), get_unlogged_voids)
        self._local_log, self._forwarded_events = local_log, forwarded_events

    def _is_voided(self, grant: StoredEvent, voided_grants: VoidedGrants) -> bool:
        has_voided_seq = super()._is_voided(grant, voided_grants)
        return has_voided_seq and not self._forwarded_events.is_false_void_match(grant)

    def _get_local_log(self) -> EventSource:
        return self._local_log


def find_forwarded_events(site: "Site") -> ForwardedEventStore | None:
    """Return the store of forwarded events, or None if it does not exist or cannot be opened.

    `describe_missing_events` reports a store that cannot be opened.
    """
    with suppress(SiteDataError):
        return site.forwarded_events if site.paths.forwarded_events.exists() else None
    return None


def create_event_reader(
    site: "Site", get_unlogged_voids: UnloggedVoidsCallback = tuple
) -> EffectiveEventReader:
    """Return a reader of the local log and, at a station, of the events that other doors have forwarded."""
    if forwarded_events := find_forwarded_events(site):
        return _StationEventReader(site.audit, forwarded_events, get_unlogged_voids)
    return EffectiveEventReader(site.audit, get_unlogged_voids)


def describe_missing_events(site: "Site", door_name: str | None = None) -> list[str]:
    """Return warnings about the doors whose events are missing here. `door_name` limits them to one door."""
    with suppress(SiteDataError, ValueError):  # The log can be read without the roster and the settings.
        return list(_iter_missing_event_warnings(site, door_name))
    return []


def _iter_missing_event_warnings(site: "Site", door_name: str | None) -> Iterator[str]:
    if is_follower(site.roster) and not door_name:
        yield "These are this door's events alone: the enrolment station has those of every door."
    forwarded_events = find_forwarded_events(site)
    if not forwarded_events and site.paths.forwarded_events.exists():
        yield f"The other doors' events are left out, because {site.paths.forwarded_events} cannot be read."
        return
    forwarding_doors = {
        name
        for key, name in get_follower_names(site.roster).items()
        if forwarded_events and forwarded_events.get_cursor(key)[0]
    }
    for name, report in get_latest_reports(site.roster).items():
        if door_name not in (None, name):
            continue
        if not (events_until := report.get("events_until")) or name not in forwarding_doors:
            yield f"The events of door {name} have not arrived here: see `handgate doors list`."
        elif events_until != report["heard"] or is_report_stale(report, site.clock.now()):
            local_time = datetime.fromisoformat(events_until).astimezone(site.zone)
            yield f"The events of door {name} since {local_time:%Y-%m-%d %H:%M} have not arrived here."


def prune_forwarded_events(site: "Site") -> None:
    """Delete the forwarded events that are past retention and older than the station's oldest event.

    Nothing is deleted until the station's own log has been pruned.
    """
    if (
        site.paths.forwarded_events.exists()
        and site.audit.get_head().base_seq
        and (oldest_rows := site.audit.fetch_page(0, 1))
    ):
        cutoff = format_timestamp(site.clock.now() - timedelta(days=site.config.storage.keep_events_days))
        site.forwarded_events.prune_events(min(cutoff, StoredEvent._make(oldest_rows[0]).time))

"""Event readers that report voided grants under the type `GRANT_VOIDED`.

A grant is committed before the lock is released, and events are immutable. If a lockdown or another reason
for denial occurs during that commit, the door stays locked and a later event voids the grant.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from heapq import merge
from typing import Protocol

from edge.domain.events import GRANT_VOIDED, GRANTED, VOIDING_TYPES, StoredEvent
from edge.store.log.reader import EventFilter

VoidedGrants = set[tuple[str, str, int]]  # (door, log segment, seq) of each voided grant.
# Returns the seqs of this door's grants that the daemon has voided. The voiding events may not be logged yet.
UnloggedVoidsCallback = Callable[[], Sequence[int]]


class EventSource(Protocol):
    """A store of events. `iter_events` and `get_latest` return events oldest first."""

    def iter_events(self, event_filter: EventFilter) -> Iterator[StoredEvent]: ...
    def get_latest(self, count: int, event_filter: EventFilter) -> list[StoredEvent]: ...
    def get_names(self, person_ids: Iterable[str] | None = None) -> dict[str, str]: ...
    def count_by_type(self) -> dict[str, int]: ...


class EffectiveEventReader:
    """A view of an `EventSource` that reports voided grants under the type `GRANT_VOIDED`.

    A `granted` event then means that the door unlocked, or sent the card number to the OSDP panel.
    """

    def __init__(self, source: EventSource, get_unlogged_voids: UnloggedVoidsCallback = tuple) -> None:
        """Wrap `source`. Pass `get_unlogged_voids` if the consumer cannot retract an event afterwards.

        `get_unlogged_voids` identifies the grants that are voided but whose voiding event is not yet
        committed.
        """
        self.source, self.get_names, self.count_by_type = source, source.get_names, source.count_by_type
        self._get_unlogged_voids = get_unlogged_voids

    def iter_events(self, event_filter: EventFilter) -> Iterator[StoredEvent]:
        if _needs_voided_grant_lookup(event_filter):
            return self._merge_voided_grants(self.source.iter_events(event_filter), event_filter)
        return self._iter_effective_events(self.source.iter_events(event_filter), event_filter)

    def get_latest(self, count: int, event_filter: EventFilter) -> list[StoredEvent]:
        if _needs_voided_grant_lookup(event_filter):
            other_events = self.source.get_latest(count, event_filter)
            recent_filter = (
                replace(event_filter, since=str(other_events[0].time))
                if 0 < count == len(other_events)
                else event_filter
            )
            return list(deque(self._merge_voided_grants(other_events, recent_filter), count))
        fetch_count = count
        while True:
            stored_events = self.source.get_latest(fetch_count, event_filter)
            effective_events = self.to_effective_events(stored_events, event_filter)
            if len(effective_events) >= count or len(stored_events) < fetch_count:
                return effective_events[len(effective_events) - min(count, len(effective_events)) :]
            fetch_count *= 2

    def to_effective_events(self, events: list[StoredEvent], event_filter: EventFilter) -> list[StoredEvent]:
        """Return `events` with the type of each voided grant changed to `GRANT_VOIDED`.

        `events` must have been read with `to_storage_filter(event_filter)`. Grants that do not match
        `event_filter` after this change are omitted.
        """
        grant_times = [
            event.time for event in events if event.type == GRANTED and isinstance(event.time, str)
        ]
        if not grant_times:
            return events
        return list(self._iter_effective_events(events, replace(event_filter, since=min(grant_times))))

    def _merge_voided_grants(
        self, other_events: Iterable[StoredEvent], event_filter: EventFilter
    ) -> Iterator[StoredEvent]:
        """Merge the voided grants that match `event_filter` into `other_events` by time.

        No other grant is read.
        """
        voided_grants = self._find_voided_grants(event_filter)
        seqs = [seq for _, _, seq in voided_grants]
        grants = self.source.iter_events(replace(event_filter, types=[GRANTED], seqs=seqs)) if seqs else ()
        return merge(
            self._iter_effective_events(grants, event_filter, voided_grants),
            other_events,
            key=lambda event: str(event.time),
        )

    def _iter_effective_events(
        self,
        events: Iterable[StoredEvent],
        event_filter: EventFilter,
        voided_grants: VoidedGrants | None = None,
    ) -> Iterator[StoredEvent]:
        for event in events:
            if event.type == GRANTED:
                if voided_grants is None:
                    voided_grants = self._find_voided_grants(event_filter)
                if voided_grants and self._is_voided(event, voided_grants):
                    event = event._replace(type=GRANT_VOIDED)
            if not event_filter.types or event.type in event_filter.types:
                yield event

    def _is_voided(self, grant: StoredEvent, voided_grants: VoidedGrants) -> bool:
        return (grant.door, grant.stretch, grant.seq) in voided_grants

    def _get_local_log(self) -> EventSource:
        """Return the log that the seqs from `get_unlogged_voids` refer to."""
        return self.source

    def _find_voided_grants(self, event_filter: EventFilter) -> VoidedGrants:
        seqs = self._get_unlogged_voids()
        local_grants = self._get_local_log().iter_events(EventFilter(seqs=seqs)) if seqs else ()
        voided_grants = {(grant.door, grant.stretch, grant.seq) for grant in local_grants}
        voiding_events = self.source.iter_events(
            replace(event_filter, types=VOIDING_TYPES, until=None, voiding_only=True)
        )
        return voided_grants | {
            (event.door, event.stretch, event.details.get("withdraws") or event.details.get("grant", 0))
            for event in voiding_events
        }


def to_storage_filter(event_filter: EventFilter) -> EventFilter:
    """Return `event_filter`, with `GRANTED` added if its types include `GRANT_VOIDED`.

    Voided grants are stored with the type `GRANTED`.
    """
    if _needs_voided_grant_lookup(event_filter):
        return replace(event_filter, types=[*event_filter.types, GRANTED])
    return event_filter


def _needs_voided_grant_lookup(event_filter: EventFilter) -> bool:
    return GRANT_VOIDED in event_filter.types and GRANTED not in event_filter.types

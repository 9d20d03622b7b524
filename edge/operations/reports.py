"""The entrance report and the attendance report, both built from audit events."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, tzinfo
from typing import NamedTuple

from edge.domain.events import ACCESS_CHANGED, ADDED, GRANTED, StoredEvent
from edge.domain.rule_names import RuleNames
from edge.operations.event_search import EventFilter, EventSearch

EVERYWHERE = "every door, always"
ACCESS_TYPES = (ADDED, ACCESS_CHANGED)


class EntranceRow(NamedTuple):
    """One granted entry through a door. `person` is the person id.

    `shown` is the presented factors, such as "hand". `right` is the access right that allowed the entry,
    which the actor `given_by` granted at the time `given`. `dates_set_by` is the actor who last set the
    person's validity period.
    """

    time: datetime
    door: str
    name: str | None  # None for an erased person.
    shown: str | None
    right: str | None
    given_by: str | None
    given: datetime | None
    dates_set_by: str | None
    clock_trusted: bool
    person: str | None


class AttendanceRow(NamedTuple):
    """One person's entries on one day. `person` is the person id, and `entries` is the number of entries.

    `first` and `last` are the times of the first and last entry, as HH:MM. `doors` is a space-separated list
    of door names.
    """

    day: date
    name: str | None
    entries: int
    first: str
    last: str
    doors: str
    person: str | None


class EntryRight(NamedTuple):
    """The access right that allowed an entry. The fields are those of `EntranceRow`."""

    right: str | None
    given_by: str | None
    given: datetime | None
    dates_set_by: str | None


class _AccessSnapshot(NamedTuple):
    """A person's access from the timestamp `valid_from` onwards.

    `rights` maps each access right to the actor who granted it and the time. `dates` is the (starts, expires)
    pair, which the actor `dates_set_by` set.
    """

    valid_from: str
    rights: dict[str | None, tuple[str | None, datetime]]
    dates: tuple[object, object]
    dates_set_by: str | None


_NO_ACCESS = _AccessSnapshot("", {}, (None, None), None)


class AccessHistory:
    """Who gave people each of their rights, from the events of `ACCESS_TYPES`. Times are in `zone`."""

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone
        self._snapshots: dict[str | None, list[_AccessSnapshot]] = defaultdict(list)

    def add_events(self, events: Iterable[StoredEvent]) -> None:
        """Add `events`, in which each person's must be oldest first."""
        for event in events:
            with suppress(AttributeError, TypeError):  # The event is corrupt.
                self._add_event(event)

    def _add_event(self, event: StoredEvent) -> None:
        access, snapshots = event.details.get("access", {}), self._snapshots[event.person]
        previous = snapshots[-1] if snapshots else _NO_ACCESS
        rights: list[str | None] = [f"group {group}" for group in access.get("groups", ())]
        rights += [EVERYWHERE] * access.get("everywhere", not rights)
        dates = access.get("starts"), access.get("expires")
        origin = event.actor, event.instant.astimezone(self._zone)
        origins = {right: previous.rights.get(right, origin) for right in rights}
        dates_set_by = previous.dates_set_by if dates == previous.dates else event.actor
        snapshots.append(_AccessSnapshot(max(event.time, previous.valid_from), origins, dates, dates_set_by))

    def find_right(self, grant: StoredEvent, group_names: RuleNames) -> EntryRight:
        detail, snapshots = grant.details, self._snapshots.get(grant.person, [])
        if "group" in detail:
            right: str | None = f"group {detail['group']}"
        else:
            right = EVERYWHERE if detail.get("everywhere") else None
        index = bisect_right(snapshots, grant.time, key=lambda snapshot: snapshot.valid_from)
        snapshot = snapshots[index - 1] if index else _NO_ACCESS
        given_by, given = snapshot.rights.get(right, (None, None))
        if "group" in detail:
            right = f"group {group_names.get_name(str(detail['group']))}"
        return EntryRight(right, given_by, given, snapshot.dates_set_by)


def iter_entrances(search: EventSearch, event_filter: EventFilter) -> Iterator[EntranceRow]:
    """Yield a row for each `granted` event that matches `event_filter`.

    `given_by` and `given` are None unless `search` includes the event that granted the right. On a site with
    several doors, that event is in the station's log.
    """
    names, zone = search.log.get_names(), search.zone
    group_names = search.get_group_names()
    (access_history := AccessHistory(zone)).add_events(
        search.log.iter_events(EventFilter(ACCESS_TYPES, event_filter.person, until=event_filter.until))
    )
    for grant in _iter_grants(search, event_filter):
        yield EntranceRow(
            grant.instant.astimezone(zone),
            grant.door,
            names.get(grant.person or ""),
            grant.details.get("method"),
            *access_history.find_right(grant, group_names),
            bool(grant.clock_trusted),
            grant.person,
        )


def iter_attendance(search: EventSearch, event_filter: EventFilter) -> Iterator[AttendanceRow]:
    """Yield a row for each person and day with a grant that matches `event_filter`.

    The rows are sorted by day in the time zone of `search`, then by name.
    """
    names, zone = search.log.get_names(), search.zone
    visits: dict[tuple[date, str | None], tuple[int, datetime, datetime, frozenset[str]]] = {}
    for grant in _iter_grants(search, event_filter):
        instant = grant.instant  # In UTC: local times repeat when daylight saving time ends.
        visit_key = instant.astimezone(zone).date(), grant.person
        count, first_time, last_time, doors = visits.get(visit_key, (0, instant, instant, frozenset[str]()))
        doors = doors if grant.door in doors else doors | {grant.door}
        visits[visit_key] = count + 1, min(first_time, instant), max(last_time, instant), doors
    for day, person_id in sorted(visits, key=lambda key: (key[0], names.get(key[1] or "", "").casefold())):
        count, first_time, last_time, doors = visits[day, person_id]
        time_texts = f"{first_time.astimezone(zone):%H:%M}", f"{last_time.astimezone(zone):%H:%M}"
        yield AttendanceRow(
            day, names.get(person_id or ""), count, *time_texts, " ".join(sorted(doors)), person_id
        )


def _iter_grants(search: EventSearch, event_filter: EventFilter) -> Iterator[StoredEvent]:
    return search.log.iter_events(replace(event_filter, types=[GRANTED]))

"""Comparison of access before and after a change to the rules or to people's groups."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

from edge.domain.policy import FACTORS, Access, Group, Rules, evaluate_access
from edge.domain.sample_calendar import Holidays, SampleCalendar
from edge.domain.schedule import Window
from edge.domain.settings.door import DoorSettings

_PROBE_KEY = "probe"
_UTC_DOOR = DoorSettings(time_zone="UTC")
Transition = tuple[Access, Access]  # A person's rights before and after the change.


class AccessChange(NamedTuple):
    is_gain: bool
    doors: tuple[str, ...]
    times: str  # Such as "at all times" or "on Mon-Fri 18:00-22:00".


def compare_access(
    old_rules: Rules,
    new_rules: Rules,
    transitions: Iterable[Transition],
    door_names: Sequence[str],
    now: datetime,
) -> dict[AccessChange, list[Transition]]:
    """Return each gain and loss of access from the local time `now` onward, with the affected `transitions`.

    Only groups and `everywhere` are compared: pass each distinct pair once, and omit suspended and expired
    people. A lockdown is ignored, because the change outlasts it.
    """
    calendar = SampleCalendar(now, old_rules.holidays, new_rules.holidays)
    old_policy, new_policy = _PolicySampler(old_rules, calendar), _PolicySampler(new_rules, calendar)
    # Doors that the same groups include have the same result.
    groups = [*old_rules.groups.values(), *new_rules.groups.values()]
    door_classes = defaultdict(list)
    for door in door_names:
        door_classes[tuple(group.includes_door(door) for group in groups)].append(door)
    format_minutes = cache(calendar.format_minutes)
    changes = defaultdict(list)
    for old_access, new_access in transitions:
        doors_by_difference: dict[tuple[bool, int], list[str]] = defaultdict(list)
        for doors in door_classes.values():
            old_mask = old_policy.find_minutes(old_access, doors[0])
            new_mask = new_policy.find_minutes(new_access, doors[0])
            if old_mask != new_mask:
                doors_by_difference[False, old_mask & ~new_mask] += doors
                doors_by_difference[True, new_mask & ~old_mask] += doors
        for (is_gain, mask), doors in doors_by_difference.items():
            if mask:
                change = AccessChange(is_gain, tuple(sorted(doors)), format_minutes(mask))
                changes[change].append((old_access, new_access))
    return dict(changes)


def is_schedule_allowed(
    windows: tuple[Window, ...], holidays: Holidays, instant: datetime, door: DoorSettings = _UTC_DOOR
) -> bool:
    """Return whether `door` admits, at `instant`, a member of a group whose schedule has `windows`."""
    rules = Rules({_PROBE_KEY: Group(schedule=_PROBE_KEY)}, {_PROBE_KEY: windows}, holidays)
    return evaluate_access(Access((_PROBE_KEY,)), False, set(FACTORS), rules, door, instant).is_allowed


class _PolicySampler:
    """Finds the minutes of `calendar` at which `rules` admit a person. Each schedule is sampled once."""

    def __init__(self, rules: Rules, calendar: SampleCalendar) -> None:
        self._rules, self._calendar = rules, calendar
        self._masks: dict[str | None, int] = {None: calendar.all_minutes}

    def find_minutes(self, access: Access, door_name: str) -> int:
        """Return the mask of the minutes at which any one right of `access` is allowed at `door_name`."""
        if access.everywhere:
            return self._calendar.all_minutes
        groups = filter(None, map(self._rules.groups.get, access.groups))
        return reduce(
            or_,
            (self._sample_schedule(group.schedule) for group in groups if group.includes_door(door_name)),
            0,
        )

    def _sample_schedule(self, key: str | None) -> int:
        if key is not None and key not in self._masks:
            windows = self._rules.schedules.get(key, ())
            self._masks[key] = self._calendar.find_minutes(windows, self._rules.holidays, is_schedule_allowed)
        return self._masks[key]

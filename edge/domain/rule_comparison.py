"""The consequences of a change to a group, a schedule, a holiday or the opening hours."""

import math
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, date, datetime
from enum import Enum, auto
from functools import cache, partial
from typing import NamedTuple

from edge.domain.access_comparison import AccessChange, compare_access
from edge.domain.open_hours import OpenHours
from edge.domain.policy import Access, Rules
from edge.domain.sample_calendar import Holidays, SampleCalendar
from edge.domain.schedule import Window


class DoorMode(NamedTuple):
    """The part of one door's state that decides, with the schedules and holidays, whether it is unlocked."""

    hours: OpenHours | None = None
    ended_day: date | None = None  # The opening periods that start on this day were ended early.
    is_locked_down: bool = False


class SiteRules(NamedTuple):
    rules: Rules
    doors: Mapping[str, DoorMode]  # Every door of the site, by name.


class LockEffect(Enum):
    UNLOCKS_NOW = auto()
    MAY_UNLOCK_NOW = auto()  # It depends on when somebody last came in.
    LOCKS_NOW = auto()  # If the door is unlocked.
    MAY_LOCK_NOW = auto()
    UNLOCKS = auto()  # Once somebody has come in.
    UNLOCKS_UNATTENDED = auto()
    REQUIRES_ENTRY = auto()  # The door was unlocked unattended.
    LOCKS = auto()


class LockChange(NamedTuple):
    effect: LockEffect
    times: str = ""  # As in `AccessChange`. Empty for an effect at the present time.


class RuleComparison(NamedTuple):
    access_changes: dict[AccessChange, list[Access]]  # With the affected memberships.
    lock_changes: dict[LockChange, list[str]]  # With the affected doors.
    delegated_groups: list[str]  # The keys of the groups that reception gains.
    new_default_access: Access | None  # What a new person gets, if that changes.


def compare_rules(
    old: SiteRules, new: SiteRules, memberships: Iterable[Access], now: datetime
) -> RuleComparison:
    """Return what replacing `old` with `new` at the local time `now` does. See `compare_access`."""
    transitions = ((access, access) for access in memberships)
    access_changes = compare_access(old.rules, new.rules, transitions, list(new.doors), now)
    old_keys, new_keys = (
        {key for key, group in state.rules.groups.items() if group.reception} for state in (old, new)
    )
    is_default_changed = bool(old.rules.groups) != bool(new.rules.groups)
    return RuleComparison(
        {change: [access for access, _ in pairs] for change, pairs in access_changes.items()},
        _compare_locks(old, new, now),
        sorted(new_keys - old_keys),
        Access(everywhere=not new.rules.groups) if is_default_changed else None,
    )


def _compare_locks(old: SiteRules, new: SiteRules, now: datetime) -> dict[LockChange, list[str]]:
    calendar = SampleCalendar(now, old.rules.holidays, new.rules.holidays)
    find_old_minutes, find_new_minutes = (
        cache(partial(_find_open_minutes, calendar, state.rules)) for state in (old, new)
    )

    @cache
    def compare_modes(old_mode: DoorMode, new_mode: DoorMode) -> list[LockChange]:
        old_threshold = _find_entry_threshold(old.rules, old_mode, now)
        new_threshold = _find_entry_threshold(new.rules, new_mode, now)
        old_hours, new_hours = old_mode.hours, new_mode.hours
        old_mask, new_mask = find_old_minutes(old_hours), find_new_minutes(new_hours)
        was_unattended, is_unattended = (bool(hours and hours.unattended) for hours in (old_hours, new_hours))
        masks = {
            LockEffect.UNLOCKS: new_mask & ~old_mask if not is_unattended else 0,
            LockEffect.UNLOCKS_UNATTENDED: new_mask & ~(old_mask * was_unattended) if is_unattended else 0,
            LockEffect.REQUIRES_ENTRY: new_mask & old_mask if was_unattended > is_unattended else 0,
            LockEffect.LOCKS: old_mask & ~new_mask,
        }
        return [
            *map(LockChange, _compare_thresholds(old_threshold, new_threshold)),
            *(LockChange(effect, calendar.format_minutes(mask)) for effect, mask in masks.items() if mask),
        ]

    doors_by_change: dict[LockChange, list[str]] = {}
    for door, new_mode in new.doors.items():
        for change in compare_modes(old.doors[door], new_mode):
            doors_by_change.setdefault(change, []).append(door)
    return doors_by_change


def _find_open_minutes(calendar: SampleCalendar, rules: Rules, hours: OpenHours | None) -> int:
    """Return the mask of the minutes of `calendar` that lie in an opening period of `hours`."""
    if not hours or hours.schedule not in rules.schedules:
        return 0
    return calendar.find_minutes(rules.schedules[hours.schedule], rules.holidays, _has_opening_period)


def _has_opening_period(windows: tuple[Window, ...], holidays: Holidays, wall_time: datetime) -> bool:
    return OpenHours("probe").find_period(Rules({}, {"probe": windows}, holidays), wall_time, UTC) is not None


def _find_entry_threshold(rules: Rules, mode: DoorMode, now: datetime) -> float:
    """Return the POSIX time since which an entry leaves the door unlocked at `now`.

    The result is -inf if the door needs no entry, and inf if no entry unlocks it.
    """
    hours, ended_day, is_locked_down = mode
    if is_locked_down or not hours or hours.schedule not in rules.schedules:
        return math.inf
    period = hours.find_period(rules, now, now.tzinfo or UTC)
    if not period or not hours.should_unlock(period, period.start, ended_day):
        return math.inf
    return -math.inf if hours.should_unlock(period, None, ended_day) else period.earliest_entry.timestamp()


def _compare_thresholds(old_threshold: float, new_threshold: float) -> Iterator[LockEffect]:
    if new_threshold < old_threshold:
        yield LockEffect.UNLOCKS_NOW if new_threshold == -math.inf else LockEffect.MAY_UNLOCK_NOW
    elif new_threshold > old_threshold:
        yield LockEffect.LOCKS_NOW if new_threshold == math.inf else LockEffect.MAY_LOCK_NOW

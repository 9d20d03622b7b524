"""The effect of an import on a person's access: a comparison of the policy before and after it."""

import math
from datetime import datetime
from functools import cache
from typing import NamedTuple

from edge.domain.policy import FACTORS, Access, Rules, has_sufficient_factors
from edge.domain.schedule import Window
from edge.domain.settings.door import DoorSettings
from edge.operations.member_import.memberships import get_period

_DAY_SECONDS = 24 * 3600
_LOSS_HORIZON_SECONDS = 31 * _DAY_SECONDS  # An end that moves to a later date than this is no loss yet.
_MAX_RENEWAL_SECONDS = 3653 * _DAY_SECONDS  # An extension by over ten years amounts to removing the end.
_MASS_CHANGE_FRACTION = 0.1
_MAX_ORDINARY_COUNT = 2  # So many changes are normal in one week at the smallest site.

# A door and a weekly window in which it opens. None stands for every door, or for all times.
_Permission = tuple[str | None, Window | None]


class Rights(NamedTuple):
    access: Access
    is_suspended: bool


class Effect(NamedTuple):
    loses_access: bool
    lifts_limit: bool
    gains_access: bool  # Unlike `lifts_limit`, this includes an ordinary renewal.


class MassChange(NamedTuple):
    """Of `member_count` members, `lost_count` would lose access and `lifted_count` have a limit lifted."""

    lost_count: int
    lifted_count: int
    member_count: int

    def __str__(self) -> str:
        return (
            f"of {self.member_count:,} members, {self.lost_count:,} would lose access "
            f"and {self.lifted_count:,} would have a limit lifted"
        )


def is_mass_change(count: int, member_count: int) -> bool:
    return count > max(_MAX_ORDINARY_COUNT, _MASS_CHANGE_FRACTION * member_count)


class EffectEvaluator:
    """Compares rights under the groups and schedules in `rules`, from `now` on, at every door.

    Methods and dates are evaluated with the settings of `door`.
    """

    def __init__(self, rules: Rules, door: DoorSettings, now: datetime) -> None:
        self._rules, self._door, self._zone, self._now = rules, door, door.zone, now.timestamp()
        self._get_permissions = cache(self._list_permissions)

    def has_access(self, rights: Rights) -> bool:
        """Return whether `rights` open any door, now or later."""
        return self._get_remaining_period(rights) is not None

    def compare_rights(self, before: Rights, after: Rights) -> Effect:
        old_period, new_period = map(self._get_remaining_period, (before, after))
        if not (old_period and new_period):
            return Effect(bool(old_period), bool(new_period), bool(new_period))
        (old_start, old_end), (new_start, new_end) = old_period, new_period
        loses_access = (
            new_start > old_start
            or new_end < min(old_end, self._now + _LOSS_HORIZON_SECONDS)
            or self._is_more_permissive(before.access, after.access)
        )
        lifts_limit = (
            new_start < old_start
            or (old_end < math.inf and new_end - old_end > _MAX_RENEWAL_SECONDS)
            or self._is_more_permissive(after.access, before.access)
        )
        return Effect(loses_access, lifts_limit, lifts_limit or new_end > old_end)

    def _get_remaining_period(self, rights: Rights) -> tuple[float, float] | None:
        access = rights.access
        if rights.is_suspended or not self._get_permissions(access.groups, access.everywhere):
            return None
        start, end = get_period(access, self._zone)
        return (max(start, self._now), end) if end > self._now else None

    def _is_more_permissive(self, access: Access, other_access: Access) -> bool:
        """Return whether `access` permits a door, weekly window or factor that `other_access` does not."""
        other_permissions = self._get_permissions(other_access.groups, other_access.everywhere)
        return any(
            other_permissions.isdisjoint([(door, window), (door, None), (None, window), (None, None)])
            for door, window in self._get_permissions(access.groups, access.everywhere)
        ) or any(
            has_sufficient_factors({factor}, access, self._door)
            > has_sufficient_factors({factor}, other_access, self._door)
            for factor in FACTORS
        )

    def _list_permissions(self, group_names: tuple[str, ...], everywhere: bool) -> frozenset[_Permission]:
        if everywhere:
            return frozenset({(None, None)})
        groups = filter(None, map(self._rules.groups.get, group_names))
        return frozenset(
            (door, window)
            for group in groups
            for door in group.doors or [None]
            for window in (self._rules.schedules.get(group.schedule, ()) if group.schedule else [None])
        )

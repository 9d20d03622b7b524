"""The access policy: `evaluate_access` decides whether a person is admitted, and gives the reason."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from edge.domain.people import Factor
from edge.domain.rule_names import RuleNames
from edge.domain.schedule import Holiday, Window, find_holiday, find_overnight_holiday, is_within_schedule
from edge.domain.settings.door import DoorSettings, Method

FACTORS: tuple[Factor, ...] = ("card", "code", "hand")
_SINGLE_FACTORS_BY_METHOD: dict[Method, frozenset[Factor]] = {
    "hand": frozenset({"hand"}),
    "code": frozenset({"code", "card"}),
    "any": frozenset(FACTORS),
    "code+hand": frozenset(),
}


@dataclass(frozen=True)
class Access:
    """A person's access rights. The defaults grant access to no door.

    `groups` are group keys. `starts` and `expires` bound the validity period. `method` is the person's own
    authentication method (see `get_effective_method`).
    """

    groups: tuple[str, ...] = ()
    starts: date | datetime | None = None  # A date covers the whole day in each door's time zone.
    expires: date | datetime | None = None
    method: Method | None = None
    everywhere: bool = False  # Every door at any time, within the validity period.
    visitor: bool = False  # The validity period is a visitor's pass, which no renewal extends.

    @property
    def has_door(self) -> bool:
        return self.everywhere or bool(self.groups)

    @property
    def doors_text(self) -> str:
        return self.format_doors(RuleNames())

    def format_doors(self, names: RuleNames) -> str:
        return "every door" if self.everywhere else ", ".join(map(names.get_name, self.groups)) or "no door"

    def get_validity_period(self, zone: tzinfo) -> tuple[datetime | None, datetime | None]:
        """Return the half-open validity period (start, end) in UTC. Dates are in `zone`. None is no limit."""
        return _to_instant(self.starts, zone, 0), _to_instant(self.expires, zone, 1)


def _to_instant(limit: date | datetime | None, zone: tzinfo, offset_days: int) -> datetime | None:
    if limit is not None and not isinstance(limit, datetime):
        limit = datetime.combine(limit + timedelta(offset_days), time(), zone)
    return limit and limit.astimezone(UTC)


def format_limit(limit: date | datetime, zone: tzinfo) -> str:
    """Format `limit`, a start or expiry, as a date or as a local time in `zone`."""
    return f"{limit.astimezone(zone):%Y-%m-%d %H:%M}" if isinstance(limit, datetime) else str(limit)


@dataclass(frozen=True)
class Group:
    """An access group, whose members may use `doors` during the named `schedule` (None means always)."""

    doors: tuple[str, ...] = ()  # Empty means all doors.
    schedule: str | None = None
    reception: bool = False  # Whether operators with the reception role may assign this group.

    def includes_door(self, door_name: str) -> bool:
        return not self.doors or door_name in self.doors


@dataclass(frozen=True)
class Rules:
    """The rules by key. `group_names` and `schedule_names` affect only the text of an explanation."""

    groups: Mapping[str, Group] = field(default_factory=dict)
    schedules: Mapping[str, tuple[Window, ...]] = field(default_factory=dict)
    holidays: Mapping[str, Holiday] = field(default_factory=dict)
    lockdown: bool = False
    group_names: RuleNames = field(default_factory=RuleNames, compare=False)
    schedule_names: RuleNames = field(default_factory=RuleNames, compare=False)


@dataclass(frozen=True)
class PolicyDecision:
    """The result of `evaluate_access`. `reason` is a code for the log; `why` is an explanation to display."""

    reason: str
    why: str
    group: str | None = None  # The group that grants access, or None if no group does (as with `everywhere`).

    @property
    def is_allowed(self) -> bool:
        return self.reason == ALLOWED

    @property
    def needs_second_factor(self) -> bool:
        """Whether access is denied only because a second factor is missing."""
        return self.reason in (HAND_REQUIRED, CODE_REQUIRED)

    @property
    def grant_detail(self) -> dict[str, object]:
        """The detail fields of the `granted` event, which identify the right that allowed access."""
        return {"everywhere": True} if self.group is None else {"group": self.group}


ALLOWED = "allowed"
HAND_REQUIRED = "hand_required"
CODE_REQUIRED = "code_required"
NO_DOOR = PolicyDecision("no_door", "they are in no group, so no door opens for them")
CLOCK_UNTRUSTED = PolicyDecision("clock_untrusted", "they have time limits, and the clock is not trusted")


def evaluate_access(
    access: Access,
    is_suspended: bool,
    presented_factors: Set[Factor],
    rules: Rules,
    door: DoorSettings,
    instant: datetime | None,
) -> PolicyDecision:
    """Decide whether a person with the rights `access` may enter `door` at `instant`.

    `presented_factors` are the factors already authenticated. `instant` is None if the clock is untrusted.
    The checks run in this order: `rules.lockdown`, `is_suspended`, validity period, the groups and schedules
    in `rules`, factors.
    """
    local_time = instant and instant.astimezone(door.zone)
    if rules.lockdown:
        return PolicyDecision("lockdown", "the door is in lockdown")
    if is_suspended:
        return PolicyDecision("suspended", "they are suspended")
    validity_denial = _evaluate_validity_period(access, instant, door.zone)
    decision = validity_denial or _evaluate_groups(access, rules, door.name, local_time)
    if not decision.is_allowed or has_sufficient_factors(presented_factors, access, door):
        return decision
    if "hand" in presented_factors:
        return replace(
            decision, reason=CODE_REQUIRED, why="they must enter their PIN or show their card first"
        )
    return replace(decision, reason=HAND_REQUIRED, why="they must also show their hand, or both card and PIN")


def get_effective_method(access: Access, door: DoorSettings) -> Method:
    """Return `access.method` if it is set, otherwise `door.method`.

    If `door.method` is "code+hand", that method applies regardless of `access.method`.
    """
    return door.method if door.method == "code+hand" else access.method or door.method


def has_sufficient_factors(presented_factors: Set[Factor], access: Access, door: DoorSettings) -> bool:
    """Return whether `presented_factors` satisfy the effective method for `access` at `door`.

    Two distinct factors always suffice. A person whose own method is "code" may also use an enrolled hand.
    """
    method = get_effective_method(access, door)
    single_factors = _SINGLE_FACTORS_BY_METHOD["any" if method == access.method == "code" else method]
    has_two_factors = len(presented_factors & _SINGLE_FACTORS_BY_METHOD["any"]) > 1
    return has_two_factors or bool(presented_factors & single_factors)


def format_factors(presented_factors: Set[Factor]) -> str:
    """Format `presented_factors` for the log, such as "hand" or "card+code"."""
    return "+".join(factor for factor in FACTORS if factor in presented_factors)


def _evaluate_validity_period(
    access: Access, instant: datetime | None, zone: tzinfo
) -> PolicyDecision | None:
    """Return a denial if `instant` is outside the validity period of `access` in `zone`, otherwise None.

    If `instant` is None (the clock is untrusted), deny `access` if it has a start or an expiry.
    """
    if instant is None:
        return CLOCK_UNTRUSTED if access.starts or access.expires else None
    start, end = access.get_validity_period(zone)
    if access.starts and start and instant < start:
        return PolicyDecision("not_started", f"their access starts on {format_limit(access.starts, zone)}")
    if access.expires and end and instant >= end:
        return PolicyDecision("expired", f"their access ended with {format_limit(access.expires, zone)}")
    return None


def _evaluate_groups(
    access: Access, rules: Rules, door_name: str, local_time: datetime | None
) -> PolicyDecision:
    if access.everywhere:
        return PolicyDecision(ALLOWED, "they may use every door, always")
    if not access.groups:
        return NO_DOOR
    existing_groups = {name: rules.groups[name] for name in access.groups if name in rules.groups}
    schedule_by_group = {
        name: group.schedule for name, group in existing_groups.items() if group.includes_door(door_name)
    }
    if not schedule_by_group:
        names = ", ".join(map(rules.group_names.get_name, access.groups))
        return PolicyDecision("wrong_door", f"none of their groups ({names}) may use door {door_name}")
    scheduled_groups = {
        name: schedule for name, schedule in schedule_by_group.items() if schedule is not None
    }
    if unscheduled_groups := sorted(schedule_by_group.keys() - scheduled_groups.keys()):
        return PolicyDecision(
            ALLOWED,
            f"group {rules.group_names.get_name(unscheduled_groups[0])} may use door {door_name} at any time",
            unscheduled_groups[0],
        )
    return _evaluate_schedules(scheduled_groups, rules, local_time) if local_time else CLOCK_UNTRUSTED


def _evaluate_schedules(schedules: Mapping[str, str], rules: Rules, local_time: datetime) -> PolicyDecision:
    holiday = find_holiday(local_time.date(), rules.holidays)
    time_text = f"{local_time:%A %H:%M}" + (f" (a holiday: {holiday})" if holiday else "")
    descriptions = []
    for group, schedule in schedules.items():
        windows = rules.schedules.get(schedule, ())
        schedule_name, group_name = rules.schedule_names.get_name(schedule), rules.group_names.get_name(group)
        descriptions.append(
            f"schedule {schedule_name} of group {group_name} ({'; '.join(map(str, windows))})"
        )
        if is_within_schedule(windows, local_time, rules.holidays):
            return PolicyDecision(ALLOWED, f"{time_text} is within {descriptions[-1]}", group)
    why = f"{time_text} is outside {' and '.join(descriptions)}"
    all_windows = (window for schedule in schedules.values() for window in rules.schedules.get(schedule, ()))
    if previous_holiday := find_overnight_holiday(all_windows, local_time, rules.holidays):
        why += f", because the night began on a holiday: {previous_holiday}"
    return PolicyDecision("holiday" if holiday or previous_holiday else "outside_schedule", why)

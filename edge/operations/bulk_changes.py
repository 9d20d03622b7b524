"""Planning and applying a renewal, or a move between groups, of many people."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from enum import Enum
from functools import cache

from edge.domain.durations import parse_duration
from edge.domain.events import StoredEvent
from edge.domain.policy import Access
from edge.domain.validity_period import extend_access
from edge.errors import InputError
from edge.operations import reception
from edge.operations.access import transform_access
from edge.operations.directory import PersonAttributes
from edge.operations.identification import get_added_times
from edge.operations.rule_names import resolve_rule_name
from edge.site import Site
from edge.store.roster.replication_state import require_not_follower
from edge.store.roster.rules import GROUP

MAX_SHORT_ACCESS = timedelta(days=8)  # A week, and the rest of the day on which it began.
Selection = Mapping[str, PersonAttributes]  # By person id.


class SkipReason(Enum):
    """Why a plan leaves people unchanged. Each value is displayed to the operator."""

    VISITOR = "they have a visitor's pass, which no renewal extends"
    SHORT_ACCESS = "they may be visitors, having no member id and access for about a week or less"
    NO_END = "their access has no end"
    RESTRICTED = "only a manager can change their access"
    EVERYWHERE = "they have every door in place of groups"
    NOT_IN_GROUP = "they are not in the group to leave"
    ALREADY_IN_GROUP = "they are in that group already"


@dataclass(frozen=True)
class BulkPlan:
    selection: Selection
    transform: Callable[[Access], Access]
    new_access: dict[str, Access]  # By the id of each person who would change.
    skipped_ids: dict[SkipReason, list[str]]
    short_access_ids: list[str]  # The people in `new_access` who may be unmarked visitors.


def find_short_access_ids(site: Site, selection: Selection) -> set[str]:
    """Return the people in `selection` who may be visitors, although their access is not marked as a pass.

    They have no member id, are not imported, and have at most `MAX_SHORT_ACCESS` from their start, or else
    from when they were added. If the log no longer has that time, its oldest event stands in for it.
    """
    ends = {
        id: person.end
        for id, person in selection.items()
        if person.end and not (person.has_member_id or person.imported or person.access.visitor)
    }
    if not ends:
        return set()
    zone, short_access_ids = site.zone, set()
    added_times = get_added_times(site, [id for id in ends if not selection[id].access.starts])
    oldest_rows = site.audit.fetch_page(0, 1)
    log_start = StoredEvent._make(oldest_rows[0]).instant if oldest_rows else site.clock.now()
    for id, end in ends.items():
        access = selection[id].access
        start = access.get_validity_period(zone)[0] if access.starts else added_times.get(id)
        if end - (start or log_start) <= MAX_SHORT_ACCESS and not (start and end <= start):
            short_access_ids.add(id)
    return short_access_ids


def plan_renewal(
    site: Site, selection: Selection, duration_text: str, *, include_short: bool, is_reception: bool = False
) -> BulkPlan:
    """Plan to extend `selection` by `duration_text`. `include_short` includes `find_short_access_ids`."""
    duration, now, zone = parse_duration(duration_text), site.clock.now(), site.zone
    short_access_ids = find_short_access_ids(site, selection)

    def find_skip_reason(person_id: str, access: Access) -> SkipReason | None:
        if access.visitor:
            return SkipReason.VISITOR
        if not access.expires:
            return SkipReason.NO_END
        return SkipReason.SHORT_ACCESS if person_id in short_access_ids and not include_short else None

    plan = _build_plan(
        site,
        selection,
        find_skip_reason,
        lambda access: extend_access(access, duration, now, zone),
        is_reception,
    )
    return replace(plan, short_access_ids=[id for id in plan.new_access if id in short_access_ids])


def plan_move(
    site: Site,
    selection: Selection,
    from_name: str | None,
    to_name: str | None,
    *,
    is_reception: bool = False,
) -> BulkPlan:
    """Plan to take `selection` out of the group `from_name`, and to add it to `to_name`. One may be None.

    If both are given, only the members of `from_name` are added to `to_name`.
    """
    from_group, to_group = (name and resolve_rule_name(site, GROUP, name) for name in (from_name, to_name))
    if not (from_group or to_group) or from_group == to_group:
        raise InputError("choose a group to leave, a different group to join, or both")
    added_groups = {to_group} if to_group else set()
    if is_reception:
        reception.require_grantable(site, [Access(tuple(added_groups))])

    def find_skip_reason(_: str, access: Access) -> SkipReason | None:
        if access.everywhere:
            return SkipReason.EVERYWHERE
        if from_group:
            return None if from_group in access.groups else SkipReason.NOT_IN_GROUP
        return SkipReason.ALREADY_IN_GROUP if to_group in access.groups else None

    def move_access(access: Access) -> Access:
        return replace(
            access, groups=tuple(sorted(set(access.groups).difference([from_group]) | added_groups))
        )

    return _build_plan(site, selection, find_skip_reason, move_access, is_reception)


def _build_plan(
    site: Site,
    selection: Selection,
    find_skip_reason: Callable[[str, Access], SkipReason | None],
    transform: Callable[[Access], Access],
    is_reception: bool,
) -> BulkPlan:
    require_not_follower(site.roster)

    @cache
    def is_restricted(groups: tuple[str, ...], everywhere: bool) -> bool:
        return is_reception and bool(
            reception.find_restricted_right(site, [Access(groups, everywhere=everywhere)])
        )

    transform, new_access, skipped_ids = cache(transform), {}, defaultdict(list)
    for person_id, person in selection.items():
        access = person.access
        if reason := find_skip_reason(person_id, access):
            skipped_ids[reason].append(person_id)
        elif is_restricted(access.groups, access.everywhere):
            skipped_ids[SkipReason.RESTRICTED].append(person_id)
        else:
            new_access[person_id] = transform(access)
    return BulkPlan(selection, transform, new_access, dict(skipped_ids), [])


def apply_plan(site: Site, actor: str, plan: BulkPlan) -> None:
    """Apply `plan` in one transaction. Call this inside `versions.require_people_unchanged`."""
    transform_access(site, actor, list(plan.new_access), plan.transform)

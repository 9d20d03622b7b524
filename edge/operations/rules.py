"""Groups, schedules and holidays. No operation here extends anyone's access as a side effect."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from edge.domain.fields import NAME_RULE_KINDS
from edge.domain.open_hours import OpenHours
from edge.domain.people import Document
from edge.domain.policy import Group, Rules
from edge.domain.rule_comparison import DoorMode, SiteRules
from edge.domain.rule_edit import RuleEdit
from edge.domain.schedule import Holiday, parse_window
from edge.domain.settings.door import DOOR_NAME_PATTERN
from edge.domain.text import format_sample
from edge.errors import ConflictError, InputError
from edge.operations.rule_names import (
    build_unknown_name_error,
    get_rule_names,
    resolve_edited_name,
    resolve_rule_name,
)
from edge.site import Site
from edge.store.roster.replication_state import FOLLOWER_RULE, get_follower_names, require_not_follower
from edge.store.roster.rules import (
    GROUP,
    HOLIDAY,
    SCHEDULE,
    read_ended_day,
    read_open_hours,
    read_rules,
    to_document,
)
from edge.store.roster.transaction import RosterTransaction
from edge.transport.replication.replica_status import get_latest_reports


def get_rules(site: Site) -> Rules:
    return read_rules(site.roster)


def count_group_members(site: Site) -> Counter[str]:
    return Counter(name for person in site.roster.list_people() for name in person.access.get("groups", ()))


def is_follower(site: Site) -> bool:
    """Return whether this door follows a station. A follower cannot change people or replicated rules."""
    return bool(site.roster.find_rule(*FOLLOWER_RULE))


def resolve_door_name(site: Site, input_text: str, extra_names: Iterable[str] = ()) -> str:
    """Return the normalised door name in `input_text`.

    The name must be the local door's name, a follower's name, or in `extra_names`.
    """
    if not re.fullmatch(DOOR_NAME_PATTERN, name := input_text.strip().lower()):
        raise InputError(f"{input_text!r} is not a door's name: give --door once for each door")
    door_names = {site.config.door.name, *get_follower_names(site.roster).values(), *extra_names}
    if name not in door_names:
        require_not_follower(site.roster)
        raise build_unknown_name_error("door", name, door_names)
    return name


def get_site_rules(site: Site, edit: RuleEdit | None = None) -> SiteRules:
    """Return the rules and every door's mode, as they would be after `edit` if that is given.

    Another door's name and mode are those of its latest report.
    """
    rules, reports = read_rules(site.roster, edit), get_latest_reports(site.roster)
    local_mode = DoorMode(read_open_hours(site.roster), read_ended_day(site.roster), rules.lockdown)
    remote_modes = {report.get("name", name): _parse_door_mode(report) for name, report in reports.items()}
    return SiteRules(rules, remote_modes | {site.config.door.name: local_mode})


def _parse_door_mode(report: Document) -> DoorMode:
    if not (schedule := report.get("open_hours")):
        return DoorMode()
    is_locked_down = bool(report["condition"].get("lockdown"))
    return DoorMode(OpenHours(schedule, bool(report.get("unattended"))), None, is_locked_down)


def list_unreported_doors(site: Site) -> list[str]:
    return [name for name, report in get_latest_reports(site.roster).items() if not report]


def plan_group(site: Site, name: str, **group_fields: Any) -> RuleEdit:
    """Return the edit that sets `group_fields` on the group `name`. Other fields are unchanged."""
    key = resolve_edited_name(site, GROUP, name)
    if group_fields.get("schedule") is not None:
        group_fields["schedule"] = resolve_rule_name(site, SCHEDULE, group_fields["schedule"])
    group = get_rules(site).groups.get(key, Group())
    if "doors" in group_fields:
        group_fields["doors"] = tuple(
            sorted({resolve_door_name(site, door, group.doors) for door in group_fields["doors"]})
        )
    return RuleEdit(GROUP, key, to_document(replace(group, **group_fields)))


def plan_schedule(site: Site, name: str, windows: Sequence[str]) -> RuleEdit:
    document = {"windows": [str(parse_window(window)) for window in windows]}
    return RuleEdit(SCHEDULE, resolve_edited_name(site, SCHEDULE, name), document)


def plan_holiday(site: Site, name: str, holiday: Holiday) -> RuleEdit:
    if not 0 <= (holiday.last - holiday.first).days < 365:
        raise InputError("a holiday must end on or after its first day, and within a year of it")
    if (key := resolve_edited_name(site, HOLIDAY, name)) in get_rules(site).holidays:
        raise ConflictError(f"there is already a holiday called {name}: remove it, or use another name")
    return RuleEdit(HOLIDAY, key, to_document(holiday))


def plan_removal(site: Site, kind: str, name: str) -> RuleEdit:
    """Return the edit that removes the rule `name`. Raise `ConflictError` if anything uses the rule."""
    key = resolve_rule_name(site, kind, resolve_edited_name(site, kind, name))
    dependants = site.roster.list_group_member_names(key) if kind == GROUP else []
    dependants += list_schedule_users(get_site_rules(site), key) if kind == SCHEDULE else []
    if dependants:
        name, summary = (
            get_rule_names(site, kind).get_name(key),
            format_sample(dependants[:3], len(dependants)),
        )
        raise ConflictError(f"the {kind} {name} is used by {summary}: change that first")
    return RuleEdit(kind, key, None)


def list_schedule_users(site_rules: SiteRules, schedule_key: str) -> list[str]:
    """Return a phrase for each group and each door that uses the schedule `schedule_key`."""
    rules, modes = site_rules
    group_keys = (key for key, group in rules.groups.items() if group.schedule == schedule_key)
    doors = (door for door, mode in modes.items() if mode.hours and mode.hours.schedule == schedule_key)
    return [
        *(f"group {rules.group_names.get_name(key)}" for key in group_keys),
        *(f"the opening hours of door {door}" for door in doors),
    ]


def set_group(site: Site, actor: str, name: str, **group_fields: Any) -> None:
    with site.roster.change(actor, person_ids=[], nonblocking=True) as change:
        _write_edit(change, plan_group(site, name, **group_fields))


def set_schedule(site: Site, actor: str, name: str, windows: Sequence[str]) -> None:
    with site.roster.change(actor, person_ids=[], nonblocking=True) as change:
        _write_edit(change, plan_schedule(site, name, windows))


def add_holiday(site: Site, actor: str, name: str, holiday: Holiday) -> None:
    with site.roster.change(actor, person_ids=[], nonblocking=True) as change:
        _write_edit(change, plan_holiday(site, name, holiday))


def remove_rule(site: Site, actor: str, kind: str, name: str) -> None:
    with site.roster.change(actor, nonblocking=True) as change:
        _write_edit(change, plan_removal(site, kind, name))


def _write_edit(change: RosterTransaction, edit: RuleEdit) -> None:
    """Apply `edit`. A removed rule loses its later names, and a new rule inherits none from its key."""
    kind, key, document = edit
    is_update = document is not None and change.roster.find_rule(kind, key) is not None
    if not is_update and kind in NAME_RULE_KINDS and change.roster.find_rule(NAME_RULE_KINDS[kind], key):
        change.remove_rule(NAME_RULE_KINDS[kind], key)
    if document is None:
        change.remove_rule(kind, key)
    else:
        change.set_rule(kind, key, document)

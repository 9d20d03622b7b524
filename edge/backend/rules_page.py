"""The data of the Rules page. A rule's `key` is stable, and its `name` is the current one."""

from collections import Counter, defaultdict
from datetime import date
from itertools import groupby

from pydantic import BaseModel

from edge.backend.models import PageResponse
from edge.backend.request_context import RequestContext
from edge.backend.rule_consequences import MAX_LISTED_NAMES
from edge.domain.policy import Rules
from edge.domain.rule_comparison import SiteRules
from edge.domain.schedule import DAY_NAMES, HOLIDAY, format_day_range, format_span
from edge.domain.schedule_grid import find_allowed_spans, list_grid_days
from edge.domain.settings.door import DoorSettings
from edge.domain.text import format_sample
from edge.operations import directory, rules

SCHEDULE_DAYS = (*DAY_NAMES, HOLIDAY)


class RuleSummary(BaseModel):
    key: str
    name: str
    former_names: list[str] = []
    users: str = ""  # A phrase for whatever prevents the rule's removal.


class GroupSummary(RuleSummary):
    doors: list[str]  # Empty for every door.
    schedule: str | None
    is_delegated: bool  # Whether reception may assign the group.
    member_count: int


class GridRow(BaseModel):
    day: date
    holiday: str | None
    clock_change_minutes: int
    spans: list[tuple[int, int]]  # Wall-clock minutes from midnight.
    hours: str


class ScheduleSummary(RuleSummary):
    hours: list[str]  # As in `ScheduleRequest.hours`.
    week: list[tuple[str, str]]  # (days, hours), such as ("Mon-Fri", "09:00-17:00").
    grid: list[GridRow]


class HolidaySummary(RuleSummary):
    first_day: date
    last_day: date
    is_yearly: bool


class OpenHoursSummary(BaseModel):
    schedule: str
    is_unattended: bool


class RulesResponse(PageResponse):
    groups: list[GroupSummary]
    schedules: list[ScheduleSummary]
    holidays: list[HolidaySummary]
    open_hours: OpenHoursSummary | None
    is_follower: bool


def build_rules_page(context: RequestContext) -> RulesResponse:
    site_rules, door = rules.get_site_rules(context.site), context.site.config.door
    rule_set, open_hours = site_rules.rules, None
    if hours := site_rules.doors[door.name].hours:
        schedule_name = rule_set.schedule_names.get_name(hours.schedule)
        open_hours = OpenHoursSummary(schedule=schedule_name, is_unattended=hours.unattended)
    return RulesResponse(
        groups=_summarise_groups(context, rule_set),
        schedules=_summarise_schedules(context, site_rules),
        holidays=[
            HolidaySummary(
                key=key, name=key, first_day=holiday.first, last_day=holiday.last, is_yearly=holiday.yearly
            )
            for key, holiday in sorted(rule_set.holidays.items(), key=lambda item: item[1].first)
        ],
        open_hours=open_hours,
        is_follower=rules.is_follower(context.site),
    )


def _summarise_groups(context: RequestContext, rule_set: Rules) -> list[GroupSummary]:
    member_counts, sample_ids = Counter[str](), defaultdict[str, list[str]](list)
    for access, ids in context.state.person_index.partition_by_membership(context.site).items():
        for key in access.groups:
            member_counts[key] += len(ids)
            sample_ids[key] += ids[: MAX_LISTED_NAMES - len(sample_ids[key])]
    people = directory.get_people(context.site, [id for ids in sample_ids.values() for id in ids])
    labels, summaries = {person.id: person.label for person in people}, []
    for key, name in rule_set.group_names.get_current_names().items():
        group = rule_set.groups[key]
        summaries.append(
            GroupSummary(
                key=key,
                name=name,
                former_names=rule_set.group_names.list_former_names(key),
                users=format_sample(
                    [labels[id] for id in sample_ids[key] if id in labels], member_counts[key]
                ),
                doors=list(group.doors),
                schedule=group.schedule and rule_set.schedule_names.get_name(group.schedule),
                is_delegated=group.reception,
                member_count=member_counts[key],
            )
        )
    return summaries


def _summarise_schedules(context: RequestContext, site_rules: SiteRules) -> list[ScheduleSummary]:
    rule_set, zone = site_rules.rules, context.site.zone
    door = DoorSettings(time_zone=str(zone))
    grid_days = list_grid_days(context.site.clock.now().astimezone(zone).date(), rule_set.holidays, zone)
    summaries = []
    for key, name in rule_set.schedule_names.get_current_names().items():
        hours = [
            ", ".join(window.format_hours() for window in rule_set.schedules[key] if day in window.days)
            for day in SCHEDULE_DAYS
        ]
        grid = []
        for grid_day in grid_days:
            spans = find_allowed_spans(rule_set.schedules[key], rule_set.holidays, door, grid_day.day)
            spans_text = ", ".join(format_span(*span) for span in spans)
            grid.append(GridRow(**grid_day._asdict(), spans=spans, hours=spans_text))
        summaries.append(
            ScheduleSummary(
                key=key,
                name=name,
                former_names=rule_set.schedule_names.list_former_names(key),
                users=", ".join(rules.list_schedule_users(site_rules, key)),
                hours=hours,
                week=_summarise_week(hours),
                grid=grid,
            )
        )
    return summaries


def _summarise_week(hours: list[str]) -> list[tuple[str, str]]:
    """Return (days, hours) for each run of weekdays with equal `hours`, and for holidays."""
    rows = []
    for text, indexes in groupby(range(len(DAY_NAMES)), hours.__getitem__):
        rows.append((format_day_range([DAY_NAMES[index] for index in indexes]), text))
    return [*rows, ("Holidays", hours[-1])]

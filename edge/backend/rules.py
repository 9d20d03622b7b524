"""Routes for groups, schedules, holidays and opening hours.

A rule's name is sent in the body or the query string rather than the path, because the name may contain a
slash.
"""

import re
from collections import defaultdict
from datetime import date
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import Query
from pydantic import Field

from edge.backend.models import Notice, RequestModel
from edge.backend.permissions import AnyRole, ManagerOnly
from edge.backend.request_context import RequestContext
from edge.backend.resources import RULES
from edge.backend.routing import create_router
from edge.backend.rule_consequences import confirm_edit, confirm_open_hours
from edge.backend.rules_page import SCHEDULE_DAYS, RulesResponse, build_rules_page
from edge.domain.open_hours import OpenHours
from edge.domain.schedule import Holiday
from edge.domain.unlock_limits import require_unlock_duration
from edge.errors import InputError
from edge.operations import modes, rule_names, rules
from edge.operations.rule_rename import rename_rule

router = create_router(RULES)
_HOURS_ALIASES = {"closed": "", "all day": "00:00-24:00"}


class RuleRequest(RequestModel):
    name: str
    # If true, the name must be unused. If false, the rule must exist, so that an old form cannot restore it.
    is_new: bool | None = Field(None, alias="new")


class GroupRequest(RuleRequest):
    doors: list[str] = Field(default_factory=list)
    all_doors: bool = False
    schedule: str = ""
    is_delegated: bool = Field(False, alias="reception")


class ScheduleRequest(RuleRequest):
    # One text for each day from Monday, then one for holidays, such as "08:00-12:00, 14:00-18:00".
    hours: list[str] = Field(min_length=len(SCHEDULE_DAYS), max_length=len(SCHEDULE_DAYS))


class HolidayRequest(RequestModel):
    name: str
    first_day: date = Field(alias="first")
    last_day: date | Literal[""] = Field("", alias="last")
    is_yearly: bool = Field(False, alias="yearly")


class RuleQuery(RequestModel):
    kind: Literal["group", "schedule", "holiday"]
    name: str


class RenameRequest(RequestModel):
    kind: Literal["group", "schedule"]
    name: str
    new_name: str


class OpenHoursRequest(RequestModel):
    schedule: str = ""  # "" turns the opening hours off.
    is_unattended: bool = Field(False, alias="unattended")


@router.get("/rules")
def get_rules(context: AnyRole) -> RulesResponse:
    return build_rules_page(context)


def _check_existence(context: RequestContext, kind: str, body: RuleRequest) -> None:
    if body.is_new:
        rule_names.require_unused_name(context.site, kind, body.name)
    elif body.is_new is not None:
        rule_names.resolve_rule_name(context.site, kind, body.name)


@router.post("/rules/groups")
def save_group(context: ManagerOnly, body: GroupRequest) -> Notice:
    if not (body.doors or body.all_doors):
        raise InputError("tick its doors, or every door")
    _check_existence(context, "group", body)
    group_fields = {"doors": body.doors, "schedule": body.schedule or None, "reception": body.is_delegated}
    confirm_edit(context, rules.plan_group(context.site, body.name, **group_fields))
    rules.set_group(context.site, context.actor, body.name, **group_fields)
    return context.set_notice(f"The group {body.name} is saved.")


@router.post("/rules/schedules")
def save_schedule(context: ManagerOnly, body: ScheduleRequest) -> Notice:
    days_by_span = defaultdict(list)
    for day, text in zip(SCHEDULE_DAYS, body.hours, strict=True):
        text = _HOURS_ALIASES.get(text.strip().lower(), text)
        for span in filter(None, map(str.strip, re.split("[,;]", text))):
            if not span[0].isdigit():  # Otherwise the span could name further days.
                raise InputError(f"{day}: write {span!r} as hours alone, such as 09:00-17:00")
            days_by_span[span].append(day)
    if not days_by_span:
        raise InputError("give the hours of at least one day")
    _check_existence(context, "schedule", body)
    window_texts = [f"{','.join(span_days)} {span}" for span, span_days in days_by_span.items()]
    confirm_edit(context, rules.plan_schedule(context.site, body.name, window_texts))
    rules.set_schedule(context.site, context.actor, body.name, window_texts)
    return context.set_notice(f"The schedule {body.name} is saved.")


@router.post("/rules/holidays", status_code=HTTPStatus.CREATED)
def add_holiday(context: ManagerOnly, body: HolidayRequest) -> Notice:
    holiday = Holiday(body.first_day, body.last_day or body.first_day, body.is_yearly)
    confirm_edit(context, rules.plan_holiday(context.site, body.name, holiday))
    rules.add_holiday(context.site, context.actor, body.name, holiday)
    return context.set_notice(f"The holiday {body.name} is added.")


@router.post("/rules/names")
def set_rule_name(context: ManagerOnly, body: RenameRequest) -> Notice:
    rename_rule(context.site, context.actor, body.kind, body.name, body.new_name)
    return context.set_notice(f"The {body.kind} {body.name} is now called {body.new_name}.")


@router.delete("/rules")
def remove_rule(context: ManagerOnly, query: Annotated[RuleQuery, Query()]) -> Notice:
    confirm_edit(context, rules.plan_removal(context.site, query.kind, query.name))
    rules.remove_rule(context.site, context.actor, query.kind, query.name)
    return context.set_notice(f"The {query.kind} {query.name} is removed.")


@router.put("/rules/open-hours")
def set_open_hours(context: ManagerOnly, body: OpenHoursRequest) -> Notice:
    if body.schedule:
        require_unlock_duration(context.site.config)
        schedule_key = rule_names.resolve_rule_name(context.site, "schedule", body.schedule)
        confirm_open_hours(context, OpenHours(schedule_key, body.is_unattended))
        modes.set_open_hours(context.site, context.actor, body.schedule, body.is_unattended)
    else:
        confirm_open_hours(context, None)
        modes.remove_open_hours(context.site, context.actor)
    return context.set_notice("The opening hours are saved.")

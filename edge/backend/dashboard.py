"""Routes for the dashboard and for door commands."""

from contextlib import suppress
from typing import Annotated

from fastapi import Query
from pydantic import Field

from edge.backend.door_notices import describe_modes, list_unlock_consequences
from edge.backend.models import Event, Notice, PageResponse, RequestModel
from edge.backend.permissions import AnyRole, ManagerOnly, ReceptionOrManager
from edge.backend.request_context import RequestContext
from edge.backend.resources import DOOR_MODE
from edge.backend.routing import create_router, skip_version_check
from edge.errors import SiteDataError
from edge.operations import modes, reception
from edge.operations.door_modes import DoorMode, list_door_modes
from edge.operations.event_search import EventFilter, SiteEventSearch
from edge.transport.console.protocol import Consequence

router = create_router(DOOR_MODE)
_CONFIRMATION_TIMEOUT_SECONDS = 3.0
_RECENT_EVENT_COUNT = 12
_ROUTINE_TYPES = ("signed_in", "rule_set", "still_running", "consent_recorded")


class DashboardResponse(PageResponse):
    events: list[Event]  # The latest events, excluding `_ROUTINE_TYPES`.
    max_hold_minutes: int | None  # None if the operator's role has no limit.
    has_panel: bool
    is_ended_early: bool  # Whether today's opening hours have been ended early.
    can_keep_locked: bool  # Whether ending the lockdown would return a door to its opening hours.


class HoldRequest(RequestModel):
    minutes: int = Field(ge=0, le=7 * 24 * 60)  # 0 holds the door open indefinitely.


class LockdownScope(RequestModel):
    all_doors: bool = False


class LockdownEnd(LockdownScope):
    keep_locked: bool = False  # End the opening hours of each door that they would unlock.


@router.get("/dashboard")
def get_dashboard(context: AnyRole) -> DashboardResponse:
    events, is_ended_early, can_keep_locked = [], False, False
    with suppress(SiteDataError):
        log = SiteEventSearch(context.site).log
        latest_events = log.get_latest(4 * _RECENT_EVENT_COUNT, EventFilter())
        notable_events = [event for event in latest_events if event.type not in _ROUTINE_TYPES]
        events = context.build_events(notable_events[-_RECENT_EVENT_COUNT:])
        is_ended_early = modes.is_ended_early(context.site)
        if context.get_daemon_status().get("lockdown"):
            can_keep_locked = bool(modes.find_unlocking_doors(context.site, _read_door_modes(context), True))
    return DashboardResponse(
        events=events,
        max_hold_minutes=None if context.is_manager else reception.MAX_HOLD_MINUTES,
        has_panel=bool(context.site.config.osdp.port),
        is_ended_early=is_ended_early,
        can_keep_locked=can_keep_locked,
    )


@router.post("/door/release")
def release_lock(context: ReceptionOrManager) -> Notice:
    modes.release_lock(context.site, context.actor)
    unlock_seconds = context.site.config.door.unlock_seconds
    context.state.status_cache = 0.0, {}
    return context.set_notice(f"The door was unlocked for {unlock_seconds:g} seconds.")


@router.put("/door/hold")
def start_hold(context: ReceptionOrManager, body: HoldRequest) -> Notice:
    if not context.is_manager:
        reception.check_hold(body.minutes)
    modes.hold_open(context.site, context.actor, body.minutes * 60 or None)
    return _report_modes(context)


@router.delete("/door/hold")
@skip_version_check
def lock_door(context: ReceptionOrManager) -> Notice:
    """End the hold and, during an opening period, today's opening hours."""
    modes.lock_door(context.site, context.actor)
    return _report_modes(context)


@router.delete("/door/early-end")
def resume_open_hours(context: ManagerOnly) -> Notice:
    door = _read_door_modes(context)[0]
    context.require_confirmation(list_unlock_consequences([door] if door.is_ended_early else []))
    modes.resume_open_hours(context.site, context.actor)
    return _report_modes(context, "The opening hours apply again. ")


@router.put("/door/lockdown")
@skip_version_check
def start_lockdown(context: ReceptionOrManager, body: LockdownScope) -> Notice:
    (modes.set_site_lockdown if body.all_doors else modes.set_lockdown)(context.site, context.actor, True)
    is_applied = _read_door_modes(context)[0].is_locked_down  # False while the roster is unreadable.
    prefix = "" if is_applied else "The lockdown is stored, but this door has not yet applied it. "
    return _report_modes(context, prefix, body.all_doors)


@router.delete("/door/lockdown")
def end_lockdown(context: ManagerOnly, query: Annotated[LockdownEnd, Query()]) -> Notice:
    doors = modes.find_unlocking_doors(context.site, _read_door_modes(context), query.all_doors)
    if doors and not query.keep_locked:
        advice = Consequence(text="To prevent that, tick “Keep locked” above.")
        context.require_confirmation([*list_unlock_consequences(doors), advice])
    locked_doors = [door.door for door in doors if query.keep_locked]
    modes.end_lockdown(context.site, context.actor, query.all_doors, locked_doors)
    return _report_modes(context, all_doors=query.all_doors)


def _read_door_modes(context: RequestContext) -> list[DoorMode]:
    """Return each door's mode. The daemon's status is fetched afresh, so the next page displays it too."""
    context.state.status_cache = 0.0, {}
    return list_door_modes(context.site, context.get_daemon_status())


def _report_modes(context: RequestContext, prefix: str = "", all_doors: bool = False) -> Notice:
    """Set the session's notice to the mode that this door, or each door, has reached."""
    if all_doors:
        modes.wait_for_confirmations(context.site, _CONFIRMATION_TIMEOUT_SECONDS)
    doors = _read_door_modes(context)
    return context.set_notice(prefix + describe_modes(context, doors if all_doors else doors[:1]))

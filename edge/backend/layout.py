"""The page layout: the operator, the doors' status and the alarms that every page displays."""

import zlib
from contextlib import suppress

from edge.backend.alarm_status import list_alarm_statuses
from edge.backend.models import DoorStatus, PageLayout
from edge.backend.request_context import RequestContext
from edge.errors import SiteDataError
from edge.operations import rules
from edge.operations.confirmation import get_confirmation_status
from edge.operations.event_search import SiteEventSearch
from edge.operations.health import DoorHealth
from edge.operations.rule_names import get_rule_names
from edge.tools.simulated_doors import is_simulated_door


def build_layout(context: RequestContext) -> PageLayout:
    """Return the data that every page displays around its content.

    If `context.includes` contains "notice", move the session's notice into the layout.
    """
    site, operator = context.site, context.session.operator
    health = context.health
    door_statuses = [_build_door_status(context, door) for door in health.doors]
    alarms, log_cursor = list_alarm_statuses(context), None
    with suppress(SiteDataError):  # The daemon reports corrupt data as a fault.
        log_cursor = SiteEventSearch(site).get_end_cursor()
    unconfirmed_doors, is_station_unconfirmed = _refresh_confirmations(context)
    etag_source = ascii([door_statuses, alarms, log_cursor, health.level, health.backup, health.verification])
    return PageLayout(
        operator_name=operator.name,
        role=operator.role,
        allowed_routes=context.state.list_allowed_routes(operator.role, site),
        door_name=site.config.door.name,
        doors=door_statuses,
        group_names=get_rule_names(site, "group").get_current_names(),
        health_level=health.level,
        alarms=alarms,
        unconfirmed_doors=unconfirmed_doors,
        is_station_unconfirmed=is_station_unconfirmed,
        etag=zlib.crc32(etag_source.encode()),
        now=context.format_local_time(site.clock.now()),
        notice=context.session.pop_notice() if "notice" in context.includes else None,
    )


def _refresh_confirmations(context: RequestContext) -> tuple[list[str], bool]:
    """Return the layout's `unconfirmed_doors` and `is_station_unconfirmed`.

    A door that has confirmed is removed from the session's set, so a later grant causes no warning.
    """
    session_doors = context.session.unconfirmed_doors
    with suppress(SiteDataError):
        if rules.is_follower(context.site):
            return [], bool(get_confirmation_status(context.site).unconfirmed_doors)
        if session_doors:
            session_doors.intersection_update(get_confirmation_status(context.site).unconfirmed_doors)
    return sorted(session_doors), False


def _build_door_status(context: RequestContext, door: DoorHealth) -> DoorStatus:
    condition, reported_at = door.condition, door.reported_at
    return DoorStatus(
        name=door.name,
        is_local=door.replica is None,
        is_online=door.is_online,
        mode=condition.get("mode"),
        state=condition.get("state"),
        is_locked_down=bool(condition.get("lockdown")),
        held_until=context.format_local_time(condition["held_until"]) if "held_until" in condition else None,
        is_ended_early=bool(condition.get("open_hours_ended_early")),
        is_unlock_due=condition.get("open_hours") == "due",
        alarms=condition.get("alarms") or [],
        faults=list(door.faults),
        warnings=list(door.warnings),
        is_healthy=door.is_healthy and not door.warnings,
        has_unacknowledged_alarm=door.has_unacknowledged_alarm,
        has_damaged_log="events" in door.faults,
        is_clock_trusted=door.is_clock_trusted,
        reported_at=context.format_local_time(reported_at) if reported_at else None,
        inputs=condition.get("inputs") or {},
        is_simulated=is_simulated_door(context.site, door.name),
        is_box_in_use=condition.get("box_in_use", False),
        is_throttled=condition.get("wait_seconds", 0) > 0,
        replication_state=door.replica.state if door.replica else None,
    )

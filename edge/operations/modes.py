"""Door modes: lockdown, opening hours and remote unlock."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from edge.clock import Clock, format_timestamp
from edge.domain.door import Mode
from edge.domain.events import NewEvent
from edge.domain.open_hours import OpenHours
from edge.domain.people import Document, generate_id
from edge.domain.unlock_limits import require_unlock_duration
from edge.errors import ConflictError, DaemonError, NotPermittedError, SiteDataError
from edge.operations.door_modes import DoorMode, find_period_day, list_door_modes
from edge.operations.rule_names import resolve_rule_name
from edge.operations.rules import is_follower
from edge.site import Site
from edge.store.roster.replication_state import CORRUPT_RULE_ERRORS, get_follower_names
from edge.store.roster.rules import (
    EARLY_END,
    LOCKDOWN,
    OPEN_HOURS,
    SCHEDULE,
    SITE_LOCKDOWN,
    is_in_local_lockdown,
    is_in_lockdown,
    read_ended_day,
    read_open_hours,
    read_site_lockdown,
)
from edge.transport.control.client import NoDaemonError, connect, send_request, send_with_deadline
from edge.transport.replication.replica_status import get_latest_reports

_STATION_ONLY_MESSAGE = "only the enrolment station can do this for all doors: run it there"
_NOTIFY_TIMEOUT_SECONDS = 2.0
_POLL_SECONDS = 0.1
_UNLOCK_TIMEOUT_SECONDS = 8.0  # Long enough for the daemon's log write to succeed or to report its error.


class LockdownConfirmation(NamedTuple):
    door: str
    confirmed: bool  # Whether the door is known to have applied the lockdown change.
    state: str  # Display text, such as "in lockdown".


def set_lockdown(site: Site, actor: str, enabled: bool) -> LockdownConfirmation:
    """Start this door's local lockdown if `enabled` is true, otherwise end it.

    Raise `ConflictError` if the local lockdown was ended but a site lockdown is still active.
    """
    try:
        with site.roster.change(actor, person_ids=[], nonblocking=True) as change:
            change.set_rule(*LOCKDOWN, {"on": enabled})
            change.log_event("lockdown" if enabled else "lockdown_ended")
    except SiteDataError:
        if not enabled:
            raise
        _lock_down_without_roster(site, actor)
    _notify_daemon(site)
    if not enabled and is_site_lockdown_on(site):
        raise ConflictError(
            "the whole site is still in lockdown: run `handgate lockdown off --all-doors` on the station"
        )
    return LockdownConfirmation(site.config.door.name, True, _describe_lockdown_state(enabled, enabled))


def _lock_down_without_roster(site: Site, actor: str) -> None:
    """Queue a lockdown in the pending change file, and stop holding the door open.

    The lockdown is applied once the roster is repaired. Until then the roster is unreadable, so the daemon
    denies everyone.
    """
    entry = NewEvent("lockdown", actor=actor, time=format_timestamp(Clock().now()))
    rule = {"name": LOCKDOWN[1], "rule": {"on": True}}
    site.pending_changes.add_change([replace(entry, type="rule_set", reason=LOCKDOWN[0], detail=rule), entry])
    with suppress(DaemonError):
        end_hold(site, actor)


def is_local_lockdown_on(site: Site) -> bool:
    return is_in_local_lockdown(site.roster)


def is_site_lockdown_on(site: Site) -> bool:
    return bool(read_site_lockdown(site.roster)["on"])


def has_other_doors(site: Site) -> bool:
    with suppress(SiteDataError):  # The lockdown command must succeed even if the roster is corrupt.
        return bool(get_follower_names(site.roster))
    return False


def set_site_lockdown(site: Site, actor: str, enabled: bool, locked_doors: Collection[str] = ()) -> None:
    """Start the site-wide lockdown if `enabled` is true, otherwise end it.

    Each door's local lockdown is unchanged. The followers named in `locked_doors` end their current opening
    hours as their lockdown ends. Raise `NotPermittedError` if this door is a follower.
    """
    if is_follower(site):
        raise NotPermittedError(_STATION_ONLY_MESSAGE)
    with site.roster.change(actor, person_ids=[], nonblocking=True) as change:
        was_enabled = is_site_lockdown_on(site)
        # The id distinguishes this lockdown from earlier ones in the doors' reports.
        rule: Document = {"on": [generate_id()] if enabled else []}
        if not (enabled or was_enabled):  # A door may not have received the stored `ended_days` yet.
            rule = read_site_lockdown(site.roster)
        elif ended_days := _find_ended_days(site, locked_doors):
            rule["ended_days"] = ended_days
        change.set_rule(*SITE_LOCKDOWN, rule)
        if enabled != was_enabled:
            change.log_event("lockdown" if enabled else "lockdown_ended", reason="site")
    _notify_daemon(site)


def _find_ended_days(site: Site, door_names: Collection[str]) -> dict[str, str]:
    """Return the ISO date of the current opening period of each of `door_names`, by the door's public key."""
    if not door_names:
        return {}
    reports, ended_days = get_latest_reports(site.roster), {}
    for key, name in get_follower_names(site.roster).items():
        schedule = reports[name].get("open_hours") if name in door_names else None
        if schedule and (day := find_period_day(site, OpenHours(schedule))):
            ended_days[key] = day.isoformat()
    return ended_days


def find_unlocking_doors(site: Site, door_modes: Sequence[DoorMode], all_doors: bool) -> list[DoorMode]:
    """Return the doors that `end_lockdown` would return to their opening hours.

    `door_modes` is the result of `list_door_modes`.
    """
    local_door, *other_doors = door_modes
    is_site_on, ends_site = is_site_lockdown_on(site), _should_end_site_lockdown(site, all_doors)
    doors = [door for door in other_doors if is_site_on and ends_site and not door.has_own_lockdown]
    if is_in_lockdown(site.roster) and (ends_site or not is_site_on):
        doors.insert(0, local_door)
    return [door for door in doors if door.is_in_opening_period and not door.is_ended_early]


def list_doors_in_open_hours(site: Site, all_doors: bool) -> list[str]:
    """Return the names of the doors whose opening hours apply, once a lockdown has been ended.

    The other doors are included only if `all_doors`. No daemon needs to be running.
    """
    door_names, local_name = [], site.config.door.name
    with suppress(*CORRUPT_RULE_ERRORS):  # The daemon ignores opening hours while a rule is corrupt.
        if find_period_day(site, get_open_hours(site)) and not (
            is_ended_early(site) or is_in_lockdown(site.roster)
        ):
            door_names.append(local_name)
    other_doors = list_door_modes(site, {"door": local_name})[1:] if all_doors else []
    return door_names + [
        door.door
        for door in other_doors
        if door.is_in_opening_period and not (door.is_ended_early or door.has_own_lockdown)
    ]


def _should_end_site_lockdown(site: Site, all_doors: bool) -> bool:
    """A standalone door ends both lockdowns, because the command line can start either kind there."""
    return all_doors or not (has_other_doors(site) or is_follower(site))


def end_lockdown(site: Site, actor: str, all_doors: bool, locked_doors: Collection[str] = ()) -> None:
    """End this door's lockdown and, if `all_doors`, the site's.

    The doors named in `locked_doors` end their opening hours first, so they do not unlock even briefly.
    """
    if all_doors and is_follower(site):
        raise NotPermittedError(_STATION_ONLY_MESSAGE)
    if site.config.door.name in locked_doors:
        end_open_hours_early(site, actor)
    if (ends_site := _should_end_site_lockdown(site, all_doors)) and is_site_lockdown_on(site):
        set_site_lockdown(site, actor, False, locked_doors)
    if not ends_site or is_local_lockdown_on(site):
        set_lockdown(site, actor, False)


def wait_for_confirmations(site: Site, timeout: float) -> list[LockdownConfirmation]:
    """Wait up to `timeout` seconds for all doors to apply the site lockdown rule.

    Return a `LockdownConfirmation` for each door, starting with the local door.
    """
    deadline = time.monotonic() + timeout
    while True:
        rule = read_site_lockdown(site.roster)
        confirmations = [
            _build_confirmation(name, report, rule)
            for name, report in get_latest_reports(site.roster).items()
        ]
        if all(confirmation.confirmed for confirmation in confirmations) or time.monotonic() > deadline:
            local_state = _describe_lockdown_state(is_in_lockdown(site.roster), bool(rule["on"]))
            return [LockdownConfirmation(site.config.door.name, True, local_state), *confirmations]
        time.sleep(_POLL_SECONDS)


def _build_confirmation(door: str, report: Document, rule: Document) -> LockdownConfirmation:
    reported_rule, condition = report.get("site_lockdown"), report.get("condition")
    if (
        reported_rule != rule
        or not condition
        or condition["lockdown"] != bool(rule["on"] or report["own_lockdown"])
    ):
        return LockdownConfirmation(door, False, "not confirmed: it will obey as soon as it hears")
    return LockdownConfirmation(door, True, _describe_lockdown_state(condition["lockdown"], bool(rule["on"])))


def _describe_lockdown_state(is_locked_down: bool, is_requested: bool) -> str:
    if is_locked_down and not is_requested:
        return "still in a lockdown of its own"
    return "in lockdown" if is_locked_down else "not in lockdown"


def get_open_hours(site: Site) -> OpenHours | None:
    return read_open_hours(site.roster)


def set_open_hours(site: Site, actor: str, schedule: str, unattended: bool = False) -> None:
    require_unlock_duration(site.config)
    with site.roster.change(actor, person_ids=[], nonblocking=True) as change:
        change.set_rule(*OPEN_HOURS, vars(OpenHours(resolve_rule_name(site, SCHEDULE, schedule), unattended)))
    _notify_daemon(site)


def remove_open_hours(site: Site, actor: str) -> None:
    with site.roster.change(actor, person_ids=[], nonblocking=True) as change:
        if site.roster.find_rule(*OPEN_HOURS):
            change.remove_rule(*OPEN_HOURS)
    _notify_daemon(site)


def _get_opening_day(site: Site) -> date:
    """Return the local date on which the current opening period began, or today's if there is no period."""
    return (
        find_period_day(site, read_open_hours(site.roster)) or site.clock.now().astimezone(site.zone).date()
    )


def is_ended_early(site: Site) -> bool:
    """Return whether today's opening hours have been ended early."""
    ended_day = read_ended_day(site.roster)
    return bool(ended_day and read_open_hours(site.roster) and ended_day == _get_opening_day(site))


def end_open_hours_early(site: Site, actor: str) -> None:
    """End any hold, the current opening period and the day's later ones. People are still admitted.

    Raise `ConflictError` if the door has no opening hours, or if the clock is not trusted.
    """
    if not site.clock.is_trusted():
        raise ConflictError("the clock is not trusted, so today's date is unknown")
    with site.roster.change(actor, person_ids=[], nonblocking=True) as change:
        if not read_open_hours(site.roster):
            raise ConflictError("the door has no opening hours, so there is nothing to end")
        change.set_rule(*EARLY_END, {"day": _get_opening_day(site).isoformat()})
        change.log_event("open_hours_ended_early")
    _notify_daemon(site)
    with suppress(NoDaemonError):  # A hold does not outlast the daemon.
        end_hold(site, actor)


def lock_door(site: Site, actor: str) -> None:
    """End any hold and, during an opening period, the day's opening hours, even before their first entry."""
    try:
        if (
            site.clock.is_trusted()
            and find_period_day(site, get_open_hours(site))
            and not is_ended_early(site)
        ):
            end_open_hours_early(site, actor)
    finally:
        end_hold(site, actor)


def resume_open_hours(site: Site, actor: str) -> None:
    """Undo `end_open_hours_early`."""
    with site.roster.change(actor, person_ids=[], nonblocking=True) as change:
        if site.roster.find_rule(*EARLY_END):
            change.remove_rule(*EARLY_END)
    _notify_daemon(site)


def _notify_daemon(site: Site) -> None:
    """Ask the daemon to apply the door mode now, so that the mode is in effect before the command exits.

    A failure is ignored, because the daemon also polls the mode four times a second.
    """
    with suppress(DaemonError), connect(site, _NOTIFY_TIMEOUT_SECONDS) as daemon:
        daemon.send_request("lockdown_changed")


def release_lock(site: Site, actor: str) -> None:
    send_with_deadline(site, "release", _UNLOCK_TIMEOUT_SECONDS, actor=actor)


def hold_open(site: Site, actor: str, seconds: float | None) -> float | None:
    """Hold the door unlocked for `seconds`, or indefinitely if `seconds` is None.

    Return the remaining seconds, or None for an indefinite hold.
    """
    remaining_seconds: float | None = send_with_deadline(
        site, "hold_open", _UNLOCK_TIMEOUT_SECONDS, actor=actor, seconds=seconds
    )["seconds"]
    return remaining_seconds


def end_hold(site: Site, actor: str) -> Mode:
    """Stop holding the door open, and return the resulting door mode.

    The request has no deadline, because locking the door late is safe.
    """
    return Mode(send_request(site, "end_hold", actor=actor)["mode"])

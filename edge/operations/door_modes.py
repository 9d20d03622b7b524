"""Each door's present mode, and what it will do when a hold or a lockdown ends."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Any

from edge.domain.open_hours import OpenHours
from edge.errors import NotFoundError
from edge.site import Site
from edge.store.roster.replication_state import CORRUPT_RULE_ERRORS
from edge.store.roster.rules import read_rules, read_site_lockdown
from edge.transport.replication.replica_status import get_latest_reports, is_report_stale


@dataclass(frozen=True)
class DoorMode:
    door: str
    is_current: bool  # If false, the door is silent or has not confirmed the site's lockdown rule.
    mode: str | None  # A `Mode`, or None if the door has never reported.
    is_locked_down: bool  # Also while a fire alarm overrides the lockdown.
    held_until: str | None  # The timestamp at which a hold with a time limit ends.
    is_in_opening_period: bool
    is_unlock_due: bool  # Whether the period is unattended or has had its first entry.
    is_ended_early: bool
    has_own_lockdown: bool = False  # Set only for another door, whose own lockdown the station cannot end.


def list_door_modes(site: Site, status: Mapping[str, Any]) -> list[DoorMode]:
    """Return the mode of the local door, whose daemon has `status`, and then those of a station's doors."""
    door_modes = [_build_door_mode(status["door"], status, True, "open_hours" in status)]
    with suppress(*CORRUPT_RULE_ERRORS):  # The daemon reports a corrupt roster as a fault.
        reports, now = get_latest_reports(site.roster), site.clock.now()
        site_lockdown = read_site_lockdown(site.roster)
        find_day = cache(lambda schedule: find_period_day(site, OpenHours(schedule)))
        for door, report in reports.items():
            condition = report.get("condition") or {}
            is_online = bool(condition) and not is_report_stale(report, now)
            is_in_period = "open_hours" in condition
            if not is_online and (schedule := report.get("open_hours")):
                condition = {key: condition[key] for key in condition if not key.startswith("open_hours")}
                is_in_period = bool(find_day(schedule))
            is_current = is_online and report["site_lockdown"] == site_lockdown
            door_modes.append(
                _build_door_mode(door, condition, is_current, is_in_period, bool(report.get("own_lockdown")))
            )
    return door_modes


def find_period_day(site: Site, open_hours: OpenHours | None) -> date | None:
    """Return the local date on which the current period of `open_hours` began, or None outside a period."""
    with suppress(NotFoundError):  # The daemon reports a missing schedule as a fault.
        if period := open_hours and open_hours.find_period(
            read_rules(site.roster), site.clock.now(), site.zone
        ):
            return period.day
    return None


def _build_door_mode(
    door: str,
    condition: Mapping[str, Any],
    is_current: bool,
    is_in_period: bool,
    has_own_lockdown: bool = False,
) -> DoorMode:
    return DoorMode(
        door=door,
        is_current=is_current,
        mode=condition.get("mode"),
        is_locked_down=bool(condition.get("lockdown")),
        held_until=condition.get("held_until"),
        is_in_opening_period=is_in_period,
        is_unlock_due=condition.get("open_hours") == "due",
        is_ended_early=bool(condition.get("open_hours_ended_early")),
        has_own_lockdown=has_own_lockdown,
    )

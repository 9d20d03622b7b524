"""Faults that concern the whole site. The daemon polls them, and none of them denies entry."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from edge.domain.alarms import AlarmKind
from edge.domain.events import StoredEvent
from edge.operations.backup_status import get_backup_status
from edge.operations.run_marker import has_run_failed
from edge.site import Site
from edge.site.check_results import read_doctor_run
from edge.site.integrity_checks import DOCTOR
from edge.site.time_zone import UnknownTimeZoneError
from edge.store.roster.replication_state import get_follower_names, is_follower
from edge.transport.replication.replica_status import get_latest_reports, is_report_stale

FOLLOWER_FAULT_PREFIX = "door_"
_BACKUP_GRACE_PERIOD = timedelta(days=1)


def find_site_faults(site: Site) -> dict[str, str]:
    """Return the cause of each fault, by component. The component of another door is `door_NAME`."""
    causes = {"no_backup": _find_no_backup_fault(site), "time_zone": _find_time_zone_fault(site)}
    causes |= {"member_sync": _find_sync_fault(site), DOCTOR: find_check_fault(site)}
    return {component: cause for component, cause in causes.items() if cause} | _find_follower_faults(site)


def _find_follower_faults(site: Site) -> dict[str, str]:
    """Return a fault for each follower whose latest report has an alarm or a fault.

    A stale report counts too, or disconnecting a door would clear its alarm at the station. An alarm counts
    until it is acknowledged, so an input that flaps does not log a fault for each change.
    """
    faults, now, open_alarms = {}, site.clock.now(), site.audit.alarms.list_open()
    for name, report in get_latest_reports(site.roster).items():
        condition = report.get("condition")
        open_kinds = [alarm.kind for alarm in open_alarms if alarm.door == name]
        if condition and (
            cause := describe_follower_fault(name, condition, not is_report_stale(report, now), open_kinds)
        ):
            faults[FOLLOWER_FAULT_PREFIX + name] = cause
    return faults


def exclude_follower_faults(faults: Mapping[str, str]) -> dict[str, str]:
    return {
        component: cause
        for component, cause in faults.items()
        if not component.startswith(FOLLOWER_FAULT_PREFIX)
    }


def describe_follower_fault(
    name: str, condition: Mapping[str, Any], is_current: bool, open_kinds: Iterable[str]
) -> str | None:
    """Return a summary of the alarms and faults in the reported `condition` of the door `name`, if any.

    `open_kinds` are the kinds of its unacknowledged alarms. The fault `doors` already covers `DOOR_DOWN`.
    """
    kinds = dict.fromkeys([*condition.get("alarms", ()), *open_kinds])
    problems = [f"the alarm {kind}" for kind in kinds if kind != AlarmKind.DOOR_DOWN]
    problems += [f"the fault {component}" for component in condition.get("faults", ())]
    verb = "reports" if is_current else "last reported"
    return f"door {name} {verb} {', '.join(problems)}: see `handgate doors list`" if problems else None


def needs_backup(site: Site) -> bool:
    """Return whether `site` has people, and is not a follower, whose station has the backup."""
    return not is_follower(site.roster) and site.roster.has_people()


def _find_no_backup_fault(site: Site) -> str | None:
    """Return a cause if the site needs a backup, and has none after `_BACKUP_GRACE_PERIOD`.

    Where another door has a copy of the people, the lack of a backup is only a warning.
    """
    if get_backup_status(site, None).made_at or not needs_backup(site) or get_follower_names(site.roster):
        return None
    oldest_events = map(StoredEvent._make, site.audit.fetch_page(0, 1))
    # abs(): a clock that has been set back must not extend the grace period.
    if all(abs(site.clock.now() - event.instant) < _BACKUP_GRACE_PERIOD for event in oldest_events):
        return None
    return (
        "there is no backup to restore if the SD card fails: "
        "plug in a drive and run `handgate nightly backup DIRECTORY`"
    )


def find_check_fault(site: Site) -> str | None:
    """Return a cause if a check failed in the latest run of `doctor`."""
    if (run := read_doctor_run(site)) and run.failed_components:
        return f"these checks failed: {', '.join(run.failed_components)}: run `handgate doctor` again"
    return None


def _find_sync_fault(site: Site) -> str | None:
    if not has_run_failed(site.paths.sync_marker) or is_follower(site.roster):
        return None
    return (
        "the last sync of the member list failed or skipped rows, so leavers may still be let in: "
        "run `handgate people import FILE --sync` to see why"
    )


def _find_time_zone_fault(site: Site) -> str | None:
    try:
        site.read_door_settings()
    except UnknownTimeZoneError as error:
        return str(error)
    return None

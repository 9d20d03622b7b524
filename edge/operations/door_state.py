"""What is known of a door's present state: from its daemon, its latest report, or only its settings."""

from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from pydantic import TypeAdapter

from edge.domain.door_conditions import DoorConditions
from edge.errors import DaemonError
from edge.operations.pin_strength import compute_pin_strength
from edge.site import Site
from edge.store.roster.rules import read_site_lockdown
from edge.transport.control.client import NoDaemonError, connect
from edge.transport.replication.replica_status import ReplicaState, is_report_stale, list_replica_status

_REPLY_TIMEOUT_SECONDS = 5.0
_parse_conditions = TypeAdapter(DoorConditions).validate_python


class KnownDoorState(NamedTuple):
    conditions: DoorConditions
    unknowns: list[str]  # A sentence for each thing that is assumed, because it is not known.
    mode: str | None = None  # None if it is not known.
    is_locked_down: bool | None = None  # None for the local door, whose roster has the lockdown state.
    is_stopped: bool = False  # Whether the local daemon is absent or unresponsive.


def read_local_state(site: Site, person_id: str) -> KnownDoorState:
    """Ask the daemon for the conditions that `person_id` would meet. Fall back to the settings."""
    try:
        with connect(site, _REPLY_TIMEOUT_SECONDS) as daemon:
            reply = daemon.send_request("conditions", person=person_id).fields
        return KnownDoorState(_parse_conditions(reply["conditions"]), [], reply["mode"])
    except NoDaemonError:
        is_stopped = True
        unknown = "The daemon is not running, so the door opens for nobody and its faults are not known."
    except DaemonError as error:
        is_stopped = False
        unknown = f"The door's faults and waits are not known ({error})."
    pin_limits = compute_pin_strength(site).daily_limits if site.roster.find_pin_length(person_id) else {}
    conditions = replace(
        DoorConditions.from_config(site.config),
        short_pin_lengths=tuple(length for length, limit in pin_limits.items() if not limit),
        is_upgrading=site.paths.upgrade_snapshot.exists(),
        is_clock_trusted=site.clock.is_trusted(),
    )
    return KnownDoorState(conditions, [unknown], is_stopped=is_stopped)


def read_remote_state(site: Site, door_name: str) -> KnownDoorState:
    """Return the state of the follower `door_name`, from the latest report that this station has stored."""
    now = site.clock.now()
    status = next(status for status in list_replica_status(site.roster, now) if status.door == door_name)
    report, unknowns = status.report, []
    condition = report.get("condition") or {}
    faults = condition.get("faults") or {}
    if "access" in condition:
        conditions = replace(_parse_conditions(condition["access"]), time_zone=site.config.door.time_zone)
        unknowns.append(f"A wait that {door_name} imposes on this person alone is not known here.")
    else:  # The door has not reported, or runs an earlier release.
        conditions = DoorConditions(
            report.get("name") or door_name,
            report.get("method") or site.config.door.method,
            site.config.door.time_zone,
            blocking_fault=faults.get("database"),
            faults=faults,
            offline_factors=("card", "code") if "keypad" in faults else (),
        )
        unknowns.append(
            f"{door_name} has not reported its panel, keypad, clock or waits."
            if report
            else f"{door_name} has not reported yet, so this door's method is assumed for it, and no fault."
        )
    if "time_zone" in faults:  # The door does not know the local time.
        conditions = replace(conditions, is_clock_trusted=False)
    if "heard" in report and is_report_stale(report, now):
        reported_at = datetime.fromisoformat(report["heard"]).astimezone(site.zone)
        unknowns.append(
            f"{door_name} has been silent since {reported_at:%Y-%m-%d %H:%M}, and may not be running."
        )
    if status.state is ReplicaState.BEHIND:
        unknowns.append(f"{door_name} has not confirmed the latest changes, and may decide by older rules.")
    is_locked_down = bool(report.get("own_lockdown") or read_site_lockdown(site.roster)["on"])
    return KnownDoorState(conditions, unknowns, condition.get("mode"), is_locked_down)

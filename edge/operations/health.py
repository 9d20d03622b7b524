"""The health of a site, for every front end. At a station it covers every door."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from edge.domain.door import Mode
from edge.errors import DaemonError
from edge.operations.alarms import Alarm, list_alarms
from edge.operations.backup_status import BackupState, BackupStatus, get_backup_status
from edge.operations.site_faults import (
    FOLLOWER_FAULT_PREFIX,
    describe_follower_fault,
    exclude_follower_faults,
    find_check_fault,
    needs_backup,
)
from edge.site import Site, integrity_checks
from edge.site.check_results import LogVerification, read_verification
from edge.store.roster.replication_state import (
    CORRUPT_RULE_ERRORS,
    get_follower_names,
    is_follower,
    require_not_follower,
)
from edge.transport.control import client
from edge.transport.replication.replica_status import (
    ReplicaState,
    ReplicaStatus,
    is_door_online,
    list_replica_status,
)

_BACKUP_WARNINGS = {
    BackupState.NONE: {"no_backup": "there is no backup: run `handgate nightly backup DIRECTORY`"},
    BackupState.MISSING: {"missing_backup": "the last backup is not where it was written"},
    BackupState.OVERDUE: {"old_backup": "the last backup is old: run `handgate nightly backup DIRECTORY`"},
}
_REPLICA_WARNINGS = {
    ReplicaState.BEHIND: {"behind": "it has not confirmed the latest changes"},
    ReplicaState.RENAMED: {"renamed": "its door.name has changed: see `handgate doors list`"},
}
_CLOCK_WARNING = {"clock": "the clock is not backed by a time server or battery clock"}


class HealthLevel(StrEnum):
    OK = "ok"
    UNKNOWN = "unknown"  # Nothing is known to be wrong, but a door is offline.
    FAULT = "fault"  # A door has a fault or a warning.
    ALARM = "alarm"  # An alarm is active or unacknowledged.


@dataclass
class DoorHealth:
    """One door's health. Unless `is_online`, the other fields are only the last known values."""

    name: str
    is_online: bool
    # The daemon's `get_door_state`, or {} if the door has never reported.
    condition: Mapping[str, Any]
    is_clock_trusted: bool | None  # None if it is not known.
    faults: dict[str, str]  # Causes by component.
    warnings: dict[str, str] = field(default_factory=dict)  # Causes by name. The daemon logs none of these.
    replica: ReplicaStatus | None = None  # None for the local door.
    has_unacknowledged_alarm: bool = False

    def __post_init__(self) -> None:
        if self.is_clock_trusted is False:
            self.warnings |= _CLOCK_WARNING

    @property
    def reported_at(self) -> datetime | None:
        timestamp = self.replica and self.replica.report.get("heard")
        return datetime.fromisoformat(timestamp) if timestamp else None

    @property
    def has_alarm(self) -> bool:
        is_active = self.condition.get("alarms") or self.condition.get("mode") == Mode.FIRE
        return bool(is_active or self.has_unacknowledged_alarm)

    @property
    def is_healthy(self) -> bool:
        """Whether the door is online, with no alarm or fault. Scripts alert on it, so it ignores warnings."""
        return self.is_online and not (self.has_alarm or self.faults)

    def to_row(self) -> dict[str, object]:
        """Return a follower's row for `handgate doors list`."""
        assert self.replica
        return self.replica.to_row() | {"healthy": self.is_healthy, "warnings": list(self.warnings)}


@dataclass
class SiteHealth:
    doors: list[DoorHealth]  # The local door is first.
    is_follower: bool = False  # A follower knows nothing of the other doors.
    backup: BackupStatus | None = None  # None if the site's data is unreadable.
    verification: LogVerification | None = None
    alarms: list[Alarm] = field(default_factory=list)  # Those of a removed door too.
    has_read_alarms: bool = False  # False if the log is unreadable.

    @property
    def is_healthy(self) -> bool:
        return not self.alarms and all(door.is_healthy for door in self.doors)

    @property
    def level(self) -> HealthLevel:
        if self.alarms or any(door.has_alarm for door in self.doors):
            return HealthLevel.ALARM
        if any(door.faults or door.warnings for door in self.doors):
            return HealthLevel.FAULT
        return HealthLevel.OK if all(door.is_online for door in self.doors) else HealthLevel.UNKNOWN

    def collect_faults(self) -> dict[str, str]:
        """Return the local door's faults, and `door_NAME` for each other door with an alarm or a fault."""
        faults = dict(self.doors[0].faults)
        for door in self.doors[1:]:
            kinds = [
                alarm.kind for alarm in self.alarms if alarm.door == door.name and alarm.unacknowledged_count
            ]
            if cause := describe_follower_fault(door.name, door.condition, door.is_online, kinds):
                faults[FOLLOWER_FAULT_PREFIX + door.name] = cause
        return faults

    def collect_warnings(self) -> dict[str, str]:
        """Return the local door's warnings, `door_NAME` for another door's, and `alarms` for latched ones."""
        warnings = dict(self.doors[0].warnings)
        for door in self.doors[1:]:
            causes = [*["its state is not known"] * (not door.is_online), *door.warnings.values()]
            if causes:
                warnings[FOLLOWER_FAULT_PREFIX + door.name] = "; ".join(causes)
        if alarm_count := sum(bool(alarm.unacknowledged_count) for alarm in self.alarms):
            warnings["alarms"] = f"{alarm_count} unacknowledged: see `handgate alarms list`"
        return warnings


def get_site_health(site: Site, status: Mapping[str, Any] | None) -> SiteHealth:
    """Return the health of `site`. `status` is the local daemon's status, or None if no daemon answers.

    The cost does not depend on the number of people or events, and nothing is written.
    """
    condition = status or {}
    local_door = DoorHealth(
        name=site.config.door.name,
        is_online=status is not None,
        condition=condition,
        is_clock_trusted=condition.get("clock_trusted"),
        # The daemon's faults for other doors only summarise what their own `DoorHealth` has.
        faults=exclude_follower_faults(condition.get("faults", {})),
    )
    health = SiteHealth([local_door], verification=read_verification(site))
    # The daemon polls the stored results, so its faults can lag behind a check that has just failed.
    stored_faults: dict[str, object] = {
        integrity_checks.EVENTS: integrity_checks.describe_log_problem(health.verification),
        integrity_checks.DOCTOR: find_check_fault(site),
    }
    try:
        health.alarms, health.has_read_alarms = list_alarms(site, status), True  # Needs no roster.
        health.is_follower = is_follower(site.roster)
        health.backup = backup = get_backup_status(site, condition.get("missing_backup"))
        stored_faults["backup"] = backup.fault
        if not backup.fault and backup.state is not BackupState.OK and needs_backup(site):
            local_door.warnings |= _BACKUP_WARNINGS[backup.state]
        health.doors += _list_remote_health(site, status)
    except CORRUPT_RULE_ERRORS as error:
        stored_faults["database"] = str(error)
    for component, cause in stored_faults.items():
        if cause:
            local_door.faults.setdefault(component, str(cause))
    for component in local_door.faults:
        local_door.warnings.pop(component, None)
    alarm_doors = {alarm.door for alarm in health.alarms if alarm.unacknowledged_count}
    for door in health.doors:
        door.has_unacknowledged_alarm = door.name in alarm_doors
    return health


def list_follower_health(site: Site) -> list[DoorHealth]:
    """Return the health of a station's other doors. Raise `SiteDataError` if they cannot be listed."""
    require_not_follower(site.roster)
    status = None
    with suppress(DaemonError):
        status = client.get_status(site)
    # If `get_site_health` cannot read the doors, it reports a fault. This raises the error instead.
    return get_site_health(site, status).doors[1:] or _list_remote_health(site, status)


def _list_remote_health(site: Site, status: Mapping[str, Any] | None) -> list[DoorHealth]:
    if not get_follower_names(site.roster):
        return []
    is_connected = status is not None and not {"roster_link", "clone"} & status["faults"].keys()
    now = site.clock.now()
    return [
        _build_remote_health(replica, is_connected, now) for replica in list_replica_status(site.roster, now)
    ]


def _build_remote_health(replica: ReplicaStatus, is_connected: bool, now: datetime) -> DoorHealth:
    """Return the health of a follower. Unless the station `is_connected`, no report can be current."""
    condition = replica.report.get("condition") or {}
    return DoorHealth(
        name=replica.door,
        is_online=is_connected and is_door_online(replica.report, now),
        condition=condition,
        is_clock_trusted=condition.get("access", {}).get("is_clock_trusted"),
        faults=dict(condition.get("faults") or {}),
        warnings=dict(_REPLICA_WARNINGS.get(replica.state, {})),
        replica=replica,
    )

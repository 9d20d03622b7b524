"""The backup directory: the backups that it contains, and the checks and sandbox for writing to it."""

import re
from datetime import date
from pathlib import Path
from typing import NamedTuple

from edge import privileges
from edge.errors import ConflictError, HostError
from edge.operations.nightly.plan import BackupPlan, read_plan
from edge.site import Site
from edge.site.clone_detection import get_clone_fault
from edge.transport.systemd_timers import SystemdTimer, build_nightly_schedule, quote_unit_argument

BACKUP_TIMER = SystemdTimer("handgate-backup", "handgate nightly backup", build_nightly_schedule("03:00"))
# The services start as root, because the drive may be writable only by root: FAT does not support chown.
# Like every command, they read the site with the privileges of the site's owner.
SANDBOX_DIRECTIVES = (
    "CapabilityBoundingSet=CAP_DAC_OVERRIDE CAP_SETGID CAP_SETUID",
    "InaccessiblePaths=-/dev/shm -/dev/mqueue",
    "MemorySwapMax=0",
    "NoNewPrivileges=yes",
    "OOMScoreAdjust=500",
    "PrivateDevices=yes",
    "ProtectHome=read-only",
    "ProtectSystem=strict",
    "RestrictAddressFamilies=none",
)
_BACKUP_NAME_PATTERN = re.compile(r"(handgate-[0-9a-f]{8})-(\d+)-(\d{4}-\d\d-\d\d)\.backup", re.ASCII)


class NightlyBackup(NamedTuple):
    number: int
    day: str  # An ISO date in the door's time zone. The clock may have been wrong, so sort by `number`.
    path: Path


def build_backup_name(prefix: str, number: int, day: date) -> str:
    return f"{prefix}-{number:05}-{day}.backup"


def is_nightly_backup(path: Path) -> bool:
    return bool(_BACKUP_NAME_PATTERN.fullmatch(path.name))


def list_backups(prefix: str, directory: Path) -> list[NightlyBackup]:
    """Return the backups in `directory` that have `prefix`, oldest first."""
    return sorted(
        NightlyBackup(int(match[2]), match[3], path)
        for path in directory.iterdir()
        if (match := _BACKUP_NAME_PATTERN.fullmatch(path.name)) and match[1] == prefix
    )


def build_access_directives(site: Site, directory: Path, retention_count: int, prefix: str) -> list[str]:
    """Return the systemd directives that limit which files a service may write and delete as root.

    These limits are stored in the systemd unit, because the daemon's user can modify the `BackupPlan` file
    but not the unit file.
    """
    return [
        f"ReadWritePaths={quote_unit_argument(site.path.resolve())} {quote_unit_argument(f'-{directory}')}",
        f"X-Keep={retention_count} {prefix}",
    ]


def require_plan(site: Site) -> BackupPlan:
    if not (plan := read_plan(site.paths)):
        raise ConflictError("the nightly backup is off: turn it on with `handgate nightly backup DIRECTORY`")
    return plan


def require_original_site(site: Site) -> None:
    """Raise `ConflictError` if `site` is a clone, whose backups and journal have the original's names."""
    if cause := get_clone_fault(site.paths):
        raise ConflictError(cause)


def require_authorized_plan(site: Site, plan: BackupPlan, prefix: str) -> None:
    """If root started the process, raise `HostError` unless `plan` and `prefix` match the backup's unit."""
    if privileges.is_started_by_root() and not BACKUP_TIMER.has_settings(
        build_access_directives(site, plan.folder, plan.keep, prefix)
    ):
        raise HostError(
            f"{site.paths.nightly_state} does not agree with the timer: "
            "run `handgate nightly backup DIRECTORY`"
        )


def require_mounted_directory(site: Site, plan: BackupPlan) -> None:
    require_directory(plan.folder)
    if plan.own_drive and not is_on_separate_device(site, plan.folder):
        raise HostError(f"the drive of {plan.folder} is not mounted")


def require_directory(directory: Path) -> None:
    with privileges.read_privileges(directory):
        if not directory.is_dir():
            raise HostError(f"there is no directory {directory}: is its drive mounted?")


def is_on_separate_device(site: Site, directory: Path) -> bool:
    with privileges.read_privileges(directory):
        device_id = directory.stat().st_dev
    return device_id != site.path.stat().st_dev

"""Whether the site has a usable, recent backup."""

from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from edge.errors import CorruptDataError
from edge.operations.backup.latest import CompletedBackup, read_latest_backup
from edge.operations.nightly.journal_status import get_journal_fault, read_status
from edge.operations.nightly.plan import MAX_BACKUP_AGE, get_backup_fault, read_plan
from edge.operations.run_marker import has_run_failed
from edge.site import Site


class BackupState(StrEnum):
    OK = "ok"
    NONE = "none"
    FAILED = "failed"  # The latest attempt failed, or the journal is failing.
    MISSING = "missing"  # The file is not where it was written.
    OVERDUE = "overdue"  # The backup is older than `MAX_BACKUP_AGE`.


class BackupStatus(NamedTuple):
    state: BackupState
    made_at: datetime | None  # The time of the latest complete backup.
    is_nightly: bool
    # The cause of the fault `backup`. A manual backup that is missing or overdue is no fault, because it
    # may have been moved to a safe location.
    fault: str | None


def get_backup_status(site: Site, missing_file: str | None) -> BackupStatus:
    """Return the status of the nightly backup or, if that is off, of the latest manual backup.

    `missing_file` is a recent result of `find_missing_file`. The backup drive is not accessed.
    """
    now, backup, is_nightly = site.clock.now(), _find_backup(site), site.paths.nightly_state.exists()
    is_missing = backup and backup.file and backup.file == missing_file
    is_overdue = backup and abs(now - backup.made_at) > MAX_BACKUP_AGE
    fault = get_backup_fault(site.paths, now) or get_journal_fault(site)
    if not fault and has_run_failed(site.paths.backup_marker):
        fault = "the last backup did not finish: check the drive, and make the backup again"
    if fault:
        state = BackupState.OVERDUE if is_overdue else BackupState.FAILED
    elif is_missing:
        state = BackupState.MISSING
        if is_nightly:
            fault = f"{missing_file} is missing: check the drive, and run `handgate nightly run`"
    else:
        state = BackupState.OVERDUE if is_overdue else BackupState.OK if backup else BackupState.NONE
    return BackupStatus(state, backup.made_at if backup else None, is_nightly, fault)


def find_missing_file(site: Site) -> str | None:
    """Return the path of the latest backup if there is no such file. This blocks if the drive hangs."""
    if not ((backup := _find_backup(site)) and backup.file):
        return None
    try:
        Path(backup.file).stat()
    except PermissionError:  # The journal's job has the privileges for the nightly backup's directory.
        journal_status = read_status(site.paths)
        return journal_status.missing_backup if journal_status else None
    except OSError:
        return backup.file
    return None


def _find_backup(site: Site) -> CompletedBackup | None:
    with suppress(CorruptDataError):
        if plan := read_plan(site.paths):
            return CompletedBackup(made_at=plan.last_made, file=plan.last_file)
    return read_latest_backup(site.paths)

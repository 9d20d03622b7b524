"""The stored configuration and status of the nightly backup."""

from datetime import datetime, timedelta
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from edge.errors import CorruptDataError
from edge.store import files
from edge.store.site_paths import SitePaths

MAX_BACKUP_AGE = timedelta(hours=30)  # 24 hours, plus a daylight saving change and a few hourly retries.


class BackupPlan(BaseModel, frozen=True):
    """The contents of `SitePaths.nightly_state`. The field names are stored JSON keys.

    `folder` is the backup directory, `keep` is the number of backups to retain, and `last_made` is the time
    of the latest successful backup.
    """

    folder: Path
    keep: int = Field(ge=1)
    own_drive: bool  # Whether `folder` and the site were on different devices when the backup was enabled.
    last_made: AwareDatetime
    last_file: str | None = None  # The path of the backup of `last_made`.
    failure: str | None = None  # The error message of the latest attempt, if it failed.


def read_plan(paths: SitePaths) -> BackupPlan | None:
    """Return the plan stored at `paths.nightly_state`, or None if the nightly backup is disabled."""
    try:
        return BackupPlan.model_validate_json(paths.nightly_state.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError):
        raise CorruptDataError(
            f"{paths.nightly_state} is corrupt: run `handgate nightly backup DIRECTORY`"
        ) from None


def write_plan(paths: SitePaths, plan: BackupPlan) -> None:
    files.write(paths.nightly_state, plan.model_dump_json().encode())


def get_backup_fault(paths: SitePaths, now: datetime) -> str | None:
    """Return a fault message if the plan in `paths` is corrupt, or the backup failed or is overdue at `now`.

    Return None if there is no fault.
    """
    try:
        plan = read_plan(paths)
    except CorruptDataError as error:
        return str(error)
    if plan and plan.failure:
        return f"the last nightly backup failed: {plan.failure}"
    if plan and abs(now - plan.last_made) > MAX_BACKUP_AGE:
        return f"no backup since {plan.last_made:%Y-%m-%d}: see `systemctl status handgate-backup.timer`"
    return None

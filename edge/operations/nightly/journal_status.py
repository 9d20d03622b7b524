"""The stored result of the latest journal update, for the daemon, which cannot read the backup directory."""

from contextlib import suppress
from datetime import timedelta

from pydantic import BaseModel, ValidationError

from edge.domain.events import CHANGE_TYPES
from edge.errors import SiteDataError
from edge.site import Site
from edge.store import files
from edge.store.log.reader import EventFilter
from edge.store.site_paths import SitePaths

MAX_JOURNAL_DELAY = timedelta(minutes=3)


class JournalStatus(BaseModel, frozen=True):
    """The contents of `SitePaths.journal_status`. The field names are stored JSON keys."""

    seq: int = 0  # The journal contains the log's change events up to this sequence number.
    failure: str | None = None  # The error message of the latest update, if it failed.
    missing_backup: str | None = None  # `BackupPlan.last_file`, if the latest update did not find that file.


def read_status(paths: SitePaths) -> JournalStatus | None:
    """Return the stored status, or None if it is missing or corrupt."""
    with suppress(OSError, ValidationError):
        return JournalStatus.model_validate_json(paths.journal_status.read_bytes())
    return None


def write_status(paths: SitePaths, status: JournalStatus) -> None:
    """Store `status`, unless it equals the stored status."""
    if status != read_status(paths):
        files.write(paths.journal_status, status.model_dump_json().encode())


def get_journal_fault(site: Site) -> str | None:
    """Return a fault message if the nightly backup is on and its journal is off, failing or delayed."""
    if not site.paths.nightly_state.exists():
        return None
    remedy = "run `sudo handgate nightly journal --enable`"
    if not (status := read_status(site.paths)):
        return f"changes are not copied to the backup directory: {remedy}"
    if status.failure:
        return f"changes cannot be copied to the backup directory: {status.failure}"
    try:
        event = next(site.audit.iter_events(EventFilter(types=tuple(CHANGE_TYPES)), status.seq), None)
    except SiteDataError:  # An unreadable log is a separate fault.
        return None
    if event and abs(site.clock.now() - event.instant) > MAX_JOURNAL_DELAY:
        return f"changes since {event.instant:%Y-%m-%d %H:%M} UTC are not in the backup directory: {remedy}"
    return None

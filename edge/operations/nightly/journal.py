"""The job that copies each change to the journal in the backup directory, within a minute.

A record is appended to the segment that has the number of the newest backup. Changes that are made while
backup N is being written are therefore in segment N - 1, and all later changes in segments from N on.
"""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, date, datetime
from pathlib import Path

from edge import privileges
from edge.errors import HandgateError, SiteDataError
from edge.operations.backup.journal import Journal
from edge.operations.nightly.directory import (
    SANDBOX_DIRECTIVES,
    NightlyBackup,
    build_access_directives,
    list_backups,
    require_authorized_plan,
    require_mounted_directory,
    require_original_site,
    require_plan,
)
from edge.operations.nightly.journal_records import iter_new_records
from edge.operations.nightly.journal_status import JournalStatus, write_status
from edge.site import Site
from edge.store import files
from edge.store.database import Database
from edge.store.keys import DOOR_KEY_KIND
from edge.store.log import schema as audit_schema
from edge.store.log.reader import AuditReader
from edge.transport.systemd_timers import SystemdTimer, build_interval_schedule

TIMER = SystemdTimer("handgate-journal", "handgate change journal", build_interval_schedule(seconds=20))


def enable_journal(site: Site) -> None:
    """Enable the timer for the directory of the nightly backup, even if its drive is not mounted."""
    plan = require_plan(site)
    with _open_journal(site, plan.folder) as (journal, _):
        require_authorized_plan(site, plan, journal.prefix)
    site_path = site.path.resolve()
    watched_paths = [
        plan.folder,
        site_path / site.paths.pending.name,
        *(
            site_path / f"{database_path.name}{suffix}"
            for database_path in (site.paths.audit, site.paths.roster)
            for suffix in ("", "-wal")
        ),
    ]
    directives = [
        *SANDBOX_DIRECTIVES,
        *build_access_directives(site, plan.folder, plan.keep, journal.prefix),
        *TIMER.build_change_condition(watched_paths),
        # Log errors, but not systemd's messages about each start.
        "LogLevelMax=notice",
        "StandardOutput=null",
        "StandardError=journal",
        "SyslogLevel=warning",
    ]
    TIMER.require_systemd()
    TIMER.enable(["--data", site_path, "nightly", "journal"], directives, {})


def disable_journal(site: Site) -> None:
    TIMER.disable()
    site.paths.journal_status.unlink(missing_ok=True)


def update_journal(site: Site) -> Path:
    """Append the new changes to the journal in the directory of the nightly backup, and return that path.

    An error is stored in `JournalStatus.failure`, which `handgate status` displays, and is then re-raised.
    """
    plan = require_plan(site)
    try:
        with _open_journal(site, plan.folder) as (journal, log):
            if log is not None:  # The host record is in the log's database.
                require_original_site(site)
            require_authorized_plan(site, plan, journal.prefix)
            require_mounted_directory(site, plan)
            _append_changes(site, journal, log, plan.last_file)
    except (HandgateError, OSError) as error:
        write_status(site.paths, JournalStatus(failure=str(error)))
        raise
    return plan.folder


def start_journal(site: Site, directory: Path) -> None:
    """Create or update the journal in `directory`, which must not come from the site's files."""
    with _open_journal(site, directory) as (journal, log):
        _append_changes(site, journal, log)


def prune_journal(journal: Journal, oldest_backup_number: int) -> None:
    """Delete the segments that no retained backup needs, except the newest, which has the checkpoint."""
    for number, path in journal.list_segments()[:-1]:
        if number < oldest_backup_number - 1:
            path.unlink()


@contextmanager
def _open_journal(site: Site, directory: Path) -> Iterator[tuple[Journal, AuditReader | None]]:
    """Yield the journal and a read-only connection to the log, or None if the log is unreadable.

    `directory` is not accessed yet.

    `site.audit` and `site.read_door_key` are avoided: they write to the files that the timer watches.
    """
    with ExitStack() as exit_stack:
        try:
            db = exit_stack.enter_context(
                closing(Database(site.paths.audit, audit_schema.SCHEMA, read_only=True))
            )
            key_name, log = db.get_meta("door_key") or DOOR_KEY_KIND, AuditReader(db)
        except SiteDataError:
            key_name, log = site.keys.find_door_key_name() or DOOR_KEY_KIND, None
        yield Journal(directory, site.keys.read(key_name)), log


def _append_changes(
    site: Site, journal: Journal, log: AuditReader | None, last_file: str | None = None
) -> None:
    """Append the new changes, and store a status that also says whether the backup `last_file` is missing."""
    files.ensure_file(site.paths.journal_lock, files.PRIVATE_MODE)
    with site.paths.journal_lock.open("rb") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        with privileges.write_privileges(journal.directory):
            backups = list_backups(journal.prefix, journal.directory)
            segment_number = max([0, *(backup.number for backup in backups), *dict(journal.list_segments())])
            checkpoint = journal.read_checkpoint() or {}
        for record in iter_new_records(site, log, checkpoint, _find_first_day(backups)):
            with privileges.write_privileges(journal.directory):
                journal.append_record(segment_number, record)
            checkpoint = record.checkpoint
        missing_backup = None if last_file in [str(backup.path) for backup in backups] else last_file
        write_status(site.paths, JournalStatus(seq=checkpoint["log"][0], missing_backup=missing_backup))


def _find_first_day(backups: list[NightlyBackup]) -> date:
    """Return the earliest of today and the dates of `backups`."""
    first_day = datetime.now(UTC).date()
    for backup in backups:
        with suppress(ValueError):
            first_day = min(first_day, date.fromisoformat(backup.day))
    return first_day

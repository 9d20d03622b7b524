"""Enabling, disabling and running the nightly backup."""

import os
from datetime import datetime
from pathlib import Path

from edge import privileges
from edge.errors import HandgateError
from edge.operations.backup.create import create_backup
from edge.operations.backup.journal import Journal, get_filename_prefix
from edge.operations.nightly.directory import (
    BACKUP_TIMER,
    SANDBOX_DIRECTIVES,
    build_access_directives,
    build_backup_name,
    is_on_separate_device,
    list_backups,
    require_authorized_plan,
    require_directory,
    require_mounted_directory,
    require_original_site,
    require_plan,
)
from edge.operations.nightly.journal import disable_journal, enable_journal, prune_journal, start_journal
from edge.operations.nightly.plan import BackupPlan, write_plan
from edge.site import Site
from edge.store import files

_PASSPHRASE_FILE = "backup.secret"


def enable_backup(
    site: Site, actor: str, directory: Path, retention_count: int, passphrase: str
) -> BackupPlan:
    """Create the first backup and the journal in `directory`, then enable their timers.

    `passphrase` encrypts the backups, and `retention_count` is the number to keep. If the first backup
    fails, change nothing.
    """
    # Not resolve(): that would hide a symlink made by the daemon's user from the privilege checks.
    directory = Path(os.path.normpath(directory.absolute()))
    prefix = get_filename_prefix(site.read_door_key())
    require_original_site(site)
    directives = build_access_directives(site, directory, retention_count, prefix)
    BACKUP_TIMER.require_systemd()
    require_directory(directory)
    created_at, file = _create_numbered_backup(site, actor, directory, prefix, passphrase)
    start_journal(site, directory)
    plan = BackupPlan(
        folder=directory,
        keep=retention_count,
        own_drive=is_on_separate_device(site, directory),
        last_made=created_at,
        last_file=str(file),
    )
    site.keys.write_file(site.keys.directory / _PASSPHRASE_FILE, passphrase.encode(errors="surrogateescape"))
    write_plan(site.paths, plan)
    BACKUP_TIMER.enable(
        ["--data", site.path.resolve(), "nightly", "run"],
        ["Restart=on-failure", "RestartSec=1h", *SANDBOX_DIRECTIVES, *directives],
        {},
    )
    enable_journal(site)
    return plan


def disable_backup(site: Site) -> None:
    BACKUP_TIMER.disable()
    site.paths.nightly_state.unlink(missing_ok=True)
    disable_journal(site)
    site.keys.remove_file(site.keys.directory / _PASSPHRASE_FILE)


def run_backup(site: Site, actor: str) -> BackupPlan:
    """Create a backup, delete all but the newest `BackupPlan.keep` backups, and return the updated plan.

    An error is stored in `BackupPlan.failure`, which `handgate status` displays, and is then re-raised.
    """
    plan = require_plan(site)
    try:
        journal = Journal(plan.folder, site.read_door_key())
        require_original_site(site)
        require_authorized_plan(site, plan, journal.prefix)
        require_mounted_directory(site, plan)
        passphrase = site.keys.read_file(site.keys.directory / _PASSPHRASE_FILE).decode(
            errors="surrogateescape"
        )
        created_at, file = _create_numbered_backup(site, actor, plan.folder, journal.prefix, passphrase)
        with privileges.write_privileges(plan.folder):
            backups = list_backups(journal.prefix, plan.folder)
            for backup in backups[: -plan.keep]:
                backup.path.unlink()
            prune_journal(journal, backups[-plan.keep :][0].number)
    except (HandgateError, OSError) as error:
        write_plan(site.paths, plan.model_copy(update={"failure": str(error)}))
        raise
    plan = plan.model_copy(update={"last_made": created_at, "last_file": str(file), "failure": None})
    write_plan(site.paths, plan)
    return plan


def _create_numbered_backup(
    site: Site, actor: str, directory: Path, prefix: str, passphrase: str
) -> tuple[datetime, Path]:
    """Create the next backup in `directory`, and return its time and path."""
    now = site.clock.now()
    with privileges.write_privileges(directory):
        # A power cut during a backup leaves a temporary file.
        for partial_file in directory.glob(f"{prefix}-*.backup.*{files.TEMP_SUFFIX}"):
            partial_file.unlink()
        number = 1 + max((backup.number for backup in list_backups(prefix, directory)), default=0)
    day = now.astimezone(site.zone).date()
    file = directory / build_backup_name(prefix, number, day)
    create_backup(site, actor, file, passphrase)
    return now, file

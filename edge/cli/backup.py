"""The `backup` and `restore` commands."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from edge.cli.common import (
    YesOption,
    get_actor,
    get_site_directory,
    open_site,
    read_secret,
    require_confirmation,
)
from edge.cli.init import KeysDirectoryOption
from edge.cli.output import print_notice, print_result, track_progress
from edge.errors import InputError

app = typer.Typer()


def read_passphrase(confirm_input: bool) -> str:
    """Return the passphrase from HANDGATE_PASSPHRASE or, if that variable is unset, from a prompt.

    If `confirm_input` is true, prompt twice. Raise InputError if a prompt is needed and standard input is not
    a terminal.
    """
    if passphrase := os.environ.get("HANDGATE_PASSPHRASE"):
        return passphrase
    if not sys.stdin.isatty():
        raise InputError("there is no terminal to ask for the passphrase: set HANDGATE_PASSPHRASE")
    return read_secret("Passphrase", confirm_input=confirm_input)


@app.command("backup")
def back_up_site(
    context: typer.Context, file: Annotated[Path, typer.Argument(help="The file to write.")]
) -> None:
    """Write the whole site to one encrypted file, while the door runs.

    The passphrase is asked for, or taken from HANDGATE_PASSPHRASE.

    Example: handgate backup /media/usb/front.backup
    """
    from edge.operations.backup.create import create_backup

    with open_site(context) as site:
        person_count = create_backup(
            site, get_actor(), file, read_passphrase(confirm_input=True), track_progress, print_notice
        )
    print_result(f"Backed up the settings, the log and {person_count:,} people to {file}.")


@app.command("restore")
def restore_site(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A file made by `handgate backup`.")],
    erasures_from: Annotated[
        Path | None,
        typer.Option(help="An auditor's file, for erasures and all other changes since the backup."),
    ] = None,
    keys: KeysDirectoryOption = None,
    yes: YesOption = False,
) -> None:
    """Restore a site from a backup, on the same Pi or a replacement. Stop the daemon first.

    If the nightly backup's journal is in the same directory as the file, its changes are applied too.

    Example: handgate restore /media/usb/front.backup --erasures-from doors.db
    """
    from edge.operations.backup.archive import open_backup_reader
    from edge.operations.backup.journal import JournalReader
    from edge.operations.backup.restore import restore_backup
    from edge.operations.nightly.directory import is_nightly_backup

    data_directory, journal = get_site_directory(context), JournalReader(file.absolute().parent)
    with open_backup_reader(file, read_passphrase(confirm_input=False)) as parts:
        report = restore_backup(
            data_directory,
            get_actor(),
            parts,
            archive_path=erasures_from,
            read_journal=journal.read_entries,
            key_directory=keys,
            confirm=partial(require_confirmation, assume_yes=yes),
            track=track_progress,
        )
    print_result(f"Restored {report.person_count:,} people from the backup of {report.backup_time}.")
    if journal.record_count:
        print_result(f"Applied the journal of later changes in {journal.directory}.")
        if not report.has_later_history:
            last_time = max(journal.last_change_time or "", report.backup_time)
            print_notice(f"The last known change is from {last_time}. Make any later revocation again.")
    if report.erased_count or report.suspended_count:
        print_result(
            f"Since then {report.erased_count:,} were erased and {report.suspended_count:,} suspended, "
            "and they stay so."
        )
    for heading, lines in (
        ("Reapplied:", report.reapplied_lines),
        ("Could not be reapplied:", report.lost_lines),
    ):
        for line in [heading] * bool(lines) + [f"  {line}" for line in lines]:
            print_result(line)
    if not report.kept_log:
        print_notice("Audit tokens are not restored: make new ones with `handgate audit token create NAME`.")
    for error in journal.errors:
        print_notice(f"Changes in the journal may be lost, so check everyone's access: {error}")
    if not (report.has_later_history or journal.record_count):
        print_notice(
            "Anyone erased or refused since the backup is back: repeat this with --erasures-from, "
            "or with the .journal files of the nightly backup beside the backup."
        )
    elif not (report.has_later_history or is_nightly_backup(file)):
        print_notice(
            "The journal starts at the oldest nightly backup. If this backup is older, anyone erased or "
            "refused in between is back: repeat this with --erasures-from, or with a nightly backup."
        )

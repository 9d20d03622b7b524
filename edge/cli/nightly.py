"""The `nightly` commands, which schedule backups and audit log pulls."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from edge.cli.backup import read_passphrase
from edge.cli.common import get_actor, open_site
from edge.cli.output import print_notice, print_result

app = typer.Typer()
nightly_app = typer.Typer(
    name="nightly", help="Back up, or pull the logs, every night.", no_args_is_help=True
)
app.add_typer(nightly_app)


class NightlyJob(StrEnum):
    BACKUP = "backup"
    PULL = "pull"


@nightly_app.command("backup")
def enable_backup(
    context: typer.Context,
    backup_directory: Annotated[
        Path,
        typer.Argument(
            metavar="directory", help="The directory for the backups, preferably on another drive."
        ),
    ],
    keep: Annotated[int, typer.Option(min=1, max=3650, help="The number of backups to retain.")] = 14,
) -> None:
    """Back up now, and every night from now on. In between, copy each change to a journal there.

    The passphrase is asked for, or taken from HANDGATE_PASSPHRASE, and stored in the key directory.

    Example: sudo handgate nightly backup /media/usb
    """
    from edge.operations.nightly import backup

    with open_site(context) as site:
        plan = backup.enable_backup(
            site, get_actor(), backup_directory, keep, read_passphrase(confirm_input=True)
        )
    print_result(f"Backed up to {plan.folder}, as the door now will every night. The newest {keep} are kept.")
    if not plan.own_drive:
        print_notice(
            "That directory is on the same drive as the site, so copy the backups elsewhere regularly."
        )


@nightly_app.command("run")
def run_backup(context: typer.Context) -> None:
    """Make the nightly backup now, as the nightly timer does.

    Example: sudo handgate nightly run
    """
    from edge.operations.nightly import backup

    with open_site(context) as site:
        print_result(f"Backed up to {backup.run_backup(site, get_actor()).folder}.")


@nightly_app.command("journal")
def update_journal(
    context: typer.Context,
    enable: Annotated[
        bool, typer.Option("--enable", help="Also start the timer, as `nightly backup` does.")
    ] = False,
) -> None:
    """Copy the latest changes to the journal beside the nightly backups now, as the journal's timer does.

    Example: sudo handgate nightly journal
    """
    from edge.operations.nightly import journal

    with open_site(context, allow_invalid_settings=True) as site:
        if enable:
            journal.enable_journal(site)
        print_result(f"The journal in {journal.update_journal(site)} is up to date.")


@nightly_app.command("pull")
def enable_pull(into: Annotated[Path, typer.Option(help="The auditor's file.")]) -> None:
    """Pull the log of every door in an auditor's file now, and every night from now on.

    The tokens are taken from HANDGATE_TOKEN, and stored in a file that only you can read.

    Example: handgate nightly pull --into doors.db
    """
    from edge.operations.nightly import pull

    pull.enable_pull(into, os.environ.get("HANDGATE_TOKEN", ""))
    print_result(f"The doors in {into} will be pulled every night.")


@nightly_app.command("off")
def disable_job(context: typer.Context, job: NightlyJob) -> None:
    """Disable the nightly backup or pull, and delete its stored passphrase or tokens.

    Example: sudo handgate nightly off backup
    """
    from edge.operations.nightly import backup, pull

    if job is NightlyJob.PULL:
        pull.disable_pull()
    else:
        with open_site(context) as site:
            backup.disable_backup(site)
    print_result(f"The nightly {job} is off.")

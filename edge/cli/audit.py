"""The `audit verify` and `audit restart` commands.

The `audit_search` and `audit_remote` modules define the other `audit` commands.
"""

import typer

from edge.cli import audit_remote, audit_search
from edge.cli.common import get_actor, get_site_directory, open_site
from edge.cli.output import JsonOption, print_json, print_result, track_progress

app = typer.Typer(name="audit", help="Read, check, serve and pull the audit log.", no_args_is_help=True)
app.add_typer(audit_search.command_group)
app.add_typer(audit_remote.command_group)


@app.command("verify")
def verify_log(context: typer.Context, as_json: JsonOption = False) -> None:
    """Check that no event has been edited, removed, inserted or moved. Exits 1 if the check fails.

    Example: handgate audit verify
    """
    from edge.operations.log import verify_site_log

    with open_site(context) as site:
        head = verify_site_log(site, track_progress)
    event_count = head.seq - head.base_seq
    if as_json:
        print_json(
            {
                "events": event_count,
                "first": head.base_seq + 1,
                "last": head.seq,
                "hash": head.hash,
                "key": head.key,
            }
        )
    else:
        print_result(
            f"The log is intact: {event_count:,} events, {head.base_seq + 1} to {head.seq}, "
            f"signed by {head.key}."
        )


@app.command("restart")
def restart_log(context: typer.Context) -> None:
    """Start a new log after a corrupt audit.db has been moved away. The roster and door key are unchanged.

    Example: handgate audit restart
    """
    from edge.operations import log

    log.start_new_log(get_site_directory(context), get_actor())
    print_result("Started a new log. Audit tokens were stored in the old one: create new ones.")

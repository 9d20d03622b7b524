"""The `audit token`, `audit serve` and `audit pull` commands."""

import os
import socket
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge.cli.common import get_actor, get_site_directory, open_site
from edge.cli.output import JsonOption, print_json, print_notice, print_result, print_rows, track_progress
from edge.errors import HandgateError, HostError, InputError

if TYPE_CHECKING:
    from edge.transport.audit.pull import PullResult, PullTarget

DEFAULT_PORT = 8443

command_group = typer.Typer()
token_app = typer.Typer(name="token", help="Create, list and revoke auditors' tokens.", no_args_is_help=True)
command_group.add_typer(token_app)

TokenNameArgument = Annotated[
    str, typer.Argument(help="The token's name. It is logged permanently, so use a role, not a person.")
]


def _get_local_hostname() -> str:
    hostname = socket.gethostname()
    return hostname if "." in hostname else f"{hostname}.local"


def _format_pull_command(host: str, port: int, fingerprint: str) -> str:
    return f"handgate audit pull https://{host}:{port} --into doors.db --fingerprint {fingerprint}"


@token_app.command("create")
def create_token(context: typer.Context, name: TokenNameArgument, as_json: JsonOption = False) -> None:
    """Create an auditor's token, and print it with the `audit pull` command. The token is shown only once.

    Example: handgate audit token create head-office
    """
    from edge.operations import tokens

    with open_site(context) as site:
        secret, fingerprint, door_key = tokens.create_token(site, get_actor(), name, _get_local_hostname())
    if as_json:
        print_json({"name": name, "token": secret, "fingerprint": fingerprint, "door_key": door_key})
        return
    print_result("Here, start the server if it is not running:")
    print_result("  sudo systemctl enable --now handgate-audit")
    print_result("On the auditor's computer (the token is not shown again):")
    print_result(f"  export HANDGATE_TOKEN={secret}")
    print_result(
        f"  {_format_pull_command(_get_local_hostname(), DEFAULT_PORT, fingerprint)} --door-key {door_key}"
    )


@token_app.command("list")
def list_tokens(context: typer.Context, as_json: JsonOption = False) -> None:
    """List the active tokens.

    Example: handgate audit token list
    """
    from edge.operations import tokens

    with open_site(context) as site:
        print_rows(
            tokens.list_tokens(site), as_json, "There are no tokens, so the server rejects every request."
        )


@token_app.command("revoke")
def revoke_token(context: typer.Context, name: TokenNameArgument) -> None:
    """Revoke a token, with immediate effect.

    Example: handgate audit token revoke head-office
    """
    from edge.operations import tokens

    with open_site(context) as site:
        tokens.revoke_token(site, get_actor(), name)
    print_result(f"Revoked {name}.")


@command_group.command("serve")
def serve_log(
    context: typer.Context,
    host: Annotated[
        str, typer.Option(help="The address to listen on; 0.0.0.0 for every network.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = DEFAULT_PORT,
) -> None:
    """Serve the log, read-only, over HTTPS, to holders of a token.

    Example: handgate audit serve --host 0.0.0.0 --port 8443
    """
    try:
        from edge.transport.audit.server import build_server, lower_cpu_priority, require_token
        from edge.transport.https_server import open_listener
    except ModuleNotFoundError as error:
        raise HostError(f"the server needs {error.name}: install handgate's `server` extra") from None

    fingerprint = require_token(get_site_directory(context))
    with open_listener(host, port) as listener:
        server = build_server(get_site_directory(context), print_notice)
        advertised_host = (
            _get_local_hostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        )
        print_notice("Serving. On the auditor's computer, with the token in HANDGATE_TOKEN, run:")
        print_notice(f"  {_format_pull_command(advertised_host, listener.getsockname()[1], fingerprint)}")
        lower_cpu_priority()
        server.run([listener])


def _build_targets(urls: list[str], fingerprints: list[str], door_keys: list[str]) -> list["PullTarget"]:
    from edge.transport.audit.certificate import normalise_fingerprint
    from edge.transport.audit.client import normalise_url
    from edge.transport.audit.pull import PullTarget

    if any(values and len(values) != len(urls) for values in (fingerprints, door_keys)):
        raise typer.BadParameter("give --fingerprint and --door-key once for each address, or not at all")
    return [
        PullTarget(
            normalise_url(url),
            fingerprint and normalise_fingerprint(fingerprint),
            door_key and normalise_fingerprint(door_key, "door key"),
        )
        for url, fingerprint, door_key in zip_longest(urls, fingerprints, door_keys)
    ]


def _print_pull_result(result: "PullResult", as_json: bool) -> None:
    if as_json:
        print_json(vars(result))
    else:
        print_result(
            f"{result.url} ({result.door}): {result.new_events:,} new events, verified to {result.last_seq}"
        )
        for restore in result.restores:
            print_result(f"{result.url}: {restore}")
    for problem in result.problems:
        print_notice(f"handgate: {result.url}: {problem}")


@command_group.command("pull")
def pull_logs(
    into: Annotated[
        Path, typer.Option(help="The auditor's SQLite file. It is created if it does not exist.")
    ],
    urls: Annotated[
        list[str] | None, typer.Argument(help="Doors' addresses. By default, all in the file.")
    ] = None,
    fingerprint: Annotated[
        list[str] | None,
        typer.Option(help="Each door's certificate fingerprint, in order. It is saved in the file."),
    ] = None,
    door_key: Annotated[
        list[str] | None, typer.Option(help="Each door's public key. By default, the one first seen.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Skip the doors' recheck of previously pulled events.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Fetch and verify new events from doors. Exits 1 if a pull fails or a door's history has changed.

    Set HANDGATE_TOKEN to the token, or to a comma-separated list of tokens for several doors.

    Example: handgate audit pull https://door.local:8443 --into doors.db --fingerprint FINGERPRINT
    """
    from edge.operations.pull import pull_doors

    targets = _build_targets(urls or [], fingerprint or [], door_key or [])
    if not (tokens := os.environ.get("HANDGATE_TOKEN")):
        raise InputError(
            "HANDGATE_TOKEN is not set: create a token at the door with `handgate audit token create NAME`"
        )
    has_failed = False
    for target, result in pull_doors(into, targets, tokens, quick, track_progress):
        if isinstance(result, HandgateError):
            print_notice(f"handgate: {target.url}: {result}")
        else:
            _print_pull_result(result, as_json)
        has_failed |= isinstance(result, HandgateError) or bool(result.problems)
    raise typer.Exit(int(has_failed))

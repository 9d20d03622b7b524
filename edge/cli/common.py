"""Helpers shared by commands: opening the site, identifying the actor, and terminal prompts."""

import getpass
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edge.cli.confirmation import build_confirmation_notice
from edge.cli.output import print_notice
from edge.domain.text import escape_control_characters

if TYPE_CHECKING:
    from edge.site import Site

OnOff = Literal["on", "off"]
YesOption = Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")]
OutputOption = Annotated[
    Path | None, typer.Option("--out", help="Write this file instead of standard output.")
]

_MAX_INPUT_BYTES = 1000
_SETTINGS_WARNING_KEY = f"{__name__}.has_settings_warning"
# Commands that fail if config.toml is invalid, because they drive the box, copy the file, or write keys or a
# threshold according to it. Every other command warns and uses the last valid settings.
_STRICT_SETTINGS_COMMANDS = {
    "run",
    "doctor",
    "setup",
    "backup",
    "nightly",
    "key",
    "mqtt",
    "osdp",
    "calibrate",
}


def get_site_directory(context: typer.Context) -> Path:
    """Return the data directory. If the process is root, first drop privileges to the site's owner."""
    return Path(context.obj())


@contextmanager
def open_site(context: typer.Context, *, allow_invalid_settings: bool = False) -> Iterator["Site"]:
    """Yield the site. If the block revokes access, name the unconfirmed doors when the command ends.

    With `allow_invalid_settings`, even one of `_STRICT_SETTINGS_COMMANDS` uses the last valid settings.
    """
    from edge.site import Site

    def warn_once(message: str) -> None:  # A command may open the site more than once.
        if not context.meta.get(_SETTINGS_WARNING_KEY):
            context.meta[_SETTINGS_WARNING_KEY] = True
            print_notice(f"Warning: {message}")

    is_strict = (
        not allow_invalid_settings and context.find_root().invoked_subcommand in _STRICT_SETTINGS_COMMANDS
    )
    with Site(get_site_directory(context), on_settings_fallback=None if is_strict else warn_once) as site:
        try:
            yield site
        finally:  # A command can fail after its revocation is committed.
            recipients = site.pop_revocation_recipients()
            if recipients and (notice := build_confirmation_notice(site, recipients)):
                context.call_on_close(lambda: print_notice(notice))


def get_actor() -> str:
    """Return the Unix account name to log for this command: under sudo, the invoking user's name."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def read_secret(prompt: str, *, confirm_input: bool = False, hide_input: bool = True) -> str:
    """Read a secret from the terminal with `prompt`, or else from the first line of standard input.

    At a terminal, `confirm_input` prompts twice and `hide_input` disables echo. Secrets are never passed as
    command-line arguments, because arguments appear in process lists and shell history.
    """
    if sys.stdin.isatty():
        return str(typer.prompt(prompt, hide_input=hide_input, confirmation_prompt=confirm_input, err=True))
    return sys.stdin.buffer.readline(_MAX_INPUT_BYTES).decode("utf-8-sig", "surrogateescape").rstrip("\r\n")


def require_confirmation(question: str, assume_yes: bool) -> None:
    if not assume_yes:
        typer.confirm(escape_control_characters(question), abort=True, err=True)


@contextmanager
def redirect_output(path: Path | None, validate_path: Callable[[Path], None]) -> Iterator[None]:
    """Call `validate_path`, then redirect standard output to a private file at `path`.

    Do nothing if `path` is None.
    """
    from edge.operations.exports import open_private_file

    if path is None:
        yield
    else:
        validate_path(path)
        with open_private_file(path) as file, redirect_stdout(file):
            yield

"""The `handgate` entry point: global options, command registration and error reporting."""

import atexit
import gc
import importlib
import io
import pkgutil
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import edge.cli
from edge import privileges
from edge.cli.output import print_notice, print_result
from edge.errors import HandgateError

STATE_DIRECTORY = Path("/var/lib/handgate")
# Commands that open a site and run numba kernels. Under sudo, a command that is not listed here would
# recompile the kernels.
_KERNEL_COMMANDS = {"calibrate", "capture", "doctor", "enroll", "run", "setup", "verify"}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print_result(f"handgate {version('handgate')}")
        raise typer.Exit


def _enter_site_directory(data_directory: Path, command_name: str | None) -> Path:
    """Drop root privileges to the owner of `data_directory`, and return that path.

    Commands obtain the path only through this function, so no command can skip the privilege drop. If
    `command_name` is in `_KERNEL_COMMANDS`, the kernels are loaded before the drop.
    """
    privileges.switch_to_site_owner(data_directory, load_kernels=command_name in _KERNEL_COMMANDS)
    return data_directory


def _apply_global_options(
    context: typer.Context,
    data: Annotated[
        Path, typer.Option(envvar="HANDGATE_DATA", help="The site's data directory.")
    ] = STATE_DIRECTORY,
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """A door kiosk that recognises a hand under blue and white light."""
    context.obj = partial(_enter_site_directory, data, context.invoked_subcommand)


def build_app() -> typer.Typer:
    root_app = typer.Typer(
        callback=_apply_global_options, no_args_is_help=True, pretty_exceptions_enable=False
    )
    for module_info in pkgutil.iter_modules(edge.cli.__path__):
        if module_app := getattr(importlib.import_module(f"edge.cli.{module_info.name}"), "app", None):
            root_app.add_typer(module_app)
    return root_app


def main() -> None:
    atexit.register(gc.freeze)  # Skip the final garbage collection, which would only delay the exit.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        build_app()(prog_name="handgate")
    except (HandgateError, OSError) as error:
        print_notice(f"handgate: {privileges.format_error(error)}")
        sys.exit(1)

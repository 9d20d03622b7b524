"""The `doctor` and `setup` commands."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from edge.cli.common import get_actor, open_site
from edge.cli.output import JsonOption, print_json, print_notice, print_result

if TYPE_CHECKING:
    from hw.optics import CheckResult

app = typer.Typer()

_RESULT_LABELS = {True: "ok", False: "failed", None: "skipped"}
_DEFAULT_WAIT_SECONDS = 20


@app.command("doctor")
def run_doctor(
    context: typer.Context,
    wait: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=600,
            help="Seconds to wait for a hand, for the exposure and focus checks; 0 skips them.",
            show_default=f"{_DEFAULT_WAIT_SECONDS} at a terminal, else 0",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check the camera, lights, GPIO pins, clock, disk and power, and show how to fix each failure.

    Start with the box empty and the door closed. The daemon may keep running. Exits 1 if a check fails.

    Example: sudo handgate doctor
    """
    from edge.tools.commissioning.doctor import run_checks

    if wait is None:
        wait = _DEFAULT_WAIT_SECONDS if sys.stdin.isatty() else 0
    with open_site(context) as site:
        _print_check_results(run_checks(site, get_actor(), wait, print_notice), as_json)


@app.command("setup")
def run_setup(
    context: typer.Context,
    wait: Annotated[int, typer.Option(min=0, max=600, help="The search's timeout, in seconds.")] = 60,
    as_json: JsonOption = False,
) -> None:
    """Find and save the camera's exposure and focus, and show whether the box can tell skin from paper.

    Stop the daemon first, and hold a hand in the box. Exits 1 if the lights or the focus need adjusting.

    Example: sudo systemctl stop handgate; sudo handgate setup; sudo systemctl start handgate
    """
    from edge.tools.commissioning.setup import calibrate_camera

    with open_site(context) as site:
        camera, check_results = calibrate_camera(site, get_actor(), wait, print_notice)
    print_notice(
        f"Saved {camera.exposure_microseconds} microseconds at gain {camera.gain}, focused at "
        f"{camera.focus_mm} mm. Start the door again to use it."
    )
    _print_check_results(check_results, as_json)


def _print_check_results(check_results: Iterable["CheckResult"], as_json: bool) -> None:
    """Print `check_results`, as JSON lines if `as_json` is true. Exit with status 1 if any check failed."""
    has_failed = False
    for check_result in check_results:
        label, remedy = _RESULT_LABELS[check_result.ok], None if check_result.ok else check_result.remedy
        has_failed |= check_result.ok is False
        if as_json:
            print_json(
                {
                    "check": check_result.component,
                    "result": label,
                    "measured": check_result.measurement,
                    "remedy": remedy,
                }
            )
            continue
        print_result(f"{label:8}{check_result.component}: {check_result.measurement}")
        if remedy:
            print_result(f"{'':8}-> {remedy}")
    if has_failed:
        raise typer.Exit(1)

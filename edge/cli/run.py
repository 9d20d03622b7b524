"""The `run`, `status` and `demo` commands."""

from typing import Annotated

import typer

from edge.cli.common import open_site
from edge.cli.output import JsonOption, print_json, print_result

app = typer.Typer()


@app.command("run")
def run_door(
    context: typer.Context,
    speed: Annotated[
        float, typer.Option(min=1, max=1000, help="Run a simulated box's camera and hands this much faster.")
    ] = 1.0,
) -> None:
    """Run the door's daemon until SIGTERM or Ctrl-C.

    Example: handgate --data site run
    """
    import logging
    import os
    import signal

    from edge.daemon.daemon import open_daemon

    logging.basicConfig(format="%(message)s")
    logging.getLogger("edge").setLevel(logging.INFO)
    with open_site(context) as site, open_daemon(site, speed) as daemon:
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(
                signal_number, lambda signal_number, _: daemon.stop(signal.Signals(signal_number).name)
            )
        daemon.run()
    # All resources are closed. Skip interpreter shutdown, which crashes if a thread is still compiling.
    os._exit(0)


@app.command("status")
def show_status(context: typer.Context, as_json: JsonOption = False) -> None:
    """Show the running door's relay, inputs and health. Exits 1 if no daemon answers.

    Example: handgate status --json
    """
    from edge.operations.health import get_site_health
    from edge.site.integrity_checks import describe_faults
    from edge.transport.control import client

    with open_site(context) as site:
        status = client.get_status(site)
        health = get_site_health(site, status)
        person_ids = status.pop("fault_person_ids", {})
        status.pop("missing_backup", None)
        status |= {
            "healthy": health.is_healthy,
            "faults": describe_faults(site, health.collect_faults(), person_ids),
            "warnings": health.collect_warnings(),
        }
    if as_json:
        print_json(status)
        return
    causes_by_label = {"FAULT": status.pop("faults"), "WARNING": status.pop("warnings")}
    status["inputs"] = [
        f"{name} {'on' if is_active else 'off'}" for name, is_active in status["inputs"].items()
    ]
    if status.get("vein_check") is False:
        status["vein_check"] = "no: without a working infrared light, the box cannot check veins"
    for name, value in status.items():
        print_result(f"{name.replace('_', ' '):16}{_format_status_value(value)}")
    for label, causes in causes_by_label.items():
        for component, cause in causes.items():
            print_result(f"{label:16}{component}: {cause}")


def _format_status_value(value: object) -> object:
    if isinstance(value, list):
        return ", ".join(value) or "none"
    return ("yes" if value else "no") if isinstance(value, bool) else value


@app.command("demo")
def start_demo(
    console: Annotated[
        bool, typer.Option("--console", help="Instead, run a simulated club and its console until Ctrl-C.")
    ] = False,
) -> None:
    """Enrol synthetic hands in a temporary site, and show the real daemon granting and denying access.

    Example: handgate demo
    """
    from edge.tools.demo import run_demo
    from edge.tools.demo_console import run_console_demo

    (run_console_demo if console else run_demo)(print_result)

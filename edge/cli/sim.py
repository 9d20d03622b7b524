"""The `sim` commands, which inject hands, codes, inputs and faults into a simulated box, and watch it."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from edge.cli.common import OnOff, open_site, read_secret
from edge.cli.output import JsonOption, print_json, print_notice, print_result
from hw.sim.faults import Fault

app = typer.Typer(name="sim", help="Act on a simulated site's running daemon.", no_args_is_help=True)


def _send_command(context: typer.Context, command: str, **fields: Any) -> dict[str, Any]:
    from edge.transport.control.client import send_request

    with open_site(context) as site:
        return send_request(site, command, **fields)


@app.command("present")
def present_hand(
    context: typer.Context,
    blue: Annotated[Path, typer.Option(help="The hand under blue light.")],
    white: Annotated[Path, typer.Option(help="The hand under white light.")],
    side: Annotated[
        Path | None,
        typer.Option(help="The same under one white bank. Without it, round fingers are rendered."),
    ] = None,
    infrared: Annotated[
        Path | None,
        typer.Option(help="The same under near-infrared light. Without it, veins are not checked."),
    ] = None,
    stay: Annotated[float, typer.Option(min=0, max=15, help="Seconds for which it stays in.")] = 1.0,
    as_json: JsonOption = False,
) -> None:
    """Insert a hand into the simulated box, and wait until the hand has been removed.

    Example: handgate sim present --blue blue.jpg --white white.jpg
    """
    from edge.formats.images import read_frames
    from edge.operations.event_search import find_event_details
    from edge.transport.control.client import send_request
    from edge.transport.control.protocol import shrink_to_frame_limit

    paths = {"blue": blue, "white": white, "side": side, "infrared": infrared}
    loaded_frames = read_frames({light: path for light, path in paths.items() if path})
    frames = {light: shrink_to_frame_limit(frame) for light, frame in loaded_frames.items()}
    with open_site(context) as site:
        outcome = send_request(site, "sim_present", frames, stay_seconds=stay)
        vein_check = bool(outcome.get("seq") and find_event_details(site, outcome["seq"]).get("vein_check"))
    if as_json:
        print_json({key: outcome.get(key) for key in ("type", "reason", "seq")} | {"vein_check": vein_check})
    elif outcome:
        print_result(f"{outcome['type']} ({outcome['reason']})")
        if not vein_check:
            print_notice("The vein check was not made.")
    else:
        print_result("The door made no decision.")


@app.command("watch")
def watch_outputs(
    context: typer.Context,
    seconds: Annotated[float, typer.Option(min=0, help="How long to watch.")] = 10.0,
    as_json: JsonOption = False,
) -> None:
    """Print the state of each simulated output, and then each change.

    Example: handgate sim watch --seconds 5 --json
    """
    from edge.transport.control.client import iter_output_changes

    with open_site(context) as site:
        for change in iter_output_changes(site, seconds):
            if as_json:
                print_json(change)
                sys.stdout.flush()
            else:
                print_result(
                    f"{change['seconds']:8.3f}  {change['output']} {'on' if change['on'] else 'off'}"
                )


@app.command("input")
def set_input(context: typer.Context, name: Literal["exit", "door", "fire", "tamper"], switch: OnOff) -> None:
    """Set a simulated input.

    `on` means that the exit button is pressed, the door is open, the fire alarm is active or the case is
    open.

    Example: handgate sim input exit on
    """
    _send_command(context, "sim_input", name=name, on=switch == "on")


@app.command("code")
def type_code(
    context: typer.Context,
    by_hand: Annotated[
        bool, typer.Option("--by-hand", help="Type at a person's speed, which is never taken for a card.")
    ] = False,
) -> None:
    """Type a code at the keypad. The code is prompted for, or read from standard input.

    Example: handgate sim code < card.txt
    """
    _send_command(context, "sim_code", code=read_secret("Code").strip(), by_hand=by_hand)


@app.command("card")
def show_card(context: typer.Context) -> None:
    """Show a card to the separate reader. What it types is prompted for, or read from standard input.

    Example: handgate sim card < card.txt
    """
    _send_command(context, "sim_card", read=read_secret("Card").strip())


@app.command("fault")
def set_fault(context: typer.Context, name: Fault, switch: OnOff) -> None:
    """Inject or clear a fault in the camera, a light or the box's window.

    Example: handgate sim fault unplug on
    """
    _send_command(context, "sim_fault", fault=name, on=switch == "on")

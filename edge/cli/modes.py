"""The `lockdown`, `open-hours`, `hold-open` and `release` commands."""

from datetime import timedelta
from typing import Annotated

import typer

from edge.cli.common import OnOff, get_actor, open_site
from edge.cli.output import JsonOption, print_notice, print_result, print_rows
from edge.domain.door import Mode

app = typer.Typer()


@app.command("lockdown")
def set_lockdown(
    context: typer.Context,
    switch: OnOff,
    all_doors: Annotated[bool, typer.Option("--all-doors", help="On the station: at every door.")] = False,
    wait: Annotated[
        float, typer.Option(min=0, max=600, help="With --all-doors: seconds to wait for all to confirm.")
    ] = 10,
    as_json: JsonOption = False,
) -> None:
    """Start or end a lockdown, in which every hand, PIN and card is denied.

    A lockdown persists across restarts. The exit button and the fire input still unlock the door.
    When it ends, opening hours can unlock the door: `open-hours --end-early` prevents that.

    With --all-doors the command lists each door's confirmation, and exits 1 if any door has not confirmed.

    Example: handgate lockdown on --all-doors
    """
    from edge.operations import modes

    with open_site(context) as site:
        if all_doors:
            modes.set_site_lockdown(site, get_actor(), switch == "on")
            confirmations = modes.wait_for_confirmations(site, wait)
        else:
            confirmations = [modes.set_lockdown(site, get_actor(), switch == "on")]
        has_unaffected_doors = not all_doors and switch == "on" and modes.has_other_doors(site)
        opening_doors = modes.list_doors_in_open_hours(site, all_doors) if switch == "off" else []
    if all_doors or as_json:
        print_rows((confirmation._asdict() for confirmation in confirmations), as_json)
    else:
        print_result(f"The door is {confirmations[0].state}.")
    if opening_doors:
        print_notice(
            f"Opening hours apply again, and can unlock these doors for anyone: {', '.join(opening_doors)}. "
            "To keep one locked, run `handgate open-hours --end-early` there."
        )
    if has_unaffected_doors:
        print_notice(
            "The other doors are not affected: `handgate lockdown on --all-doors` locks down them all."
        )
    if not all(confirmation.confirmed for confirmation in confirmations):
        print_notice(
            "The command is stored. It is sent while the station's daemon and the broker are running."
        )
        raise typer.Exit(1)


@app.command("open-hours")
def set_open_hours(
    context: typer.Context,
    schedule: Annotated[
        str | None, typer.Argument(help="A schedule's name, or none. Leave it out to see what is set.")
    ] = None,
    unattended: Annotated[
        bool, typer.Option("--unattended", help="Unlock even if nobody has come in yet.")
    ] = False,
    end_early: Annotated[
        bool,
        typer.Option("--end-early", help="Lock for the rest of today's hours. Members still get in."),
    ] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Undo --end-early.")] = False,
) -> None:
    """Leave this door unlocked during a schedule, after the first entry of each opening period.

    Example: handgate open-hours reception
    """
    from edge.operations import modes
    from edge.operations.rule_names import get_rule_names

    should_clear = schedule is not None and schedule.strip().lower() == "none"
    if unattended and (should_clear or schedule is None):
        raise typer.BadParameter("it requires the name of a schedule", param_hint="--unattended")
    if end_early + resume + (schedule is not None) > 1:
        raise typer.BadParameter("give only one of a schedule, --end-early and --resume")
    with open_site(context) as site:
        if should_clear:
            modes.remove_open_hours(site, get_actor())
        elif end_early:
            modes.end_open_hours_early(site, get_actor())
        elif resume:
            modes.resume_open_hours(site, get_actor())
        elif schedule is not None:
            modes.set_open_hours(site, get_actor(), schedule, unattended)
        open_hours, is_ended_early = modes.get_open_hours(site), modes.is_ended_early(site)
        names = get_rule_names(site, "schedule")
    if open_hours:
        schedule = names.get_name(open_hours.schedule)
        condition_text = "even if nobody has come in" if open_hours.unattended else "once someone has come in"
        print_result(f"The door stands unlocked during schedule {schedule}, {condition_text}.")
        if is_ended_early:
            print_result("Today's opening hours were ended early. `--resume` undoes that.")
    else:
        print_result("The door has no opening hours.")


@app.command("hold-open")
def set_hold_open(
    context: typer.Context,
    switch: OnOff,
    duration: Annotated[
        str | None, typer.Option("--for", help="Lock again after this: 90s, 20m, 2h.")
    ] = None,
) -> None:
    """Start or end a hold, which leaves the door unlocked.

    A lockdown, a fire alarm or a restart ends the hold. A later, shorter hold does not shorten it.

    Example: handgate hold-open on --for 20m
    """
    from edge.domain.durations import parse_seconds
    from edge.operations import modes

    if switch == "off" and duration is not None:
        raise typer.BadParameter("it requires `hold-open on`", param_hint="--for")
    with open_site(context) as site:
        if switch == "on":
            requested_seconds = None if duration is None else parse_seconds(duration)
            remaining_seconds = modes.hold_open(site, get_actor(), requested_seconds)
            if remaining_seconds is None:
                print_result("The door is unlocked until `handgate hold-open off`.")
            elif requested_seconds and remaining_seconds > requested_seconds:
                remaining_time = timedelta(seconds=round(remaining_seconds))
                print_result(f"A longer hold stays: the door is unlocked for {remaining_time} more.")
            else:
                print_result(f"The door is unlocked for {duration}.")
        else:
            unlock_causes = {
                Mode.OPEN_HOURS: "its opening hours (`handgate open-hours --end-early` locks it)",
                Mode.FIRE: "the fire input",
            }
            cause = unlock_causes.get(modes.end_hold(site, get_actor()))
            print_result(f"The door is not held open{f', but stays unlocked for {cause}' if cause else ''}.")


@app.command("release")
def release_door(context: typer.Context) -> None:
    """Let one person in: unlock the door for a few seconds, as for a granted entry.

    Example: handgate release
    """
    from edge.operations import modes

    with open_site(context) as site:
        modes.release_lock(site, get_actor())
    print_result("The door is released.")

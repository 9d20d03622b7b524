"""The `doors` commands, which manage replication between a station and its doors."""

from typing import Annotated

import typer

from edge.cli.common import YesOption, get_actor, open_site, require_confirmation
from edge.cli.output import JsonOption, print_notice, print_result, print_rows

app = typer.Typer(name="doors", help="Share one roster between several doors.", no_args_is_help=True)


@app.command("station")
def configure_station(context: typer.Context) -> None:
    """Make this door the enrolment station, and print the code that other doors need for `doors join`.

    Example: handgate doors station
    """
    from edge.operations import doors

    with open_site(context) as site:
        station_code = doors.enable_station_role(site, get_actor())
    print_notice("On each other door, run `handgate doors join` with this code:")
    print_result(station_code)


@app.command("join")
def join_station(
    context: typer.Context,
    code: Annotated[str, typer.Argument(help="From `handgate doors station`.")],
    replace: Annotated[bool, typer.Option("--replace", help="Destroy the people and rules here.")] = False,
) -> None:
    """Replicate a station's people and rules to this door, and print the code for `doors add`.

    Example: handgate doors join CODE
    """
    from edge.operations import doors

    with open_site(context) as site:
        door_code = doors.join_station(site, get_actor(), code, replace)
    print_notice("On the station, run `handgate doors add` with this code:")
    print_result(door_code)


@app.command("add")
def add_door(context: typer.Context, code: Annotated[str, typer.Argument(help="From `doors join`.")]) -> None:
    """On the station: add a door, and start replicating the roster to it.

    Example: handgate doors add CODE
    """
    from edge.operations import doors

    with open_site(context) as site:
        door_name = doors.add_door(site, get_actor(), code)
    print_result(f"Added {door_name}. `handgate doors list` shows when it is up to date.")


@app.command("list")
def list_doors(context: typer.Context, as_json: JsonOption = False) -> None:
    """On the station: show each door's mode, alarms and faults.

    Exits 1 if any door has an alarm or is not up to date.

    Example: handgate doors list
    """
    from edge.operations.health import list_follower_health
    from edge.transport.replication.replica_status import ReplicaState

    with open_site(context) as site:
        rows = [door.to_row() for door in list_follower_health(site)]
    print_rows(rows, as_json, "No doors have been added.")
    if any(row["alarms"] or row["state"] != ReplicaState.UP_TO_DATE for row in rows):
        raise typer.Exit(1)


@app.command("remove")
def remove_door(context: typer.Context, name: str, yes: YesOption = False) -> None:
    """On the station: revoke a lost or stolen door, so that the door cannot read later updates.

    Example: handgate doors remove side --yes
    """
    from edge.operations import doors

    require_confirmation(f"Remove {name}? It will admit nobody once it receives the removal.", yes)
    with open_site(context) as site:
        doors.remove_door(site, get_actor(), name)
    print_result(f"Removed {name}. Delete its account on the broker too.")


@app.command("leave")
def detach_from_station(context: typer.Context, yes: YesOption = False) -> None:
    """Stop replicating from the station, and delete this door's copy of the station's people.

    Example: handgate doors leave --yes
    """
    from edge.operations import doors

    require_confirmation("Leave the station? This door will then admit nobody.", yes)
    with open_site(context) as site:
        doors.detach_from_station(site, get_actor())
    print_result("This door is now standalone, with nobody enrolled. Remove it on the station too.")

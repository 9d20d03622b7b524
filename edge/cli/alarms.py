"""The `alarms` commands."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from edge.cli.common import get_actor, open_site
from edge.cli.output import JsonOption, print_notice, print_rows
from edge.errors import InputError

if TYPE_CHECKING:
    from edge.operations.alarms import Alarm
    from edge.site import Site

app = typer.Typer(name="alarms", help="See and acknowledge alarms.", no_args_is_help=True)


@app.command("list")
def list_alarms(context: typer.Context, as_json: JsonOption = False) -> None:
    """Show the alarms that are unacknowledged, or whose cause lasts. A station shows those of every door.

    Example: handgate alarms list
    """
    from edge.operations import alarms

    with open_site(context) as site:
        _print_alarms(site, alarms.list_alarms(site), as_json, "There are no alarms.")


@app.command("acknowledge")
def acknowledge_alarms(
    context: typer.Context,
    references: Annotated[
        list[str] | None,
        typer.Argument(metavar="ID[:COUNT]...", help="From `alarms list`. Give COUNT if it is more than 1."),
    ] = None,
    include_all: Annotated[bool, typer.Option("--all", help="Every alarm that there is now.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Log that you have responded to alarms, and show them. Occurrences after COUNT stay unacknowledged.

    Example: handgate alarms acknowledge 3f2a9c1b7d04:2
    """
    from edge.operations import alarms

    if include_all == bool(references):
        raise typer.BadParameter("give either the ids of alarms or --all")
    with open_site(context) as site:
        counts = {alarm.id: alarm.count for alarm in alarms.list_alarms(site) if alarm.unacknowledged_count}
        if references:
            counts = dict(_parse_reference(reference, counts) for reference in references)
        results = alarms.acknowledge_alarms(site, get_actor(), counts)
        _print_alarms(site, results, as_json, "There is nothing to acknowledge.")
    for alarm in results:
        if alarm.unacknowledged_count:
            print_notice(f"Alarm {alarm.id} stays, because its count is now {alarm.count}.")


def _parse_reference(reference: str, current_counts: dict[str, int]) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(\w+)(?::(\d{1,15}))?", reference, re.ASCII)):
        raise typer.BadParameter(f"{reference!r} is not ID or ID:COUNT")
    alarm_id = match[1].lower()
    if not match[2] and (count := current_counts.get(alarm_id, 1)) > 1:
        raise InputError(
            f"alarm {alarm_id} has occurred {count} times: to acknowledge them all, give {alarm_id}:{count}"
        )
    return alarm_id, int(match[2] or 1)


def _print_alarms(site: "Site", alarms: list["Alarm"], as_json: bool, empty_message: str) -> None:
    from edge.clock import format_timestamp
    from edge.operations.event_search import SiteEventSearch

    zone, names = (
        site.zone,
        SiteEventSearch(site).log.get_names({id for alarm in alarms for id in alarm.person_ids}),
    )
    rows = []
    for alarm in alarms:
        row: dict[str, object] = {
            "id": alarm.id,
            "count": alarm.count,
            "door": alarm.door,
            "kind": alarm.kind,
        }
        if as_json:
            row |= {
                "unacknowledged": alarm.unacknowledged_count,
                "active": alarm.is_active,
                "first_time": format_timestamp(alarm.first_time),
                "last_time": format_timestamp(alarm.last_time),
                "acknowledged_by": alarm.acknowledged_by,
                "people": [{"id": id, "name": names.get(id)} for id in alarm.person_ids],
            }
        else:
            row |= {
                "last": f"{alarm.last_time.astimezone(zone):%Y-%m-%d %H:%M:%S}",
                "active": "yes" if alarm.is_active else "no",
                "acknowledged": "no" if alarm.unacknowledged_count else f"by {alarm.acknowledged_by}",
                "people": [names.get(id, "(erased)") for id in alarm.person_ids],
            }
        rows.append(row)
    print_rows(rows, as_json, empty_message)

"""The `group`, `schedule` and `holiday` commands."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from edge.cli.common import get_actor, open_site
from edge.cli.output import JsonOption, print_notice, print_rows

if TYPE_CHECKING:
    from edge.domain.policy import Rules

app = typer.Typer()
group_app = typer.Typer(name="group", help="Which doors people may use, and when.", no_args_is_help=True)
schedule_app = typer.Typer(name="schedule", help="Weekly hours for groups.", no_args_is_help=True)
holiday_app = typer.Typer(
    name="holiday", help="Days on which weekly hours do not apply.", no_args_is_help=True
)
for _group_app in (group_app, schedule_app, holiday_app):
    app.add_typer(_group_app)


def _load_rules(context: typer.Context) -> "Rules":
    from edge.operations import rules

    with open_site(context) as site:
        return rules.get_rules(site)


def _remove_rule(context: typer.Context, kind: str, name: str) -> None:
    from edge.operations import rules

    with open_site(context) as site:
        rules.remove_rule(site, get_actor(), kind, name)


def _rename_rule(context: typer.Context, kind: str, name: str, new_name: str) -> None:
    from edge.operations.rule_rename import rename_rule

    with open_site(context) as site:
        rename_rule(site, get_actor(), kind, name, new_name)


@group_app.command("set")
def set_group(
    context: typer.Context,
    name: str,
    door: Annotated[
        list[str] | None, typer.Option(help="Its doors, in place of the old ones. Repeat it for several.")
    ] = None,
    all_doors: Annotated[bool, typer.Option("--all-doors", help="Every door, as for a new group.")] = False,
    schedule: Annotated[str | None, typer.Option(help="The schedule that limits its hours.")] = None,
    any_time: Annotated[bool, typer.Option("--any-time", help="No schedule, as for a new group.")] = False,
    reception: Annotated[
        bool | None, typer.Option(help="Whether reception operators may assign it. Off for a new group.")
    ] = None,
) -> None:
    """Create or change a group. Omitted options are left unchanged.

    Example: handgate group set staff --schedule office --door front
    """
    from edge.operations import rules

    if (door and all_doors) or (schedule is not None and any_time):
        raise typer.BadParameter("--door excludes --all-doors, and --schedule excludes --any-time")
    group_fields: dict[str, Any] = {"doors": door or ()} if door or all_doors else {}
    group_fields |= {"schedule": schedule} if schedule is not None or any_time else {}
    group_fields |= {} if reception is None else {"reception": reception}
    with open_site(context) as site:
        is_first_group = not rules.get_rules(site).groups
        rules.set_group(site, get_actor(), name, **group_fields)
    list_groups(context)
    if is_first_group:
        print_notice(
            "From now on a new person has no door until given a group. Nobody here has lost or gained one."
        )


@group_app.command("list")
def list_groups(context: typer.Context, as_json: JsonOption = False) -> None:
    """List the groups.

    A group with no listed doors may use every door. A group with no schedule has access at any time.

    Example: handgate group list
    """
    from edge.operations import rules

    with open_site(context) as site:
        rule_set, member_counts = rules.get_rules(site), rules.count_group_members(site)
    rows = []
    for key, name in rule_set.group_names.get_current_names().items():
        group = rule_set.groups[key]
        schedule = group.schedule and rule_set.schedule_names.get_name(group.schedule)
        rows.append({"name": name, **vars(group), "schedule": schedule, "people": member_counts[key]})
    print_rows(rows, as_json)


@group_app.command("rename")
def rename_group(context: typer.Context, name: str, new_name: str) -> None:
    """Rename a group. Nobody's access changes, and member lists may go on using the old name.

    Example: handgate group rename staff crew
    """
    _rename_rule(context, "group", name, new_name)
    print_notice(f"The group {name} is now called {new_name}.")


@group_app.command("remove")
def remove_group(context: typer.Context, name: str) -> None:
    """Remove a group that has no members.

    Example: handgate group remove staff
    """
    _remove_rule(context, "group", name)
    if not _load_rules(context).groups:
        print_notice("With no groups left, a new person gets every door. Nobody here has lost or gained one.")


@schedule_app.command("set")
def set_schedule(
    context: typer.Context,
    name: str,
    windows: Annotated[list[str], typer.Argument(help="Days and hours, each in quotes.")],
) -> None:
    """Create or replace a schedule.

    Example: handgate schedule set office "mon-fri 08:00-18:00" "sat 22:00-06:00"
    """
    from edge.operations import rules

    with open_site(context) as site:
        rules.set_schedule(site, get_actor(), name, windows)
    list_schedules(context)


@schedule_app.command("list")
def list_schedules(context: typer.Context, as_json: JsonOption = False) -> None:
    """List each schedule's time windows.

    Example: handgate schedule list
    """
    rule_set = _load_rules(context)
    names = rule_set.schedule_names.get_current_names()
    print_rows(
        ({"name": names[key], "window": str(window)} for key in names for window in rule_set.schedules[key]),
        as_json,
    )


@schedule_app.command("rename")
def rename_schedule(context: typer.Context, name: str, new_name: str) -> None:
    """Rename a schedule. The groups and opening hours that use it are unaffected.

    Example: handgate schedule rename office daytime
    """
    _rename_rule(context, "schedule", name, new_name)
    print_notice(f"The schedule {name} is now called {new_name}.")


@schedule_app.command("remove")
def remove_schedule(context: typer.Context, name: str) -> None:
    """Remove a schedule that no group uses.

    Example: handgate schedule remove office
    """
    _remove_rule(context, "schedule", name)


@holiday_app.command("add")
def add_holiday(
    context: typer.Context,
    name: str,
    day: str,
    until: Annotated[str | None, typer.Option(help="Its last day, if it has several.")] = None,
    yearly: Annotated[bool, typer.Option("--yearly", help="On the same dates every year.")] = False,
) -> None:
    """Add a holiday. On a holiday, only a schedule's `holidays` windows apply.

    Example: handgate holiday add Christmas 2030-12-25 --until 2030-12-26 --yearly
    """
    from edge.domain.datetime_parser import DateTimeParser
    from edge.domain.schedule import Holiday
    from edge.operations import rules

    with open_site(context) as site:
        parser = DateTimeParser(site.clock.now(), site.zone, "forward")
        start_range = parser.parse_start(day)
        holiday = Holiday(
            start_range.to_dates()[0],
            (start_range if until is None else parser.parse_end(until, start_range)).to_dates()[1],
            yearly,
        )
        rules.add_holiday(site, get_actor(), name, holiday)
    list_holidays(context)


@holiday_app.command("list")
def list_holidays(context: typer.Context, as_json: JsonOption = False) -> None:
    """List the holidays.

    Example: handgate holiday list
    """
    holidays = sorted(_load_rules(context).holidays.items(), key=lambda item: item[1].first)
    print_rows(({"name": name, **vars(holiday)} for name, holiday in holidays), as_json)


@holiday_app.command("remove")
def remove_holiday(context: typer.Context, name: str) -> None:
    """Remove a holiday.

    Example: handgate holiday remove Christmas
    """
    _remove_rule(context, "holiday", name)

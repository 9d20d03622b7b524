"""The `access`, `duress` and `explain` commands, for a person's access rights."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from edge.cli.common import get_actor, open_site
from edge.cli.output import JsonOption, print_json, print_notice, print_result, print_rows
from edge.cli.person_selection import (
    NameArgument,
    build_person_row,
    print_access_warnings,
    resolve_people,
    resolve_person,
)

if TYPE_CHECKING:
    from edge.operations.explanation import AccessExplanation

app = typer.Typer()

GroupsOption = Annotated[
    list[str] | None, typer.Option("--group", help="Their group. Repeat it for several.")
]
EverywhereOption = Annotated[
    bool, typer.Option("--everywhere", help="Every door, always, in place of groups.")
]
StartsOption = Annotated[str | None, typer.Option(help="The date or time at which access starts, or `none`.")]
ExpiresOption = Annotated[
    str | None, typer.Option(help="The last day of access, the time at which it ends, or `never`.")
]
MethodOption = Annotated[
    Literal["hand", "code+hand", "code", "any", "door"] | None,
    typer.Option(help="The credentials that they must present. `door` uses the door's setting."),
]
VisitorOption = Annotated[
    bool | None,
    typer.Option(
        "--visitor/--no-visitor", help="Whether this is a visitor's pass, which no renewal extends."
    ),
]


def build_access_fields(
    groups: list[str] | None, everywhere: bool, method: str | None, visitor: bool | None = None
) -> dict[str, Any]:
    """Convert the options to `Access` fields, omitting unset options.

    A `method` of "door" is converted to None.
    """
    fields: dict[str, Any] = {"groups": groups} if groups else {}
    fields |= {"everywhere": True} if everywhere else {}
    fields |= {} if visitor is None else {"visitor": visitor}
    return fields | ({"method": None if method == "door" else method} if method else {})


@app.command("access")
def update_access(
    context: typer.Context,
    names: Annotated[list[str], typer.Argument(metavar="NAME...")],
    groups: GroupsOption = None,
    everywhere: EverywhereOption = False,
    no_groups: Annotated[
        bool, typer.Option("--no-groups", help="Remove them from every group, so that no door admits them.")
    ] = False,
    starts: StartsOption = None,
    expires: ExpiresOption = None,
    method: MethodOption = None,
    visitor: VisitorOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show or change people's groups, dates and method. Omitted options are left unchanged.

    Example: handgate access NAME --group staff --expires 2030-03-31
    """
    from edge.operations import access, directory, people
    from edge.operations.rule_names import apply_group_names

    if groups and no_groups:
        raise typer.BadParameter("give --group or --no-groups, not both")
    access_fields = build_access_fields(groups, everywhere, method, visitor) | (
        {"groups": ()} if no_groups else {}
    )
    with open_site(context) as site:
        person_ids = [person.id for person in resolve_people(site, names, None, None)]
        if access_fields := access_fields | access.parse_access_dates(site, starts, expires):
            access.update_access(site, get_actor(), person_ids, **access_fields)
        selected_people = [people.get_person(site, person_id) for person_id in person_ids]
        keys = ("name", "groups", "starts", "expires", *["everywhere", "visitor"] * as_json)
        person_rows = [
            (person, directory.summarise_person(person) if as_json else build_person_row(site, person))
            for person in apply_group_names(site, selected_people)
        ]
        print_rows(
            (
                {key: person_row[key] for key in keys} | {"method": person.access.get("method")}
                for person, person_row in person_rows
            ),
            as_json,
        )
        for person in selected_people:
            print_access_warnings(site, person)
        if access_fields and any(person.imported for person in selected_people):
            print_notice(
                "Change the member list too, or its next import may undo this. It never undoes a suspension."
            )


@app.command("duress")
def set_duress_hand(
    context: typer.Context,
    name: NameArgument,
    hand: Annotated[str, typer.Argument(help="`left`, `right`, a hand's id, or `none`.")],
) -> None:
    """Set a person's duress hand, which opens the door as usual and logs a silent alarm.

    Example: handgate duress NAME left
    """
    from edge.operations import credentials

    hand_selector = None if hand.lower() == "none" else hand.lower()
    with open_site(context) as site:
        person = resolve_person(site, name)
        credentials.set_duress_hand(site, get_actor(), person.id, hand_selector)
    print_result(f"{person.name}'s duress hand: {hand_selector or 'none'}.")


@app.command("explain")
def explain_access(
    context: typer.Context,
    name: NameArgument,
    at: Annotated[
        str | None, typer.Option(help="A time in the site's time zone. The default is now.")
    ] = None,
    door: Annotated[str | None, typer.Option(help="At the station, another door of the site.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show whether a person would be admitted, and why.

    Example: handgate explain NAME --at "2030-12-24 18:30" --door back
    """
    from edge.operations import explanation
    from edge.operations.rule_names import get_rule_names

    with open_site(context) as site:
        person = resolve_person(site, name)
        result = explanation.explain_access(site, person.id, at, door)
        group_key = result.decision.group
        group_name = group_key and get_rule_names(site, "group").get_name(group_key)
    if as_json:
        query_fields = {
            "name": person.name,
            "door": result.door,
            "at": result.instant.isoformat(timespec="seconds"),
        }
        decision_fields = {
            "allowed": result.decision.is_allowed,
            "method": result.method,
            "ways": result.relevant_factors,
            "stopped": result.is_stopped,
            "refused_ways": {factors: denial.reason for factors, denial in result.denials.items()},
            "unknowns": result.unknowns,
            "notes": result.notes,
        }
        logged_events = [
            {"time": event.time, "type": event.type, "reason": event.reason}
            for event in result.past_events or ()
        ]
        print_json(
            query_fields
            | decision_fields
            | vars(result.decision)
            | {"group": group_name, "past": result.past_events is not None, "logged": logged_events}
        )
        for sentence in result.unknowns:
            print_notice(sentence)
    else:
        _print_explanation(person.name, result)


def _print_explanation(name: str, explanation: "AccessExplanation") -> None:
    decision = explanation.decision
    condition_text = " once the daemon runs" if explanation.is_stopped else ""
    decision_text = (
        f"is let in by {' or '.join(explanation.granted_factors)}{condition_text}"
        if decision.is_allowed
        else f"is refused ({decision.reason})"
    )
    time_text = f"{explanation.instant:%a %Y-%m-%d %H:%M %Z}"
    print_result(f"At door {explanation.door} on {time_text}, {name} {decision_text}: {decision.why}.")
    for factors, denial in explanation.other_denials.items():
        print_result(f"By {factors} they are refused ({denial.reason}): {denial.why}.")
    for sentence in explanation.unknowns + explanation.notes:
        print_result(sentence)
    if explanation.past_events is not None:
        print_result("That time is past, and this answer is by today's rules, which may have changed since.")
        print_result(
            "The log shows:"
            if explanation.past_events
            else "This log shows no attempt by them around that time."
        )
        for event in explanation.past_events:
            local_time = event.instant.astimezone(explanation.instant.tzinfo)
            print_result(f"  {local_time:%Y-%m-%d %H:%M:%S} {event.type} ({event.reason})")

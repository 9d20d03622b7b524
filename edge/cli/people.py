"""The `people` commands, which list, change, export and erase roster records."""

import sys
from typing import TYPE_CHECKING, Annotated, cast

import typer

from edge.cli.access import (
    EverywhereOption,
    ExpiresOption,
    GroupsOption,
    MethodOption,
    StartsOption,
    VisitorOption,
    build_access_fields,
)
from edge.cli.bulk_changes import move_people, renew_people
from edge.cli.common import (
    OutputOption,
    YesOption,
    get_actor,
    open_site,
    redirect_output,
    require_confirmation,
)
from edge.cli.import_profile import manage_import_profile
from edge.cli.member_import import import_people
from edge.cli.output import JsonOption, print_json, print_notice, print_result
from edge.cli.person_selection import (
    ExpiringOption,
    GroupFilterOption,
    NameArgument,
    NamesArgument,
    build_person_row,
    print_access_warnings,
    print_people,
    resolve_people,
    resolve_person,
)

if TYPE_CHECKING:
    from edge.domain.people import Person
    from edge.site import Site

app = typer.Typer(name="people", help="Add, find, change and erase people.", no_args_is_help=True)
app.command("renew")(renew_people)
app.command("move")(move_people)
app.command("import")(import_people)
app.command("import-profile")(manage_import_profile)


@app.command("add")
def add_person(
    context: typer.Context,
    name: str,
    member_id: Annotated[str | None, typer.Option("--id", help="Their member id. It is any text.")] = None,
    groups: GroupsOption = None,
    everywhere: EverywhereOption = False,
    starts: StartsOption = None,
    expires: ExpiresOption = None,
    method: MethodOption = None,
    visitor: VisitorOption = None,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Add a person who has no hand, PIN or card yet.

    Example: handgate people add NAME --id 0042 --group members --expires +1y
    """
    from edge.operations import access, identification, people

    with open_site(context) as site:
        access_fields = build_access_fields(groups, everywhere, method, visitor)
        access_fields |= access.parse_access_dates(site, starts, expires)
        if namesake_warning := identification.describe_namesakes(site, name):
            print_notice(namesake_warning)
            require_confirmation("Add them?", yes or not sys.stdin.isatty())
        person = people.add_person(site, get_actor(), name, member_id, **access_fields)
        print_people(site, [person], as_json)
        print_access_warnings(site, person)


@app.command("list")
def list_people(
    context: typer.Context,
    groups: GroupFilterOption = None,
    expiring: ExpiringOption = None,
    expired: Annotated[bool, typer.Option("--expired", help="Only those whose access has ended.")] = False,
    no_hand: Annotated[bool, typer.Option("--no-hand", help="Only those with no hand enrolled.")] = False,
    no_veins: Annotated[
        bool, typer.Option("--no-veins", help="Only those with a hand that was enrolled without veins.")
    ] = False,
    no_door: Annotated[bool, typer.Option("--no-door", help="Only those for whom no door opens.")] = False,
    suspended: Annotated[bool, typer.Option("--suspended", help="Only those who are suspended.")] = False,
    visitors: Annotated[bool, typer.Option("--visitors", help="Only those with a visitor's pass.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List people in name order, with their groups, dates and credentials.

    Example: handgate people list --expiring "this month"
    """
    from edge.operations.directory import PersonFilter, list_people

    selection = PersonFilter(groups or (), expiring, expired, no_hand, no_door, suspended, no_veins, visitors)
    empty_message = (
        "Nobody is enrolled: see `handgate enroll --help`."
        if selection == PersonFilter()
        else "Nobody fits that."
    )
    with open_site(context) as site:
        print_people(site, list_people(site, selection), as_json, empty_message)


@app.command("search")
def search_people(context: typer.Context, words: list[str], as_json: JsonOption = False) -> None:
    """Find people by part of a name or member id. Accents do not matter.

    Example: handgate people search muller
    """
    from edge.operations import directory

    with open_site(context) as site:
        result = directory.search_people(site, " ".join(words))
        if result.is_fuzzy and result.people:
            print_notice("Nobody matches that exactly. These come close:")
        print_people(site, result.people, as_json, "Nobody matches that.")


@app.command("show")
def show_person(context: typer.Context, name: NameArgument, as_json: JsonOption = False) -> None:
    """Show one person's access, credentials, consent and last use.

    Example: handgate people show NAME
    """
    from edge.operations import identification, people
    from edge.operations.rule_names import apply_group_names

    with open_site(context) as site:
        (person,) = apply_group_names(site, [resolve_person(site, name)])
        if as_json:
            print_json(people.serialise_person(person))
            return
        person_row, card_dates = (
            build_person_row(site, person),
            identification.format_card_dates(site, person),
        )
    suspension_text = "yes, because the member list does not have them" if person.unlisted else "yes"
    active_card_numbers = {card.number for card in person.cards}
    fields = [
        *{"name": person.name, "member id": person.member, "id": person.id}.items(),
        *((key, person_row[key]) for key in ("groups", "starts", "expires")),
        ("method", person.access.get("method") or "the door's"),
        ("suspended", suspension_text if person.suspended else "no"),
        ("imported", "yes" if person.imported else "no"),
        ("last used", person.last_used),
        *(("duress PIN" if code.duress else "PIN", "set") for code in person.codes),
        *(
            ("card", f"{card.number}, id {card.id}, added {card_dates.get(card.id, 'unknown')}")
            for card in person.cards
        ),
        *(
            ("removed card", card.number or "its number was lost in a restore")
            for card in (*person.lost_cards, *person.unlisted_cards)
            if card.number not in active_card_numbers
        ),
    ]
    for hand in person.hands:
        fields.append(
            ("hand", f"{hand.label}{' (duress)' * hand.duress}, id {hand.id}, enrolled {hand.enrolled}")
        )
        veins_text = "yes" if hand.has_veins else "no: enrol it again with infrared light, using --replace"
        fields.append(("  veins", veins_text))
        fields.append(("  consent", f"{hand.consent} (taken by {hand.consent_taken_by})"))
    for key, value in fields:
        print_result(f"{key:<13} {value or '-'}")


@app.command("rename")
def rename_person(context: typer.Context, name: NameArgument, new_name: str) -> None:
    """Change a person's name. Past events then show the new name.

    Example: handgate people rename NAME "NEW NAME"
    """
    from edge.operations import people

    with open_site(context) as site:
        person = resolve_person(site, name)
        people.rename_person(site, get_actor(), person.id, new_name)
    print_result(f"Renamed {person.name} to {new_name}.")


@app.command("set-id")
def set_member_id(
    context: typer.Context,
    name: NameArgument,
    member: Annotated[str, typer.Argument(help="Any text, or `none`.")],
) -> None:
    """Set a person's member id, which identifies the person in member list imports.

    Example: handgate people set-id NAME 0042
    """
    from edge.operations import people

    with open_site(context) as site:
        person = resolve_person(site, name)
        people.set_member_id(site, get_actor(), person.id, None if member.lower() == "none" else member)
    print_result(f"{person.name}'s member id: {member}.")


def _set_suspended(site: "Site", selected_people: "list[Person]", is_suspended: bool) -> None:
    from edge.operations import people

    people.set_suspended(site, get_actor(), [person.id for person in selected_people], is_suspended)
    for person in selected_people:
        print_result(f"{'Suspended' if is_suspended else 'Resumed'} {person.label}.")


@app.command("suspend")
def suspend_people(
    context: typer.Context,
    names: NamesArgument = None,
    groups: GroupFilterOption = None,
    expiring: ExpiringOption = None,
) -> None:
    """Deny people access until they are resumed. An import never ends this suspension.

    Example: handgate people suspend NAME 0042
    """
    with open_site(context) as site:
        _set_suspended(site, resolve_people(site, names, groups, expiring), True)


@app.command("resume")
def resume_people(
    context: typer.Context,
    names: NamesArgument = None,
    groups: GroupFilterOption = None,
    expiring: ExpiringOption = None,
) -> None:
    """End people's suspensions, which restores their access.

    Example: handgate people resume NAME
    """
    with open_site(context) as site:
        _set_suspended(site, resolve_people(site, names, groups, expiring), False)


@app.command("remove-hand")
def remove_hand(
    context: typer.Context,
    name: NameArgument,
    hand: Annotated[str, typer.Argument(help="`left`, `right` or a hand's id.")],
) -> None:
    """Destroy the template of one hand. The person's other data and credentials are unchanged.

    Example: handgate people remove-hand NAME left
    """
    from edge.operations import credentials, people

    with open_site(context) as site:
        person_id = resolve_person(site, name).id
        credentials.remove_hand(site, get_actor(), person_id, hand)
        person = people.get_person(site, person_id)
        print_result(f"Removed that hand of {person.name}.")
        print_access_warnings(site, person)
    if person.hands and all(remaining_hand.duress for remaining_hand in person.hands):
        print_notice("Their only hand now raises the duress alarm: `handgate duress NAME none` changes that.")


@app.command("export")
def export_person(
    context: typer.Context,
    name: NameArgument,
    out: OutputOption = None,
    templates: Annotated[bool, typer.Option("--templates", help="Add their templates, unencrypted.")] = False,
) -> None:
    """Export all stored data about one person, with their events, as one JSON object.

    Example: handgate people export NAME --out request.json
    """
    from edge.operations import people

    with open_site(context) as site:
        person = resolve_person(site, name)
        with redirect_output(out, site.paths.require_outside):
            print_json(document := people.export_person(site, get_actor(), person.id, templates))
    for warning in cast(list[str], document["missing"]):
        print_notice(warning)


@app.command("erase")
def erase_people(
    context: typer.Context,
    names: NamesArgument = None,
    groups: GroupFilterOption = None,
    expiring: ExpiringOption = None,
    lost: Annotated[
        str | None, typer.Option(help="The id of a person whose name remains only in an auditor's file.")
    ] = None,
    yes: YesOption = False,
) -> None:
    """Permanently erase people's names and credentials. Their events remain, identified only by id.

    Example: handgate people erase NAME --yes
    """
    from edge.operations import people

    with open_site(context) as site:
        if lost:
            if names or groups or expiring:
                raise typer.BadParameter("give --lost by itself")
            people.erase_lost_person(site, get_actor(), lost)
            print_result(f"Erased {lost}. The next pull deletes the name from an auditor's file.")
            return
        selected_people = resolve_people(site, names, groups, expiring)
        names_text = ", ".join(person.label for person in selected_people[:10])
        if len(selected_people) > 10:
            names_text += f" and {len(selected_people) - 10:,} more"
        require_confirmation(f"Erase {names_text}? This cannot be undone.", yes)
        people.erase_people(site, get_actor(), [person.id for person in selected_people])
    for person in selected_people:
        print_result(f"Erased {person.name}. The log identifies them only as {person.id}.")
    if any(person.imported for person in selected_people):
        print_notice("Take them off the member list too, or its next import adds them again as new people.")

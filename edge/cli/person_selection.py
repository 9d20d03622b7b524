"""Resolution of command arguments to people, and one-line summaries of a person."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from edge.cli.output import print_notice, print_rows

if TYPE_CHECKING:
    from edge.domain.people import Person
    from edge.site import Site

NameArgument = Annotated[str, typer.Argument(help="The person's name, in any case, or their member id.")]
NamesArgument = Annotated[list[str] | None, typer.Argument(metavar="NAME...", help="Names or member ids.")]
GroupFilterOption = Annotated[
    list[str] | None, typer.Option("--group", help="Only the members of this group.")
]
ExpiringOption = Annotated[
    str | None, typer.Option(help='Only those whose access ends then: "this month", or 30d from now.')
]


def resolve_person(site: "Site", name_or_id: str) -> "Person":
    """Return the person that `name_or_id` identifies.

    If several people match, prompt the user to choose. Without a terminal, raise AmbiguousPersonError
    instead.
    """
    from edge.domain.people import AmbiguousPersonError
    from edge.operations import directory

    try:
        return directory.resolve_person(site, name_or_id)
    except AmbiguousPersonError as error:
        if not sys.stdin.isatty():
            raise
        choices = [format_person_line(site, person) for person in error.people]
        return error.people[prompt_choice(f"Which {name_or_id}?", choices)]


def prompt_choice(question: str, choices: list[str]) -> int:
    """Print `question`, prompt for one of `choices` by number, and return its 0-based index."""
    print_notice(question)
    for number, choice in enumerate(choices, 1):
        print_notice(f"  {number}. {choice}")
    while not 1 <= (selected_number := typer.prompt("Number", type=int, err=True)) <= len(choices):
        print_notice(f"Give a number from 1 to {len(choices)}.")
    return int(selected_number) - 1


def resolve_people(
    site: "Site", names: list[str] | None, groups: list[str] | None, expiring: str | None
) -> "list[Person]":
    """Return the distinct people selected either by `names` or by the `groups` and `expiring` filters."""
    from edge.errors import NotFoundError
    from edge.operations import directory

    if bool(names) == bool(groups or expiring):
        raise typer.BadParameter("give names, or else --group or --expiring")
    if names:
        return list({person.id: person for person in (resolve_person(site, name) for name in names)}.values())
    if matches := directory.list_people(site, directory.PersonFilter(groups or (), expiring)):
        return matches
    raise NotFoundError("nobody matches the --group or --expiring filter, so nothing was changed")


def build_person_row(site: "Site", person: "Person") -> dict[str, object]:
    """Return the columns for `person` in a human-readable table, with times in the site's time zone."""
    from edge.domain.policy import format_limit
    from edge.operations.access import get_access

    access_rights, zone, card_count = get_access(person), site.zone, len(person.cards)
    credential_labels = [f"{hand.label} hand".strip() for hand in person.hands] + ["PIN"] * person.has_code
    if card_count:
        credential_labels.append(f"{card_count} cards" if card_count > 1 else "card")
    return {
        "name": person.name,
        "id": person.member or person.id,
        "groups": access_rights.doors_text,
        "starts": access_rights.starts and format_limit(access_rights.starts, zone),
        "expires": access_rights.expires
        and format_limit(access_rights.expires, zone) + " (visitor)" * access_rights.visitor,
        "credentials": credential_labels,
        "suspended": "suspended" if person.suspended else None,
        "last_used": person.last_used and person.last_used[:10],
    }


def print_people(site: "Site", people: "list[Person]", as_json: bool, empty_message: str = "") -> None:
    from edge.operations.directory import summarise_person
    from edge.operations.rule_names import apply_group_names

    people = apply_group_names(site, people)
    rows = (summarise_person(person) if as_json else build_person_row(site, person) for person in people)
    print_rows(rows, as_json, empty_message)


def format_person_line(site: "Site", person: "Person") -> str:
    """Format `person` on one line, with enough fields to distinguish people with the same name."""
    from edge.operations.rule_names import apply_group_names

    (person,) = apply_group_names(site, [person])
    summary_keys = ("id", "groups", "expires", "credentials", "last_used")
    fields = {
        key: value for key, value in build_person_row(site, person).items() if key in summary_keys and value
    }
    field_texts = (
        f"{key} {', '.join(value) if isinstance(value, list) else value}" for key, value in fields.items()
    )
    return f"{person.name}: {'; '.join(field_texts)}"


def print_access_warnings(site: "Site", person: "Person") -> None:
    from edge.operations.access import list_access_warnings

    for warning in list_access_warnings(site, person):
        print_notice(f"{person.name} cannot come in yet: {warning}.")

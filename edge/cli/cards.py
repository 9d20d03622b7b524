"""The `card` commands. New numbers are read from stdin, because other users can see process arguments."""

from typing import Annotated

import typer

from edge.cli.common import get_actor, open_site, read_secret
from edge.cli.output import JsonOption, print_notice, print_result, print_rows
from edge.cli.person_selection import NameArgument, print_access_warnings, resolve_person

app = typer.Typer(name="card", help="Cards, for the keypad's reader and for a panel.", no_args_is_help=True)

CardFormatOption = Annotated[
    str | None, typer.Option(help="For a panel: 26, 32, 34, 35, 37, 37-plain or 56.")
]
AsReadOption = Annotated[
    bool, typer.Option("--as-read", help="The number is as the door's reader types it, not as printed.")
]


def _assign_card(
    context: typer.Context, name: str, card_format: str | None, replace: bool, is_read: bool
) -> None:
    from edge.operations import credentials, explanation, people

    with open_site(context) as site:
        credentials.require_card_reader(site)
        person_id = resolve_person(site, name).id
        input_text = read_secret("Card", hide_input=False)
        warning = credentials.add_card(
            site, get_actor(), person_id, input_text, card_format, replace=replace, is_read=is_read
        )
        person = people.get_person(site, person_id)
        print_result(
            f"{person.name} has a new card" + (f", {len(person.cards)} in all." if person.cards[1:] else ".")
        )
        if warning:
            print_notice(f"Warning: {warning}")
        print_access_warnings(site, person)
        accepted_factors = explanation.explain_access(site, person_id).accepted_factors
        if "card" not in accepted_factors and not site.config.osdp.port:
            print_notice(
                "The card alone does not open this door. "
                f"`handgate access {person_id} --method any` allows that."
            )


@app.command("add")
def add_card(
    context: typer.Context, name: NameArgument, format: CardFormatOption = None, is_read: AsReadOption = False
) -> None:
    """Add a card to a person. Scan the card with a USB reader, or type or pipe in the card number.

    Example: handgate card add NAME
    """
    _assign_card(context, name, format, replace=False, is_read=is_read)


@app.command("set")
def set_card(
    context: typer.Context, name: NameArgument, format: CardFormatOption = None, is_read: AsReadOption = False
) -> None:
    """Replace all of a person's cards with a new one. The number is read as for `card add`.

    Example: handgate card set NAME --format 26
    """
    _assign_card(context, name, format, replace=True, is_read=is_read)


@app.command("learn")
def learn_reader(
    context: typer.Context,
    seconds: Annotated[float, typer.Option(min=1, max=600, help="How long to wait for the card.")] = 60.0,
) -> None:
    """Learn how the door's reader types. Give a member's card number, then show that card at the door.

    Example: handgate card learn
    """
    from functools import cache

    from edge.domain.card_reads import describe_notation
    from edge.operations import credentials

    prompt_once = cache(lambda: print_notice("Show that card to the door's reader."))
    with open_site(context) as site:
        input_text = read_secret("Card number", hide_input=False)
        notation = credentials.learn_reader(site, get_actor(), input_text, seconds, prompt_once)
    print_result(f"The reader types {describe_notation(notation)}. Restart the daemon to use this.")
    if notation.length:
        print_notice(
            "Reads of other lengths will be refused. If some cards give those, delete box.reader.length."
        )


@app.command("list")
def list_cards(context: typer.Context, name: NameArgument, as_json: JsonOption = False) -> None:
    """List a person's cards, oldest first.

    Example: handgate card list NAME
    """
    from edge.domain.cards import format_card_number
    from edge.operations.identification import format_card_dates

    with open_site(context) as site:
        person = resolve_person(site, name)
        card_dates = format_card_dates(site, person, is_iso=as_json)
    rows = (
        {
            "id": card.id,
            "number": card.number,
            "printed": format_card_number(card.number),
            "keypad": card.at_keypad,
            "added": card_dates.get(card.id),
        }
        for card in person.cards
    )
    print_rows(rows, as_json, f"{person.name} has no card.")


@app.command("remove")
def remove_card(
    context: typer.Context,
    name: NameArgument,
    card: Annotated[str | None, typer.Argument(help="Its id or number, if they have several.")] = None,
    all_cards: Annotated[bool, typer.Option("--all", help="All their cards.")] = False,
) -> None:
    """Revoke a lost card. The person's other cards, PIN and hands still work.

    Example: handgate card remove NAME
    """
    from edge.operations import credentials

    if card and all_cards:
        raise typer.BadParameter("give a card or --all, not both")
    with open_site(context) as site:
        person = resolve_person(site, name)
        removed_cards = (
            person.cards
            if all_cards or not (card or person.cards)
            else [credentials.select_card(person, card)]
        )
        credentials.remove_cards(
            site, get_actor(), person.id, [removed_card.id for removed_card in removed_cards]
        )
    remaining_count = len(person.cards) - len(removed_cards)
    remaining_text = f"{remaining_count or 'no'} card{'s' * (remaining_count > 1)}"
    print_result(f"{person.name} has {remaining_text}{' left' * bool(removed_cards)}.")
    if person.has_code and not removed_cards:
        print_notice("If their card was given with `code set`, it still works until `handgate code remove`.")

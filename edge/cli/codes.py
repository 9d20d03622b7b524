"""The `code` commands. Codes are read from stdin: arguments appear in process lists and shell history."""

from typing import Annotated

import typer

from edge.cli.common import get_actor, open_site, read_secret
from edge.cli.output import JsonOption, print_notice, print_result, print_rows, track_progress
from edge.cli.person_selection import print_access_warnings, resolve_person

app = typer.Typer(name="code", help="PINs for the keypad.", no_args_is_help=True)

DuressOption = Annotated[
    bool, typer.Option("--duress", help="Their second code, which raises a silent alarm.")
]


@app.command("set")
def set_code(
    context: typer.Context,
    name: str,
    is_new_person: Annotated[
        bool, typer.Option("--new", help="Add a person who declines biometrics, and uses the code alone.")
    ] = False,
    duress: DuressOption = False,
    generate: Annotated[
        bool, typer.Option("--generate", help="Make a random PIN that is long enough, and print it once.")
    ] = False,
) -> None:
    """Give a person a PIN. The PIN is prompted for, or read from standard input.

    Example: handgate code set NAME --new
    """
    from edge.operations import credentials, directory, explanation, people

    with open_site(context) as site:
        # Reject an unknown name before prompting for the code.
        person_id = "" if is_new_person else resolve_person(site, name).id
        code = credentials.generate_code(site) if generate else read_secret("Code", confirm_input=True)
        if is_new_person:
            person_id = credentials.add_person_with_code(site, get_actor(), name, code, duress)
        else:
            credentials.set_code(site, get_actor(), person_id, code, duress)
        person = people.get_person(site, person_id)
        print_result(f"{person.name} has a new {'duress ' * duress}code" + (f": {code}" if generate else "."))
        print_access_warnings(site, person)
        if is_new_person and directory.find_people_by_name(site, name)[1:]:
            print_notice(f"Someone else has this name too. This one's id is {person_id}.")
        if "hand" in explanation.explain_access(site, person_id).accepted_factors:
            print_notice(
                "Their hand alone still opens the door: `handgate access NAME --method` changes that."
            )


@app.command("check")
def check_codes(context: typer.Context, as_json: JsonOption = False) -> None:
    """List the holder of each PIN that is too short for a site of this size. Exits 1 if there are any.

    This also measures the PINs that earlier releases stored, which takes a minute or two.

    Example: handgate code check
    """
    from edge.operations.pin_strength import check_pins

    with open_site(context) as site:
        weak_pins = check_pins(site, get_actor(), track_progress)
    rows = (
        {"id": person.id, "name": person.name, "member": person.member, "digits": length, "duress": is_duress}
        for person, length, is_duress in weak_pins
    )
    print_rows(rows, as_json, "Every PIN is long enough.")
    if weak_pins:
        raise typer.Exit(1)


@app.command("remove")
def remove_code(context: typer.Context, name: str, duress: DuressOption = False) -> None:
    """Remove a person's code and duress code.

    Example: handgate code remove NAME
    """
    from edge.operations import credentials

    with open_site(context) as site:
        person = resolve_person(site, name)
        credentials.remove_code(site, get_actor(), person.id, only_duress=duress)
    print_result(f"{person.name} has no {'duress ' * duress}code.")

"""The `enroll` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge.cli.common import get_actor, open_site
from edge.cli.output import (
    JsonOption,
    describe_skipped_checks,
    print_json,
    print_notice,
    print_result,
    track_progress,
)
from edge.cli.person_selection import format_person_line, print_access_warnings, prompt_choice, resolve_person

if TYPE_CHECKING:
    from edge.operations.enrolment import EnrolmentIntent
    from edge.site import Site

app = typer.Typer()


@app.command("enroll")
def enroll_hands(
    context: typer.Context,
    consent: Annotated[str, typer.Option(help="How the person agreed, such as the form that they signed.")],
    name: Annotated[str | None, typer.Argument(help="A member id, or a name.")] = None,
    blue: Annotated[list[Path] | None, typer.Option(help="A blue frame. Repeat for each placement.")] = None,
    white: Annotated[list[Path] | None, typer.Option(help="The white frames, in the same order.")] = None,
    side: Annotated[
        list[Path] | None, typer.Option(help="The frames under one white bank, likewise.")
    ] = None,
    infrared: Annotated[
        list[Path] | None, typer.Option(help="The near-infrared frames, which show veins, likewise.")
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(help="Many people: columns name, blue, white, side and infrared.")
    ] = None,
    skip_refused: Annotated[
        bool, typer.Option("--skip-refused", help="List refused placements and enrol what remains.")
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Enrol a hand again, in place of the old.")
    ] = False,
    add_hand: Annotated[
        bool, typer.Option("--add-hand", help="This is the other hand of someone who has one enrolled.")
    ] = False,
    is_new_person: Annotated[
        bool, typer.Option("--new", help="This is a new person, even if the name is known.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Enrol a hand at the box, or from image files. The enrolment takes effect immediately.

    Example: handgate enroll NAME --consent "signed form 12"
    """
    if (name is None) == (csv is None) or (csv and (blue or white or side or infrared)):
        raise typer.BadParameter("give either a NAME or --csv")
    if blue and white and len(blue) != len(white):
        raise typer.BadParameter(f"there are {len(blue)} --blue files but {len(white)} --white ones")
    if side and len(side) != len(white or []):
        raise typer.BadParameter(f"there are {len(side)} --side files but {len(white or [])} --white ones")
    if infrared and len(infrared) != len(visible_paths := blue or white or []):
        raise typer.BadParameter(
            f"there are {len(infrared)} --infrared files but {len(visible_paths)} --blue or --white ones"
        )
    if is_new_person and (replace or add_hand):
        raise typer.BadParameter("--new excludes --replace and --add-hand")
    from edge.operations import people
    from edge.operations.enrolment import EnrolmentBatch, files, guided

    with open_site(context) as site:
        if name is not None and sys.stdin.isatty() and not is_new_person:
            name, is_new_person = _resolve_enrolment_target(site, name, must_exist=add_hand or replace)
        intents: dict[EnrolmentIntent, bool] = {
            "new": is_new_person,
            "add-hand": add_hand,
            "replace": replace,
        }
        enrolment = EnrolmentBatch(
            site, get_actor(), consent, *(intent for intent, is_set in intents.items() if is_set)
        )
        if csv or blue or white:
            placement_groups = (
                files.read_placement_groups(csv)
                if csv
                else files.build_placement_groups(
                    name or "", blue or [], white or [], side or [], infrared or []
                )
            )
            for rejection_reason in files.add_people(
                enrolment, track_progress(placement_groups, "Enrolling"), skip_refused
            ):
                print_notice(f"refused: {rejection_reason}")
        else:
            guided.run_guided_enrolment(enrolment, site, name or "", print_notice)
        if not (enrolled_hands := enrolment.commit()):
            print_notice("Nobody was enrolled.")
        people_by_key = {
            key: people.get_person(site, person_id) for key, person_id in enrolment.person_ids.items()
        }
        for enrolled_hand in enrolled_hands:
            person = people_by_key[enrolled_hand.target.key]
            hand_side, placement_count = enrolled_hand.hand.side, len(enrolled_hand.hand.placement_indices)
            checks = {
                "two_light_check": enrolled_hand.two_light_check,
                "shape_check": enrolled_hand.shape_check,
                "vein_check": enrolled_hand.vein_check,
            }
            if as_json:
                print_json(
                    {
                        "name": person.name,
                        "id": person.id,
                        "hand": hand_side,
                        "placements": placement_count,
                        **checks,
                    }
                )
            else:
                print_result(
                    f"Enrolled the {hand_side} hand of {person.label} from {placement_count} placements."
                    + describe_skipped_checks(checks)
                )
        for person in people_by_key.values():
            print_access_warnings(site, person)
            if site.config.door.method == "code" and not person.access.get("method"):
                print_notice(
                    f"A hand alone does not open this door: see `handgate access {person.id} --method`."
                )


def _resolve_enrolment_target(site: "Site", name_or_id: str, must_exist: bool) -> tuple[str, bool]:
    """Return the name or id to enrol, and whether to create a new person.

    Prompt the user to choose if `name_or_id` matches existing people.

    If `must_exist` is true, do not offer to create a new person.
    """
    from edge.operations import directory

    if not (matches := directory.find_people_by_name(site, name_or_id)):
        return name_or_id, False
    if must_exist:
        return (resolve_person(site, name_or_id).id if matches[1:] else name_or_id), False
    choices = [
        *(format_person_line(site, person) for person in matches),
        f"Someone new, who is also called {name_or_id}",
    ]
    selected_index = prompt_choice("Whose hand is it?", choices)
    return (matches[selected_index].id, False) if selected_index < len(matches) else (name_or_id, True)

"""The `capture` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from edge.cli.common import get_actor, open_site
from edge.cli.output import print_notice, print_result

app = typer.Typer()


class HandSide(StrEnum):
    LEFT = "left"
    RIGHT = "right"


@app.command("capture")
def capture_images(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The name of the person's directory. It may be a number.")],
    into: Annotated[Path, typer.Option(help="The data set's directory.")],
    consent: Annotated[str, typer.Option(help="How the person agreed to images of their hand being kept.")],
    hand: Annotated[
        HandSide, typer.Option(case_sensitive=False, help="The hand presented.")
    ] = HandSide.RIGHT,
    count: Annotated[int, typer.Option(min=1, max=20, help="The number of placements to save.")] = 3,
) -> None:
    """Save images of one person's hand from this door's box, for `evaluate`.

    Example: handgate capture 017 --into hands --consent "Signed form 17"
    """
    from edge.tools.evaluation.collection import collect_placements

    with open_site(context) as site:
        person_directory, last_sample_number = collect_placements(
            site, get_actor(), into, name, hand.value, count, consent, print_notice
        )
    print_result(
        f"Saved {count} in {person_directory / hand.value}, which now contains {last_sample_number}. "
        f"Delete {person_directory} to erase them."
    )

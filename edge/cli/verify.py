"""The `verify` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from edge.cli.common import open_site
from edge.cli.output import (
    JsonOption,
    describe_skipped_checks,
    print_json,
    print_notice,
    print_result,
    track_progress,
)
from edge.cli.person_selection import resolve_person

app = typer.Typer()

UNREADABLE_REASON = "unreadable_image"


@app.command("verify")
def verify_images(
    context: typer.Context,
    blue: Annotated[Path | None, typer.Option(help="The frame under blue light.")] = None,
    white: Annotated[Path | None, typer.Option(help="The frame under white light.")] = None,
    dark: Annotated[Path | None, typer.Option(help="The frame with the lights off.")] = None,
    side: Annotated[Path | None, typer.Option(help="The frame under one bank of white LEDs.")] = None,
    infrared: Annotated[Path | None, typer.Option(help="The near-infrared frame, which shows veins.")] = None,
    csv: Annotated[
        Path | None, typer.Option(help="Many presentations: columns blue, white, side and infrared.")
    ] = None,
    claim: Annotated[str | None, typer.Option(help="Compare with this person's hands only.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Recognise image files exactly as the door would, without unlocking the door.

    For a single presentation, exits 1 unless the hand matches. With --csv, exits 1 only if an image is
    unreadable.

    Example: handgate verify --blue blue.jpg --white white.jpg
    """
    if bool(csv) == bool(blue or white) or (csv and (dark or side or infrared)):
        raise typer.BadParameter("give either --csv, or --blue and --white")
    from edge.formats.image_list import ImageListRow, read_image_list
    from edge.formats.images import ImageError
    from edge.operations.verification import ImageVerifier

    with open_site(context) as site:
        rows = (
            read_image_list(csv, require_names=False)
            if csv
            else [ImageListRow(0, "", blue, white, dark, side, infrared)]
        )
        verifier = ImageVerifier(site, None if claim is None else resolve_person(site, claim).id)
        has_failed = False
        for row in track_progress(rows, "Verifying") if csv else rows:
            try:
                result = verifier.verify_row(row)
            except ImageError as error:
                if not csv:
                    raise
                print_notice(f"handgate: {csv} line {row.line_number}: {error}")
                result = dict.fromkeys(("match", "spectrum", "score", "ms")) | {"reason": UNREADABLE_REASON}
            has_failed |= result["reason"] == UNREADABLE_REASON if csv else result["match"] is None
            if as_json:
                print_json({"line": row.line_number, **result} if csv else result)
            elif result["reason"] != UNREADABLE_REASON:
                print_result(f"line {row.line_number}: " * bool(csv) + _format_result(result))
    raise typer.Exit(has_failed)


def _format_result(result: dict[str, Any]) -> str:
    if result["match"]:
        text = f"{result['match']}, under {result['spectrum']} light, with a score of {result['score']}."
    else:
        detail = result["detail"] or (result["score"] is not None and f"best score {result['score']}")
        text = f"{result['reason']}{f' ({detail})' if detail else ''}. {result['advice']}"
    return text + describe_skipped_checks(result)

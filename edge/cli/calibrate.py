"""The `calibrate` command."""

from typing import Annotated

import typer

from edge.cli.common import get_actor, open_site
from edge.cli.output import JsonOption, print_json, print_result, print_rows, track_progress

app = typer.Typer()


@app.command("calibrate")
def calibrate_threshold(
    context: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report, and change nothing.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Compare the site's enrolled people with each other, and raise the match threshold if necessary.

    The threshold is never set below the value derived from the settings.

    Example: handgate calibrate
    """
    from edge.operations import calibration

    with open_site(context) as site:
        result = calibration.calibrate_threshold(site, get_actor(), dry_run, track_progress)
    if as_json:
        print_json(vars(result))
    elif result.enough:
        print_result(f"{result.comparisons:,} comparisons between different people. Those above each score:")
        print_rows(result.tail, as_json=False)
        verb = "would be" if dry_run else "is"
        print_result(
            f"The threshold {verb} {result.threshold}, of which {result.margin} is this site's tightening."
        )
        print_result("Beyond the scores above, the rate of false admissions is an extrapolation.")
    else:
        print_result(
            f"Too few people to check: enrol ten or more. The threshold stays at {result.threshold}."
        )

"""The `evaluate` command."""

import os
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge.cli.output import JsonOption, print_json, print_notice, print_result, print_rows, track_progress
from edge.domain.text import escape_control_characters
from edge.errors import HostError, InputError

if TYPE_CHECKING:
    from edge.tools.evaluation.run import EvaluationResults

app = typer.Typer()


class EvaluationProtocol(StrEnum):
    DOOR = "door"
    PAPER = "paper"


@app.command("evaluate")
def evaluate_dataset(
    source: Annotated[
        Path, typer.Argument(help="CASIA-MS, a directory per hand, or a CSV of name, blue and white.")
    ],
    protocol: Annotated[
        EvaluationProtocol | None,
        typer.Option(help="Default: door, or paper with --experiment.", case_sensitive=False),
    ] = None,
    method: Annotated[
        list[str] | None, typer.Option(help="door, or one such as spc-pnn-blue:length=9. Repeatable.")
    ] = None,
    experiment: Annotated[
        list[str] | None, typer.Option(help="A published table, such as table-1, or all. Repeatable.")
    ] = None,
    strangers: Annotated[
        Path | None, typer.Option(help="A second data set, of hands never enrolled.")
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Also write a report with charts to this file.")] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, max=256, help="Worker processes. Default: one per core.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Measure recognition accuracy on hand images, with the door protocol or the published protocol.

    Example: handgate evaluate casia-ms --protocol door --html report.html
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Worker processes already use every core.
    from edge.tools.evaluation import run
    from edge.tools.evaluation.datasets import read_dataset
    from edge.tools.evaluation.plan import build_plan
    from models.evaluation.trials import EvaluationError

    protocol = protocol or (EvaluationProtocol.PAPER if experiment else EvaluationProtocol.DOOR)
    if strangers and protocol == EvaluationProtocol.PAPER:
        raise typer.BadParameter("the paper protocol has no strangers", param_hint="--strangers")
    render_html = _load_report_renderer(html) if html else None
    presentations, impostors = read_dataset(source), read_dataset(strangers) if strangers else []
    try:
        plan = build_plan(protocol.value, method or [], experiment or [], presentations)
        results = run.run_evaluation(
            plan, presentations, impostors, jobs or os.cpu_count() or 1, track_progress
        )
    except EvaluationError as error:
        raise InputError(str(error)) from None
    _print_evaluation(results, as_json)
    if html and render_html:
        html.write_text(
            render_html(results, escape_control_characters(source.resolve().name)), encoding="utf-8"
        )
        print_notice(f"Wrote {html}")


def _load_report_renderer(html_path: Path) -> Callable[["EvaluationResults", str], str]:
    """Validate `html_path` and import the report renderer, so that errors precede the slow evaluation."""
    if html_path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{html_path} must end in .html")
    if html_path.is_dir() or not html_path.parent.is_dir() or not os.access(html_path.parent, os.W_OK):
        raise InputError(f"cannot write {html_path}: give a file in a writable directory")
    try:
        from edge.tools.evaluation.report import render_report
    except ModuleNotFoundError as error:
        raise HostError(f"--html needs {error.name}: install handgate with its `report` extra") from None
    return render_report


def _print_evaluation(results: "EvaluationResults", as_json: bool) -> None:
    from edge.tools.evaluation.tables import LEGENDS, build_tables, iter_json_rows

    if as_json:
        for row in iter_json_rows(results):
            print_json(row)
        return
    print_result(
        f"{results.hand_count} hands, {results.presentation_count} presentations, "
        f"{results.plan.protocol} protocol"
    )
    for table in build_tables(results):
        print_result("")
        print_result(table.title)
        print_rows(table.rows, as_json=False)
    print_result("")
    print_result(LEGENDS[results.plan.protocol])

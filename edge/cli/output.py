"""Command output: results go to standard output, notices and progress to standard error."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Annotated, TypeVar

import typer

from edge.domain.text import escape_control_characters

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object per line.")]
T = TypeVar("T")


def print_result(text: object) -> None:
    print(escape_control_characters(text), flush=True)


def print_notice(text: object) -> None:
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def print_json(row: Mapping[str, object]) -> None:
    """Print `row` as one line of JSON, with control characters escaped."""
    print(escape_control_characters(json.dumps(row, ensure_ascii=False, default=str)))


def print_rows(
    rows: Iterable[Mapping[str, object]], as_json: bool, empty_message: str = "Nothing to show."
) -> None:
    """Print `rows`, which must all have the same keys, as JSON lines if `as_json`, else as aligned columns.

    If `rows` is empty and `as_json` is false, print `empty_message`.
    """
    if as_json:
        for row in rows:
            print_json(row)
        return
    from rich.cells import cell_len, set_cell_size

    row_list = list(rows)
    if not row_list:
        print_notice(empty_message)
        return
    lines = [list(row_list[0])] + [list(map(_format_cell, row.values())) for row in row_list]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(set_cell_size, line, widths)).rstrip())


def _format_cell(value: object) -> str:
    if isinstance(value, list | tuple | dict):
        value = ", ".join(map(str, value)) or None
    return "-" if value is None else escape_control_characters(value)


def track_progress(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Wrap `items` in a progress bar labelled `description`, if standard error is a terminal.

    `total` is the item count, for an iterable that has no length.
    """
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, total=total, console=Console(stderr=True), transient=True)


def describe_skipped_checks(result: Mapping[str, object]) -> str:
    """Return one sentence for each liveness check that `result` marks as skipped, or "" if all ran."""
    check_names = {"shape_check": "shape", "two_light_check": "two-light", "vein_check": "vein"}
    return "".join(f" The {name} check was not made." for key, name in check_names.items() if not result[key])

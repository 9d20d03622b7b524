"""Regenerate the result tables in docs/methods.md from all of CASIA-MS in $HAND_DATA."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edge.tools.evaluation.tables import Table

PAGE_PATH = Path(__file__).parents[1] / "docs" / "methods.md"
DATASET_DIRECTORY = Path(os.environ.get("HAND_DATA", Path.home() / ".cache" / "hand-data")) / "casia-ms"
START_MARKER, END_MARKER = "<!-- tables: scripts/update_methods.py -->", "<!-- end of tables -->"
DOOR_PROTOCOL_METHODS = ["spc-rpnn", "spc-rpnn:reading=absolute", "ellbp-fcfnn-blue", "msalbp-fcfnn-blue"]


def format_markdown_table(table: "Table", label: str) -> str:
    lines = [list(table.rows[0]), ["---"] * len(table.rows[0]), *(row.values() for row in table.rows)]
    return f"### {table.title} ({label})\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    # OpenBLAS reads this variable when NumPy is imported, so it must be set before the imports below.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from edge.tools.evaluation.datasets import read_dataset
    from edge.tools.evaluation.plan import build_plan
    from edge.tools.evaluation.run import run_evaluation
    from edge.tools.evaluation.tables import build_tables

    def measure_tables(protocol: str, methods: list[str], experiments: list[str]) -> list["Table"]:
        plan = build_plan(protocol, methods, experiments, presentations)
        return build_tables(run_evaluation(plan, presentations, [], os.cpu_count() or 1))

    presentations = read_dataset(DATASET_DIRECTORY)
    sections = [
        format_markdown_table(table, f"`{table.key}`") for table in measure_tables("paper", [], ["all"])
    ]
    sections += [
        format_markdown_table(table, "door protocol")
        for table in measure_tables("door", DOOR_PROTOCOL_METHODS, [])
    ]
    page = PAGE_PATH.read_text()
    prefix, suffix = page[: page.index(START_MARKER)], page[page.index(END_MARKER) :]
    PAGE_PATH.write_text("\n".join([prefix + START_MARKER + "\n", *sections, suffix]))


if __name__ == "__main__":
    main()

"""The methods and experiments of an evaluation, validated before any image is read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edge.errors import InputError
from edge.tools.evaluation.datasets import Presentation
from models.papers.method import Method, parse_method
from models.papers.published import EXPERIMENTS, Experiment, TableCell

DOOR_METHOD = "door"
REQUESTED_METHODS_KEY = "methods"  # The key of the table for the methods given with --method.
MAX_CHARTED_METHODS = 10


@dataclass(frozen=True)
class EvaluationPlan:
    """The tables and methods to evaluate.

    `protocol` is "door" or "paper". `experiments` contains the result tables by key. `methods` maps each
    method name, in order of first use, to a published baseline method, or to None for DOOR_METHOD.
    """

    protocol: str
    experiments: dict[str, Experiment]
    methods: dict[str, Method | None]

    @property
    def charted_methods(self) -> list[str]:
        return list(self.methods)[:MAX_CHARTED_METHODS]


def build_plan(
    protocol: str, methods: Sequence[str], experiments: Sequence[str], presentations: Sequence[Presentation]
) -> EvaluationPlan:
    """Build the plan that evaluates `methods` and `experiments` under `protocol` ("door" or "paper").

    Omit each experiment cell whose method needs a light that `presentations` lack.
    """
    lights = {light for presentation in presentations for light in presentation.frame_paths}
    if not methods and not experiments:
        methods, experiments = ([DOOR_METHOD], []) if protocol == "door" else ([], ["headline"])
    tables = {REQUESTED_METHODS_KEY: _build_requested_experiment(methods, lights)} if methods else {}
    for name in EXPERIMENTS if "all" in experiments else experiments:
        if name not in EXPERIMENTS:
            raise InputError(f"unknown experiment {name}: choose from all, {', '.join(EXPERIMENTS)}")
        cells = [
            cell for cell in EXPERIMENTS[name].cells if lights >= set(parse_method(cell.method).candidates)
        ]
        if cells:
            tables[name] = replace(EXPERIMENTS[name], cells=cells)
    if not tables:
        raise InputError("those experiments need blue frames: try --method ellbp-fcfnn-white")
    if protocol == "door":  # Published results exist only for the paper protocol.
        for name, table in tables.items():
            tables[name] = replace(table, cells=[replace(cell, published_value=None) for cell in table.cells])
    names = [cell.method for table in tables.values() for cell in table.cells]
    return EvaluationPlan(
        protocol, tables, {name: None if name == DOOR_METHOD else parse_method(name) for name in names}
    )


def _build_requested_experiment(method_specs: Sequence[str], lights: set[str]) -> Experiment:
    published_results = [
        (_strip_name(parse_method(cell.method)), cell.published_value)
        for table in EXPERIMENTS.values()
        for cell in table.cells
        if not table.is_timing and cell.published_value is not None
    ]
    cells = {}
    for spec in method_specs:
        if spec.strip().lower() == DOOR_METHOD:
            cells[DOOR_METHOD] = TableCell(DOOR_METHOD, "Error", DOOR_METHOD, None)
            continue
        method = parse_method(spec)
        if missing_lights := set(method.candidates) - lights:
            raise InputError(f"{method.name} needs {missing_lights.pop()} frames, and the data set has none")
        published_error = next(
            (
                published_error
                for unnamed_method, published_error in published_results
                if unnamed_method == _strip_name(method)
            ),
            None,
        )
        cells[method.name] = TableCell(method.name, "Error", method.name, published_error)
    return Experiment("Methods", "Method", list(cells.values()))


def _strip_name(method: Method) -> Method:
    return method.model_copy(update={"name": ""})

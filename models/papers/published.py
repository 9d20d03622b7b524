"""The experiments published for CASIA-MS, as tables of method specifications and published errors in percent.

A published value is None if the paper or the thesis omits the value, or shows it only in a plot.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from models.segmentation.hand import FINGER_NAMES

PublishedValues = Sequence[float | None]


@dataclass(frozen=True)
class TableCell:
    """One cell of a results table: its `row` and `column` labels, and the specification of its `method`."""

    row: str
    column: str
    method: str
    published_value: float | None


@dataclass(frozen=True)
class Experiment:
    title: str
    heading: str  # header of the row label column
    cells: list[TableCell]
    is_timing: bool = False  # the values are milliseconds per finger instead of error rates


def _build_grid_cells(
    rows: Mapping[str, str], columns: Mapping[str, tuple[str, PublishedValues]]
) -> list[TableCell]:
    """Return a cell for each combination of `rows` and `columns`.

    A value of `columns` is (method template, published values). Each value of `rows` is formatted into the
    template.
    """
    return [
        TableCell(row, column, method.format(text), published_values[row_index])
        for row_index, (row, text) in enumerate(rows.items())
        for column, (method, published_values) in columns.items()
    ]


def _build_column_cells(
    published_values: Mapping[str, float | None], column: str = "Error"
) -> list[TableCell]:
    return [
        TableCell(method, column, method, published_value)
        for method, published_value in published_values.items()
    ]


def _build_sweep_rows(values: Sequence[int]) -> dict[str, str]:
    return {str(value): str(value) for value in values}


_ELLBP_TEMPLATE, _MSALBP_TEMPLATE = "ellbp-{}-blue:v1=0.2", "msalbp-{}-blue:radius=2"
_TABLE_1 = {  # white, blue
    "cbp": (60, 78),
    "lgc-hd": (22, 27),
    "tplbp": (13, 34),
    "slbp": (12, 32),
    "ife": (10, 11),
    "ellbp": (7, 5),
    "msalbp": (5, 5),
    "spc": (2, 4),
}
_TABLE_1_OPTIONS = {("ellbp", "white"): ":length=17,v1=0.7", ("ellbp", "blue"): ":length=17,v1=0.2"}
_DESCRIPTOR_RESULTS = {  # error, milliseconds
    "ilbp": (9, 80),
    "slbp": (31, 30),
    "tplbp": (31, 7),
    "fplbp": (45, 7),
    "llbp:length=19": (5, 78),
    "llbp:length=17": (8, 70),
    "llbp:length=15": (6, 63),
    "llbp:length=13": (6, 60),
    "gdp": (6, 50),
    "ilbpn": (58, 34),
    "lgc": (22, 50),
    "lgc-hd": (22, 50),
    "msalbp:points=16": (4, 4),
    "msalbp": (2, 2),
    "ellbp:length=17,v1=0.2": (3, 60),
    "ellbp:v1=0.2": (0, 40),
    "lbp": (None, None),
    "mslbp": (None, None),
}
_MISSING_PART_OPTIONS = {
    **{f"Distal phalanx of {finger}": f"missing={finger},part=distal" for finger in FINGER_NAMES},
    **{f"Two phalanxes of {finger}": f"missing={finger},part=intermediate" for finger in FINGER_NAMES[1:]},
    **{f"Whole {finger}": f"missing={finger}" for finger in FINGER_NAMES},
}
_ADJACENT_FINGER_SETS = [
    "+".join(FINGER_NAMES[start : start + count]) for count in (1, 2, 3) for start in range(6 - count)
]
_ELLBP_LENGTHS = _build_sweep_rows(range(19, 2, -2))


def _build_descriptor_cells(column: str, value_index: int) -> list[TableCell]:
    return [
        TableCell(
            row, column, "{}-flfpnn-blue{}{}".format(*row.partition(":")), published_values[value_index]
        )
        for row, published_values in _DESCRIPTOR_RESULTS.items()
    ]


def _build_salvage_experiment(
    title: str, method: str, zero_filled_errors: PublishedValues, salvaged_errors: PublishedValues
) -> Experiment:
    columns = {
        "As zeros": (method + ",{}", zero_filled_errors),
        "Salvaged": (method + ",{},salvage", salvaged_errors),
    }
    return Experiment(title, "Missing", _build_grid_cells(_MISSING_PART_OPTIONS, columns))


def _build_removal_experiment(title: str, method: str, published_values: PublishedValues) -> Experiment:
    rows = {fingers: fingers for fingers in _ADJACENT_FINGER_SETS}
    return Experiment(
        title, "Removed", _build_grid_cells(rows, {"Error": (method + ",without={}", published_values)})
    )


EXPERIMENTS = {
    "headline": Experiment(
        "The main results",
        "Method",
        _build_column_cells(
            {
                "spc-pnn-blue": 4,
                "spc-pnn-white": 2,
                "spc-rpnn": 0,
                "spc-rpnn:cross": 1.33,
                "msalbp-fcfnn-blue": 2,
                "ellbp-fcfnn-blue": 0,
            }
        ),
    ),
    "table-1": Experiment(
        "Paper, table 1: descriptors with the PNN on four fingers",
        "Descriptor",
        [
            TableCell(
                name,
                light.title(),
                f"{name}-pnn-{light}{_TABLE_1_OPTIONS.get((name, light), '')}",
                published_value,
            )
            for name, published_values in _TABLE_1.items()
            for light, published_value in zip(("white", "blue"), published_values, strict=True)
        ],
    ),
    "spc-length": Experiment(
        "Paper, figure 7: the length of SPC's lines, under both readings of its equations",
        "N",
        _build_grid_cells(
            _build_sweep_rows(range(3, 20, 2)),
            {
                "White": ("spc-pnn-white:length={}", [None] * 3 + [2] + [None] * 5),
                "Blue": ("spc-pnn-blue:length={}", [None] * 4 + [4, 4, 4, 4, None]),
                "White, absolute": ("spc-pnn-white:length={},reading=absolute", [None] * 9),
                "Blue, absolute": ("spc-pnn-blue:length={},reading=absolute", [None] * 9),
            },
        ),
    ),
    "training-size": Experiment(
        "Paper, figure 8b: training on the first samples and testing on the rest",
        "Trained on",
        _build_grid_cells(
            _build_sweep_rows([5, 4, 3, 2]),
            {
                "White": ("spc-pnn-white:train={}", [2, None, None, None]),
                "Blue": ("spc-pnn-blue:train={}", [4, None, None, None]),
                "RPNN": ("spc-rpnn:train={}", [0, 3, 8, 37]),
            },
        ),
    ),
    "cross-validation": Experiment(
        "Paper, section 5.3: six-fold cross-validation",
        "Method",
        _build_column_cells(
            {"spc-pnn-blue:cross": None, "spc-pnn-white:cross": None, "spc-rpnn:cross": 1.33}
        ),
    ),
    "table-4.3": Experiment(
        "Thesis, table 4.3: the lower knuckle and the thumb",
        "Regions",
        _build_grid_cells(
            {
                "Four fingers, no knuckle": "fingers=4,knuckle=no",
                "Four fingers": "fingers=4",
                "Five fingers": "fingers=5",
                "Five fingers, by RFS": "segmentation=rfs",
            },
            {
                "MSALBP": (_MSALBP_TEMPLATE.format("flfpnn") + ",{}", [None, 5, 2, 2]),
                "ELLBP": (_ELLBP_TEMPLATE.format("flfpnn") + ",{}", [None, 2, 0, 0]),
            },
        ),
    ),
    "table-5.1": Experiment(
        "Thesis, table 5.1: Sobel amplitudes or angles in MSALBP (P=8, R=1)",
        "Sobel",
        _build_grid_cells(
            {"Amplitude": "amplitude", "Angle": "angle"},
            {"Error": ("msalbp-flfpnn-blue:radius=1,sobel={}", [8, 5])},
        ),
    ),
    "table-5.2": Experiment(
        "Thesis, table 5.2: MSALBP's circle",
        "Circle",
        _build_grid_cells(
            {
                f"P={point_count}, R={radius}": f"points={point_count},radius={radius}"
                for point_count, radius in ((8, 1), (8, 2), (16, 2), (16, 3), (24, 3))
            },
            {"Error": ("msalbp-flfpnn-blue:{}", [5, 2, 4, 4, 9])},
        ),
    ),
    "table-5.3": Experiment(
        "Thesis, table 5.3: ELLBP's length with the FLFPNN",
        "N",
        _build_grid_cells(
            _ELLBP_LENGTHS,
            {"Error": (_ELLBP_TEMPLATE.format("flfpnn") + ",length={}", [2, 3, 2, 2, 0, 0, 0, 3, 17])},
        ),
    ),
    "table-5.4": Experiment(
        "Thesis, table 5.4: ELLBP's length with the FCFNN",
        "N",
        _build_grid_cells(
            _ELLBP_LENGTHS,
            {"Error": (_ELLBP_TEMPLATE.format("fcfnn") + ",length={}", [12, 6, 3, 3, 1, 1, 0, 4, 34])},
        ),
    ),
    "table-5.5": Experiment(
        "Thesis, table 5.5: descriptors with the FLFPNN on five fingers",
        "Descriptor",
        _build_descriptor_cells("Error", 0),
    ),
    "table-5.6": Experiment(
        "Thesis, table 5.6: milliseconds to describe one finger (published: a 3.2 GHz Core i5)",
        "Descriptor",
        _build_descriptor_cells("Time", 1),
        is_timing=True,
    ),
    "table-6.1": Experiment(
        "Thesis, table 6.1: fusing features or contributions",
        "Network",
        _build_grid_cells(
            {"FLFPNN": "flfpnn", "FCFNN": "fcfnn"},
            {"MSALBP": (_MSALBP_TEMPLATE, [2, 2]), "ELLBP": (_ELLBP_TEMPLATE, [0, 0])},
        ),
    ),
    "table-6.2": _build_salvage_experiment(
        "Thesis, table 6.2: missing parts, MSALBP with the FLFPNN",
        _MSALBP_TEMPLATE.format("flfpnn"),
        [10, 5, 5, 2, 5, 12, 14, 8, 11, 69, 42, 27, 26, 22],
        [3, 5, 3, 2, 3, 6, 2, 2, 4, 5, 7, 5, 4, 7],
    ),
    "table-6.3": _build_salvage_experiment(
        "Thesis, table 6.3: missing parts, ELLBP with the FLFPNN",
        _ELLBP_TEMPLATE.format("flfpnn"),
        [7, 4, 2, 1, 5, 10, 7, 10, 13, 60, 43, 41, 63, 40],
        [1, 0, 0, 0, 0, 1, 1, 2, 1, 1, 3, 1, 4, 1],
    ),
    "table-6.4": _build_salvage_experiment(
        "Thesis, table 6.4: missing parts, MSALBP with the FCFNN",
        _MSALBP_TEMPLATE.format("fcfnn"),
        [2, 5, 5, 2, 5, 5, 5, 3, 6, 2, 5, 5, 3, 6],
        [3, 4, 3, 2, 3, 6, 2, 2, 4, 5, 7, 5, 4, 7],
    ),
    "table-6.5": _build_salvage_experiment(
        "Thesis, table 6.5: missing parts, ELLBP with the FCFNN",
        _ELLBP_TEMPLATE.format("fcfnn"),
        [2, 2, 1, 4, 3, 2, 1, 4, 3, 2, 2, 1, 4, 3],
        [1, 0, 0, 0, 0, 1, 1, 2, 1, 1, 3, 1, 4, 1],
    ),
    "table-6.6": _build_removal_experiment(
        "Thesis, table 6.6: fingers removed from the FCFNN, MSALBP",
        _MSALBP_TEMPLATE.format("fcfnn"),
        [2, 5, 5, 3, 6, 8, 11, 6, 7, 15, 19, 11],
    ),
    "table-6.7": _build_removal_experiment(
        "Thesis, table 6.7: fingers removed from the FCFNN, ELLBP",
        _ELLBP_TEMPLATE.format("fcfnn"),
        [2, 2, 1, 4, 3, 3, 5, 4, 5, 11, 11, 10],
    ),
}

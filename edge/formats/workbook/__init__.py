"""Reading .xlsx, .xls and .ods workbooks as the text that a spreadsheet displays for each cell.

python-calamine decodes the cell values, but reports neither number formats nor formulas that have no result.
A scanner for each file format (`xlsx`, `xls`, `ods`) supplies that information, and rejects files that
calamine would misread.

calamine and the scanners run in a subprocess with a memory limit. calamine copies a shared string into every
cell that refers to the string, so a small file can need gigabytes. calamine also aborts the process if an
allocation fails, and writes panic messages, which may contain a card number, to standard error.
"""

import json
import signal
import subprocess
import sys
from collections.abc import Iterator
from itertools import repeat

from edge.errors import HostError, InputError

MAX_UNPACKED_BYTES = 200_000_000
MAX_MEMORY_BYTES = 800_000_000
TIMEOUT_SECONDS = 300


def read_worksheets(content: bytes, source: str) -> list[tuple[str, Iterator[list[str]]]]:
    """Return the title and the rows of each visible worksheet in the workbook `content`.

    `source` names the file in errors. The rows start at row 1 and column A, and omit trailing blank cells. A
    failed or uncalculated formula gives one of `cells.FORMULA_ERRORS`. Raises `InputError` if the file is
    corrupt, encrypted or too large.
    """
    command = [sys.executable, "-P", "-m", __name__, str(MAX_UNPACKED_BYTES), str(MAX_MEMORY_BYTES)]
    try:
        process = subprocess.run(command, input=content, capture_output=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(f"{source} takes over {TIMEOUT_SECONDS} s to read: save it as CSV") from None
    if process.returncode == -signal.SIGABRT:
        raise InputError(f"{source} needs over {MAX_MEMORY_BYTES // 10**6} MB of memory: save it as CSV")
    if process.returncode:
        raise HostError(f"cannot read {source}: `python -m {__name__}` exited with {process.returncode}")
    result = json.loads(process.stdout)
    if "error" in result:
        raise InputError(f"{source} {result['error']}")
    return [(title, _insert_blank_rows(rows)) for title, rows in result["worksheets"]]


def _insert_blank_rows(rows: list[tuple[int, list[str]]]) -> Iterator[list[str]]:
    """Yield the cells of each (row index, cells) pair in `rows`, and an empty list for each skipped index."""
    next_index = 0
    for row_index, cells in rows:
        yield from map(list, repeat((), row_index - next_index))
        yield cells
        next_index = row_index + 1

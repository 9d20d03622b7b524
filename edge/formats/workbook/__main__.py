"""The subprocess that `read_worksheets` starts.

The arguments are the maximum unpacked size and the memory limit, in bytes. The subprocess reads a workbook
from standard input, and writes a JSON object with either `worksheets` or `error` to standard output.
"""

import io
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, time
from itertools import chain, repeat
from zipfile import ZipFile

from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from edge.errors import InputError
from edge.formats.workbook import ods, xls, xlsx
from edge.formats.workbook.cells import (
    COMPOUND_FILE_MAGIC,
    FORMULA_ERRORS,
    INVALID_VALUE,
    ISO_DATE,
    MAX_COLUMNS,
    CellMap,
)

_PRECISION_LIMIT = 10**15  # A spreadsheet keeps 15 significant digits, and replaces the rest with zeros.
_VALUE_ERROR_TEXT = "#VALUE!"


def _scan_workbook(content: bytes, max_unpacked_bytes: int) -> tuple[list[CellMap], bytes]:
    """Return a `CellMap` for each sheet of `content`, in workbook order, and the bytes to pass to calamine.

    Raise `InputError` if `content` is a ZIP archive that unpacks to over `max_unpacked_bytes`.
    """
    if content.startswith(COMPOUND_FILE_MAGIC):
        return xls.scan_workbook(content), content
    with ZipFile(io.BytesIO(content)) as archive:
        if sum(part.file_size for part in archive.infolist()) > max_unpacked_bytes:
            raise InputError(f"unpacks to over {max_unpacked_bytes // 10**6} MB: save it as CSV")
        if "mimetype" in archive.namelist():
            return ods.scan_workbook(archive), content
        return xlsx.scan_workbook(archive), xlsx.normalise_strings(archive) or content


def _read_workbook(content: bytes, max_unpacked_bytes: int) -> list[object]:
    """Return a (title, rows) pair for each visible worksheet in the workbook `content`.

    `max_unpacked_bytes` limits the unpacked size of a ZIP archive.
    """
    # Scan first, because calamine allocates every sheet of an .xls or .ods file when the file is opened.
    cell_maps, content = _scan_workbook(content, max_unpacked_bytes)
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    if len(set(workbook.sheet_names)) != len(workbook.sheet_names):
        raise ValueError("calamine selects sheets by name, and two have the same name")
    sheets_metadata = workbook.sheets_metadata
    if content.startswith(COMPOUND_FILE_MAGIC):  # xlrd omits chart sheets and macro sheets.
        sheets_metadata = [sheet for sheet in sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    worksheets: list[object] = []
    for metadata, cell_map in zip(sheets_metadata, cell_maps, strict=True):
        if metadata.visible == SheetVisibleEnum.Visible and metadata.typ == SheetTypeEnum.WorkSheet:
            sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            worksheets.append((metadata.name, list(_iter_text_rows(sheet, cell_map))))
    return worksheets


def _iter_text_rows(sheet: CalamineSheet, cell_map: CellMap) -> Iterator[tuple[int, list[str]]]:
    """Yield (row index, cells) for each row of `sheet` that is not blank, without trailing blank cells.

    `cell_map` supplies the sheet's full dimensions and the zero-padding widths.
    """
    # calamine omits leading blank columns, and trailing rows and columns in which it decoded no value.
    left_padding = [None] * min(sheet.start[1] if sheet.start else 0, MAX_COLUMNS)
    right_padding = [None] * min(cell_map.column_count - len(left_padding) - sheet.width, MAX_COLUMNS)
    value_rows: Iterator[Sequence[object]] = chain(
        sheet.iter_rows(preserve_errors=True, empty_as_none=True),
        repeat([None] * sheet.width, cell_map.row_count - (sheet.end[0] + 1 if sheet.end else 0)),
    )
    for row_index, values in enumerate(value_rows):
        digit_counts = cell_map.digit_counts_by_row.get(row_index, {})
        if digit_counts or values.count(None) < len(values):
            padded_values = [*left_padding, *values[:MAX_COLUMNS], *right_padding][:MAX_COLUMNS]
            cells = [_format_value(value, digit_counts.get(i)) for i, value in enumerate(padded_values)]
            while cells and not cells[-1]:
                cells.pop()
            yield row_index, cells


def _format_value(value: object, digit_count: int | None) -> str:
    """Return the text for calamine's `value`. `digit_count` is the cell's entry in its `CellMap`, if any."""
    if isinstance(value, CellError):
        return value.value if value.value in FORMULA_ERRORS else _VALUE_ERROR_TEXT
    if digit_count == INVALID_VALUE:
        return _VALUE_ERROR_TEXT
    if digit_count == ISO_DATE and isinstance(value, str):
        value = datetime.fromisoformat(value)
    if isinstance(value, str):
        return value.strip()
    if value is None:
        return "" if digit_count is None else _VALUE_ERROR_TEXT
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        if abs(value) >= _PRECISION_LIMIT:
            return f"{value:.14E}"
        return str(int(value)).zfill(digit_count or 0) if float(value).is_integer() else str(value)
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value.replace(microsecond=0))
    return str(value)


def _set_resource_limits(max_memory_bytes: int) -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump would contain card numbers.
        with suppress(ValueError):  # The inherited limit is already lower.
            resource.setrlimit(resource.RLIMIT_AS, (max_memory_bytes, max_memory_bytes))


def main(max_unpacked_bytes: int, max_memory_bytes: int) -> None:
    _set_resource_limits(max_memory_bytes)
    try:
        output = json.dumps({"worksheets": _read_workbook(sys.stdin.buffer.read(), max_unpacked_bytes)})
    except InputError as error:
        output = json.dumps({"error": str(error)})
    except MemoryError:
        os.abort()  # Exit with the same signal as a failed allocation in calamine.
    except BaseException as error:  # A Rust panic is not an `Exception`. A message may contain a card number.
        cause = f"is corrupt, or not an .xlsx, .xls or .ods workbook ({type(error).__name__})"
        output = json.dumps({"error": cause})
    print(output)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

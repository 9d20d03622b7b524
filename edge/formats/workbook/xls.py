"""The scanner for .xls files, which uses xlrd to read the cells' number formats."""

import sys

import xlrd
from xlrd.sheet import Sheet

from edge.errors import InputError
from edge.formats.workbook.cells import CellMap, count_padded_digits

_BIFF8_VERSION = 80


def scan_workbook(content: bytes) -> list[CellMap]:
    """Return a `CellMap` for each worksheet of the .xls file `content`, in workbook order."""
    try:
        book = xlrd.open_workbook(
            file_contents=content, formatting_info=True, ragged_rows=True, logfile=sys.stderr
        )
    except xlrd.XLRDError:  # An encrypted .xlsx file is a compound file too.
        raise InputError("is protected by a password, or corrupt: save a copy without a password") from None
    # calamine misreads the number formats, and so the dates, of BIFF5.
    if book.biff_version < _BIFF8_VERSION:
        raise InputError("is in the format of Excel 95 or earlier: save it as .xlsx")
    digit_counts = [
        count_padded_digits(book.format_map[xf.format_key].format_str or "") for xf in book.xf_list
    ]
    return [_scan_worksheet(sheet, digit_counts) for sheet in book.sheets()]


def _scan_worksheet(sheet: Sheet, digit_counts_by_style: list[int]) -> CellMap:
    cell_map = CellMap()
    for row_index, cells in enumerate(sheet.get_rows()):
        digit_counts = {
            column_index: digit_counts_by_style[cell.xf_index]
            for column_index, cell in enumerate(cells)
            if cell.ctype not in (xlrd.XL_CELL_EMPTY, xlrd.XL_CELL_BLANK)
        }
        for column_index in digit_counts:
            # A writer that calculates nothing, such as xlwt, stores an empty result for every formula.
            # Neither xlrd nor calamine distinguishes an empty result from an empty string cell.
            if cells[column_index].value == "" and not sheet.visibility:
                raise InputError(
                    f"has an empty string or a formula with an empty result in row {row_index + 1}, "
                    f"column {column_index + 1}, and an .xls file does not show whether a formula was "
                    "calculated: recalculate it in a spreadsheet, and save it as .xlsx"
                )
        cell_map.add_cells(row_index, digit_counts)
    return cell_map

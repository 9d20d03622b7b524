"""The result of scanning a worksheet, and the limits and constants that the scanners share.

A scanner's `InputError` message starts with a verb, because `read_worksheets` prefixes the file name.
"""

from edge.errors import InputError

ZIP_MAGIC = b"PK\x03\x04"  # .xlsx and .ods
COMPOUND_FILE_MAGIC = b"\xd0\xcf\x11\xe0"  # .xls, and encrypted .xlsx
FORMULA_ERRORS = {"#N/A", "#VALUE!", "#REF!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"}
PASSWORD_MESSAGE = "is protected by a password: save a copy without one"
MAX_COLUMNS = 200  # Later columns are ignored.
MAX_ROWS = 1_048_576  # The limit of Excel and LibreOffice. calamine drops later rows of an .ods file.
MAX_RANGE_CELLS = 5_000_000  # calamine allocates 64 bytes for each cell of the used range, blank or not.
# Markers that replace a cell's digit count.
INVALID_VALUE = -1  # The decoded value would be wrong, or would hide an error.
ISO_DATE = -2  # The cell is an ISO 8601 date, which calamine leaves as text if it has a time zone suffix.


class CellMap:
    """The cells of one worksheet that have a value or a formula, by zero-based row and column index.

    Each cell maps to a digit count: the width to which the cell's number format pads with zeros, or 0 for no
    padding. The markers `INVALID_VALUE` and `ISO_DATE` may replace a digit count.
    """

    def __init__(self) -> None:
        self.digit_counts_by_row: dict[int, dict[int, int]] = {}
        self.row_count = self.column_count = 0

    def add_cells(self, row_index: int, digit_counts: dict[int, int]) -> None:
        """Record the cells of row `row_index`. `digit_counts` is keyed by column index.

        Raise `InputError` if the worksheet's used range exceeds `MAX_ROWS` or `MAX_RANGE_CELLS`.
        """
        if not digit_counts:
            return
        self.row_count = max(self.row_count, row_index + 1)
        self.column_count = max(self.column_count, max(digit_counts) + 1)
        if self.row_count > MAX_ROWS or self.row_count * self.column_count > MAX_RANGE_CELLS:
            raise InputError(
                f"has a worksheet that extends to row {self.row_count:,} and column {self.column_count:,}, "
                f"and the limit is {MAX_ROWS:,} rows or {MAX_RANGE_CELLS:,} cells: delete any stray cells "
                "outside the list, or split it"
            )
        self.digit_counts_by_row.setdefault(row_index, {}).update(digit_counts)


def count_padded_digits(format_code: str) -> int:
    """Return the length of `format_code`, an Excel number format, if it is all zeros ("000"), or else 0."""
    return 0 if format_code.strip("0") else len(format_code)

"""Reading a table from a workbook or a CSV file, as a header row and rows of text."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from edge import privileges
from edge.errors import InputError
from edge.formats.workbook import read_worksheets
from edge.formats.workbook.cells import COMPOUND_FILE_MAGIC, ZIP_MAGIC

MAX_BYTES = 50_000_000
MAX_ROWS = 500_000
MAX_CELLS = 10_000_000
MAX_LINES = 1_100_000  # Excel may save all of its 1,048,576 rows, including empty ones.
MAX_TITLE_ROWS = 20
_MAX_LINE_LENGTH = 100_000


class SheetRow(NamedTuple):
    """A row's cells, with the 1-based line or row number that an editor or a spreadsheet displays."""

    number: int
    cells: list[str]


HeaderScorer = Callable[[list[str]], int]
"""Returns how many expected columns a row names. The header is the first row with the highest score."""


@dataclass(frozen=True)
class Sheet:
    """A parsed table. `source` is the file name for error messages, and `headings` is the header row."""

    source: str
    headings: SheetRow
    rows: list[SheetRow]  # No row is blank, and each is padded or cut to one cell per heading.
    # The original cell count of each row that has a value beyond the last column or, in a CSV file, that ends
    # before the last heading. The keys are row numbers.
    irregular_cell_counts: dict[int, int]
    has_final_newline: bool | None  # None for a workbook.

    def describe_irregular_row(self, row_number: int) -> str:
        cell_count, column_count = self.irregular_cell_counts[row_number], len(self.headings.cells)
        if cell_count < column_count:
            return f"the row is cut short, with {cell_count} of {column_count} cells: export the list again"
        return (
            f"{cell_count} cells under {column_count} columns: "
            "give every column a heading, and put text that holds the separator in quotation marks"
        )


class DecodingError(InputError):
    """A CSV file is not valid in the given encoding."""


class NoHeadingsError(InputError):
    """None of the first `MAX_TITLE_ROWS` rows names an expected column."""


def read_file(path: Path) -> bytes:
    """Return the content of `path`, a command-line argument, up to one byte more than `MAX_BYTES`."""
    try:
        with privileges.read_privileges(path), path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def is_workbook(content: bytes) -> bool:
    return content.startswith((ZIP_MAGIC, COMPOUND_FILE_MAGIC))


def parse_sheet(
    content: bytes, source_name: str, score_header: HeaderScorer, encoding: str = "utf-8"
) -> Sheet:
    """Parse `content` as .xlsx, .xls, .ods or CSV, according to its first bytes, or raise `InputError`.

    A date cell becomes text such as 2030-03-31, and a number is zero-padded as its cell format specifies.
    `source_name` is the file name for error messages, and `score_header` ranks the candidate header rows.
    `encoding` applies only to CSV.
    """
    if len(content) > MAX_BYTES:
        raise InputError(f"{source_name}: larger than {MAX_BYTES // 10**6} MB: split it")
    if is_workbook(content):
        headings, rows = _parse_workbook(read_worksheets(content, source_name), source_name, score_header)
        return _build_sheet(source_name, headings, rows, None)
    text = _decode_text(content, encoding, source_name)
    headings, rows = _parse_csv(text, source_name, score_header)
    return _build_sheet(source_name, headings, rows, text.endswith(("\r", "\n")))


def _parse_workbook(
    sheets: Iterable[tuple[str, Iterator[list[str]]]], source_name: str, score_header: HeaderScorer
) -> tuple[SheetRow, Iterator[SheetRow]]:
    """Return the header and the remaining rows of the worksheet in `sheets` with the best `score_header`.

    Raise `InputError` if a second worksheet has a similar score, because the user could have meant either.
    """
    candidates = []
    for title, rows in sheets:
        numbered_rows = (SheetRow(row_number, cells) for row_number, cells in enumerate(rows, 1))
        if leading_rows := list(islice(numbered_rows, MAX_TITLE_ROWS)):
            headings = max(leading_rows, key=lambda row: score_header(row.cells))
            headings.cells.extend([""] * (max(len(row.cells) for row in leading_rows) - len(headings.cells)))
            data_rows = chain(leading_rows[headings.number :], numbered_rows)
            candidates.append((score_header(headings.cells), title, headings, data_rows))
    best_score = max((candidate[0] for candidate in candidates), default=0)
    min_score = best_score // 2 + 1
    best_candidates = [candidate for candidate in candidates if candidate[0] >= min_score]
    if not best_score:
        raise NoHeadingsError(f"{source_name}: no header found")
    if len(best_candidates) > 1:
        titles = " and ".join(title for _, title, _, _ in best_candidates[:2])
        raise InputError(f"{source_name}: the worksheets {titles} both hold a list: save one by itself")
    return best_candidates[0][2:]


def _parse_csv(
    text: str, source_name: str, score_header: HeaderScorer
) -> tuple[SheetRow, Iterator[SheetRow]]:
    """Return the header and remaining rows of `text`, split at the separator with the best `score_header`."""
    lines = _iter_lines(text, source_name)
    leading_lines = list(islice(lines, MAX_TITLE_ROWS))
    candidates = [
        (SheetRow(line_number, [cell.strip() for cell in cells]), separator)
        for separator in ",;\t|"
        for line_number, line in enumerate(leading_lines, 1)
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]
    best_candidate = max(
        candidates,
        key=lambda candidate: (score_header(candidate[0].cells), -candidate[0].number),
        default=None,
    )
    if not best_candidate or not score_header(best_candidate[0].cells):
        raise NoHeadingsError(f"{source_name}: no header found")
    headings, separator = best_candidate
    return headings, _iter_csv_rows(
        chain(leading_lines[headings.number :], lines), separator, headings.number, source_name
    )


def _build_sheet(
    source_name: str, headings: SheetRow, raw_rows: Iterable[SheetRow], has_final_newline: bool | None
) -> Sheet:
    """Return a `Sheet` of `raw_rows`, without blank rows and repeated headers.

    Raise `InputError` for a different second header, because the rows below it have other columns.
    """
    rows: list[SheetRow] = []
    irregular_cell_counts = {}
    column_count, folded_headings = len(headings.cells), [cell.casefold() for cell in headings.cells]
    heading_set = {*folded_headings}
    # A workbook omits a row's trailing blank cells, and a header may end with a separator.
    named_column_count = max((index for index, cell in enumerate(headings.cells, 1) if cell), default=0)
    min_cell_count = 0 if has_final_newline is None else named_column_count
    for line_number, cells in raw_rows:
        if len(cells) != column_count:
            if any(cells[column_count:]) or (len(cells) < min_cell_count and any(cells)):
                irregular_cell_counts[line_number] = len(cells)
            cells = cells[:column_count] + [""] * (column_count - len(cells))
        folded_cells = [*map(str.casefold, cells)] if cells[0].casefold() in heading_set else []
        is_header = folded_cells == folded_headings
        if not is_header and len(heading_set.intersection(folded_cells)) > max(1, len(heading_set) / 2):
            raise InputError(
                f"{source_name} line {line_number}: a second header with other columns: make it one table"
            )
        if (any(cells) or line_number in irregular_cell_counts) and not is_header:
            rows.append(SheetRow(line_number, cells))
        if len(rows) > MAX_ROWS or line_number > MAX_LINES or len(rows) * column_count > MAX_CELLS:
            raise InputError(f"{source_name} has over {MAX_ROWS:,} rows or {MAX_CELLS:,} cells: split it")
    if not rows:
        raise InputError(f"{source_name}: there are no rows below the header")
    return Sheet(source_name, headings, rows, irregular_cell_counts, has_final_newline)


def _decode_text(content: bytes, encoding: str, source_name: str) -> str:
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise DecodingError(
            f"{source_name} line {line_number}: not {encoding} text", 'save it as "CSV UTF-8"'
        ) from None


def _iter_lines(text: str, source_name: str) -> Iterator[str]:
    """Yield the lines of `text` with their endings. Only CR, LF and CRLF end a line."""
    for line_number, match in enumerate(re.finditer(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n", text), 1):
        if match.end() - match.start() > _MAX_LINE_LENGTH:
            raise InputError(f"{source_name} line {line_number} has over {_MAX_LINE_LENGTH:,} characters")
        yield match[0]


def _iter_csv_rows(
    lines: Iterable[str], separator: str, line_offset: int, source_name: str
) -> Iterator[SheetRow]:
    """Yield each CSV record in `lines`, split at `separator`, with the number of its first line.

    `line_offset` lines precede `lines`.
    """
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line_number = line_offset + 1
    try:
        for cells in reader:
            yield SheetRow(line_number, [cell.strip() for cell in cells])
            line_number = line_offset + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source_name}: the row at line {line_number} is not valid CSV ({error}): "
            "check its quotation marks"
        ) from None


def convert_serial_date(cell: str) -> str:
    """Return `cell` as an ISO date if it is a serial date (days since 1899-12-30, such as 47573).

    A spreadsheet displays the serial number if a date cell has lost its date format. Other text is returned
    unchanged.
    """
    if re.fullmatch(r"[3-7]\d{4}(\.0+)?", cell):
        return str(date(1899, 12, 30) + timedelta(float(cell)))
    return cell

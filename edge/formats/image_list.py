"""Reading an image list: a CSV file or workbook with a name and image paths for each hand placement."""

from pathlib import Path
from typing import NamedTuple

from edge.errors import InputError
from edge.formats.member_columns import detect_field, is_access_heading
from edge.formats.spreadsheets import NoHeadingsError, Sheet, parse_sheet, read_file
from edge.formats.workbook.cells import FORMULA_ERRORS

COLUMNS = ("name", "blue", "white", "dark", "side", "infrared")
_MEMBER_ID_COLUMN = "Member id"  # Capitalised, so that it cannot equal a case-folded heading.
_HANDEDNESS_VALUES = {"left", "right", "l", "r"}


class ImageListRow(NamedTuple):
    """One row of an image list. The fields from `blue` to `infrared` are image paths, by lighting."""

    line_number: int
    name: str
    blue: Path | None
    white: Path | None
    dark: Path | None = None
    side: Path | None = None
    infrared: Path | None = None
    member_id: str = ""


def read_image_list(
    path: Path, require_names: bool = True, for_enrolment: bool = False
) -> list[ImageListRow]:
    """Read the image list at `path`. Image paths are relative to the directory that contains the list.

    If `require_names` is true, each row needs a name or a member id. If `for_enrolment` is true, a member id
    column is also read, and columns that set access rights are rejected.
    """
    try:
        sheet = parse_sheet(read_file(path), str(path), _score_header_row, "UTF-8")
    except NoHeadingsError as error:
        raise InputError(f"{error}: the first row should be name,blue,white") from None
    for row_number, cell_count in sheet.irregular_cell_counts.items():
        if cell_count > len(sheet.headings.cells):  # A short row only omits optional images.
            raise InputError(f"{path} line {row_number}: {sheet.describe_irregular_row(row_number)}")
    header_line, header = sheet.headings.number, [cell.casefold() for cell in sheet.headings.cells]
    if for_enrolment:
        header = [_MEMBER_ID_COLUMN if detect_field(heading) == "id" else heading for heading in header]
        _reject_access_columns(sheet)
    for column in (*COLUMNS, _MEMBER_ID_COLUMN):
        if header.count(column) > 1:
            raise InputError(f"{path} line {header_line}: the column {column} appears twice")
    if require_names and not {"name", _MEMBER_ID_COLUMN} & {*header}:
        raise InputError(f"{path} line {header_line}: there is no column called name")
    if unknown_columns := [
        column
        for column in header
        if column not in (*COLUMNS, _MEMBER_ID_COLUMN) and not {"blue", "white"} <= {*header} and column
    ]:
        missing_column = "white" if "blue" in header else "blue"
        raise InputError(
            f"{path} line {header_line}: there is a column {unknown_columns[0]} but none called "
            f"{missing_column}: rename it, or add an empty {missing_column} column"
        )
    return [_parse_row(path, line_number, header, cells, require_names) for line_number, cells in sheet.rows]


def _reject_access_columns(sheet: Sheet) -> None:
    """Raise `InputError` if a non-empty column of `sheet` sets access rights, which enrolment ignores."""
    non_empty_headings = (
        heading
        for index, heading in enumerate(sheet.headings.cells)
        if any(row.cells[index] for row in sheet.rows)
    )
    if access_headings := list(filter(is_access_heading, non_empty_headings)):
        raise InputError(
            f"{sheet.source}: enrolment does not set access, so it cannot apply "
            f"{', '.join(access_headings)}. Give the file to `handgate people import` first, "
            "then enrol from a copy without those columns"
        )


def _score_header_row(cells: list[str]) -> int:
    known_columns = {*COLUMNS} & {cell.casefold() for cell in cells}
    return len(known_columns) if known_columns & {"blue", "white"} else 0


def _parse_row(
    path: Path, line_number: int, header: list[str], cells: list[str], require_names: bool
) -> ImageListRow:
    cell_by_column = dict(zip(header, cells, strict=False))
    for column in (*COLUMNS, _MEMBER_ID_COLUMN):
        if cell_by_column.get(column) in FORMULA_ERRORS:
            raise InputError(
                f"{path} line {line_number}: the formula under {column} has failed, or was never calculated: "
                "open the list in a spreadsheet, correct it and save it"
            )
    # A list may use `side` for handedness instead of for the path of the side-lit frame.
    if cell_by_column.get("side", "").casefold() in _HANDEDNESS_VALUES:
        del cell_by_column["side"]
    blue, white, dark, side, infrared = (
        path.parent / cell_by_column[light].replace("\\", "/") if cell_by_column.get(light) else None
        for light in COLUMNS[1:]
    )
    if not (blue or white):
        raise InputError(f"{path} line {line_number}: neither a blue nor a white image is given")
    if require_names and not (cell_by_column.get("name") or cell_by_column.get(_MEMBER_ID_COLUMN)):
        raise InputError(f"{path} line {line_number}: the name is empty")
    return ImageListRow(
        line_number,
        cell_by_column.get("name", ""),
        blue,
        white,
        dark,
        side,
        infrared,
        cell_by_column.get(_MEMBER_ID_COLUMN, ""),
    )

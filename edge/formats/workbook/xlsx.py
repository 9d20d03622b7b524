"""The scanner for .xlsx files (ECMA-376, SpreadsheetML)."""

import io
import posixpath
import re
from functools import cache
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

from edge.errors import InputError
from edge.formats.workbook.cells import ISO_DATE, CellMap, count_padded_digits

_DIGITS = "0123456789"
_MARKUP_IN_VALUE_PATTERN = re.compile(rb"<(?:\w+:)?v(?:\s[^<>]*)?>(?:[^<]*<!|[-+.\deE]*&#)")
# The start tag of a `t` element that has leading or trailing whitespace, but no `xml:space` attribute.
_UNPRESERVED_TEXT_PATTERN = re.compile(rb"<((?:\w+:)?t)>(?=\s|[^<]*\s<)")


def scan_workbook(archive: ZipFile) -> list[CellMap]:
    """Return a `CellMap` for each sheet of the .xlsx file `archive`, in workbook order.

    A hidden sheet gets an empty `CellMap`.
    """
    workbook_path = _find_workbook_path(archive)
    directory, file_name = posixpath.split(workbook_path)
    relationships = fromstring(_read_part(archive, posixpath.join(directory, "_rels", f"{file_name}.rels")))
    part_paths = {element.get("Id"): _resolve_target(directory, element) for element in relationships}
    digit_counts = _read_styles(_read_part(archive, posixpath.join(directory, "styles.xml")) or b"<none/>")
    cell_maps = []
    for sheet in fromstring(_read_part(archive, workbook_path)).iterfind("{*}sheets/{*}sheet"):
        if sheet.get("state", "visible") == "visible":
            relationship_id = next(value for name, value in sheet.items() if name.endswith("}id"))
            cell_maps.append(_scan_worksheet(_read_part(archive, part_paths[relationship_id]), digit_counts))
        else:
            cell_maps.append(CellMap())
    return cell_maps


def normalise_strings(archive: ZipFile) -> bytes | None:
    """Return a copy of `archive` whose strings calamine reads correctly, or None if no change is needed.

    calamine strips the whitespace around each rich text run that lacks `xml:space`, which joins words.
    calamine also finds the shared strings only if their file is called sharedStrings.xml.
    """
    changed_parts = {}
    usual_path = posixpath.join(posixpath.dirname(_find_workbook_path(archive)), "sharedStrings.xml")
    for override in fromstring(_read_part(archive, "[Content_Types].xml")):
        path = override.get("PartName", "").lstrip("/")
        if override.get("ContentType", "").endswith(".sharedStrings+xml") and path != usual_path:
            changed_parts[usual_path] = _read_part(archive, path)
    for path in {path for path in (*archive.namelist(), *changed_parts) if path.endswith(".xml")}:
        part = changed_parts[path] if path in changed_parts else archive.read(path)
        has_rich_text = b"<r>" in part or b":r>" in part
        if has_rich_text and _UNPRESERVED_TEXT_PATTERN.search(part):
            changed_parts[path] = _UNPRESERVED_TEXT_PATTERN.sub(rb'<\1 xml:space="preserve">', part)
    if not changed_parts:
        return None
    with ZipFile(file := io.BytesIO(), "w") as output_archive:
        for path in archive.namelist():
            if path not in changed_parts:
                output_archive.writestr(path, archive.read(path))
        for path, part in changed_parts.items():
            output_archive.writestr(path, part)
    return file.getvalue()


def _find_workbook_path(archive: ZipFile) -> str:
    return next(
        _resolve_target("", relationship)
        for relationship in fromstring(_read_part(archive, "_rels/.rels"))
        if relationship.attrib["Type"].endswith("/officeDocument")
    )


def _resolve_target(directory: str, relationship: Element) -> str:
    return posixpath.normpath(posixpath.join(directory, relationship.attrib["Target"])).lstrip("/")


def _read_part(archive: ZipFile, path: str) -> bytes:
    """Return the content of the member `path` of `archive`, ignoring case, or b"" if there is none."""
    return next((archive.read(name) for name in archive.namelist() if name.lower() == path.lower()), b"")


def _read_styles(styles_xml: bytes) -> dict[str, int]:
    """Return the zero-padding width of each cell style in `styles_xml`, by index (a cell's `s` attribute)."""
    root = fromstring(styles_xml)
    format_codes = {
        element.get("numFmtId"): element.get("formatCode", "")
        for element in root.iterfind("{*}numFmts/{*}numFmt")
    }
    return {
        str(index): count_padded_digits(format_codes.get(style.get("numFmtId"), ""))
        for index, style in enumerate(root.iterfind("{*}cellXfs/{*}xf"))
    }


def _scan_worksheet(sheet_xml: bytes, digit_counts_by_style: dict[str, int]) -> CellMap:
    # calamine truncates the value at such markup. The substring test avoids the slower search in most files.
    if (b"<!" in sheet_xml or b"&#" in sheet_xml) and _MARKUP_IN_VALUE_PATTERN.search(sheet_xml):
        raise InputError(
            "has a CDATA section, an XML comment or a character reference in a cell value: "
            "open it in a spreadsheet and save it again"
        )
    cell_map, row_number = CellMap(), 0
    for _, row in iterparse(io.BytesIO(sheet_xml)):
        if not row.tag.endswith("}row"):
            continue
        # The `r` attributes of rows and cells are optional, and default to the next row or column.
        row_number = int(row.get("r", row_number + 1))
        value_tag, digit_counts, column_index, reference = row.tag.removesuffix("row") + "v", {}, -1, None
        for cell in row:
            reference = cell.get("r")
            column_index = _parse_column_index(reference.rstrip(_DIGITS)) if reference else column_index + 1
            cell_type, value = cell.get("t", "n"), cell.findtext(value_tag)
            if value and cell_type == "n":
                float(value)  # Raises ValueError, where calamine would read an invalid number as text.
            elif value and cell_type == "s" and value.strip().strip(_DIGITS):
                raise ValueError("calamine would read an invalid shared string index as 0")
            if len(cell) > (value == ""):  # A cell whose only child is an empty `v` is blank.
                digit_count = digit_counts_by_style.get(cell.get("s", "0"), 0)
                digit_counts[column_index] = ISO_DATE if cell_type == "d" else digit_count
        # calamine prefers the row number in a cell's reference to the `r` attribute of the row element.
        cell_row_number = int(reference[len(reference.rstrip(_DIGITS)) :]) if reference else row_number
        cell_map.add_cells(cell_row_number - 1, digit_counts)
        row.clear()
    return cell_map


@cache
def _parse_column_index(letters: str) -> int:
    """Return the zero-based index of the column reference `letters`: 0 for A, 26 for AA."""
    column_number = 0
    for letter in letters.upper():
        column_number = column_number * 26 + ord(letter) - ord("A") + 1
    return column_number - 1

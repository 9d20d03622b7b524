"""The scanner for .ods files (OpenDocument 1.3)."""

import io
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

from edge.errors import InputError
from edge.formats.workbook.cells import INVALID_VALUE, MAX_COLUMNS, PASSWORD_MESSAGE, CellMap

_OFFICE_NS, _TABLE_NS, _TEXT_NS, _STYLE_NS, _NUMBER_NS, _DRAW_NS = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("office", "table", "text", "style", "datastyle", "drawing")
)
_TABLE_TAG, _ROW_TAG, _COLUMN_TAG = f"{_TABLE_NS}table", f"{_TABLE_NS}table-row", f"{_TABLE_NS}table-column"
_COLUMN_REPEAT, _DEFAULT_STYLE = f"{_TABLE_NS}number-columns-repeated", f"{_TABLE_NS}default-cell-style-name"


def scan_workbook(archive: ZipFile) -> list[CellMap]:
    """Return a `CellMap` for each sheet of the .ods file `archive`, in workbook order."""
    if fromstring(archive.read("META-INF/manifest.xml")).find(".//{*}encryption-data") is not None:
        raise InputError(PASSWORD_MESSAGE)
    content_xml = archive.read("content.xml")
    if b"<![CDATA[" in content_xml:  # calamine omits such text from a cell.
        raise InputError("has text in a CDATA section: open it in a spreadsheet and save it again")
    styles = _Styles()
    if "styles.xml" in archive.namelist():
        for common_styles in fromstring(archive.read("styles.xml")).iterfind(f"{_OFFICE_NS}styles"):
            styles.add_definitions(common_styles)
    cell_maps, table = [], _TableScanner(styles)
    for _, element in iterparse(io.BytesIO(content_xml)):
        if element.tag == _ROW_TAG:
            table.add_row(element)
            element.clear()
        elif element.tag == _COLUMN_TAG:
            table.add_column(element)
        elif element.tag == _TABLE_TAG:
            if f"{_TABLE_NS}name" in element.attrib:  # An unnamed table is the cache of a DDE link.
                cell_maps.append(table.cell_map)
            table = _TableScanner(styles)
        elif element.tag == f"{_OFFICE_NS}automatic-styles":
            styles.add_definitions(element)
    return cell_maps


class _Styles:
    """The cell styles and number styles of a document."""

    def __init__(self) -> None:
        self._cell_styles: dict[str | None, Element] = {}
        self._digit_counts: dict[str | None, int] = {}

    def add_definitions(self, parent: Element) -> None:
        for style in parent:
            name = style.attrib.get(f"{_STYLE_NS}name", "")
            if style.get(f"{_STYLE_NS}family") == "table-cell":
                self._cell_styles[name] = style
            elif style.tag == f"{_NUMBER_NS}number-style":
                parts = [part for part in style if part.tag.startswith(_NUMBER_NS)]
                if len(parts) == 1:  # As in the Excel scanners, a format that adds other text is ignored.
                    self._digit_counts[name] = int(parts[0].get(f"{_NUMBER_NS}min-integer-digits", 0))

    def get_digit_count(self, cell_style_name: str | None) -> int:
        """Return the zero-padding width of `cell_style_name`, whose number style may be inherited."""
        if (style := self._cell_styles.get(cell_style_name)) is None:
            return 0
        if number_style_name := style.get(f"{_STYLE_NS}data-style-name"):
            return self._digit_counts.get(number_style_name, 0)
        return self.get_digit_count(style.get(f"{_STYLE_NS}parent-style-name"))


class _TableScanner:
    """A builder of one table's `CellMap`, from its column and row elements in document order."""

    def __init__(self, styles: _Styles) -> None:
        self.cell_map = CellMap()
        self._styles = styles
        self._column_style_names: dict[int, str | None] = {}
        self._row_count = 0

    def add_column(self, column: Element) -> None:
        first_index = len(self._column_style_names)
        end_index = min(first_index + int(column.get(_COLUMN_REPEAT, 1)), MAX_COLUMNS)
        self._column_style_names |= dict.fromkeys(range(first_index, end_index), column.get(_DEFAULT_STYLE))

    def add_row(self, row: Element) -> None:
        digit_counts, end_index = {}, 0
        for cell in row:
            first_index, end_index = end_index, end_index + int(cell.get(_COLUMN_REPEAT, 1))
            if _is_blank(cell):
                continue
            is_invalid = _has_hidden_error(cell) or _has_invalid_value(cell)
            style_name = cell.get(f"{_TABLE_NS}style-name") or row.get(_DEFAULT_STYLE)
            # The last column counts towards the used range, even if it is beyond MAX_COLUMNS.
            for index in {*range(first_index, min(end_index, MAX_COLUMNS)), end_index - 1}:
                digit_count = self._styles.get_digit_count(style_name or self._column_style_names.get(index))
                digit_counts[index] = INVALID_VALUE if is_invalid else digit_count
        first_row_index = self._row_count
        self._row_count += int(row.get(f"{_TABLE_NS}number-rows-repeated", 1))
        if digit_counts:
            # Add the last row first, so that an excessive repeat count is rejected immediately.
            for row_index in reversed(range(first_row_index, self._row_count)):
                self.cell_map.add_cells(row_index, digit_counts)
            _reject_drawing_text(row, first_row_index + 1)


def _get_displayed_text(cell: Element) -> str | None:
    """Return the text of the paragraphs in `cell`, or None if it has no paragraph."""
    paragraphs = cell.findall(f"{_TEXT_NS}p")
    return "".join(text for p in paragraphs for text in p.itertext()).strip() if paragraphs else None


def _is_blank(cell: Element) -> bool:
    """Return whether `cell` has no value. LibreOffice writes a formula result of "" as an empty `p`."""
    if cell.get(f"{_OFFICE_NS}value-type", "void") != "void":
        return False
    text = _get_displayed_text(cell)
    return text == "" or (text is None and f"{_TABLE_NS}formula" not in cell.attrib)


def _has_hidden_error(cell: Element) -> bool:
    """Return whether `cell` is a failed or uncalculated formula that calamine may decode as a valid value.

    Only a LibreOffice extension marks a cell as an error. In plain OpenDocument the stored value is 0 or "",
    and the error appears only in the displayed text.
    """
    if f"{_TABLE_NS}formula" not in cell.attrib:
        return False
    text, string_value = _get_displayed_text(cell), cell.get(f"{_OFFICE_NS}string-value")
    if text is None:
        return cell.get(f"{_OFFICE_NS}value-type") == "string" and string_value is None
    return text != string_value and (string_value == "" or text.startswith(("#", "Err:")))


def _has_invalid_value(cell: Element) -> bool:
    """Return whether calamine would decode the wrong value from `cell`.

    calamine reads any boolean other than "true" as false, and a string that has `office:value` as a number.
    calamine also appends a phonetic guide (ruby text) to the annotated text.
    """
    if next(cell.iter(f"{_TEXT_NS}ruby-text"), None) is not None:
        return True
    value_type = cell.get(f"{_OFFICE_NS}value-type")
    if value_type == "boolean":
        return cell.get(f"{_OFFICE_NS}boolean-value") not in ("true", "false")
    return value_type == "string" and f"{_OFFICE_NS}value" in cell.attrib


def _reject_drawing_text(row: Element, row_number: int) -> None:
    """Raise `InputError` if a drawing with text is anchored to a string cell in `row`.

    calamine would append the drawing's text to the cell's value. `row_number` is the 1-based number of `row`,
    for the error message.
    """
    for cell in row:
        for child in cell:
            is_drawing_with_text = child.tag.startswith(_DRAW_NS) and "".join(child.itertext()).strip()
            if is_drawing_with_text and cell.get(f"{_OFFICE_NS}value-type") == "string":
                raise InputError(
                    f"has a shape or an image with text in row {row_number}: delete it, or save it as .xlsx"
                )

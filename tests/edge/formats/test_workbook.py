"""Tests that .xlsx, .xls and .ods files give the same text, and that no cell is misread."""

import io
import struct
import zipfile
from datetime import date, datetime, time
from typing import NamedTuple

import openpyxl
import pytest
import xlwt
from msoffcrypto.format.ooxml import OOXMLFile
from openpyxl.utils.datetime import MAC_EPOCH
from xlwt.CompoundDoc import XlsDoc

from edge.errors import InputError
from edge.formats import workbook
from edge.formats.spreadsheets import parse_sheet


class PaddedNumber(NamedTuple):
    """A number with the format 0000."""

    value: int


def build_xlsx(rows, hidden_rows=(), uses_1904_dates=False):
    document = openpyxl.Workbook()
    if uses_1904_dates:
        document.epoch = MAC_EPOCH
    document.active.sheet_state = "hidden"
    for sheet, sheet_rows in ((document.active, hidden_rows), (document.create_sheet("Members"), rows)):
        for row_number, row in enumerate(sheet_rows, 1):
            for column_number, value in enumerate(row, 1):
                if isinstance(value, PaddedNumber):
                    sheet.cell(row_number, column_number, value.value).number_format = "0000"
                else:
                    sheet.cell(row_number, column_number, value)
    document.active = 1
    document.save(file := io.BytesIO())
    return file.getvalue()


def build_xls(rows, hidden_rows=(), uses_1904_dates=False):
    format_codes = {PaddedNumber: "0000", date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm", time: "hh:mm"}
    styles = {value_type: xlwt.easyxf(num_format_str=code) for value_type, code in format_codes.items()}
    document = xlwt.Workbook()
    document.dates_1904 = uses_1904_dates
    for title, sheet_rows in (("Old", hidden_rows), ("Members", rows)):
        sheet = document.add_sheet(title)
        sheet.visibility = int(title == "Old")
        for row_index, row in enumerate(sheet_rows):
            for column_index, value in enumerate(row):
                style = styles.get(type(value), xlwt.Style.default_style)
                if value == "#N/A":
                    sheet.row(row_index).set_cell_error(column_index, 0x2A)
                elif isinstance(value, str) and value.startswith("="):
                    sheet.write(row_index, column_index, xlwt.Formula(value[1:]))
                else:
                    sheet.write(row_index, column_index, getattr(value, "value", value), style)
    document.save(file := io.BytesIO())
    return file.getvalue()


ODS_NAMESPACES = " ".join(
    f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for prefix, name in (
        *((name, name) for name in ("office", "table", "text", "style", "manifest")),
        *(("number", "datastyle"), ("draw", "drawing")),
    )
)
ODS_COMMON_STYLES = f"""<office:document-styles {ODS_NAMESPACES}><office:styles>
<number:number-style style:name="N4"><number:number number:min-integer-digits="4"/></number:number-style>
<style:style style:name="Id" style:family="table-cell" style:data-style-name="N4"/>
</office:styles></office:document-styles>"""
ODS_AUTOMATIC_STYLES = """<office:automatic-styles>
<style:style style:name="padded" style:family="table-cell" style:parent-style-name="Id"/>
<style:style style:name="plain" style:family="table-cell"/>
<style:style style:name="hidden" style:family="table"><style:table-properties table:display="false"/>
</style:style></office:automatic-styles>"""


def build_ods_from_xml(table_xml, hidden_table_xml="", manifest_entry_xml=""):
    """Return an .ods file with `hidden_table_xml` in a hidden table and `table_xml` in a visible one.

    `manifest_entry_xml` is the content of the manifest's entry for content.xml.
    """
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr(
            "META-INF/manifest.xml",
            f'<manifest:manifest {ODS_NAMESPACES}><manifest:file-entry manifest:full-path="content.xml">'
            f"{manifest_entry_xml}</manifest:file-entry></manifest:manifest>",
        )
        archive.writestr("styles.xml", ODS_COMMON_STYLES)
        archive.writestr(
            "content.xml",
            f'<office:document-content {ODS_NAMESPACES} xmlns:calcext="urn:calcext">{ODS_AUTOMATIC_STYLES}'
            "<office:body><office:spreadsheet>"
            f'<table:table table:name="Old" table:style-name="hidden">{hidden_table_xml}</table:table>'
            f'<table:table table:name="Members">{table_xml}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return file.getvalue()


def build_ods_cell(attributes="", children_xml="", repeat_count=1):
    attributes += f' table:number-columns-repeated="{repeat_count}"'
    return f"<table:table-cell {attributes}>{children_xml}</table:table-cell>"


def build_ods_row(*cells_xml, repeat_count=1):
    start_tag = f'<table:table-row table:number-rows-repeated="{repeat_count}">'
    return f"{start_tag}{''.join(cells_xml)}</table:table-row>"


ODS_SEVEN = 'office:value-type="float" office:value="7"'
ODS_STRING = 'office:value-type="string"'
ODS_FORMULA = 'table:formula="of:=[.Z9]"'


def encode_ods_value(value):
    """Return the cell that LibreOffice writes for `value`."""
    match value:
        case None:
            return build_ods_cell()
        case "#N/A":
            attributes = f'{ODS_FORMULA} {ODS_STRING} office:string-value="" calcext:value-type="error"'
            return build_ods_cell(attributes, "<text:p>#N/A</text:p>")
        case str() if value.startswith("="):
            return build_ods_cell(f'table:formula="of:{value}"')
        case str():
            return build_ods_cell(ODS_STRING, f"<text:p>{value}</text:p>")
        case bool():
            value_type, attributes = "boolean", f'office:boolean-value="{str(value).lower()}"'
        case date():
            value_type, attributes = "date", f'office:date-value="{value.isoformat()}"'
        case time():
            value_type, attributes = "time", f'office:time-value="{value:PT%HH%MM%SS}"'
        case PaddedNumber():
            value_type, attributes = "float", f'office:value="{value.value}" table:style-name="padded"'
        case _:
            value_type, attributes = "float", f'office:value="{value}"'
    return build_ods_cell(f'office:value-type="{value_type}" {attributes}')


def build_ods(rows, hidden_rows=()):
    def build_table(table_rows):
        blank_rows_xml = build_ods_row(build_ods_cell(repeat_count=16_384), repeat_count=1_048_000)
        return "".join(build_ods_row(*map(encode_ods_value, row)) for row in table_rows) + blank_rows_xml

    return build_ods_from_xml(build_table(rows), build_table(hidden_rows))


def read_rows(content):
    [(title, rows)] = workbook.read_worksheets(content, "list")
    assert title == "Members"
    return list(rows)


for_each_format = pytest.mark.parametrize("build_workbook", [build_xlsx, build_xls, build_ods])


@for_each_format
def test_cells_are_read_as_displayed_text_with_row_numbers(build_workbook):
    rows = [
        [],
        [None, "id", "name", "card", "expires"],
        [None, PaddedNumber(7), " Zoë 李 ", PaddedNumber(12345), date(2030, 3, 31)],
        [],
        [None, 7, PaddedNumber(8), 999_999_999_999_999, datetime(2030, 3, 1, 17, 30)],
        [None, "007", True, 12_345_678_901_234_567, time(17, 30)],
        [None, 2.5, None, "#N/A"],
    ]
    content = build_workbook(rows, hidden_rows=[["id", "name"], [1, "Hidden"]])
    assert parse_sheet(content, "list", lambda cells: cells.count("id")).rows == [
        (3, ["", "0007", "Zoë 李", "12345", "2030-03-31"]),
        (5, ["", "7", "0008", "999999999999999", "2030-03-01 17:30:00"]),
        (6, ["", "007", "TRUE", "1.23456789012346E+16", "17:30:00"]),
        (7, ["", "2.5", "", "#N/A", ""]),
    ]


@pytest.mark.parametrize("build_workbook", [build_xlsx, build_xls])
def test_1904_date_system_is_applied(build_workbook):
    content = build_workbook([[date(2030, 3, 31), datetime(2030, 3, 1, 17, 30)]], uses_1904_dates=True)
    assert read_rows(content) == [["2030-03-31", "2030-03-01 17:30:00"]]


@pytest.mark.parametrize("build_workbook", [build_xlsx, build_ods])
def test_uncalculated_formula_is_an_error_even_outside_the_range_of_values(build_workbook):
    rows = [["=1"], ["=1", None, "A", "=1", "B", None, "=1"], [], [None, "=1"]]
    error = "#VALUE!"
    assert read_rows(build_workbook(rows)) == [
        [error],
        [error, "", "A", error, "B", "", error],
        [],
        ["", error],
    ]
    assert read_rows(build_workbook([[], [None, "=1"]])) == [[], ["", error]]


def test_xls_formula_with_empty_result_is_rejected_unless_its_sheet_is_hidden():
    with pytest.raises(InputError, match=r"empty result in row 2, column 3.*save it as \.xlsx"):
        read_rows(build_xls([["id"], [1, None, "=1+1"]]))
    assert read_rows(build_xls([["id"]], hidden_rows=[["=1+1"]])) == [["id"]]


@pytest.mark.parametrize(
    ("formula_result", "expected_text"),
    [
        (struct.pack("<d", 2.0), "2"),
        (b"\x02\0\x2a\0\0\0\xff\xff", "#N/A"),
    ],
)
def test_xls_formula_gives_its_stored_result(formula_result, expected_text):
    content = build_xls([["=1+1"]]).replace(b"\x03\0\0\0\0\0\xff\xff", formula_result)
    assert read_rows(content) == [[expected_text]]


@pytest.mark.parametrize(
    ("attributes", "children_xml", "expected_text"),
    [
        (ODS_FORMULA, "<text:p/>", ""),
        (f"{ODS_FORMULA} {ODS_STRING}", "", "#VALUE!"),
        (f'{ODS_FORMULA} {ODS_STRING} office:string-value=""', "<text:p>#NV</text:p>", "#VALUE!"),
        (f'{ODS_FORMULA} office:value-type="float" office:value="0"', "<text:p>Err:502</text:p>", "#VALUE!"),
        (f'{ODS_FORMULA} {ODS_STRING} office:string-value="#12"', "<text:p>#12</text:p>", "#12"),
        ('office:value-type="boolean" office:boolean-value="1"', "<text:p>TRUE</text:p>", "#VALUE!"),
        (f'{ODS_STRING} office:value="0"', "<text:p>A</text:p>", "#VALUE!"),
        (
            ODS_STRING,
            "<text:p>A<text:ruby><text:ruby-text>b</text:ruby-text></text:ruby></text:p>",
            "#VALUE!",
        ),
        ("", "<text:p>text without a value type</text:p>", "#VALUE!"),
        (ODS_STRING, "<office:annotation><text:p>note</text:p></office:annotation><text:p>A</text:p>", "A"),
    ],
)
def test_ods_cell_is_blank_only_if_it_has_a_blank_result(attributes, children_xml, expected_text):
    row_xml = build_ods_row(build_ods_cell(attributes, children_xml), build_ods_cell(ODS_SEVEN))
    assert read_rows(build_ods_from_xml(row_xml)) == [[expected_text, "7"]]


def test_ods_repeats_and_column_styles_are_applied():
    table_xml = (
        '<table:table-column/><table:table-column table:default-cell-style-name="padded" '
        'table:number-columns-repeated="16383"/>'
        + build_ods_row(build_ods_cell(), repeat_count=2)
        + build_ods_row(
            build_ods_cell(ODS_SEVEN, repeat_count=3),
            build_ods_cell(f'{ODS_SEVEN} table:style-name="plain"'),
            repeat_count=2,
        )
    )
    assert read_rows(build_ods_from_xml(table_xml)) == [[], [], *[["7", "0007", "0007", "7"]] * 2]


@pytest.mark.parametrize(
    ("children_xml", "expected_message"),
    [
        ("<text:p>12<![CDATA[34]]></text:p>", "CDATA"),
        ("<draw:frame><text:p>12</text:p></draw:frame><text:p>34</text:p>", "with text in row 1"),
    ],
)
def test_ods_text_that_calamine_would_alter_is_rejected(children_xml, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_rows(build_ods_from_xml(build_ods_row(build_ods_cell(ODS_STRING, children_xml))))


def build_xlsx_with_last_cell():
    document = openpyxl.Workbook()
    document.active["A1"] = document.active["XFD1048576"] = 1
    document.save(file := io.BytesIO())
    return file.getvalue()


OVERSIZED_WORKBOOK_BUILDERS = {
    "xlsx last cell": build_xlsx_with_last_cell,
    "xls last cell": lambda: build_xls([[1], *[[]] * 65_534, [*[None] * 255, 1]]),
    "ods row repeat": lambda: build_ods_from_xml(
        build_ods_row(build_ods_cell(ODS_SEVEN), repeat_count=10**9)
    ),
    "ods column repeat": lambda: build_ods_from_xml(build_ods_row(build_ods_cell(ODS_SEVEN, "", 10**9))),
    "ods row beyond last": lambda: build_ods_from_xml(
        build_ods_row(build_ods_cell(), repeat_count=1_048_576) + build_ods_row(build_ods_cell(ODS_SEVEN))
    ),
    "ods hidden sheet": lambda: build_ods_from_xml(
        "", build_ods_row(build_ods_cell(ODS_SEVEN, repeat_count=9000), repeat_count=9000)
    ),
}


@pytest.mark.parametrize("case_name", OVERSIZED_WORKBOOK_BUILDERS)
def test_oversized_range_is_rejected_before_it_is_allocated(monkeypatch, case_name):
    monkeypatch.setattr(workbook, "MAX_MEMORY_BYTES", 150_000_000)
    with pytest.raises(InputError, match="extends to row"):
        read_rows(OVERSIZED_WORKBOOK_BUILDERS[case_name]())


def test_timeout_is_enforced(monkeypatch):
    monkeypatch.setattr(workbook, "TIMEOUT_SECONDS", 0)
    with pytest.raises(InputError, match="takes over 0 s"):
        read_rows(build_xlsx([["id"]]))


def build_encrypted_xlsx():
    OOXMLFile(io.BytesIO(build_xlsx([["id"]]))).encrypt("password", file := io.BytesIO())
    return file.getvalue()


def build_encrypted_xls():
    """Return an .xls file whose InterfaceHdr record is replaced by FilePass, which marks encryption."""
    return build_xls([["id"]]).replace(b"\xe1\0\x02\0\xb0\x04", b"\x2f\0\x02\0\0\0", 1)


def build_encrypted_ods():
    return build_ods_from_xml("ciphertext <", manifest_entry_xml="<manifest:encryption-data/>")


@pytest.mark.parametrize("build_content", [build_encrypted_xlsx, build_encrypted_xls, build_encrypted_ods])
def test_encrypted_workbook_is_reported_as_password_protected(build_content):
    with pytest.raises(InputError, match="list is protected by a password"):
        read_rows(build_content())


def test_xls_chart_sheet_is_skipped():
    # Change the visibility and type fields of the first BoundSheet record to those of a visible chart sheet.
    content = build_xls([[PaddedNumber(7)]])
    assert content.count(worksheet_fields := b"\x01\0\x03\0Old") == 1
    assert read_rows(content.replace(worksheet_fields, b"\0\x02\x03\0Old")) == [["0007"]]


def test_excel_95_workbook_is_rejected():
    biff5_stream = struct.pack("<8H", 0x809, 8, 0x500, 5, 3515, 1995, 0xA, 0)  # The BOF and EOF records.
    XlsDoc().save(file := io.BytesIO(), biff5_stream)
    with pytest.raises(InputError, match="Excel 95"):
        read_rows(file.getvalue())


def test_malformed_record_is_reported_as_corruption_without_output(capfd):
    # Replace the CalcCount record by a MergeCells record that declares 100 ranges and contains none.
    content = build_xls([["id"]]).replace(b"\x0c\0\x02\0\x64\0", b"\xe5\0\x02\0\x64\0")
    with pytest.raises(InputError, match="is corrupt"):
        read_rows(content)
    assert capfd.readouterr().err == ""


@for_each_format
def test_truncated_workbook_is_rejected(build_workbook):
    content = build_workbook([[index, "A"] for index in range(300)])
    for length in (4, 600, len(content) // 2, len(content) - 600):
        with pytest.raises(InputError, match="corrupt"):
            read_rows(content[:length])

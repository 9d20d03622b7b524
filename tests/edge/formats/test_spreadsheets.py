import io
import random
import zipfile
from datetime import date, datetime

import openpyxl
import pytest
from openpyxl.xml.constants import SHEET_MAIN_NS

from edge.errors import HandgateError
from edge.formats import spreadsheets, workbook
from edge.formats.spreadsheets import DecodingError, convert_serial_date, parse_sheet


def parse_content(content, **options):
    return parse_sheet(
        content, "list", lambda cells: len({"id", "name"} & {*map(str.lower, cells)}), **options
    )


def parse_cells(content, **options):
    return [row.cells for row in parse_content(content, **options).rows]


def build_xlsx(*tables, formats=()):
    document = openpyxl.Workbook()
    for index, rows in enumerate(tables):
        sheet = document.create_sheet(f"Page {index + 1}")
        for row in rows:
            sheet.append(row)
        for cell_reference, number_format in formats:
            sheet[cell_reference].number_format = number_format
    document.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("utf-16", "Zoë 李"),
        ("cp1252", "Éloïse"),
        ("cp1254", "Üye Doğru"),
        ("cp1251", "Ольга"),
        ("cp932", "山田"),
    ],
)
def test_csv_is_decoded_only_as_utf8_or_in_given_encoding(encoding, name):
    text = f"id;name\r\n007;{name}\r\n"
    assert parse_cells(text.encode(encoding), encoding=encoding) == [["007", name]]
    assert parse_cells(text.encode()) == parse_cells(text.encode("utf-8-sig")) == [["007", name]]
    with pytest.raises(DecodingError, match=f"line {1 if encoding == 'utf-16' else 2}: not utf-8 text"):
        parse_content(text.encode(encoding))


def test_rows_with_too_few_or_too_many_cells_are_recorded():
    assert parse_content(b"id,name,\n1,A\n2\n3,C,,\n4,D,,x\n\n").irregular_cell_counts == {3: 1, 5: 4}
    assert parse_content(build_xlsx([["id", "name"], [1]])).irregular_cell_counts == {}


def test_workbook_cells_parse_as_displayed_text():
    rows = [
        ["Members"],
        [],
        [None, "ID", "Name", "Day", "Card"],
        [None, 12, " A ", date(2030, 3, 1), 4215678.0],
        [],
        [None, "0013", "B", datetime(2030, 3, 1, 17, 30), 12345678901234567],
    ]
    sheet = parse_content(build_xlsx([["Notes"]], rows, formats=[("B4", "0000")]))
    assert sheet.rows == [
        (4, ["", "0012", "A", "2030-03-01", "4215678"]),
        (6, ["", "0013", "B", "2030-03-01 17:30:00", "1.23456789012346E+16"]),
    ]


def build_xlsx_from_xml(cells_xml, shared_strings_xml, strings_path="xl/sharedStrings.xml"):
    """Return an .xlsx file whose second row is `cells_xml`, for cell types that openpyxl does not write.

    `shared_strings_xml` is the content of the shared string table, which is stored at `strings_path`.
    """
    content_type = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    override_xml = f'<Override PartName="/{strings_path}" ContentType="{content_type}"/></Types>'
    workbook_bytes = build_xlsx([["id", "name", *"cdefgh"]])
    with (
        zipfile.ZipFile(io.BytesIO(workbook_bytes)) as input_archive,
        zipfile.ZipFile(file := io.BytesIO(), "w") as output_archive,
    ):
        for name in input_archive.namelist():
            text = input_archive.read(name).decode().replace("</row>", f"</row><row>{cells_xml}</row>")
            output_archive.writestr(name, text.replace("</Types>", override_xml))
        output_archive.writestr(strings_path, f'<sst xmlns="{SHEET_MAIN_NS}">{shared_strings_xml}</sst>')
    return file.getvalue()


@pytest.mark.parametrize("strings_path", ["xl/sharedStrings.xml", "xl/strings.xml"])
def test_rich_text_keeps_spaces_between_runs(strings_path):
    runs_xml = "<r><t>Ada </t></r><r><t>King</t></r><r><t> </t></r><r><t>Noel</t></r><r><t> Byron</t></r>"
    cells_xml = f'<c t="s"><v>0</v></c><c t="inlineStr"><is>{runs_xml}</is></c>'
    content = build_xlsx_from_xml(cells_xml, f"<si>{runs_xml}</si>", strings_path)
    assert parse_cells(content)[0][:2] == ["Ada King Noel Byron"] * 2


def test_every_cell_type_is_parsed():
    rich_text_xml = "<r><t>Zo</t></r><r><t>ë</t></r><rPh sb='0' eb='1'><t>phonetic text</t></rPh>"
    xml = f"""<c t="s"><v>1</v></c> <c t="inlineStr"><is>{rich_text_xml}</is></c> <c r="D2" t="b"><v>1</v></c>
        <c t="d"><v>2030-03-31T00:00:00</v></c> <c><f>1+1.5</f><v>2.5</v></c>
        <c t="str"><f>""</f><v></v></c> <c t="s"><v>0</v></c> <c r="XFD2"><v>1</v></c>"""
    content = build_xlsx_from_xml(xml, f"<si>{rich_text_xml}</si><si><t>007_x000D_</t></si>")
    assert parse_cells(content) == [["007", "Zoë", "", "TRUE", "2030-03-31", "2.5", "", "Zoë"]]


@pytest.mark.parametrize(
    ("cell_xml", "expected_text"),
    [
        ('<c t="e"><v>#N/A</v></c>', "#N/A"),
        ('<c t="e"><v>#CALC!</v></c>', "#VALUE!"),
        ("<c><f>1+1</f></c>", "#VALUE!"),
        ('<c t="str"><f>A1</f></c>', "#VALUE!"),
        ('<c><f t="shared" si="0"/><v/></c>', "#VALUE!"),
        ("<c><v/></c>", ""),
        ('<c t="d"><v>2030-03-31T00:00:00.000Z</v></c>', "2030-03-31"),
        ('<c t="d"><v>2030-03-31T17:30:00Z</v></c>', "2030-03-31 17:30:00+00:00"),
        ('<c t="d"><v>2030-03-31T17:30:00.5-05:00</v></c>', "2030-03-31 17:30:00-05:00"),
    ],
)
def test_xlsx_cell_is_blank_only_if_it_has_no_value_or_formula(cell_xml, expected_text):
    assert parse_cells(build_xlsx_from_xml(f"<c><v>1</v></c>{cell_xml}", ""))[0][:2] == ["1", expected_text]


@pytest.mark.parametrize(
    ("cell_xml", "expected_message"),
    [
        ("<c><v>789888x</v></c>", "corrupt"),
        ('<c t="s"><v>789888x</v></c>', "corrupt"),
        ('<c t="s"><v>789888.0</v></c>', "corrupt"),
        ('<c t="s"><v>-789888</v></c>', "corrupt"),
        ("<c><v>789<![CDATA[888]]></v></c>", "CDATA"),
        ("<c><v>78988&#56;</v></c>", "character reference"),
        ("<c><v>789<!-- comment -->888</v></c>", "XML comment"),
        ('<c t="b"><v>789888</v></c>', "corrupt"),
        ('<c t="str"><v><![CDATA[789888]]></v></c>', "CDATA"),
    ],
)
def test_corrupt_cell_error_omits_cell_value(cell_xml, expected_message):
    with pytest.raises(HandgateError, match=expected_message) as exc_info:
        parse_content(build_xlsx_from_xml(cell_xml, "<si><t>first</t></si>"))
    assert "789888" not in str(exc_info.value)


def test_shared_string_expansion_stops_at_memory_limit(monkeypatch, capfd):
    monkeypatch.setattr(workbook, "MAX_MEMORY_BYTES", 200_000_000)
    content = build_xlsx_from_xml('<c t="s"><v>0</v></c>' * 16_000, f"<si><t>{'x' * 32_000}</t></si>")
    with pytest.raises(HandgateError, match="needs over 200 MB of memory"):
        parse_content(content)
    assert capfd.readouterr().err == ""


def test_two_matching_worksheets_are_rejected_as_ambiguous():
    with pytest.raises(HandgateError, match="Page 1 and Page 2"):
        parse_content(build_xlsx(*[[["id", "name"], [1, "A"]]] * 2))


def test_worksheet_is_not_chosen_for_one_more_column():
    def parse_worksheets(*worksheets):
        return spreadsheets.parse_sheet(
            build_xlsx(*worksheets), "list", lambda cells: sum(map(str.isalpha, cells))
        )

    former_members = [["id", "name", "left"], [2, 2, 2]]
    with pytest.raises(HandgateError, match="Page 1 and Page 2"):
        parse_worksheets([["id", "name"], [1, 1]], former_members)
    assert parse_worksheets([["total"], [1]], former_members).headings.cells == former_members[0]


def test_serial_date_is_converted_to_iso_format():
    assert [convert_serial_date(cell) for cell in ("47573", "2030", "20300331")] == [
        "2030-03-31",
        "2030",
        "20300331",
    ]


def test_row_limit_is_enforced_before_end_of_file(monkeypatch):
    monkeypatch.setattr(spreadsheets, "MAX_ROWS", 3)
    assert len(parse_cells(b"id,name\n" + b"1,A\n" * 3 + b",\n")) == 3
    with pytest.raises(HandgateError, match="over 3 rows"):
        parse_content(b"id,name\n" + b"1,A\n" * 4 + b'"never read')


def test_line_length_and_unpacked_size_limits_are_enforced(monkeypatch):
    with pytest.raises(HandgateError, match="line 2 has over"):
        parse_content(b"id,name\n" + b"," * 200_000)
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(HandgateError, match="unpacks to over"):
        parse_content(build_xlsx([["id"], [1]]))


def corrupt_bytes(content, rng):
    offset = rng.randrange(len(content))
    return content[:offset] + rng.choice([b"", rng.randbytes(2) + content[offset + 2 :]])


def test_corrupt_file_parses_or_raises_single_line_error():
    rng, workbook_bytes = random.Random(0), build_xlsx([["id", "name"], [1, "A"]])
    corrupt_files = [
        corrupt_bytes(content, rng) for content in (workbook_bytes, b'id,name\n1,"A"\n') for _ in range(40)
    ]
    for _ in range(60):
        with (
            zipfile.ZipFile(io.BytesIO(workbook_bytes)) as input_archive,
            zipfile.ZipFile(file := io.BytesIO(), "w") as output_archive,
        ):
            target_name = rng.choice(input_archive.namelist())
            for name in input_archive.namelist():
                output_archive.writestr(
                    name,
                    corrupt_bytes(input_archive.read(name), rng)
                    if name == target_name
                    else input_archive.read(name),
                )
        corrupt_files.append(file.getvalue())
    error_messages = []
    for content in corrupt_files:
        try:
            parse_content(content)
        except HandgateError as error:
            error_messages.append(str(error))
    assert len(error_messages) > 60 and not any("\n" in message for message in error_messages)

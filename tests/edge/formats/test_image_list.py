import csv

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.errors import HandgateError, InputError
from edge.formats.image_list import read_image_list


def read_rows(directory, content, **options):
    (directory / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(row.name, row.blue, row.white) for row in read_image_list(directory / "list.csv", **options)]


@pytest.mark.parametrize(
    "content",
    [
        "name,blue,white\n李雷,a/b.jpg,w.jpg",
        "\ufeffName;BLUE;White\r\n李雷;a\\b.jpg;w.jpg\r\n;;\r\n",
        "Hands, March\n\nwhite\tnote\tname\tblue\nw.jpg\tx, y\t李雷\ta/b.jpg\n",
        'sep=,\r"name", "blue", "white",\r\r 李雷 , "a/b.jpg", w.jpg ,\rname,blue,white,\r',
    ],
)
def test_csv_dialects_parse_identically(tmp_path, content):
    assert read_rows(tmp_path, content) == [("李雷", tmp_path / "a/b.jpg", tmp_path / "w.jpg")]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "no header"),
        ("A,b.jpg,w.jpg", "no header"),
        ("name,blue,white\n", "no rows"),
        ("blue,white\nb,w", "no column called name"),
        ("name,blue,whte\nA,b,w", "whte but none called white"),
        ("name,blue,blue\nA,b,w", "blue appears twice"),
        ("name,blue,white\nA,b,w\nB, C,b,w", "line 3: 4 cells"),
        ("name,blue,white\nA,,", "line 2: neither"),
        ("name,blue,white\n,b,w", "line 2: the name is empty"),
        ("name,blue,white\n#N/A,b,w", "line 2: the formula under name has failed"),
        ('name,blue,white\n"A,b,w\nB,b,w', "line 2 is not valid CSV"),
        ("name,blue,white\nJosé,b,w".encode("cp1252"), "line 2: not UTF-8"),
        ("name,blue,white\nA,b,w".encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_file_raises_error_with_cause(tmp_path, content, expected_message):
    with pytest.raises(HandgateError, match=expected_message):
        read_rows(tmp_path, content)


@pytest.mark.parametrize("formula", ["#N/A", "=A1"])  # A failed formula, and an uncalculated one.
@pytest.mark.parametrize("column", ["name", "Member id", "blue"])
def test_formula_error_is_rejected_only_in_used_column(tmp_path, column, formula):
    def read_workbook_row(cell_by_column):
        (document := openpyxl.Workbook()).active.append(list(cell_by_column))
        document.active.append(list(cell_by_column.values()))
        document.save(path := tmp_path / "list.xlsx")
        return read_image_list(path, for_enrolment=True)[0]

    valid_cells = {"name": "Ada", "Member id": "7", "blue": "b.jpg", "white": "w.jpg", "note": formula}
    assert read_workbook_row(valid_cells).name == "Ada"
    with pytest.raises(InputError, match=f"line 2: the formula under {column} has failed"):
        read_workbook_row(valid_cells | {column: formula})


def test_name_and_one_light_column_are_optional_for_verification(tmp_path):
    assert read_rows(tmp_path, "white\nw.jpg", require_names=False) == [("", None, tmp_path / "w.jpg")]


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(exclude_categories=["Cs"])).map(str.strip).filter(bool), st.sampled_from(",;\t"))
def test_any_name_round_trips_with_any_delimiter(tmp_path_factory, name, delimiter):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([["name", "blue", "white"], [name, "b", "w"]])
    assert read_image_list(path)[0].name == name

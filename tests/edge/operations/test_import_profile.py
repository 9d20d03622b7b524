"""An import stops for anything that has two readings, and the site saves each answer."""

import shlex
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import product

import pytest

from edge.domain.datetime_parser import DateTimeParser
from edge.errors import InputError
from edge.formats.member_dates import DateColumns
from tests.support.member_lists import create_site, read_profile_rows, run_import, run_sync, write_csv


@pytest.fixture
def cli(tmp_path):
    return create_site(tmp_path)


@pytest.mark.parametrize(
    "heading", ["Subscription status", "State", "Date left", "Runs to", "Department", "E-mail status", ""]
)
def test_unknown_column_stops_import_until_ignored(cli, heading):
    lines = [f"id,name,expires,{heading}", "1,A,2090-01-01,48150927"]
    error = run_import(cli, *lines, options=["--yes", "--skip-invalid"], code=1).err
    assert f"line 1: it is not known whether the column '{heading or 'column 4'}'" in error
    assert "48150927" not in error and cli.list_people() == {}
    run_import(cli, *lines, options=["--ignore-other-columns"])
    run_import(cli, *lines)
    assert "'Locker'" in run_import(cli, f"{lines[0]},Locker", f"{lines[1]},7", code=1).err


def test_ordinary_headings_need_no_answer(cli):
    header = (
        "Member no.,First name,Surname,Group,Status,Start date,Expiry,Card,E-mail,Mobile phone,Address,Notes"
    )
    rows = [
        "1,A,Lee,staff,Active,,,0007654321,a@example.org,,,",
        "2,B,Lee,members,Lapsed,01/02/2026,31/03/2090,,,,,",
    ]
    for _ in range(2):
        assert (
            "Which"
            not in cli.run_with_tty("people", "import", write_csv(cli, header, *rows), stdin="y\n").err
        )
    assert cli.list_people()["2"]["starts"] == "2026-02-01"


@pytest.mark.parametrize(
    ("heading", "cells", "answer", "key", "expected_value"),
    [
        ("Status", ["past_due", "Active"], "--status past_due=inactive", "suspended", True),
        ("Status", ["Pending - Renewal"], "--status 'Pending - Renewal=active'", "suspended", False),
        ("Status", ["", "Active"], "--blank Status=inactive", "suspended", True),
        ("Frozen", ["Active"], "--status Active=inactive", "suspended", True),
        ("Group", ["Gold"], "--group 'Gold=staff;members'", "groups", ["members", "staff"]),
        ("Group", ["Newsletter, staff"], "--group Newsletter=", "groups", ["staff"]),
        ("Expires", ["01/02/2090"], "--dates day-first", "expires", "2090-02-01"),
        ("Expires", ["12/01/2090 23:59:59"], "--dates day-first", "expires", "2090-01-12T23:59:59Z"),
        ("Expires", ["27/01/31"], "--dates day-first", "expires", "2031-01-27"),  # Or 2027-01-31.
        ("Status", ["X", "Active"], "--status X=inactive", "suspended", True),
        ("Status (1 is left)", ["1"], "--column 'Status (1 is left)=suspended'", "suspended", True),
        ("Card (lost)", ["12:3456"], "--column 'Card (lost)='", "cards", 0),
        ("Group [previous]", ["staff"], "--column 'Group [previous]='", "groups", []),
        ("Card", ["00123456", "00ABCDEF"], "--card-base 16", "cards", 1),
        ("Runs to", ["2090-01-01"], "--column 'Runs to=expires'", "expires", "2090-01-01"),
    ],
)
def test_answer_is_required_once_and_survives_restore(cli, heading, cells, answer, key, expected_value):
    lines = [f"id,name,{heading}", *(f'{index},Member {index},"{cell}"' for index, cell in enumerate(cells))]
    options, environment = shlex.split(answer), {"HANDGATE_PASSPHRASE": "long-enough-phrase"}
    assert options[0] in run_import(cli, *lines, code=1).err
    run_import(cli, *lines, options=[*options, "--dry-run"])
    run_import(cli, *lines, "9,,", options=options, code=1)
    assert (cli.list_people(), read_profile_rows(cli)) == ({}, [])
    run_import(cli, *lines, options=options)
    assert cli.list_people()["0"][key] == expected_value
    cli("backup", cli.directory / "b.backup", **environment)
    restored_cli = create_site(cli.directory / "new")
    restored_cli("restore", cli.directory / "b.backup", "--yes", **environment)
    assert f"{len(cells)} unchanged" in run_import(restored_cli, *lines).out


def test_terminal_asks_each_question_once_with_samples(cli):
    path = write_csv(
        cli, "id,name,State,Plan,Expires,PIN", "1,Zoë,Unpaid,staff,01/02/2090,481509", encoding="cp1252"
    )
    replies = ["3", "12", "14", "2", "1", "y"]  # cp1252, active, unused, month-first, inactive
    prompts = cli.run_with_tty("people", "import", path, stdin="\n".join(replies)).err
    assert "Zoë (cp1252)" in prompts and "Samples: Unpaid" in prompts and "481509" not in prompts
    person = cli.list_people()["1"]
    assert (person["name"], person["suspended"], person["expires"]) == ("Zoë", True, "2090-01-02")
    assert "1 unchanged" in cli("people", "import", path).out


def test_profile_can_be_shown_changed_and_forgotten(cli):
    lines = ["id,name,Status", "1,A,Grace"]
    assert read_profile_rows(cli, "--status", "Grace=active") == [("status", "grace", "active")]
    run_import(cli, *lines)
    assert ("required", "status", "active") in read_profile_rows(cli, "--status", "grace=inactive")
    run_import(cli, *lines)
    assert cli.list_people()["1"]["suspended"]
    read_profile_rows(cli, "--forget", "GRACE")
    run_import(cli, *lines, code=1)
    assert read_profile_rows(cli, "--reset") == []
    assert "nothing for 'x'" in cli("people", "import-profile", "--forget", "x", code=1).err
    for option, value in [
        ("--status", "yes=active"),
        ("--status", "a=b"),
        ("--encoding", "base64"),
        ("--group", "a"),
    ]:
        cli("people", "import-profile", option, value, code=2)


def test_date_order_belongs_to_whole_file(cli):
    header = "id,name,starts,expires"
    assert "is month-first" in run_import(cli, header, "1,A,31/03/2020,03/31/2090", code=1).err
    run_import(cli, header, "1,A,31/03/2020,01/02/2090")
    run_import(cli, header, "1,A,01/03/2020,01/12/2090")
    result = run_import(cli, header, "1,A,03/31/2020,", "2,B,,12/01/2090", options=["--skip-invalid"])
    assert "but day-first was chosen" in result.err
    assert {key: row["expires"] for key, row in cli.list_people().items()} == {"1": "2090-12-01"}


def test_column_in_the_other_date_order_is_not_read_in_the_saved_one(cli):
    header = "id,name,starts,expires"
    run_import(cli, header, "1,A,31/03/2020,31/03/2090")
    rows = ["1,A,31/03/2020,12/01/2090", "2,B,30/03/2020,03/31/2090", "3,C,29/03/2020,03/30/2090"]
    run_import(cli, header, *rows, options=["--skip-invalid"])
    assert cli.list_people()["1"]["expires"] == "2090-03-31"


@pytest.mark.parametrize("cell", ["30-03-31", "45/03/2090", "13/00/2090", "31.03/2090"])
def test_invalid_date_settles_no_date_order(cli, cell):
    run_import(cli, "id,name,expires", f"1,A,{cell}", "2,B,01/02/2090", options=["--skip-invalid"])
    assert cli.list_people() == {}


@pytest.mark.parametrize("date_order", [None, "day-first", "month-first"])
def test_fast_date_patterns_agree_with_parser(date_order):
    def try_parse(parse_text):
        with suppress(InputError):
            return parse_text()

    parser, numbers = (
        DateTimeParser(datetime.now(UTC), UTC, "forward", date_order),
        ("0", "2", "12", "13", "31"),
    )
    for first, second, separators in product(numbers, numbers, ("//", "..", "--", "/.", "./")):
        for parts in ((first, second, "2090"), ("2090", first, second)):
            cell = parts[0] + separators[0] + parts[1] + separators[1] + parts[2]
            limit = try_parse(partial(DateColumns({"": [cell]}, parser).parse_limit, cell, True, False))
            time_range = try_parse(partial(parser.parse_end, cell))
            assert limit == (time_range and time_range.last), cell


@pytest.mark.parametrize(
    ("heading", "cell", "key", "expected_value"),
    [
        ("Expires (UTC)", "2090-05-01 00:00", "expires", "2090-05-01T00:00:00Z"),
        ("Expires", "2090-05-01 17:30:00-05:00", "expires", "2090-05-01T22:30:00Z"),
        ("Expires", "01/01/70", "expires", "1970-01-01"),
        ("Expires", "31-Dec-69", "expires", "1970-01-01"),
        ("Starts", "2090-05-01 1900", "starts", "2090-05-01T19:00:00Z"),
        ("Starts", "2099-12-31", "starts", "2099-12-31"),
    ],
)
def test_date_is_not_widened(cli, heading, cell, key, expected_value):
    options = ["--dates", "day-first", "--placeholder", "2099-12-31=no-limit"]
    run_import(cli, f"id,name,{heading}", f"1,A,{cell}", options=options)
    assert cli.list_people()["1"][key] == expected_value


def test_format_in_heading_gives_date_order(cli):
    lines = ["id,name,Expiry (MM/DD/YYYY)", "1,A,12/01/2090"]
    assert "but day-first was chosen" in run_import(cli, *lines, options=["--dates", "day-first"], code=1).err
    run_import(cli, *lines)
    assert cli.list_people()["1"]["expires"] == "2090-12-01"


def test_second_header_with_other_columns_stops_import(cli):
    lines = ["id,name,active,frozen", "1,A,yes,no", "id,name,frozen,active", "2,B,yes,no"]
    assert "line 3: a second header" in run_import(cli, *lines, options=["--skip-invalid"], code=1).err


def test_section_title_stops_import(cli):
    lines = ["name,id,expires", "A,1,2090-01-01", "Former members,,", "B,2,2090-01-01"]
    assert "line 3: the row has only a name" in run_import(cli, *lines, code=1).err
    assert not cli.list_people()


def test_rows_of_one_member_may_differ_in_leading_zeros(cli):
    run_import(cli, "id,name,status", "007,A,active")
    run_import(cli, "id,name,status", "7,A,banned", "007,A,active", "07,B,active")
    assert {key: row["suspended"] for key, row in cli.list_people().items()} == {"007": True, "07": False}


def test_card_base_belongs_to_whole_file(cli):
    header = "id,name,card"
    run_import(cli, header, "1,A,00123456", "2,B,00123457")
    assert "line 3: this card" in run_import(cli, header, "1,A,00123456", "2,B,0012345A", code=1).err
    run_import(cli, header, "3,C,00223456", "4,D,00ABCDEF", "5,E,00ABCDE0", options=["--skip-invalid"])
    assert list(cli.list_people()) == ["1", "2"]


def test_saved_encoding_is_used_and_never_garbles_utf8(cli):
    lines = ["id;name", "1;Üye Doğru"]
    path = write_csv(cli, *lines, encoding="cp1254")
    error = cli("people", "import", path, code=1).err
    assert "line 2: not utf-8 text" in error and "--encoding" in error
    cli("people", "import", path, "--encoding", "windows-1254")
    assert "1 unchanged" in cli("people", "import", path).out
    assert "saved encoding is cp1254" in run_import(cli, *lines, code=1).err
    assert cli.list_people()["1"]["name"] == "Üye Doğru"


@pytest.mark.parametrize(
    ("heading", "cell", "key"),
    [
        ("Expires", "2020-01-01", "expires"),
        ("Starts", "2090-01-01", "starts"),
        ("Method", "code+hand", "method"),
        ("Banned", "yes", "suspended"),
    ],
)
@pytest.mark.parametrize("blank", ["", "NULL"])
def test_blank_lifts_no_limit_until_chosen(cli, heading, cell, key, blank):
    header = f"id,name,group,{heading}"
    run_import(cli, header, f"1,A,staff,{cell}")

    def get_limit():
        [person] = cli("people", "show", "1", "--json").rows
        return (person | person["access"]).get(key)

    limit = get_limit()
    assert f"--blank {heading}=keep" in run_import(cli, header, f"1,A,staff,{blank}").err
    assert (
        "--blank"
        not in run_import(cli, header, f"1,A,staff,{blank}", options=["--blank", f"{heading}=keep"]).err
    )
    assert limit and get_limit() == limit
    run_import(cli, header, f"1,A,staff,{blank}", options=["--blank", f"{heading}=no-limit"])
    assert not get_limit()


def test_export_with_every_end_date_blank_gives_nobody_access_for_life(cli):
    run_sync(cli, *(f"{number},Member {number},members,2090-01-01," for number in range(5)))
    people, rows = cli.list_people(), [f"{number},Member {number},members,," for number in range(6)]
    assert "many members" in run_sync(cli, *rows, options=["--allow-mass-change"], code=1).err
    run_sync(cli, *rows, options=["--skip-invalid"])
    assert (
        "5 would have a limit lifted"
        in run_sync(cli, *rows, options=["--blank", "expires=no-limit"], code=1).err
    )
    assert cli.list_people() == people


def test_placeholder_date_gives_no_access_until_chosen(cli):
    lines = ["id,name,expires", "1,A,1970-01-01"]
    assert "--placeholder 1970-01-01=inactive" in run_import(cli, *lines).err
    assert list(cli.list_people("--expired")) == ["1"]
    run_import(cli, *lines, options=["--placeholder", "1970-01-01=no-limit"])
    assert cli.list_people()["1"]["expires"] is None


def test_missing_column_widens_no_access(cli):
    run_sync(cli, "1,A,Cancelled,2090-01-01", header="id,name,Status,Expires")
    for header in ("id,name,Notes,Expires", "id,name,Standing,Expires"):
        options = ["--ignore-other-columns", "--skip-invalid"]
        assert (
            "no column 'status'"
            in run_sync(cli, "1,A,Cancelled,2090-01-01", header=header, options=options, code=1).err
        )
    assert "line 3: the list has no column" in run_import(cli, "id,name", "1,A", "2,B", code=1).err
    run_import(cli, "id,name,card", "1,A,1:1")
    assert cli.list_people()["1"]["suspended"]
    run_sync(cli, "1,A,Cancelled,2090-01-01", header="id,name,Member status,Valid until")
    read_profile_rows(cli, "--forget", "Member status")
    run_sync(cli, "1,A,2090-01-01", header="id,name,Valid until")


@pytest.mark.parametrize("old_row", ["1,A,staff,{},", "1,A,,{},1:1"])
def test_old_row_is_not_revived_by_blank_end_date(cli, old_row):
    run_sync(cli, old_row.format("2020-01-01"), "1,A,,2090-01-01,")
    assert "--blank expires=keep" in run_sync(cli, old_row.format(""), "1,A,,2090-01-01,", code=1).err


def test_card_without_its_facility_code_is_invalid(cli):
    header = "id,name,facility code,card"
    run_import(cli, header, "1,A,12,3456")
    assert "facility code is blank" in run_import(cli, header, "1,A,,3456", code=1).err
    assert "no column 'facility code'" in run_import(cli, "id,name,card", "1,A,3456", code=1).err


# The headings and status words are those of each system's export. The people are made up.
@pytest.mark.parametrize(
    ("header", "row", "statuses", "answers", "expected_expiry"),
    [
        pytest.param(
            "User ID,First name,Last name,Organization,e-Mail,Phone,Group participation,Archived,Balance,"
            "Membership enabled,Membership level,Membership status,Member since,Renewal due,Notes",
            "{id},Member,{id},,a@example.org,,,No,0,Yes,members,{status},2020-05-01,2090-05-01,",
            ["Active", "Lapsed", "Pending - New", "Pending - Renewal"],
            "--column Archived=suspended --column 'Renewal due=expires'",
            "2090-05-01",
            id="Wild Apricot",
        ),
        pytest.param(
            "id,Customer ID,Customer Name,Customer Email,Plan,Status,Created (UTC),Start Date (UTC),"
            "Current Period Start (UTC),Current Period End (UTC),Cancel At Period End,Ended At (UTC)",
            "sub_{id},{id},Member {id},a@example.org,members,{status},2020-05-01 10:00,2020-05-01 10:00,"
            "2090-04-01 10:00,2090-05-01 10:00,false,",
            ["active", "canceled", "past_due", "unpaid"],
            "--column 'Customer ID=id' --column 'Current Period End (UTC)=expires'",
            "2090-05-01T10:00:00Z",
            id="Stripe",
        ),
        pytest.param(
            "First Name [Required],Last Name [Required],Email Address [Required],Org Unit Path [Required],"
            "Status [READ ONLY],Last Sign In [READ ONLY],Work Phone,Home Address,Employee ID,Department",
            "Member,{id},a@example.org,/,{status},Never logged in,,,{id},members",
            ["Active", "Suspended", "Archived"],
            "--column Department=groups",
            None,
            id="Google Workspace",
        ),
        pytest.param(
            "userPrincipalName,displayName,surname,mail,givenName,id,userType,jobTitle,department,"
            "accountEnabled,streetAddress,state,country,city,postalCode,telephoneNumber,mobilePhone",
            "a@example.org,Member {id},{id},a@example.org,Member,{id},Member,,members,{status},,,,,,,",
            ["True", "False"],
            "--column department=groups",
            None,
            id="Microsoft Entra ID",
        ),
        pytest.param(
            "Contact ID,Display Name,Membership Type,Member Since,Membership Start Date,"
            "Membership Expiration Date,Membership Status",
            "{id},Member {id},members,2020-05-01,2020-05-01,2090-05-01,{status}",
            ["Current", "Expired", "Cancelled", "Grace", "Pending", "Deceased"],
            "--column 'Contact ID=id'",
            "2090-05-01",
            id="CiviCRM",
        ),
    ],
)
def test_export_of_real_system_admits_only_current_member(
    cli, header, row, statuses, answers, expected_expiry
):
    config_path = cli.path / "config.toml"
    config_path.write_text(config_path.read_text().replace('"UTC"', '"America/New_York"'))
    rows = [row.format(id=index, status=status) for index, status in enumerate(statuses)]
    assert "--column" in run_sync(cli, *rows, header=header, code=1).err
    options = [*shlex.split(answers), "--ignore-other-columns", "--skip-invalid"]
    run_sync(cli, *rows, header=header, options=options)
    admitted_people = {key: row for key, row in cli.list_people().items() if not row["suspended"]}
    assert [(key, row["groups"], row["expires"]) for key, row in admitted_people.items()] == [
        ("0", ["members"], expected_expiry)
    ]
    assert "0 to add, 0 to change" in run_sync(cli, *rows, header=header, options=["--skip-invalid"]).out

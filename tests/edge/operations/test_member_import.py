"""Tests of member list import and `--sync`."""

from contextlib import nullcontext
from datetime import date, datetime

import openpyxl
import pytest

from edge.errors import HandgateError
from edge.operations import member_import
from edge.site import Site
from edge.store.roster.record_store import load_record
from tests.support.fault_injection import hold_write_lock, simulate_disk_full
from tests.support.member_lists import HEADER, create_site, plan_sync, run_import, run_sync, write_csv
from tests.support.site_cli import SiteCli
from tests.support.storage import execute_sql

ZOE_ROW = "007,Zoë Müller,members,2030-03-31,12:3456"
SAM_ROW = "8,Sam Lee,staff,,12:8"
SAME_NAME_ROW = "9,Sam Lee,staff,,"


@pytest.fixture
def cli(tmp_path):
    return create_site(tmp_path)


def assert_zoe_imported(cli):
    row = cli.list_people()["007"]
    assert (row["name"], row["groups"], row["expires"]) == ("Zoë Müller", ["members"], "2030-03-31")
    assert cli.find_credential_owner("0000789888") == ("Zoë Müller", "card")


@pytest.mark.parametrize(
    ("lines", "encoding", "options"),
    [
        ([HEADER, ",,,(yyyy-mm-dd),-", ZOE_ROW, ZOE_ROW, ",,,,", "Total,1",
          "Printed on 4 Jan 2030"], "utf-8-sig", []),
        (["Members", "", "Mitgliedsnr.;Vorname;Name;Gruppe;Gültig bis;Karte",
          "007;Zoë;Müller;Members;31.03.30;789888"], "cp1252", ["--encoding", "windows-1252"]),
        (["Member #\tSurname\tFirst name\tPlan\tEnd date\tFob",
          '="007"\tMüller\tZoë\tmembers\t3/31/2030 0:00\t000C0D80'], "utf-16",
         ["--encoding", "UTF-16", "--card-base", "16"]),
        (["ID,Member,Group,Expiry,Facility code,Card no.", "'007,Zoë Müller,members,47573,12,3456"], "utf-8",
         []),
    ],
)  # fmt: skip
def test_import_parses_csv_dialects_and_encodings(cli, lines, encoding, options):
    cli("people", "import", write_csv(cli, *lines, encoding=encoding), *options)
    assert_zoe_imported(cli)
    assert len(cli.list_people()) == 1


def test_xlsx_import_keeps_dates_and_leading_zeros(cli):
    workbook = openpyxl.Workbook()
    for row in (["Members"], [], HEADER.split(","), [7, "Zoë Müller", "members", date(2030, 3, 31), 789888]):
        workbook.active.append(row)
    workbook.active.append(["V1", "Visitor", "staff", datetime(2030, 3, 1, 17, 30)])
    workbook.active["A4"].number_format = "000"
    workbook.save(cli.directory / "members.xlsx")
    cli("people", "import", cli.directory / "members.xlsx")
    assert_zoe_imported(cli)
    assert cli.list_people()["V1"]["expires"] == "2030-03-01T17:30:00Z"


def test_name_with_footer_prefix_is_imported(cli):
    run_import(cli, "name", "Total Fitness", "Page Turner", "2 members")
    assert list(cli.list_people()) == ["Page Turner", "Total Fitness"]


def test_import_warns_when_card_alone_is_insufficient(tmp_path):
    assert "A card alone does not open" in run_import(SiteCli(tmp_path), "name,card", "A,1:1").err


def test_dry_run_lists_changes_and_unused_columns(cli):
    result = run_import(
        cli, HEADER + ",E-mail", ZOE_ROW + ",z@example.org", "8,Sam Lee,,,,", options=["--dry-run"]
    )
    assert "Zoë Müller (007): groups members; expires 2030-03-31" in result.out
    assert "not used: E-mail" in result.err and "1 of the new people are in no group" in result.err
    assert cli.list_people() == {}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("8,Sam Lee,staf,,", "line 3: there is no group called 'staf'"),
        ("8,Sam Lee,staff,friday,", "not a date with its day and year"),
        ("8,Sam Lee,staff,2030-03,", "not a date with its day and year"),
        ("8,Sam Lee,staff", "line 3: the row is cut short"),
        ("8,Sam Lee,staff,,,x", "line 3: 6 cells under 5 columns"),
        ("8,Sam Lee,staff,2030-02-30,", "cannot read"),
        ("8,Sam Lee,staff,,1.23457E+11", "rounded this card number"),
        ("1.23457E+11,Sam Lee,staff,,", "rounded the id"),
        ("8,Sam Lee,staff,,789888", "also on line 2"),
        ("007,Sam Lee,staff,,", "also on line 2, with another name"),
        ("8,,staff,,", "name is empty"),
        ("8,Sam Lee,staff,,5:5", "belongs to By Hand"),
    ],
)
def test_invalid_row_is_reported_and_aborts_import(cli, row, cause):
    cli("people", "add", "By Hand")
    cli("card", "add", "By Hand", stdin="5:5")
    before = cli.get_revision()
    assert cause in run_import(cli, HEADER, ZOE_ROW, row, code=1).err
    assert cli.get_revision() == before


def test_sync_suspends_and_resumes_only_imported_people(cli):
    cli("people", "add", "By Hand")
    run_sync(cli, ZOE_ROW, SAM_ROW, SAME_NAME_ROW)
    before = cli.get_revision()
    assert "3 unchanged" in run_sync(cli, ZOE_ROW.lstrip("0"), SAM_ROW, SAME_NAME_ROW).out
    assert cli.get_revision() == before
    run_import(cli, HEADER, ZOE_ROW)
    assert cli.list_people("--suspended") == {}
    run_sync(cli, ZOE_ROW, SAM_ROW)
    assert list(cli.list_people("--suspended")) == ["9"]
    run_sync(cli, ZOE_ROW, SAME_NAME_ROW)
    cli("people", "suspend", "8", "007")
    assert "suspended by hand" in run_sync(cli, ZOE_ROW, SAM_ROW, SAME_NAME_ROW).err
    assert set(cli.list_people("--suspended")) == {"8", "007"}


def test_status_column_suspends_and_resumes(cli):
    run_import(cli, "id,name,Status", "1,A,Active", "2,B,Cancelled")
    assert list(cli.list_people("--suspended")) == ["2"]
    assert "could mean active or inactive" in run_import(cli, "id,name,Status", "1,A,Pending", code=1).err
    run_import(cli, "id,name,Status", "2,B,active")
    assert cli.list_people("--suspended") == {}


def test_sync_keeps_lost_card_revoked_and_replacement_valid(cli):
    run_sync(cli, ZOE_ROW)
    cli("card", "set", "007", stdin="12:99")
    assert "card that was removed" in run_sync(cli, ZOE_ROW).err
    assert cli.find_credential_owner("789888") is None
    assert cli.find_credential_owner("0000786531") == ("Zoë Müller", "card")
    run_sync(cli, ZOE_ROW.replace("12:3456", "12:99"))
    run_sync(cli, ZOE_ROW.replace("12:3456", "12:100; 12:101"))
    assert (cli.find_credential_owner("0000786531"), cli.list_people()["007"]["cards"]) == (None, 2)


def test_sync_reassigns_cards_of_listed_and_unlisted_members(cli):
    run_sync(cli, ZOE_ROW, SAM_ROW, SAME_NAME_ROW)
    run_sync(cli, ZOE_ROW.replace("12:3456", "12:8"), SAME_NAME_ROW + "12:3456")
    assert cli.find_credential_owner("0000786440") == ("Zoë Müller", "card")
    assert cli.find_credential_owner("789888") == ("Sam Lee", "card")


def test_manually_added_person_matches_only_with_match_names(cli):
    cli("people", "add", "zoë müller")
    cli("people", "add", "Sam Lee")
    assert "--match-names" in run_import(cli, HEADER, ZOE_ROW, options=["--dry-run"]).err
    result = run_import(cli, HEADER, SAM_ROW, SAME_NAME_ROW, options=["--match-names"], code=1)
    assert "several people" in result.err
    run_import(cli, HEADER, ZOE_ROW, options=["--match-names"])
    assert_zoe_imported(cli)
    assert len(cli.list_people()) == 2


def test_stale_plan_is_rejected(cli):
    run_sync(cli, ZOE_ROW, SAM_ROW, SAME_NAME_ROW)
    run_sync(cli, ZOE_ROW, SAM_ROW)
    with Site(cli.path) as site:
        plan = plan_sync(site, HEADER, ZOE_ROW, SAM_ROW, SAME_NAME_ROW)
        assert [(step.action, step.member_id) for step in plan.steps] == [("resume", "9")]
        cli("people", "suspend", "9")
        with pytest.raises(HandgateError, match="changed meanwhile"):
            member_import.apply_plan(site, "test", plan)
    assert list(cli.list_people("--suspended")) == ["9"]


def test_restore_keeps_sync_state(cli):
    run_sync(cli, ZOE_ROW, SAM_ROW, SAME_NAME_ROW)
    run_sync(cli, ZOE_ROW, SAM_ROW)
    cli("card", "remove", "007")
    backup_path, environment = cli.directory / "b.backup", {"HANDGATE_PASSPHRASE": "long-enough-phrase"}
    cli("backup", backup_path, **environment)
    cli("restore", backup_path, "--yes", **environment)
    run_sync(cli, ZOE_ROW, SAME_NAME_ROW)
    assert (list(cli.list_people("--suspended")), cli.find_credential_owner("789888")) == (["8"], None)


def test_import_is_logged_exactly_once_after_log_failure(cli):
    trigger_sql = (
        "CREATE TRIGGER stop BEFORE INSERT ON events WHEN new.seq > 700 BEGIN SELECT raise(FAIL, 'no'); END"
    )
    execute_sql(cli.path / "audit.db", trigger_sql)
    rows = [f"{n},Member {n},members,," for n in range(1200)]
    assert "the change is made" in run_sync(cli, *rows, code=1).err
    execute_sql(cli.path / "audit.db", "DROP TRIGGER stop")
    with Site(cli.path) as site:
        added_ids = [event.person for event in site.audit.iter_events() if event.type == "person_added"]
        assert added_ids == site.roster.list_person_ids() and len(site.audit.get_names()) == 1200
    cli("audit", "verify")


@pytest.mark.parametrize(
    ("row", "heading"),
    [
        (["7", "Zoë", "=TODAY()+365"], "expires"),
        (["#N/A", "Zoë", None], "id"),
        (["7", "#REF!", None], "name"),
    ],
)
def test_formula_without_value_is_rejected_in_mapped_column(cli, row, heading):
    def import_workbook(*cells, **options):
        workbook = openpyxl.Workbook()
        for sheet_row in (["id", "name", "expires", "notes"], [*cells, "=1+1"], ["Total", "=COUNTA(B2:B2)"]):
            workbook.active.append(sheet_row)
        workbook.save(path := cli.directory / "members.xlsx")
        return cli("people", "import", path, **options)

    assert f"line 2: the formula under {heading}" in import_workbook(*row, code=1).err
    import_workbook("7", "Zoë", None)
    assert list(cli.list_people()) == ["7"]


def test_partially_converted_dates_are_rejected(cli):
    expiry_dates = ["2030-01-02", "2030-07-04", "2030-11-12", "31/03/2030", "13/04/2030", "25/12/2030"]
    rows = [f"{id},Member {id},{expiry}" for id, expiry in enumerate(expiry_dates)]
    assert "swapped day and month" in run_import(cli, "id,name,expires", *rows, code=1).err
    run_import(cli, "id,name,expires", *rows, "9,Typed by hand,2030-05-20")
    assert cli.list_people()["0"]["expires"] == "2030-01-02"


@pytest.mark.parametrize("fault", ["lock", "full disk"])
@pytest.mark.parametrize("extra_rows", [[], ["10,New Member,staff,,"]])
def test_sync_revokes_despite_lock_or_full_disk(cli, fault, extra_rows):
    run_sync(cli, ZOE_ROW, SAM_ROW, SAME_NAME_ROW)
    rows = ["007,Zoë Müller,members,2020-03-31,12:3456", "8,Sam Lee,staff,,", *extra_rows]
    with Site(cli.path) as site:
        plan = plan_sync(site, HEADER, *rows)
        fault_context = hold_write_lock(site.paths.roster) if fault == "lock" else simulate_disk_full(site)
        with fault_context, site.roster.db.busy_timeout(0.01):
            with pytest.raises(HandgateError, match="are in force") if extra_rows else nullcontext():
                member_import.apply_plan(site, "test", plan, allow_mass_change=True)
            with site.roster.effective_snapshot():
                person_ids = [step.person_id for step in plan.steps if step.person_id]
                zoe, sam, other_sam = site.roster.get_people(person_ids)[::-1]
    people = cli.list_people()
    assert (people["007"]["expires"], people["9"]["suspended"], len(people)) == ("2020-03-31", True, 3)
    assert zoe.access["expires"] == "2020-03-31"
    assert sam.suspended != other_sam.suspended
    assert sam.cards + other_sam.cards == ()
    run_sync(cli, *rows)
    assert len(cli.list_people()) == 3 + len(extra_rows)


@pytest.mark.parametrize(
    ("rows", "expected_groups", "expected_expiry"),
    [
        (
            ["Expired,staff,2019-01-01,2020-12-31", "Active,members,2021-01-01,2090-12-31"],
            ["members"],
            "2090-12-31",
        ),
        (["Active,staff,,2020-12-31", "Active,members,,"], ["members"], None),
        (["Cancelled,staff,,2095-12-31", "Active,members,,2090-12-31"], ["members"], "2090-12-31"),
        (["Active,members,,2090-12-31", "Active,members,2091-01-01,2091-12-31"], ["members"], "2091-12-31"),
        (["Active,members,,2090-12-31", "Active,members,2091-01-02,2091-12-31"], ["members"], "2090-12-31"),
        (["Active,members,,2090-12-31", "Active,staff,2091-01-01,2091-12-31"], ["members"], "2090-12-31"),
        (["Active,staff,,2089-12-31", "Active,members,,2090-12-31"], ["members", "staff"], "2089-12-31"),
        (["Banned,staff,,2020-12-31", "Active,members,,2090-12-31"], ["members"], "2090-12-31"),
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_several_rows_give_no_more_than_their_sum(cli, rows, expected_groups, expected_expiry, direction):
    run_import(cli, "id,name,status,group,starts,expires", *(f"1,A,{row}" for row in rows[::direction]))
    person = cli.list_people()["1"]
    assert (person["groups"], person["expires"], person["suspended"]) == (
        expected_groups,
        expected_expiry,
        False,
    )


def test_old_row_gives_no_card_and_ban_outranks_current_row(cli):
    rows = ["1,A,Expired,1:1", "1,A,Active,1:2", "1,A,Active,1:3", "2,B,Active,", "2,B,Banned,"]
    run_import(cli, "id,name,status,card", *rows)
    assert [bool(cli.find_credential_owner(f"00000{65536 + number}")) for number in (1, 2, 3)] == [
        False,
        True,
        True,
    ]
    assert list(cli.list_people("--suspended")) == ["2"]


def test_most_restrictive_column_wins(cli):
    header = "id,name,group,Status,Banned,Start date,Activation date,End date,Date left"
    rows = [
        "1,A,staff,Active,no,2020-01-01,2021-01-01,2090-01-01,",
        "2,B,staff,Active,no,2020-01-01,2089-01-01,2090-01-01,",
        "3,C,staff,Active,no,2020-01-01,,2090-01-01,2022-01-01",
        "4,D,staff,Active,yes,,,,",
        "5,E,staff,Lapsed,no,,,,",
    ]
    run_import(
        cli, header, *rows, options=["--column", "Activation date=starts", "--column", "Date left=expires"]
    )
    for member_id in "12345":
        cli("card", "add", member_id, stdin=f"1:{member_id}")
    reasons = [cli.get_decision_reason(member_id) for member_id in "12345"]
    assert reasons == ["allowed", "not_started", "expired", "suspended", "suspended"]


def test_every_problem_is_reported_at_once_with_its_line(cli):
    rows = [f"{number},Member {number},members,soon,,x" for number in range(30)]
    rows += ["30,A,gold,2030-02-30,1:1,x", "31,B,gold,,,x", "32,C,staff,,1:2,x", "33,D,staff,,1:2,x", "34,E"]
    lines = run_import(cli, f"{HEADER},Locker", *rows, code=1).err.splitlines()[:-1]
    assert [line.partition(":")[0] for line in lines] == [
        *("line 1", "line 32 and 1 more"),
        *(f"line {number}" for number in (*range(2, 33), 34, 35, 36)),
    ]


def test_card_is_previewed_as_the_list_writes_it(cli):
    assert "new card 0000789888" in run_import(cli, "name,card", "A,0000789888", options=["--dry-run"]).out


def test_import_without_sync_says_that_leavers_keep_access(cli):
    run_sync(cli, ZOE_ROW, SAM_ROW)
    assert "1 imported people are not in this list" in run_import(cli, HEADER, ZOE_ROW).err


@pytest.mark.parametrize("lost_files", ["", "roster.db*"])
def test_erased_member_stays_erased_until_added_by_hand(cli, lost_files):
    environment = {"HANDGATE_PASSPHRASE": "long-enough-phrase"}
    row = "M-90417,Zoë Müller,members,,12:3456"
    run_sync(cli, row, SAM_ROW)
    cli("backup", cli.directory / "b.backup", **environment)
    cli("people", "erase", "M-90417", "--yes")
    site_bytes = b"".join(path.read_bytes() for path in cli.path.rglob("*") if path.is_file())
    assert b"M-90417" not in site_bytes and "Müller".encode() not in site_bytes
    if lost_files:
        for path in cli.path.glob(lost_files):
            path.unlink()
        cli("restore", cli.directory / "b.backup", "--yes", **environment)
    run_sync(cli, SAM_ROW)
    for listed_row in (row, row.replace("Müller", "Lee"), row.replace("M-90417", ""), f"{row},too long"):
        result = run_sync(cli, listed_row, SAM_ROW)
        assert "line 2: this member was erased" in result.err and "Zoë" not in result.out + result.err
        assert list(cli.list_people()) == ["8"]
    run_sync(cli, "10,Zoë Müller,members,,", SAM_ROW)
    cli("people", "add", "Zoë Müller", "--id", "M-90417")
    run_sync(cli, row, "10,Zoë Müller,members,,", SAM_ROW)
    assert (len(cli.list_people()), cli.find_credential_owner("0000789888")) == (3, ("Zoë Müller", "card"))


def test_stored_hashes_of_erased_member_keep_their_form(cli):
    run_import(cli, "id,name", "007,Ann Lee")
    cli("people", "erase", "007", "--yes")
    with Site(cli.path) as site:
        record = load_record(site.roster.db, *site.roster.list_erased_ids())
        expected_hashes = [
            site.roster.vault.hash_code(text)[:20] for text in ("erased name ann lee", "erased id 7")
        ]
    assert record["erased"].value == expected_hashes


@pytest.mark.parametrize("fault", [nullcontext, hold_write_lock])
def test_erased_member_without_id_is_recognised_by_name(cli, fault):
    run_import(cli, "name", "Ann Lee", "Sam Lee")
    with fault(cli.path / "roster.db"):
        cli("people", "erase", "Ann Lee", "--yes", code=int(fault is hold_write_lock))
    run_import(cli, "id,name", "1,ANN LEE", "2,Sam Lee")
    run_import(cli, "name", "Ann Lee", "Sam Lee")
    assert list(cli.list_people()) == ["2"]

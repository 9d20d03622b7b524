"""The mass change guard, `--skip-invalid`, and the fault after a failed sync."""

import subprocess
import sys
from datetime import date, timedelta

import pytest

from edge.operations import member_import
from edge.operations.member_import.apply import MassChangeError
from edge.operations.run_marker import track_run
from edge.operations.site_faults import find_site_faults
from edge.site import Site
from tests.support.member_lists import HEADER, create_site, plan_sync, run_sync, write_csv

FULL_HEADER = "id,name,groups,starts,expires,method,status,card"
DEFAULT_CELLS = {
    "groups": "members",
    "starts": "2020-01-01",
    "expires": "2090-01-01",
    "method": "any",
    "status": "active",
}


@pytest.fixture
def cli(tmp_path):
    return create_site(tmp_path)


def build_rows(member_count, changed_count=0, facility=1, **changed_cells):
    """Return `member_count` rows, of which the first `changed_count` have `changed_cells` and `facility`."""
    return [
        ",".join([str(index), f"Member {index}", *cells.values(), f"{facility if is_changed else 1}:{index}"])
        for index in range(member_count)
        for is_changed in [index < changed_count]
        for cells in [DEFAULT_CELLS | changed_cells if is_changed else DEFAULT_CELLS]
    ]


def has_sync_fault(cli):
    with Site(cli.path) as site:
        return "member_sync" in find_site_faults(site)


@pytest.mark.parametrize(
    ("old_cells", "new_cells", "is_loss"),
    [
        ({}, {"expires": "2021-01-01"}, True),
        ({}, {"expires": str(date.today() + timedelta(2))}, True),
        ({}, {"starts": "2089-01-01"}, True),
        ({}, {"status": "lapsed"}, True),
        ({}, {"groups": ""}, True),
        ({}, {"groups": "back"}, True),
        ({}, {"groups": "nights"}, True),
        ({}, {"method": "code+hand"}, True),
        ({}, {"facility": 2}, True),
        ({}, {"expires": "never"}, False),
        ({}, {"expires": "2199-01-01"}, False),
        ({"expires": "2021-01-01"}, {}, False),
        ({"starts": "2089-01-01"}, {}, False),
        ({"status": "lapsed"}, {}, False),
        ({"groups": "nights"}, {}, False),
        ({"groups": "back"}, {"groups": "everywhere"}, False),
        ({"method": "hand"}, {}, False),
    ],
)
def test_change_to_over_a_tenth_of_members_needs_its_option(cli, old_cells, new_cells, is_loss):
    with Site(cli.path) as site, site.roster.change("test") as change:
        change.set_rule("schedule", "nights", {"windows": ["daily 22:00-06:00"]})
        change.set_rule("group", "nights", {"schedule": "nights"})
        change.set_rule("group", "back", {"doors": ["back"]})
    run_sync(cli, *build_rows(40, 5, **old_cells), header=FULL_HEADER)
    revision, rows = cli.get_revision(), build_rows(40, 5, **new_cells)
    error = run_sync(cli, *rows, header=FULL_HEADER, options=["--yes"], code=1).err
    assert f"of 40 members, {5 * is_loss} would lose access and {5 * (not is_loss)} would have" in error
    assert cli.get_revision() == revision
    run_sync(cli, *rows, header=FULL_HEADER, options=["--allow-mass-change"])
    assert cli.get_revision() > revision


@pytest.mark.parametrize(
    ("member_count", "changed_count", "cells"),
    [
        (40, 4, {"status": "lapsed"}),
        (2, 2, {"status": "lapsed"}),
        (40, 40, {"expires": "2091-01-01"}),
        (40, 40, {"groups": "staff"}),  # The two groups have the same doors and hours.
    ],
)
def test_ordinary_change_needs_no_option(cli, member_count, changed_count, cells):
    run_sync(cli, *build_rows(member_count), header=FULL_HEADER)
    assert (
        "Imported" in run_sync(cli, *build_rows(member_count, changed_count, **cells), header=FULL_HEADER).err
    )


def test_former_members_do_not_dilute_a_loss_and_operation_checks_guard(cli):
    rows = build_rows(100, 95, expires="2021-01-01")
    run_sync(cli, *rows, header=FULL_HEADER)
    with Site(cli.path) as site, pytest.raises(MassChangeError, match="5 would lose access"):
        member_import.apply_plan(site, "test", plan_sync(site, FULL_HEADER, *rows[:95]))


@pytest.mark.parametrize(
    "invalid_rows",
    [
        ["1,A,gold,2020-01-01,1:1"],
        ["1,A,members,soon,1:1"],
        ["1,A,members"],
        ["1"],
        ["1,A,members,2020-01-01,1:1,x"],
        ["1,,members,2020-01-01,1:1"],
        ["1.2E+11,A,members,2020-01-01,1:1"],
        ["1,A,members,2020-01-01,1:1", "1,A,gold,2090-01-01,"],
        ["1,A,members,2020-01-01,1:1", ",A,members,2090-01-01,"],
        ["1,A,members,2020-01-01,9:9", "5,E,members,,9:9"],
        ["1,A,members,2020-01-01,1:4", "5,E,members,,1:1"],
    ],
)
def test_skipped_row_leaves_person_unchanged_and_delays_no_lapse(cli, invalid_rows):
    run_sync(
        cli, *(f"{number},{name},members,2090-01-01,1:{number}" for number, name in enumerate("ABCD", 1))
    )
    people, rows = (
        cli.list_people(),
        [*invalid_rows, "2,B,members,2020-01-01,1:2", "4,D,members,2090-01-01,1:4"],
    )
    run_sync(cli, *rows, code=1)
    assert cli.list_people() == people
    assert "Skipped line" in run_sync(cli, *rows, options=["--skip-invalid"]).err
    people["2"]["expires"], people["3"]["suspended"] = "2020-01-01", True
    assert cli.list_people() == people and has_sync_fault(cli)


def test_file_cut_within_last_cell_gives_no_card(cli):
    run_sync(cli, "1,A,members,,0007654321")
    path = cli.directory / "members.csv"
    path.write_bytes(path.read_bytes()[:-3])
    assert "may be cut short" in cli("people", "import", path, code=1).err
    for _ in range(2):
        cli("people", "import", path, "--skip-invalid")
    assert cli.find_credential_owner("0007654321")


@pytest.mark.parametrize(
    ("header", "other_cells", "cut_cell"),
    [
        ("card", ["1:3456", "12:3457", "123:3458"], "12:34"),
        ("card,", ["0007654321,", "0007654322,", "0007654323,"], "00076543"),
        ("starts", ["1/3/2090", "21/3/2090", "21/12/2090"], "21/3/20"),
        ("method", [], "code"),
        ("group", [], "staff"),
    ],
)
def test_first_list_cut_within_last_cell_is_invalid(cli, header, other_cells, cut_cell):
    cli("group", "set", "staff weekdays")
    rows = [f"{index},Member {index},{cell}" for index, cell in enumerate([*other_cells, cut_cell])]
    path = write_csv(cli, f"id,name,{header}", *rows)
    cli("people", "import", path, "--dry-run")
    path.write_bytes(path.read_bytes().rstrip())
    assert "may be cut short" in cli("people", "import", path, code=1).err


def test_cut_is_still_suspected_after_a_harmless_one(cli):
    path = write_csv(cli, "id,name", "1,Ann Lee")
    cli("people", "import", path)
    for cut_length, exit_code in ((2, 0), (1, 1)):
        path.write_bytes(path.read_bytes()[:-cut_length])
        cli("people", "import", path, code=exit_code)
    assert cli.list_people()["1"]["name"] == "Ann Lee"


@pytest.mark.parametrize("ending", [b"2,B", b"2,B,active\n,,banned\n"])
def test_loss_of_barring_row_resumes_nobody(cli, ending):
    run_sync(cli, "1,A,active", "2,B,active", "1,A,banned", header="id,name,status")
    (path := cli.directory / "members.csv").write_bytes(b"id,name,status\n1,A,active\n" + ending)
    cli("people", "import", path, "--sync", "--skip-invalid")
    assert cli.list_people()["1"]["suspended"]


def test_reused_id_does_not_readmit_former_member(cli):
    run_sync(cli, "1,Ann Lee,members,2020-01-01,")
    with Site(cli.path) as site, site.roster.change("test") as change:
        change.set_code(*site.roster.list_person_ids(), "48150927")
    assert "belongs to Ann Lee" in run_sync(cli, "1,Sam Roe,members,2090-01-01,", code=1).err
    run_sync(cli, "1,Ann Roe,members,2090-01-01,")


@pytest.mark.parametrize("is_same_import", [True, False])
def test_card_given_to_another_member_is_a_warning(cli, is_same_import):
    run_sync(cli, "1,A,members,,1:1", "2,B,members,,")
    if not is_same_import:
        run_sync(cli, "1,A,members,,", "2,B,members,,")
        assert "removed from" not in run_sync(cli, "1,A,members,,1:1", options=["--dry-run"]).err
    assert (
        "line 3: B gets a card that was removed from A"
        in run_sync(cli, "1,A,members,,", "2,B,members,,1:1").err
    )


def test_failed_sync_is_fault_until_sync_succeeds(cli):
    run_sync(cli, "1,A,gold,,", options=["--dry-run"], code=1)
    cli.run_with_tty("people", "import", write_csv(cli, HEADER, "1,A,staff,,"), "--sync", stdin="n\n", code=1)
    assert not has_sync_fault(cli)
    cli("people", "import", cli.directory / "missing.csv", "--sync", code=1)
    run_sync(cli, "1,A,staff,,", options=["--dry-run"])
    cli("people", "import", cli.directory / "members.csv")
    with Site(cli.path) as site, pytest.raises(KeyboardInterrupt), track_run(site.paths.sync_marker):
        is_fault_during_retry = has_sync_fault(cli)
        raise KeyboardInterrupt
    assert is_fault_during_retry and has_sync_fault(cli)
    assert "1 unchanged" in run_sync(cli, "1,A,staff,,").out
    assert not has_sync_fault(cli)


def test_running_sync_is_no_fault_but_killed_sync_is(cli):
    command = [sys.executable, "-m", "edge", "--data", cli.path, "people", "import", "/dev/stdin", "--sync"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        process.stdin.write(b"\n" * 1_000_000)  # More than a pipe holds, so the sync has begun.
        is_fault_while_running = has_sync_fault(cli)
        process.kill()
    assert not is_fault_while_running and has_sync_fault(cli)

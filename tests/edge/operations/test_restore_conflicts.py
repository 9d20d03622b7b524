"""Restores that are repeated, or whose sources disagree or lack a value."""

import shutil

import pytest

from edge.operations.backup import archive
from edge.site import Site
from tests.support.audit_server import run_audit_server
from tests.support.site_cli import SiteCli
from tests.support.storage import enrol_people, execute_sql

PASSPHRASE, PIN, CARD = "a long passphrase", "48150926", "0007654321"


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "COST", 4)
    monkeypatch.setenv("HANDGATE_PASSPHRASE", PASSPHRASE)
    return SiteCli(tmp_path, "staff")


@pytest.fixture
def backup_path(tmp_path):
    return tmp_path / "site.backup"


def delete_database(cli, file_name):
    for path in cli.path.glob(f"{file_name}*") if file_name else ():
        path.unlink()


def test_repeated_restore_keeps_member_added_after_backup(cli, backup_path):
    cli("backup", backup_path)
    cli("people", "add", "Member A")
    cli("people", "set-id", "Member A", "M1")
    cli("access", "Member A", "--group", "staff")
    cli("code", "set", "Member A", stdin=PIN)
    expected_people = cli.list_people()
    for _ in range(3):
        cli("restore", backup_path, "--yes")
        assert cli.list_people() == expected_people
        assert cli.find_credential_owner(PIN)[0] == "Member A"
    cli("audit", "verify")


@pytest.mark.parametrize("backup_index", [0, 1, 2], ids=["no_person", "no_card", "card"])
def test_import_after_restore_does_not_assign_removed_card(cli, backup_path, tmp_path, backup_index):
    """`backup_index` is the number of imports before the backup."""
    list_path = tmp_path / "members.csv"
    for index, card in enumerate(["", CARD, CARD]):
        if index == backup_index:
            cli("backup", backup_path)
        list_path.write_text(f"ID,Name,Group,Card\n1,Member A,staff,{card}\n")
        cli("people", "import", list_path, "--yes")
    assert cli.find_credential_owner(CARD)
    cli("card", "remove", "1")
    delete_database(cli, "roster.db")
    cli("restore", backup_path, "--yes")
    result = cli("people", "import", list_path, "--yes")
    assert cli.find_credential_owner(CARD) is None
    assert "handgate card add" in result.out + result.err
    cli("card", "add", "1", stdin=CARD)
    assert cli.find_credential_owner(CARD)[0] == "Member A"


@pytest.mark.parametrize("lost_file", [None, "audit.db", "roster.db"])
def test_reassigned_card_and_member_id_are_recovered_or_reported_lost(cli, backup_path, lost_file):
    cli("people", "add", "Member A", "--id", "M1")
    cli("card", "add", "Member A", stdin=CARD)
    cli("people", "add", "Member B")
    cli("backup", backup_path)
    cli("card", "remove", "Member A")
    cli("people", "set-id", "Member A", "M2")
    cli("card", "add", "Member B", stdin=CARD)
    cli("people", "set-id", "Member B", "M1")
    delete_database(cli, lost_file)
    output = cli("restore", backup_path, "--yes").out
    names_by_id = {key: row["name"] for key, row in cli.list_people().items()}
    if lost_file == "roster.db":  # The log has neither card numbers nor member ids.
        assert cli.find_credential_owner(CARD) is None and "M1" not in names_by_id
        assert "Member A: set their member id again" in output
        assert "Member B: add their card again, set their member id again" in output
    else:
        assert cli.find_credential_owner(CARD)[0] == "Member B"
        assert names_by_id == {"M1": "Member B", "M2": "Member A"}


@pytest.mark.parametrize("names", [("Member A", "Member B"), ("Member B", "Member A")])
def test_card_and_member_id_given_to_two_people_belong_to_later_holder(cli, tmp_path, names):
    """A replacement device assigns them again, and then merges a backup that has the first assignment."""
    first_name, second_name = names
    for name in sorted(names):
        cli("people", "add", name)
    cli("backup", tmp_path / "older")
    cli("card", "add", first_name, stdin=CARD)
    cli("people", "set-id", first_name, "M1")
    cli("backup", tmp_path / "newer")
    shutil.rmtree(cli.path)
    cli("restore", tmp_path / "older", "--yes")
    cli("card", "add", second_name, stdin=CARD)
    cli("people", "set-id", second_name, "M1")
    for _ in range(2):
        cli("restore", tmp_path / "newer", "--yes")
        assert cli.find_credential_owner(CARD)[0] == cli.list_people()["M1"]["name"] == second_name
    cli("card", "remove", second_name)
    cli("people", "set-id", second_name, "M2")
    cli("restore", tmp_path / "newer", "--yes")
    assert cli.find_credential_owner(CARD) is None
    assert cli.list_people().keys() == {"M2", first_name}


def test_audit_archive_recovers_rename_but_does_not_undo_later_rename(cli, backup_path, tmp_path):
    cli("people", "add", "Old Name", "--id", "M1", "--group", "staff")
    cli("code", "set", "M1", stdin=PIN)
    with run_audit_server(cli.path) as server:
        cli("backup", backup_path)
        cli("people", "rename", "M1", "New Name")
        cli("access", "M1", "--expires", "2090-01-01")
        server.pull(tmp_path / "auditor.db")
    expected_row = cli.list_people()["M1"]
    shutil.rmtree(cli.path)
    cli("restore", backup_path, "--yes", "--erasures-from", tmp_path / "auditor.db")
    assert cli.list_people() == {"M1": expected_row}
    assert cli.find_credential_owner(PIN)[0] == "New Name"
    cli("people", "rename", "M1", "Third Name")
    cli("restore", backup_path, "--yes", "--erasures-from", tmp_path / "auditor.db")
    assert cli.list_people()["M1"]["name"] == "Third Name"


@pytest.mark.parametrize(
    ("old_text", "new_text"), [("2091", "2099"), ('"expires"', '"expires')], ids=["value", "syntax"]
)
def test_corrupt_record_and_mirror_change_no_right(cli, backup_path, tmp_path, old_text, new_text):
    with Site(cli.path) as site:
        (person_id,) = enrol_people(site, "Hand A")
    cli("access", "Hand A", "--group", "staff", "--expires", "2091-03-31")
    cli("code", "set", "Hand A", stdin=PIN)
    cli("card", "add", "Hand A", stdin=CARD)
    cli("backup", backup_path)
    cli("card", "remove", "Hand A")
    cli("people", "suspend", "Hand A")
    expected_people, roster_path = cli.list_people(), cli.path / "roster.db"
    execute_sql(roster_path, "UPDATE records SET body = replace(body, ?, ?)", [old_text, new_text])
    statement = "UPDATE spares SET copy = copy || ' ' WHERE key GLOB 'records*' AND instr(key, ?) RETURNING 1"
    assert execute_sql(roster_path, statement, [person_id])
    assert cli.list_people() == expected_people
    assert [row["reason"] for row in cli("audit", "list", "--type", "row_mended", "--json").rows] == [
        "records"
    ]
    cli("backup", tmp_path / "later")
    for path in (backup_path, tmp_path / "later"):
        cli("restore", path, "--yes")
        assert cli.list_people() == expected_people
        assert cli.find_credential_owner(PIN) and not cli.find_credential_owner(CARD)

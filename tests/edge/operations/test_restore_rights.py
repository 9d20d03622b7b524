"""Tests that a restore reapplies and reports the changes to access rights made after the backup.

A change is recoverable if any surviving data source, such as the log or the roster, records it.
"""

import shutil
import subprocess

import pytest

from edge.domain.events import CREDENTIAL_ADDED_TYPES
from edge.operations import people
from edge.operations.backup import archive
from edge.site import Site
from edge.store.roster.rules import OPEN_HOURS, is_in_lockdown
from edge.transport.audit.certificate import create_certificate
from tests.support.audit_server import run_audit_server
from tests.support.fault_injection import discard_wal
from tests.support.storage import (
    FakeClock,
    enrol_people,
    execute_sql,
    find_files_containing,
    make_site,
    make_template,
    run_cli,
)
from tests.upgrade.test_format_1 import ARCHIVE, PASSPHRASE

OLD_PIN, NEW_PIN = "73920418", "50617283"


@pytest.fixture(autouse=True)
def low_scrypt_cost(monkeypatch):
    monkeypatch.setattr(archive, "COST", 4)
    monkeypatch.setenv("HANDGATE_PASSPHRASE", "a long passphrase")


@pytest.fixture
def site_path(tmp_path):
    return make_site(tmp_path / "site", "Hand A", "Hand B", "Hand C", "Hand D")


def read_rights(site_path):
    with Site(site_path) as site:
        rights_by_name = {
            person.name: (person.suspended, person.access, person.factors)
            for person in site.roster.list_people()
        }
        return rights_by_name, site.roster.list_all_rules()


def corrupt_file(path):
    path.write_bytes(b"rubbish" * 999)


@pytest.mark.parametrize("intact_source", ["all", "log", "roster", "auditor"])
def test_any_single_source_recovers_all_rights_changes(site_path, tmp_path, intact_source):
    backup_path, archive_path = tmp_path / "backup", tmp_path / "doors.db"
    run_cli(site_path, "code", "set", "Hand A", stdin=OLD_PIN)
    run_cli(site_path, "card", "add", "Hand A", stdin="12:3456")
    run_cli(site_path, "schedule", "set", "open", "daily 06:00-22:00")
    run_cli(site_path, "group", "set", "staff")
    run_cli(site_path, "access", "Hand C", "--expires", "2020-01-01")
    run_cli(site_path, "people", "suspend", "Hand C")
    with run_audit_server(site_path) as door:
        run_cli(site_path, "backup", backup_path)
        for command in (
            ["code", "remove", "Hand A"],
            ["card", "remove", "Hand A"],
            ["people", "remove-hand", "Hand A", "right"],
            ["access", "Hand B", "--group", "staff", "--expires", "2020-01-01"],
            ["people", "suspend", "Hand B"],
            ["access", "Hand C", "--expires", "2040-01-01"],
            ["people", "resume", "Hand C"],
            ["people", "erase", "Hand D", "--yes"],
            ["schedule", "set", "open", "mon 09:00-10:00"],
            ["group", "set", "staff", "--schedule", "open"],
            ["lockdown", "on"],
        ):
            run_cli(site_path, *command)
        door.pull(archive_path)
    before, options = read_rights(site_path), []
    if intact_source == "log":
        corrupt_file(site_path / "roster.db")
    elif intact_source == "roster":
        (site_path / "audit.db").unlink()
    elif intact_source == "auditor":
        shutil.rmtree(site_path)
        options = ["--erasures-from", archive_path]
    output = run_cli(site_path, "restore", backup_path, "--yes", *options).out
    assert read_rights(site_path) == before and not find_files_containing(site_path, "Hand D")
    for phrase in ("Hand A: ", "code removed", "hand removed", "resumed", "group staff: set", "lockdown: on"):
        assert phrase in output
    assert "Could not" not in output
    corrupt_file(site_path / "roster.db")  # The log alone must now contain every recovered change.
    run_cli(site_path, "restore", backup_path, "--yes")
    assert read_rights(site_path) == before


def test_restore_logs_changes_found_only_in_roster(site_path, tmp_path):
    """Restore a backup that equals the final roster, so that comparing the two rosters finds no change."""
    run_cli(site_path, "schedule", "set", "open", "daily 06:00-22:00")
    run_cli(site_path, "people", "suspend", "Hand B")
    run_cli(site_path, "access", "Hand C", "--expires", "2020-01-01")
    run_cli(site_path, "lockdown", "on")
    run_cli(site_path, "backup", first_backup := tmp_path / "first")
    before = read_rights(site_path)
    run_cli(site_path, "code", "set", "Hand A", stdin=OLD_PIN)
    run_cli(site_path, "card", "add", "Hand A", stdin="12:3456")
    with Site(site_path) as site, site.roster.change("test") as change:
        hand_id = change.add_hand(site.roster.get_person_by_name("Hand A").id, make_template("other"), 1)
    run_cli(site_path, "people", "resume", "Hand B")
    run_cli(site_path, "access", "Hand C", "--expires", "2090-01-01")
    run_cli(site_path, "schedule", "set", "open", "daily 00:00-24:00")
    run_cli(site_path, "lockdown", "off")
    with Site(site_path) as site, site.roster.change("test") as change:
        change.set_rule(*OPEN_HOURS, {"schedule": "open", "unattended": True})
    run_cli(site_path, "backup", second_backup := tmp_path / "second")
    with Site(site_path) as site, site.roster.change("test") as change:
        change.remove_rule(*OPEN_HOURS)
    for command in (
        ["code", "remove", "Hand A"],
        ["card", "remove", "Hand A"],
        ["people", "remove-hand", "Hand A", hand_id],
        ["people", "suspend", "Hand B"],
        ["access", "Hand C", "--expires", "2020-01-01"],
        ["schedule", "set", "open", "daily 06:00-22:00"],
        ["lockdown", "on"],
    ):
        run_cli(site_path, *command)
    (site_path / "audit.db").unlink()
    run_cli(site_path, "restore", first_backup, "--yes")
    corrupt_file(site_path / "roster.db")
    output = run_cli(site_path, "restore", second_backup, "--yes").out
    assert read_rights(site_path) == before
    assert all(f"{kind} removed" in output for kind in CREDENTIAL_ADDED_TYPES) and "Could not" not in output
    with Site(site_path) as site:
        hands = site.roster.get_person_hands(site.roster.get_person_by_name("Hand A").id)
        assert [hand.template for hand in hands] == [make_template("Hand A")]


def test_restore_logs_changes_found_only_in_backup(site_path, tmp_path):
    run_cli(site_path, "code", "set", "Hand A", stdin=OLD_PIN)
    run_cli(site_path, "backup", first_backup := tmp_path / "first")
    run_cli(site_path, "code", "remove", "Hand A")
    run_cli(site_path, "backup", second_backup := tmp_path / "second")
    (site_path / "audit.db").unlink()
    for backup_path in (first_backup, second_backup, first_backup):
        corrupt_file(site_path / "roster.db")
        run_cli(site_path, "restore", backup_path, "--yes")
    assert read_rights(site_path)[0]["Hand A"][2] == {"hand"}


def test_restore_of_corrupt_roster_keeps_latest_lockdown_state(site_path, tmp_path):
    run_cli(site_path, "lockdown", "on")
    run_cli(site_path, "backup", backup_path := tmp_path / "backup")
    run_cli(site_path, "lockdown", "off")
    for is_locked_down in (False, True):
        corrupt_file(site_path / "roster.db")
        if is_locked_down:
            run_cli(site_path, "lockdown", "on")
        run_cli(site_path, "restore", backup_path, "--yes")
        with Site(site_path) as site:
            assert is_in_lockdown(site.roster) == is_locked_down


@pytest.mark.parametrize("roster_survives", [True, False])
def test_later_credentials_are_merged_or_reported_lost(site_path, tmp_path, roster_survives):
    run_cli(site_path, "code", "set", "Hand A", stdin=OLD_PIN)
    run_cli(site_path, "backup", backup_path := tmp_path / "backup")
    run_cli(site_path, "code", "set", "Hand A", stdin=NEW_PIN)
    with Site(site_path) as site:
        enrol_people(site, "Hand E")
    run_cli(site_path, "access", "Hand E", "--expires", "2040-01-01")
    if not roster_survives:
        corrupt_file(site_path / "roster.db")
    output = run_cli(site_path, "restore", backup_path, "--yes").out
    lines = output.partition("Could not be reapplied:")[2].split("\n")
    with Site(site_path) as site:
        new_person = site.roster.get_person_by_name("Hand E")
        assert new_person.access["expires"] == "2040-01-01" and not site.roster.find_code_owner(OLD_PIN)
        assert bool(new_person.hands) == bool(site.roster.find_code_owner(NEW_PIN)) == roster_survives
    expected = [
        "Hand A: set their code again",
        "Hand E: enrol their hand again, their latest consent is lost",
    ]
    assert [line.strip() for line in lines if line] == ([] if roster_survives else expected)


def test_change_order_is_independent_of_clock(site_path, tmp_path):
    with Site(site_path, clock := FakeClock()) as site:
        id_a, id_b = (site.roster.get_person_by_name(name).id for name in ("Hand A", "Hand B"))
        run_cli(site_path, "backup", backup_path := tmp_path / "backup")
        for suspended_id, resumed_id in ((id_a, id_b), (id_b, id_a)):
            people.set_suspended(site, "test", [suspended_id], True)
            people.set_suspended(site, "test", [resumed_id], False)
            clock.advance(days=-400)
    corrupt_file(site_path / "roster.db")
    run_cli(site_path, "restore", backup_path, "--yes")
    with Site(site_path) as site:
        assert site.roster.list_suspended_ids() == [id_b]


def test_restore_keeps_changes_made_after_log_truncation(site_path, tmp_path):
    old_content = (site_path / "audit.db").read_bytes()
    for _ in range(5):
        run_cli(site_path, "people", "resume", "Hand A")
    run_cli(site_path, "backup", backup_path := tmp_path / "backup")
    discard_wal(site_path / "audit.db", old_content)
    run_cli(site_path, "people", "suspend", "Hand A")
    corrupt_file(site_path / "roster.db")
    run_cli(site_path, "restore", backup_path, "--yes")
    assert read_rights(site_path)[0]["Hand A"][0]


@pytest.mark.parametrize("roster_survives", [True, False])
def test_corrupt_event_grants_no_access(site_path, tmp_path, roster_survives):
    run_cli(site_path, "access", "Hand A", "--expires", "2020-01-01")
    run_cli(site_path, "backup", backup_path := tmp_path / "backup")
    run_cli(site_path, "access", "Hand A", "--expires", "2021-01-01")
    execute_sql(site_path / "audit.db", "UPDATE events SET detail = replace(detail, '2021', '2061')")
    if not roster_survives:
        corrupt_file(site_path / "roster.db")
    output = run_cli(site_path, "restore", backup_path, "--yes").out
    expected_expiry = "2021-01-01" if roster_survives else "2020-01-01"
    assert read_rights(site_path)[0]["Hand A"][1]["expires"] == expected_expiry
    assert ("is corrupt" in output) != roster_survives


def test_restore_recovers_last_used_from_log(site_path, tmp_path):
    run_cli(site_path, "backup", backup_path := tmp_path / "backup")
    with Site(site_path, clock := FakeClock()) as site:
        clock.advance(days=1000)
        site.audit.append("granted", person=site.roster.get_person_by_name("Hand A").id)
    corrupt_file(site_path / "roster.db")
    run_cli(site_path, "restore", backup_path, "--yes")
    rows = execute_sql(site_path / "roster.db", "SELECT name FROM people WHERE idle_since = last_used")
    assert rows == [("Hand A",)]


def test_audit_archive_keeps_name_of_person_missing_from_backup(site_path, tmp_path):
    backup_path, archive_path, new_path = tmp_path / "backup", tmp_path / "doors.db", tmp_path / "new"
    with run_audit_server(site_path) as door:
        run_cli(site_path, "backup", backup_path)
        with Site(site_path) as site:
            [new_person_id] = enrol_people(site, "Hand E")
        door.pull(archive_path)
    run_cli(new_path, "restore", backup_path)
    with run_audit_server(new_path) as door:
        for _ in range(2):
            door.pull(archive_path)
            rows = execute_sql(
                archive_path, "SELECT DISTINCT name FROM log WHERE person = ?", [new_person_id]
            )
            assert rows == [("Hand E",)]
        run_cli(new_path, "people", "erase", "--lost", new_person_id)
        door.pull(archive_path)
    assert not find_files_containing(archive_path, "Hand E")


@pytest.mark.parametrize("location", ["broker.pem", "outside"])
def test_restore_on_replacement_writes_broker_certificate(site_path, tmp_path, location):
    certificate = tmp_path / "ca.pem" if location == "outside" else site_path / location
    create_certificate(certificate, "broker.lan")
    with Site(site_path) as site:
        site.change_settings({"mqtt.ca_file": str(certificate) if location == "outside" else location})
    run_cli(site_path, "backup", tmp_path / "backup")
    content = certificate.read_bytes()
    certificate.unlink()
    run_cli(tmp_path / "new", "restore", tmp_path / "backup")
    with Site(tmp_path / "new") as site:
        assert (site.path / site.config.mqtt.ca_file).read_bytes() == content


def test_rights_snapshot_omits_credentials_replaced_by_version_0_1(tmp_path):
    """Cover version 0.1 data, where a new code or card reused the old id and no removal was logged."""
    subprocess.run(["tar", "-xf", ARCHIVE, "-C", tmp_path, "--no-same-owner"], check=True)
    site_path, later_backup = tmp_path / "site", tmp_path / "later"
    ids = dict(execute_sql(site_path / "roster.db", "SELECT name, id FROM people"))
    id_a, id_b = ids["Hand A"], ids["Händ B"]
    with Site(site_path) as site:  # Append to the log before the roster is first opened and migrated.
        site._log.append("card_set", person=id_a)
        site._log.append("code_set", person=id_b, detail={"duress": False})
    run_cli(site_path, "backup", later_backup)
    (site_path / "audit.db").unlink()
    run_cli(site_path, "restore", later_backup, "--yes")
    with Site(site_path) as site:
        assert site.roster.get_person(id_a).cards and len(site.roster.get_person(id_b).codes) == 2
    corrupt_file(site_path / "roster.db")
    run_cli(site_path, "restore", tmp_path / "front.backup", "--yes", **PASSPHRASE)
    with Site(site_path) as site:
        assert not site.roster.get_person(id_a).cards
        assert [bool(site.roster.find_code_owner(code)) for code in ("48151623", "48151624")] == [False, True]

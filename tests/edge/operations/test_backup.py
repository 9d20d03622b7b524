import shutil

import pytest

from edge.operations.backup import archive
from edge.operations.backup.restore import restore_backup
from edge.site import Site
from edge.store.log.verify import verify_log
from tests.support.audit_server import run_audit_server
from tests.support.crash_injection import iter_crash_states
from tests.support.storage import (
    enrol_people,
    execute_sql,
    find_files_containing,
    list_event_types,
    log_denials,
    make_site,
    make_template,
    run_cli,
)

PASSPHRASE = "correct hörse battery"
NAMES = ["Hand A", "Hand B", "李雷"]


@pytest.fixture(autouse=True)
def low_scrypt_cost(monkeypatch):
    monkeypatch.setattr(archive, "COST", 4)
    monkeypatch.setenv("HANDGATE_PASSPHRASE", PASSPHRASE)


@pytest.fixture
def site_path(tmp_path):
    with Site(make_site(tmp_path / "site", *NAMES, event_count=5)) as site:
        site.change_settings({"door.unlock_seconds": 2.0})
        with site.roster.change("test") as change:
            change.set_code(site.roster.get_person_by_name("Hand B").id, "123456")
            change.set_rule("group", "staff", {"doors": ["front"]})
    return site.path


@pytest.fixture
def backup_path(site_path, tmp_path):
    with Site(site_path) as daemon:
        _ = daemon.audit
        run_cli(site_path, "backup", tmp_path / "backup")
    return tmp_path / "backup"


def read_site_state(site_path):
    with Site(site_path) as site:
        key = site.audit.signing_context.signer.public_key
        verify_log(site.audit, key)
        people = site.roster.list_people()
        assert site.audit.get_names() == {person.id: person.name for person in people}
        code = site.roster.find_code_owner("123456")
        return people, sorted(site.roster.iter_hands()), site.roster.list_all_rules(), code, site.config, key


def list_names(site_path):
    return [person.name for person in read_site_state(site_path)[0]]


@pytest.mark.parametrize("is_installed", [False, True])
def test_restore_on_replacement_reproduces_site(site_path, backup_path, tmp_path, is_installed):
    new_path = make_site(tmp_path / "new") if is_installed else tmp_path / "new"
    assert "--erasures-from" in run_cli(new_path, "restore", backup_path).err
    assert read_site_state(new_path) == read_site_state(site_path)
    assert len(list(new_path.glob("keys/*.key"))) == 2
    assert len(list(new_path.glob("audit-replaced-*"))) == is_installed
    with Site(new_path) as restored_site, Site(site_path) as old_site:
        *earlier_events, restore_event = restored_site.audit.iter_events()
        assert earlier_events == list(old_site.audit.iter_events())
        assert restore_event.type == "restored" and restore_event.stretch != earlier_events[-1].stretch


def test_backup_file_is_encrypted_and_private(backup_path):
    assert not any(
        secret in backup_path.read_bytes() for secret in (b"Hand A", b"unlock", make_template("Hand A")[:12])
    )
    assert backup_path.stat().st_mode & 0o777 == 0o600


def test_same_site_restore_keeps_log_erasures_and_suspensions(site_path, backup_path):
    run_cli(site_path, "people", "erase", "Hand A", "--yes")
    run_cli(site_path, "people", "suspend", "Hand B")
    with Site(site_path) as site:
        enrol_people(site, "Hand Later")
        events = list(site.audit.iter_events())
    run_cli(site_path, "restore", backup_path, stdin="n\n", code=1)
    assert "1 were erased and 1 suspended" in run_cli(site_path, "restore", backup_path, "--yes").out
    assert [(person.name, person.suspended) for person in read_site_state(site_path)[0]] == [
        ("Hand B", True),
        ("Hand Later", False),
        ("李雷", False),
    ]
    assert find_files_containing(site_path, "Hand A") == []
    with Site(site_path) as site:
        assert list(site.audit.iter_events())[: len(events)] == events
        assert list_event_types(site)[len(events) :] == ["restored"]


@pytest.mark.parametrize("lost_file", ["roster.db", "audit.db", "config.toml", "keys"])
def test_restore_after_file_loss_omits_erased_people(site_path, backup_path, lost_file):
    run_cli(site_path, "people", "erase", "Hand A", "--yes")
    if lost_file == "keys":
        shutil.rmtree(site_path / lost_file)
    else:
        (site_path / lost_file).write_bytes(b"rubbish" * 999)
    if lost_file == "audit.db":
        assert "move" in run_cli(site_path, "restore", backup_path, "--yes", code=1).err
        (site_path / lost_file).unlink()
    run_cli(site_path, "restore", backup_path, "--yes")
    assert list_names(site_path) == NAMES[1:]


def test_restore_without_log_keeps_site_identity_and_settings(site_path, backup_path, tmp_path):
    with Site(site_path) as site:
        site.change_settings({"door.unlock_seconds": 3.0})
    (site_path / "audit.db").unlink()
    assert "is back" not in run_cli(site_path, "restore", backup_path, "--yes").err
    assert read_site_state(site_path)[4].door.unlock_seconds == 3.0
    assert len(list(site_path.glob("keys/door-*"))) == 1
    details = execute_sql(site_path / "audit.db", "SELECT detail FROM events WHERE type = 'settings_changed'")
    assert details[-1] == ('{"door.unlock_seconds": 3.0}',)

    other_path = make_site(tmp_path / "other", "Hand Z")
    (other_path / "audit.db").unlink()
    assert "another site" in run_cli(other_path, "restore", backup_path, "--yes", code=1).err


def test_tampered_log_fails_verification_after_restore(site_path, tmp_path):
    execute_sql(site_path / "audit.db", "UPDATE events SET reason = x'ff00' WHERE seq = 3")
    run_cli(site_path, "backup", tmp_path / "backup")
    run_cli(tmp_path / "new", "restore", tmp_path / "backup")
    assert "event 3 was edited" in run_cli(tmp_path / "new", "audit", "verify", code=1).err


def test_backup_with_oversized_part_fails_and_keeps_old_file(site_path, backup_path, monkeypatch):
    old_content = backup_path.read_bytes()
    monkeypatch.setattr(archive, "MAX_PART_BYTES", 1000)
    assert "too large" in run_cli(site_path, "backup", backup_path, code=1).err
    assert backup_path.read_bytes() == old_content


def test_audit_archive_supplies_erasures_and_keeps_both_segments(site_path, tmp_path):
    backup_path, archive_path, new_path = tmp_path / "backup", tmp_path / "doors.db", tmp_path / "new"
    with run_audit_server(site_path) as door:
        run_cli(site_path, "backup", backup_path)
        run_cli(site_path, "people", "erase", "Hand A", "--yes")
        run_cli(site_path, "people", "suspend", "Hand B")
        log_denials(site_path, 30)
        door.pull(archive_path)
    archived_rows = execute_sql(archive_path, "SELECT * FROM events")

    run_cli(new_path, "restore", backup_path, "--erasures-from", archive_path)
    assert [(person.name, person.suspended) for person in read_site_state(new_path)[0]] == [
        ("Hand B", True),
        ("李雷", False),
    ]
    assert find_files_containing(new_path, "Hand A") == []
    with run_audit_server(new_path) as replacement:
        assert replacement.fingerprint == door.fingerprint
        assert "restored at" in replacement.pull(archive_path).out
        assert "0 new events" in replacement.pull(archive_path).out
    assert execute_sql(archive_path, "SELECT * FROM events")[: len(archived_rows)] == archived_rows
    (_, old_end), (new_start, _) = execute_sql(archive_path, "SELECT first_seq, last_seq FROM stretches")
    assert old_end - new_start == 31

    with run_audit_server(site_path, "again") as old_door:
        assert "before its last restore" in old_door.pull(archive_path, code=1).err


def test_pull_after_restore_warns_of_restored_erased_people(site_path, tmp_path):
    archive_path = tmp_path / "doors.db"
    with run_audit_server(site_path) as door:
        run_cli(site_path, "backup", tmp_path / "early")
        run_cli(site_path, "people", "erase", "Hand A", "--yes")
        run_cli(site_path, "backup", tmp_path / "late")
        run_cli(site_path, "restore", tmp_path / "early", "--yes")
        door.pull(archive_path)
    for backup_name, exit_code in (("early", 1), ("late", 0)):
        run_cli(new_path := tmp_path / f"from-{backup_name}", "restore", tmp_path / backup_name)
        with run_audit_server(new_path) as door:
            result = door.pull(archive_path, code=exit_code)
        assert "restored" in result.out and ("were erased" in result.err) == bool(exit_code)
        assert find_files_containing(archive_path, "Hand A") == []
    assert execute_sql(archive_path, "SELECT count(*) FROM stretches") == [(4,)]


def test_restore_keeps_lockdown(site_path, backup_path):
    run_cli(site_path, "lockdown", "on")
    run_cli(site_path, "restore", backup_path, "--yes")
    assert ("mode", "lockdown", {"on": True}) in read_site_state(site_path)[2]


def test_log_restart_keeps_roster_and_pull_reports_gap(site_path, tmp_path):
    before, archive_path = read_site_state(site_path), tmp_path / "doors.db"
    with run_audit_server(site_path) as door:
        door.pull(archive_path)
    assert "still exists" in run_cli(site_path, "audit", "restart", code=1).err
    (site_path / "audit.db").unlink()
    run_cli(site_path, "audit", "restart")
    assert read_site_state(site_path) == before
    with run_audit_server(site_path) as door:
        assert "a gap is possible" in door.pull(archive_path, code=1).err
        door.pull(archive_path)
    assert execute_sql(archive_path, "SELECT first_seq FROM stretches") == [(1,), (1,)]


def test_invalid_backup_or_passphrase_changes_nothing(site_path, backup_path, tmp_path):
    before, valid_content = read_site_state(site_path), backup_path.read_bytes()
    key_paths = set(site_path.glob("keys/*"))
    result = run_cli(site_path, "restore", backup_path, "--yes", HANDGATE_PASSPHRASE="wrong", code=1)
    assert "passphrase" in result.err
    corrupt_content = valid_content[:-200] + bytes([valid_content[-200] ^ 1]) + valid_content[-199:]
    for content in (
        b"",
        b"name,blue,white\n" * 9,
        valid_content[:40],
        valid_content[: len(valid_content) // 2],
        valid_content[:-34],
        corrupt_content,
    ):
        backup_path.write_bytes(content)
        for target in (site_path, tmp_path / "new"):
            assert len(run_cli(target, "restore", backup_path, "--yes", code=1).err.splitlines()) == 1
    assert (read_site_state(site_path), set(site_path.glob("keys/*"))) == (before, key_paths)
    assert [entry for entry in tmp_path.glob("new/**/*") if entry.is_file()] == []


def test_restore_rejects_unsafe_target_or_wrong_archive(site_path, backup_path, tmp_path):
    with Site(site_path):
        assert "in use" in run_cli(site_path, "restore", backup_path, "--yes", code=1).err
    other_path = make_site(tmp_path / "other", "Hand Z")
    assert "another site" in run_cli(other_path, "restore", backup_path, "--yes", code=1).err
    run_cli(tmp_path / "real", "init")
    assert "simulated" in run_cli(tmp_path / "real", "restore", backup_path, code=1).err
    with run_audit_server(other_path) as door:
        door.pull(tmp_path / "doors.db")
    for invalid_path, cause in (
        (tmp_path / "doors.db", "no events of the door"),
        (site_path / "audit.db", "not a file made"),
    ):
        result = run_cli(tmp_path / "new", "restore", backup_path, "--erasures-from", invalid_path, code=1)
        assert cause in result.err


def test_backup_rejects_short_passphrase_and_unsafe_path(site_path, tmp_path):
    assert "at least" in run_cli(site_path, "backup", tmp_path / "b", HANDGATE_PASSPHRASE="short", code=1).err
    result = run_cli(site_path, "backup", tmp_path / "b", HANDGATE_PASSPHRASE="", code=1)
    assert "HANDGATE_PASSPHRASE" in result.err
    assert "inside" in run_cli(site_path, "backup", site_path / "b", code=1).err
    (tmp_path / "notes").write_text("mine")
    assert "not a backup" in run_cli(site_path, "backup", tmp_path / "notes", code=1).err


def test_restore_keeps_external_keys_outside_site(tmp_path):
    run_cli(tmp_path / "site", "init", "--sim", "--keys", tmp_path / "stick")
    (tmp_path / "stick" / "panel.key").write_bytes(b"another secret")
    (tmp_path / "stick" / "export.csv").write_text("Hand A")
    run_cli(tmp_path / "site", "backup", tmp_path / "backup")
    assert "--keys" in run_cli(tmp_path / "new", "restore", tmp_path / "backup", code=1).err
    run_cli(tmp_path / "new", "restore", tmp_path / "backup", "--keys", tmp_path / "new-stick")
    assert list(tmp_path.glob("new/**/*.key")) == []
    assert (tmp_path / "new-stick" / "panel.key").read_bytes() == b"another secret"
    assert not (tmp_path / "new-stick" / "export.csv").exists()
    run_cli(tmp_path / "new", "audit", "verify")


@pytest.mark.parametrize("target", ["same", "installed"])
def test_restore_is_atomic_under_sigkill(site_path, backup_path, tmp_path, target):
    def run_restore(copy_path):
        with archive.open_backup_reader(backup_path, PASSPHRASE) as parts:
            restore_backup(copy_path, "test", parts)

    backup_snapshot = read_site_state(site_path)
    with Site(site_path) as site:
        enrol_people(site, "Hand Later")
    new_snapshot = read_site_state(site_path) if target == "same" else backup_snapshot
    initial_path = site_path if target == "same" else make_site(tmp_path / "installed")
    old_snapshot = read_site_state(initial_path)
    outcomes = []
    for copy_path in iter_crash_states(initial_path, run_restore):
        snapshot = read_site_state(copy_path)
        with Site(copy_path) as site:
            restore_count = list_event_types(site).count("restored")
        assert snapshot == (new_snapshot if restore_count else old_snapshot)
        assert not list(copy_path.glob("restore.*"))
        outcomes.append(restore_count)
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1} and len(outcomes) > 15

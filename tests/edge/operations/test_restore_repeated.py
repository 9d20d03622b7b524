"""A revocation holds even if an earlier restore had lost part of what it revokes."""

import pytest

from edge.operations import modes, people
from edge.operations.backup import archive
from edge.site import Site
from edge.store.roster.rules import is_in_lockdown
from tests.support.fault_injection import hold_write_lock
from tests.support.storage import execute_sql, make_site, run_cli

PIN = "73920418"


@pytest.fixture
def site_path(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "COST", 4)
    monkeypatch.setenv("HANDGATE_PASSPHRASE", "a long passphrase")
    return make_site(tmp_path / "site", "Hand A")


def restore_backup(site_path, backup_path, lost_file=None):
    for path in site_path.glob(f"{lost_file}*") if lost_file else ():
        path.unlink()
    run_cli(site_path, "restore", backup_path, "--yes")


def get_person(site_path):
    with Site(site_path) as site:
        return site.roster.get_person_by_name("Hand A")


@pytest.mark.parametrize("kind", ["code", "card"])
def test_removal_covers_credential_that_a_restore_had_lost(site_path, tmp_path, kind):
    add_command = (kind, "set" if kind == "code" else "add", "Hand A")
    run_cli(site_path, "backup", tmp_path / "first")
    run_cli(site_path, *add_command, stdin=PIN if kind == "code" else "12:3456")
    run_cli(site_path, "backup", tmp_path / "second")
    restore_backup(site_path, tmp_path / "first", "roster.db")
    if kind == "card":
        run_cli(site_path, *add_command, stdin="12:3456")
    run_cli(site_path, kind, "remove", "Hand A")
    restore_backup(site_path, tmp_path / "second")
    assert get_person(site_path).factors == {"hand"}


def suspend_after_backup(site_path, backup_path):
    for action in ("suspend", "resume"):
        run_cli(site_path, "people", action, "Hand A")
    run_cli(site_path, "backup", backup_path)
    run_cli(site_path, "people", "suspend", "Hand A")


def test_suspension_event_with_corrupt_versions_is_reapplied(site_path, tmp_path):
    suspend_after_backup(site_path, tmp_path / "backup")
    latest_seq_sql = "SELECT max(seq) FROM events WHERE type = 'person_suspended'"
    execute_sql(site_path / "audit.db", f"UPDATE events SET detail = '{{' WHERE seq = ({latest_seq_sql})")
    restore_backup(site_path, tmp_path / "backup", "roster.db")
    assert get_person(site_path).suspended


def test_record_rebuilt_from_rows_outranks_backup(site_path, tmp_path):
    suspend_after_backup(site_path, tmp_path / "backup")
    execute_sql(site_path / "roster.db", "UPDATE records SET body = body || 'x' WHERE position >= 0")
    execute_sql(site_path / "roster.db", "UPDATE spares SET copy = copy || ' ' WHERE copy GLOB '*template/*'")
    assert get_person(site_path).suspended
    restore_backup(site_path, tmp_path / "backup", "audit.db")
    assert get_person(site_path).suspended


def test_lockdown_does_not_apply_bulk_pending_changes_first(site_path):
    with Site(site_path) as site:
        with site.roster.change("test") as change:
            person_ids = [change.add_person(f"Person {index}") for index in range(600)]
        with hold_write_lock(site.paths.roster):
            people.set_suspended(site, "test", person_ids, True)
        modes.set_lockdown(site, "test", True)
        assert is_in_lockdown(site.roster) and not site.roster.list_suspended_ids()
        site.roster.try_flush_changes(include_bulk=True)
        assert is_in_lockdown(site.roster) and site.roster.list_suspended_ids() == sorted(person_ids)


def test_pending_discard_is_applied_after_concurrent_commit(site_path):
    with Site(site_path) as site, Site(site_path) as other_site:
        _ = site.roster
        with other_site.roster.change("test") as other_change:
            with site.roster.change("test", nonblocking=True) as change:
                change.discard_shared_data("door_removed")
            other_change.records.state.version = change.records.state.version
            other_change.set_rule("mode", "lockdown", {"on": False})
        assert not site.roster.count_people()

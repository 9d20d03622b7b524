"""Tests of recovery when the roster is behind its log or has pending changes."""

from itertools import pairwise

import pytest

from edge.domain.events import NewEvent
from edge.errors import HandgateError
from edge.operations import access, credentials, modes, people
from edge.site import Site
from edge.store.pending import PendingChangeFile
from edge.store.roster.rules import is_in_lockdown
from tests.support.audit_server import run_audit_server
from tests.support.crash_injection import iter_crash_states
from tests.support.fault_injection import discard_wal, hold_write_lock, simulate_disk_full
from tests.support.storage import (
    enrol_people,
    execute_sql,
    find_files_containing,
    list_event_types,
    make_site,
    run_cli,
)


@pytest.fixture
def path(tmp_path):
    path = make_site(tmp_path / "site", "Hand A", "Hand B", "Hand C")
    run_cli(path, "code", "set", "Hand B", stdin="73920418")
    return path


def test_roster_is_recovered_from_log_after_wal_loss(path):
    run_cli(path, "people", "suspend", "Hand C")
    old_db_content = (path / "roster.db").read_bytes()
    for command in (["suspend", "Hand A"], ["resume", "Hand C"], ["rename", "Hand C", "Hand D"]):
        run_cli(path, "people", *command)
    run_cli(path, "code", "set", "Hand B", stdin="50617283")
    run_cli(path, "lockdown", "on")
    with Site(path) as site:
        [new_person_id] = enrol_people(site, "Hand E")
    discard_wal(path / "roster.db", old_db_content)
    with Site(path) as site:
        states_by_name = {
            person.name: (person.suspended, person.factors) for person in site.roster.list_people()
        }
        hand_only = {"hand"}
        assert states_by_name == {
            "Hand A": (1, hand_only),
            "Hand B": (0, hand_only),
            "Hand D": (0, hand_only),
            "Hand E": (0, set()),
        }
        assert is_in_lockdown(site.roster)
        [repair_event] = site.audit.get_latest(1)
        assert set(repair_event.details["incomplete"]) == {
            new_person_id,
            site.roster.get_person_by_name("Hand B").id,
        }
    with Site(path) as site:
        assert list_event_types(site).count("roster_repaired") == 1


def test_log_wal_loss_does_not_restore_erased_name(path):
    old_db_content = (path / "audit.db").read_bytes()
    run_cli(path, "people", "erase", "Hand A", "--yes")
    run_cli(path, "people", "add", "Hand D")
    discard_wal(path / "audit.db", old_db_content)
    assert find_files_containing(path, "Hand A")
    for _ in range(2):
        with Site(path) as site:
            assert sorted(site.audit.get_names().values()) == ["Hand B", "Hand C", "Hand D"]
            assert list_event_types(site)[-4:] == [
                "code_set",
                "log_cut_short",
                "person_erased",
                "person_updated",
            ]
    assert not find_files_containing(path, "Hand A")


def test_stale_outbox_does_not_override_later_changes(path):
    run_cli(path, "people", "suspend", "Hand A")
    with Site(path) as site:
        with hold_write_lock(site.paths.audit):
            people.set_suspended(site, "test", [site.roster.get_person_by_name("Hand A").id], False)
        site.roster.db.truncate_wal()
    old_db_content = (path / "roster.db").read_bytes()
    assert execute_sql(path / "roster.db", "SELECT count(*) FROM outbox") == [(1,)]
    run_cli(path, "people", "suspend", "Hand A")
    discard_wal(path / "roster.db", old_db_content)
    with Site(path) as site:
        assert site.roster.get_person_by_name("Hand A").suspended
        assert list_event_types(site).count("person_resumed") == 1


def test_logged_change_is_effective_while_roster_is_locked(path):
    old_db_content = (path / "roster.db").read_bytes()
    run_cli(path, "people", "suspend", "Hand A")
    discard_wal(path / "roster.db", old_db_content)
    with hold_write_lock(path / "roster.db"):
        assert run_cli(path, "explain", "Hand A", "--json").rows[0]["reason"] == "suspended"


def test_pending_access_change_preserves_concurrent_import(path):
    run_cli(path, "group", "set", "mornings")
    with Site(path) as import_site, Site(path) as operator_site:
        person_id = operator_site.roster.get_person_by_name("Hand A").id
        with import_site.roster.change("import") as change:
            change.set_access(person_id, {"groups": ["mornings"], "everywhere": False})
            access.update_access(
                operator_site,
                "desk",
                [person_id],
                **access.parse_access_dates(operator_site, None, "2030-01-01"),
            )
        expected = {"groups": ["mornings"], "everywhere": False, "expires": "2030-01-01"}
        assert (
            operator_site.roster.get_person(person_id).access
            == expected
            == operator_site.audit.get_latest(1)[0].details["access"]
        )


def test_non_replayable_change_is_never_left_pending(path):
    with Site(path) as site, hold_write_lock(site.paths.roster):
        with (
            pytest.raises(HandgateError, match="try again"),
            site.roster.change("test", nonblocking=True) as change,
        ):
            change.set_code(site.roster.get_person_by_name("Hand A").id, "50617283")
        assert not site.pending_changes.read_changes()


CREDENTIAL_REPLACERS = {
    "code": lambda site, person_id: credentials.set_code(site, "test", person_id, "50617283"),
    "random code": lambda site, person_id: credentials.assign_random_code(site, "test", person_id),
    "card": lambda site, person_id: credentials.add_card(site, "test", person_id, "12:3457", replace=True),
}


@pytest.mark.parametrize("kind", CREDENTIAL_REPLACERS)
@pytest.mark.parametrize(
    "inject_fault", [simulate_disk_full, lambda site: hold_write_lock(site.paths.roster)]
)
def test_replaced_credential_is_revoked_when_new_one_cannot_be_stored(path, kind, inject_fault):
    with Site(path) as site:
        person_id = site.roster.get_person_by_name("Hand B").id
        credentials.add_card(site, "test", person_id, "12:3456")
        with inject_fault(site), site.roster.db.busy_timeout(0):
            with pytest.raises(HandgateError, match="old one no longer works"):
                CREDENTIAL_REPLACERS[kind](site, person_id)
            person = people.get_person(site, person_id)
            assert (len(person.codes), len(person.cards)) == ((1, 0) if kind == "card" else (0, 1))
        CREDENTIAL_REPLACERS[kind](site, person_id)
        person = site.roster.get_person(person_id)
        assert len(person.codes) == len(person.cards) == 1
        assert list_event_types(site).count(f"{kind[-4:]}_removed") == 1


def test_failure_to_store_first_code_reports_no_revocation(path):
    with Site(path) as site, hold_write_lock(site.paths.roster), site.roster.db.busy_timeout(0):
        with pytest.raises(HandgateError, match="try again") as exc_info:
            CREDENTIAL_REPLACERS["code"](site, site.roster.get_person_by_name("Hand A").id)
        assert "no longer" not in str(exc_info.value)


def test_random_code_is_returned_while_log_is_locked(path):
    with Site(path) as site, hold_write_lock(site.paths.audit), site.audit.db.busy_timeout(0):
        code = CREDENTIAL_REPLACERS["random code"](site, site.roster.get_person_by_name("Hand B").id)
        assert site.roster.find_code_owner(code).person.name == "Hand B"


def test_rejected_new_code_does_not_revoke_old_code(path):
    run_cli(path, "code", "set", "Hand A", stdin="50617283")
    with Site(path) as site, hold_write_lock(site.paths.roster):
        with pytest.raises(HandgateError, match="already in use"):
            CREDENTIAL_REPLACERS["code"](site, site.roster.get_person_by_name("Hand B").id)
        assert not site.pending_changes.read_changes()


def test_pending_file_tolerates_any_single_bit_flip(path):
    with Site(path) as site:
        person_id = site.roster.get_person_by_name("Hand B").id
        with simulate_disk_full(site):
            credentials.remove_code(site, "test", person_id)
        original_content = site.paths.pending.read_bytes()[:1000]
        changes = site.pending_changes.read_changes()
        assert len(changes) == 1
        for bit_index in range(len(original_content) * 8):
            corrupt_content = bytearray(original_content)
            corrupt_content[bit_index // 8] ^= 1 << bit_index % 8
            site.paths.pending.write_bytes(corrupt_content)
            assert site.pending_changes.read_changes() == changes


def test_clearing_pending_file_is_atomic_under_power_loss(tmp_path, monkeypatch):
    pending_file = PendingChangeFile(file_path := tmp_path / "pending")
    for event_type in ("person_resumed", "person_suspended") * 2:
        pending_file.add_change([NewEvent(event_type, "a")])
    changes, synced_contents = pending_file.read_changes(), [file_path.read_bytes()]
    monkeypatch.setattr("os.fsync", lambda _: synced_contents.append(file_path.read_bytes()))
    pending_file.clear([*changes][-1])
    assert not any(synced_contents[-1])
    for old_content, new_content in pairwise(synced_contents):
        for offset in range(0, len(old_content), 512):  # Sectors reach the disk in any order.
            file_path.write_bytes(old_content[:offset] + new_content[offset:])
            assert pending_file.read_changes() in ({}, changes)


def test_pending_change_is_logged_once_after_crash_at_any_point(path):
    with Site(path) as site, hold_write_lock(site.paths.roster):
        modes.set_lockdown(site, "test", True)
    for site_copy in iter_crash_states(path, lambda site_copy: Site(site_copy).roster):
        with Site(site_copy) as site:
            assert is_in_lockdown(site.roster) and list_event_types(site).count("lockdown") == 1
            assert not site.pending_changes.read_changes()


def test_token_revocation_is_immediate_while_log_is_locked(path, tmp_path):
    with run_audit_server(path) as server:
        server.pull(tmp_path / "doors.db")
        with hold_write_lock(path / "audit.db"):
            run_cli(path, "audit", "token", "revoke", "auditor")
            assert "revoked" in server.pull(tmp_path / "doors.db", code=1).err
    assert run_cli(path, "audit", "list", "--json").rows[-1]["type"] == "token_revoked"
    assert execute_sql(path / "audit.db", "SELECT * FROM tokens") == []

"""Revocations take effect at a running daemon despite locked databases or a full disk."""

from contextlib import ExitStack

import pytest

from edge.site import Site
from edge.store.log.verify import verify_log
from tests.support import daemon
from tests.support.fault_injection import hold_read_lock, hold_write_lock, mount_small_disk
from tests.support.polling import wait_until
from tests.support.storage import find_files_containing, list_event_types, run_cli

CODE, CARD = "73920418", "12:3456"

# (command, credential presented afterwards, expected denial reason, event type that is eventually logged)
REVOCATION_CASES = [
    (["card", "remove", "Hand 2"], "card", "credential_removed", "card_removed"),
    (["code", "remove", "Hand 2"], "code", "credential_removed", "code_removed"),
    (["people", "remove-hand", "Hand 2", "right"], 2, "credential_removed", "hand_removed"),
    (["schedule", "set", "open", "holidays 09:00-10:00"], 1, "outside_schedule", "rule_set"),
    (["access", "Hand 1", "--expires", "2020-01-01"], 1, "expired", "access_changed"),
    (["people", "suspend", "Hand 1"], 1, "suspended", "person_suspended"),
    (["lockdown", "on"], 1, "lockdown", "lockdown"),
]


def create_site(path):
    settings = daemon.FAST_SETTINGS | {"door.method": "any"}
    with Site.create(path, simulated=True, settings=settings) as site:
        daemon.enrol_drawn_hand(site, 1)
        daemon.enrol_drawn_hand(site, 2)
    run_cli(path, "code", "set", "Hand 2", stdin=CODE)
    run_cli(path, "card", "add", "Hand 2", stdin=CARD)
    run_cli(path, "schedule", "set", "open", "daily 00:00-24:00")
    run_cli(path, "group", "set", "members", "--schedule", "open")
    run_cli(path, "access", "Hand 1", "--group", "members")
    return Site(path)


def present_credential(harness, credential):
    if credential in (1, 2):
        return harness.present_hand(daemon.get_frames(credential))
    return harness.enter_code(CODE if credential == "code" else f"{12 << 16 | 3456:010}")


def test_revocations_apply_while_roster_is_locked_and_are_logged_afterwards(tmp_path):
    with create_site(tmp_path / "site") as site, daemon.run_daemon(site) as harness:
        reasons = [present_credential(harness, credential) for credential in (1, 2, "code", "card")]
        assert reasons == ["match", "match", "code", "code"]
        initial_event_count = len(list_event_types(site))
        with hold_write_lock(site.paths.roster):
            for command, credential, reason, _ in REVOCATION_CASES:
                run_cli(site.path, *command)
                assert present_credential(harness, credential) == reason
            assert harness.get_status()["mode"] == "lockdown"
            assert "not yet wiped" in run_cli(site.path, "people", "erase", "Hand 1", "--yes", code=1).err
            assert present_credential(harness, 1) == "erased"
        # The daemon completes the erasure without a further command.
        wait_until(lambda: not find_files_containing(site.path, "Hand 1"))
        logged_types = [
            event_type
            for event_type in list_event_types(site)[initial_event_count:]
            if event_type != "denied"
        ]
        assert logged_types == [
            *(case[3] for case in REVOCATION_CASES[:-1]),
            "rule_set",
            "lockdown",
            "person_erased",
        ]


def test_concurrent_readers_delay_only_secure_erase(tmp_path):
    with create_site(tmp_path / "site") as site, daemon.run_daemon(site) as harness:
        with hold_read_lock(site.paths.audit), hold_read_lock(site.paths.roster):
            assert "not yet wiped" in run_cli(site.path, "people", "erase", "Hand 2", "--yes", code=1).err
            assert present_credential(harness, "code") == "unknown_code"
            for command, credential, reason, event_type in REVOCATION_CASES[3:]:
                run_cli(site.path, *command)
                assert list_event_types(site)[-1] == event_type
                assert present_credential(harness, credential) == reason
        wait_until(lambda: not find_files_containing(site.path, "Hand 2"))


@pytest.mark.parametrize("is_daemon_running", [True, False])
def test_revocations_persist_on_full_disk_without_reserve(tmp_path, is_daemon_running):
    with mount_small_disk(tmp_path / "card") as fill_disk:
        with create_site(path := tmp_path / "card" / "site") as site, ExitStack() as exit_stack:
            run_cli(path, "audit", "token", "create", "office")
            if is_daemon_running:
                harness = exit_stack.enter_context(daemon.run_daemon(site))
            for command in (*(case[0] for case in REVOCATION_CASES), ["audit", "token", "revoke", "office"]):
                fill_disk()
                run_cli(path, *command)
            fill_disk()
            assert run_cli(path, "explain", "Hand 2", "--json").rows[0]["reason"] == "lockdown"
            assert run_cli(path, "audit", "token", "list", "--json").rows == []
            assert not is_daemon_running or harness.get_status()["mode"] == "lockdown"
        (tmp_path / "card" / "filler").unlink()
        with Site(path) as site:
            assert {"token_revoked", *(case[3] for case in REVOCATION_CASES)} <= set(list_event_types(site))
            assert site.roster.get_person_by_name("Hand 1").suspended
            assert not site.roster.get_person_by_name("Hand 2").factors
            verify_log(site.audit, site.audit.signing_context.signer.public_key)

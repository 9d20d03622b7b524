"""Revocations and timeouts that race with the commit of a grant or an unlock command."""

import time
from contextlib import ExitStack, closing

import pytest

from edge.daemon.admission import access_controller
from edge.daemon.admission.access_controller import AuthenticationAttempt
from edge.daemon.commands import CommandHandler
from edge.daemon.components import DaemonComponents
from edge.errors import HandgateError
from edge.site.box import open_box
from edge.store.log.reader import EventFilter
from edge.store.log.writer import AuditLog
from edge.store.roster.rules import LOCKDOWN

REVOCATIONS = {
    "lockdown": lambda change, person_id: change.set_rule(*LOCKDOWN, {"on": True}),
    "suspended": lambda change, person_id: change.set_suspended(person_id, True),
    "erased": lambda change, person_id: change.erase_person(person_id),
}


@pytest.fixture
def components(site):
    with closing(open_box(site.config.box)) as box:
        yield DaemonComponents(site, box)
        assert box.sim.release_count == 0


@pytest.fixture
def person_id(site):
    return site.roster.get_person_by_name("Hand 2").id


@pytest.fixture
def set_commit_hooks(monkeypatch):
    """Return a function that installs one-shot hooks before and after the next `append_under_lock` call."""
    original_append = AuditLog.append_under_lock

    def install_hooks(before_commit=lambda: None, after_commit=lambda: None):
        def append_with_hooks(log, build_events):
            monkeypatch.setattr(AuditLog, "append_under_lock", original_append)
            before_commit()
            seq = original_append(log, build_events)
            after_commit()
            return seq

        monkeypatch.setattr(AuditLog, "append_under_lock", append_with_hooks)

    return install_hooks


def revoke_access(components, person_id, reason):
    with components.open_site() as site, site.roster.change("test") as change:
        REVOCATIONS[reason](change, person_id)
    CommandHandler(components, ExitStack()).refresh_lockdown()


def request_hand_access(components, site, person_id):
    attempt = AuthenticationAttempt(frozenset({"hand"}), time.monotonic(), person_id)
    return components.access_controller.request_access(site, attempt)


def flush_and_read_events(components, site, *event_types):
    components.event_queue.flush(site)
    return [(row.type, row.reason) for row in site.audit.iter_events(EventFilter(event_types))]


@pytest.mark.parametrize("reason", REVOCATIONS)
def test_revocation_before_commit_turns_grant_into_denial(
    site, components, person_id, set_commit_hooks, reason
):
    set_commit_hooks(before_commit=lambda: revoke_access(components, person_id, reason))
    assert not request_hand_access(components, site, person_id).is_granted
    assert flush_and_read_events(components, site, "granted", "denied") == [("denied", reason)]


def test_grant_is_denied_after_decision_timeout(site, components, person_id, set_commit_hooks, monkeypatch):
    set_commit_hooks(
        before_commit=lambda: monkeypatch.setattr(access_controller, "DECISION_TIMEOUT_SECONDS", 0)
    )
    request_hand_access(components, site, person_id)
    assert flush_and_read_events(components, site, "granted", "denied") == [("denied", "too_late")]


def test_stalled_disk_logs_no_grant(site, components, person_id, monkeypatch):
    def simulate_stall(statement):
        if statement == "COMMIT" or (statement.startswith("INSERT") and not site.audit.db.in_transaction):
            monkeypatch.setattr(access_controller, "DECISION_TIMEOUT_SECONDS", 0)
            monkeypatch.setattr(access_controller, "ACTUATION_TIMEOUT_SECONDS", 0)

    site.audit.db._connection.set_trace_callback(simulate_stall)
    request_hand_access(components, site, person_id)
    assert flush_and_read_events(components, site, "granted", "denied") == [("denied", "too_late")]


def test_recent_disk_probe_is_not_repeated(site, components, person_id, monkeypatch):
    probe_calls = []
    monkeypatch.setattr(AuditLog, "probe_disk", lambda _: probe_calls.append("probe"))
    monkeypatch.setattr(access_controller, "_DISK_PROBE_TTL_SECONDS", 60)
    monkeypatch.setattr(access_controller, "DECISION_TIMEOUT_SECONDS", 0)
    components.access_controller.prepare_log_write()
    components.event_queue.flush(site)
    assert probe_calls == ["probe"]
    request_hand_access(components, site, person_id)
    assert probe_calls == ["probe"]


@pytest.mark.parametrize("reason", [*REVOCATIONS, "too_late"])
def test_revocation_or_timeout_during_commit_voids_grant(
    site, components, person_id, set_commit_hooks, monkeypatch, reason
):
    is_timeout = reason == "too_late"
    set_commit_hooks(
        after_commit=lambda: (
            monkeypatch.setattr(access_controller, "ACTUATION_TIMEOUT_SECONDS", 0)
            if is_timeout
            else revoke_access(components, person_id, reason)
        )
    )
    assert not request_hand_access(components, site, person_id).is_granted
    assert flush_and_read_events(components, site, "denied") == [("denied", reason)]
    grant, denial = site.audit.iter_events(EventFilter(["granted", "denied"]))
    assert denial.details["withdraws"] == grant.seq
    assert components.access_controller.get_voided_grants() == [grant.seq]


@pytest.mark.parametrize(
    ("command", "fields", "event_types"),
    [
        ("hold_open", {"seconds": None}, ["hold_open", "hold_open_ended"]),
        ("release_door", {}, ["released", "release_dropped"]),
    ],
)
def test_remote_unlock_is_rejected_after_deadline_or_concurrent_lockdown(
    site, components, set_commit_hooks, command, fields, event_types
):
    run_command = getattr(CommandHandler(components, ExitStack()), command)
    with pytest.raises(HandgateError, match="in time"):
        run_command(actor="test", not_after=time.monotonic(), **fields)
    set_commit_hooks(after_commit=lambda: revoke_access(components, None, "lockdown"))
    with pytest.raises(HandgateError, match="lockdown"):
        run_command(actor="test", **fields)
    with site.roster.change("test") as change:
        change.set_rule(*LOCKDOWN, {"on": False})
    set_commit_hooks(before_commit=lambda: revoke_access(components, None, "lockdown"))
    with pytest.raises(HandgateError, match="lockdown"):
        run_command(actor="test", **fields)
    assert flush_and_read_events(components, site, *event_types) == [
        (event_types[0], None),
        (event_types[1], "lockdown"),
    ]

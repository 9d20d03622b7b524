"""Tests of opening hours, hold-open and door release commands, through the CLI on a running daemon."""

from datetime import datetime

import pytest

from edge.clock import Clock
from edge.daemon.admission import modes
from edge.errors import CorruptDataError
from tests.support.daemon import get_frames, run_daemon
from tests.support.polling import wait_until
from tests.support.storage import FakeClock, run_cli


@pytest.fixture
def clock(site):
    run_cli(site.path, "schedule", "set", "Shop", "mon-fri 08:00-18:00", "sat 22:00-02:00")
    run_cli(site.path, "holiday", "add", "Closed", "2019-01-09")
    clock = FakeClock()
    clock.time = datetime.fromisoformat("2019-01-07T07:30Z")  # A Monday.
    return clock


def is_unlocked_at(harness, clock, day_and_time=None):
    """Set `clock` to `day_and_time` in January 2019, and refresh the door's mode.

    Return whether the door is then unlocked.
    """
    if day_and_time:
        clock.time = datetime.fromisoformat(f"2019-01-{day_and_time}Z")
    with harness.components.open_site() as site:
        harness.components.mode_controller.refresh_mode(site)
    is_unlocked = harness.get_status()["mode"] == "open_hours"
    wait_until(lambda: harness.sim.contact.is_released == is_unlocked)
    return is_unlocked


def test_opening_hours_start_only_after_first_grant_of_period(site, start_daemon, clock):
    assert "once someone has come in" in run_cli(site.path, "open-hours", "shop").out
    harness = start_daemon(clock)
    assert harness.present_hand(get_frames(2)) == "match"
    assert [
        is_unlocked_at(harness, clock, day_and_time) for day_and_time in ("07T07:59", "07T08:00", "07T18:00")
    ] == [0, 1, 0]
    assert not is_unlocked_at(harness, clock, "08T09:00")
    assert harness.present_hand(get_frames(50)) == "no_match"
    run_cli(site.path, "release")
    assert not is_unlocked_at(harness, clock)
    harness.send_frames(get_frames(2))
    assert is_unlocked_at(harness, clock)
    assert not is_unlocked_at(harness, clock, "09T09:00")
    assert harness.present_hand(get_frames(2)) == "match"
    assert not is_unlocked_at(harness, clock)  # A holiday.
    assert not is_unlocked_at(harness, clock, "12T21:00")
    assert harness.present_hand(get_frames(2)) == "match"
    assert [
        is_unlocked_at(harness, clock, day_and_time) for day_and_time in ("12T22:00", "13T01:59", "13T02:00")
    ] == [1, 1, 0]


def test_opening_hours_persist_across_restart_and_fire_but_not_lockdown_or_untrusted_clock(site, clock):
    run_cli(site.path, "open-hours", "Shop")
    with run_daemon(site, clock=clock) as harness:
        assert harness.present_hand(get_frames(2)) == "match"
        assert is_unlocked_at(harness, clock, "07T09:00")
    with run_daemon(site, clock=clock) as harness:
        wait_until(lambda: harness.sim.contact.is_released)
        assert "stays unlocked" in run_cli(site.path, "hold-open", "off").out
        harness.sim.set_input("fire", True)
        harness.sim.set_input("fire", False)
        assert is_unlocked_at(harness, clock)
        for lockdown_state, mode in [("on", "lockdown"), ("off", "open_hours")]:
            run_cli(site.path, "lockdown", lockdown_state)
            wait_until(lambda mode=mode: harness.get_status()["mode"] == mode)
            assert is_unlocked_at(harness, clock) == (lockdown_state == "off")
        clock.trusted_flag = False
        assert not is_unlocked_at(harness, clock)


def test_entry_after_midnight_does_not_unlock_next_evening_after_restart(site, clock):
    run_cli(site.path, "schedule", "set", "Shop", "daily 20:00-02:00")
    run_cli(site.path, "open-hours", "Shop")
    clock.time = datetime.fromisoformat("2019-01-07T01:30Z")
    with run_daemon(site, clock=clock) as harness:
        harness.send_frames(get_frames(2))
        assert is_unlocked_at(harness, clock)
    with run_daemon(site, clock=clock) as harness:
        wait_until(lambda: harness.sim.contact.is_released)
        assert not is_unlocked_at(harness, clock, "07T20:30")


def test_early_entry_does_not_count_after_exit_button(site, clock):
    run_cli(site.path, "open-hours", "Shop")

    def press_exit_button(harness, day_and_time):
        clock.time = datetime.fromisoformat(f"2019-01-{day_and_time}Z")
        press_count = len(harness.list_events("exit_button"))
        harness.sim.set_input("exit", True)
        wait_until(lambda: len(harness.list_events("exit_button")) > press_count)
        harness.sim.set_input("exit", False)

    with run_daemon(site, clock=clock) as harness:
        assert harness.present_hand(get_frames(2)) == "match"
        press_exit_button(harness, "07T07:45")
        assert not is_unlocked_at(harness, clock, "07T08:00")
    with run_daemon(site, clock=clock) as harness:
        assert not is_unlocked_at(harness, clock)
        assert not is_unlocked_at(harness, clock, "08T07:30")
        assert harness.present_hand(get_frames(2)) == "match"
        press_exit_button(harness, "08T08:10")  # An exit during the period does not lock the door.
        assert is_unlocked_at(harness, clock)


@pytest.mark.parametrize(
    ("end_time", "expected_unlocked"), [("08T01:00", True), ("08T10:00", False), ("08T15:00", False)]
)
def test_early_end_covers_later_periods_of_same_day(
    site, start_daemon, clock, monkeypatch, end_time, expected_unlocked
):
    monkeypatch.setattr(Clock, "now", lambda _: clock.time)
    run_cli(site.path, "schedule", "set", "Shop", "daily 08:00-12:00", "daily 20:00-02:00")
    run_cli(site.path, "open-hours", "Shop", "--unattended")
    clock.time = datetime.fromisoformat(f"2019-01-{end_time}Z")
    assert "ended early" in run_cli(site.path, "open-hours", "--end-early").out
    harness = start_daemon(clock)
    assert not is_unlocked_at(harness, clock)
    assert is_unlocked_at(harness, clock, "08T20:00") == expected_unlocked
    assert is_unlocked_at(harness, clock, "10T08:00")


def test_early_end_persists_admits_members_and_lasts_until_next_day(site, clock, monkeypatch):
    monkeypatch.setattr(Clock, "now", lambda _: clock.time)
    assert "has no opening hours" in run_cli(site.path, "open-hours", "--end-early", code=1).err
    run_cli(site.path, "open-hours", "Shop", "--unattended")
    with run_daemon(site, clock=clock) as harness:
        assert is_unlocked_at(harness, clock, "07T09:00")
        run_cli(site.path, "hold-open", "on")
        assert "ended early" in run_cli(site.path, "open-hours", "--end-early", SUDO_USER="desk").out
        assert harness.get_status()["relay"] == "locked"
        assert [event.actor for event in harness.list_events("open_hours_ended_early")] == ["desk"]
    with run_daemon(site, clock=clock) as harness:
        assert harness.present_hand(get_frames(2)) == "match"
        run_cli(site.path, "open-hours", "Shop", "--unattended")
        assert not is_unlocked_at(harness, clock, "07T17:59")
        assert is_unlocked_at(harness, clock, "08T08:00")
        assert "ended early" not in run_cli(site.path, "open-hours").out
        run_cli(site.path, "open-hours", "--end-early")
        assert not is_unlocked_at(harness, clock)
        run_cli(site.path, "open-hours", "--resume")
        assert is_unlocked_at(harness, clock)


def test_opening_hours_lease_expires_when_rules_are_unreadable(site, start_daemon, clock, monkeypatch):
    def raise_read_error(_):
        raise CorruptDataError("corrupt rule")

    run_cli(site.path, "open-hours", "Shop", "--unattended")
    monkeypatch.setattr(modes, "LEASE_SECONDS", 1)
    harness = start_daemon(clock)
    assert is_unlocked_at(harness, clock, "07T09:00")
    monkeypatch.setattr(modes, "is_in_lockdown", raise_read_error)
    wait_until(lambda: not harness.sim.contact.is_released)


def test_opening_hours_require_existing_schedule_and_heartbeat_circuit(site, clock):
    assert "no schedule called Shpo" in run_cli(site.path, "open-hours", "Shpo", code=1).err
    run_cli(site.path, "open-hours", "Shop", "--unattended")
    assert "opening hours" in run_cli(site.path, "schedule", "remove", "Shop", code=1).err
    site.change_settings({"box.heartbeat": False})
    assert "heartbeat" in run_cli(site.path, "open-hours", "Shop", code=1).err
    with run_daemon(site, clock=clock) as harness:
        assert not is_unlocked_at(harness, clock, "07T09:00")
        assert "heartbeat" in harness.get_status()["faults"]["open_hours"]
    assert run_cli(site.path, "open-hours", "None").out == "The door has no opening hours.\n"
    run_cli(site.path, "schedule", "remove", "Shop")


def test_long_hold_is_not_shortened_and_its_end_on_restart_is_logged(site):
    with run_daemon(site) as harness:
        run_cli(site.path, "hold-open", "on", "--for", "16h")
        assert "A longer hold stays" in run_cli(site.path, "hold-open", "on", "--for", "0.01s").out
        run_cli(site.path, "release", SUDO_USER="desk")
        assert harness.list_events("released")[0].actor == "desk"
        assert harness.components.door.hold_seconds > 15 * 3600
    assert [row.reason for row in harness.list_events("hold_open_ended")] == ["restart"]

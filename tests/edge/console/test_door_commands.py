"""The door commands on Now, in combination, at a station and a second door with real daemons."""

import html
import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pytest

from edge.operations import modes, rules
from edge.operations.door_modes import list_door_modes
from edge.store.roster.rules import read_rules
from edge.transport.replication import replica_status
from tests.support.cluster import run_fast_cluster
from tests.support.console import ConsoleClient, manager_session
from tests.support.daemon import DaemonHarness, run_daemon
from tests.support.mosquitto import Broker
from tests.support.polling import wait_until
from tests.support.storage import run_cli


class TwoDoors(NamedTuple):
    front: DaemonHarness
    side: DaemonHarness
    client: ConsoleClient

    def get_modes(self):
        return tuple(door.get_status()["mode"] for door in (self.front, self.side))

    def get_page_text(self):
        return html.unescape(" ".join(re.sub("<[^>]*>", " ", self.client.get("/").text).split()))

    def send_command(self, command, **fields):
        """Submit and confirm the form of `command`. Return the text of the next page, with its notice."""
        response = self.client.post_form(f"/door/{command}", **fields)
        assert response.status_code == 303, response.text
        return self.get_page_text()

    def get_consequences(self, command, **fields):
        response = self.client.post_form(f"/door/{command}", confirms=False, **fields)
        assert response.status_code == 409
        return response.text

    def start_open_hours(self, *harnesses, unattended=True):
        for harness in harnesses:
            modes.set_open_hours(harness.site, "test", "Always", unattended)


@pytest.fixture(scope="module")
def running_doors(tmp_path_factory):
    path = tmp_path_factory.mktemp("doors")
    with (
        Broker(path / "broker") as broker,
        run_fast_cluster(path, broker) as cluster,
    ):
        station, side = cluster.station, cluster.add_door("side")
        rules.set_schedule(station.site, "test", "Always", ["daily 00:00-24:00"])
        with manager_session(station.site) as (front, client), run_daemon(side.site) as side_harness:
            wait_until(lambda: read_rules(side.site.roster).schedules, timeout=60)
            yield TwoDoors(front, side_harness, client)


@pytest.fixture
def doors(running_doors):
    yield running_doors
    modes.set_site_lockdown(running_doors.front.site, "test", False)
    wait_until(lambda: not modes.is_site_lockdown_on(running_doors.side.site))
    for harness in running_doors[:2]:
        harness.sim.set_input("fire", False)
        for operation in (modes.remove_open_hours, modes.resume_open_hours, modes.end_hold):
            operation(harness.site, "test")
        modes.set_lockdown(harness.site, "test", False)


def test_hold_says_until_when_at_each_door(doors):
    start = datetime.now(UTC)
    text = doors.send_command("hold", minutes=15)
    end = datetime.fromisoformat(doors.front.get_status()["held_until"])
    assert start <= end - timedelta(minutes=15, seconds=-5) <= datetime.now(UTC) + timedelta(seconds=10)
    assert f"Door front is held open until {end:%H:%M}" in text
    assert re.search(f"Held open until [^.]*{end:%H:%M}", text)
    modes.hold_open(doors.side.site, "test", None)
    wait_until(lambda: "Door side Held open until someone locks it" in doors.get_page_text())
    assert "Door front is in lockdown." in doors.send_command("lockdown")
    assert "Door front is locked." in doors.send_command("end-lockdown")
    assert doors.get_modes() == ("normal", "held")


@pytest.mark.parametrize(
    ("unattended", "consequence", "mode"),
    [
        (True, "will unlock for anyone, because", "open_hours"),
        (False, "as soon as someone comes in", "normal"),
    ],
)
def test_lock_ends_hold_and_opening_hours_and_resume_warns(doors, unattended, consequence, mode):
    doors.start_open_hours(doors.front, unattended=unattended)
    assert ("its opening hours keep it unlocked" in doors.send_command("hold", minutes=5)) == unattended
    assert "Door front is locked, and today's opening hours are ended" in doors.send_command("end-hold")
    assert consequence in doors.get_consequences("resume-hours")
    assert doors.front.get_status()["relay"] == "locked"
    assert ("anyone can walk in" in doors.send_command("resume-hours")) == unattended
    assert doors.get_modes()[0] == mode


def test_ending_lockdown_names_each_door_that_will_unlock(doors):
    doors.start_open_hours(doors.front, doors.side)
    assert "Doors front, side are in lockdown." in doors.send_command("lockdown", all_doors="true")
    assert "Doors front, side will unlock for anyone" in doors.get_consequences(
        "end-lockdown", all_doors="true"
    )
    assert doors.get_modes() == ("lockdown", "lockdown")
    modes.set_lockdown(doors.side.site, "test", True)
    wait_until(lambda: "Door front will unlock" in doors.get_consequences("end-lockdown", all_doors="true"))
    text = doors.send_command("end-lockdown", all_doors="true")
    assert "Door front is unlocked for opening hours: anyone can walk in. Door side is in lockdown." in text


def test_doors_kept_locked_never_unlock_and_can_resume(doors):
    doors.start_open_hours(doors.front, doors.side)
    assert "Keep locked" in doors.send_command("lockdown", all_doors="true")
    release_counts = [harness.sim.release_count for harness in doors[:2]]
    text = doors.send_command("end-lockdown", all_doors="true", keep_locked="true", confirms=False)
    assert "Doors front, side are locked, and today's opening hours are ended" in text
    assert doors.get_modes() == ("normal", "normal")
    assert [harness.sim.release_count for harness in doors[:2]] == release_counts
    modes.resume_open_hours(doors.side.site, "test")
    modes.set_site_lockdown(doors.front.site, "test", False)  # Sends the same rule again.
    rules.set_schedule(doors.front.site, "test", "Other", ["daily 08:00-09:00"])
    wait_until(lambda: len(read_rules(doors.side.site.roster).schedules) == 2)
    assert doors.get_modes() == ("normal", "open_hours")


def test_command_line_names_each_door_that_opening_hours_can_unlock(doors):
    def end_lockdown(*options):
        run_cli(doors.front.site.path, "lockdown", "on", *options)
        return run_cli(doors.front.site.path, "lockdown", "off", *options).err

    assert not end_lockdown()
    doors.start_open_hours(doors.front, doors.side)
    assert "for anyone: front, side." in end_lockdown("--all-doors")
    assert "for anyone: front." in end_lockdown()
    modes.end_open_hours_early(doors.front.site, "test")
    assert "for anyone: side." in end_lockdown("--all-doors")
    modes.set_lockdown(doors.side.site, "test", True)
    assert not end_lockdown("--all-doors")


def test_lockdown_during_fire_alarm_is_confirmed_and_can_be_ended(doors):
    doors.front.sim.set_input("fire", True)
    wait_until(lambda: doors.get_modes()[0] == "fire")
    text = doors.send_command("lockdown", all_doors="true")
    assert "Door front is in lockdown, but unlocked for as long as the fire alarm lasts" in text
    assert "The fire alarm keeps door front unlocked" in text and "Lock down all doors" not in text
    assert 'data-open="end-lockdown"' in doors.client.get("/").text
    text = doors.send_command("end-lockdown", all_doors="true")
    assert "Door front is unlocked for as long as the fire alarm lasts. Door side is locked." in text


def test_door_that_is_cut_off_is_kept_locked_when_it_returns(tmp_path):
    with Broker(tmp_path / "broker") as broker, run_fast_cluster(tmp_path, broker) as cluster:
        station, side = cluster.station, cluster.add_door("side")
        rules.set_schedule(station.site, "test", "Always", ["daily 00:00-24:00"])
        modes.set_site_lockdown(station.site, "test", True)
        cluster.connect()
        cluster.wait_for_sync(side)
        modes.set_open_hours(side.site, "test", "Always", unattended=True)
        cluster.step_until(
            lambda: replica_status.get_latest_reports(station.site.roster)["side"]["open_hours"]
        )
        side.disconnect()
        door_modes = list_door_modes(station.site, {"door": "front"})
        (door,) = modes.find_unlocking_doors(station.site, door_modes, all_doors=True)
        assert (door.door, door.is_current) == ("side", False)
        modes.end_lockdown(station.site, "test", True, ["side"])
        modes.set_site_lockdown(station.site, "test", False)
        cluster.step(3)
        side.connect()
        cluster.step_until(lambda: not modes.is_site_lockdown_on(side.site))
        assert modes.is_ended_early(side.site)

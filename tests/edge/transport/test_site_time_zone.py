"""A follower applies and displays the station's time zone, which it reads from the `TIME_ZONE` rule."""

from datetime import datetime

import pytest

from edge.operations.credentials import add_person_with_code
from edge.operations.explanation import explain_access
from edge.store.roster.rules import TIME_ZONE
from tests.support.daemon import run_daemon
from tests.support.polling import wait_until

STAFF_PIN, UNRESTRICTED_PIN = "73920418", "48150926"


def set_time_zone_rule(node, zone_name):
    with node.site.roster.change("test", is_replication=True) as change:
        change.set_rule(*TIME_ZONE, {"zone": zone_name})


@pytest.fixture
def door(cluster, broker):
    """Return a disconnected follower whose setting is UTC, at 20:00 UTC, which is noon in Los Angeles."""
    station, door = cluster.station, cluster.add_door("side")
    add_person_with_code(station.site, "test", "Hand A", STAFF_PIN)
    add_person_with_code(station.site, "test", "Hand B", UNRESTRICTED_PIN)
    station.run("schedule", "set", "office", "daily 08:00-18:00")
    station.run("group", "set", "staff", "--schedule", "office")
    station.run("access", "Hand A", "--group", "staff")
    cluster.connect()
    cluster.wait_for_sync(door)
    door.disconnect()
    broker.kill()  # Replication must not overwrite the rule that a test sets.
    door.clock.time = datetime.fromisoformat("2030-01-07T20:00Z")
    return door


def test_policy_and_opening_hours_follow_rule_without_restart(door):
    with run_daemon(door.site, clock=door.clock) as harness:
        assert harness.enter_code(STAFF_PIN) == "outside_schedule"
        set_time_zone_rule(door, "America/Los_Angeles")
        assert harness.enter_code(STAFF_PIN) == "code"
        wait_until(lambda: harness.get_status()["time_zone"] == "America/Los_Angeles")
        door.run("open-hours", "office")
        wait_until(lambda: harness.get_status()["mode"] == "open_hours")
        set_time_zone_rule(door, "Asia/Tokyo")
        wait_until(lambda: harness.get_status()["mode"] == "normal")


def test_unknown_zone_denies_only_people_with_time_limits(door):
    door.clock.advance(hours=-8)  # Within the schedule in the door's own time zone.
    set_time_zone_rule(door, "Mars/Olympus")
    with run_daemon(door.site, clock=door.clock) as harness:
        assert harness.enter_code(STAFF_PIN) == "clock_untrusted"
        assert harness.enter_code(UNRESTRICTED_PIN) == "code"
        wait_until(lambda: "Mars/Olympus" in harness.get_status()["faults"].get("time_zone", ""))
    assert "12:00:00 UTC" in door.run("audit", "list", "--type", "granted").out


def test_commands_use_rule_only_on_follower(cluster, door):
    for node, expected_time, is_allowed in (
        (door, "12:00:00 PST", True),
        (cluster.station, "20:00:00 UTC", False),
    ):
        set_time_zone_rule(node, "America/Los_Angeles")
        node.clock.time = door.clock.time
        node.site.audit.append("forced_open")
        assert expected_time in node.run("audit", "list", "--type", "forced_open").out
        explanation = explain_access(node.site, node.site.roster.get_person_by_name("Hand A").id)
        assert (explanation.decision.reason != "outside_schedule") == is_allowed


def test_explain_at_station_ignores_time_zone_setting_of_follower(cluster):
    station, door = cluster.station, cluster.add_door("side")
    door.site.change_settings({"door.time_zone": "Asia/Tokyo"})
    person_id = add_person_with_code(station.site, "test", "Hand A", STAFF_PIN)
    cluster.connect()
    cluster.wait_for_sync(door)
    assert explain_access(station.site, person_id, door_text="side").instant.tzname() == "UTC"

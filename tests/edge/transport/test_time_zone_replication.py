"""The station's `door.time_zone` setting reaches a follower through the daemons and the broker."""

from datetime import datetime

from edge.operations.credentials import add_person_with_code
from tests.support.daemon import run_daemon
from tests.support.polling import wait_until

PIN = "73920418"


def test_follower_applies_time_zone_of_station_and_its_later_change(cluster):
    station, door = cluster.station, cluster.add_door("side")
    add_person_with_code(station.site, "test", "Hand A", PIN)
    station.run("schedule", "set", "office", "daily 08:00-18:00")
    station.run("group", "set", "staff", "--schedule", "office")
    station.run("access", "Hand A", "--group", "staff")
    door.site.change_settings({"door.time_zone": "UTC"})
    door.clock.time = datetime.fromisoformat("2030-01-07T20:00Z")
    with run_daemon(door.site, clock=door.clock) as harness:
        for zone, reason in (("America/Los_Angeles", "code"), ("Asia/Tokyo", "outside_schedule")):
            station.site.change_settings({"door.time_zone": zone})
            with run_daemon(station.site):
                wait_until(lambda zone=zone: harness.get_status()["time_zone"] == zone and door.names, 60)
            assert harness.enter_code(PIN) == reason

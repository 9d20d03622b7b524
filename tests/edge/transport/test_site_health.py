"""The faults that concern the whole site: other doors' alarms and faults, and a missing backup."""

import json

import pytest

from edge.operations import people
from edge.operations.backup.create import create_backup
from edge.operations.credentials import add_person_with_code
from edge.operations.health import get_site_health
from edge.operations.site_faults import find_site_faults
from edge.transport.audit.health import build_health_report
from tests.support.daemon import run_daemon
from tests.support.polling import wait_until

PIN = "73920418"


def test_station_is_unhealthy_while_another_door_has_an_alarm_or_fault(cluster, broker):
    station, door = cluster.station, cluster.add_door("side")
    topic = "handgate/doors/front/health"

    def wait_for_station_fault(expected_text):
        """Wait until `status`, the audit server and MQTT all have `expected_text` in the fault of `side`."""

        def is_reported():
            statuses = [
                *station.run("status", "--json").rows,
                build_health_report(station.site.audit).status,
                json.loads(broker.fetch_retained(topic).get(topic, "{}")),
            ]
            return all(
                expected_text in status.get("faults", {}).get("door_side", "") and not status["healthy"]
                for status in statuses
            )

        wait_until(is_reported)

    with run_daemon(station.site) as station_harness:
        with run_daemon(door.site) as door_harness:
            cluster.wait_for_sync(door)
            station.run("doors", "list")
            door_harness.sim.set_input("door", True)
            wait_for_station_fault("door side reports the alarm forced_open")
            assert "up to date" in station.run("doors", "list", code=1).out
            door_harness.sim.set_input("door", False)
            wait_until(lambda: not get_site_health(station.site, None).doors[1].condition["alarms"])
            assert "forced_open" in find_site_faults(station.site)["door_side"]
            station.run("alarms", "acknowledge", "--all")
            wait_until(lambda: station_harness.get_status()["healthy"])
            station.run("doors", "list")
            door_harness.sim.set_fault("unplug", True)
            wait_for_station_fault("door side reports the fault camera")
        station.clock.advance(hours=1)
        assert "last reported the fault camera" in find_site_faults(station.site)["door_side"]
        station.run("doors", "remove", "side", "--yes")
        wait_until(lambda: station_harness.get_status()["healthy"])


def test_further_faulty_door_does_not_rewrite_the_stored_health(cluster):
    site = cluster.create_node("alone").site

    def get_stored_faults():
        return set(build_health_report(site.audit).status.get("faults", ()))

    with run_daemon(site) as harness:
        health = harness.components.health
        health.set_fault("door_side", "a fault")
        wait_until(lambda: get_stored_faults() == {"door_side"})
        # The log writer has stored the health for one batch of events before it commits the next batch.
        for component in ("door_back", "door_yard"):
            health.set_fault(component, "a fault")
            wait_until(
                lambda name=component: name in [event.reason for event in harness.list_events("fault")]
            )
        assert get_stored_faults() == {"door_side"}
        health.set_fault("window", "a fault")
        wait_until(lambda: get_stored_faults() == {"door_side", "door_back", "door_yard", "window"})


def test_site_without_backup_is_unhealthy_after_first_day_and_still_grants(cluster, tmp_path):
    node = cluster.create_node("alone", **{"door.method": "code"})
    add_person_with_code(node.site, "test", "Hand A", PIN)
    node.clock.advance(hours=23)
    assert not find_site_faults(node.site)
    node.clock.advance(hours=2)
    with run_daemon(node.site, clock=node.clock) as harness:
        wait_until(lambda: not harness.get_status()["healthy"])
        assert "handgate nightly backup" in harness.get_status()["faults"]["no_backup"]
        assert harness.enter_code(PIN) == "code"
        create_backup(node.site, "test", tmp_path / "backup", "a long passphrase")
        wait_until(lambda: harness.get_status()["healthy"])


@pytest.mark.parametrize("days", [2, -2])
def test_no_backup_is_a_fault_only_with_people_and_no_other_door(cluster, days):
    station = cluster.station
    station.clock.advance(days=days)
    assert not find_site_faults(station.site)
    people.add_person(station.site, "test", "Hand A")
    assert list(find_site_faults(station.site)) == ["no_backup"]
    door = cluster.add_door("side")
    door.clock.advance(days=days)
    cluster.connect()
    cluster.wait_for_sync(door)
    assert not find_site_faults(station.site) and not find_site_faults(door.site)
    assert "no_backup" in get_site_health(station.site, None).collect_warnings()

"""Site-wide lockdown, door status reports, and event forwarding to the station."""

import json

import pytest

from edge.operations.backup.create import create_backup
from edge.operations.event_search import EventFilter, SiteEventSearch
from edge.operations.site_events import prune_forwarded_events
from edge.store.log.retention import prune_events
from edge.store.roster.rules import is_in_lockdown
from edge.transport.replication import event_forwarding, reports
from edge.transport.replication.replica_status import list_replica_status
from tests.support import daemon
from tests.support.polling import wait_until
from tests.support.storage import execute_sql

CODE = "73920418"


@pytest.fixture(autouse=True)
def short_report_interval(monkeypatch):
    monkeypatch.setattr(reports, "_MIN_REPORT_INTERVAL_SECONDS", 0.01)


def set_site_lockdown(station, state, wait_seconds=60, exit_code=0):
    rows = station.run(
        "lockdown", state, "--all-doors", "--wait", wait_seconds, "--json", code=exit_code
    ).rows
    return {row["door"]: row["state"] for row in rows}


def list_grants(station, name="Hand A"):
    rows = station.run("audit", "list", "--person", name, "--type", "granted", "--json").rows
    return [(row["door"], row["reason"]) for row in rows]


def log_grant(node, reason, name="Hand A"):
    node.clock.advance(seconds=1)
    node.site.audit.append("granted", person=node.site.roster.get_person_by_name(name).id, reason=reason)


def test_site_lockdown_is_confirmed_and_reaches_reconnected_door(cluster):
    station, side_door, back_door = cluster.station, cluster.add_door("side"), cluster.add_door("back")
    with (
        daemon.run_daemon(station.site) as station_harness,
        daemon.run_daemon(side_door.site) as side_harness,
    ):
        cluster.wait_for_sync(side_door)
        side_door.run("hold-open", "on")
        door_states = set_site_lockdown(station, "on", wait_seconds=0, exit_code=1)
        assert door_states["back"].startswith("not confirmed")
        wait_until(
            lambda: station_harness.get_status()["mode"] == side_harness.get_status()["mode"] == "lockdown"
        )
        wait_until(lambda: not side_harness.sim.contact.is_released)
        with daemon.run_daemon(back_door.site) as back_harness:
            wait_until(lambda: back_harness.get_status()["lockdown"])
            assert set(set_site_lockdown(station, "on").values()) == {"in lockdown"}
            assert "whole site" in side_door.run("lockdown", "off", code=1).err
            assert "station" in side_door.run("lockdown", "off", "--all-doors", code=1).err
            back_door.run("lockdown", "on")
            door_states = set_site_lockdown(station, "off")
        assert list(door_states.values()) == [
            "not in lockdown",
            "still in a lockdown of its own",
            "not in lockdown",
        ]
        assert [row.reason for row in side_harness.list_events("lockdown")] == ["site"]


def test_ended_lockdown_is_not_applied_from_stale_manifest(cluster, broker, node_pair):
    station, door = node_pair
    door.disconnect()
    set_site_lockdown(station, "on", wait_seconds=0, exit_code=1)
    cluster.step()
    stale_messages = broker.fetch_retained()
    set_site_lockdown(station, "off", wait_seconds=0, exit_code=1)
    cluster.step()
    door.connect()
    cluster.wait_for_sync(door)
    with broker.open_subscriber() as listener:
        for message in stale_messages.items():
            listener.publish(*message)
        cluster.step(20)
    assert not door.site.audit.get_latest(1, EventFilter(["lockdown"]))
    assert not is_in_lockdown(station.site.roster)


@pytest.mark.parametrize("restored_role", ["station", "door"])
def test_restore_on_new_node_keeps_site_lockdown(cluster, broker, node_pair, tmp_path, restored_role):
    station, door = node_pair
    node = station if restored_role == "station" else door
    create_backup(node.site, "test", tmp_path / "backup", "a long passphrase")
    set_site_lockdown(station, "on", wait_seconds=0, exit_code=1)
    cluster.step_until(lambda: is_in_lockdown(door.site.roster))
    node.restore_backup(tmp_path / "backup", tmp_path / "new")
    broker.kill()
    broker.start()
    cluster.connect()
    cluster.step_until(lambda: is_in_lockdown(node.site.roster))
    cluster.wait_for_sync(door)
    assert is_in_lockdown(door.site.roster)
    assert not door.site.audit.get_latest(1, EventFilter(["lockdown_ended"]))
    set_site_lockdown(station, "off", wait_seconds=0, exit_code=1)
    cluster.step_until(lambda: not is_in_lockdown(door.site.roster))


def test_station_receives_door_alarms_faults_and_open_hours(cluster):
    station, side_door = cluster.station, cluster.add_door("side")
    station.run("schedule", "set", "shop", "mon 08:00-09:00")
    with daemon.run_daemon(station.site), daemon.run_daemon(side_door.site) as side_harness:
        cluster.wait_for_sync(side_door)
        side_door.run("open-hours", "shop")
        side_harness.sim.set_input("door", True)
        side_harness.sim.set_fault("unplug", True)

        def is_condition_reported():
            (row,) = (
                status.to_row() for status in list_replica_status(station.site.roster, station.clock.now())
            )
            condition = row["mode"], row["alarms"], list(row["faults"] or ())
            return condition == ("normal", ["forced_open"], ["camera"])

        wait_until(is_condition_reported)
        assert "camera" in station.run("doors", "list", code=1).out
        assert "door side" in station.run("schedule", "remove", "shop", code=1).err
        daemon.enrol_drawn_hand(station.site, 1)
        explanation = station.run("explain", "Hand 1", "--door", "side", "--json").rows[0]
        assert explanation["reason"] == "camera_fault" and "is not known here" in explanation["unknowns"][0]
        assert station.run("explain", "Hand 1", "--json").rows[0]["allowed"]


def test_events_are_forwarded_once_and_gaps_are_reported(cluster, node_pair, monkeypatch, tmp_path):
    monkeypatch.setattr(event_forwarding, "_MAX_REPORT_EVENTS", 3)
    station, door = node_pair
    door.disconnect()
    create_backup(door.site, "test", tmp_path / "backup", "a long passphrase")
    station.clock.time = door.clock.time
    station.clock.advance(seconds=1.5)
    log_grant(station, "here")
    for number in range(7):
        log_grant(door, str(number))
    log_grant(door, "another", "Hand B")
    door.connect()
    expected = [("side", "0"), ("side", "1"), ("front", "here"), *[("side", str(n)) for n in range(2, 7)]]
    cluster.step_until(lambda: list_grants(station) == expected and list_grants(station, "Hand B"))
    door.restore_backup(tmp_path / "backup", tmp_path / "new")
    door.connect()
    log_grant(door, "restored")
    cluster.step_until(lambda: list_grants(station) == [*expected, ("side", "restored")])

    cluster.add_door("back")
    export_result = station.run("people", "export", "Hand A")
    events = json.loads(export_result.out)["events"]
    assert sum(event["type"] == "granted" and event["door"] == "side" for event in events) == 8
    assert "door back" in export_result.err and "door back" in json.loads(export_result.out)["missing"][0]
    assert "station" in door.run("audit", "list", "--person", "Hand A").err
    assert {row["door"] for row in station.run("audit", "list", "--json").rows} == {"front", "side"}
    assert len(station.run("audit", "entries", "--json").rows) == 10


def test_log_tail_at_station_includes_forwarded_events(cluster, node_pair):
    station, door = node_pair
    search = SiteEventSearch(station.site)
    event_filter = EventFilter(["granted"], door.site.roster.get_person_by_name("Hand A").id)
    _, cursor = search.read_latest(5, event_filter)
    log_grant(door, "there")
    cluster.step_until(lambda: list_grants(station))
    events, cursor = search.read_after(cursor, event_filter)
    assert ([event.door for event in events], search.read_after(cursor, event_filter)[0]) == (["side"], [])


def test_corrupt_event_is_skipped_and_corrupt_store_is_refetched(cluster, node_pair):
    station, door = node_pair
    for reason in ("corrupt", "valid"):
        log_grant(door, reason)
    execute_sql(door.site.paths.audit, "UPDATE events SET score = x'ff' WHERE reason = 'corrupt'")
    cluster.step_until(lambda: list_grants(station) == [("side", "valid")])
    station.close()
    station.site.paths.forwarded_events.write_bytes(b"\xff" * 8192)
    assert "doors.db cannot be read" in station.run("audit", "list").err
    station.open()
    cluster.connect()
    cluster.wait_for_sync(door)
    cluster.step(50)
    cluster.step_until(lambda: list_grants(station) == [("side", "valid")])


def test_forwarded_events_follow_station_log_retention(cluster, node_pair):
    station, door = node_pair
    log_grant(door, "old")
    cluster.step_until(lambda: list_grants(station))
    station.clock.advance(days=10_000)
    prune_forwarded_events(station.site)
    assert list_grants(station)
    prune_events(station.site.audit, station.site.audit.append("denied") - 1)
    prune_forwarded_events(station.site)
    assert not list_grants(station)

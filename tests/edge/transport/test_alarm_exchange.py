"""Alarms and their acknowledgements between a station and its doors, on a real broker."""

import sqlite3
from contextlib import closing
from dataclasses import asdict, replace

import pytest

from edge.daemon import silence_monitor
from edge.domain.events import NewEvent
from edge.operations import modes
from edge.operations.alarms import acknowledge_alarms, list_alarms
from edge.store.log.reader import EventFilter
from edge.store.roster.roster import SHORT_TIMEOUT_SECONDS
from edge.transport.replication import reports
from edge.transport.replication.alarm_exchange import AlarmExchange
from tests.support.daemon import run_daemon
from tests.support.polling import wait_until


@pytest.fixture
def side(cluster, monkeypatch):
    monkeypatch.setattr(reports, "_MIN_REPORT_INTERVAL_SECONDS", 0.01)
    return cluster.add_door("side")


def get_counts(node):
    return [(alarm.door, alarm.kind, alarm.unacknowledged_count) for alarm in list_alarms(node.site)]


def acknowledge_all(node, actor):
    acknowledge_alarms(node.site, actor, {alarm.id: alarm.count for alarm in list_alarms(node.site)})


def test_acknowledgement_at_either_end_reaches_the_other(cluster, side):
    station = cluster.station
    cluster.connect()
    for responder, actor in ((station, "manager"), (side, "guard")):
        side.site.audit.append("forced_open")
        cluster.step_until(lambda: get_counts(station) == [("side", "forced_open", 1)])
        assert list_alarms(station.site) == list_alarms(side.site)
        cluster.wait_for_sync(side)
        cluster.step(3)
        acknowledge_all(responder, actor)
        cluster.step_until(lambda: not get_counts(station) and not get_counts(side))
    event_filter = EventFilter(["alarm_acknowledged"])
    relayed, own = side.site.audit.iter_events(event_filter)
    assert (relayed.actor, relayed.details["by"], own.actor) == ("station", "manager", "guard")
    assert [event.actor for event in station.site.audit.iter_events(event_filter)] == ["manager"]
    assert [event.actor for event in station.site.forwarded_events.iter_events(event_filter)] == ["guard"]


def test_station_does_not_acknowledge_what_an_offline_door_has_not_reported(cluster, side):
    cluster.connect()
    side.site.audit.append("tamper")
    cluster.step_until(lambda: get_counts(cluster.station))
    side.disconnect()
    side.site.audit.append("tamper")
    acknowledge_all(cluster.station, "manager")
    assert not get_counts(cluster.station)
    cluster.connect()
    cluster.step_until(lambda: get_counts(cluster.station) == get_counts(side) == [("side", "tamper", 1)])


def test_duress_acknowledged_at_an_offline_door_reaches_a_restarted_station(cluster, side):
    cluster.connect()
    side.site.audit.append("granted", person="a", reason="duress")
    cluster.step_until(lambda: get_counts(cluster.station))
    side.disconnect()
    acknowledge_all(side, "guard")
    cluster.connect()
    cluster.step_until(lambda: not get_counts(cluster.station))


def test_open_alarm_follows_a_door_that_is_added_again_under_a_new_name(cluster, side):
    cluster.connect()
    side.site.audit.append("forced_open")
    cluster.step_until(lambda: get_counts(cluster.station))
    side.site.change_settings({"door.name": "back"})
    side.close()
    side.open()
    cluster.station.run("doors", "add", side.run("doors", "join", cluster.station_code).out)
    side.site.audit.append("forced_open")
    side.connect()
    cluster.step_until(lambda: get_counts(cluster.station) == [("back", "forced_open", 2)])
    acknowledge_all(cluster.station, "manager")
    cluster.step_until(lambda: not get_counts(side))


def test_locked_log_delays_an_alarm_but_not_replication(cluster, side, monkeypatch):
    station = cluster.station
    log, append_under_lock = station.site.audit, station.site.audit.append_under_lock

    def append_without_waiting(build_entries):
        assert log.db.fetch_value("PRAGMA busy_timeout") <= 1000 * SHORT_TIMEOUT_SECONDS
        return append_under_lock(build_entries)

    cluster.connect()
    cluster.wait_for_sync(side)
    monkeypatch.setattr(log, "append_under_lock", append_without_waiting)
    with closing(sqlite3.connect(station.site.paths.audit)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        side.site.audit.append("forced_open")
        cluster.step_until(lambda: station.site.forwarded_events.get_latest(1, EventFilter(["forced_open"])))
        modes.set_site_lockdown(station.site, "test", True)
        cluster.step_until(lambda: modes.is_site_lockdown_on(side.site))
        cluster.wait_for_sync(side)
        assert not get_counts(station)
    cluster.step_until(lambda: get_counts(station) == [("side", "forced_open", 1)])


def test_station_ignores_malformed_alarms_and_those_of_another_door(cluster, side):
    site = cluster.station.site
    site.audit.append_all([NewEvent("tamper"), NewEvent("door_down", reason="side")])
    record, side_record = records = site.audit.alarms.list_open()
    documents = [
        asdict(replace(record, acknowledged_count=1)),
        asdict(replace(side_record, acknowledged_count=1)),
        asdict(replace(record, id="other", acknowledged_count=2)),
        asdict(record) | {"id": "huge", "count": 2**70},
        "text",
    ]
    AlarmExchange(site, "back").merge_alarms(documents)
    assert site.audit.alarms.list_open() == records and not site.audit.alarms.find_by_id("other")


def test_silent_door_raises_one_alarm_that_outlasts_the_outage(cluster, side, monkeypatch):
    monkeypatch.setattr(silence_monitor, "_POLL_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(silence_monitor, "_GRACE_SECONDS", 0.1)
    station = cluster.station
    with run_daemon(station.site, clock=station.clock):
        with run_daemon(side.site) as harness:
            harness.sim.set_input("tamper", True)
            wait_until(lambda: [alarm.is_active for alarm in list_alarms(station.site)] == [True], timeout=30)
            acknowledge_all(station, "manager")
            wait_until(lambda: get_counts(side) == get_counts(station) == [("side", "tamper", 0)])
            harness.sim.set_input("tamper", False)
            wait_until(lambda: not get_counts(station))
        station.clock.advance(seconds=101)
        wait_until(lambda: get_counts(station) == [("side", "door_down", 1)])
        assert list_alarms(station.site)[0].is_active
        with run_daemon(side.site):
            wait_until(lambda: not list_alarms(station.site)[0].is_active, timeout=30)
            wait_until(lambda: get_counts(side) == get_counts(station) == [("side", "door_down", 1)])
    assert station.site.audit.count_by_type()["door_down"] == 1

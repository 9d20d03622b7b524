"""The station's log commands, which cover the events of every door."""

import csv
import shutil
from contextlib import closing

import pytest

from edge.operations.event_search import EventFilter, SiteEventSearch
from edge.operations.log_browser import LogBrowser
from edge.operations.log_index import LogIndex
from edge.operations.site_events import create_event_reader
from edge.store.database import Database
from edge.store.forwarded_events import SCHEMA, ForwardedEventStore
from edge.transport.replication import reports
from tests.support.storage import execute_sql


@pytest.fixture(autouse=True)
def short_report_interval(monkeypatch):
    monkeypatch.setattr(reports, "_MIN_REPORT_INTERVAL_SECONDS", 0.01)


def list_events(station, *options):
    rows = station.run("audit", "list", "--json", *options).rows
    return [(row["door"], row["type"], row["reason"]) for row in rows]


def forward_events(cluster, door):
    """Step `cluster` until the station has the last event in the log of `door`."""
    (last_event,) = door.site.audit.get_latest(1)
    cluster.step_until(lambda: last_event in cluster.station.site.forwarded_events.iter_events())


def test_list_and_export_cover_every_door_unless_one_is_given(cluster, node_pair):
    station, door = node_pair
    door.site.audit.append("forced_open")
    station.clock.time = door.clock.time
    station.clock.advance(seconds=1)
    station.site.audit.append("forced_open")
    forward_events(cluster, door)
    cluster.add_door("back")
    for options, expected_doors in (
        ([], ["side", "front"]),
        (["--door", "side"], ["side"]),
        (["--door", "front"], ["front"]),
    ):
        arguments = ["--type", "forced_open", *options]
        assert [door_name for door_name, _, _ in list_events(station, *arguments)] == expected_doors
        result = station.run("audit", "export", *arguments)
        assert [row["door"] for row in csv.DictReader(result.out.splitlines())] == expected_doors
        assert ("door back have not arrived" in result.err) == (not options)
    assert "side" in station.run("audit", "list", "--type", "forced_open", "--door", "side").out
    (verification,) = station.run("audit", "verify", "--json").rows
    assert verification["events"] == station.site.audit.get_last_seq()


def test_local_event_with_corrupt_time_is_merged(cluster, node_pair):
    station, door = node_pair
    for node in node_pair:
        node.site.audit.append("forced_open")
    forward_events(cluster, door)
    execute_sql(station.site.paths.audit, "UPDATE events SET time = '3' || x'ff' WHERE type = 'forced_open'")
    assert len(list_events(station, "--type", "forced_open")) == 2


def test_tail_includes_events_of_a_door_that_is_added_later(cluster):
    search, event_filter = SiteEventSearch(cluster.station.site), EventFilter(["forced_open"])
    _, cursor = search.read_latest(5, event_filter)
    door = cluster.add_door("side")
    door.site.audit.append("forced_open")
    cluster.connect()
    forward_events(cluster, door)
    assert [event.door for event in search.read_after(cursor, event_filter)[0]] == ["side"]


def test_unlogged_void_at_station_does_not_void_same_seq_of_another_door(cluster, node_pair):
    station, door = node_pair
    seq = door.site.audit.append("granted")
    forward_events(cluster, door)
    events = create_event_reader(station.site, lambda: [seq]).get_latest(5, EventFilter(["granted"]))
    assert [event.door for event in events] == ["side"]


@pytest.mark.parametrize("voided_reason", ["old", "new"])
def test_events_with_reused_sequence_numbers_are_stored_once(cluster, node_pair, tmp_path, voided_reason):
    station, door = node_pair
    door.site.audit.append("forced_open")
    door.close()
    image_path, grant_seqs = shutil.copytree(door.path, tmp_path / "image"), set()
    for reason, path in (("old", door.path), ("new", image_path)):
        door.close()
        door.path = path
        door.open()
        door.clock.advance(seconds=1)
        grant_seqs.add(seq := door.site.audit.append("granted", reason=reason))
        if reason == voided_reason:
            door.site.audit.append("denied", reason="lockdown", detail={"withdraws": seq})
        door.connect()
        forward_events(cluster, door)
    assert len(grant_seqs) == 1
    assert list_events(station, "--type", "forced_open,granted,grant_withdrawn") == [
        ("side", "forced_open", None),
        *(
            ("side", "grant_withdrawn" if reason == voided_reason else "granted", reason)
            for reason in ("old", "new")
        ),
    ]
    browser = LogBrowser(station.site, index := LogIndex(), EventFilter(["granted"]))
    assert [event.reason != voided_reason for event in next(browser.iter_pages(5))] == [True]
    assert sum(map(sum, index.get_entry_counts("side").values())) == 1


def test_migration_retains_forwarded_events_and_cursor(cluster, tmp_path):
    events, path = list(cluster.station.site.audit.iter_events()), tmp_path / "doors.db"
    path.touch()
    with closing(Database(path, {"copies": SCHEMA["copies"]})) as db:
        ForwardedEventStore(db).add_events("key", events, (7, "hash"))
    with closing(ForwardedEventStore(Database(path, SCHEMA))) as store:
        assert (list(store.iter_events()), store.get_cursor("key")) == (events, (7, "hash"))
        store.add_events("key", [*events, events[0]._replace(hash="new")], (8, "new"))
        assert store.get_last_id() == len(events) + 1

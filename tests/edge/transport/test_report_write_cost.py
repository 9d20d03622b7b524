"""The database pages that a station writes for one report do not depend on the number of doors."""

from hashlib import sha256
from statistics import median

import pytest

from edge.clock import format_timestamp
from edge.domain.events import StoredEvent
from edge.domain.fields import DOOR_RULE_KIND
from edge.operations.doors import MAX_DOORS
from edge.site import Site
from edge.store.roster.replication_state import read_reports
from edge.store.wal import get_wal_size
from edge.transport.replication.node_keys import NodeKeys
from edge.transport.replication.replica_status import REPORT_INTERVAL_SECONDS, REPORT_TIMEOUT_SECONDS
from edge.transport.replication.report_handler import Report, ReportHandler
from tests.support.storage import FakeClock, make_site

WAL_FRAME_BYTES = 24 + 4096


class ReportingSite:
    """A station with `door_count` followers, each of which has sent one report."""

    def __init__(self, site, door_count):
        self.site, self._event_count = site, 0
        self.door_keys = [sha256(b"%d" % index).hexdigest() for index in range(door_count)]
        with site.roster.change("test") as change:
            for door_key in self.door_keys:
                change.set_rule(DOOR_RULE_KIND, door_key, {"name": door_key[:8]})
        self.restart_handler()
        for door_key in self.door_keys:
            self.store_report(door_key, **self.build_event_fields())

    def restart_handler(self):
        self._handler = ReportHandler(self.site, NodeKeys(bytes(32)))

    def build_event_fields(self):
        """Return the report fields that forward one new event."""
        self._event_count += 1
        digest = sha256(b"event %d" % self._event_count).hexdigest()
        event = dict.fromkeys(StoredEvent._fields) | {
            "seq": self._event_count,
            "stretch": "segment",
            "time": format_timestamp(self.site.clock.now()),
            "clock_trusted": 1,
            "door": "side",
            "type": "tamper",
            "hash": digest,
        }
        return {"events": [list(event.values())], "mark": [self._event_count, digest]}

    def store_report(self, door_key, alarms=(), **extra_fields):
        fields = {
            "name": door_key[:8],
            "checksum": self.site.roster.get_checksum(),
            "position": ["stream", 0],
            "lacking": False,
            "people": 0,
            "condition": {"alarms": list(alarms), "padding": "x" * 550},  # As large as a daemon's.
            "site_lockdown": {"on": False},
            "own_lockdown": False,
            "open_hours": None,
            "method": "hand",
            "more_uses": False,
            "more_events": False,
        }
        assert self._handler.store_report(Report(door_key, fields | extra_fields, True))

    def count_written_pages(self, door_key, **fields):
        """Store a report with `fields`, and return the number of frames that it appends to all WAL files."""
        databases = self.site.roster.db, self.site.forwarded_events._db, self.site.audit.db
        assert all(db.truncate_wal() for db in databases)
        self.store_report(door_key, **fields)
        return sum(get_wal_size(db.path) // WAL_FRAME_BYTES for db in databases)


@pytest.fixture(scope="module", params=[1, 40, MAX_DOORS])
def station(request, tmp_path_factory):
    with Site(make_site(tmp_path_factory.mktemp("station") / "site"), FakeClock()) as site:
        yield ReportingSite(site, request.param)


def test_alarm_report_writes_constant_page_count(station):
    page_counts = [
        station.count_written_pages(door_key, alarms=alarms, **station.build_event_fields())
        for door_key in (station.door_keys[0], station.door_keys[-1])
        for alarms in (["tamper"], []) * 5
    ]
    # The report, its mirror row, the cursor, the event and its four index entries. A page split adds more.
    assert median(page_counts) == 8, page_counts


def test_report_times_write_constant_page_count(station):
    for door_key in (station.door_keys[0], station.door_keys[-1]):
        station.site.clock.advance(seconds=2 * REPORT_INTERVAL_SECONDS)
        assert station.count_written_pages(door_key) == 2  # The shard and its mirror row.


def test_times_of_every_door_are_stored_across_restarts(station):
    site = station.site
    for door_keys in (station.door_keys, station.door_keys[::-1]):
        station.restart_handler()
        expected_times = {}
        for door_key in door_keys:
            site.clock.advance(seconds=REPORT_TIMEOUT_SECONDS)
            station.store_report(door_key)
            expected_times[door_key] = format_timestamp(site.clock.now())
        assert {key: report["heard"] for key, report in read_reports(site.roster).items()} == expected_times
    assert site.roster.db.has_valid_rows(check_indexes=True)

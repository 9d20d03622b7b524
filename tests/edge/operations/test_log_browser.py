"""Paging, counts and entry charts, compared with the command line's reader on the same events."""

import random
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise, product

import pytest

from edge.clock import format_timestamp
from edge.domain.events import NewEvent
from edge.errors import InputError
from edge.operations.event_search import EventFilter, SiteEventSearch
from edge.operations.log_browser import LogBrowser, PageCursor
from edge.operations.log_index import LogIndex
from edge.site import Site
from tests.support.storage import execute_sql

START_TIME, PAGE_SIZE = datetime(2030, 3, 29, tzinfo=UTC), 7  # Berlin's clocks change on 31 March.
TYPES = ("granted", "granted", "denied", "released", "forced_open", "door_opened")


class SiteEvents:
    """A station, and a door `side` whose random events it receives."""

    def __init__(self, station, door, seed):
        self.station, self.door, self.rng, self.index = station, door, random.Random(seed), LogIndex()

    def add_events(self, event_count):
        """Log events with equal times, clock jumps, duress and voided grants at both doors."""
        rng = self.rng
        for site in (self.station, self.door):
            entries, hours = [], 0
            last_seq = site.audit.get_last_seq()
            for _ in range(event_count):
                hours = rng.randrange(72) if rng.random() < 0.05 else hours + rng.choice([0, 0, 1.3])
                entry = NewEvent(rng.choice(TYPES), rng.choice(["a1", "b2", None]), clock_trusted=True)
                entry = replace(entry, time=format_timestamp(START_TIME + timedelta(hours=hours)))
                is_duress = entry.type in ("granted", "denied") and rng.random() < 0.2
                entries.append(replace(entry, detail={"duress": True} if is_duress else {}))
                if entry.type == "granted" and rng.random() < 0.2:
                    entries.append(
                        replace(entry, type="denied", detail={"withdraws": last_seq + len(entries)})
                    )
            site.audit.append_all(entries)
        self.station.forwarded_events.add_events("key", list(self.door.audit.iter_events()), (1, ""))

    def create_browser(self, event_filter):
        return LogBrowser(self.station, self.index, event_filter)

    def list_expected(self, event_filter):
        types = event_filter.types
        return [
            event
            for event in SiteEventSearch(self.station).log.iter_events(replace(event_filter, types=()))
            if not types or event.type in types or ("duress" in types and event.details.get("duress"))
        ]


@pytest.fixture(params=range(3))
def site_events(request, tmp_path):
    settings = {"door.time_zone": "Europe/Berlin"}
    with (
        Site.create(
            tmp_path / "front", simulated=True, settings=settings | {"door.name": "front"}
        ) as station,
        Site.create(tmp_path / "side", simulated=True, settings=settings | {"door.name": "side"}) as door,
    ):
        (site_events := SiteEvents(station, door, request.param)).add_events(60)
        yield site_events


def test_pages_and_counts_cover_each_match_once(site_events):
    site_events.index.refresh_tables(site_events.station)
    site_events.add_events(40)  # The index must add these to what it has read.
    for types, person, since, until, door in product(
        [
            (),
            ["granted", "released"],
            ["duress", "forced_open"],
            ["grant_withdrawn", "denied", "duress"],
            ["x"],
        ],
        [None, "a1"],
        [None, "2030-03-29T11:00:00.000Z"],
        [None, "2030-03-31T00:00:00.000Z"],
        [None, "front", "side", "unknown"],
    ):
        event_filter = EventFilter(types, person, since, until, door)
        browser, expected = site_events.create_browser(event_filter), site_events.list_expected(event_filter)
        pages = list(browser.iter_pages(PAGE_SIZE))
        assert Counter(event for page in pages for event in page) == Counter(expected), event_filter
        assert all(len(page) == PAGE_SIZE for page in pages[:-1]) and (pages[-1] or not expected)
        assert [browser.count_events(limit) for limit in (1000, 5)] == [len(expected), min(len(expected), 5)]


def test_new_and_late_events_do_not_shift_older_pages(site_events):
    browser, pages = site_events.create_browser(EventFilter()), {}
    cursor = browser.read_page(browser.newest_cursor, PAGE_SIZE).older_cursor
    while cursor:
        pages[str(cursor)], cursor = browser.read_page(cursor, PAGE_SIZE)
    site_events.add_events(30)
    browser = site_events.create_browser(EventFilter())
    assert len(pages) > 10
    assert pages == {text: browser.read_page(PageCursor.parse_text(text), PAGE_SIZE).events for text in pages}


def test_newer_cursor_leads_back_to_the_previous_page(tmp_path):
    with Site.create(tmp_path / "site", simulated=True) as site:
        times = [format_timestamp(START_TIME + timedelta(hours=index // 3)) for index in range(40)]
        site.audit.append_all([NewEvent("tamper", time=time) for time in times])
        copies = [event._replace(door="side", hash=f"{event.seq}") for event in site.audit.iter_events()]
        site.forwarded_events.add_events("key", copies[::2], (1, ""))
        browser = LogBrowser(site, LogIndex(), EventFilter(["tamper"]))
        cursors = [browser.newest_cursor]
        while cursor := browser.read_page(cursors[-1], PAGE_SIZE).older_cursor:
            cursors.append(cursor)
        assert browser.find_newer_cursor(cursors[1], PAGE_SIZE) is None
        for previous_cursor, cursor in pairwise(cursors[1:]):
            newer_page = browser.read_page(browser.find_newer_cursor(cursor, PAGE_SIZE), PAGE_SIZE)
            assert newer_page.events == browser.read_page(previous_cursor, PAGE_SIZE).events


@pytest.mark.parametrize("door", [None, "front", "side"])
def test_entries_are_counted_by_local_day_and_hour(site_events, door):
    site_events.index.refresh_tables(site_events.station)
    site_events.add_events(20)
    site_events.index.refresh_tables(site_events.station)
    entries = site_events.list_expected(EventFilter(["granted", "released"], door=door))
    local_times = [event.instant.astimezone(site_events.station.zone) for event in entries]
    assert Counter((time.date(), time.hour) for time in local_times) == {
        (day, hour): count
        for day, counts in site_events.index.get_entry_counts(door).items()
        for hour, count in enumerate(counts)
        if count
    }


def test_index_forgets_a_discarded_store_of_forwarded_events(site_events):
    assert site_events.create_browser(EventFilter(door="side")).count_events(5) == 5
    site_events.station.discard_forwarded_events()
    assert site_events.create_browser(EventFilter(door="side")).count_events(5) == 0
    assert not site_events.index.get_entry_counts("side")


def test_dropped_release_is_not_an_entry(tmp_path):
    with Site.create(tmp_path / "site", simulated=True) as site:
        site.audit.append("release_dropped", detail={"withdraws": site.audit.append("released")})
        assert LogBrowser(site, index := LogIndex(), EventFilter(["released"])).count_events(5) == 0
        assert not any(map(any, index.get_entry_counts(None).values()))


@pytest.mark.parametrize("column", ["time", "door", "type", "person", "detail", "actor"])
@pytest.mark.parametrize("value_sql", ["x'ff'", "'2' || x'ff'", "'{\"access\": 7}'"])
def test_corrupt_event_does_not_hide_the_others(tmp_path, column, value_sql):
    with Site.create(tmp_path / "site", simulated=True) as site:
        for event_type in ("person_added", "granted", "granted"):
            seq = site.audit.append(event_type, person="a1", detail={"everywhere": True})
        execute_sql(site.paths.audit, f"UPDATE events SET {column} = {value_sql} WHERE seq < {seq}")
        browser = LogBrowser(site, LogIndex(), EventFilter())
        events = browser.read_page(browser.newest_cursor, PAGE_SIZE).events
        assert events[-1].seq == seq and browser.find_rights(events)[-1].right == "every door, always"


@pytest.mark.parametrize("text", ["7", "1_2_Z", "1_2_-3_Z", "²_0_0_Z", f"{2**64}_0_0_Z"])
def test_invalid_cursor_is_rejected(text):
    with pytest.raises(InputError, match="search again"):
        PageCursor.parse_text(text)

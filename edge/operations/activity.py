"""Counts of recent denials, updated incrementally from new events."""

import threading
from collections import Counter
from datetime import datetime, timedelta
from typing import NamedTuple

from edge.clock import format_timestamp
from edge.site import Site
from edge.store.log import aggregates

WINDOW_DAYS = 14


class DecisionCount(NamedTuple):
    bucket_start: datetime  # The start of a 15-minute bucket, in the site's time zone.
    door: str
    reason: str | None
    event_count: int


class ActivityAggregator:
    """A thread-safe cache of denial counts, for a long-running process.

    At a station, the cache also covers the events that other doors have forwarded.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cursors: dict[str, int] = {}
        self._counts: Counter[aggregates.DenialKey] = Counter()

    def count_denials(self, site: Site) -> list[DecisionCount]:
        with self._lock:
            self._read_new_events(site)
            since, zone = _get_window_start(site), site.zone
            self._counts = counts = Counter(
                {key: count for key, count in self._counts.items() if key[0] >= since}
            )
            return [
                DecisionCount(datetime.fromisoformat(timestamp).astimezone(zone), door, reason, count)
                for (timestamp, door, reason), count in counts.items()
            ]

    def _read_new_events(self, site: Site) -> None:
        since = _get_window_start(site)
        if not self._cursors:
            self._cursors["own"] = site.audit.find_last_seq_before(since)
        sources = {"own": site.audit.db} | (
            {"copies": site.forwarded_events.db} if site.paths.forwarded_events.exists() else {}
        )
        for source_name, db in sources.items():
            for id_range in aggregates.iter_row_ranges(db, self._cursors.get(source_name, 0)):
                self._counts.update(aggregates.count_denials(db, id_range, since))
                self._cursors[source_name] = id_range[1]


def _get_window_start(site: Site) -> str:
    return format_timestamp(site.clock.now() - timedelta(days=WINDOW_DAYS + 1))

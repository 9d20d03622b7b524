"""Queries on the audit log. The queries need no keys or settings, and hold no long transaction."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from edge.domain.events import CHANGE_TYPES, FORKED, RESTORED, NewEvent, StoredEvent
from edge.domain.hash_chain import Head, TamperingError, is_hash_valid
from edge.domain.log_extract import LogExtract
from edge.store.database import Database
from edge.store.log.columns import COLUMNS, VOIDS_GRANT_SQL

PAGE_SIZE = 5000
MAX_SEQ = 2**63 - 1


@dataclass(frozen=True)
class EventFilter:
    """Criteria for selecting events. `since` is inclusive and `until` is exclusive.

    `since` and `until` are in the format of `edge.clock.format_timestamp`. `person` is a person id.
    """

    types: Sequence[str] = ()
    person: str | None = None
    since: str | None = None
    until: str | None = None
    door: str | None = None
    voiding_only: bool = False  # Select only the events that void a grant.
    seqs: Sequence[int] = ()

    def to_sql(self, by_time: bool = False) -> tuple[str, list[object]]:
        """Return (WHERE condition, parameters). The first parameter is the lower time bound.

        A unary plus disables the index on `type` if `person`, `seqs` or `by_time` implies a better index.
        """
        clauses = ["time >= ?", "time < ?"]
        parameters: list[object] = [self.since or "", self.until or "Z"]
        for column, value in (("person", self.person), ("door", self.door)):
            if value:
                clauses.append(f"{column} = ?")
                parameters.append(value)
        if self.seqs:
            clauses.append("seq IN (SELECT value FROM json_each(?))")
            parameters.append(json.dumps(self.seqs))
        if self.types:
            no_index_prefix = "+" * bool(self.person or self.seqs or by_time)
            clauses.append(f"{no_index_prefix}type IN ({', '.join('?' * len(self.types))})")
            parameters += self.types
        return " AND ".join(clauses + ["+" + VOIDS_GRANT_SQL] * self.voiding_only), parameters


ALL_EVENTS = EventFilter()


class AuditReader:
    def __init__(self, db: Database) -> None:
        self.db = db

    def get_head(self) -> Head:
        try:
            return Head(*self.db.get_meta("head"))
        except (TypeError, ValueError):
            raise TamperingError("the signed head of the log is missing") from None

    def get_head_and_seq_range(self) -> tuple[Head, int, int]:
        """Return (signed head, first stored seq, last stored seq) from one snapshot."""
        with self.db.read_transaction():
            return (
                self.get_head(),
                self.db.fetch_value("SELECT min(seq) FROM events") or 0,
                self.get_last_seq(),
            )

    def count_by_type(self) -> dict[str, int]:
        return dict(self.db.fetch_all("SELECT type, count(*) FROM events GROUP BY type"))

    def get_last_seq(self) -> int:
        return int(self.db.fetch_value("SELECT max(seq) FROM events") or 0)

    def find_last_seq_before(self, timestamp: str) -> int:
        """Return a sequence number up to which every event is earlier than the day of `timestamp`."""
        seq_ranges = self.get_seq_ranges(EventFilter(since=timestamp))
        return next((after_seq for after_seq, _ in seq_ranges), self.get_last_seq())

    def get_names(self, person_ids: Iterable[str] | None = None) -> dict[str, str]:
        """Return the names of `person_ids` (default: all) by id. Erased people are omitted."""
        if person_ids is None:
            return dict(self.db.fetch_all("SELECT person, name FROM names"))
        sql = "SELECT person, name FROM names WHERE person IN (SELECT value FROM json_each(?))"
        return dict(self.db.fetch_all(sql, [json.dumps(list(person_ids))]))

    def get_names_after(self, person_id: str, limit: int) -> dict[str, str]:
        sql = "SELECT person, name FROM names WHERE person > ? ORDER BY person LIMIT ?"
        return dict(self.db.fetch_all(sql, [person_id, limit]))

    def count_names(self) -> int:
        return int(self.db.fetch_value("SELECT count(*) FROM names"))

    def get_first_events(self, person_ids: list[str], event_type: str) -> list[StoredEvent]:
        """Return the oldest stored event of `event_type` for each of `person_ids` that has one."""
        sql = f"""SELECT {COLUMNS} FROM events WHERE seq IN (
                      SELECT (SELECT seq FROM events WHERE person = ids.value AND +type = ?
                              ORDER BY seq LIMIT 1)
                      FROM json_each(?) AS ids)"""
        return list(map(StoredEvent._make, self.db.fetch_all(sql, [event_type, json.dumps(person_ids)])))

    def get_segment_starts(self) -> dict[str, int]:
        """Return the sequence number of the first stored event of each log segment."""
        sql = "SELECT stretch, seq FROM events WHERE seq = (SELECT min(seq) FROM events) OR type = ?"
        return dict(self.db.fetch_all(sql, [RESTORED]))

    def fetch_page(self, after_seq: int, limit: int = PAGE_SIZE, through_seq: int = MAX_SEQ) -> list[Any]:
        """Return up to `limit` rows with `after_seq` < seq <= `through_seq`, oldest first.

        Each row is a tuple of `StoredEvent` fields.
        """
        sql = f"SELECT {COLUMNS} FROM events WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT ?"
        return self.db.fetch_all(sql, [after_seq, through_seq, limit])

    def iter_pages(self, after_seq: int, through_seq: int) -> Iterator[list[Any]]:
        while rows := self.fetch_page(after_seq, through_seq=through_seq):
            yield rows
            after_seq = rows[-1][0]

    def iter_events(
        self, event_filter: EventFilter = ALL_EVENTS, after_seq: int = 0
    ) -> Iterator[StoredEvent]:
        """Yield the events after `after_seq` that match `event_filter`, oldest first."""
        sql, parameters = _build_query(event_filter)
        for start_seq, end_seq in self.get_seq_ranges(event_filter):
            after_seq = max(after_seq, start_seq)
            while rows := self.db.fetch_all(
                f"{sql} ORDER BY seq LIMIT {PAGE_SIZE}", [after_seq, end_seq, *parameters]
            ):
                yield from map(StoredEvent._make, rows)
                after_seq = rows[-1][0]

    def get_latest(self, count: int, event_filter: EventFilter = ALL_EVENTS) -> list[StoredEvent]:
        """Return the newest `count` events that match `event_filter`, oldest first."""
        sql, parameters = _build_query(event_filter)
        rows: list[Any] = []
        for seq_range in reversed(self.get_seq_ranges(event_filter)):
            rows += self.db.fetch_all(
                f"{sql} ORDER BY seq DESC LIMIT ?", [*seq_range, *parameters, count - len(rows)]
            )
        return [StoredEvent._make(row) for row in reversed(rows)]

    def has_changes_after(self, seq: int) -> bool:
        sql = f"""SELECT 1 FROM events INDEXED BY events_by_type
                  WHERE type IN ({", ".join("?" * len(CHANGE_TYPES))}) AND seq > ? LIMIT 1"""
        return bool(self.db.fetch_value(sql, [*CHANGE_TYPES, seq]))

    def extract_changes(self, after_seq: int = 0) -> LogExtract:
        """Return the change events after `after_seq`, without the times of last use.

        The query uses the index on `type`, so events of other types add no cost.
        """
        # In the earlier formats, a FORKED event names the epoch of the events that follow it.
        earlier_forks = [item for item in self.fetch_with_validity([FORKED]) if item[0].seq <= after_seq]
        checked_events = earlier_forks + self.fetch_with_validity(CHANGE_TYPES, after_seq)
        names = self.get_names({event.person for event, _ in checked_events if isinstance(event.person, str)})
        return LogExtract(checked_events, names, pruned_through=self.get_head().base_seq)

    def fetch_with_validity(self, types: Sequence[str], after_seq: int = 0) -> list[tuple[StoredEvent, bool]]:
        """Return (event, whether its hash is valid) for the events of `types` after `after_seq`."""
        sql = f"""SELECT {COLUMNS}, (SELECT hash FROM events WHERE seq = e.seq - 1)
                  FROM events e INDEXED BY events_by_type
                  WHERE type IN ({", ".join("?" * len(types))}) AND seq > ? ORDER BY seq"""
        return [
            (StoredEvent._make(row), is_hash_valid(previous_hash, row))
            for *row, previous_hash in self.db.fetch_all(sql, [*types, after_seq])
        ]

    def contains_or_pruned(self, seq: int, event_hash: str) -> bool:
        """Return whether event `seq` is stored with the hash `event_hash`, or has been pruned."""
        if stored_hash := self.db.fetch_value("SELECT hash FROM events WHERE seq = ?", [seq]):
            return bool(stored_hash == event_hash)
        return seq < (self.db.fetch_value("SELECT min(seq) FROM events") or 0)

    def contains_entry(self, entry: NewEvent, after_seq: int) -> bool:
        sql = """SELECT 1 FROM events INDEXED BY events_by_type
                 WHERE type = ? AND seq > ? AND time = ? AND person IS ? AND detail IS ? LIMIT 1"""
        detail = json.dumps(entry.detail, default=str) if entry.detail else None
        return bool(self.db.fetch_value(sql, [entry.type, after_seq, entry.time, entry.person, detail]))

    def get_last_grant_times(self) -> dict[str, str]:
        """Return the time of each person's last grant that was logged with a trusted clock, by person id."""
        sql = "SELECT person, time, max(seq) FROM events WHERE type = 'granted' AND clock_trusted GROUP BY 1"
        return {person_id: time for person_id, time, _ in self.db.fetch_all(sql)}

    def find_day_index_mismatch(self, through_seq: int, corrupt_seqs: Sequence[int]) -> int | None:
        """Return the first seq up to `through_seq` that is indexed under the wrong day, or None.

        The events in `corrupt_seqs` are ignored.
        """
        sql = """SELECT seq FROM events WHERE seq >= ? AND seq < ? AND substr(time, 1, 10) IS NOT ?
                 AND seq NOT IN (SELECT value FROM json_each(?)) LIMIT 1"""
        for (start_seq, day), (end_seq, _) in pairwise([(0, None), *self.get_day_index(), (MAX_SEQ, None)]):
            parameters = [start_seq, min(end_seq, through_seq + 1), day, json.dumps(corrupt_seqs)]
            if seq := self.db.fetch_value(sql, parameters):
                return int(seq)
        return None

    def get_day_index(self) -> list[tuple[int, str]]:
        """Return (first seq, ISO date) for each run of consecutive events with the same UTC date."""
        return self.db.fetch_all("SELECT first_seq, CAST(day AS TEXT) FROM days ORDER BY first_seq")

    def get_seq_ranges(self, event_filter: EventFilter) -> list[tuple[int, int]]:
        """Return the (exclusive start, inclusive end) seq ranges that cover the days of `event_filter`.

        There is at most one range, unless the clock has jumped.
        """
        if not (event_filter.since or event_filter.until):
            return [(0, MAX_SEQ)]
        first_day, last_day = (event_filter.since or "")[:10], event_filter.until or "Z"
        boundaries: list[int] = []
        for seq, day in self.get_day_index():
            if (first_day <= day <= last_day) != len(boundaries) % 2:
                boundaries.append(seq - 1)
        return list(zip(boundaries[::2], [*boundaries[1::2], MAX_SEQ], strict=False))


def _build_query(event_filter: EventFilter) -> tuple[str, list[object]]:
    """Return (SQL, parameters) for `event_filter`. The caller must prepend the bounds of a seq range."""
    conditions, parameters = event_filter.to_sql()
    return f"SELECT {COLUMNS} FROM events WHERE seq > ? AND seq <= ? AND {conditions}", parameters

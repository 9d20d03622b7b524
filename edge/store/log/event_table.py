"""Keyset pagination, counts and summaries of an `events` table: a door's log, or the forwarded events.

Each query names its index, so that its cost follows the size of the result and not that of the table.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from edge.domain.events import ENTRY_TYPES, StoredEvent
from edge.store.database import Database
from edge.store.log.aggregates import BUCKET_SQL, RowRange
from edge.store.log.columns import COLUMNS, VOIDED_SEQ_SQL, VOIDS_GRANT_SQL
from edge.store.log.reader import AuditReader, EventFilter

_IN_JSON_ARRAY = "IN (SELECT value FROM json_each(?))"
_ROW_RANGE = "FROM events NOT INDEXED WHERE rowid > ? AND rowid <= ?"


class RowKey(NamedTuple):
    """A position in a table's order. `time` is empty for a table that is ordered by `rowid` alone."""

    time: str
    rowid: int


class Row(NamedTuple):
    key: RowKey
    event: StoredEvent


class RowGroup(NamedTuple):
    """The rows of one door and type. Entries are also grouped by `bucket_start`, a 15-minute interval."""

    door: str
    type: str
    bucket_start: str | None
    row_count: int
    first_rowid: int
    last_rowid: int


@dataclass(frozen=True)
class Selection:
    """The rows in `row_range` that match `event_filter`, except for `excluded_rowids`.

    If `rowids` is not empty, only those rows are considered.
    """

    event_filter: EventFilter
    row_range: RowRange
    excluded_rowids: Sequence[int] = ()
    rowids: Sequence[int] = ()


class EventTable(ABC):
    _is_time_ordered: bool

    def __init__(self, db: Database) -> None:
        self.db = db

    @abstractmethod
    def _choose_index(self, event_filter: EventFilter) -> str:
        """Return the clause that selects the best index for `event_filter`."""

    @abstractmethod
    def _narrow_selection(self, selection: Selection, key: RowKey | None, is_older: bool) -> list[Selection]:
        """Return disjoint selections that let the index skip the rows on the other side of `key`."""

    def fetch_rows(self, selection: Selection, key: RowKey, is_older: bool, limit: int) -> list[Row]:
        """Return the `limit` rows of `selection` that are nearest to `key`, nearest first.

        These are the rows before `key` if `is_older`, and otherwise the rows from `key` onward.
        """
        direction, operator = ("DESC", "<") if is_older else ("ASC", ">=")
        time_sql = "time" if self._is_time_ordered else "''"
        order_sql = f"time {direction}, " * self._is_time_ordered + f"rowid {direction}"
        rows: list[Row] = []
        for part in self._narrow_selection(selection, key, is_older)[:: -1 if is_older else 1]:
            source_sql, parameters = self._build_source(part)
            sql = f"""SELECT {time_sql}, rowid, {COLUMNS} {source_sql}
                      AND (+{time_sql}, +rowid) {operator} (?, ?) ORDER BY {order_sql} LIMIT ?"""
            rows += [
                Row(RowKey(*row[:2]), StoredEvent._make(row[2:]))
                for row in self.db.fetch_all(sql, [*parameters, *key, limit - len(rows)])
            ]
        return rows

    def count_rows(self, selection: Selection, limit: int) -> int:
        """Return the number of rows in `selection`, or `limit` if there are more."""
        row_count = 0
        for part in self._narrow_selection(selection, None, True):
            source_sql, parameters = self._build_source(part)
            sql = f"SELECT count(*) FROM (SELECT 1 {source_sql} LIMIT ?)"
            row_count += self.db.fetch_value(sql, [*parameters, limit - row_count])
        return row_count

    def _build_source(self, selection: Selection) -> tuple[str, list[object]]:
        """Return (FROM and WHERE clauses, parameters) for `selection`."""
        conditions, parameters = selection.event_filter.to_sql()
        for operator, rowids in (("NOT ", selection.excluded_rowids), ("", selection.rowids)):
            if rowids:
                conditions += f" AND rowid {operator}{_IN_JSON_ARRAY}"
                parameters.append(json.dumps(rowids))
        index_sql = "NOT INDEXED" if selection.rowids else self._choose_index(selection.event_filter)
        rowid_sql = "+rowid" if selection.rowids else "rowid"
        sql = f"FROM events {index_sql} WHERE {conditions} AND {rowid_sql} > ? AND {rowid_sql} <= ?"
        return sql, [*parameters, *selection.row_range]

    def fetch_events_of_people(
        self, person_ids: Collection[str], types: Sequence[str], use_type_index: bool
    ) -> list[StoredEvent]:
        """Return the events of `types` about `person_ids`, in the order in which they were stored."""
        sql = f"""SELECT {COLUMNS} FROM events INDEXED BY events_by_{"type" if use_type_index else "person"}
                  WHERE person {_IN_JSON_ARRAY} AND type {_IN_JSON_ARRAY} ORDER BY rowid"""
        rows = self.db.fetch_all(sql, [json.dumps(list(person_ids)), json.dumps(types)])
        return list(map(StoredEvent._make, rows))

    def group_rows(self, row_range: RowRange) -> Iterator[RowGroup]:
        sql = f"""SELECT door, type, iif(type IN {ENTRY_TYPES}, {BUCKET_SQL}, NULL),
                  count(*), min(rowid), max(rowid) {_ROW_RANGE} GROUP BY 1, 2, 3"""
        return map(RowGroup._make, self.db.fetch_all(sql, row_range))

    def find_duress_rows(self, row_range: RowRange) -> dict[int, str]:
        """Return the type of each duress decision in `row_range`, by rowid."""
        sql = f"""SELECT rowid, type {_ROW_RANGE} AND type IN ('granted', 'denied')
                  AND (reason = 'duress' OR instr(detail, '"duress": true'))"""
        return dict(self.db.fetch_all(sql, row_range))

    def iter_voided_entries(self, row_range: RowRange) -> Iterator[tuple[int, str, str]]:
        """Yield (rowid, door, bucket start) for each entry that an event in `row_range` voids."""
        voiding_sql = f"""SELECT door, stretch, {VOIDED_SEQ_SQL}, rowid {_ROW_RANGE}
                          AND ({VOIDS_GRANT_SQL} OR type = 'release_dropped')"""
        # Forwarded events can share a seq. The voided one is the last one stored before the voiding event.
        entry_sql = f"""SELECT rowid, door, {BUCKET_SQL} FROM events WHERE (door, stretch, seq) = (?, ?, ?)
                        AND +rowid < ? AND +type IN {ENTRY_TYPES} ORDER BY +rowid DESC LIMIT 1"""
        for voiding_row in self.db.fetch_all(voiding_sql, row_range):
            yield from self.db.fetch_all(entry_sql, voiding_row)


class LocalEventTable(EventTable):
    """The door's own log, in the order of `seq`, which is its rowid."""

    _is_time_ordered = False

    def __init__(self, log: AuditReader) -> None:
        super().__init__(log.db)
        self._log = log

    def _choose_index(self, event_filter: EventFilter) -> str:
        if event_filter.person:
            return "INDEXED BY events_by_person"
        return "INDEXED BY events_by_type" if event_filter.types else "NOT INDEXED"

    def _narrow_selection(self, selection: Selection, key: RowKey | None, is_older: bool) -> list[Selection]:
        start, end = selection.row_range
        if key:
            start, end = (start, min(end, key.rowid - 1)) if is_older else (max(start, key.rowid - 1), end)
        return [
            replace(selection, row_range=(max(start, day_start), min(end, day_end)))
            for day_start, day_end in self._log.get_seq_ranges(selection.event_filter)
        ]


class ForwardedEventTable(EventTable):
    """The other doors' events at a station, in the order of (`time`, `id`)."""

    _is_time_ordered = True

    def _choose_index(self, event_filter: EventFilter) -> str:
        """Return an index that ends in `time`. A filter with a `door` must also list its `types`."""
        criteria = {"person": event_filter.person, "door": event_filter.door, "type": event_filter.types}
        return f"INDEXED BY events_by_{next((name for name, value in criteria.items() if value), 'time')}"

    def _narrow_selection(self, selection: Selection, key: RowKey | None, is_older: bool) -> list[Selection]:
        event_filter = selection.event_filter
        if key and is_older:  # The space makes the exclusive bound include `key.time`.
            event_filter = replace(event_filter, until=min(event_filter.until or "Z", f"{key.time} "))
        elif key:
            event_filter = replace(event_filter, since=max(event_filter.since or "", key.time))
        return [replace(selection, event_filter=event_filter)]

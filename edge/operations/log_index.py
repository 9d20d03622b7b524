"""An in-memory summary of a site's events, with what the databases' own indexes cannot look up quickly."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, tzinfo
from typing import NamedTuple

from edge.domain.events import DURESS, GRANT_VOIDED
from edge.operations.site_events import explain_forwarded_corruption, find_forwarded_events
from edge.site import Site
from edge.store.log import aggregates
from edge.store.log.event_table import EventTable, ForwardedEventTable, LocalEventTable, Selection
from edge.store.log.reader import EventFilter

HourlyCounts = list[int]  # One count for each hour of a local day.


class _RowSpan(NamedTuple):
    row_count: int
    first_rowid: int
    last_rowid: int


@dataclass(frozen=True)
class TableSummary:
    """An immutable summary of one table's rows, up to `last_rowid`."""

    last_rowid: int = 0
    spans: dict[tuple[str, str], _RowSpan] = field(default_factory=dict)  # By (door, stored type).
    duress_types: dict[int, str] = field(default_factory=dict)  # The stored type of each duress row.
    voided_rowids: frozenset[int] = frozenset()

    def count_rows(self, types: tuple[str, ...]) -> int:
        return sum(span.row_count for (_, event_type), span in self.spans.items() if event_type in types)

    def iter_selections(self, event_filter: EventFilter) -> Iterator[Selection]:
        """Yield disjoint selections that cover `event_filter`, whose types may include the unstored ones.

        Those are `DURESS`, which a decision has in addition to its own type, and `GRANT_VOIDED`.
        """
        types, door = event_filter.types, event_filter.door
        if not (types or door):
            yield Selection(event_filter, (0, self.last_rowid))
            return
        duress_rowids = self.duress_types.keys() if DURESS in types else set()
        if rowids := list(duress_rowids | (self.voided_rowids if GRANT_VOIDED in types else set())):
            yield Selection(replace(event_filter, types=()), (0, self.last_rowid), rowids=rowids)
        spans = {
            key: span
            for key, span in self.spans.items()
            if door in (None, key[0]) and (not types or key[1] in types)
        }
        if spans:
            _, first_rowids, last_rowids = zip(*spans.values(), strict=True)
            yield Selection(
                replace(event_filter, types=list({event_type for _, event_type in spans})),
                (min(first_rowids) - 1, max(last_rowids)),
                excluded_rowids=list(duress_rowids | self.voided_rowids) if types else (),
            )


class IndexedTable(NamedTuple):
    table: EventTable
    summary: TableSummary


class LogIndex:
    """A thread-safe summary for a long-running process. After the first call, only new rows are read."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reset(None)

    def _reset(self, zone: tzinfo | None) -> None:
        self._zone = zone
        self._summaries: dict[type[EventTable], TableSummary] = defaultdict(TableSummary)
        # By door name, or None for all doors together.
        self._entry_counts: dict[str | None, dict[date, HourlyCounts]] = defaultdict(dict)

    def refresh_tables(self, site: Site) -> list[IndexedTable]:
        """Return the door's own log and then, at a station, the forwarded events, with current summaries."""
        tables: list[EventTable] = [LocalEventTable(site.audit)]
        if forwarded_events := find_forwarded_events(site):
            tables.append(ForwardedEventTable(forwarded_events.db))
        zone = site.zone
        with self._lock, explain_forwarded_corruption(site.paths.audit):
            last_rowids = {type(table): aggregates.get_last_rowid(table.db) for table in tables}
            has_shrunk = any(
                last_rowids.get(table_class, 0) < summary.last_rowid
                for table_class, summary in self._summaries.items()
            )
            if has_shrunk or zone != self._zone:
                self._reset(zone)
            for table in tables:
                for row_range in aggregates.iter_row_ranges(
                    table.db, self._summaries[type(table)].last_rowid
                ):
                    self._read_rows(table, row_range)
            return [IndexedTable(table, self._summaries[type(table)]) for table in tables]

    def get_entry_counts(self, door: str | None) -> dict[date, HourlyCounts]:
        """Return the entries at `door`, or at every door, by local date, as of the last `refresh_tables`."""
        with self._lock:
            return {day: list(counts) for day, counts in self._entry_counts.get(door, {}).items()}

    def _read_rows(self, table: EventTable, row_range: aggregates.RowRange) -> None:
        # Every query precedes the first update, so that a failed one leaves the summary consistent.
        groups, duress_types = table.group_rows(row_range), table.find_duress_rows(row_range)
        voided_entries = {rowid: entry for rowid, *entry in table.iter_voided_entries(row_range)}
        summary = self._summaries[type(table)]
        spans = dict(summary.spans)
        for door, event_type, bucket_start, row_count, first_rowid, last_rowid in groups:
            span = spans.get((door, event_type), _RowSpan(0, first_rowid, last_rowid))
            spans[door, event_type] = _RowSpan(
                span.row_count + row_count,
                min(span.first_rowid, first_rowid),
                max(span.last_rowid, last_rowid),
            )
            if bucket_start:
                self._add_entries(door, bucket_start, row_count)
        for rowid in voided_entries.keys() - summary.voided_rowids:
            door, bucket_start = voided_entries[rowid]
            self._add_entries(door, bucket_start, -1)
        self._summaries[type(table)] = TableSummary(
            row_range[1],
            spans,
            summary.duress_types | duress_types,
            summary.voided_rowids.union(voided_entries),
        )

    def _add_entries(self, door: str, bucket_start: str, entry_count: int) -> None:
        with suppress(ValueError, OverflowError):  # The event's time is corrupt.
            local_time = datetime.fromisoformat(bucket_start).astimezone(self._zone)
            for key in (door, None):
                self._entry_counts[key].setdefault(local_time.date(), [0] * 24)[local_time.hour] += (
                    entry_count
                )

"""The events that match a filter, in pages that later events do not shift, with each entrant's right."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, repeat
from typing import NamedTuple, Self

from edge.domain.events import GRANT_VOIDED, GRANTED, StoredEvent
from edge.errors import InputError
from edge.operations.log_index import LogIndex
from edge.operations.reports import ACCESS_TYPES, AccessHistory, EntryRight
from edge.operations.rule_names import get_rule_names
from edge.operations.site_events import explain_forwarded_corruption
from edge.site import Site
from edge.store.log.event_table import Row, RowKey
from edge.store.log.reader import MAX_SEQ, EventFilter

# Up to this many changes of access, reading them all is faster than reading all events of a page's people.
_MAX_SCANNED_ACCESS_EVENTS = 20_000


class PageCursor(NamedTuple):
    """The upper, exclusive boundary of a page, as a key in the log and a key in the forwarded events.

    A door that was offline forwards old events late. Those after `max_forwarded_id` are left out.
    """

    keys: tuple[RowKey, RowKey]
    max_forwarded_id: int

    def __str__(self) -> str:
        local_key, forwarded_key = self.keys
        return f"{local_key.rowid}_{self.max_forwarded_id}_{forwarded_key.rowid}_{forwarded_key.time}"

    @classmethod
    def parse_text(cls, text: str) -> Self:
        """Invert `__str__`, or raise `InputError`."""
        *numbers, time = text.split("_", 3)
        if len(numbers) < 3 or not all(number.isdecimal() and int(number) < MAX_SEQ for number in numbers):
            raise InputError("the link to this page of the log is incomplete: search again")
        seq, max_forwarded_id, forwarded_id = map(int, numbers)
        return cls((RowKey("", seq), RowKey(time, forwarded_id)), max_forwarded_id)


class EventPage(NamedTuple):
    events: list[StoredEvent]  # Oldest first.
    older_cursor: PageCursor | None  # None on the last page.


class LogBrowser:
    """The events of `site` that match `event_filter`, as they were when this object was created."""

    def __init__(self, site: Site, index: LogIndex, event_filter: EventFilter) -> None:
        self._site, self._filter, self._tables = site, event_filter, index.refresh_tables(site)
        self._access_history, self._loaded_person_ids = AccessHistory(site.zone), set[str]()
        last_seq, last_forwarded_id, *_ = (*(summary.last_rowid for _, summary in self._tables), 0)
        self.newest_cursor = PageCursor((RowKey("", last_seq + 1), RowKey("Z", 0)), last_forwarded_id)

    def count_events(self, limit: int) -> int:
        """Return the number of matching events, or `limit` if there are more."""
        event_count = 0
        with explain_forwarded_corruption(self._site.paths.audit):
            for table, summary in self._tables:
                for selection in summary.iter_selections(self._filter):
                    event_count += table.count_rows(selection, limit - event_count)
        return event_count

    def read_page(self, cursor: PageCursor, page_size: int) -> EventPage:
        events, older_cursor = self._read_from(cursor, page_size, is_older=True)
        return EventPage(events[::-1], older_cursor)

    def find_newer_cursor(self, cursor: PageCursor, page_size: int) -> PageCursor | None:
        """Return the cursor of the page before the one at `cursor`, or None if that is the newest page."""
        return self._read_from(cursor, page_size, is_older=False)[1]

    def iter_pages(self, page_size: int) -> Iterator[list[StoredEvent]]:
        """Yield the events of each page, starting with the newest page."""
        cursor: PageCursor | None = self.newest_cursor
        while cursor:
            events, cursor = self.read_page(cursor, page_size)
            yield events

    def find_rights(self, events: Sequence[StoredEvent]) -> list[EntryRight | None]:
        """Return, for each of `events` that is a grant, the right that allowed it."""
        person_ids = {
            event.person for event in events if event.type == GRANTED and isinstance(event.person, str)
        }
        if new_ids := person_ids - self._loaded_person_ids:
            with explain_forwarded_corruption(self._site.paths.audit):
                streams = [
                    table.fetch_events_of_people(
                        new_ids, ACCESS_TYPES, row_count <= _MAX_SCANNED_ACCESS_EVENTS
                    )
                    for table, summary in self._tables
                    if (row_count := summary.count_rows(ACCESS_TYPES))
                ]
            self._access_history.add_events(heapq.merge(*streams, key=lambda event: str(event.time)))
            self._loaded_person_ids |= new_ids
        names = get_rule_names(self._site, "group")
        return [
            self._access_history.find_right(event, names) if event.type == GRANTED else None
            for event in events
        ]

    def _read_from(
        self, cursor: PageCursor, page_size: int, is_older: bool
    ) -> tuple[list[StoredEvent], PageCursor | None]:
        """Return the events nearest to `cursor`, and the cursor beyond them if more events follow."""
        with explain_forwarded_corruption(self._site.paths.audit):
            streams = [
                zip(repeat(table_index), self._fetch_rows(table_index, cursor, page_size + 1, is_older))
                for table_index in range(len(self._tables))
            ]
        # Equal times are ordered by table, so that both directions agree.
        rows = heapq.merge(*streams, key=lambda item: (str(item[1].event.time), item[0]), reverse=is_older)
        events, keys = [], list(cursor.keys)
        for table_index, (key, event) in islice(rows, page_size):
            is_voided = key.rowid in self._tables[table_index].summary.voided_rowids
            events.append(event._replace(type=GRANT_VOIDED) if is_voided else event)
            keys[table_index] = key if is_older else RowKey(key.time, key.rowid + 1)
        return events, cursor._replace(keys=(keys[0], keys[1])) if next(rows, None) else None

    def _fetch_rows(self, table_index: int, cursor: PageCursor, limit: int, is_older: bool) -> list[Row]:
        if table_index and not cursor.max_forwarded_id:  # The query would scan every row, and return none.
            return []
        table, summary = self._tables[table_index]
        rows = []
        for selection in summary.iter_selections(self._filter):
            if table_index:
                start, end = selection.row_range
                selection = replace(selection, row_range=(start, min(end, cursor.max_forwarded_id)))
            rows += table.fetch_rows(selection, cursor.keys[table_index], is_older, limit)
        return sorted(rows, key=lambda row: row.key, reverse=is_older)

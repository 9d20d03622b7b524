"""Time-ordered queries on an `events` table that contains several doors' events, keyed by `id`."""

from collections.abc import Iterator

from edge.domain.events import StoredEvent
from edge.store.database import Database
from edge.store.log.columns import COLUMNS
from edge.store.log.reader import ALL_EVENTS, PAGE_SIZE, EventFilter


class TimeOrderedEventReader:
    def __init__(self, db: Database, base_condition: str = "TRUE") -> None:
        """Restrict `iter_events` and `get_latest` to rows of `db` that satisfy the SQL `base_condition`."""
        self._db, self._base_condition = db, base_condition

    @property
    def db(self) -> Database:
        return self._db

    def count_by_type(self) -> dict[str, int]:
        return dict(self._db.fetch_all("SELECT type, count(*) FROM events GROUP BY type"))

    def iter_events(self, event_filter: EventFilter = ALL_EVENTS) -> Iterator[StoredEvent]:
        """Yield the events that match `event_filter` in time order.

        Each page is a separate query, so writers do not wait.
        """
        selection, parameters = self._build_selection(event_filter)
        sql = f"""SELECT id, {COLUMNS} FROM {selection} AND (time > ? OR id > ?)
                  ORDER BY time, id LIMIT {PAGE_SIZE}"""
        last_time, last_id = event_filter.since or "", 0
        while rows := self._db.fetch_all(sql, [last_time, *parameters[1:], last_time, last_id]):
            events = [StoredEvent._make(row[1:]) for row in rows]
            yield from events
            last_time, last_id = events[-1].time, rows[-1][0]

    def get_latest(self, count: int, event_filter: EventFilter = ALL_EVENTS) -> list[StoredEvent]:
        selection, parameters = self._build_selection(event_filter)
        sql = f"SELECT {COLUMNS} FROM {selection} ORDER BY time DESC, id DESC LIMIT ?"
        return [StoredEvent._make(row) for row in reversed(self._db.fetch_all(sql, [*parameters, count]))]

    def _build_selection(self, event_filter: EventFilter) -> tuple[str, list[object]]:
        """Return (table and WHERE clause, parameters). The first parameter is the lower time bound."""
        conditions, parameters = event_filter.to_sql(by_time=True)
        return f"events WHERE {conditions} AND {self._base_condition}", parameters

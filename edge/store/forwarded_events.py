"""A station's store of the events that its followers forward.

Backups exclude this store, because followers resend any events that the station loses.
"""

from collections.abc import Sequence

from edge.domain.events import StoredEvent
from edge.store.database import Schema
from edge.store.log.columns import COLUMN_DEFINITIONS, COLUMNS, PLACEHOLDERS, VOIDED_SEQ_SQL, VOIDS_GRANT_SQL
from edge.store.log.reader import MAX_SEQ, EventFilter
from edge.store.log.time_ordered_reader import TimeOrderedEventReader

SCHEMA: Schema = {
    "copies": f"""
        CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
        CREATE TABLE events (id INTEGER PRIMARY KEY, {COLUMN_DEFINITIONS}, UNIQUE (door, stretch, seq));
        CREATE INDEX events_by_time ON events (time);
        CREATE INDEX events_by_type ON events (type, time);
        CREATE INDEX events_by_person ON events (person, time) WHERE person IS NOT NULL;
    """,
    # A door reuses sequence numbers within a log segment if its log is rolled back without a restore, as by a
    # lost WAL or an SD card image. Only the hash distinguishes a new event from a resent one.
    "unique_hash": f"""
        ALTER TABLE events RENAME TO old_events;
        CREATE TABLE events (id INTEGER PRIMARY KEY, {COLUMN_DEFINITIONS}, UNIQUE (door, stretch, seq, hash));
        INSERT INTO events SELECT * FROM old_events;
        DROP TABLE old_events;
        CREATE INDEX events_by_time ON events (time);
        CREATE INDEX events_by_type ON events (type, time);
        CREATE INDEX events_by_person ON events (person, time) WHERE person IS NOT NULL;
    """,
    "events_by_door": "CREATE INDEX events_by_door ON events (door, type, time);",
}

LogCursor = tuple[int, str]  # (seq, hash) of the event up to which a door's log has been forwarded.


class ForwardedEventStore(TimeOrderedEventReader):
    def close(self) -> None:
        self._db.close()

    def get_cursor(self, door_key: str) -> LogCursor:
        seq, digest = self._db.get_meta(door_key) or (0, "")
        return seq, digest

    def add_events(self, door_key: str, events: Sequence[StoredEvent], cursor: LogCursor) -> None:
        with self._db.write_transaction():
            self._db.execute_many(f"INSERT OR IGNORE INTO events ({COLUMNS}) VALUES ({PLACEHOLDERS})", events)
            self._db.set_meta(door_key, cursor)

    def has_door(self, door_name: str) -> bool:
        return bool(self._db.fetch_value("SELECT 1 FROM events WHERE door = ? LIMIT 1", [door_name]))

    def is_false_void_match(self, grant: StoredEvent) -> bool:
        """Return whether the events that void the seq of `grant` all refer to another event with that seq.

        If a door has reused a seq, a voiding event refers to the last event stored with that seq before it.
        """
        key = [grant.door, grant.stretch, grant.seq]
        sql = "SELECT hash, id FROM events WHERE (door, stretch, seq) = (?, ?, ?)"
        ids_by_hash = dict(self._db.fetch_all(sql, key))
        if len(ids_by_hash) < 2 or not (grant_id := ids_by_hash.get(grant.hash)):
            return False
        next_id = min((row_id for row_id in ids_by_hash.values() if row_id > grant_id), default=MAX_SEQ)
        sql = f"""SELECT 1 FROM events NOT INDEXED WHERE id > ? AND id < ? AND {VOIDS_GRANT_SQL}
                  AND (door, stretch, {VOIDED_SEQ_SQL}) = (?, ?, ?) LIMIT 1"""
        return not self._db.fetch_value(sql, [grant_id, next_id, *key])

    def _build_selection(self, event_filter: EventFilter) -> tuple[str, list[object]]:
        """Select with an index that ends in `time`. An index on `door` would need a sort for every page."""
        column = "person" if event_filter.person else "type" if event_filter.types else "time"
        conditions, parameters = event_filter.to_sql()
        return f"events INDEXED BY events_by_{column} WHERE {conditions}", parameters

    def prune_events(self, cutoff_time: str) -> None:
        self._db.execute("DELETE FROM events WHERE time < ?", [cutoff_time])

    def get_last_id(self) -> int:
        return int(self._db.fetch_value("SELECT max(id) FROM events") or 0)

    def get_events_in_id_range(
        self, after_id: int, through_id: int, event_filter: EventFilter
    ) -> list[StoredEvent]:
        conditions, parameters = event_filter.to_sql(by_time=True)
        sql = (
            f"SELECT {COLUMNS} FROM events NOT INDEXED WHERE id > ? AND id <= ? AND {conditions} ORDER BY id"
        )
        return list(map(StoredEvent._make, self._db.fetch_all(sql, [after_id, through_id, *parameters])))

"""The `alarms` table of audit.db. It changes in the transaction that logs the alarm's event.

No query reads `events`, so pruning the log loses no alarm, and the cost is independent of the log's size.
"""

import json
from collections.abc import Iterable
from dataclasses import astuple, fields

from edge.domain.alarms import AlarmKind, AlarmRecord, add_occurrence, find_occurrence
from edge.domain.events import StoredEvent
from edge.store.database import Database, SqlParameters

_COLUMN_NAMES = [field.name for field in fields(AlarmRecord)]
# A corrupt row can hold any type, and must not prevent an event from being logged.
_SELECT_SQL = "SELECT {} FROM alarms".format(
    ", ".join(
        f"ifnull(CAST({name} AS INTEGER), 0)" if "count" in name else f"ifnull(CAST({name} AS TEXT), '')"
        for name in _COLUMN_NAMES
    )
)
# An upsert keeps the rowid, which orders the alarms by creation.
_UPSERT_SQL = f"""INSERT INTO alarms VALUES ({", ".join("?" * len(_COLUMN_NAMES))}) ON CONFLICT DO UPDATE
                  SET {", ".join(f"{name} = excluded.{name}" for name in _COLUMN_NAMES)}"""
_OPEN_ROWS_SQL = "SELECT rowid FROM alarms INDEXED BY open_alarms WHERE count > acknowledged_count"


class AlarmStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    def list_open(self) -> list[AlarmRecord]:
        return self._select_records(f"rowid IN ({_OPEN_ROWS_SQL}) ORDER BY rowid", [])

    def find_by_id(self, alarm_id: str) -> AlarmRecord | None:
        return next(iter(self._select_records("id = ?", [alarm_id])), None)

    def find_latest(self, door: str, kind: str) -> AlarmRecord | None:
        return next(
            iter(self._select_records("door = ? AND kind = ? ORDER BY rowid DESC LIMIT 1", [door, kind])),
            None,
        )

    def list_current(self, door: str, extra_ids: Iterable[str]) -> list[AlarmRecord]:
        """Return the alarms of `door` that are open, are in `extra_ids`, or whose cause may last."""
        condition = f"""+door = :door AND rowid IN (
            {_OPEN_ROWS_SQL} AND door = :door
            UNION SELECT rowid FROM alarms WHERE id IN (SELECT value FROM json_each(:ids))
            UNION SELECT (SELECT max(rowid) FROM alarms WHERE door = :door AND kind = value)
                  FROM json_each(:kinds)
        ) ORDER BY rowid"""
        kinds = [kind for kind in AlarmKind if kind is not AlarmKind.DURESS]
        return self._select_records(
            condition, {"door": door, "ids": json.dumps(list(extra_ids)), "kinds": json.dumps(kinds)}
        )

    def save_record(self, record: AlarmRecord) -> None:
        self._db.execute(_UPSERT_SQL, astuple(record))

    def record_occurrences(self, events: Iterable[StoredEvent]) -> None:
        for occurrence in filter(None, map(find_occurrence, events)):
            self.save_record(add_occurrence(self.find_latest(occurrence.door, occurrence.kind), occurrence))

    def rebuild_indexes(self) -> None:
        """Rebuild the indexes. SQLite cannot update or delete a corrupt row that differs from its index."""
        self._db.execute("REINDEX alarms")

    def prune_acknowledged(self) -> None:
        """Delete the acknowledged alarms that are older than the oldest event."""
        self.rebuild_indexes()
        self._db.execute(
            """DELETE FROM alarms WHERE count <= acknowledged_count
               AND last_time < (SELECT time FROM events ORDER BY seq LIMIT 1)"""
        )

    def _select_records(self, condition: str, parameters: SqlParameters) -> list[AlarmRecord]:
        return [
            AlarmRecord(*row) for row in self._db.fetch_all(f"{_SELECT_SQL} WHERE {condition}", parameters)
        ]

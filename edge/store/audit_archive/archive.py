"""Write access to the audit archive, which stores the events of many doors.

Events are stored permanently. A person's name is deleted when the person is erased.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from edge import privileges
from edge.clock import format_timestamp
from edge.domain import fields
from edge.domain.change_events import encode_for_log
from edge.domain.changes import Change
from edge.domain.events import (
    CHANGE_TYPES,
    DROPPED,
    ERASED,
    GRANTED,
    NOT_IN_BACKUP,
    RESTORED,
    UNREADABLE,
    NewEvent,
    StoredEvent,
)
from edge.domain.hash_chain import ChainPosition, Head, TamperingError, is_hash_valid
from edge.domain.legacy.positions import LOWEST_VERSION
from edge.domain.log_extract import LogExtract
from edge.domain.text import escape_control_characters
from edge.errors import ConflictError, InputError
from edge.store import files
from edge.store.audit_archive.schema import APPLICATION_ID, POST_PULL_STATEMENTS, SCHEMA
from edge.store.database import Database
from edge.store.log.columns import COLUMNS, PLACEHOLDERS

TIME_ZONES_META_KEY = "time_zones"  # The value maps each door's public key to its time zone.


@dataclass(frozen=True)
class PinnedDoor:
    """A door in the archive, whose TLS certificate `fingerprint` and public signing `key` are pinned.

    `head` is the last verified head of the door's log, or None before the first complete pull. `verified_id`
    is the row id of the door's last verified event. The door's later rows are from an unfinished pull.
    """

    id: int
    url: str | None
    fingerprint: str
    key: str
    head: Head | None
    verified_id: int


def require_archive_file(path: Path) -> None:
    with path.open("rb") as file:
        header = file.read(72)
    if header and header[68:] != APPLICATION_ID.to_bytes(4):
        raise InputError(f"{path} is not a file made by `handgate audit pull`")


def read_log_extract(path: Path, door_key: str) -> LogExtract:
    """Return a `LogExtract` of the verified events of door `door_key` in the archive `path`.

    The extract also includes the erasures that other doors in the archive have logged.
    """
    require_archive_file(path)
    with closing(Database(path, SCHEMA, read_only=True, use_wal=False)) as db:
        sql = "SELECT id, verified_id FROM doors WHERE key = ? AND head NOTNULL"
        if not (door_rows := db.fetch_all(sql, [door_key])):
            raise InputError(f"{path} contains no events of the door that this backup is from")
        door_parameters = door_rows[0]
        from_clause = "FROM events e WHERE +door_id = ? AND +id <= ? AND type"
        previous_hash_sql = (
            "SELECT hash FROM events WHERE (door_id, stretch, seq) = (e.door_id, e.stretch, e.seq - 1)"
        )
        type_placeholders = ", ".join("?" * len(event_types := (*CHANGE_TYPES, RESTORED)))
        sql = f"SELECT {COLUMNS}, ({previous_hash_sql}) {from_clause} IN ({type_placeholders}) ORDER BY id"
        checked_events = [
            (StoredEvent._make(row), is_hash_valid(previous_hash, row))
            for *row, previous_hash in db.fetch_all(sql, [*door_parameters, *event_types])
        ]
        erasure = encode_for_log([Change(fields.ERASED, LOWEST_VERSION, True)])
        last_grants = db.fetch_all(
            f"SELECT person, time, max(id) {from_clause} = ? AND clock_trusted GROUP BY 1",
            [*door_parameters, GRANTED],
        )
        sql = f"SELECT {COLUMNS} {from_clause} = ? AND reason NOTNULL"
        placeholders = map(StoredEvent._make, db.fetch_all(sql, [*door_parameters, UNREADABLE]))
        return LogExtract(
            checked_events + [(event._replace(type=str(event.reason)), False) for event in placeholders],
            dict(db.fetch_all("SELECT person, name FROM names WHERE door_id = ?", door_parameters[:1])),
            {person_id: time for person_id, time, _ in last_grants},
            db.fetch_value(
                "SELECT seq - 1 FROM events WHERE +door_id = ? ORDER BY id LIMIT 1", door_parameters[:1]
            ),
            [NewEvent(ERASED, id, detail=erasure) for id in sorted(AuditArchive(db).get_erased_ids())],
        )


@contextmanager
def open_audit_archive(path: Path) -> Iterator["AuditArchive"]:
    with privileges.write_privileges(path.parent):
        files.ensure_file(path, files.PRIVATE_MODE)
    require_archive_file(path)
    # WAL mode is off, so that the archive is a single file that can be copied or opened read-only.
    with closing(Database(path, SCHEMA, use_wal=False)) as db:
        db.execute("PRAGMA cache_size=-32000")
        yield AuditArchive(db)


class AuditArchive:
    def __init__(self, db: Database) -> None:
        self.db = db

    def list_doors(self) -> list[PinnedDoor]:
        rows = self.db.fetch_all("SELECT id, url, fingerprint, key, head, verified_id FROM doors ORDER BY id")
        return [
            PinnedDoor(door_id, url, fingerprint, key, head and Head(*json.loads(head)), verified_id)
            for door_id, url, fingerprint, key, head, verified_id in rows
        ]

    def pin_door(self, name: str, url: str, fingerprint: str, key: str, time_zone: str | None) -> PinnedDoor:
        """Insert or update the door with the public key `key`, and remove `url` from any other door.

        `name`, `url`, the certificate's `fingerprint` and `time_zone` (if given) replace the stored values.
        """
        with self.db.write_transaction():
            self.db.execute("UPDATE doors SET url = NULL WHERE url = ?", [url])
            self.db.set_meta(
                TIME_ZONES_META_KEY,
                (self.db.get_meta(TIME_ZONES_META_KEY) or {}) | ({key: time_zone} if time_zone else {}),
            )
            self.db.execute(
                """INSERT INTO doors (name, url, fingerprint, key) VALUES (?, ?, ?, ?) ON CONFLICT (key)
                   DO UPDATE
                   SET (name, url, fingerprint) = (excluded.name, excluded.url, excluded.fingerprint)
                """,
                [name, url, fingerprint, key],
            )
        return next(door for door in self.list_doors() if door.key == key)

    def find_last_verified(self, door: PinnedDoor, log_segment: str, before_seq: int) -> ChainPosition | None:
        """Return the last verified position of `door` in `log_segment` below `before_seq`, or None."""
        sql = """SELECT seq, hash FROM events WHERE door_id = ? AND stretch = ? AND seq < ? AND +id <= ?
                 ORDER BY seq DESC LIMIT 1"""
        rows = self.db.fetch_all(sql, [door.id, log_segment, before_seq, door.verified_id])
        return ChainPosition(*rows[0]) if rows else None

    def find_unverified_range(self, door: PinnedDoor) -> tuple[int, ChainPosition] | None:
        """Return (first seq, last position) of the unverified events of `door`, or None if it has none."""
        sql = "SELECT seq, hash FROM events WHERE id > ? AND +door_id = ? ORDER BY id {} LIMIT 1"
        boundary_rows = [
            self.db.fetch_all(sql.format(order), [door.verified_id, door.id]) for order in ("ASC", "DESC")
        ]
        return (boundary_rows[0][0][0], ChainPosition(*boundary_rows[1][0])) if boundary_rows[0] else None

    def delete_unverified_events(self, door: PinnedDoor) -> None:
        with self._write_transaction(door):
            self.db.execute("DELETE FROM events WHERE id > ? AND +door_id = ?", [door.verified_id, door.id])

    def add_events(self, door: PinnedDoor, rows: Sequence[Sequence[Any]]) -> None:
        with self._write_transaction(door):
            sql = "SELECT 1 FROM events WHERE door_id = ? AND stretch = ? AND seq = ?"
            if self.db.fetch_value(sql, [door.id, rows[0][1], rows[0][0]]):
                raise ConflictError("another pull is writing this door to the same file: let it finish")
            self.db.execute_many(
                f"INSERT INTO events (door_id, {COLUMNS}) VALUES ({door.id}, {PLACEHOLDERS})", rows
            )

    def get_unverified_events(self, door: PinnedDoor, event_type: str) -> list[StoredEvent]:
        """Return the events of `event_type` that were fetched from `door` but are not yet verified."""
        sql = f"SELECT {COLUMNS} FROM events WHERE type = ? AND id > ? AND +door_id = ? ORDER BY id"
        return list(map(StoredEvent._make, self.db.fetch_all(sql, [event_type, door.verified_id, door.id])))

    def get_hashes(self, door: PinnedDoor, seqs: Sequence[int]) -> dict[int, list[str]]:
        """Return the event hashes of `door` for each of `seqs`.

        After a restore, several events may share a seq.
        """
        sql = "SELECT seq, hash FROM events WHERE door_id = ? AND seq IN (SELECT value FROM json_each(?))"
        hashes_by_seq: dict[int, list[str]] = {}
        for seq, digest in self.db.fetch_all(sql, [door.id, json.dumps(seqs)]) if seqs else ():
            hashes_by_seq.setdefault(seq, []).append(digest)
        return hashes_by_seq

    def mark_verified(self, door: PinnedDoor, head: Head, names: dict[str, str], findings: list[str]) -> None:
        """Mark the fetched events of `door` as verified against `head`, and store `names` and `findings`.

        Raise `TamperingError` if `head` does not match a stored event.
        """
        with self._write_transaction(door):
            if not self.db.fetch_value(
                "SELECT 1 FROM events WHERE door_id = ? AND stretch = ? AND seq = ? AND hash = ?",
                [door.id, head.stretch, head.seq, head.hash],
            ):
                raise TamperingError(f"the signed head (seq {head.seq}) matches no event of the log")
            self.db.execute(
                "UPDATE doors SET head = ?, pulled = ?, verified_id = ? WHERE id = ?",
                [json.dumps(head), _format_current_time(), self._get_last_event_id(door), door.id],
            )
            names = self._find_names_lost_in_restores(door, names) | names
            self.db.execute("DELETE FROM names WHERE door_id = ?", [door.id])
            rows = (
                (door.id, person_id, name, escape_control_characters(name))
                for person_id, name in names.items()
            )
            self.db.execute_many("INSERT INTO names VALUES (?, ?, ?, ?)", rows)
            self.db.execute(
                "DELETE FROM names WHERE person IN (SELECT person FROM log WHERE type = ?)", [ERASED]
            )
            for finding in findings:
                self.record_finding(door, finding)
        self.db.scrub_tables("names")
        with self.db.write_transaction():
            for statement in POST_PULL_STATEMENTS:
                self.db.execute(statement)

    def _find_names_lost_in_restores(self, door: PinnedDoor, names: dict[str, str]) -> dict[str, str]:
        """Return the archived names of `door` that `names` lacks because of a restore, not a removal."""
        stored_names = self.db.fetch_all("SELECT person, name FROM names WHERE door_id = ?", [door.id])
        missing_names = {person_id: name for person_id, name in stored_names if person_id not in names}
        restore_event_id = self.db.fetch_value(
            "SELECT max(id) FROM log WHERE type = ? AND door_id = ?", [RESTORED, door.id]
        )
        if not (missing_names and restore_event_id):
            return {}
        sql = """SELECT person, type = :dropped, max(id) FROM log
                 WHERE type IN (:dropped, 'person_added', 'person_updated')
                 AND door_id = :door AND reason IS NOT :lost GROUP BY person"""
        latest_rows = self.db.fetch_all(sql, {"door": door.id, "dropped": DROPPED, "lost": NOT_IN_BACKUP})
        removed_ids = {
            person_id
            for person_id, is_dropped, event_id in latest_rows
            if is_dropped or event_id > restore_event_id
        }
        return {person_id: name for person_id, name in missing_names.items() if person_id not in removed_ids}

    def get_erased_ids(self) -> set[str]:
        return {
            person_id for (person_id,) in self.db.fetch_all("SELECT person FROM log WHERE type = ?", [ERASED])
        }

    def record_finding(self, door: PinnedDoor, finding: str) -> None:
        self.db.execute("INSERT INTO findings VALUES (?, ?, ?)", [_format_current_time(), door.id, finding])

    def _get_last_event_id(self, door: PinnedDoor) -> int:
        sql = "SELECT id FROM events WHERE id > ? AND +door_id = ? ORDER BY id DESC LIMIT 1"
        return int(self.db.fetch_value(sql, [door.verified_id, door.id]) or door.verified_id)

    @contextmanager
    def _write_transaction(self, door: PinnedDoor) -> Iterator[None]:
        """Run a write transaction. Raise `ConflictError` if another pull has verified `door` meanwhile."""
        with self.db.write_transaction():
            verified_id = self.db.fetch_value("SELECT verified_id FROM doors WHERE id = ?", [door.id])
            if verified_id != door.verified_id:
                raise ConflictError("another pull has just written this door to the same file: pull again")
            yield


def _format_current_time() -> str:
    return format_timestamp(datetime.now(UTC))

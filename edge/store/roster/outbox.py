"""A transactional outbox that keeps the roster and the log consistent.

SQLite cannot commit the two files atomically. A change therefore commits its events to the roster's `outbox`
table, which this process or the next one flushes to the log. The roster also stores a cursor into the log,
with which `log_recovery` detects that either file has lost its newest part.
"""

import json
from contextlib import suppress
from typing import NamedTuple

from edge.domain.events import COPIED, FORKED, RESTORED, RULE_SET, NewEvent
from edge.domain.people import generate_id
from edge.store.database import Database
from edge.store.log import tokens
from edge.store.log.reader import AuditReader
from edge.store.log.writer import AuditLog
from edge.store.pending import decode_entries, encode_entries
from edge.store.roster.reader import RosterReader
from edge.store.roster.repair import OUTBOX_TABLE, ROW_LOST
from edge.store.roster.replication_state import GENERATION_RULE
from edge.store.roster.transaction import RosterTransaction

MAX_BATCH_ENTRIES = 500  # A grant waits for the log's write lock, so a large change is logged in batches.
_CURSOR_META_KEY = "log_mark"
# Logged instead of a batch that cannot be decoded.
_CORRUPT_BATCH_ENTRY = NewEvent(ROW_LOST, reason=OUTBOX_TABLE, actor="upkeep")


class LogCursor(NamedTuple):
    """The event up to which the roster contains every logged change. It is stored as a JSON array."""

    seq: int
    hash: str
    log_segment: str


def commit_change(change: RosterTransaction) -> None:
    """Store the records, the revision and the events of `change`. Call last in the transaction."""
    db = change.roster.db
    change.records.save()
    if change.entries or change.records.changed_subjects:
        db.set_meta("revision", change.revision)
    enqueue_entries(db, change.entries)


def enqueue_entries(db: Database, entries: list[NewEvent]) -> None:
    for start in range(0, len(entries), MAX_BATCH_ENTRIES):
        batch = encode_entries(entries[start : start + MAX_BATCH_ENTRIES]).decode()
        db.execute("INSERT INTO outbox VALUES (?, ?)", [generate_id(), batch])


def list_batch_ids(db: Database) -> list[str]:
    return [batch_id for (batch_id,) in db.fetch_all("SELECT id FROM outbox ORDER BY rowid")]


def _read_oldest_batch(db: Database) -> tuple[str, list[NewEvent]] | None:
    for batch_id, payload in db.fetch_all(
        "SELECT id, CAST(entries AS BLOB) FROM outbox ORDER BY rowid LIMIT 1"
    ):
        return batch_id, _decode_batch(payload)
    return None


def _decode_batch(payload: bytes | None) -> list[NewEvent]:
    with suppress(TypeError, ValueError, StopIteration):
        if payload and payload.startswith(b"["):  # Version 0.1 stored a JSON array without a checksum.
            return [NewEvent(**entry) for entry in json.loads(payload)]
        return next(iter(decode_entries(payload or b"").values()))
    return [_CORRUPT_BATCH_ENTRY]


def read_queued_entries(db: Database) -> list[NewEvent]:
    rows = db.fetch_all("SELECT CAST(entries AS BLOB) FROM outbox ORDER BY rowid")
    return [entry for (payload,) in rows for entry in _decode_batch(payload)]


def read_cursor(db: Database) -> LogCursor | None:
    return LogCursor(*stored_cursor[:3]) if (stored_cursor := db.get_meta(_CURSOR_META_KEY)) else None


def move_cursor_to_end(db: Database, log: AuditReader) -> None:
    for event in log.get_latest(1):
        db.set_meta(_CURSOR_META_KEY, LogCursor(event.seq, event.hash, event.stretch))


def delete_logged_batches(db: Database, log: AuditReader) -> None:
    """Delete the batches that are already in `log`, as after a crash during a flush. Hold the write lock."""
    batch_ids, delivered_id, cursor = list_batch_ids(db), log.db.get_meta("delivered"), read_cursor(db)
    delivered_ids = batch_ids[: batch_ids.index(delivered_id) + 1] if delivered_id in batch_ids else []
    db.execute_many("DELETE FROM outbox WHERE id = ?", ([batch_id] for batch_id in delivered_ids))
    while cursor and (batch := _read_oldest_batch(db)) and log.contains_entry(batch[1][0], cursor.seq):
        db.execute("DELETE FROM outbox WHERE id = ?", batch[:1])


def flush_outbox(roster: RosterReader, log: AuditLog) -> None:
    """Append each outbox batch to `log` and delete the batch.

    The caller must hold the roster's write lock, and the roster must already contain every logged change.
    """
    while batch := _read_oldest_batch(roster.db):
        batch_id, entries = batch
        with log.db.write_transaction():
            log.insert_entries(entries)
            _sync_names(roster, log, entries)
            tokens.delete_revoked(log.db, entries)
            log.db.set_meta("delivered", batch_id)
        # The roster's write lock prevents other processes from logging a roster change meanwhile.
        move_cursor_to_end(roster.db, log)
        roster.db.execute("DELETE FROM outbox WHERE id = ?", [batch_id])


def _may_affect_every_name(entry: NewEvent) -> bool:
    is_new_generation = (entry.type, entry.reason, entry.detail.get("name")) == (RULE_SET, *GENERATION_RULE)
    return is_new_generation or entry.type in (RESTORED, FORKED) or entry == _CORRUPT_BATCH_ENTRY


def _sync_names(roster: RosterReader, log: AuditLog, entries: list[NewEvent]) -> None:
    """Copy the names of the people in `entries` from the roster to the log's `names` table."""
    person_ids = {entry.person for entry in entries if entry.person}
    if any(map(_may_affect_every_name, entries)):
        person_ids |= {*log.get_names(), *roster.list_person_ids()}
    for entry in entries:
        if entry.type == COPIED:
            person_ids.update(roster.list_person_ids(since_revision=entry.detail["revision"] - 1))
    names, logged_names = roster.get_names(person_ids), log.get_names(person_ids)
    new_rows = sorted(names.items() - logged_names.items())  # In key order, each page is written once.
    log.db.execute_many("INSERT OR REPLACE INTO names VALUES (?, ?)", new_rows)
    log.db.execute_many(
        "DELETE FROM names WHERE person = ?", ([id] for id in logged_names.keys() - names.keys())
    )

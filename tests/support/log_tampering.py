"""Ways to tamper with an audit log, given write access to its file but not the door's signing key.

The log must contain at least 20 events.
"""

import json
from contextlib import contextmanager

from edge.domain.events import StoredEvent
from edge.domain.hash_chain import compute_event_hash
from edge.store.log.columns import COLUMNS, PLACEHOLDERS
from edge.store.log.corruption import CorruptionRecord
from tests.support.storage import execute_sql


def rebuild_hash_chain(db_path):
    """Recompute the event hashes in `db_path`, and update the chain's head record but not its signature."""
    head = json.loads(execute_sql(db_path, "SELECT value FROM meta WHERE key = 'head'")[0][0])
    previous_hash = head[1]
    for row in execute_sql(db_path, f"SELECT {COLUMNS} FROM events ORDER BY seq"):
        previous_hash = compute_event_hash(previous_hash, row[:-1])
        execute_sql(db_path, "UPDATE events SET hash = ? WHERE seq = ?", [previous_hash, row[0]])
    head[2:4] = row[0], previous_hash
    execute_sql(db_path, "UPDATE meta SET value = ? WHERE key = 'head'", [json.dumps(head)])


def rewrite_event(db_path, first_seq, last_seq, **fields):
    """Set `fields` on the event `first_seq` in `db_path`, and recompute the hashes up to `last_seq`."""
    rows = [
        StoredEvent._make(row) for row in execute_sql(db_path, f"SELECT {COLUMNS} FROM events ORDER BY seq")
    ]
    rows[first_seq - 1] = rows[first_seq - 1]._replace(**fields)
    for index in range(first_seq - 1, last_seq):
        rows[index] = rows[index]._replace(hash=compute_event_hash(rows[index - 1].hash, rows[index][:-1]))
        execute_sql(
            db_path, f"UPDATE events SET ({COLUMNS}) = ({PLACEHOLDERS}) WHERE seq = {index + 1}", rows[index]
        )


def _make_corruption_record_case(seq):
    """Return a function that replaces the event `seq` with a forged `CorruptionRecord` for event 12."""

    def edit_log(db_path):
        [(segment, timestamp, digest)] = execute_sql(
            db_path, "SELECT stretch, time, hash FROM events WHERE seq = 12"
        )
        [(previous_hash,)] = execute_sql(db_path, "SELECT hash FROM events WHERE seq = 11")
        corruption_record = CorruptionRecord(12, previous_hash, digest, segment, timestamp, None)
        rewrite_event(
            db_path, seq, max(seq, 11), type="event_damaged", detail=json.dumps(corruption_record._asdict())
        )

    return edit_log


def _make_sql_case(*statements, post_hook=None):
    def edit_log(db_path):
        for statement in statements:
            execute_sql(db_path, statement)
        if post_hook:
            post_hook(db_path)

    return edit_log


def _build_duplicate_event_sql(seq):
    return f"INSERT INTO events SELECT {seq}, {COLUMNS.removeprefix('seq, ')} FROM events WHERE seq = 12"


_EDIT_SQL = "UPDATE events SET type = 'granted' WHERE seq = 12"
_TRUNCATE_SQL = "DELETE FROM events WHERE seq > 17"

TAMPER_CASES = {
    "edited": _make_sql_case(_EDIT_SQL),
    "last edited": _make_sql_case("UPDATE events SET score = 9 WHERE seq = (SELECT max(seq) FROM events)"),
    "made binary": _make_sql_case("UPDATE events SET reason = x'ff00' WHERE seq = 12"),
    "removed": _make_sql_case("DELETE FROM events WHERE seq = 12"),
    "first removed": _make_sql_case("DELETE FROM events WHERE seq < 4"),
    "truncated": _make_sql_case(_TRUNCATE_SQL),
    "emptied": _make_sql_case("DELETE FROM events"),
    "inserted": _make_sql_case(
        "UPDATE events SET seq = -seq - 1 WHERE seq > 12",
        "UPDATE events SET seq = -seq WHERE seq < 0",
        _build_duplicate_event_sql(13),
    ),
    "appended": _make_sql_case(_build_duplicate_event_sql("(SELECT max(seq) + 1 FROM events)")),
    "prepended": _make_sql_case(_build_duplicate_event_sql(0)),
    "reordered": _make_sql_case(
        "UPDATE events SET seq = seq - 25 WHERE seq IN (12, 13)", "UPDATE events SET seq = -seq WHERE seq < 0"
    ),
    "edited and rechained": _make_sql_case(_EDIT_SQL, post_hook=rebuild_hash_chain),
    "truncated and rechained": _make_sql_case(_TRUNCATE_SQL, post_hook=rebuild_hash_chain),
    "corruption record for itself": _make_corruption_record_case(12),
    "corruption record for later event": _make_corruption_record_case(9),
    "head removed": _make_sql_case("DELETE FROM meta WHERE key = 'head'"),
}


@contextmanager
def alter_first_event(db_path):
    """Edit the first event in `db_path`, and restore it when the block ends."""
    execute_sql(db_path, "UPDATE events SET type = type || '!' WHERE seq = 1")
    try:
        yield
    finally:
        execute_sql(db_path, "UPDATE events SET type = rtrim(type, '!') WHERE seq = 1")

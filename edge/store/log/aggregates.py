"""Aggregate queries on an `events` table: a door's own log, or a station's forwarded events."""

from collections.abc import Iterator

from edge.store.database import Database

RowRange = tuple[int, int]  # Rowids: (exclusive start, inclusive end).
DenialKey = tuple[str, str, str | None]  # (bucket start, door, reason)
# The start of an event's 15-minute interval. Such intervals align with the hours of every time zone.
BUCKET_SQL = "printf('%s%02d:00Z', substr(time, 1, 14), substr(time, 15, 2) / 15 * 15)"
_MAX_RANGE_ROWS = 50_000  # Limits the duration of each read transaction.
_FROM_CLAUSE = "FROM events NOT INDEXED WHERE rowid > ? AND rowid <= ? AND time >= ?"


def get_last_rowid(db: Database) -> int:
    return int(db.fetch_value("SELECT max(rowid) FROM events") or 0)


def iter_row_ranges(db: Database, after_rowid: int) -> Iterator[RowRange]:
    last_rowid = get_last_rowid(db)
    return (
        (start, min(start + _MAX_RANGE_ROWS, last_rowid))
        for start in range(after_rowid, last_rowid, _MAX_RANGE_ROWS)
    )


def count_denials(db: Database, row_range: RowRange, start_time: str) -> dict[DenialKey, int]:
    """Count the denials in `row_range` of `db` from `start_time` onward, in 15-minute intervals."""
    sql = f"SELECT {BUCKET_SQL}, door, reason, count(*) {_FROM_CLAUSE} AND type = 'denied' GROUP BY 1, 2, 3"
    return {row[:3]: row[3] for row in db.fetch_all(sql, [*row_range, start_time])}

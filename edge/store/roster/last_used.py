"""The time of each person's last grant. Updates are not logged, and do not change the roster revision."""

import sqlite3
from collections.abc import Mapping

from edge.clock import Clock, format_timestamp
from edge.store.database import Database, StorageError


def record_use(db: Database, clock: Clock, person_id: str) -> None:
    """Set the last use of `person_id` to the current time. Skip the update if the roster is locked."""
    now = format_timestamp(clock.now())
    try:
        with db.busy_timeout(0.02):
            write_use_times(
                db, person_id, {"last_used": now, "idle_since": now if clock.is_trusted() else None}
            )
    except StorageError as error:
        if error.sqlite_code != sqlite3.SQLITE_BUSY:
            raise


def record_uses(db: Database, last_used_times: Mapping[str, str]) -> None:
    """Set each person's last use to the later of the stored time and the time in `last_used_times`.

    `last_used_times` is keyed by person id, and comes from another door or from a log.
    """
    db.execute_many(
        """UPDATE people SET last_used = max(coalesce(last_used, ''), :at),
                             idle_since = max(idle_since, :at) WHERE id = :id""",
        ({"id": person_id, "at": timestamp} for person_id, timestamp in last_used_times.items()),
    )


def read_use_times(db: Database, person_id: str) -> dict[str, str | None]:
    """Return the `last_used` and `idle_since` times of `person_id`. Both are None if there is no such row."""
    rows = db.fetch_all("SELECT last_used, idle_since FROM people WHERE id = ?", [person_id])
    return dict(zip(("last_used", "idle_since"), rows[0] if rows else (None, None), strict=True))


def write_use_times(db: Database, person_id: str, times: Mapping[str, object]) -> None:
    """Store the `times` that `read_use_times` returned."""
    sql = "UPDATE people SET last_used = ?, idle_since = ? WHERE id = ?"
    db.execute(sql, [times["last_used"], times["idle_since"], person_id])

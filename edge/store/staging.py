"""Bulk loading of the databases that a restore stages, which no other process has open."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from edge.store import files
from edge.store.database import Database, Schema
from edge.store.log import schema as audit_schema
from edge.store.log.columns import PLACEHOLDERS


def create_database(path: Path, schema: Schema, mode: int) -> Database:
    files.ensure_file(path, mode)
    return Database(path, schema)


@contextmanager
def bulk_load_transaction(path: Path, schema: Schema, mode: int) -> Iterator[Database]:
    """Create the database `path` with `schema` and the permission bits `mode`, for bulk inserts.

    Yield the database inside one write transaction.
    """
    with closing(create_database(path, schema, mode)) as db:
        db.execute("PRAGMA journal_mode=DELETE")  # WAL mode would write every page twice.
        db.execute("PRAGMA cache_size=-32000")
        with db.write_transaction():
            yield db
        db.execute("PRAGMA journal_mode=WAL")


def insert_events(log_db: Database, rows: Iterable[Sequence[Any]]) -> None:
    log_db.execute_many(f"INSERT INTO events VALUES ({PLACEHOLDERS})", rows)


def copy_log(source_path: Path, target_path: Path) -> None:
    files.ensure_file(target_path, files.PRIVATE_MODE)
    with closing(Database(source_path, audit_schema.SCHEMA)) as db:
        db.execute("VACUUM INTO ?", [str(target_path)])
    files.sync_to_disk(target_path)

"""Checkpoints that are safe from SQLite's WAL-reset bug (sqlite.org/wal.html), which 3.51.3 fixed.

A checkpoint reads the WAL index header before it copies frames. If an earlier checkpoint has copied every
frame, a commit in between resets the WAL, and the checkpoint then marks frames as copied that never were.
Those commits are lost. Running one checkpoint at a time does not prevent this. Nor does TRUNCATE mode, which
continues in PASSIVE mode if it cannot get the write lock.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

WAL_LIMIT_BYTES = 4 * 1024 * 1024
"""A larger WAL file is checkpointed. SQLite shrinks the file to this size when it next resets the WAL."""


def get_wal_size(database_path: Path) -> int:
    try:
        return Path(f"{database_path.resolve()}-wal").stat().st_size
    except FileNotFoundError:
        return 0


@contextmanager
def guard_checkpoint(database_path: Path) -> Iterator[None]:
    """Hold a read transaction on a second connection, which excludes the race and blocks no writer.

    If the WAL has uncopied frames, the reader uses the WAL, so no commit can reset it. Otherwise the reader
    uses only the database file, so no checkpoint can copy a frame, but the WAL can be truncated.
    """
    uri = f"{database_path.absolute().as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("PRAGMA schema_version").fetchall()
        yield

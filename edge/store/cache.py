"""A cache of encrypted values, keyed by hand id, so that start-up need not read every template.

Database errors are suppressed and the busy timeout is short, because the caller can recompute any value.
"""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

from edge.store import files
from edge.store.disk import Disk
from edge.store.site_paths import SitePaths

_BUSY_TIMEOUT_SECONDS = 0.05
_JSON_LIST_SQL = "(SELECT value FROM json_each(?))"
_CREATE_TABLE_SQL = "CREATE TABLE IF NOT EXISTS cache (id TEXT PRIMARY KEY, sealed BLOB)"
_CACHE_ERRORS = (sqlite3.Error, OSError, UnicodeError)


class Cache:
    def __init__(self, paths: SitePaths) -> None:
        self._path, self._disk = paths.cache, Disk(paths.root)

    def read(self, ids: Sequence[str]) -> dict[str, bytes]:
        sql = f"SELECT id, CAST(sealed AS BLOB) FROM cache WHERE id IN {_JSON_LIST_SQL}"
        try:
            with self._transaction() as db:
                return dict(db.execute(sql, [json.dumps(ids)]))
        except _CACHE_ERRORS as error:
            self._recover_from_error(error)
            return {}

    def write(self, sealed_values: Mapping[str, bytes]) -> None:
        """Store `sealed_values` by id. Do nothing if disk space is low, because the log needs the space."""
        if not sealed_values or self._disk.is_low_on_space():
            return
        try:
            files.ensure_file(self._path, files.PRIVATE_MODE)
            with self._transaction() as db:
                db.executemany("REPLACE INTO cache VALUES (?, ?)", sealed_values.items())
        except _CACHE_ERRORS as error:
            self._recover_from_error(error)

    def delete_all_except(self, ids: Sequence[str]) -> None:
        """Delete the rows whose id is not in `ids`. On any error, delete the whole cache instead."""
        try:
            with self._transaction() as db:
                db.execute(f"DELETE FROM cache WHERE id NOT IN {_JSON_LIST_SQL}", [json.dumps(ids)])
        except _CACHE_ERRORS:
            self.delete_files()

    def delete_files(self) -> None:
        for suffix in ("", "-journal"):
            with suppress(OSError):
                self._path.with_name(self._path.name + suffix).unlink()

    def _recover_from_error(self, error: Exception) -> None:
        """Delete the cache, unless `error` means only that the cache is locked or cannot be opened."""
        if getattr(error, "sqlite_errorcode", 0) not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN):
            self.delete_files()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        uri = f"{self._path.absolute().as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, timeout=_BUSY_TIMEOUT_SECONDS, uri=True)) as db, db:
            db.executescript(f"PRAGMA synchronous=OFF; PRAGMA secure_delete=ON; {_CREATE_TABLE_SQL}")
            yield db

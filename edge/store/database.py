"""A SQLite connection with durable commits, secure deletion and schema migrations."""

import json
import re
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from edge.errors import CorruptDataError, SiteDataError, UnsupportedFormatError
from edge.store.row_mirror import OWNER_CONDITION_SQL, CorruptRow, RowMirror, get_owner_column
from edge.store.wal import WAL_LIMIT_BYTES, get_wal_size, guard_checkpoint

BUSY_TIMEOUT_SECONDS = 30
_TRUNCATE_ATTEMPTS = 4
_LARGE_CACHE_KIB = 32 * 1024
SqlParameters = Sequence[object] | Mapping[str, object]
Schema = Mapping[str, str]
"""Migration scripts by name, oldest first. Append new scripts, and never edit a committed script."""


class StorageError(SiteDataError):
    """A SQLite error: for example, the database is full, corrupt, locked or inaccessible."""

    def __init__(self, path: Path, error: sqlite3.Error) -> None:
        self.path = path
        self.sqlite_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        self.is_disk_full = self.sqlite_code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
        self.is_corrupt = self.sqlite_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        hint = {
            sqlite3.SQLITE_BUSY: "another command is using it; try again",
            sqlite3.SQLITE_CANTOPEN: "check that the file exists, and run this with sudo",
            sqlite3.SQLITE_READONLY: "run this with sudo",
            sqlite3.SQLITE_FULL: "free some disk space",
            sqlite3.SQLITE_CORRUPT: "restore a backup",
        }.get(self.sqlite_code)
        super().__init__(f"{path}: {error}", hint)


class Database:
    """A connection to an existing, possibly empty, database file. Use it from one thread at a time.

    Every schema must have a `meta` table. SQLite errors are raised as `StorageError`.
    """

    def __init__(self, path: Path, schema: Schema, *, read_only: bool = False, use_wal: bool = True) -> None:
        self.path = path
        self.has_shadow_tables = False
        self._mirror: RowMirror | None = None
        with self._translate_errors():
            self._connection = sqlite3.connect(
                f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rw'}",
                uri=True,
                timeout=BUSY_TIMEOUT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
        try:
            for pragma in ("synchronous=FULL", "secure_delete=ON", "foreign_keys=ON", "temp_store=MEMORY"):
                self.execute(f"PRAGMA {pragma}")
            self.execute(f"PRAGMA journal_size_limit={WAL_LIMIT_BYTES}")
            self.execute("PRAGMA wal_autocheckpoint=0")  # Every checkpoint needs `guard_checkpoint`.
            self._apply_migrations(schema, use_wal)
            if "spares" in schema and not read_only:
                with self._translate_errors():
                    self._mirror = RowMirror(self._connection)
                    self._mirror.create_triggers()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StorageError(self.path, error) from error

    def execute(self, sql: str, parameters: SqlParameters = ()) -> int:
        """Execute `sql`, and return the number of rows changed. An autocommit write may run a checkpoint."""
        try:  # `_translate_errors` would take longer than a typical statement.
            row_count = (cursor := self._connection.execute(sql, parameters)).rowcount
            cursor.close()
        except sqlite3.Error as error:
            raise StorageError(self.path, error) from error
        if row_count > 0 and not self.in_transaction:
            self._checkpoint_oversized_wal()
        return row_count

    def execute_many(self, sql: str, rows: Iterable[SqlParameters]) -> None:
        with self._translate_errors():
            self._connection.executemany(sql, rows)

    def fetch_all(self, sql: str, parameters: SqlParameters = ()) -> list[Any]:
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            # A UTF-8 decoding error is an OperationalError without a SQLite error code.
            if not isinstance(error, sqlite3.OperationalError) or hasattr(error, "sqlite_errorcode"):
                raise StorageError(self.path, error) from error
        # This decoder is slower, so it is enabled only after a value with invalid UTF-8 is read.
        self._connection.text_factory = lambda raw_text: raw_text.decode(errors="replace")
        return list(self.iter_rows(sql, parameters))

    def iter_rows(self, sql: str, parameters: SqlParameters = ()) -> Iterator[Any]:
        with self._translate_errors():
            yield from self._connection.execute(sql, parameters)

    def fetch_value(self, sql: str, parameters: SqlParameters = ()) -> Any:
        """Run `sql` with `parameters`, and return the first row's first column, or None if there is none."""
        rows = self.fetch_all(sql, parameters)
        return rows[0][0] if rows else None

    def get_meta(self, key: str) -> Any:
        """Return the decoded JSON value of `key` in the `meta` table, or None if there is no such row."""
        try:
            return json.loads(self.fetch_value("SELECT value FROM meta WHERE key = ?", [key]) or "null")
        except (TypeError, ValueError):
            problem = f"{self.path} is corrupt (the meta value {key!r} is not valid JSON)"
            raise CorruptDataError(problem, "restore a backup") from None

    def set_meta(self, key: str, value: object) -> None:
        """Store `value` as JSON under `key` in the `meta` table.

        An existing row is updated in place. REPLACE would move it to the end of the table, which also writes
        the index and rebalances the pages of other rows.
        """
        parameters = {"key": key, "value": json.dumps(value)}
        # `+key` is read from the table. An upsert would trust the index, and mirror a corrupt key as valid.
        update_sql = """UPDATE meta SET value = :value
                        WHERE rowid = (SELECT rowid FROM meta WHERE key = :key) AND +key = :key"""
        if not self.execute(update_sql, parameters):
            self.execute("INSERT OR REPLACE INTO meta VALUES (:key, :value)", parameters)

    @property
    def in_transaction(self) -> bool:
        return self._connection.in_transaction

    @contextmanager
    def _transaction(self, begin_sql: str) -> Iterator[None]:
        self.execute(begin_sql)
        try:
            yield
            self.execute("COMMIT")
        finally:
            self._connection.rollback()

    @contextmanager
    def read_transaction(self) -> Iterator[None]:
        """Run the block on one consistent snapshot. An enclosing transaction is reused."""
        if self.in_transaction:
            yield
        else:
            with self._transaction("BEGIN"):
                yield

    @contextmanager
    def write_transaction(self) -> Iterator[None]:
        """Run the block in a transaction that takes the write lock immediately."""
        with self._transaction("BEGIN IMMEDIATE"):
            yield
        self._checkpoint_oversized_wal()

    @contextmanager
    def busy_timeout(self, seconds: float) -> Iterator[None]:
        """Set the timeout for other connections' locks to `seconds` for the duration of the block."""
        previous_timeout_ms = self.fetch_value("PRAGMA busy_timeout")
        self.execute(f"PRAGMA busy_timeout={round(seconds * 1000)}")
        try:
            yield
        finally:
            self.execute(f"PRAGMA busy_timeout={previous_timeout_ms}")

    @contextmanager
    def enlarge_cache(self) -> Iterator[None]:
        """Let the page cache grow in the block, so that a bulk change reads and writes fewer index pages."""
        previous_size = self.fetch_value("PRAGMA cache_size")
        self.execute(f"PRAGMA cache_size=-{_LARGE_CACHE_KIB}")
        try:
            yield
        finally:
            self.execute(f"PRAGMA cache_size={previous_size}")

    @contextmanager
    def defer_mirror_inserts(self, tables: Sequence[str], owner_ids: Collection[str]) -> Iterator[None]:
        """See `RowMirror.defer_inserts`."""
        assert self._mirror
        with self._translate_errors(), self._mirror.defer_inserts(tables, owner_ids):
            yield

    @contextmanager
    def disable_cache_spill(self) -> Iterator[None]:
        """Retain dirty pages in memory until COMMIT, so that only COMMIT can fail on a full disk."""
        self.execute("PRAGMA cache_spill=OFF")
        try:
            yield
        finally:
            self.execute("PRAGMA cache_spill=ON")

    @contextmanager
    def shadow_tables(self, excluded_tables: Sequence[str], owner_ids: list[str] | None) -> Iterator[None]:
        """Shadow the tables with in-memory copies, so that the block's writes need no lock or disk space.

        The writes are discarded afterwards. `excluded_tables` are not copied. Unless `owner_ids` is None,
        tables whose rows have an owner are copied with only the rows of `owner_ids`.
        """
        sql = "SELECT type, name, tbl_name, sql FROM main.sqlite_master WHERE sql NOTNULL ORDER BY type DESC"
        try:
            with self.rollback_savepoint():
                self.has_shadow_tables = True
                self.execute("PRAGMA defer_foreign_keys=ON")
                schema_rows = [
                    row for row in self.fetch_all(sql) if row[2] not in excluded_tables and row[2][0] != "_"
                ]
                for object_type, _, _, create_sql in schema_rows:
                    if object_type in ("table", "index") and "sqlite_" not in create_sql:
                        self.execute(re.sub("(TABLE|INDEX) ", r"\1 temp.", create_sql, count=1))
                for table in (name for object_type, name, _, _ in schema_rows if object_type == "table"):
                    columns = {row[1] for row in self.fetch_all(f"PRAGMA main.table_info({table})")}
                    owner_column = owner_ids is not None and get_owner_column(table, columns)
                    where_clause = f"WHERE {owner_column} {OWNER_CONDITION_SQL}" if owner_column else ""
                    copy_sql = (
                        f"INSERT INTO temp.{table} SELECT * FROM main.{table} {where_clause} ORDER BY rowid"
                    )
                    self.execute(copy_sql, {"owners": json.dumps(owner_ids)})
                yield
        finally:
            self.has_shadow_tables = False

    @contextmanager
    def rollback_savepoint(self) -> Iterator[None]:
        """Run the block in a savepoint that is always rolled back."""
        self.execute("SAVEPOINT pretence")
        try:
            yield
        finally:
            if self.in_transaction:
                self.execute("ROLLBACK TO pretence")
                self.execute("RELEASE pretence")

    def truncate_wal(self) -> bool:
        """Checkpoint and truncate the WAL, and return whether that succeeded.

        The pages are copied without the write lock, so a concurrent commit can make an attempt fail. The
        timeout is short, because a truncation that waits for a reader blocks the daemon's writes.
        """
        with self.busy_timeout(0.005):
            for _ in range(_TRUNCATE_ATTEMPTS):
                if not get_wal_size(self.path) or (
                    self._checkpoint_wal("PASSIVE") and self._checkpoint_wal("TRUNCATE")
                ):
                    return True
                time.sleep(0.01)
        return False

    def _checkpoint_oversized_wal(self) -> None:
        """Checkpoint a WAL that exceeds `WAL_LIMIT_BYTES`. Only writers call this: a read must stay fast."""
        if get_wal_size(self.path) > WAL_LIMIT_BYTES:
            with suppress(StorageError):  # The commit is durable, and the next commit retries.
                self._checkpoint_wal("PASSIVE")

    def _checkpoint_wal(self, mode: str) -> bool:
        """Run a checkpoint in `mode`, and return whether it completed and copied every frame."""
        with self._translate_errors(), guard_checkpoint(self.path):
            [(is_busy, frame_count, copied_count)] = self.fetch_all(f"PRAGMA main.wal_checkpoint({mode})")
        return not is_busy and copied_count == frame_count

    def scrub_tables(self, *tables: str) -> None:
        """Rewrite `tables` to remove all remnants of deleted rows. The caller must then `truncate_wal`.

        `secure_delete` zeroes a row at its current location, but not the stale copies in the free space of
        pages from which SQLite moved the row. Deleting all rows zeroes every page of the table.
        """
        with self.rewrite_transaction(), self._mirror.suspend_triggers() if self._mirror else nullcontext():
            for table in tables:
                self.execute(f"CREATE TEMP TABLE kept AS SELECT * FROM {table}")
                self.execute(f"DELETE FROM {table}")
                self.execute(f"INSERT INTO {table} SELECT * FROM kept")
                self.execute("DROP TABLE kept")

    @contextmanager
    def rewrite_transaction(self) -> Iterator[None]:
        """Run a write transaction with foreign keys disabled, so that tables can be emptied and refilled."""
        self.execute("PRAGMA foreign_keys=OFF")
        try:
            with self._translate_errors(), self.write_transaction():
                yield
        finally:
            self.execute("PRAGMA foreign_keys=ON")

    def has_valid_rows(
        self, owner_ids: list[str] | None = None, check_indexes: bool = False, check_meta: bool = False
    ) -> bool:
        """Return whether the rows equal their mirror rows, or True if the database has no mirror.

        `owner_ids` limits the check to the rules, the rows of those people or subjects and, with
        `check_meta`, the `meta` table. `check_indexes` adds the indexes.
        """
        try:
            with self.read_transaction(), self._translate_errors():
                return not self._mirror or (
                    self._mirror.is_consistent(owner_ids, ("rules", "meta") if check_meta else ("rules",))
                    and (not check_indexes or self._mirror.has_valid_indexes())
                )
        except StorageError as error:
            if error.sqlite_code != sqlite3.SQLITE_CORRUPT:
                raise
            return False

    @contextmanager
    def repair_transaction(self) -> Iterator[list[CorruptRow]]:
        """Repair the tables from the mirror in a write transaction, and yield the rows that were corrupt."""
        assert self._mirror
        # Scan in a separate transaction: SQLite rejects writes in a transaction that has read a corrupt row.
        with self.read_transaction(), self._translate_errors():
            rows, corrupt_rows = self._mirror.scan_tables()
            data_version = self.fetch_value("PRAGMA data_version")
        with self.rewrite_transaction():
            if self.fetch_value("PRAGMA data_version") != data_version:
                # Rescan under the write lock. Retrying without the lock could starve on a busy roster.
                rows, corrupt_rows = self._mirror.scan_tables()
            self._mirror.rewrite_tables(rows)
            yield corrupt_rows

    def check_integrity(self) -> None:
        """Read every page, and raise `CorruptDataError` if SQLite's `quick_check` fails."""
        if (result := self.fetch_value("PRAGMA quick_check(1)")) != "ok":
            raise CorruptDataError(f"{self.path} is corrupt ({result.splitlines()[-1]})", "restore a backup")

    def _apply_migrations(self, schema: Schema, use_wal: bool) -> None:
        version = self.fetch_value("PRAGMA user_version")
        if version > len(schema):
            raise UnsupportedFormatError(
                f"{self.path} was written by a later handgate (schema version {version}, but this release "
                f"supports up to {len(schema)}): upgrade this one"
            )
        if version == len(schema):
            return
        # Imported lazily because it imports numpy, which would double the start-up time of a command.
        import sqlite_utils

        migrations = sqlite_utils.Migrations("handgate")
        for name, script in schema.items():
            migrations(name=name)(lambda db, script=script: db.executescript(script))
        if use_wal:
            self.execute("PRAGMA journal_mode=WAL")
        with self._translate_errors(), self.write_transaction():
            migrations.apply(sqlite_utils.Database(self._connection, execute_plugins=False))
            # Rebuilding an existing mirror would validate the rows that are corrupt.
            if "spares" in list(schema)[version:]:
                RowMirror(self._connection).rebuild_from_tables()
            self.execute(f"PRAGMA user_version={len(schema)}")

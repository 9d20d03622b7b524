"""A redundant copy of every small row, because SQLite does not detect a bit flip inside a value.

Triggers maintain each mirror row, with its CRC, in the table `spares`. The triggers are TEMP triggers of
handgate's connections, so a row that is changed in any other way differs from its mirror row. The CRC then
determines whether the row or the mirror row is valid.
"""

import json
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Collection, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

_UNMIRRORED_TABLES = ("spares", "templates")  # Templates are large, and decryption authenticates them.
_UNMIRRORED_COLUMNS = ("last_used", "idle_since")  # These change on every grant, and confer no access.
OWNER_CONDITION_SQL = "IN (SELECT value FROM json_each(:owners))"

RowsByTable = dict[str, list[dict[str, Any]]]
MirrorsByKey = dict[bytes, bytes]  # Table name and primary key -> the mirrored columns as a JSON array.


def get_owner_column(table: str, columns: Container[str]) -> str | None:
    """Return which of the `columns` of `table` has the person id or subject that owns a row, or None."""
    if table in ("people", "erased", "removed_hands"):  # A removed hand's id matches no owner.
        return "id"
    return "subject" if table == "records" else "person" if "person" in columns else None


class CorruptRow(NamedTuple):
    table: str
    row: dict[str, Any]
    is_repaired: bool  # False if the mirror row is also corrupt. `row` then holds the unverified values.


@dataclass(frozen=True)
class _MirroredTable:
    name: str
    primary_key: list[str]
    mirrored_columns: list[str]
    unmirrored_columns: list[str]
    blob_columns: set[str]

    def build_key_sql(self, row_alias: str) -> str:
        return f"'{self.name}' || {_build_json_array_sql(row_alias, self.primary_key)}"

    def build_payload_sql(self, row_alias: str) -> str:
        return _build_json_array_sql(row_alias, self.mirrored_columns)

    def build_insert_sql(self, row_alias: str) -> str:
        key_sql, payload_sql = self.build_key_sql(row_alias), self.build_payload_sql(row_alias)
        crc_sql = f"crc32(CAST({key_sql} || {payload_sql} AS BLOB))"
        return f"INSERT INTO spares SELECT {crc_sql}, {key_sql}, {payload_sql}"

    def build_trigger_sql(self, event: str) -> str:
        """Return the statement that creates the trigger for `event`: INSERT, DELETE or UPDATE."""
        old_key_sql, new_key_sql = self.build_key_sql("old"), self.build_key_sql("new")
        delete_sql = f"DELETE FROM spares WHERE key = {old_key_sql}"
        # An update in place writes one page. A delete and an insert would also write the index, and rebalance
        # the pages of other rows.
        upsert_sql = (
            f"{self.build_insert_sql('new')} "
            "ON CONFLICT (key) DO UPDATE SET crc = excluded.crc, copy = excluded.copy"
        )
        body = {
            "INSERT": upsert_sql,
            "DELETE": delete_sql,
            "UPDATE": f"{delete_sql} AND {old_key_sql} != {new_key_sql}; {upsert_sql}",
        }[event]
        column_clause = f"OF {', '.join(self.mirrored_columns)}" if event == "UPDATE" else ""
        return (
            f"CREATE TEMP TRIGGER spare_{self.name}_{event} "
            f"AFTER {event} {column_clause} ON main.{self.name} BEGIN {body}; END"
        )

    def decode_payload(self, payload: bytes) -> dict[str, Any]:
        return dict(zip(self.mirrored_columns, json.loads(payload.decode(errors="replace")), strict=True))


def _build_json_array_sql(row_alias: str, columns: list[str]) -> str:
    expressions = (
        f"iif(typeof({row_alias}.{column}) = 'blob', hex({row_alias}.{column}), {row_alias}.{column})"
        for column in columns
    )
    return f"json_array({', '.join(expressions)})"


class RowMirror:
    """The mirror of every table that has a primary key, except `_UNMIRRORED_TABLES`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute
        self._execute_many = connection.executemany
        connection.create_function("crc32", 1, zlib.crc32, deterministic=True)
        # Without this, REPLACE does not fire the DELETE trigger, and the old row's mirror row remains.
        self._execute("PRAGMA recursive_triggers=ON")
        cursor = self._execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB '[a-z]*'")
        tables = [
            self._describe_table(name) for (name,) in cursor.fetchall() if name not in _UNMIRRORED_TABLES
        ]
        self._tables = [table for table in tables if table.primary_key]

    def _describe_table(self, name: str) -> _MirroredTable:
        columns = self._execute("SELECT name, type, pk FROM pragma_table_info(?)", [name]).fetchall()
        return _MirroredTable(
            name,
            primary_key=[column for column, _, is_primary_key in columns if is_primary_key],
            mirrored_columns=[column for column, _, _ in columns if column not in _UNMIRRORED_COLUMNS],
            unmirrored_columns=[column for column, _, _ in columns if column in _UNMIRRORED_COLUMNS],
            blob_columns={column for column, column_type, _ in columns if column_type == "BLOB"},
        )

    def create_triggers(self) -> None:
        for table in self._tables:
            for event in ("INSERT", "DELETE", "UPDATE"):
                self._execute(table.build_trigger_sql(event))

    @contextmanager
    def defer_inserts(self, table_names: Container[str], owner_ids: Collection[str]) -> Iterator[None]:
        """Mirror the rows that the block inserts into `table_names` at its end, which is twice as fast.

        By then, `owner_ids` must have the owner of each such row. Call this inside a transaction.
        """
        tables = [table for table in self._tables if table.name in table_names]
        for table in tables:
            self._execute(f"DROP TRIGGER spare_{table.name}_INSERT")
        yield
        for table in tables:
            owner_column = get_owner_column(table.name, table.mirrored_columns)
            # An existing mirror row is kept, because it may be the valid copy of a corrupt row.
            self._execute(
                f"{table.build_insert_sql('t')} FROM main.{table.name} t "
                f"WHERE t.{owner_column} {OWNER_CONDITION_SQL} ON CONFLICT DO NOTHING",
                {"owners": json.dumps(list(owner_ids))},
            )
            self._execute(table.build_trigger_sql("INSERT"))

    @contextmanager
    def suspend_triggers(self) -> Iterator[None]:
        """Drop the mirror triggers for the duration of the block.

        Call this inside a transaction. If the block raises, the rollback restores the triggers.
        """
        for (name,) in self._execute("SELECT name FROM sqlite_temp_master WHERE type = 'trigger'").fetchall():
            self._execute(f"DROP TRIGGER {name}")
        yield
        self.create_triggers()

    def rebuild_from_tables(self) -> None:
        """Recreate all mirror rows from the tables, whose current contents are assumed valid."""
        self._execute("DELETE FROM spares")
        for table in self._tables:
            self._execute(f"{table.build_insert_sql('t')} FROM {table.name} t")

    def is_consistent(self, owner_ids: list[str] | None, whole_tables: Container[str]) -> bool:
        """Return whether the rows equal their mirror rows.

        Unless `owner_ids` is None, only the rows of `owner_ids` and those in `whole_tables` are checked.
        """
        total_row_count = 0
        for table in self._tables:
            if owner_ids is None or table.name in whole_tables:
                index_clause, where_clause = "NOT INDEXED", ""
            elif owner_ids and (owner_column := get_owner_column(table.name, table.mirrored_columns)):
                index_clause, where_clause = "", f"WHERE t.{owner_column} {OWNER_CONDITION_SQL}"
            else:
                continue
            key_sql, payload_sql = table.build_key_sql("t"), table.build_payload_sql("t")
            sql = f"""SELECT count(*), count(s.key) FROM main.{table.name} t {index_clause}
                      LEFT JOIN spares s ON s.key = {key_sql} AND s.copy = {payload_sql} {where_clause}"""
            row_count, match_count = self._execute(sql, {"owners": json.dumps(owner_ids)}).fetchone()
            if row_count != match_count:
                return False
            total_row_count += row_count
        return (
            owner_ids is not None
            or total_row_count == self._execute("SELECT count(*) FROM spares").fetchone()[0]
        )

    def has_valid_indexes(self) -> bool:
        """Return whether all indexes match their tables. A corrupt index could map a code to a wrong row."""
        cursors = (self._execute(f"PRAGMA main.integrity_check({table.name})") for table in self._tables)
        return all(cursor.fetchall() == [("ok",)] for cursor in cursors)

    def scan_tables(self) -> tuple[RowsByTable, list[CorruptRow]]:
        """Return (the recovered rows of each table, the rows that were corrupt or missing)."""
        mirror_rows = list(self._iter_readable_rows("spares", "crc, CAST(key AS BLOB), CAST(copy AS BLOB)"))
        crcs = {crc for crc, _, _ in mirror_rows}
        valid_mirrors: dict[str, MirrorsByKey] = defaultdict(dict)
        corrupt_mirrors = {}
        for crc, key, payload in mirror_rows:
            if key and payload and zlib.crc32(key + payload) == crc:
                valid_mirrors[key.partition(b"[")[0].decode()][key] = payload
            else:
                corrupt_mirrors[key] = payload
        corrupt_rows: list[CorruptRow] = []
        rows_by_table = {
            table.name: self._recover_rows(
                table, valid_mirrors[table.name], corrupt_mirrors, crcs, corrupt_rows
            )
            for table in self._tables
        }
        return rows_by_table, corrupt_rows

    def rewrite_tables(self, rows_by_table: RowsByTable) -> None:
        """Replace the tables' contents with `rows_by_table`. Call in a transaction with foreign keys off.

        Each table is emptied first, because SQLite refuses to update a row that does not match its indexes.
        """
        with self.suspend_triggers():
            for table in self._tables:
                columns = [*table.mirrored_columns, *table.unmirrored_columns]
                self._execute(f"DELETE FROM {table.name}")
                self._execute_many(
                    f"INSERT INTO {table.name} ({', '.join(columns)}) VALUES (:{', :'.join(columns)})",
                    (
                        row | {column: bytes.fromhex(row[column]) for column in table.blob_columns}
                        for row in rows_by_table[table.name]
                    ),
                )
            self.rebuild_from_tables()

    def _recover_rows(
        self,
        table: _MirroredTable,
        valid_mirrors: MirrorsByKey,
        corrupt_mirrors: MirrorsByKey,
        crcs: set[int],
        corrupt_rows: list[CorruptRow],
    ) -> list[dict[str, Any]]:
        """Return the recovered rows of `table`. Append each corrupt or missing row to `corrupt_rows`.

        `valid_mirrors` and `corrupt_mirrors` are the mirror payloads, by key, that pass and fail their
        checksum. A row without a valid mirror is verified if its CRC is in `crcs` or it equals its corrupt
        mirror.
        """
        columns = [
            f"CAST({table.build_key_sql('t')} AS BLOB)",
            f"CAST({table.build_payload_sql('t')} AS BLOB)",
        ]
        columns += [f"CAST({column} AS BLOB)" for column in table.unmirrored_columns]
        stored_rows = list(self._iter_readable_rows(table.name, ", ".join(columns)))
        intact_keys = {key for key, payload, *_ in stored_rows if valid_mirrors.get(key) == payload}
        # Mirror rows whose table row is missing or has a corrupt primary key.
        orphaned_keys = valid_mirrors.keys() - {key for key, *_ in stored_rows}
        rows = {}
        for key, payload, *unmirrored_values in stored_rows:
            is_verified = (
                key in valid_mirrors
                or zlib.crc32(key + payload) in crcs
                or corrupt_mirrors.get(key) == payload
            )
            if is_verified or not orphaned_keys:
                timestamps = [
                    value.decode() if value and value.isascii() else None for value in unmirrored_values
                ]
                mirrored_values = table.decode_payload(valid_mirrors.get(key, payload))
                rows[key] = mirrored_values | dict(zip(table.unmirrored_columns, timestamps, strict=True))
                if key not in intact_keys:
                    is_repaired = is_verified or key not in corrupt_mirrors
                    corrupt_rows.append(CorruptRow(table.name, rows[key], is_repaired))
        for key in orphaned_keys:
            rows[key] = table.decode_payload(valid_mirrors[key]) | dict.fromkeys(table.unmirrored_columns)
            corrupt_rows.append(CorruptRow(table.name, rows[key], True))
        return list(rows.values())

    def _iter_readable_rows(self, table: str, columns: str) -> Iterator[Any]:
        """Yield the SQL expressions `columns` for each readable row of `table`.

        Each row is read by a separate query, because a corrupt row header aborts the whole query.
        """
        for (rowid,) in self._execute(f"SELECT rowid FROM {table} NOT INDEXED").fetchall():
            with suppress(sqlite3.DatabaseError):
                sql = f"SELECT {columns} FROM {table} t WHERE rowid = ?"
                yield from self._execute(sql, [rowid]).fetchall()

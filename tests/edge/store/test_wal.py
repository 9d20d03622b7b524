"""Checkpoints exclude SQLite's WAL-reset race, bound the WAL and block no writer."""

import sqlite3
from contextlib import closing

import pytest

from edge.store import files
from edge.store.staging import create_database
from edge.store.wal import WAL_LIMIT_BYTES, get_wal_size
from tests.support.fault_injection import hold_read_lock

SCHEMA = {"meta": "CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT)"}
VALUE_BYTES = WAL_LIMIT_BYTES // 4


@pytest.fixture
def db(tmp_path):
    with closing(create_database(tmp_path / "test.db", SCHEMA, files.PRIVATE_MODE)) as db:
        yield db


def write_large_values(db, count):
    for index in range(count):
        db.set_meta("large", chr(ord("a") + index) * VALUE_BYTES)


def read_wal_salt(db):
    """Return the salt in the WAL's header, which changes at each reset."""
    with db.path.with_suffix(".db-wal").open("rb") as file:
        return file.read(24)[16:]


@pytest.mark.parametrize("is_fully_copied", [False, True])
def test_checkpoint_copies_no_frame_after_concurrent_reset(db, monkeypatch, is_fully_copied):
    """Another connection completes a checkpoint and commits just as each checkpoint starts."""
    fetch_all, races = db.fetch_all, []

    def race_and_fetch(sql, *parameters):
        if "wal_checkpoint" not in sql:
            return fetch_all(sql, *parameters)
        salt = read_wal_salt(db)
        other_connection.execute("PRAGMA wal_checkpoint").fetchall()
        other_connection.execute("INSERT INTO meta VALUES (?, '0')", [len(races)])
        was_reset = read_wal_salt(db) != salt
        [(_, _, copied_count)] = rows = fetch_all(sql, *parameters)
        races.append(was_reset and copied_count > 0)
        return rows

    # With timeout=0, the other connection's commit fails if it has to wait.
    with closing(sqlite3.connect(db.path, isolation_level=None, timeout=0)) as other_connection:
        if is_fully_copied:
            other_connection.execute("PRAGMA wal_checkpoint").fetchall()
        monkeypatch.setattr(db, "fetch_all", race_and_fetch)
        db.truncate_wal()
        truncation_count = len(races)
        write_large_values(db, 5)
    assert 0 < truncation_count < len(races) and not any(races)


def test_sqlite_runs_no_unguarded_checkpoint(db):
    assert db.fetch_value("PRAGMA wal_autocheckpoint") == 0


@pytest.mark.parametrize("uses_transaction", [False, True])
def test_wal_is_bounded(db, uses_transaction):
    for index in range(12):
        if uses_transaction:
            with db.write_transaction():
                db.set_meta(str(index), "x" * VALUE_BYTES)
        else:
            db.set_meta(str(index), "x" * VALUE_BYTES)
        assert get_wal_size(db.path) < WAL_LIMIT_BYTES + 2 * VALUE_BYTES


def test_wal_shrinks_and_truncates_after_long_read(db):
    with hold_read_lock(db.path):
        write_large_values(db, 8)
        assert not db.truncate_wal() and get_wal_size(db.path) > 2 * WAL_LIMIT_BYTES
    for index in range(2):
        db.set_meta("small", index)
    assert get_wal_size(db.path) <= WAL_LIMIT_BYTES
    assert db.truncate_wal() and get_wal_size(db.path) == 0


def test_read_transaction_runs_no_checkpoint(db):
    with hold_read_lock(db.path):
        write_large_values(db, 8)
    content = db.path.read_bytes()
    with db.read_transaction():
        assert db.get_meta("large")
    assert db.path.read_bytes() == content
    with db.write_transaction():
        db.set_meta("small", 0)
    assert db.path.read_bytes() != content

"""Storage faults for tests: database locks held by another connection, a full disk and a lost WAL."""

import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress

import pytest

from edge.operations.backup.create import create_backup


@contextmanager
def open_transaction(path, statement):
    """Hold a transaction, begun with `statement`, on a separate connection to the database at `path`."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)
        connection.execute("SELECT * FROM meta").fetchall()
        yield


def hold_write_lock(path):
    return open_transaction(path, "BEGIN IMMEDIATE")


def hold_read_lock(path):
    return open_transaction(path, "BEGIN")


@contextmanager
def simulate_disk_full(site):
    """Make writes beyond 4096 bytes of any file fail, which affects both databases and needs no root."""
    for db in (site.roster.db, site.audit.db):
        db.truncate_wal()
    with limit_file_size(4096):
        yield


@contextmanager
def limit_file_size(max_bytes):
    """Make writes beyond `max_bytes` of any file fail."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


@contextmanager
def mount_small_disk(directory):
    """Mount a 12 MB tmpfs on `directory` and yield a function that fills it. Skip the test if mount fails."""
    directory.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=12m", "none", directory]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("only root can mount a file system")

    def fill_disk():
        with suppress(OSError), (directory / "filler").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(65536))
        assert not shutil.disk_usage(directory).free

    try:
        yield fill_disk
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def discard_wal(path, old_content):
    """Reset the database at `path` to `old_content` and delete its WAL, losing all later commits."""
    path.write_bytes(old_content)
    for suffix in ("-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


def fail_backup(site, path):
    """Start a backup of `site` to `path`, and make it fail after its first part has been written."""

    def raise_write_error(*_):
        raise OSError("the backup drive was removed")

    with pytest.raises(OSError, match="was removed"):
        create_backup(site, "test", path, "a long passphrase", track=raise_write_error)

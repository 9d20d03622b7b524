"""Atomic replacement of several files of a site.

The files are written to a staging directory, and renaming that directory is the commit. After a crash, the
next process to open the site deletes an uncommitted directory, or installs the files of a committed one.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge.errors import SiteDataError
from edge.store import files
from edge.store.cache import Cache
from edge.store.site_paths import SitePaths


class SiteBusyError(SiteDataError):
    """Another process has the site open."""


class SiteLock:
    """An `flock` on the site directory: shared while the site is open, exclusive to replace its files."""

    def __init__(self, paths: SitePaths) -> None:
        self._paths = paths
        try:
            self._directory_fd = os.open(paths.root, os.O_RDONLY)
        except FileNotFoundError:
            paths.require_site()
            raise
        except PermissionError:
            raise SiteDataError(f"cannot open {paths.root}: run this with sudo") from None

    def acquire_shared(self) -> None:
        """Block until the shared lock is held and any interrupted replacement has been recovered."""
        fcntl.flock(self._directory_fd, fcntl.LOCK_SH)
        while self._paths.restore_staging.exists() or self._paths.restore_committed.exists():
            fcntl.flock(self._directory_fd, fcntl.LOCK_UN)
            try:
                self.acquire_exclusive()
            except SiteBusyError:  # Another process is recovering the same interrupted replacement.
                time.sleep(0.01)
            fcntl.flock(self._directory_fd, fcntl.LOCK_SH)

    def acquire_exclusive(self, timeout_seconds: float = 0) -> None:
        """Take the exclusive lock, then recover any interrupted replacement.

        Raise `SiteBusyError` if another process still has the site open after `timeout_seconds`.
        """
        deadline = time.monotonic() + timeout_seconds
        while True:
            try:
                fcntl.flock(self._directory_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise SiteBusyError(
                        f"the site in {self._paths.root} is in use: "
                        "stop it with `sudo systemctl stop handgate`"
                    ) from None
                time.sleep(0.05)
        _commit_or_discard_staging(self._paths)

    def close(self) -> None:
        os.close(self._directory_fd)


@contextmanager
def replace_site_files(paths: SitePaths) -> Iterator[SitePaths]:
    """Yield the paths of a staging directory, whose files replace those at `paths` if the block succeeds.

    The caller must hold the exclusive `SiteLock`, and close every staged database before the block ends.
    """
    files.ensure_directory(paths.restore_staging, 0o700)
    try:
        yield SitePaths(paths.restore_staging)
        files.sync_to_disk(paths.restore_staging)
        paths.restore_staging.rename(paths.restore_committed)
        files.sync_to_disk(paths.root)
    finally:
        _commit_or_discard_staging(paths)


def _commit_or_discard_staging(paths: SitePaths) -> None:
    if paths.restore_staging.exists():
        shutil.rmtree(paths.restore_staging)
    if paths.restore_committed.exists():
        Cache(paths).delete_files()
        # config.toml is installed last, because its presence marks the directory as a site.
        staged_paths = paths.restore_committed.iterdir()
        for staged_path in sorted(staged_paths, key=lambda path: path.name == paths.config.name):
            _install_file(staged_path, paths.root / staged_path.name)
        paths.restore_committed.rmdir()
        files.sync_to_disk(paths.root)


def _install_file(staged_path: Path, target_path: Path) -> None:
    for suffix in ("-wal", "-shm"):  # SQLite would apply the old database's WAL to the new database.
        target_path.with_name(target_path.name + suffix).unlink(missing_ok=True)
    files.sync_to_disk(target_path.parent)
    staged_path.replace(target_path)
    files.sync_to_disk(target_path.parent)

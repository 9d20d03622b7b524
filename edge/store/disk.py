"""Disk space reserved for the audit log, because the door denies access if it cannot log a grant."""

import os
import shutil
from pathlib import Path

from edge.store import files

MEGABYTE = 1_000_000
RESERVE_MB = 32  # About 100,000 events.
LOW_SPACE_MB = 200


class Disk:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._reserve_path = directory / "reserve"

    def get_free_mb(self) -> int:
        return shutil.disk_usage(self._directory).free // MEGABYTE

    def is_low_on_space(self) -> bool:
        return self.get_free_mb() < LOW_SPACE_MB

    def has_space_for_bulk_change(self) -> bool:
        """Return whether `RESERVE_MB` are free, or can be freed by releasing the reserve."""
        return self._reserve_path.exists() or self.get_free_mb() >= RESERVE_MB

    def allocate_reserve(self) -> None:
        """Allocate the reserve file of `RESERVE_MB`, unless disk space is low."""
        if not self.is_low_on_space():
            files.ensure_file(self._reserve_path, files.PRIVATE_MODE)
            with self._reserve_path.open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE_MB * MEGABYTE)

    def release_reserve(self) -> bool:
        """Delete the reserve file to free its space. Return False if it did not exist."""
        was_allocated = self._reserve_path.exists()
        self._reserve_path.unlink(missing_ok=True)
        return was_allocated

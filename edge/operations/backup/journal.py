"""The change journal's file format: append-only segment files in a backup directory.

Each line of a segment is one record: JSON that is encrypted and authenticated with a key derived from the
door key, in base64. Records are independent, so a corrupt or partly written line loses only that record.
"""

import io
import json
import os
import re
import stat
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from edge import privileges
from edge.domain.events import NewEvent
from edge.domain.hash_chain import Signer
from edge.errors import HostError
from edge.store import files
from edge.store.cipher import KEY_BYTES, SealError, seal, unseal

_KEY_LABEL, _RECORD_LABEL = b"handgate journal", "journal record 1"


class JournalRecord(NamedTuple):
    entries: list[NewEvent]
    checkpoint: dict[str, Any]  # The writer's position in its sources, after `entries`.


def get_filename_prefix(door_key: bytes) -> str:
    """Return the prefix of the names of a door's nightly backups and journal segments.

    The prefix includes part of the door's public key, so that several doors can share a backup directory.
    """
    return f"handgate-{Signer(door_key).public_key[:8]}"


class Journal:
    """The segments of one door in `directory`. The caller acquires the privileges to access `directory`."""

    def __init__(self, directory: Path, door_key: bytes) -> None:
        self.directory, self.prefix = directory, get_filename_prefix(door_key)
        self._key = HKDF(SHA256(), KEY_BYTES, salt=None, info=_KEY_LABEL).derive(door_key)

    def list_segments(self) -> list[tuple[int, Path]]:
        """Return (segment number, path) for each segment, oldest first."""
        pattern = re.compile(rf"{self.prefix}-(\d+)\.journal", re.ASCII)
        return sorted(
            (int(match[1]), path)
            for path in self.directory.iterdir()
            if (match := pattern.fullmatch(path.name))
        )

    def append_record(self, segment_number: int, record: JournalRecord) -> None:
        """Durably append `record` to a segment, after deleting any unterminated last line."""
        document = {"entries": list(map(vars, record.entries)), "checkpoint": record.checkpoint}
        line = b64encode(seal(self._key, json.dumps(document, default=str).encode(), _RECORD_LABEL)) + b"\n"
        path = self.directory / f"{self.prefix}-{segment_number:05}.journal"
        with _open_segment(path, "a+b") as file:
            if unterminated_line := next(_iter_lines_reversed(file), b""):
                file.truncate(file.seek(0, os.SEEK_END) - len(unterminated_line))
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        files.sync_to_disk(self.directory)

    def read_checkpoint(self) -> dict[str, Any] | None:
        """Return the checkpoint of the last valid, terminated record, without reading earlier records."""
        for _, path in reversed(self.list_segments()):
            with _open_segment(path, "rb") as file:
                lines = _iter_lines_reversed(file)
                next(lines, None)  # The bytes after the last newline, which `append_record` deletes.
                if record := next(filter(None, map(self.decode_record, lines)), None):
                    return record.checkpoint
        return None

    def decode_record(self, line: bytes) -> JournalRecord | None:
        """Return the record in `line`, or None if `line` fails authentication."""
        with suppress(SealError, ValueError):
            document = json.loads(unseal(self._key, b64decode(line), _RECORD_LABEL))
            return JournalRecord([NewEvent(**entry) for entry in document["entries"]], document["checkpoint"])
        return None


class JournalReader:
    """A reader of the journal in `directory` for a restore. Iterating `read_entries` sets the attributes."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.record_count = 0
        self.last_change_time: str | None = None
        self.errors: list[str] = []  # One message for each unreadable part of the journal.

    def read_entries(self, door_key: bytes) -> Iterator[NewEvent]:
        """Yield the entries of each valid record of the door with `door_key`, oldest first."""
        journal = Journal(self.directory, door_key)
        try:
            with privileges.read_privileges(self.directory):
                segments = journal.list_segments()
        except OSError as error:
            self.errors.append(f"cannot list {self.directory}: {error.strerror}")
            return
        for _, path in segments:
            try:
                yield from self._read_segment(journal, path)
            except (HostError, OSError) as error:
                self.errors.append(f"cannot read {path}: {error}")

    def _read_segment(self, journal: Journal, path: Path) -> Iterator[NewEvent]:
        with privileges.read_privileges(path):
            file = _open_segment(path, "rb")
        corrupt_count = 0
        with file:
            for line in file:
                if record := journal.decode_record(line):
                    self.record_count += 1
                    self.last_change_time = (
                        record.entries[-1].time if record.entries else self.last_change_time
                    )
                    yield from record.entries
                else:
                    corrupt_count += 1
        if corrupt_count:
            self.errors.append(f"{path} is corrupt or truncated (unreadable records: {corrupt_count:,})")


def _open_segment(path: Path, mode: Literal["rb", "a+b"]) -> BinaryIO:
    """Open `path`. Raise `HostError` or `OSError` for a symlink, a special file or, if writing, a hard link.

    The caller may be root, and other users may be able to create files in the directory.
    """

    def open_descriptor(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, files.PRIVATE_MODE)

    file = open(path, mode, opener=open_descriptor)  # noqa: SIM115
    file_status = os.fstat(file.fileno())
    if not stat.S_ISREG(file_status.st_mode) or (file.writable() and file_status.st_nlink > 1):
        file.close()
        raise HostError(f"{path} is a hard link or a special file: replace it with a copy, or delete it")
    return file


def _iter_lines_reversed(file: BinaryIO) -> Iterator[bytes]:
    """Yield the items of `file.read().split(b"\\n")` in reverse order, reading only as much as needed."""
    offset, remainder = file.seek(0, os.SEEK_END), b""
    while offset:
        byte_count = min(offset, max(io.DEFAULT_BUFFER_SIZE, len(remainder)))
        offset = file.seek(offset - byte_count)
        remainder, *lines = (file.read(byte_count) + remainder).split(b"\n")
        yield from reversed(lines)
    yield remainder

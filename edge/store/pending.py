"""A durable queue of changes that could not be committed because a database was locked or the disk full.

The file is preallocated with zeros and written in place, so appending needs no database lock or free space.
Each line is a CRC-32 followed by a change's id and events as JSON. Readers of access rights overlay the
pending changes, and the next process to acquire the roster's write lock applies them.
"""

import json
import os
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from edge.domain.events import NewEvent
from edge.domain.people import generate_id
from edge.store import files
from edge.store.disk import Disk

_MIN_PREALLOCATED_BYTES = 1_000_000
_BYTES_PER_PERSON = 50  # Enough to make one change to everybody, such as a suspension.
# A large change never uses the last bytes, so that a lockdown or a single revocation always fits.
_RESERVED_BYTES, _MAX_SMALL_CHANGE_BYTES = 200_000, 5000
_TERMINATOR = bytes(8)  # Long enough that corruption of one byte cannot produce it.
_CRC_LENGTH = 8
_MAX_SEARCHED_IDS = 16  # For more people, decoding a line is faster than searching it for each id.


class PendingContents:
    """The changes that the file held at one time. A line is decoded only when it is needed."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._payloads: dict[str, bytes] = {}
        for line in content.split(b"\n"):
            with suppress(ValueError):
                change_id = (
                    line[_CRC_LENGTH : _CRC_LENGTH + 64].partition(b'"')[2].partition(b'"')[0].decode()
                )
                payload = b"" if change_id in self._payloads else line[_CRC_LENGTH:]
                if payload and int(line[:_CRC_LENGTH], 16) == zlib.crc32(payload):
                    self._payloads[change_id] = payload

    def list_ids(self) -> list[str]:
        """Return the ids of the changes that have a line with a valid checksum, oldest first."""
        return list(self._payloads)

    def decode(
        self, last_applied_id: str | None = None, person_ids: Collection[str] | None = None
    ) -> dict[str, list[NewEvent]]:
        """Return the changes after `last_applied_id` by id, or all changes if that id is not in the file.

        If `person_ids` is given, the events of other people are omitted, as is a change with no other event.
        """
        change_ids, changes = self.list_ids(), dict[str, list[NewEvent]]()
        start = change_ids.index(last_applied_id) + 1 if last_applied_id in change_ids else 0
        selected_ids = None if person_ids is None else {None, *person_ids}
        for change_id in change_ids[start:]:
            payload = self._payloads[change_id]
            if selected_ids is None or _may_mention(payload, selected_ids):
                entries = [
                    NewEvent(**fields | {"person": person_id})
                    for fields in json.loads(payload)[1]
                    for person_id in (
                        fields["person"] if isinstance(fields["person"], list) else [fields["person"]]
                    )
                    if selected_ids is None or person_id in selected_ids
                ]
                changes |= {change_id: entries} if entries else {}
        return changes


def _may_mention(payload: bytes, person_ids: Collection[str | None]) -> bool:
    """Return False only if `payload` has no event of `person_ids`, in which None selects the rules."""
    return len(person_ids) > _MAX_SEARCHED_IDS or any(
        (b'"person": null' if person_id is None else json.dumps(person_id).encode()) in payload
        for person_id in person_ids
    )


class PendingChangeFile:
    def __init__(self, path: Path) -> None:
        self._path, self._last_contents = path, PendingContents(b"")

    def preallocate_file(self, person_count: int = 0) -> None:
        size = _MIN_PREALLOCATED_BYTES + _BYTES_PER_PERSON * person_count
        with self._open_locked() as file:
            file.write(bytes(max(0, size - file.seek(0, os.SEEK_END))))

    def read(self) -> PendingContents:
        """Return the file's contents. No lock is needed: a partial line fails its checksum."""
        try:
            with self._path.open("rb") as file:
                # Every decision reads the file. Comparing it is much faster than parsing it again.
                contents = self._last_contents
                if any(file.read(len(part)) != part for part in (contents.content, _TERMINATOR)):
                    file.seek(0)
                    contents = self._last_contents = PendingContents(_read_until_terminator(file))
                return contents
        except FileNotFoundError:
            return PendingContents(b"")

    def starts_with(self, contents: PendingContents) -> bool:
        """Return whether the file has not been cleared since `contents` was read."""
        prefix = contents.content[:64]  # It includes the id of the first change.
        if not prefix:
            return True
        with self._path.open("rb") as file:
            return file.read(len(prefix)) == prefix

    def read_changes(self) -> dict[str, list[NewEvent]]:
        """Return the changes by id, oldest first."""
        return self.read().decode()

    def add_change(self, entries: Sequence[NewEvent]) -> None:
        """Append `entries` as one change. If there is no space, raise `OSError` and add nothing."""
        lines = encode_entries(entries)
        try:
            self._append_lines(lines)
        except OSError:
            if not Disk(self._path.parent).release_reserve():
                raise
            self._append_lines(lines)

    def clear(self, last_change_id: str) -> None:
        """Zero the file if its last change is `last_change_id`. Otherwise leave it unchanged."""
        with self._open_locked() as file:
            content = _read_until_terminator(file)
            if PendingContents(content).list_ids()[-1:] == [last_change_id]:
                # Zero the start first. If a power cut left only the older changes, they would be relogged.
                for zeros in (_TERMINATOR, bytes(len(content))):
                    file.seek(0)
                    file.write(zeros)
                    _sync_file(file)

    def _append_lines(self, lines: bytes) -> None:
        with self._open_locked() as file:
            offset = len(_read_until_terminator(file))
            reserved_bytes = _RESERVED_BYTES if len(lines) > _MAX_SMALL_CHANGE_BYTES else 0
            # Allocate first, so that a change that does not fit leaves no valid line.
            os.posix_fallocate(file.fileno(), offset, len(lines) + len(_TERMINATOR) + reserved_bytes)
            file.seek(offset)
            file.write(lines + _TERMINATOR)

    @contextmanager
    def _open_locked(self) -> Iterator[BinaryIO]:
        import fcntl  # Imported lazily: the audit commands also run on platforms without fcntl.

        if not self._path.exists():
            files.ensure_file(self._path, files.GROUP_READABLE_MODE)
            files.sync_to_disk(self._path.parent)
        with self._path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file
            _sync_file(file)


def _sync_file(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _read_until_terminator(file: BinaryIO) -> bytes:
    content = b""
    while _TERMINATOR not in content and (chunk := file.read(max(len(content), len(_TERMINATOR)))):
        content += chunk
    return content.partition(_TERMINATOR)[0]


def encode_entries(entries: Sequence[NewEvent]) -> bytes:
    """Encode `entries` under a new id as two identical checksummed lines, so that one may be corrupted.

    Consecutive entries that differ only in their person are stored once, with a list of people.
    """
    groups: list[dict[str, Any]] = []
    for entry in entries:
        if (
            entry.person
            and groups
            and groups[-1]["person"]
            and groups[-1] == vars(entry) | {"person": groups[-1]["person"]}
        ):
            groups[-1]["person"].append(entry.person)
        else:
            groups.append(vars(entry) | {"person": entry.person and [entry.person]})
    payload = json.dumps([generate_id(), groups], default=str).encode()
    return b"\n%08x%s\n" % (zlib.crc32(payload), payload) * 2


def decode_entries(content: bytes) -> dict[str, list[NewEvent]]:
    """Return the changes in `content` that have at least one line with a valid checksum, by id."""
    return PendingContents(content).decode()

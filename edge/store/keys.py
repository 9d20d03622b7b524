"""The key directory. A key has no structure to validate, so each key has a SHA-256 checksum file."""

import re
import secrets
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from edge.errors import SiteDataError
from edge.store import files

DOOR_KEY_KIND = "door"
TEMPLATE_KEY_KIND = "template"
_KEY_SUFFIXES = (".key", ".secret")
_MANAGED_FILE_PATTERN = re.compile(r"(door|template|member)-\w+\.key|(osdp|mqtt)\.secret")
_KEY_BYTES = 32
_CHECKSUM_BYTES = 32


class KeyFileError(SiteDataError):
    """A key or secret file is missing, unreadable or corrupt."""


class CorruptKeyError(KeyFileError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"the key {path} is corrupt: stop the door and run `handgate restore`")


class KeyStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._cached_keys: dict[str, bytes] = {}

    def get_path(self, name: str) -> Path:
        return self.directory / f"{name}.key"

    def read(self, name: str) -> bytes:
        if name not in self._cached_keys:
            if len(key := self.read_file(self.get_path(name))) != _KEY_BYTES:
                raise CorruptKeyError(self.get_path(name))
            self._cached_keys[name] = key
        return self._cached_keys[name]

    def read_file(self, path: Path) -> bytes:
        try:
            content = path.read_bytes()
        except OSError as error:
            hint = "is its drive mounted? is sudo needed? does it belong to the site's owner?"
            raise KeyFileError(f"cannot read the key {path}: {error.strerror} ({hint})") from None
        checksum = self._read_checksum(path)
        # A corrupt key changes nearly every byte of its hash. If only a few bytes differ, the checksum file
        # is corrupt and the key is valid.
        mismatch_count = sum(
            stored_byte != computed_byte
            for stored_byte, computed_byte in zip(checksum, sha256(content).digest(), strict=False)
        )
        if mismatch_count > _CHECKSUM_BYTES // 2:
            raise CorruptKeyError(path)
        return content

    def is_valid(self, path: Path) -> bool:
        with suppress(KeyFileError):
            return bool(self.read_file(path))
        return False

    def has_checksum(self, path: Path) -> bool:
        """Return whether `path` has a full-length checksum file. Version 0.1.0 wrote no checksums."""
        return len(self._read_checksum(path)) == _CHECKSUM_BYTES

    def add_checksum(self, path: Path) -> None:
        """Write a checksum for the handgate key file `path` if none exists. The key is assumed valid."""
        if not self.has_checksum(path) and _MANAGED_FILE_PATTERN.fullmatch(path.name):
            files.write(_get_checksum_path(path), sha256(self.read_file(path)).digest())

    def list_other_secrets(self) -> list[Path]:
        """Return the `.key` and `.secret` files other than door keys, template keys and hidden files."""
        return [
            path
            for path in sorted(self.directory.iterdir())
            if path.suffix in _KEY_SUFFIXES
            and path.is_file()
            and not path.name.startswith((".", f"{DOOR_KEY_KIND}-", f"{TEMPLATE_KEY_KIND}-"))
        ]

    def find_door_key_name(self) -> str | None:
        """Return the door key's name. Use this if audit.db, which stores the name, is lost.

        Return None unless the directory contains exactly one distinct door key.
        """
        names_by_key = {
            self.read(path.stem): path.stem for path in sorted(self.directory.glob(f"{DOOR_KEY_KIND}-*.key"))
        }
        return names_by_key.popitem()[1] if len(names_by_key) == 1 else None

    def write(self, name: str, key: bytes | None = None) -> None:
        """Store `key` under `name`. If `key` is None, generate a random key."""
        self.write_file(self.get_path(name), key or secrets.token_bytes(_KEY_BYTES))
        self._cached_keys.pop(name, None)

    def write_file(self, path: Path, content: bytes) -> None:
        # Delete the checksum first, so that a power cut cannot leave the old checksum with the new content.
        _get_checksum_path(path).unlink(missing_ok=True)
        files.write(path, content)
        files.write(_get_checksum_path(path), sha256(content).digest())

    def add_key(self, kind: str, key: bytes | None = None) -> str:
        """Store `key`, or a random key if `key` is None, under a new name with the prefix `kind`.

        Return the name. Using a new name lets a database switch keys atomically.
        """
        name = f"{kind}-{secrets.token_hex(4)}"
        self.write(name, key)
        return name

    def destroy_key(self, name: str) -> None:
        """Overwrite the file of key `name` with zeros, then delete it."""
        self._cached_keys.pop(name, None)
        path = self.get_path(name)
        if path.exists():
            with path.open("r+b") as file:
                file.write(bytes(_KEY_BYTES))
            files.sync_to_disk(path)
            self.remove_file(path)

    def remove_file(self, path: Path) -> None:
        _get_checksum_path(path).unlink(missing_ok=True)
        path.unlink(missing_ok=True)
        files.sync_to_disk(self.directory)

    def _read_checksum(self, path: Path) -> bytes:
        with suppress(FileNotFoundError):
            return _get_checksum_path(path).read_bytes()
        return b""


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f"check-{path.name}.sha256")

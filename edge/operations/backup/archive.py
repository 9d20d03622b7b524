"""The backup file format: a header, a sequence of encrypted JSON parts, and an empty final part.

Each part is authenticated together with its index. Parts are written and read one at a time, so memory use
does not grow with the size of the site.
"""

import hashlib
import itertools
import json
import secrets
import struct
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from edge import privileges
from edge.errors import InputError, UnsupportedFormatError
from edge.store import files
from edge.store.cipher import KEY_BYTES, SealError, seal, unseal

BackupPart = dict[str, Any]

MAGIC = b"handgate backup\n"
FORMAT_VERSION = 2  # Version 1 differs only in the contents of its parts.
COST = 17  # scrypt's log2(N): 128 MB, as OWASP advises.
MAX_COST = 19
MIN_PASSPHRASE_LENGTH = 10
MAX_PART_BYTES = 200_000_000
_HEADER = struct.Struct(">16sBB16s")  # magic, format, cost, salt
_LENGTH_PREFIX = struct.Struct(">I")


def _derive_key(passphrase: str, cost: int, salt: bytes) -> bytes:
    secret = unicodedata.normalize("NFKC", passphrase).encode(errors="surrogateescape")
    return hashlib.scrypt(secret, salt=salt, n=2**cost, r=8, p=1, maxmem=2**30, dklen=KEY_BYTES)


@contextmanager
def open_backup_writer(path: Path, passphrase: str) -> Iterator[Callable[[BackupPart], None]]:
    """Yield a function that appends a part. `path` is replaced atomically when the block succeeds."""
    if len(passphrase) < MIN_PASSPHRASE_LENGTH:
        raise InputError(f"the passphrase needs at least {MIN_PASSPHRASE_LENGTH} characters")
    with privileges.read_privileges(path):
        if path.is_file():
            with path.open("rb") as existing_file:
                if existing_file.read(len(MAGIC)) not in (MAGIC, b""):
                    raise InputError(f"{path} exists and is not a backup: choose another name")
    salt, part_indices = secrets.token_bytes(16), itertools.count()
    key = _derive_key(passphrase, COST, salt)
    with privileges.enter_with_write_privileges(path.parent, files.atomic_write(path)) as file:

        def write_part(part: BackupPart) -> None:
            text = json.dumps(part, default=repr)  # A corrupt or tampered event may contain bytes.
            ciphertext = seal(key, text.encode(), f"part {next(part_indices)}")
            if len(ciphertext) > MAX_PART_BYTES:
                raise InputError(
                    f"a backup part has {len(ciphertext):,} bytes, too large to restore: "
                    f"the limit is {MAX_PART_BYTES:,}"
                )
            file.write(_LENGTH_PREFIX.pack(len(ciphertext)))
            file.write(ciphertext)

        file.write(_HEADER.pack(MAGIC, FORMAT_VERSION, COST, salt))
        yield write_part
        write_part({})


@contextmanager
def open_backup_reader(path: Path, passphrase: str) -> Iterator[Iterator[BackupPart]]:
    """Yield an iterator over the parts in `path`. Truncation and corruption are detected while iterating."""
    with privileges.read_privileges(path):
        file = path.open("rb")
    with file:
        magic, format_version, cost, salt = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
        if magic == MAGIC and format_version > FORMAT_VERSION:
            raise UnsupportedFormatError(
                f"{path} has format version {format_version}, from a later handgate: upgrade this one"
            )
        if magic != MAGIC or format_version < 1 or not 1 <= cost <= MAX_COST:
            raise InputError(f"{path} is not a handgate backup")
        yield _iter_parts(file, _derive_key(passphrase, cost, salt), path)


def _iter_parts(file: BinaryIO, key: bytes, path: Path) -> Iterator[BackupPart]:
    for part_index in itertools.count():
        (length,) = _LENGTH_PREFIX.unpack(_read_exactly(file, _LENGTH_PREFIX.size, path))
        try:
            part = json.loads(unseal(key, _read_exactly(file, length, path), f"part {part_index}"))
        except SealError:
            cause = f"{path} is corrupt" if part_index else f"the passphrase is wrong, or {path} is corrupt"
            raise InputError(cause) from None
        if not part:
            return
        yield part


def _read_exactly(file: BinaryIO, byte_count: int, path: Path) -> bytes:
    if byte_count > MAX_PART_BYTES or len(content := file.read(byte_count)) < byte_count:
        raise InputError(f"{path} is truncated or corrupt")
    return content

"""Atomic, durable file writes."""

import glob
import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from edge.errors import InputError

PRIVATE_MODE = 0o600
GROUP_READABLE_MODE = 0o640  # The audit server reads files with this mode through the site's group.
TEMP_SUFFIX = ".unfinished"


def ensure_directory(path: Path, mode: int) -> None:
    if not path.is_dir():
        path.mkdir()
        path.chmod(mode)


def ensure_file(path: Path, mode: int) -> None:
    """Create an empty file at `path` with permissions `mode`, unless `path` exists."""
    with suppress(FileExistsError):
        path.touch(mode, exist_ok=False)
        path.chmod(mode)


def sync_to_disk(path: Path) -> None:
    """Flush the file or directory at `path` with `fsync`. Do nothing on a non-POSIX system."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def atomic_write(path: Path, mode: int = PRIVATE_MODE) -> Iterator[BinaryIO]:
    """Yield a temporary file that atomically replaces `path` if the block succeeds.

    `mode` sets the new file's permission bits. The file is unnamed (O_TMPFILE) until the block ends, so a
    kill or a power cut leaves no partial copy. On a file system without O_TMPFILE, such as FAT, the temporary
    file has a visible name, and the next write to `path` deletes any such file that remains.
    """
    if path.exists() and not path.is_file():  # Under sudo, /dev/null could be replaced too.
        raise InputError(f"{path} is a directory, a device or a pipe: name a file")
    _remove_stale_temp_files(path)
    temp_path = path.with_name(f"{path.name}.{secrets.token_hex(4)}{TEMP_SUFFIX}")
    with ExitStack() as exit_stack:
        if (unnamed_descriptor := _open_unnamed_file(path.parent)) is None:
            exit_stack.enter_context(_exit_on_signals())
        try:
            descriptor = unnamed_descriptor or os.open(
                temp_path, os.O_RDWR | os.O_CREAT | os.O_EXCL, PRIVATE_MODE
            )
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        exit_stack.callback(temp_path.unlink, missing_ok=True)
        file = exit_stack.enter_context(os.fdopen(descriptor, "wb"))
        _try_lock(descriptor)
        yield file
        file.flush()
        os.fsync(descriptor)
        if unnamed_descriptor:  # Only with a dir_fd does Python call linkat, which follows the link in /proc.
            os.link(f"/proc/self/fd/{descriptor}", temp_path, src_dir_fd=descriptor)
        with suppress(PermissionError):  # FAT does not support file modes.
            os.fchmod(descriptor, mode)
        temp_path.replace(path)
        sync_to_disk(path.parent)


def _open_unnamed_file(directory: Path) -> int | None:
    with suppress(AttributeError, OSError):
        return os.open(directory, os.O_TMPFILE | os.O_RDWR, PRIVATE_MODE)
    return None


def _try_lock(descriptor: int) -> bool:
    """Try to lock `descriptor` exclusively. Return False on failure, as when a live writer holds the lock."""
    import fcntl

    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _remove_stale_temp_files(path: Path) -> None:
    for temp_path in path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 8}{TEMP_SUFFIX}"):
        with suppress(OSError), temp_path.open("r+b") as file:
            if _try_lock(file.fileno()):
                temp_path.unlink()


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Convert SIGHUP and SIGTERM to `SystemExit` in the block, so that clean-up handlers run.

    A dropped ssh session sends SIGHUP. This affects only the main thread, and only default signal handlers.
    """
    with ExitStack() as exit_stack:
        for signal_number in (signal.SIGHUP, signal.SIGTERM):
            if threading.current_thread() is threading.main_thread() and not signal.getsignal(signal_number):
                signal.signal(signal_number, lambda signal_number, _: sys.exit(128 + signal_number))
                exit_stack.callback(signal.signal, signal_number, signal.SIG_DFL)
        yield


def write(path: Path, content: bytes, mode: int = PRIVATE_MODE) -> None:
    with atomic_write(path, mode) as file:
        file.write(content)

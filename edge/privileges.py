"""Privilege separation for commands that root starts. This module has no effect for any other user.

The site's owner can create symlinks in the site and set paths in the site's settings, so root must never
follow those symlinks or paths. A command therefore sets its effective user to the site's owner before opening
the site. The command regains root only briefly: for paths given on the command line, for systemd and for
privileged ports.

The real user stays root. That makes regaining root possible, and stops the site's owner from tracing or
signalling the process. Because the process can regain root, it must never load code from a directory that the
site's owner can write.
"""

import os
import site
import stat
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from edge.errors import HostError

T = TypeVar("T")
_NOGROUP_GID = 65534


class UnixAccount(NamedTuple):
    uid: int
    gid: int
    supplementary_gids: list[int]
    name: str = ""


ROOT = UnixAccount(0, 0, [])
_site_owner: UnixAccount | None = None  # Set once `switch_to_site_owner` has changed the effective user.


def is_started_by_root() -> bool:
    return sys.platform == "linux" and os.getuid() == 0


def switch_to_site_owner(site_path: Path, *, load_kernels: bool = False) -> None:
    """Set the effective user to the owner of `site_path`, or of its nearest existing ancestor, until exit.

    Pass `load_kernels` if the process will run numba kernels. numba uses only a cache that it can write, so
    the kernels are loaded from root's cache before the user is switched. A kernel that is imported later is
    not cached.

    Raise `HostError` if the owner cannot read the installed code or reach the site.
    """
    global _site_owner
    if not is_started_by_root() or _site_owner:
        return
    existing_path = _find_existing_ancestor(site_path)
    owner = _get_owner(existing_path)
    if owner.uid == ROOT.uid:
        return
    _require_readable_code(owner)
    if load_kernels:
        from models.recognition import warm_up_kernels

        warm_up_kernels()
    _site_owner = owner
    _set_effective_ids(owner)
    if not _can_access(existing_path):
        raise HostError(
            f"{existing_path} belongs to {owner.name}, who cannot enter its parent directories: "
            "move it, or give it to root with `chown -R`"
        )


def _require_readable_code(owner: UnixAccount) -> None:
    """Raise `HostError` unless `owner` can read the directories that lazy imports and subprocesses need."""
    directories = [
        Path(__file__).parent,
        Path(os.__file__).parent,
        *filter(Path.is_dir, map(Path, site.getsitepackages())),
    ]
    with switch_user(owner):  # Root is restored on failure, because reporting the error imports modules.
        for directory in directories:
            if not os.access(directory, os.R_OK | os.X_OK, effective_ids=True):
                raise HostError(
                    f"the site's owner, {owner.name}, cannot read the code in {directory}: install handgate "
                    "and its Python where every user can read them, as scripts/install does"
                )


def get_child_uid() -> int | None:
    """Return the uid with which to start a subprocess that calls `switch_to_site_owner` itself.

    The uid is root's if this process has switched user. Otherwise return None, meaning the current uid.
    """
    return ROOT.uid if _site_owner else None


def format_error(error: Exception) -> str:
    """Return the message of `error`.

    After `switch_to_site_owner`, the message of a `PermissionError` also names the effective user.
    """
    if _site_owner and isinstance(error, PermissionError):
        return f"{error} (even under sudo, this has only the rights of the site's owner, {_site_owner.name})"
    return str(error)


def read_privileges(path: Path) -> AbstractContextManager[None]:
    """Return a context for reading `path`, a command-line argument, with root's file access.

    Privileges stay unchanged if the site's owner could redirect `path`, for example with a symlink.
    """
    return nullcontext() if _can_owner_redirect(path) else _root_file_access()


@contextmanager
def write_privileges(directory: Path) -> Iterator[None]:
    """Act as the owner of `directory`, a command-line argument, so that new files belong to that owner.

    Act as root if that owner cannot reach `directory`. Privileges stay unchanged if the site's owner could
    redirect `directory`, for example with a symlink.
    """
    if not is_started_by_root() or _can_owner_redirect(directory):
        yield
        return
    with switch_user(ROOT):
        owner = _get_owner(existing_path := _find_existing_ancestor(directory))
        with switch_user(owner):
            is_accessible = _can_access(existing_path)
        with switch_user(owner if is_accessible else ROOT):
            yield


@contextmanager
def enter_with_write_privileges(directory: Path, context_manager: AbstractContextManager[T]) -> Iterator[T]:
    """Enter and exit `context_manager` under `write_privileges(directory)`.

    The body runs as the site's owner.
    """
    with write_privileges(directory), context_manager as resource, switch_user(_site_owner or ROOT):
        yield resource


def create_owner_directory(directory: Path) -> None:
    """Create `directory` as root, with mode 0700, and change its owner to the site's owner.

    Do nothing if `directory` exists, if the effective user was not switched, or if the site's owner could
    redirect `directory`.
    """
    if _site_owner and not _can_owner_redirect(directory):
        with switch_user(ROOT), suppress(FileExistsError):
            directory.mkdir(0o700)
            os.chown(directory, _site_owner.uid, _site_owner.gid, follow_symlinks=False)


@contextmanager
def switch_user(account: UnixAccount) -> Iterator[None]:
    """Run the block with the effective ids of `account`.

    This affects every thread, so no other thread may access the site meanwhile.
    """
    with ExitStack() as exit_stack:
        if is_started_by_root() and account.uid != os.geteuid():
            exit_stack.callback(_set_effective_ids, UnixAccount(os.geteuid(), os.getegid(), os.getgroups()))
            _set_effective_ids(account)
        yield


def _set_effective_ids(account: UnixAccount) -> None:
    os.seteuid(0)
    os.setgroups(account.supplementary_gids)
    os.setegid(account.gid)
    os.seteuid(account.uid)


def _find_existing_ancestor(path: Path) -> Path:
    return next(ancestor for ancestor in (path.absolute(), *path.absolute().parents) if ancestor.exists())


def _get_owner(path: Path) -> UnixAccount:
    """Return the account that owns `path`.

    The account's `gid` is the group of `path`. If that group is root, the owner's primary group is used.
    """
    import pwd

    if not (stat_result := path.stat()).st_uid:
        return ROOT
    try:
        passwd_entry = pwd.getpwuid(stat_result.st_uid)
    except KeyError:
        return UnixAccount(
            stat_result.st_uid, stat_result.st_gid or _NOGROUP_GID, [], f"user {stat_result.st_uid}"
        )
    gids = os.getgrouplist(passwd_entry.pw_name, passwd_entry.pw_gid)
    return UnixAccount(
        stat_result.st_uid, stat_result.st_gid or passwd_entry.pw_gid, gids, passwd_entry.pw_name
    )


def _can_access(path: Path) -> bool:
    with suppress(PermissionError):
        return bool(path.stat())
    return False


def _can_owner_redirect(path: Path) -> bool:
    """Return whether resolving `path` passes through a directory or symlink that the site's owner owns."""
    if not _site_owner:
        return False
    # /proc/PID is reported as owned by the effective user, who cannot write to that directory. /dev/stdin
    # resolves to a path under /proc/PID.
    proc_directory = Path(f"/proc/{os.getpid()}")
    with _root_file_access():
        for ancestor in (*reversed(path.absolute().parents), path.absolute()):
            if ancestor == proc_directory:
                continue
            with suppress(OSError):
                stat_result = ancestor.lstat()
                if stat_result.st_uid == _site_owner.uid and not stat.S_ISREG(stat_result.st_mode):
                    return True
                # `exists` is false for a symlink loop, which ends the recursion.
                is_symlink = stat.S_ISLNK(stat_result.st_mode) and ancestor.exists()
                if is_symlink and _can_owner_redirect(ancestor.parent / ancestor.readlink()):
                    return True
    return False


@cache
def _load_libc() -> Any:
    import ctypes

    return ctypes.CDLL(None)


@contextmanager
def _root_file_access() -> Iterator[None]:
    """Set the file-system uid and gid to root during the block, for the calling thread only."""
    # setfsuid(-1) changes nothing, and returns the current value.
    if not _site_owner or _load_libc().setfsuid(-1) == ROOT.uid:
        yield
        return
    previous_gid, previous_uid = _load_libc().setfsgid(0), _load_libc().setfsuid(0)
    try:
        yield
    finally:
        _load_libc().setfsuid(previous_uid)
        _load_libc().setfsgid(previous_gid)

"""Supervises the console's back end. The back end is a child process, so it never holds the daemon's GIL."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from edge import privileges
from edge.daemon.runtime.worker import Worker
from edge.errors import HostError
from edge.site import Site

_POLL_INTERVAL_SECONDS = 0.25


def run_backend(site: Site, worker: Worker) -> None:
    """Wait for the console's certificate, then run the back end as a child process until `worker` stops.

    The certificate is created when the first operator is added. The child exits when its stdin closes, so it
    also exits if the daemon is killed.
    """
    while not site.paths.console_certificate.exists():
        if not worker.should_continue(_POLL_INTERVAL_SECONDS):
            return
    command = [sys.executable, "-P", "-m", "edge.backend", str(site.path)]
    environment = os.environ | {"MALLOC_ARENA_MAX": "1"}  # Per-thread arenas would each retain memory.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, env=environment, user=privileges.get_child_uid()
    ) as process:
        inode = None
        while worker.should_continue(_POLL_INTERVAL_SECONDS):
            if process.poll() is not None:
                raise HostError("the console's back end has stopped: see `journalctl -u handgate`")
            previous_inode, inode = inode, _get_inode(site.paths.forwarded_events)
            # Restart the child if the database of forwarded events was replaced. Otherwise the child would
            # keep reading the old file and miss alarms.
            if previous_inode not in (None, inode):
                return


def _get_inode(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_ino
    return None

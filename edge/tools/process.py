"""The daemon and the console as child processes, for the demo, tests and benchmarks."""

import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from edge.errors import DaemonError, HostError
from edge.site import Site
from edge.transport.control import client

_BACKEND_TIMEOUT_SECONDS = 60.0
_READY_TIMEOUT_SECONDS = 900.0  # Long enough for a Pi to compile the numba kernels.


@contextmanager
def spawn_daemon(
    site: Site, speed: float = 1.0, env: Mapping[str, str] | None = None
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start `handgate run`, yield the process once it is ready, and terminate it on exit.

    `speed` is the simulated box's speed as a multiple of real time. `env`, if given, replaces the inherited
    environment. The daemon's output is appended to daemon.out in the site directory. Raise DaemonError if the
    daemon does not become ready.
    """
    command = [sys.executable, "-m", "edge", "--data", str(site.path), "run", "--speed", str(speed)]
    with (
        (site.path / "daemon.out").open("ab") as output,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env) as process,
    ):
        try:
            _wait_until_ready(site, process)
            yield process
        finally:
            process.terminate()
            process.wait()  # After a KeyboardInterrupt, `Popen.__exit__` waits only briefly.


@contextmanager
def spawn_console(site: Site) -> Iterator[tuple["subprocess.Popen[str]", str]]:
    """Start `handgate console serve` on a free port, and yield (process, URL).

    The site's daemon must already be running.
    """
    command = [sys.executable, "-m", "edge", "--data", str(site.path), "console", "serve", "--port", "0"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (process.stdout and (first_line := process.stdout.readline())):
                raise HostError("the console exited before it printed its URL")
            deadline = time.monotonic() + _BACKEND_TIMEOUT_SECONDS
            while not site.paths.console_socket.exists():
                if time.monotonic() > deadline:
                    raise HostError(f"the console's back end did not start in {_BACKEND_TIMEOUT_SECONDS:g} s")
                time.sleep(0.02)
            yield process, first_line.split()[-1]
        finally:
            process.terminate()
            process.wait()


def _wait_until_ready(site: Site, process: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + _READY_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(client.NoDaemonError):
            client.get_status(site)
            return
        time.sleep(0.02)
    last_line = (site.path / "daemon.out").read_text(errors="replace").strip().rpartition("\n")[2]
    raise DaemonError(f"the daemon did not become ready: {last_line}")

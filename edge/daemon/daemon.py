"""The daemon's lifecycle: startup, main loop and shutdown.

The thread that calls `Daemon.run` handles only the door's timers, the status LED and the systemd watchdog.
"""

import ctypes
import fcntl
import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from edge.daemon.commands import CommandHandler
from edge.daemon.components import DaemonComponents
from edge.daemon.runtime.worker import STALL_TIMEOUT_SECONDS, Worker
from edge.daemon.services import build_crash_event, build_services, log_start
from edge.errors import ConflictError, SiteDataError
from edge.site import Site
from edge.site.box import open_box
from edge.store import files
from edge.transport.control.server import serve_control_socket
from hw.box import Box

_TICK_SECONDS = 0.2
_STARTUP_TICK_SECONDS = 0.02
_JOIN_TIMEOUT_SECONDS = 3.0
_M_ARENA_MAX = -8  # from malloc.h
_RELAY_TIMEOUT_MESSAGE = (
    "the relay circuit's time limit has locked a door that should be unlocked: fit the heartbeat circuit"
)

_log = logging.getLogger(__name__)


class Daemon:
    def __init__(self, site: Site, box: Box) -> None:
        self.components = DaemonComponents(site, box)
        self._stop_event = threading.Event()
        self._stop_reason: str | None = None
        self._has_crashed = False
        self._workers = [
            Worker(service, self.components.open_site, self.components.health, self._stop_event)
            for service in build_services(self.components)
        ]

    def stop(self, reason: str) -> None:
        """Request shutdown, and log `reason` in the `stopped` event. Safe to call from a signal handler."""
        self._stop_reason = reason
        self.components.door.wake_thread()

    def run(self) -> None:
        """Run until `stop` is called. On any exit, the door is locked before anything else is shut down."""
        components, box = self.components, self.components.box
        with ExitStack() as exit_stack:
            exit_stack.callback(self._shut_down)
            box.inputs.set_listener(components.door.handle_input)
            components.door.start(box.inputs.read_debounced)
            if box.code_reader:
                box.code_reader.set_listener(components.code_authenticator.enqueue_keypad_input)
            if box.card_reader:
                box.card_reader.set_listener(components.code_authenticator.enqueue_reader_input)
            try:
                if self._start_workers():
                    exit_stack.enter_context(
                        serve_control_socket(components.paths.socket, partial(CommandHandler, components))
                    )
                    self._run_main_loop()
            except BaseException as error:
                self._stop_reason, self._has_crashed = repr(error), True
                raise
            finally:
                components.door.stop()

    def _start_workers(self) -> bool:
        """Start the services without `start_after_ready`, and wait until each is running or has failed.

        Return False if `stop` is called first. The door's timers and inputs are handled during the wait.
        """
        startup_workers = [worker for worker in self._workers if not worker.service.start_after_ready]
        for worker in startup_workers:
            worker.start()
        while not all(worker.has_started for worker in startup_workers) and not self._stop_reason:
            self._poll_door(_STARTUP_TICK_SECONDS)
        return not self._stop_reason

    def _run_main_loop(self) -> None:
        self.components.is_ready = True
        self.components.event_queue.wake_thread()  # The log thread publishes the health report.
        notify_systemd("READY=1")
        _log.info("door %s is ready", self.components.config.door.name)
        for worker in self._workers:
            if worker.service.start_after_ready:
                worker.start()
        while not self._stop_reason:
            stalled_names = ", ".join(worker.name for worker in self._workers if worker.is_stalled)
            self.components.health.set_fault(
                "stalled", stalled_names and f"{stalled_names}: stuck for {STALL_TIMEOUT_SECONDS:.0f} s"
            )
            if not stalled_names:
                notify_systemd("WATCHDOG=1")
            self._poll_door(_TICK_SECONDS)

    def _poll_door(self, timeout_seconds: float) -> None:
        self.components.box.feedback.set_state(self.components.get_indication())
        self.components.door.wait(timeout_seconds)
        self.components.health.set_fault(
            "relay", _RELAY_TIMEOUT_MESSAGE if self.components.door.has_relay_timed_out else None
        )

    def _shut_down(self) -> None:
        notify_systemd("STOPPING=1")
        self._stop_event.set()
        self.components.event_queue.wake_thread()
        self.components.code_authenticator.wake_thread()
        deadline = time.monotonic() + _JOIN_TIMEOUT_SECONDS
        for worker in filter(Worker.is_alive, self._workers):
            worker.join(deadline - time.monotonic())
        self.components.event_queue.record_event("stopped", reason=self._stop_reason)
        try:
            with self.components.open_site() as site:
                log_start(self.components, site)
                if self._has_crashed:
                    self.components.event_queue.add(build_crash_event(site))
                self.components.event_queue.flush(site)
                site.audit.report_health(None)
        except (SiteDataError, OSError) as error:
            _log.error("cannot write the queued events to the audit log at shutdown: %s", error)


@contextmanager
def open_daemon(site: Site, speed: float = 1.0) -> Iterator[Daemon]:
    """Acquire the single-instance lock, open the box and yield a `Daemon`. `speed` scales simulated time."""
    sys.setswitchinterval(0.001)  # Limits how long another thread's Python code can delay the door's thread.
    _limit_malloc_arenas()
    with _single_instance_lock(site):
        try:
            box = open_box(site.config.box, speed)
        except OSError as error:
            with suppress(SiteDataError):
                site.audit.append("fault", reason="box", detail={"cause": str(error)})
            raise
        with box:
            yield Daemon(site, box)


def notify_systemd(state: str) -> None:
    """Send `state` to `$NOTIFY_SOCKET`, if that variable is set.

    Errors are ignored, because systemd restarts the daemon if notifications stop arriving.
    """
    if socket_address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket, suppress(OSError):
            notify_socket.setblocking(False)
            notify_socket.sendto(
                state.encode(), "\0" + socket_address[1:] if socket_address[0] == "@" else socket_address
            )


def _limit_malloc_arenas() -> None:
    """Limit glibc to one malloc arena. Per-thread arenas each stay at their peak size, 70 MB in total."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


@contextmanager
def _single_instance_lock(site: Site) -> Iterator[None]:
    path = site.path / "daemon.lock"
    files.ensure_file(path, files.PRIVATE_MODE)
    with path.open() as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConflictError(f"a daemon is already running for {site.path}") from None
        yield

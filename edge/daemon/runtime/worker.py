"""Supervised service threads. A service that raises is reported as a fault and restarted with backoff."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from edge.daemon.runtime.health import FaultSeverity, HealthMonitor
from edge.errors import HandgateError
from edge.site import Site

STALL_TIMEOUT_SECONDS = 30.0
_RECOVERY_SECONDS = 2.0
_INITIAL_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.5, 15.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    """A background loop. `run` receives its own `Site` and loops `while worker.should_continue():`.

    An exception from `run` is reported as a fault of the component `name`. If `is_critical` is true and `run`
    does not call `should_continue` for `STALL_TIMEOUT_SECONDS`, the daemon stops notifying the systemd
    watchdog.
    """

    name: str
    run: Callable[[Site, "Worker"], None]
    is_critical: bool = False
    start_after_ready: bool = False  # If true, the service starts after the daemon reports readiness.
    severity: FaultSeverity = FaultSeverity.WARNING  # Applies to the fault that is set when `run` raises.


class Worker(threading.Thread):
    def __init__(
        self,
        service: Service,
        open_site: Callable[[], Site],
        health: HealthMonitor,
        stop_event: threading.Event,
    ) -> None:
        super().__init__(name=service.name, daemon=True)
        self.service, self._open_site, self._health, self._stop_event = service, open_site, health, stop_event
        self._last_heartbeat: float | None = None
        self._loop_start_time: float | None = None
        self._retry_seconds = _INITIAL_RETRY_SECONDS

    @property
    def has_started(self) -> bool:
        """Whether the service has called `should_continue` or raised an exception."""
        return self._last_heartbeat is not None

    @property
    def is_stalled(self) -> bool:
        return (
            self.service.is_critical
            and time.monotonic() - (self._last_heartbeat or time.monotonic()) > STALL_TIMEOUT_SECONDS
        )

    def should_continue(self, delay_seconds: float = 0.0) -> bool:
        """Record a heartbeat, sleep for `delay_seconds`, and return False if the daemon is stopping."""
        self._last_heartbeat = now = time.monotonic()
        self._loop_start_time = self._loop_start_time or now
        if (
            self.name in self._health.faults
            and now + delay_seconds - self._loop_start_time > _RECOVERY_SECONDS
        ):
            self._health.set_fault(self.name, None)
            self._retry_seconds = _INITIAL_RETRY_SECONDS
        return not self._stop_event.wait(delay_seconds)

    def run(self) -> None:
        while not self._stop_event.is_set():
            try:
                with self._open_site() as site:
                    self.service.run(site, self)
            except Exception as error:
                self._handle_failure(error)

    def _handle_failure(self, error: Exception) -> None:
        is_expected = isinstance(error, HandgateError | OSError)
        if not is_expected and self.name not in self._health.faults:
            _log.exception("the %s service failed", self.name)
        self._health.set_fault(self.name, str(error) if is_expected else repr(error), self.service.severity)
        self._last_heartbeat, self._loop_start_time = time.monotonic(), None
        self._stop_event.wait(self._retry_seconds)
        self._retry_seconds = min(self._retry_seconds * 2, _MAX_RETRY_SECONDS)

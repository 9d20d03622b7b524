"""The relay in the lock's circuit."""

import math
import time
from collections.abc import Callable
from typing import Any

from hw.switch import Switch
from hw.wiring import Wiring

HEARTBEAT_INTERVAL_SECONDS = 0.2
_MIN_EDGE_INTERVAL_SECONDS = 0.15  # The hardware timer may miss an edge within 0.1 s of the previous one.
# The time that the heartbeat timer gets to discharge its capacitor. C2 bridges nine times as long.
MIN_OFF_SECONDS = 0.005


class Relay:
    """The lock's relay. The coil is energised only to unlock, so the door stays locked if the Pi fails.

    A hardware timer between the GPIO pin and the coil passes the signal for a limited time after each edge.
    With a heartbeat circuit the limit is about a second, and `send_heartbeat` restarts the timer. Each edge
    is made by switching the pin off and on, too briefly to move the relay's contact: for `MIN_OFF_SECONDS`
    with a heartbeat circuit, and with no delay otherwise, because other circuits have no hold-up capacitor.
    """

    def __init__(self, pin_factory: Any, wiring: Wiring, clock: Callable[[], float] = time.monotonic) -> None:
        self._coil = Switch(pin_factory, wiring.relay)
        self._has_heartbeat, self._limit_seconds = wiring.has_heartbeat, wiring.relay_limit_seconds
        self._clock = clock
        self._min_off_seconds = MIN_OFF_SECONDS if wiring.has_heartbeat else 0.0
        self._last_edge_time = self._locked_at = -math.inf
        self.release_count = 0

    @property
    def is_released(self) -> bool:
        """Whether the relay's GPIO pin is active and the hardware timer cannot have expired yet."""
        return self._coil.is_on and self._clock() - self._last_edge_time < self._limit_seconds

    def release(self) -> None:
        """Energise the coil to unlock the door.

        If the coil is already on, this restarts the hardware timer, so that the timer does not expire during
        consecutive releases.
        """
        if self._coil.is_on:
            self._restart_timer()
        else:
            self._send_edge(self._min_off_seconds - (self._clock() - self._locked_at))
        self.release_count += self._coil.is_on

    def send_heartbeat(self) -> None:
        """Restart the hardware timer if the coil is on and the wiring has a heartbeat circuit.

        Call this every `HEARTBEAT_INTERVAL_SECONDS`, from the loop that is responsible for relocking. Without
        a heartbeat circuit the timer is not restarted, because the installation relies on the timer's limit.
        """
        if self._has_heartbeat and self._coil.is_on:
            self._restart_timer()

    def lock(self) -> None:
        was_on = self._coil.is_on
        self._coil.set(False)
        if was_on:
            self._locked_at = self._clock()

    def close(self) -> None:
        self._coil.close()

    def _restart_timer(self) -> None:
        """Send an edge, unless the previous one is so recent that a missed edge could drop the relay."""
        if self._clock() - self._last_edge_time >= _MIN_EDGE_INTERVAL_SECONDS:
            self._send_edge(self._min_off_seconds)

    def _send_edge(self, off_seconds: float) -> None:
        self._last_edge_time = self._clock() + max(off_seconds, 0)
        self._coil.restart_pulse(off_seconds)

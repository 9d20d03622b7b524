"""A model of the relay's hardware timer and contact."""

import math
from collections.abc import Callable
from typing import Any

from hw.wiring import Wiring

# A shorter gap in the signal does not move the contact: C2 discharges through R4 to Q1's highest threshold.
_HOLDUP_SECONDS = 0.045
# Assumed, because the data sheet gives no figure: the heartbeat timer misses an edge after a shorter gap.
RECOVERY_SECONDS = 0.004
# The ratio of a timer's typical duration to the minimum that its component tolerances allow.
_TYPICAL_TIMER_FACTOR = 1.25


class RelayCircuit:
    """A simulated relay contact behind a hardware timer.

    The contact is released while the relay's GPIO pin is active, for at most the timer's duration after each
    edge that triggers the timer.
    """

    def __init__(self, pin_factory: Any, wiring: Wiring, clock: Callable[[], float]) -> None:
        self._active_high, self._clock = wiring.relay.active_high, clock
        self._limit_seconds = wiring.relay_limit_seconds * _TYPICAL_TIMER_FACTOR
        self._recovery_seconds = RECOVERY_SECONDS if wiring.has_heartbeat else 0.0
        self._release_deadline = self._deactivated_at = -math.inf
        self.actuation_count = 0  # The number of transitions from locked to released.
        pin_factory.pin(wiring.relay.pin).listeners.append(self._handle_pin_change)

    @property
    def is_released(self) -> bool:
        return self._clock() < self._release_deadline

    def _handle_pin_change(self, level: bool) -> None:
        if level != self._active_high:
            self._deactivated_at = self._clock()
            self._release_deadline = min(self._release_deadline, self._deactivated_at + _HOLDUP_SECONDS)
        elif self._clock() - self._deactivated_at >= self._recovery_seconds:
            self.actuation_count += not self.is_released
            self._release_deadline = self._clock() + self._limit_seconds

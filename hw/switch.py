"""A thread-safe GPIO output."""

import threading
import time
from typing import Any

from gpiozero import OutputDevice

from hw.wiring import Output


class Switch:
    """An output that is off initially and after `close`. Writes after `close` are ignored."""

    def __init__(self, pin_factory: Any, output: Output) -> None:
        self._lock = threading.Lock()
        self._device = OutputDevice(
            output.pin, active_high=output.active_high, initial_value=False, pin_factory=pin_factory
        )

    @property
    def is_on(self) -> bool:
        """Whether the output is active, as read back from the pin."""
        with self._lock:
            return not self._device.closed and bool(self._device.value)

    def set(self, is_on: bool) -> None:
        with self._lock:
            if not self._device.closed:
                self._device.value = is_on

    def restart_pulse(self, off_seconds: float) -> None:
        """Switch the output off for `off_seconds` and then on, atomically, to produce a new edge."""
        with self._lock:
            if not self._device.closed:
                self._device.off()
                if off_seconds > 0:
                    time.sleep(off_seconds)
                self._device.on()

    def close(self) -> None:
        with self._lock:
            if not self._device.closed:
                self._device.off()
                self._device.close()

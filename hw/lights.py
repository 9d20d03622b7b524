"""The box's LEDs. A timer switches the blue and infrared LEDs off even if the caller hangs."""

import threading
import time
from typing import Any, Literal

from hw.flash_limiter import FlashLimiter
from hw.wiring import Output

Lighting = Literal["dark", "blue", "white", "side", "infrared"]

# 460 nm is in the blue-light hazard band, and infrared causes no blink reflex. One frame needs under 0.1 s.
_PULSED_LIGHTINGS = ("blue", "infrared")
MAX_PULSE_SECONDS = 0.5

_LEDS_BY_LIGHTING: dict[Lighting, set[str]] = {
    "dark": set(),
    "blue": {"blue"},
    "white": {"white", "side"},
    "side": {"side"},
    "infrared": {"infrared"},
}


class Lights:
    """The blue, white and infrared LEDs, of which one `Lighting` is on at a time.

    The LEDs are never dimmed, because software PWM causes banding with a rolling shutter.

    "white" is both banks of white LEDs. "side" is the second bank alone, and is dark if `side_led` is None.
    "infrared" is dark if `infrared_led` is None.
    `speed` is the ratio of a simulated box's time to real time, and scales the limit on flashing.
    """

    def __init__(
        self,
        pin_factory: Any,
        blue_led: Output,
        white_led: Output,
        side_led: Output | None,
        speed: float = 1.0,
        infrared_led: Output | None = None,
    ) -> None:
        leds = {"blue": blue_led, "white": white_led, "side": side_led, "infrared": infrared_led}
        outputs = {name: output for name, output in leds.items() if output}
        self._limiter = FlashLimiter(pin_factory, outputs, lambda: time.monotonic() * speed, {"infrared"})
        self._states = {lighting: leds & outputs.keys() for lighting, leds in _LEDS_BY_LIGHTING.items()}
        self._speed = speed
        self._lock = threading.RLock()
        self._cutoff_timer: threading.Timer | None = None
        self.lighting: Lighting | None = "dark"  # None after a GPIO error, when any LED may be on.
        self.changed_at_ns = time.monotonic_ns()

    def can_set(self, *lightings: Lighting) -> bool:
        """Return whether `set` would accept all of `lightings` in succession without blocking."""
        with self._lock:
            return not self._limiter.compute_delay_seconds(*(self._states[name] for name in lightings))

    def set(self, lighting: Lighting) -> None:
        """Switch to `lighting`. Blocks for up to about a second if the limit on flashing requires it."""
        while delay_seconds := self._set_or_get_delay(lighting):
            self.end_pulse()
            time.sleep(delay_seconds / self._speed)

    def end_pulse(self) -> None:
        """Switch to "dark" if the blue or infrared LEDs may be on. White light stays on."""
        with self._lock:
            if self.lighting in (*_PULSED_LIGHTINGS, None):
                self._set_or_get_delay("dark")

    def close(self) -> None:
        with self._lock:
            self._set_or_get_delay("dark")
            self._limiter.close()

    def _set_or_get_delay(self, lighting: Lighting) -> float:
        """Switch to `lighting` and return 0, or change nothing and return the limiter's delay."""
        with self._lock:
            if lighting == self.lighting:
                return 0.0
            if delay_seconds := self._limiter.compute_delay_seconds(self._states[lighting]):
                return delay_seconds
            if lighting in _PULSED_LIGHTINGS and not self._cutoff_timer:
                timer = threading.Timer(MAX_PULSE_SECONDS, self._handle_pulse_timeout)
                timer.start()  # The timer starts first, so that the LEDs stay off if it cannot start.
                self._cutoff_timer = timer
            self.lighting = None
            self._limiter.set_or_get_delay(self._states[lighting])
            self.lighting, self.changed_at_ns = lighting, time.monotonic_ns()
            # This is last, so that the timer survives a GPIO error.
            if lighting not in _PULSED_LIGHTINGS and self._cutoff_timer:
                self._cutoff_timer.cancel()
                self._cutoff_timer = None
            return 0.0

    def _handle_pulse_timeout(self) -> None:
        with self._lock:
            if threading.current_thread() is self._cutoff_timer:
                self._cutoff_timer = None
                self.end_pulse()

"""Non-blocking playback of patterns on the status LED and buzzer."""

import threading
import time
from typing import Any

from hw.flash_limiter import FlashLimiter
from hw.signals import Indication, Pattern, Signal, SteadyIndication
from hw.switch import Switch
from hw.wiring import Output


class Feedback:
    """Plays `state` in a loop on a background thread. The outputs are off while `state` is None."""

    def __init__(self, pin_factory: Any, green_led: Output, red_led: Output, buzzer: Output) -> None:
        self._limiter = FlashLimiter(pin_factory, {"g": green_led, "r": red_led})
        self._buzzer_switch = Switch(pin_factory, buzzer)
        self.state: Indication | SteadyIndication | None = None
        self.last_signal: Signal | None = None
        self._pending_signal: Signal | None = None
        self._is_closed = False
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._run_playback_loop, name="feedback", daemon=True)
        self._thread.start()

    def set_state(self, state: Indication | SteadyIndication) -> None:
        with self._condition:
            self.state = state
            self._condition.notify()

    def play_signal(self, signal: Signal) -> None:
        """Play `signal` once, interrupting any signal in progress, then resume `state`."""
        with self._condition:
            self._pending_signal = self.last_signal = signal
            self._condition.notify()

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._thread.join()
        self._limiter.close()
        self._buzzer_switch.close()

    def _run_playback_loop(self) -> None:
        with self._condition:
            while not self._is_closed:
                signal, self._pending_signal = self._pending_signal, None
                if signal:
                    self._play_pattern(signal.value, stop_on_state_change=False)
                else:
                    self._play_pattern(
                        self.state.value if self.state else (("", 60.0),), stop_on_state_change=True
                    )

    def _play_pattern(self, pattern: Pattern, stop_on_state_change: bool) -> None:
        initial_state = self.state

        def is_interrupted() -> bool:
            return (
                self._is_closed
                or self._pending_signal is not None
                or (stop_on_state_change and self.state != initial_state)
            )

        for active_outputs, seconds in pattern:
            step_end_time = time.monotonic() + seconds
            self._buzzer_switch.set("b" in active_outputs)
            while (remaining_seconds := step_end_time - time.monotonic()) > 0:
                delay_seconds = self._set_leds_or_get_delay(set(active_outputs) - {"b"})
                timeout_seconds = min(delay_seconds or remaining_seconds, remaining_seconds)
                if self._condition.wait_for(is_interrupted, timeout_seconds):
                    return

    def _set_leds_or_get_delay(self, leds: set[str]) -> float:
        """Switch on exactly `leds` and return 0, or return the seconds until the limit on flashing allows it.

        During the delay the other LEDs are off, so that the previous colour cannot be misread as the new one.
        """
        if delay_seconds := self._limiter.set_or_get_delay(leds):
            self._limiter.set_or_get_delay(leds & self._limiter.active_leds)
        return delay_seconds

"""The LED and buzzer state that results from the access panel's commands. Times are monotonic seconds."""

import math
from typing import Any, NamedTuple

from osdp import BuzzerControlCode, LEDColor, TemporaryLEDControlCode

_TICK_SECONDS = 0.1
# The box has a red and a green LED. Any other colour is shown as both.
_OUTPUTS_BY_COLOUR = {LEDColor.Black: "", LEDColor.Red: "r", LEDColor.Green: "g"}


class _BlinkPattern(NamedTuple):
    """A cycle of `on_outputs` for `on_ticks`, then `off_outputs` for `off_ticks`, from `start_time`.

    Outputs are the letters defined in `hw.signals`. A tick is `_TICK_SECONDS`.
    """

    on_outputs: str = ""
    off_outputs: str = ""
    on_ticks: int = 1
    off_ticks: int = 0
    start_time: float = 0.0
    duration_ticks: float = math.inf

    def get_outputs(self, now: float) -> str | None:
        """Return the outputs that are active at `now`, or None if the pattern has expired."""
        if (elapsed_ticks := (now - self.start_time) / _TICK_SECONDS) >= self.duration_ticks:
            return None
        return (
            self.on_outputs
            if elapsed_ticks % (self.on_ticks + self.off_ticks or 1) < self.on_ticks
            else self.off_outputs
        )


_EXPIRED_PATTERN = _BlinkPattern(duration_ticks=-math.inf)


def _build_led_pattern(params: Any, now: float, duration_ticks: float = math.inf) -> _BlinkPattern:
    on_outputs, off_outputs = (
        _OUTPUTS_BY_COLOUR.get(colour, "gr") for colour in (params.on_color, params.off_color)
    )
    return _BlinkPattern(on_outputs, off_outputs, params.on_count, params.off_count, now, duration_ticks)


class IndicatorState:
    def __init__(self) -> None:
        self._permanent_pattern = _BlinkPattern()
        self._temporary_pattern = self._buzzer_pattern = _EXPIRED_PATTERN

    def apply_led_command(self, command: Any, now: float) -> None:
        if command.permanent:
            self._permanent_pattern = _build_led_pattern(command.permanent, now)
        if temporary_params := command.temporary:
            is_cancelled = temporary_params.control_code == TemporaryLEDControlCode.Cancel
            self._temporary_pattern = (
                _EXPIRED_PATTERN
                if is_cancelled
                else _build_led_pattern(temporary_params, now, temporary_params.timer_count)
            )

    def apply_buzzer_command(self, command: Any, now: float) -> None:
        if command.control_code in (BuzzerControlCode.NoTone, BuzzerControlCode.Off):
            self._buzzer_pattern = _EXPIRED_PATTERN
        else:
            duration_ticks = command.rep_count * (command.on_count + command.off_count) or math.inf
            self._buzzer_pattern = _BlinkPattern(
                "b", "", command.on_count, command.off_count, now, duration_ticks
            )

    def get_active_outputs(self, now: float) -> str:
        """Return the outputs that are active at `now`, as the letters defined in `hw.signals`."""
        temporary_outputs = self._temporary_pattern.get_outputs(now)
        led_outputs = (
            self._permanent_pattern.get_outputs(now) if temporary_outputs is None else temporary_outputs
        )
        return (led_outputs or "") + (self._buzzer_pattern.get_outputs(now) or "")

"""The limit on flashing. Every visible LED is switched through a `FlashLimiter`."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Set
from typing import Any

from hw.switch import Switch
from hw.wiring import Output

# WCAG 2.3.1 allows three flashes in any second, because faster flashing can cause a photosensitive seizure.
_MAX_ONSET_COUNT = 3
_WINDOW_SECONDS = 1.02  # One second, plus a margin for the delays of the LED drivers.
_GROUP_KEY = None  # Identifies the group as a whole, which is on while any of its visible LEDs is on.


class FlashLimiter:
    """A group of LEDs that are seen as one light. Not thread-safe.

    An onset is a change from off to on. Neither one LED nor the group as a whole has more than
    `_MAX_ONSET_COUNT` onsets in any `_WINDOW_SECONDS` of `clock`. Switching off is never refused.

    The group looks dark while only `invisible_leds` are on. They are limited too, because they glow faintly.
    """

    def __init__(
        self,
        pin_factory: Any,
        outputs: Mapping[str, Output],
        clock: Callable[[], float] = time.monotonic,
        invisible_leds: Set[str] = frozenset(),
    ) -> None:
        self._switches = {name: Switch(pin_factory, output) for name, output in outputs.items()}
        self._clock, self._invisible_leds = clock, invisible_leds
        self._onset_times = {
            key: deque([-math.inf] * _MAX_ONSET_COUNT, _MAX_ONSET_COUNT) for key in (*outputs, _GROUP_KEY)
        }
        self.active_leds: Set[str] = frozenset()

    def compute_delay_seconds(self, *states: Set[str]) -> float:
        """Return the time until `set_or_get_delay` will accept all of `states` in immediate succession.

        Each state is the set of the LEDs that are on. The result is infinite if `states` alone exceed the
        limit.
        """
        onset_times = {key: list(times) for key, times in self._onset_times.items()}
        latest_time, previous_state = -math.inf, self.active_leds
        for state in states:
            for key in self._list_onsets(previous_state, state):
                # An onset is allowed once the oldest recorded onset has left the window.
                latest_time = max(latest_time, onset_times[key].pop(0))
                onset_times[key].append(math.inf)
            previous_state = state
        return max(latest_time + _WINDOW_SECONDS - self._clock(), 0.0)

    def set_or_get_delay(self, state: Set[str]) -> float:
        """Switch on exactly the LEDs in `state` and return 0.

        If that would exceed the limit, change nothing, and return the seconds until `state` is allowed.
        """
        if delay_seconds := self.compute_delay_seconds(state):
            return delay_seconds
        # Every pin is written, because the pins may differ from `active_leds` after a GPIO error.
        # Switch on before switching off: a gap between two LEDs would be an extra onset of the group.
        try:
            for name in state:
                self._switches[name].set(True)
            for name, switch in self._switches.items():
                if name not in state:
                    switch.set(False)
        finally:
            for key in self._list_onsets(self.active_leds, state):
                self._onset_times[key].append(self._clock())
            self.active_leds = frozenset(state)
        return 0.0

    def close(self) -> None:
        for switch in self._switches.values():
            switch.close()

    def _list_onsets(self, old_state: Set[str], new_state: Set[str]) -> list[str | None]:
        """Return the names of the LEDs that come on, and `_GROUP_KEY` if the group as a whole comes on."""
        is_group_onset = old_state <= self._invisible_leds and not new_state <= self._invisible_leds
        return [*(new_state - old_state), *([_GROUP_KEY] if is_group_onset else [])]

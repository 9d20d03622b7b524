"""gpiozero mock pins with a bounded history, for long-running simulations."""

from collections import deque
from collections.abc import Callable
from typing import Any

from gpiozero.pins.mock import MockFactory, MockPin

_MAX_HISTORY_LENGTH = 1000


class _ObservablePin(MockPin):  # type: ignore[misc]
    """A mock pin with a change counter, listeners and a bounded history.

    Configuring the pin as an output sets its initial level without a pulse.
    """

    def __init__(self, factory: Any, info: Any) -> None:
        self.listeners: list[Callable[[bool], None]] = []  # Called with the new level after each change.
        super().__init__(factory, info)

    def clear_states(self) -> None:
        super().clear_states()
        self.states: deque[Any] = deque(self.states, _MAX_HISTORY_LENGTH)
        self.change_count = 0

    def output_with_state(self, state: bool) -> None:
        self.function, self._state = "output", state
        self.clear_states()

    def _change_state(self, value: bool) -> bool:
        has_changed: bool = super()._change_state(value)
        self.change_count += has_changed
        for listener in self.listeners if has_changed else ():
            listener(value)
        return has_changed


def create_mock_pin_factory() -> Any:
    return MockFactory(pin_class=_ObservablePin)

"""Pin assignments, as BCM GPIO numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

InputName = Literal["exit", "door", "fire", "tamper", "proximity"]

HEARTBEAT_LIMIT_SECONDS = 1.0  # The minimum duration of the heartbeat timer in docs/hardware.md.


@dataclass(frozen=True)
class Output:
    pin: int
    active_high: bool = True

    @property
    def safe_level(self) -> int:
        return 0 if self.active_high else 1


@dataclass(frozen=True)
class Contact:
    """An input switch between a pulled-up GPIO pin and ground.

    If `active_when_open` is true, the input is active while the switch is open, and otherwise while closed.
    """

    pin: int
    active_when_open: bool


@dataclass(frozen=True)
class Wiring:
    relay: Output
    has_heartbeat: bool  # Whether the relay's hardware timer is short, and must be restarted by heartbeats.
    relay_limit_seconds: float  # The minimum duration of the relay's timer.
    blue_led: Output
    white_led: Output  # The first bank of white LEDs.
    side_led: Output | None  # The second bank, or None if it is not fitted.
    infrared_led: Output | None  # None if it is not fitted.
    green_led: Output
    red_led: Output
    buzzer: Output
    contacts: Mapping[InputName, Contact]

    @property
    def outputs_by_name(self) -> dict[str, Output]:
        """The fitted outputs by their names in the settings, with the most safety-critical first."""
        all_outputs = {
            "relay": self.relay,
            "blue": self.blue_led,
            "infrared": self.infrared_led,
            "white": self.white_led,
            "side": self.side_led,
            "buzzer": self.buzzer,
            "green": self.green_led,
            "red": self.red_led,
        }
        return {name: output for name, output in all_outputs.items() if output}

    @property
    def outputs(self) -> tuple[Output, ...]:
        return tuple(self.outputs_by_name.values())

"""Patterns for the status LED and buzzer.

A pattern is a sequence of (active outputs, seconds): "g" is green, "r" red, "gr" amber and "b" the buzzer.
No pattern switches an LED on more than twice in a second, which leaves one of the three onsets that
`hw.flash_limiter` allows for a change of pattern.
"""

from enum import Enum
from typing import NamedTuple

Pattern = tuple[tuple[str, float], ...]


def _build_beep_pattern(colour: str, beep_count: int) -> Pattern:
    return ((colour + "b", 0.07), (colour, 0.11)) * beep_count + ((colour, 0.3),)


class Signal(Enum):
    """A pattern that is played once, interrupting the current `Indication`."""

    GRANTED = (("gb", 0.15), ("g", 0.85))
    DENIED = (("rb", 0.6), ("r", 0.6))
    ACCEPTED = _build_beep_pattern("g", 2)  # A capture or a code was accepted.
    HOLD_STILL = _build_beep_pattern("gr", 1)
    SPREAD_FINGERS = _build_beep_pattern("gr", 2)
    REPOSITION_HAND = _build_beep_pattern("gr", 3)  # Insert the whole hand, flat and uncovered.
    ENTER_CODE = (("gb", 0.07), ("g", 0.23), ("r", 0.3), ("g", 0.3), ("r", 0.3))


class Indication(Enum):
    """A pattern that repeats until another indication is set."""

    READY = (("g", 0.1), ("", 2.9))
    UNLOCKED = (("g", 60.0),)
    SHOW_HAND = (("g", 0.25), ("", 0.25))  # After a code, or during enrolment.
    WAIT = (("r", 0.5), ("", 0.5))
    LOCKDOWN = (("r", 60.0),)
    FAULT = (("gr", 1.0), ("", 1.0))
    ALARM = (("rb", 0.25), ("", 0.25))


class SteadyIndication(NamedTuple):
    """A constant pattern of the outputs that an access panel requests, used instead of an `Indication`."""

    active_outputs: str

    @property
    def value(self) -> Pattern:
        return ((self.active_outputs, 60.0),)

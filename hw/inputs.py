"""The exit button, door contact, fire and tamper inputs and the proximity sensor, each optional."""

import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from gpiozero import DigitalInputDevice

from hw.wiring import Contact, InputName

# The minimum duration of a level change, so that a voltage spike on a long cable does not unlock the door.
DEBOUNCE_SECONDS = 0.02

_log = logging.getLogger(__name__)


class Inputs:
    """Digital inputs. Active means: exit pressed, door open, fire alarm on, case open, or object near."""

    def __init__(self, pin_factory: Any, contacts: Mapping[InputName, Contact]) -> None:
        self._contacts = contacts
        self._listener: Callable[[InputName, bool], None] | None = None
        self._devices: dict[InputName, Any] = {}
        for name, contact in contacts.items():
            device = DigitalInputDevice(
                contact.pin, pull_up=True, bounce_time=DEBOUNCE_SECONDS, pin_factory=pin_factory
            )
            device.when_activated = partial(self._notify_listener, name, not contact.active_when_open)
            device.when_deactivated = partial(self._notify_listener, name, contact.active_when_open)
            self._devices[name] = device

    def read(self) -> dict[InputName, bool]:
        """Return whether each input is active, without debouncing. Inputs that are not wired are omitted."""
        return {
            name: device.is_active != self._contacts[name].active_when_open
            for name, device in self._devices.items()
        }

    def read_debounced(self) -> dict[InputName, bool]:
        """Return whether each input is active in both of two readings, `DEBOUNCE_SECONDS` apart.

        A single `read` could sample a voltage spike, and no debounced edge would follow to correct the state.
        """
        first_reading = self.read()
        time.sleep(DEBOUNCE_SECONDS)
        return {name: is_active and first_reading[name] for name, is_active in self.read().items()}

    def set_listener(self, listener: Callable[[InputName, bool], None]) -> None:
        """Register `listener` to be called on another thread with (name, is active) at each input change.

        The initial state is not reported: get it from `read_debounced`.
        """
        self._listener = listener

    def _notify_listener(self, name: InputName, is_active: bool) -> None:
        try:
            if self._listener:
                self._listener(name, is_active)
        except Exception:  # An exception would terminate the single thread that serves all inputs.
            _log.exception("handling the %s input failed", name)

    def close(self) -> None:
        self._listener = None
        for device in self._devices.values():
            device.close()

"""Code entry from a keypad or card reader that emulates a keyboard."""

import logging
import time
from collections.abc import Callable
from typing import NamedTuple

INPUT_TIMEOUT_SECONDS = 10.0  # A partial code is discarded after this long without a key press.
MAX_CODE_LENGTH = 64
# The maximum interval between a card's digits. It allows for a reader that is configured to type slowly,
# while a person would have to sustain 750 keys a minute without one longer interval.
MAX_READER_KEY_INTERVAL_SECONDS = 0.08

_log = logging.getLogger(__name__)


class KeypadInput(NamedTuple):
    code: str  # Digits and upper-case letters.
    is_from_reader: bool  # Whether every key interval was within `MAX_READER_KEY_INTERVAL_SECONDS`.


class CodeReader:
    """Buffers key presses into codes. Enter submits the buffer; Escape, Backspace, Delete and * clear it."""

    def __init__(self) -> None:
        self.fault: str | None = None  # Why the device is unavailable, or None if there is no fault.
        self._listener: Callable[[KeypadInput], None] | None = None
        self._buffer = ""
        self._last_key_time = self._last_digit_timestamp = 0.0
        self._is_from_reader = False

    def set_listener(self, listener: Callable[[KeypadInput], None]) -> None:
        """Register `listener` to be called with each submitted code, on the input device's thread."""
        self._listener = listener

    def handle_key(self, key: str, timestamp: float) -> None:
        """Process a press of `key`, a Linux key name such as KEY_7, KEY_KP7, KEY_A or KEY_ENTER.

        `timestamp` is the event's device time in seconds. The arrival time is unsuitable for detecting a
        card reader, because a busy daemon receives slowly typed keys in one batch.
        """
        now = time.monotonic()
        if now - self._last_key_time > INPUT_TIMEOUT_SECONDS:
            self._buffer = ""
        self._last_key_time = now
        key_name = key.removeprefix("KEY_").removeprefix("KP")
        if key_name == "ENTER":
            self._submit_code()
        elif key_name in ("ESC", "BACKSPACE", "DELETE", "ASTERISK"):
            self._buffer = ""
        elif len(key_name) == 1 and key_name.isalnum() and len(self._buffer) <= MAX_CODE_LENGTH:
            is_reader_speed = (
                self._is_from_reader
                and abs(timestamp - self._last_digit_timestamp) <= MAX_READER_KEY_INTERVAL_SECONDS
            )
            self._is_from_reader, self._last_digit_timestamp = is_reader_speed or not self._buffer, timestamp
            self._buffer += key_name

    def _submit_code(self) -> None:
        code, self._buffer = self._buffer, ""
        try:
            if code and self._listener:
                self._listener(KeypadInput(code, self._is_from_reader))
        except Exception as error:  # An exception would terminate the input device's thread.
            # Only the exception's type is logged, because its message may contain the entered code.
            _log.error("handling a code failed with %s", type(error).__name__)

    def close(self) -> None:
        self._listener = None

"""A USB keypad or card reader, through evdev."""

import select
import threading
import time
from contextlib import closing
from typing import Any

from hw.keypad import CodeReader

_POLL_SECONDS = 0.2  # Also the maximum time for which a newly connected keypad can type into the terminal.
_MAX_KEY_AGE_SECONDS = 3.0  # Older events are dropped, because the person who typed them may have left.
_KEY_UP, _KEY_DOWN = 0, 1  # The value 2 is auto-repeat.
_SHIFTED_KEYS = {"KEY_3": "KEY_ENTER", "KEY_8": "KEY_ESC"}  # The # and * keys of a telephone-style keypad.


class UsbCodeReader(CodeReader):
    """Reads the evdev device at `path` with an exclusive grab, which is reacquired after a reconnection."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path
        self._is_shift_down = False
        self._stop_event = threading.Event()
        self._first_attempt_event = threading.Event()
        self._thread = threading.Thread(target=self._run_read_loop, name="keypad", daemon=True)
        self._thread.start()
        self._first_attempt_event.wait(1)  # Makes `fault` accurate as soon as the constructor returns.

    def close(self) -> None:
        super().close()
        self._stop_event.set()
        self._thread.join()

    def _run_read_loop(self) -> None:
        try:
            import evdev
        except ImportError:
            self._set_fault("evdev is missing: run scripts/install")
            return
        while not self._stop_event.is_set():
            try:
                with closing(evdev.InputDevice(self._path)) as device:
                    device.grab()
                    self._set_fault(None)
                    self._read_events(device, evdev.ecodes)
            except OSError as error:
                self._set_fault(f"cannot use {self._path} ({error.strerror}): check its plug")
                self._buffer, self._is_shift_down = "", False
                self._stop_event.wait(_POLL_SECONDS)

    def _set_fault(self, fault: str | None) -> None:
        self.fault = fault
        self._first_attempt_event.set()

    def _read_events(self, device: Any, ecodes: Any) -> None:
        last_drain_time = time.monotonic()
        while not self._stop_event.is_set():
            select.select([device], [], [], _POLL_SECONDS)
            poll_time, events = time.monotonic(), list[Any]()
            while select.select([device], [], [], 0)[0]:
                events += device.read()
            if time.monotonic() - last_drain_time > _MAX_KEY_AGE_SECONDS:
                self._buffer, self._is_shift_down, events = "", False, []
            last_drain_time = poll_time
            for event in events:
                # evdev maps a key code with several names to a tuple. No supported key has several names.
                if event.type == ecodes.EV_KEY and isinstance(key := ecodes.KEY.get(event.code), str):
                    self._handle_key_event(key, event.value, event.timestamp())

    def _handle_key_event(self, key: str, key_state: int, timestamp: float) -> None:
        if key.endswith("SHIFT"):
            self._is_shift_down = key_state != _KEY_UP
        elif key_state == _KEY_DOWN:
            self.handle_key(_SHIFTED_KEYS.get(key, key) if self._is_shift_down else key, timestamp)

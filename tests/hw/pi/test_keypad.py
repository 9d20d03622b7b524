"""`UsbCodeReader` with the real evdev, which reads event records from a FIFO. The ioctls are mocked."""

import errno
import os
import queue
import struct
import time

import pytest

from hw.pi.keypad import UsbCodeReader
from tests.support.polling import wait_until

evdev = pytest.importorskip("evdev")


class FakeKeypad:
    def __init__(self, path):
        self.path, self.grab_count, self.is_busy, self.timestamp_ms = path, 0, False, 0

    def connect_device(self):
        os.mkfifo(self.path)
        self._fifo_fd = os.open(self.path, os.O_RDWR)

    def disconnect_device(self):
        self.path.unlink()
        self.send_key_event("KEY_RESERVED", 0)  # Wakes the reader's `select`, as the kernel would.
        os.close(self._fifo_fd)

    def send_key_event(self, key, key_state):
        event = (
            *divmod(self.timestamp_ms * 1000, 10**6),
            evdev.ecodes.EV_KEY,
            evdev.ecodes.ecodes[key],
            key_state,
        )
        os.write(self._fifo_fd, struct.pack("llHHi", *event))

    def type_keys(self, keys):
        for key in keys.split():
            for key_state in (1, 2, 0):
                self.send_key_event(f"KEY_{key}", key_state)

    def handle_grab_ioctl(self, fd, flag):
        if self.is_busy:
            raise OSError(errno.EBUSY, "Device or resource busy")
        self.grab_count += flag


@pytest.fixture
def keypad(tmp_path, monkeypatch):
    keypad = FakeKeypad(tmp_path / "keypad")
    real_read = evdev._input.device_read_many

    def read_events(fd):
        if not keypad.path.exists():
            raise OSError(errno.ENODEV, "No such device")
        return real_read(fd)

    monkeypatch.setattr(evdev._input, "device_read_many", read_events)
    monkeypatch.setattr(evdev._input, "ioctl_EVIOCGRAB", keypad.handle_grab_ioctl)
    monkeypatch.setattr(evdev._input, "ioctl_devinfo", lambda fd: (3, 1, 1, 1, "keypad", "", ""))
    for name in ("ioctl_EVIOCGVERSION", "ioctl_capabilities", "ioctl_EVIOCGEFFECTS"):
        monkeypatch.setattr(evdev._input, name, lambda fd: 0)
    monkeypatch.setattr("hw.pi.keypad._POLL_SECONDS", 0.01)
    return keypad


@pytest.fixture
def code_queue():
    return queue.Queue()


@pytest.fixture
def reader(keypad, code_queue):
    reader = UsbCodeReader(str(keypad.path))
    reader.set_listener(lambda keypad_input: code_queue.put(keypad_input.code))
    assert "check its plug" in reader.fault
    keypad.connect_device()
    wait_until(lambda: reader.fault is None)
    yield reader
    reader.close()


def wait_for_code(code_queue):
    wait_until(lambda: not code_queue.empty(), timeout=5)
    return code_queue.get_nowait()


def test_reader_grabs_device_and_ignores_key_repeat(keypad, reader, code_queue):
    keypad.type_keys("NUMLOCK KP1 2 MUTE A KP0 KPENTER")
    assert wait_for_code(code_queue) == "12A0"
    assert keypad.grab_count == 1


def test_stale_keys_are_dropped_after_reader_stall(keypad, reader, code_queue, monkeypatch):
    def block_listener(keypad_input):
        keypad.type_keys("2 ENTER")
        time.sleep(1.1)  # The stall is the test's input: it exceeds `_MAX_KEY_AGE_SECONDS`.
        code_queue.put(keypad_input.code)

    monkeypatch.setattr("hw.pi.keypad._MAX_KEY_AGE_SECONDS", 1)
    reader.set_listener(block_listener)
    keypad.type_keys("1 ENTER")
    assert wait_for_code(code_queue) == "1"
    reader.set_listener(lambda keypad_input: code_queue.put(keypad_input.code))
    wait_until(lambda: keypad.type_keys("ESC 3 ENTER") or not code_queue.empty())
    assert code_queue.get() == "3"


@pytest.mark.parametrize(
    ("intervals_ms", "is_from_reader"),
    [
        ([2] * 9, True),
        ([70] * 9, True),
        ([120] * 9, False),
        ([2, 2, 2, 2, 2, 2, 150, 2, 2], False),  # Keys such as 000 send several digits at once.
        ([-5000] * 9, False),  # The clock steps backwards.
    ],
)
def test_card_reader_is_detected_by_event_timestamps(
    keypad, reader, code_queue, intervals_ms, is_from_reader
):
    reader.set_listener(code_queue.put)
    keypad.type_keys("9 ESC")
    for digit, interval_ms in zip("0000789888", [60_000, *intervals_ms], strict=True):
        keypad.timestamp_ms += interval_ms
        keypad.type_keys(digit)
    keypad.timestamp_ms += 500
    keypad.type_keys("ENTER")
    assert wait_for_code(code_queue) == ("0000789888", is_from_reader)


def test_hash_key_submits_code(keypad, reader, code_queue):
    keypad.type_keys("3 8")
    keypad.send_key_event("KEY_LEFTSHIFT", 1)
    keypad.type_keys("3")
    assert wait_for_code(code_queue) == "38"


def test_disconnect_sets_fault_and_discards_partial_code(keypad, reader, code_queue):
    keypad.type_keys("1 ENTER 9 9")
    assert wait_for_code(code_queue) == "1"
    keypad.disconnect_device()
    wait_until(lambda: reader.fault)
    keypad.connect_device()
    wait_until(lambda: reader.fault is None)
    keypad.type_keys("4 2 ENTER")
    assert wait_for_code(code_queue) == "42"
    assert keypad.grab_count == 2


def test_busy_device_sets_fault(keypad):
    keypad.is_busy = True
    keypad.connect_device()
    reader = UsbCodeReader(str(keypad.path))
    reader.close()
    assert "busy" in reader.fault

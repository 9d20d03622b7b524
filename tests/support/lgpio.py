"""A fake lgpio module for gpiozero's real lgpio backend. It records each pin's history of levels."""

import sys
from collections import defaultdict
from types import SimpleNamespace

PI_5_REVISION = 0xC04170
_OUTPUT_FLAG = 1 << 1


class FakeLgpio:
    SET_PULL_UP, SET_PULL_DOWN, SET_PULL_NONE = 32, 64, 128
    RISING_EDGE, FALLING_EDGE, BOTH_EDGES = 1, 2, 3

    class error(Exception):  # noqa: N801, N818
        pass

    def __init__(self, labels):
        self.labels = labels
        self.history = defaultdict(list)  # By GPIO number; each item is 0, 1 or "input".
        self.busy_pins, self.forbidden_chips = set(), set()
        self.used_chips, self.open_handles = set(), []
        self.debounce_micros = {}
        self._modes = {}

    def gpiochip_open(self, chip):
        if chip in self.forbidden_chips:
            raise self.error("can not open gpiochip")
        self.open_handles.append(chip)
        return chip

    def gpiochip_close(self, handle):
        self.open_handles.remove(handle)

    def gpio_get_chip_info(self, handle):
        return [0, 54, f"gpiochip{handle}", self.labels[handle]]

    def gpio_claim_input(self, handle, gpio, flags=0):
        self._claim_pin(handle, gpio, flags, "input")

    def gpio_claim_output(self, handle, gpio, level=0, flags=0):
        self._claim_pin(handle, gpio, _OUTPUT_FLAG | flags, level)

    def _claim_pin(self, handle, gpio, mode, level):
        if gpio in self.busy_pins:
            raise self.error("GPIO busy")
        self.used_chips.add(handle)
        self._modes[gpio] = mode
        self.gpio_write(handle, gpio, level)

    def gpio_write(self, handle, gpio, level):
        if self.history[gpio][-1:] != [level]:
            self.history[gpio].append(level)

    def gpio_read(self, handle, gpio):
        return self.history[gpio][-1] != 0

    def gpio_get_mode(self, handle, gpio):
        return self._modes[gpio]

    def gpio_set_debounce_micros(self, handle, gpio, micros):
        self.debounce_micros[gpio] = micros

    def gpio_claim_alert(self, handle, gpio, edges, flags):
        pass

    def gpio_free(self, handle, gpio):
        pass

    def callback(self, handle, gpio, edges, function):
        return SimpleNamespace(cancel=lambda: None)


def install_fake_lgpio(monkeypatch, directory, labels):
    """Simulate a Pi 5 whose GPIO chips are `labels`, by chip number, and return the `FakeLgpio`.

    The chips' device files are created in `directory`.
    """
    fake_lgpio = FakeLgpio(labels)
    monkeypatch.setitem(sys.modules, "lgpio", fake_lgpio)
    for module in ("gpiozero.pins.lgpio", "hw.pi.pins"):
        sys.modules.pop(module, None)  # An earlier import would still refer to the previous fake.
    for chip_number in labels:
        (directory / f"gpiochip{chip_number}").touch()
    monkeypatch.setattr("hw.pi.chip.DEVICE_DIRECTORY", directory)
    monkeypatch.setattr("gpiozero.pins.local.get_pi_revision", lambda: PI_5_REVISION)
    return fake_lgpio

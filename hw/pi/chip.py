"""Access to the GPIO chip of the 40-pin header through lgpio."""

import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

from hw.errors import DeviceError

DEVICE_DIRECTORY = Path("/dev")
_HEADER_LABELS = ("pinctrl-rp1", "pinctrl-bcm2711")  # Pi 5, Pi 4


def import_lgpio() -> Any:
    """Import lgpio from a temporary working directory.

    The import creates a FIFO in the working directory, and the process's own working directory may not be
    writable.
    """
    try:
        with tempfile.TemporaryDirectory() as temp_directory, chdir(temp_directory):
            import lgpio
    except ImportError as error:
        raise DeviceError(
            "lgpio is missing: run scripts/install on a Raspberry Pi, or simulate with init --sim"
        ) from error
    return lgpio


def claim_safe_output(lgpio: Any, handle: int, pin: int, level: int) -> None:
    """Claim `pin` of the open GPIO chip `handle` as an output at `level`.

    A pull resistor holds `level` once `pin` is freed.
    """
    lgpio.gpio_claim_output(handle, pin, level, lgpio.SET_PULL_UP if level else lgpio.SET_PULL_DOWN)


def find_header_chip(lgpio: Any) -> int:
    """Return the number of the 40-pin header's GPIO chip, or raise DeviceError.

    The chip is found by its label, because on a Pi 5 the number varies with the kernel version.
    """
    permission_hint = ""
    for path in sorted(DEVICE_DIRECTORY.glob("gpiochip*")):
        chip_number = int(path.name.removeprefix("gpiochip"))
        try:
            handle = lgpio.gpiochip_open(chip_number)
        except lgpio.error:
            permission_hint = f" (cannot open {path}: is this user in the gpio group?)"
            continue
        try:
            if lgpio.gpio_get_chip_info(handle)[3] in _HEADER_LABELS:
                return chip_number
        finally:
            lgpio.gpiochip_close(handle)
    raise DeviceError(f"found no GPIO header of a Raspberry Pi 4 or 5{permission_hint}")

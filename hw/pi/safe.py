"""`python -m hw.pi.safe`: drive every output to its safe level after the daemon exits or is killed.

A Pi keeps driving an output after the owning process is killed. This module reads only safe-levels.json,
which the daemon writes to systemd's runtime directory before claiming any pin. The reset therefore works with
corrupt settings, corrupt databases or a full disk, and uses the daemon's wiring even if the settings have
been edited since.
"""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from hw.errors import DeviceError
from hw.pi.chip import claim_safe_output, find_header_chip, import_lgpio
from hw.wiring import Output


def _get_safe_levels_path() -> Path | None:
    directory = os.environ.get("RUNTIME_DIRECTORY")
    return Path(directory, "safe-levels.json") if directory else None


def save_safe_levels(outputs: Iterable[Output]) -> None:
    if levels_path := _get_safe_levels_path():
        temp_path = levels_path.with_suffix(".new")
        temp_path.write_text(json.dumps([(output.pin, output.safe_level) for output in outputs]))
        temp_path.replace(levels_path)


def reset_outputs() -> None:
    """Drive each pin in safe-levels.json to its safe level, then raise DeviceError if any pin failed.

    Does nothing if safe-levels.json is missing, which means that no pin was claimed.
    """
    levels_path = _get_safe_levels_path()
    if not levels_path or not levels_path.exists():
        return
    lgpio = import_lgpio()
    handle = lgpio.gpiochip_open(find_header_chip(lgpio))
    failures = []
    for pin, level in json.loads(levels_path.read_text()):
        try:
            claim_safe_output(lgpio, handle, pin, level)
        except lgpio.error as error:
            failures.append(f"GPIO {pin}: {error}")
    lgpio.gpiochip_close(handle)
    if failures:
        raise DeviceError(f"cannot reset outputs to their safe levels: {', '.join(failures)}")


if __name__ == "__main__":
    try:
        reset_outputs()
    except DeviceError as error:
        sys.exit(f"handgate: {error}")

"""Construction of the real or simulated box from its settings."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from edge.domain.settings.box import BoxSettings
from hw.box import Box
from hw.sensor_modes import CROPPED_MODE, FULL_MODE
from hw.sim.boards import BOARDS


def open_box(settings: BoxSettings, speed: float = 1.0, clock: Callable[[], float] = time.monotonic) -> Box:
    """Open the box that `settings` describes, with its relay locked and its LEDs off.

    Raise DeviceError if the hardware is unavailable. A simulated box runs `speed` times faster than real
    time, except that `clock` times the relay circuit.
    """
    camera = settings.camera
    if settings.simulated:
        from hw.sim.box import open_simulated_box
        from hw.sim.sensor import CameraSetup

        mode = CROPPED_MODE if camera.fast_mode else FULL_MODE
        setup = CameraSetup(camera.exposure, camera.focus_mm, mode, BOARDS[settings.simulated_board])
        return open_simulated_box(settings.build_wiring(), setup, speed, clock)
    from hw.pi.box import open_pi_box
    from hw.pi.sensor import PiSensor

    if not os.access(Path.cwd(), os.X_OK, effective_ids=True):
        # Importing lgpio changes the working directory and then restores it, which fails if the original
        # working directory is inaccessible.
        os.chdir("/")
    sensor = PiSensor((camera.width_px, camera.height_px), camera.exposure, camera.focus_mm, camera.fast_mode)
    return open_pi_box(settings.build_wiring(), sensor, settings.keypad, settings.reader.device)

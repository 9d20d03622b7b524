"""The faults that can be injected. Separate from `scene`, so that the CLI need not import OpenCV."""

from typing import Literal

Fault = Literal[
    "hang",
    "freeze",
    "unplug",
    "dead_blue",
    "dead_white",
    "dead_first_bank",
    "dead_second_bank",
    "dead_infrared",
    "ignores_lights",
    "dirty_window",
    "screen",
]

"""The camera's tone curve, and the conversion of colour frames to greyscale for each lighting."""

from functools import reduce
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from hw.lights import Lighting

Image = NDArray[np.uint8]

# (intensity, level), both out of 65535: points on the curve in libcamera's imx708.json for the Pi 5. It is
# linear near black, with a slope of 4.9. Every camera uses this curve, so that images are comparable
# between doors.
TONE_CURVE = (
    *((0, 0), (1024, 5033), (2048, 9309), (3072, 12312), (4096, 15225), (6144, 20534), (8192, 25212)),
    *((10240, 29167), (12288, 32696), (14336, 35849), (16384, 38445), (20480, 42687), (24576, 45871)),
    *((28672, 48441), (32768, 50470), (40960, 54294), (49152, 57824), (65535, 65535)),
)
_CURVE_INTENSITIES, _CURVE_LEVELS = np.array(TONE_CURVE).T / 65535 * [[1], [255]]


def apply_tone_curve(intensity: ArrayLike) -> Any:
    """Return the grey level (0 to 255) for a linear `intensity` (0 to 1, where 1 saturates the sensor)."""
    return np.interp(np.asarray(intensity), _CURVE_INTENSITIES, _CURVE_LEVELS)


def invert_tone_curve(level: ArrayLike) -> Any:
    """Return the linear intensity (0 to 1) for a grey `level` (0 to 255)."""
    return np.interp(np.asarray(level), _CURVE_LEVELS, _CURVE_INTENSITIES)


def to_greyscale(colour_frame: Image, lighting: Lighting) -> Image:
    """Convert the BGR `colour_frame`, which has no white balance or colour matrix applied, to greyscale.

    `lighting` selects the channels. "blue" uses the blue channel. "dark" uses the maximum channel, to detect
    a screen of any colour. "white" and "side" use the channel mean, like a monochrome sensor: the green
    channel alone would resemble the blue frame, because blood absorbs both wavelengths. "infrared" passes all
    three colour filters about equally, so it uses the luma, which is faster to compute.
    """
    if lighting == "blue":
        return np.asarray(cv2.extractChannel(colour_frame, 0), np.uint8)
    if lighting == "dark":
        return np.asarray(reduce(cv2.max, cv2.split(colour_frame)), np.uint8)
    if lighting == "infrared":
        return np.asarray(cv2.cvtColor(colour_frame, cv2.COLOR_BGR2GRAY), np.uint8)
    # In-place operations are faster than `cv2.transform`. Adding 1 makes the division round to nearest.
    blue_channel, green_channel, red_channel = map(np.asarray, cv2.split(colour_frame))
    channel_sum = blue_channel.astype(np.uint16)
    channel_sum += green_channel
    channel_sum += red_channel
    channel_sum += 1
    channel_sum //= 3
    return np.asarray(channel_sum, np.uint8)

"""Scaling high-bit-depth and floating-point pixel values to the range 0 to 255."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.capture import Image

PixelArray = NDArray[Any]
BIT_DEPTHS = (8, 10, 12, 14, 16)
_MAX_NORMALISED_VALUE = 2.0  # Sharpening and resampling can push normalised values slightly above 1.


def infer_white_level(frames: Iterable[PixelArray]) -> float | None:
    """Return the pixel value that should scale to 256, or None if `frames` need more than 16 bits.

    An image file does not record how many of its 16 bits the camera used, so the bit depth is inferred from
    the largest pixel value. Pass all frames of a capture together, or a dark frame would be assigned too low
    a bit depth.
    """
    frames = list(frames)
    peak = max((float(frame.max()) for frame in frames), default=0.0)
    if peak <= _MAX_NORMALISED_VALUE and all(frame.dtype.kind == "f" for frame in frames):
        return 256 / 255
    return next((2.0**bits for bits in BIT_DEPTHS if peak < 2**bits), None)


def scale_to_uint8(frame: PixelArray, white_level: float) -> Image:
    """Scale `frame` so that `white_level` maps to 256, and clip it to uint8."""
    rounding_offset = 0.5 if frame.dtype.kind == "f" else 0.0
    return np.asarray(
        np.clip(frame * np.float32(256 / white_level) + np.float32(rounding_offset), 0, 255), np.uint8
    )

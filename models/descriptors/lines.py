"""Descriptors of horizontal and vertical lines: LLBP, ELLBP, ILBPN. Equation numbers refer to the thesis."""

from functools import cache
from math import inf

import cv2
import numpy as np
from pydantic import Field

from models.capture import Image
from models.descriptors.base import Descriptor, Float32Array, LineLength
from models.descriptors.kernels import OffsetTable, PixelOffset, build_offset_table, compare_pixels, pad_plane


def _list_offsets(radius: int) -> list[int]:
    return [offset for offset in range(-radius, radius + 1) if offset]


@cache
def _build_line_table(radius: int, dy: int, dx: int) -> OffsetTable:
    return build_offset_table(
        (PixelOffset(dy * offset, dx * offset), PixelOffset(), 2 ** (abs(offset) - 1))
        for offset in _list_offsets(radius)
    )


def _compute_line_codes(region: Image, length: int) -> tuple[Float32Array, Float32Array]:
    """Return the horizontal (equation 5.12) and vertical (equation 5.13) line codes of `region`.

    `length` is the length of a line in pixels.
    """
    radius = length // 2
    planes = pad_plane(region, radius)
    return (
        compare_pixels(planes, radius, _build_line_table(radius, 0, 1), 0.0, inf),
        compare_pixels(planes, radius, _build_line_table(radius, 1, 0), 0.0, inf),
    )


class Llbp(Descriptor):
    """Local line binary pattern (equation 5.14)."""

    length: LineLength = 13

    def __call__(self, region: Image) -> Float32Array:
        return np.asarray(cv2.magnitude(*_compute_line_codes(region, self.length)), np.float32)


class Ellbp(Descriptor):
    """Enhanced LLBP (equation 5.25), with weight `v1` on the horizontal code and 1 - `v1` on the vertical."""

    length: LineLength = 7
    v1: float = Field(0.2, ge=0, le=1)

    def __call__(self, region: Image) -> Float32Array:
        horizontal_codes, vertical_codes = _compute_line_codes(region, self.length)
        return np.asarray(
            cv2.addWeighted(horizontal_codes, self.v1 / 2, vertical_codes, (1 - self.v1) / 2, 0), np.float32
        )


_ROW_COMPARISONS = build_offset_table(
    (PixelOffset(0, offset), PixelOffset(), 2 ** (7 - bit)) for bit, offset in enumerate(_list_offsets(4))
)


class Ilbpn(Descriptor):
    """Improved LBP neighbours (section 5.3.7), which compares each pixel with four pixels on either side.

    The leftmost neighbour gives the most significant bit.
    """

    def __call__(self, region: Image) -> Float32Array:
        return compare_pixels(pad_plane(region, 4), 4, _ROW_COMPARISONS, 0.0, inf)

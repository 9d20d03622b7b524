"""Descriptors of a 3x3 window: LBP, ILBP, SLBP, LGC and LGC-HD. Equation numbers refer to the thesis."""

from math import inf

import cv2
import numpy as np

from models.capture import Image
from models.descriptors.base import Descriptor, Float32Array
from models.descriptors.kernels import PixelOffset, build_offset_table, compare_pixels, pad_plane

CENTRE = PixelOffset()
CLOCKWISE_NEIGHBOURS = [
    PixelOffset(*offset) for offset in ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))
]
NEIGHBOUR_TABLE = build_offset_table(
    (pixel, CENTRE, 2**bit) for bit, pixel in enumerate(CLOCKWISE_NEIGHBOURS)
)
_UNWEIGHTED_TABLE = build_offset_table((pixel, CENTRE, 1) for pixel in CLOCKWISE_NEIGHBOURS)
_MEAN_TABLE = build_offset_table(
    (pixel, PixelOffset(plane=1), 2**bit) for bit, pixel in enumerate([*CLOCKWISE_NEIGHBOURS, CENTRE])
)
# The neighbours are numbered as in figure 5.10.
_NEIGHBOUR_BY_NUMBER = dict(zip((1, 2, 3, 5, 8, 7, 6, 4), CLOCKWISE_NEIGHBOURS, strict=True))
_HORIZONTAL_PAIRS = [(1, 3), (4, 5), (6, 8)]
_VERTICAL_PAIRS = [(1, 6), (2, 7), (3, 8)]
_DIAGONAL_PAIRS = [(1, 8), (3, 6)]
_LGC_TABLE, _LGC_HD_TABLE = (
    build_offset_table(
        (_NEIGHBOUR_BY_NUMBER[first_number], _NEIGHBOUR_BY_NUMBER[second_number], 2**bit)
        for bit, (first_number, second_number) in enumerate(reversed(pairs))
    )
    for pairs in (_HORIZONTAL_PAIRS + _VERTICAL_PAIRS + _DIAGONAL_PAIRS, _HORIZONTAL_PAIRS + _DIAGONAL_PAIRS)
)
# Equation 5.5 needs a strictly positive difference. Levels are integers, and 3x3 means are multiples of 1/9.
_MIN_POSITIVE_DIFFERENCE = 0.05


class Lbp(Descriptor):
    """Local binary pattern (equation 5.1), with bits clockwise from the top left."""

    def __call__(self, region: Image) -> Float32Array:
        return compare_pixels(pad_plane(region, 1), 1, NEIGHBOUR_TABLE, 0.0, inf)


class Ilbp(Descriptor):
    """Improved LBP (equation 5.4), which compares each pixel of the 3x3 window with the window's mean."""

    def __call__(self, region: Image) -> Float32Array:
        planes = np.repeat(pad_plane(region, 1), 2, axis=0)
        cv2.blur(planes[0], (3, 3), dst=planes[1])
        return compare_pixels(planes, 1, _MEAN_TABLE, _MIN_POSITIVE_DIFFERENCE, inf)


class Slbp(Descriptor):
    """Simplified LBP (equation 5.6): the number of neighbours that are brighter than the centre."""

    def __call__(self, region: Image) -> Float32Array:
        return compare_pixels(pad_plane(region, 1), 1, _UNWEIGHTED_TABLE, _MIN_POSITIVE_DIFFERENCE, inf)


class Lgc(Descriptor):
    """Local gradient coding (equation 5.17)."""

    def __call__(self, region: Image) -> Float32Array:
        return compare_pixels(pad_plane(region, 1), 1, _LGC_TABLE, _MIN_POSITIVE_DIFFERENCE, inf)


class LgcHd(Descriptor):
    """Local gradient coding without the vertical gradients (equation 5.18)."""

    def __call__(self, region: Image) -> Float32Array:
        return compare_pixels(pad_plane(region, 1), 1, _LGC_HD_TABLE, _MIN_POSITIVE_DIFFERENCE, inf)

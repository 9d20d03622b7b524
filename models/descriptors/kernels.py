"""Numba kernels that the descriptors share.

Each kernel treats a padded plane as a flat array, so that a neighbour is at a constant offset and the loop
vectorises. Results at the ends of rows are invalid, but lie in the padding, which `compare_pixels` crops.
"""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from models.descriptors.base import Float32Array
from models.jit import kernel

OffsetTable = NDArray[np.int64]


class PixelOffset(NamedTuple):
    """An offset from the pixel being encoded, and the index of the plane to read."""

    dy: int = 0
    dx: int = 0
    plane: int = 0


def build_offset_table(comparisons: Iterable[tuple[PixelOffset, PixelOffset, int]]) -> OffsetTable:
    """Return the table for `compare_pixels`, with one row of 7 values for each of `comparisons`.

    A comparison is a (pixel, other pixel, weight) triple.
    """
    return np.array(
        [(*first_offset, *second_offset, weight) for first_offset, second_offset, weight in comparisons],
        np.int64,
    )


def pad_plane(plane: NDArray[np.uint8 | np.float32], padding: int) -> Float32Array:
    """Return `plane` with `padding` replicated pixels on each side, as float32 (1, rows, columns)."""
    padded_plane = cv2.copyMakeBorder(plane, padding, padding, padding, padding, cv2.BORDER_REPLICATE)
    return padded_plane.astype(np.float32, copy=False)[None]


@kernel
def compare_pixels(
    planes: Float32Array, padding: int, comparisons: OffsetTable, min_difference: float, max_difference: float
) -> Float32Array:
    """Return, for each pixel, the sum of the weights of the `comparisons` that hold.

    A comparison holds if its first pixel minus its second is from `min_difference` to `max_difference`,
    inclusive. `planes` has shape (planes, rows, columns); the result is 2-D, with `padding` cropped.
    """
    _, height, stride = planes.shape
    flat_pixels, start = planes.ravel(), padding * stride + padding
    codes = np.zeros((height - 2 * padding, stride), np.float32)
    out = codes.ravel()
    lower_bound, upper_bound = np.float32(min_difference), np.float32(max_difference)
    for comparison in comparisons:
        first_pixels = flat_pixels[
            start + (comparison[2] * height + comparison[0]) * stride + comparison[1] :
        ]
        second_pixels = flat_pixels[
            start + (comparison[5] * height + comparison[3]) * stride + comparison[4] :
        ]
        weight = np.float32(comparison[6])
        for i in range(out.size - 2 * padding):
            difference = first_pixels[i] - second_pixels[i]
            out[i] += weight if (difference >= lower_bound) & (difference <= upper_bound) else np.float32(0)
    return codes[:, : stride - 2 * padding]


@kernel
def correlate_masks(planes: Float32Array, padding: int, masks: Float32Array) -> Float32Array:
    """Correlate `planes[0]` with each of the square `masks`, and return (masks, rows, columns).

    Zero weights are skipped. The `padding` of the result is invalid.
    """
    _, height, stride = planes.shape
    flat_pixels, start = planes.ravel(), padding * stride + padding
    responses = np.empty((len(masks), height, stride), np.float32)
    for k in range(len(masks)):
        out, is_initialised = responses[k].ravel()[start:], False
        for y in range(2 * padding + 1):
            for x in range(2 * padding + 1):
                weight, source = masks[k, y, x], flat_pixels[y * stride + x :]
                if weight != 0:
                    for i in range(out.size - start):
                        out[i] = (out[i] if is_initialised else np.float32(0)) + weight * source[i]
                    is_initialised = True
    return responses


@kernel
def compute_patch_distances(
    planes: Float32Array, padding: int, pairs: OffsetTable, patch_width: int
) -> Float32Array:
    """Return the sum of squared differences between two patches at each pixel, as (pairs, rows, columns).

    `planes` holds one plane with a border of `padding` pixels. Each row of `pairs` is (dy1, dx1, dy2, dx2),
    the offsets of two square patches of side `patch_width`.
    """
    _, height, stride = planes.shape
    flat_pixels, start = planes.ravel(), padding * stride + padding
    corner_offset, pixel_count = (patch_width // 2) * (stride + 1), height * stride - 2 * start
    distances = np.zeros((len(pairs), height, stride), np.float32)
    squares = np.empty(pixel_count + 2 * corner_offset, np.float32)
    column_sums = np.empty(pixel_count + patch_width - 1, np.float32)
    for k in range(len(pairs)):
        first_pixels = flat_pixels[start - corner_offset + pairs[k, 0] * stride + pairs[k, 1] :]
        second_pixels = flat_pixels[start - corner_offset + pairs[k, 2] * stride + pairs[k, 3] :]
        for i in range(squares.size):
            squares[i] = (first_pixels[i] - second_pixels[i]) * (first_pixels[i] - second_pixels[i])
        for y in range(patch_width):
            row = squares[y * stride :]
            for i in range(column_sums.size):
                column_sums[i] = (column_sums[i] if y else np.float32(0)) + row[i]
        out = distances[k].ravel()[start:]
        for x in range(patch_width):
            column = column_sums[x:]
            for i in range(pixel_count):
                out[i] += column[i]
    return distances


# atan(t) / t as a polynomial in t squared, highest power first, for t from 0 to 1. The error is below
# single precision (Abramowitz and Stegun 4.4.49), and unlike the C library's atan2 it vectorises.
_ATAN_COEFFICIENTS = tuple(
    np.float32(term)
    for term in (
        *(0.0028662257, -0.0161657367, 0.0429096138, -0.0752896400, 0.1065626393),
        *(-0.1420889944, 0.1999355085, -0.3333314528, 1.0),
    )
)


@kernel
def compute_atan2(dy: Float32Array, dx: Float32Array) -> Float32Array:
    """Return the element-wise atan2(`dy`, `dx`) in radians, from -pi to pi. Inputs must be whole numbers."""
    angles = np.empty_like(dy)
    out, ys, xs = angles.ravel(), dy.ravel(), dx.ravel()
    for i in range(out.size):
        y, x = abs(ys[i]), abs(xs[i])
        ratio = min(x, y) / max(x, y, np.float32(1))
        series = np.float32(0)
        for term in _ATAN_COEFFICIENTS:
            series = series * ratio * ratio + term
        angle = series * ratio
        angle = np.float32(np.pi / 2) - angle if y > x else angle
        angle = np.float32(np.pi) - angle if xs[i] < 0 else angle
        out[i] = -angle if ys[i] < 0 else angle
    return angles

"""Texture and noise measures on relative intensity, which is invariant to exposure and skin tone."""

import numpy as np

from models.blur import allocate_plane
from models.capture import Image
from models.jit import fastmath_kernel, kernel
from models.spc import Plane

# The offset of 2 limits the amplification of noise in near-black pixels.
_LOG_TABLE = np.log(np.arange(256) + 2).astype(np.float32)
_NOISE_PATCH_PX = 48


@kernel
def to_log_levels(image: Image) -> Plane:
    levels = allocate_plane(*image.shape)
    for y in range(len(image)):
        for x in range(image.shape[1]):
            levels[y, x] = _LOG_TABLE[image[y, x]]
    return levels


@fastmath_kernel
def compute_block_magnitudes(
    plane: Plane, height: int, width: int, row_count: int, column_count: int
) -> Plane:
    """Return the mean absolute value of each block of `plane`, with shape (`row_count`, `column_count`).

    The blocks tile the central `height` x `width` crop. This measure is less sensitive to one bright edge
    than the standard deviation.
    """
    top, left = (len(plane) - height) // 2, (plane.shape[1] - width) // 2
    means = np.empty((row_count, column_count), np.float32)
    block_height, block_width = height // row_count, width // column_count
    for row in range(row_count):
        sums = np.zeros(width, np.float32)
        for y in range(top + row * block_height, top + (row + 1) * block_height):
            for x in range(width):
                sums[x] += abs(plane[y, np.uint64(left + x)])
        for column in range(column_count):
            means[row, column] = sums[column * block_width : (column + 1) * block_width].sum() / (
                block_height * block_width
            )
    return means


@kernel
def estimate_noise(image: Image, centre: complex) -> float:
    """Estimate the mean noise magnitude of `image` near `centre`, by Immerkaer's method.

    The result is relative to the mean grey level.
    """
    top, left = round(centre.imag) + 1 - _NOISE_PATCH_PX // 2, round(centre.real) + 1 - _NOISE_PATCH_PX // 2
    patch, (height, width) = np.empty((_NOISE_PATCH_PX, _NOISE_PATCH_PX), np.int16), image.shape
    for y in range(_NOISE_PATCH_PX):
        image_row = image[min(max(top + y, 0), height - 1)]
        for x in range(_NOISE_PATCH_PX):
            patch[y, x] = image_row[np.uint64(min(max(left + x, 0), width - 1))]
    response_sum, level_sum, second_differences = 0, 0, np.empty(_NOISE_PATCH_PX, np.int16)
    for y in range(_NOISE_PATCH_PX):
        upper_row, lower_row = patch[abs(y - 1)], patch[y + 1 if y + 1 < _NOISE_PATCH_PX else y - 1]
        for x in range(_NOISE_PATCH_PX):
            second_differences[x] = upper_row[x] - 2 * patch[y, x] + lower_row[x]
            level_sum += patch[y, x] + 2
        for x in range(_NOISE_PATCH_PX - 2):
            response_sum += abs(
                second_differences[x] - 2 * second_differences[x + 1] + second_differences[x + 2]
            )
        # The first and last columns use a mirrored border.
        response_sum += 2 * (
            abs(second_differences[0] - second_differences[1])
            + abs(second_differences[-1] - second_differences[-2])
        )
    return response_sum / 6 / level_sum

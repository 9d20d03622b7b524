"""The Surrounded Patterns Code (SPC): sums of differences between pixels symmetric about a centre pixel."""

import numpy as np
from numpy.typing import NDArray

from models.jit import kernel

Plane = NDArray[np.float32]


@kernel
def compute_spc_sums(image: Plane, length: int, absolute: bool, row_stride: int) -> Plane:
    """Return the vertical and horizontal SPC sums (equations 1 and 2), with shape (2, rows, columns).

    `length` is the paper's odd vector length N. There is no padding, so each side of the result is N - 1
    shorter than that of `image`. If `absolute` is true, the magnitudes of the differences are summed, which
    is the literal reading of the equations' alpha; otherwise the sums are signed. A `row_stride` of 2
    computes only the even rows.
    """
    radius = length // 2
    row_count, column_count = (image.shape[0] - 2 * radius - 1) // row_stride + 1, image.shape[1] - 2 * radius
    sums = np.zeros((2, row_count, column_count), np.float32)
    for row in range(row_count):
        y = row * row_stride + radius
        vertical_sums, horizontal_sums = sums[0, row], sums[1, row]
        for offset in range(1, radius + 1):
            lower_pixels, upper_pixels = image[y + offset, radius:], image[y - offset, radius:]
            right_pixels, left_pixels = image[y, radius + offset :], image[y, radius - offset :]
            for x in range(column_count):
                dy, dx = lower_pixels[x] - upper_pixels[x], right_pixels[x] - left_pixels[x]
                vertical_sums[x] += abs(dy) if absolute else dy
                horizontal_sums[x] += abs(dx) if absolute else dx
    return sums

"""The coefficient of variance of each block (equations 4-6 of the paper)."""

import numpy as np

from models.descriptors.base import Float32Array
from models.jit import kernel


@kernel
def compute_block_cov(codes: Float32Array, block_size: int) -> Float32Array:
    """Return the standard deviation divided by the mean for each square block of `codes`.

    The result has shape (block rows, block columns). Blocks at the right and bottom edges may be smaller than
    `block_size`. A block that has one pixel, or only zeros, gives 0.
    """
    row_count, column_count = codes.shape
    coefficients = np.zeros((-(-row_count // block_size), -(-column_count // block_size)), np.float32)
    for top in range(0, row_count, block_size):
        column_sums, column_square_sums = np.zeros(column_count), np.zeros(column_count)
        height = min(block_size, row_count - top)
        for y in range(top, top + height):
            row = codes[y]
            for x in range(column_count):
                column_sums[x] += row[x]
                column_square_sums[x] += np.float64(row[x]) * row[x]
        for left in range(0, column_count, block_size):
            total = square_sum = 0.0
            width = min(block_size, column_count - left)
            for x in range(left, left + width):
                total += column_sums[x]
                square_sum += column_square_sums[x]
            pixel_count = height * width
            if pixel_count > 1 and total > 0:
                variance = max(square_sum - total * total / pixel_count, 0.0) / (pixel_count - 1)
                coefficients[top // block_size, left // block_size] = np.sqrt(variance) * pixel_count / total
    return coefficients

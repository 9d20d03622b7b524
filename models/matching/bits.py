"""Kernels that pack sign bits at every shift, and compute the aligned Hamming distance between codes."""

import numpy as np
from numpy.typing import NDArray

from models.intrinsics import popcount
from models.jit import kernel, kernel_helper
from models.spc import Plane

WordArray = NDArray[np.uint64]

# Smooth codes have a slightly shallower distance minimum than noisy ones. Adding this fraction of a block's
# bits compensates, so that impostor distances do not depend on a camera's blur or noise. Tuned on `tune`.
SMOOTHNESS_BIAS = 0.009


@kernel_helper
def pack_strip(sums: Plane, top: int, left: int, row_count: int, out: WordArray) -> None:
    """Pack the signs of both SPC `sums` into `out`, for a strip of `row_count` rows at every row shift.

    The strip starts at row `top`, and uses every second column from `left`. `out[x, y]` is the word whose
    first cell is at column x and row y. A word holds whole columns at two bits per cell, so a block can be
    read at any shift without bit-shift instructions.
    """
    column_count, row_shift_count = out.shape
    columns_per_word, column_bits = 32 // row_count, np.uint64(2 * row_count)
    packed_columns = np.zeros(column_count, np.uint64)
    for y in range(row_count + row_shift_count - 1):
        vertical_sums, horizontal_sums = sums[0, top + y, left:], sums[1, top + y, left:]
        for x in range(column_count):
            cell = np.uint64(vertical_sums[2 * x] > 0) | np.uint64(horizontal_sums[2 * x] > 0) << np.uint64(1)
            packed_columns[x] |= cell << np.uint64(2 * y)
    mask = (np.uint64(1) << column_bits) - np.uint64(1)
    for x in range(column_count - columns_per_word + 1):
        for y in range(row_shift_count):
            word = np.uint64(0)
            for k in range(columns_per_word):
                word |= (packed_columns[x + k] >> np.uint64(2 * y) & mask) << column_bits * np.uint64(k)
            out[x, y] = word


@kernel
def compute_aligned_distances(
    probe: WordArray, templates: WordArray, block_table: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return each block's normalised Hamming distance from `probe` to `templates` at its best shift.

    The shape is (templates, blocks). The unit is standard deviations from the mean over all shifts; more
    negative is more similar. The other shifts estimate the chance distribution for this pair of blocks, so
    the normalisation needs no gallery or camera model, and discounts the creases and shading common to all
    hands, because those features match at many shifts. The result is NaN if the distance hardly varies with
    the shift. See `BlockLayout` for `block_table`.
    """
    distances = np.empty((len(templates), len(block_table)))
    hamming_distances = np.empty(block_table[:, 2].max(), np.int64)
    for template_index in range(len(templates)):
        for block in range(len(block_table)):
            probe_offset, stride = block_table[block, 0], block_table[block, 1]
            shift_count = block_table[block, 2]
            template_offset, word_count = block_table[block, 3], block_table[block, 4]
            for k in range(shift_count):
                hamming_distances[k] = 0
            for word in range(0, word_count, 4):
                offset = np.uint64(probe_offset + word * stride)
                stride_1, stride_2, stride_3 = np.uint64(stride), np.uint64(2 * stride), np.uint64(3 * stride)
                word_0 = templates[template_index, template_offset + word]
                word_1 = templates[template_index, template_offset + word + 1]
                word_2 = templates[template_index, template_offset + word + 2]
                word_3 = templates[template_index, template_offset + word + 3]
                for k in range(shift_count):
                    i = offset + np.uint64(k)
                    hamming_distances[k] += np.int64(
                        popcount(probe[i] ^ word_0)
                        + popcount(probe[i + stride_1] ^ word_1)
                        + popcount(probe[i + stride_2] ^ word_2)
                        + popcount(probe[i + stride_3] ^ word_3)
                    )
            min_distance, total, square_sum = np.int32(64 * word_count), np.int32(0), np.int32(0)
            for k in range(shift_count):
                distance = np.int32(hamming_distances[k])
                min_distance = min(min_distance, distance)
                total, square_sum = np.int32(total + distance), np.int32(square_sum + distance * distance)
            mean = total / shift_count
            std = np.sqrt(square_sum / shift_count - mean * mean)
            deviation = min_distance - mean + SMOOTHNESS_BIAS * 64 * word_count
            distances[template_index, block] = deviation / std if std > 0.5 else np.nan
    return distances

"""Comparison of vein codes.

Veins are faint, so a block's true shift often correlates no better than the best of hundreds of false ones.
Adjacent blocks move together, so they are summed in overlapping windows before the best shift is chosen.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from models.intrinsics import popcount
from models.jit import kernel
from models.matching.bits import WordArray
from models.matching.layout import CellGrid
from models.rpnn import apply_summation_layer

Similarities = NDArray[np.float32]  # shape (shifts, samples, blocks); higher is more similar

ADJACENT_PAIRS = (np.eye(4, 3) + np.eye(4, 3, -1)) / np.sqrt(2)  # the three windows of a line of four blocks
_SHIFT_TOLERANCE = np.ones((3, 3), np.uint8)  # a block may be one cell from its window's shift
# As `SMOOTHNESS_BIAS` in `models.matching.bits`, so that noise does not raise an impostor's score.
_SMOOTHNESS_BIAS = 0.02  # chosen on `tune`


@dataclass(frozen=True)
class VeinScorer:
    """The windows of one kind of vein code, and their impostor statistics."""

    grid: CellGrid
    window_weights: NDArray[np.floating]  # shape (blocks, windows)
    impostor_mean: float  # of the windows' summation layer
    impostor_stds: tuple[float, ...]  # of that layer's mean over the windows, for 1, 2 and 3 enrolled samples

    def compute_score(self, similarities: Similarities) -> float:
        """Return the score of `similarities`, in standard deviations above the impostor mean.

        A window with no texture counts as an impostor's.
        """
        shift_count, sample_count, block_count = similarities.shape
        planes = similarities.reshape(-1, 2 * self.grid.max_row_shift + 1, sample_count * block_count)
        block_values = cv2.dilate(planes, _SHIFT_TOLERANCE).reshape(-1, block_count)
        window_values = block_values @ self.window_weights.astype(np.float32)
        peaks = window_values.reshape(shift_count, 1, sample_count, -1).max(axis=0)
        window_sums = apply_summation_layer(np.where(peaks > 0, peaks, np.nan))
        excess = np.nansum(window_sums - self.impostor_mean) / window_sums.size
        return float(excess / self.impostor_stds[sample_count - 1])


@kernel
def compute_similarities(
    words: WordArray, enrolled_codes: WordArray, block_table: NDArray[np.int64]
) -> Similarities:
    """Return each block's Hamming similarity from `words` to `enrolled_codes`, at every shift.

    The unit is standard deviations from the block's mean over all shifts. The result is 0 for a block whose
    distance hardly varies with the shift. See `BlockLayout` for `block_table`.
    """
    shift_count = block_table[0, 2]
    similarities = np.empty((shift_count, len(enrolled_codes), len(block_table)), np.float32)
    distances = np.empty(shift_count, np.int64)
    for sample, block in np.ndindex(len(enrolled_codes), len(block_table)):
        probe_offset, stride, _, template_offset, word_count = block_table[block]
        distances.fill(0)
        for word in range(word_count):
            shifted_words = words[probe_offset + word * stride :]
            enrolled_word = enrolled_codes[sample, template_offset + word]
            for shift in range(shift_count):
                distances[shift] += np.int64(popcount(shifted_words[shift] ^ enrolled_word))
        total = square_sum = 0
        for shift in range(shift_count):
            total, square_sum = total + distances[shift], square_sum + distances[shift] ** 2
        mean = total / shift_count
        std = np.sqrt(square_sum / shift_count - mean**2)
        scale = 1 / std if std > 0.5 else 0.0
        baseline = mean - _SMOOTHNESS_BIAS * 64 * word_count
        for shift in range(shift_count):
            similarities[shift, sample, block] = (baseline - distances[shift]) * scale
    return similarities

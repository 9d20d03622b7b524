"""Checks that the regions which match an enrolled hand are the regions which passed the liveness check.

The shape check covers only the fingers, so the finger blocks that measured as round must match on their own.
A spoof can combine a print with the attacker's own hand, so a visible region with an impostor-level score
caps the total score.
"""

from collections.abc import Sequence

import numpy as np

from models.jit import kernel, kernel_helper
from models.matching.codes import Mask
from models.matching.layout import FINGER_BLOCKS
from models.matching.score import compute_block_stats, compute_scores
from models.rpnn import FloatArray

# All values were measured on `tune`. The minimum score of the round fingers under one light and under two: of
# 14,700 impostor comparisons, none reaches the first value and only one reaches the second.
MIN_FINGER_SCORES = (4.0, 3.0)
# A lower region score is a mismatch. 99.95% of impostors are below the first limit, and 98% below the second.
MISMATCH_THRESHOLD = 2.5  # for three fingers, and for the palm, whose genuine score is never below 5
SMALL_MISMATCH_THRESHOLD = 1.5  # for two fingers, and for the distal halves of all four
# 2 in 3 genuine fingers reach this score. Such a score implies a sharp image in the enrolled pose.
STRONG_MATCH_SCORE = 8.0
# The minimum score of the third best finger under one light and under two, if no vein check follows. About 1
# in 5 pairs of an impostor's fingers has one that reaches it. With only three fingers in view an impostor has
# one chance instead of two, and the same rate needs less.
MIN_THIRD_FINGER_SCORES, THREE_FINGER_ALLOWANCE = (1.2, 0.8), 0.4
MIN_PALM_BLOCKS, MIN_FINGER_BLOCKS = 12, 5  # most of a palm, and most of two fingers

# A region mask has one bit per block. A finger has four blocks, the first of which lies on the palm.
_FIRST_FINGER_BLOCK = FINGER_BLOCKS.start
_PALM_MASK = 2**_FIRST_FINGER_BLOCK - 1
_FINGER_MASKS = tuple(0b1111 << _FIRST_FINGER_BLOCK + 4 * finger for finger in range(4))
_FINGERTIP_MASK = 0b1100_1100_1100_1100 << _FIRST_FINGER_BLOCK


def compute_capped_scores(
    layer_sums: Sequence[FloatArray], round_block_mask: Mask, has_vein_check: bool = False
) -> FloatArray:
    """Return `compute_scores(layer_sums)`, with each hand's score capped at its lowest failing region score.

    `round_block_mask` has shape (4, 3), as in `ShapeMeasurement`. Unless `has_vein_check`, three fingers must
    each match, so that prints wrapped round one or two are not enough.
    """
    light_index = len(layer_sums) - 1
    score_caps = _compute_score_caps(
        compute_block_stats(np.array(layer_sums)),
        round_block_mask,
        MIN_FINGER_SCORES[light_index],
        -np.inf if has_vein_check else MIN_THIRD_FINGER_SCORES[light_index],
    )
    return np.asarray(np.minimum(compute_scores(layer_sums), score_caps))


@kernel
def _compute_score_caps(
    stats_by_hand: FloatArray, round_block_mask: Mask, min_finger_score: float, min_third_score: float
) -> FloatArray:
    """Return each hand's lowest failing region score, or infinity. `stats_by_hand` is (hands, blocks, 2).

    `round_block_mask` marks the finger blocks that measured as round. Together, those blocks must reach
    `min_finger_score`, and those of the third best finger must reach `min_third_score`.
    """
    score_caps, round_bits = np.empty(len(stats_by_hand)), 0
    for finger, block in np.ndindex(round_block_mask.shape):
        round_bits |= int(round_block_mask[finger, block]) << _FIRST_FINGER_BLOCK + 4 * finger + 1 + block
    for hand_index, block_stats in enumerate(stats_by_hand):
        round_score, has_all_fingers = _score_region(block_stats, round_bits)[0], True
        for finger_mask in _FINGER_MASKS:  # with a finger missing, the palm's position is only an estimate
            has_all_fingers &= _score_region(block_stats, finger_mask)[1] > 0
        score_caps[hand_index] = min(
            round_score if round_score < min_finger_score else np.inf,
            _compute_third_finger_cap(block_stats, round_bits, min_third_score),
            # A print on the palm can extend over the finger roots, so the distal halves are checked alone.
            _compute_mismatch_cap(
                block_stats, round_bits & _FINGERTIP_MASK, SMALL_MISMATCH_THRESHOLD, MIN_FINGER_BLOCKS
            ),
            _compute_weak_finger_cap(block_stats, round_bits, 1, MISMATCH_THRESHOLD),
            # `strong_count` stops at 2, because a single finger may mismatch, for example under a plaster.
            _compute_weak_finger_cap(block_stats, round_bits, 2, SMALL_MISMATCH_THRESHOLD),
            _compute_mismatch_cap(block_stats, _PALM_MASK, MISMATCH_THRESHOLD, MIN_PALM_BLOCKS)
            if has_all_fingers
            else np.inf,
        )
    return score_caps


@kernel_helper
def _compute_third_finger_cap(block_stats: FloatArray, round_bits: int, min_score: float) -> float:
    """Return 0 unless three fingers each reach `min_score` in their blocks of `round_bits`, else infinity."""
    visible_count = matching_count = 0
    for finger_mask in _FINGER_MASKS:
        visible_count += _score_region(block_stats, round_bits & finger_mask)[1] > 0
    if visible_count < len(_FINGER_MASKS):
        min_score -= THREE_FINGER_ALLOWANCE
    for finger_mask in _FINGER_MASKS:
        matching_count += _score_region(block_stats, round_bits & finger_mask)[0] >= min_score
    return np.inf if matching_count >= 3 else 0.0


@kernel_helper
def _compute_weak_finger_cap(
    block_stats: FloatArray, remaining_mask: int, strong_count: int, threshold: float
) -> float:
    """Return the score cap for the fingers in `remaining_mask`, excluding the `strong_count` best fingers.

    The cap is that of `_compute_mismatch_cap` for `block_stats` and `threshold`. It is infinity unless every
    excluded finger reaches `STRONG_MATCH_SCORE`.
    """
    for _ in range(strong_count):
        max_score, strongest_mask = -np.inf, 0
        for finger_mask in _FINGER_MASKS:
            score, _ = _score_region(block_stats, remaining_mask & finger_mask)
            if score > max_score:
                max_score, strongest_mask = score, finger_mask
        if max_score < STRONG_MATCH_SCORE:
            return np.inf
        remaining_mask &= ~strongest_mask
    return _compute_mismatch_cap(block_stats, remaining_mask, threshold, MIN_FINGER_BLOCKS)


@kernel_helper
def _compute_mismatch_cap(
    block_stats: FloatArray, region_mask: int, threshold: float, min_blocks: int
) -> float:
    """Return the score of the blocks in `region_mask` if the region is a mismatch, or else infinity.

    `block_stats` is one hand's `compute_block_stats`. A region is a mismatch if it has at least `min_blocks`
    valid blocks and scores below `threshold`.
    """
    score, shared_count = _score_region(block_stats, region_mask)
    return score if shared_count >= min_blocks and score < threshold else np.inf


@kernel_helper
def _score_region(block_stats: FloatArray, region_mask: int) -> tuple[float, int]:
    """Return the score and the valid block count of `region_mask`, from one hand's `block_stats`.

    `block_stats` comes from `compute_block_stats`.
    """
    excess, variance, shared_count = 0.0, 0.0, 0
    for block in range(len(block_stats)):
        if region_mask >> block & 1 and block_stats[block, 1]:
            excess, variance = excess + block_stats[block, 0], variance + block_stats[block, 1]
            shared_count += 1
    return excess / np.sqrt(max(variance, 1)), shared_count

import numpy as np
import pytest

from models.matching import coarse
from models.matching.patches import (
    FINGER_SHIFT,
    MIN_CONFIDENCE_RATIO,
    PALM_SHIFT,
    UNITS_PER_STD,
    Z_SCORE_FLOOR,
    compute_patch_scores,
    to_patches,
)


def compute_reference_score(confidence, samples, block_mask):
    """Return the second-stage score of the probe's `confidence` and `block_mask`, computed with NumPy.

    `samples` is one hand's bitmaps. It has the shape (samples, rows, columns), and its values are +1 and -1.
    """
    means = np.abs(confidence).reshape(2, 4, 8, 12, 8).mean(axis=(0, 2, 4)).repeat(8, 0).repeat(8, 1)
    confident_signs = np.sign(confidence) * (np.abs(confidence) > MIN_CONFIDENCE_RATIO * means)
    channel_by_cell = np.indices(means.shape).sum(0) % 2
    blocks = [(np.s_[:, :, :32], y, x, 8, PALM_SHIFT) for y in range(0, 32, 8) for x in range(0, 32, 8)]
    for finger, block in np.argwhere(block_mask[16:].reshape(4, 4)):
        blocks.append(
            (np.s_[:, 8 * finger : 8 * finger + 8, 32:], 8 * finger, 32 + 16 * block, 16, FINGER_SHIFT)
        )
    total = 0
    for region, y, x, width, (max_dy, max_dx) in blocks:
        region_signs, window = np.zeros_like(confident_signs), np.s_[..., y : y + 8, x : x + width]
        region_signs[region] = confident_signs[region]
        padded_signs = np.pad(region_signs, ((0, 0), (5, 5), (5, 5)))
        shifted_signs = np.array(
            [
                np.choose(channel_by_cell, padded_signs[:, 5 - dy : 37 - dy, 5 - dx : 101 - dx])[window]
                for dy in range(-max_dy, max_dy + 1)
                for dx in range(-max_dx, max_dx + 1)
            ]
        )
        best_agreements = np.einsum("tyx,syx->ts", shifted_signs, samples[window]).max(axis=0)
        z_scores = best_agreements / np.sqrt(np.abs(shifted_signs).sum(axis=(1, 2)).max() + 1)
        excess = np.maximum(np.floor(UNITS_PER_STD * (z_scores - Z_SCORE_FLOOR) + 0.5), 0) ** 2
        total += excess.sum() + len(samples) * excess.max()
    return total


@pytest.mark.parametrize("sample_count", [1, 3])
def test_patch_scores_match_reference_implementation(sample_count):
    rng = np.random.default_rng(sample_count)
    confidence = rng.standard_normal((2, coarse.ROW_COUNT, coarse.COLUMN_COUNT), np.float32)
    bits = rng.integers(2, size=(5, sample_count, coarse.ROW_COUNT, coarse.COLUMN_COUNT))
    block_mask = rng.random(32) < 0.8
    bits[3, -1] = np.choose(np.indices(bits.shape[2:]).sum(0) % 2, np.roll(confidence, (2, -3), (1, 2))) > 0
    patches = to_patches(np.packbits(bits.reshape(5, sample_count, -1), axis=2, bitorder="little"))
    slots = np.tile([3, 0, 0], 301)  # The slots span more than one batch.
    scores = compute_patch_scores(patches, slots, confidence, block_mask)
    expected = {slot: compute_reference_score(confidence, 2 * bits[slot] - 1, block_mask) for slot in (3, 0)}
    assert scores == pytest.approx([expected[slot] for slot in slots], rel=0.01)
    assert scores[0] > 10 * scores[1]

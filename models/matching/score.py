"""The distance function and the score normalisation that the door uses in the RPNN.

A score is in standard deviations above the impostor mean for the same blocks and lights; higher is more
similar. The standard deviation is that of impostors against one enrolled sample. With more samples, the true
standard deviation is smaller.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from models.capture import LIGHTS, Light
from models.jit import kernel
from models.matching.bits import compute_aligned_distances
from models.matching.codes import EncodedProbe, Mask
from models.matching.layout import FINE_LAYOUT
from models.matching.template import SAMPLE_DTYPE, unpack_template
from models.rpnn import FloatArray, apply_pattern_layer, apply_summation_layer

# Large enough that the impostor mean of the summation layer does not grow with the number of samples.
SIGMA = 0.5**0.5

# The impostor mean and standard deviation of one block's summation layer, measured on `tune`.
BLOCK_MEANS = np.repeat([2.53, 2.365], 16)  # 16 palm blocks, then 16 finger blocks
BLOCK_STD = 0.37
# The correlation of one block's impostor scores under blue and white. The measured 0.12 would be higher on a
# camera with less noise. Different blocks are uncorrelated.
LIGHT_CORRELATION = 0.5
MIN_SHARED_BLOCKS = 10  # about a third of a hand; tuned on `tune`


def compute_distances(probe: EncodedProbe, light: Light, templates: Sequence[bytes]) -> FloatArray:
    """Return the aligned distances from `probe` to the packed `templates` under `light`.

    The shape is (hands, samples, blocks). Lower is more similar. The result is NaN where the probe or the
    sample lacks the block.
    """
    feature_code, light_index = probe.get_feature_code(light), LIGHTS.index(light)
    sample_counts = np.array([len(template) // SAMPLE_DTYPE.itemsize for template in templates])
    samples = unpack_template(
        b"".join(
            memoryview(template)[: count * SAMPLE_DTYPE.itemsize]
            for template, count in zip(templates, sample_counts.tolist(), strict=True)
        )
    )
    distances = compute_aligned_distances(
        feature_code.fine_words, samples["fine"][:, light_index].copy(), FINE_LAYOUT.block_table
    )
    return _group_by_hand(
        distances, samples["present"][:, light_index] & feature_code.block_mask, sample_counts
    )


@kernel
def _group_by_hand(distances: FloatArray, block_mask: Mask, sample_counts: NDArray[np.intp]) -> FloatArray:
    """Reshape `distances` from (all samples, blocks) to (hands, samples, blocks).

    `sample_counts` gives each hand's number of samples. The result is NaN for padding, and where `block_mask`
    is false.
    """
    padded_distances, row = np.full((len(sample_counts), sample_counts.max(), distances.shape[1]), np.nan), 0
    for hand_index, sample_count in enumerate(sample_counts):
        for sample in range(sample_count):
            for block in range(distances.shape[1]):
                if block_mask[row, block]:
                    padded_distances[hand_index, sample, block] = distances[row, block]
            row += 1
    return padded_distances


def compute_scores(layer_sums: Sequence[FloatArray], block_slice: slice = slice(None)) -> FloatArray:
    """Return each hand's score from `layer_sums`, which has one (hands, blocks) array per light.

    The score is the summed excess over the impostor mean of the valid blocks in `block_slice`, divided by the
    standard deviation of that sum. The score is -inf if fewer than `MIN_SHARED_BLOCKS` blocks are valid.
    """
    return _normalise_scores(
        compute_block_stats(np.array(layer_sums)), *block_slice.indices(len(BLOCK_MEANS))[:2]
    )


@kernel
def compute_block_stats(layer_sums: FloatArray) -> FloatArray:
    """Reduce `layer_sums` from (lights, hands, blocks) to (hands, blocks, 2).

    The last axis holds the excess over the impostor mean, in units of `BLOCK_STD` and summed over lights, and
    the impostor variance of that sum. Both values are 0 for an absent block.
    """
    block_stats = np.zeros((*layer_sums.shape[1:], 2))
    for hand_index, block in np.ndindex(layer_sums.shape[1:]):
        light_count = 0
        for light in range(len(layer_sums)):
            if not np.isnan(layer_sums[light, hand_index, block]):
                block_stats[hand_index, block, 0] += (
                    layer_sums[light, hand_index, block] - BLOCK_MEANS[block]
                ) / BLOCK_STD
                light_count += 1
        block_stats[hand_index, block, 1] = light_count + LIGHT_CORRELATION * light_count * (light_count - 1)
    return block_stats


@kernel
def _normalise_scores(block_stats: FloatArray, start: int, end: int) -> FloatArray:
    scores = np.empty(len(block_stats))
    for hand_index in range(len(block_stats)):
        excess, variance, shared_count = 0.0, 0.0, 0
        for block in range(start, end):
            excess += block_stats[hand_index, block, 0]
            variance += block_stats[hand_index, block, 1]
            shared_count += block_stats[hand_index, block, 1] > 0
        scores[hand_index] = excess / np.sqrt(variance) if shared_count >= MIN_SHARED_BLOCKS else -np.inf
    return scores


def compute_block_sums(probe: EncodedProbe, light: Light, templates: Sequence[bytes]) -> FloatArray:
    """Return the summation layer of `probe` against `templates` under `light`, as (hands, blocks)."""
    return apply_summation_layer(apply_pattern_layer(compute_distances(probe, light, templates), SIGMA))


def score_templates(
    probe: EncodedProbe, templates: Sequence[bytes], block_slice: slice = slice(None)
) -> FloatArray:
    """Return the score of `probe` against each of `templates`, over `block_slice` and all its lights."""
    return compute_scores(
        [compute_block_sums(probe, light, templates) for light in probe.lights], block_slice
    )

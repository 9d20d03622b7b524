import numpy as np
import pytest

from models.matching import coarse
from models.matching.bit_planes import (
    LANE_COUNT,
    PLANES_PER_QUERY,
    VECTOR_WORDS,
    ZERO_PLANE_COUNT,
    add_excess_scores,
    allocate_tiles,
    write_lanes,
)
from models.matching.sketch import build_queries, build_sketch, compute_confidence
from models.matching.template import SAMPLE_DTYPE


@pytest.mark.parametrize("seed", range(3))
def test_bit_plane_adders_match_reference_counts(seed):
    rng, plane_count, count_floor = np.random.default_rng(seed), 128, 30 + 4 * seed
    bits = rng.integers(2, size=(2 * LANE_COUNT, plane_count), dtype=np.uint8)
    plane_indices, block_ends = rng.integers(plane_count, size=(9, PLANES_PER_QUERY)), np.array([1, 5, 9])
    plane_indices[0] = np.arange(PLANES_PER_QUERY)
    # Lane 7 agrees with every plane of the first query, which gives the maximum count.
    bits[7, :PLANES_PER_QUERY] = np.arange(PLANES_PER_QUERY) >= ZERO_PLANE_COUNT
    tiles, scores = allocate_tiles(2, plane_count), np.ones((2, LANE_COUNT), np.int32)
    tiles[:] = 2**64 - 1
    words = np.packbits(bits, axis=1, bitorder="little").view(np.uint64)
    for lanes in (np.arange(100), 100 + rng.permutation(2 * LANE_COUNT - 100)):
        write_lanes(tiles, lanes, words[lanes])
    add_excess_scores(
        tiles, (plane_indices * VECTOR_WORDS).astype(np.uint16), block_ends, count_floor, scores
    )
    counts = (bits[:, plane_indices] == (np.arange(PLANES_PER_QUERY) >= ZERO_PLANE_COUNT)).sum(axis=2)
    max_counts = np.array([block.max(axis=1) for block in np.split(counts, block_ends[:-1], axis=1)])
    assert np.array_equal(scores.ravel(), 1 + (np.maximum(max_counts - count_floor, 0) ** 2).sum(axis=0))


@pytest.mark.parametrize("shift", [(0, 0), (0, 1), (-1, 1), (1, -2)])
def test_each_block_of_shifted_code_has_one_fully_matching_query(shift):
    coarse_sums = np.random.default_rng(0).standard_normal(
        (2, coarse.ROW_COUNT, coarse.COLUMN_COUNT), np.float32
    )
    sample = np.zeros(1, SAMPLE_DTYPE)
    sample["coarse"] = coarse.to_words(np.roll(coarse_sums, shift, (1, 2)))
    bits = np.unpackbits(np.frombuffer(build_sketch(sample.tobytes()), np.uint8), bitorder="little")
    queries, block_ends = build_queries(compute_confidence(coarse_sums), np.ones(32, bool))
    expected_bits = np.arange(PLANES_PER_QUERY) >= ZERO_PLANE_COUNT
    match_mask = (bits[queries // VECTOR_WORDS] == expected_bits).all(axis=1)
    assert [block.sum() for block in np.split(match_mask, block_ends[:-1])] == [1] * 17


def test_missing_finger_produces_no_queries():
    coarse_sums = np.random.default_rng(0).standard_normal(
        (2, coarse.ROW_COUNT, coarse.COLUMN_COUNT), np.float32
    )
    block_mask = np.ones(32, bool)
    block_mask[20:25] = False
    assert len(build_queries(compute_confidence(coarse_sums), block_mask)[1]) == 15

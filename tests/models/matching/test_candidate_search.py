import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from models.matching import coarse
from models.matching.candidate_search import SketchIndex
from models.matching.codes import FeatureCode
from models.matching.sketch import build_sketch
from models.matching.template import SAMPLE_DTYPE

COARSE_SUMS = np.random.default_rng(0).standard_normal(
    (6, 3, 2, coarse.ROW_COUNT, coarse.COLUMN_COUNT), np.float32
)
COARSE_SUMS[:3] = COARSE_SUMS[:3, :1]  # Hands 0-2 have identical samples. Hands 3-5 have unrelated samples.


def make_sketch(hand_index):
    samples = np.zeros(3, SAMPLE_DTYPE)
    samples["coarse"] = [coarse.to_words(coarse_sums) for coarse_sums in COARSE_SUMS[hand_index]]
    return build_sketch(samples.tobytes())


def get_shortlists(sketch_index, coarse_sums):
    return list(sketch_index.iter_shortlists(FeatureCode(None, coarse_sums, np.ones(32, bool)), 9, 9))


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), min_size=1, max_size=10))
def test_stored_samples_rank_first_and_cleared_slots_are_excluded(steps):
    sketch_index, hand_by_slot = SketchIndex(0), {}
    for slot, hand_index in steps:
        if hand_by_slot.pop(slot, None) is not None:
            sketch_index.clear(slot)
        if hand_index not in hand_by_slot.values():
            sketch_index.put(slot, make_sketch(hand_index))
            hand_by_slot[slot] = hand_index
    for slot, hand_index in hand_by_slot.items():
        for coarse_sums in COARSE_SUMS[hand_index]:
            first_shortlist, second_shortlist = get_shortlists(sketch_index, coarse_sums)
            assert (first_shortlist, sorted(second_shortlist)) == ([slot], sorted(hand_by_slot))


def test_clear_zeroes_sketch_memory():
    sketch_index = SketchIndex(0)
    sketch_index.put(0, make_sketch(5))
    sketch_index.clear(0)
    assert not sketch_index._tiles.any() and not sketch_index._patches.any()

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from models.spc import compute_spc_sums


def compute_reference_sum(vector, absolute):
    """Return the SPC sum of `vector`, computed directly from the paper's equations 1 and 2.

    If `absolute`, the magnitudes of the differences are summed.
    """
    differences = [vector[len(vector) - 1 - i] - vector[i] for i in range(len(vector) // 2)]
    return sum(np.sign(difference) * difference if absolute else difference for difference in differences)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 99), st.sampled_from([3, 5, 7, 11]), st.booleans())
def test_spc_sums_match_reference_equations(seed, length, absolute):
    image = np.random.default_rng(seed).integers(0, 256, (13, 17)).astype(np.float32)
    radius = length // 2
    sums = compute_spc_sums(image, length, absolute, 1)
    assert np.array_equal(compute_spc_sums(image, length, absolute, 2), sums[:, ::2])
    assert sums.shape == (2, 13 - 2 * radius, 17 - 2 * radius)
    for y, x in np.ndindex(sums.shape[1:]):
        assert sums[0, y, x] == compute_reference_sum(image[y : y + length, x + radius], absolute)
        assert sums[1, y, x] == compute_reference_sum(image[y + radius, x : x + length], absolute)

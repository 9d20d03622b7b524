import numpy as np
import pytest

from models.matching import coarse
from models.matching.sample_fusion import fuse_samples

SHAPE = (2, coarse.ROW_COUNT, coarse.COLUMN_COUNT)
# Selects the cells that are far enough from their region's border to stay inside it under every shift in
# these tests. The first assignment covers the palm, and the second covers the fingers.
INTERIOR_MASK = np.zeros(SHAPE, bool)
INTERIOR_MASK[:, 3:-3, 3:29] = True
INTERIOR_MASK[:, np.isin(np.arange(coarse.ROW_COUNT) % 8, range(2, 6)), 36:-4] = True


def make_coarse_sums(seed):
    return np.random.default_rng(seed).standard_normal(SHAPE)


def fuse_coarse_sums(*samples):
    return fuse_samples(np.array([coarse.to_words(sample) for sample in samples]))


def shift_sample(sample, dy, dx):
    return np.roll(sample, (dy, dx), (1, 2))


@pytest.mark.parametrize("sample_count", [1, 2, 3])
def test_fusion_of_identical_samples_returns_their_signs(sample_count):
    signs, min_correlation = fuse_coarse_sums(*[make_coarse_sums(0)] * sample_count)
    assert np.array_equal(signs, make_coarse_sums(0) > 0)
    assert min_correlation == 1


@pytest.mark.parametrize(("shifts", "mean_shift"), [([(2, -2), (1, -1)], (1, -1)), ([(-2, 2)], (-1, 1))])
def test_fusion_aligns_samples_to_mean_shift(shifts, mean_shift):
    signs, _ = fuse_coarse_sums(
        make_coarse_sums(0), *(shift_sample(make_coarse_sums(0), *shift) for shift in shifts)
    )
    assert np.array_equal(
        signs[INTERIOR_MASK], shift_sample(make_coarse_sums(0), *mean_shift)[INTERIOR_MASK] > 0
    )


def test_fusion_has_lower_error_rate_than_any_noisy_sample():
    samples = [make_coarse_sums(0) + make_coarse_sums(seed) / 2 for seed in (1, 2, 3)]
    error_rates = [
        ((sample > 0) != (make_coarse_sums(0) > 0)).mean()
        for sample in (fuse_coarse_sums(*samples)[0], *samples)
    ]
    assert error_rates[0] < 0.75 * min(error_rates[1:])


def test_fusion_breaks_ties_by_neighbouring_cells():
    smooth_sample = make_coarse_sums(0)[:, ::4, ::4].repeat(4, 1).repeat(4, 2)
    noisy_sample = smooth_sample.copy()
    noisy_sample[:, 1::4, 1::4] *= -1
    for pair in ((smooth_sample, noisy_sample), (noisy_sample, smooth_sample)):
        assert np.array_equal(fuse_coarse_sums(*pair)[0], smooth_sample > 0)


@pytest.mark.parametrize("complete_index", range(3))
def test_fusion_fills_missing_finger_from_complete_sample(complete_index):
    samples = [make_coarse_sums(0) for _ in range(3)]
    for index in {0, 1, 2} - {complete_index}:
        samples[index][:, 8:16, 32:] = 0
    assert np.array_equal(fuse_coarse_sums(*samples)[0], make_coarse_sums(0) > 0)


def test_fusion_returns_minimum_sample_correlation():
    assert fuse_coarse_sums(make_coarse_sums(0), make_coarse_sums(0), make_coarse_sums(1))[1] < 0.25

import cv2
import numpy as np
import pytest

from models.blur import blur_plane, make_gaussian_weights
from models.low_frequency_pattern import (
    PATTERN_PX,
    SEARCH_RADIUS,
    align_patterns,
    compute_correlations,
    extract_pattern,
    fit_blur_model,
)

CENTRE_WINDOW = (slice(SEARCH_RADIUS, -SEARCH_RADIUS),) * 2


def make_pattern(seed):
    return extract_pattern(np.random.default_rng(seed).random((4 * PATTERN_PX, 4 * PATTERN_PX), np.float32))


@pytest.mark.parametrize("radius", [0, 2, SEARCH_RADIUS])
def test_correlations_match_opencv(radius):
    moving_pattern, fixed_pattern = make_pattern(0), make_pattern(0) + make_pattern(1) + np.float32(0.5)
    search_window = (slice(SEARCH_RADIUS - radius, PATTERN_PX - SEARCH_RADIUS + radius),) * 2
    expected = cv2.matchTemplate(
        moving_pattern[search_window], fixed_pattern[CENTRE_WINDOW] - 0.5, cv2.TM_CCOEFF_NORMED
    )
    assert compute_correlations(moving_pattern, fixed_pattern, radius) == pytest.approx(expected, abs=1e-3)


def test_blank_pattern_has_zero_correlation():
    for pair in ((make_pattern(0), 0 * make_pattern(0)), (0 * make_pattern(0), make_pattern(0))):
        assert not compute_correlations(*pair, SEARCH_RADIUS).any()
        assert align_patterns(*pair)[0] == 0


@pytest.mark.parametrize("seed", range(5))
def test_affine_alignment_matches_opencv_ecc(seed):
    rng, fixed_pattern = np.random.default_rng(seed), make_pattern(seed)
    transform = cv2.getRotationMatrix2D((22, 22), rng.uniform(-4, 4), rng.uniform(0.97, 1.03))
    transform[:, 2] += rng.uniform(-4, 4, 2)
    moving_pattern = cv2.warpAffine(
        fixed_pattern + make_pattern(9) / 4, transform, fixed_pattern.shape, borderMode=cv2.BORDER_REFLECT
    )
    x, y = cv2.minMaxLoc(compute_correlations(moving_pattern, fixed_pattern, SEARCH_RADIUS))[3]
    ecc_arguments = (
        cv2.MOTION_AFFINE,
        (cv2.TERM_CRITERIA_COUNT, 4, 0),
        np.ones(fixed_pattern.shape, np.uint8),
        1,
    )
    expected_correlation, warp = cv2.findTransformECC(
        fixed_pattern[CENTRE_WINDOW], moving_pattern, np.float32([[1, 0, x], [0, 1, y]]), *ecc_arguments
    )
    expected_pattern = cv2.warpAffine(
        moving_pattern, warp, fixed_pattern[CENTRE_WINDOW].shape, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    )
    correlation, aligned_pattern = align_patterns(fixed_pattern, moving_pattern)
    assert correlation == pytest.approx(expected_correlation, abs=2e-3)
    assert np.abs(aligned_pattern[CENTRE_WINDOW] - expected_pattern).mean() < 0.02 * fixed_pattern.std()
    assert align_patterns(fixed_pattern, make_pattern(seed + 1))[0] < 0.5


def test_blur_model_residual_is_zero_only_for_blur_and_gain():
    sharp_pattern = make_pattern(0)
    blurred_pattern = (
        0.5 * sharp_pattern
        + 0.2 * blur_plane(sharp_pattern, make_gaussian_weights(2))
        + 0.01 * cv2.Sobel(sharp_pattern, -1, 1, 1)
        + np.float32(0.1)
    )
    assert fit_blur_model(sharp_pattern, blurred_pattern) == pytest.approx((0, 0.7), abs=1e-4)
    assert fit_blur_model(sharp_pattern, blurred_pattern + make_pattern(1))[0] == pytest.approx(
        np.median(np.abs(make_pattern(1))), rel=0.15
    )
    assert fit_blur_model(0 * sharp_pattern, 0 * sharp_pattern) == (0, 0)

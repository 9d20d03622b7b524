import cv2
import numpy as np
import pytest

from models.blur import blur_plane, make_gaussian_weights, subtract_row_means


@pytest.mark.parametrize("sigma", [0.8, 1.2, 2, 2.6, 3])
@pytest.mark.parametrize("shape", [(44, 44), (10, 64), (57, 31)])
def test_gaussian_blur_matches_opencv(sigma, shape):
    plane, kernel_size = np.random.default_rng(0).random(shape, np.float32), 2 * round(2.5 * sigma) + 1
    assert blur_plane(plane, make_gaussian_weights(sigma)) == pytest.approx(
        cv2.GaussianBlur(plane, (kernel_size, kernel_size), sigma), abs=1e-5
    )


@pytest.mark.parametrize("window_length", [21, 41])
def test_subtract_row_means_matches_opencv(window_length):
    plane = np.random.default_rng(0).standard_normal((5, 152), np.float32)
    expected = plane - cv2.blur(plane, (window_length, 1))
    subtract_row_means(plane, window_length)
    assert plane == pytest.approx(expected, abs=1e-5)

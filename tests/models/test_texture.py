import cv2
import numpy as np
import pytest

from models.texture import compute_block_magnitudes, estimate_noise


def test_block_magnitudes_equal_mean_absolute_values_of_centre_crop():
    plane = np.random.default_rng(0).standard_normal((20, 40), np.float32)
    expected = np.abs(plane[4:-4, 5:-5]).reshape(2, 6, 3, 10).mean(axis=(1, 3))
    assert compute_block_magnitudes(plane, 12, 30, 2, 3) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("centre", [50 + 40j, 3 + 70j, 120 - 9j])
def test_noise_estimate_matches_immerkaer_including_at_border(centre):
    image = np.random.default_rng(0).integers(256, size=(80, 100), dtype=np.uint8)
    top, left = int(centre.imag) + 27, int(centre.real) + 27
    patch = np.pad(image, 50, "edge")[top : top + 48, left : left + 48]
    mean_response = np.abs(cv2.Sobel(patch, cv2.CV_64F, 2, 2)).mean()
    assert estimate_noise(image, centre) == pytest.approx(mean_response / 6 / (patch.mean() + 2))

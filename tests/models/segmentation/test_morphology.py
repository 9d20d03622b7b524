import cv2
import numpy as np
import pytest

from models.segmentation.morphology import (
    apply_majority_filter,
    dilate_image,
    erode_image,
    find_largest_circle,
)

SHAPES = [(37, 70), (5, 3), (96, 128)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kernel_size", [1, 3, 9, 13])
def test_dilate_and_erode_match_opencv(shape, kernel_size):
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    kernel = np.ones((kernel_size, kernel_size))
    assert np.array_equal(dilate_image(image, kernel_size), cv2.dilate(image, kernel))
    assert np.array_equal(erode_image(image, kernel_size), cv2.erode(image, kernel, borderValue=0))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("density", [0, 0.5, 0.8, 1])
def test_majority_filter_and_largest_circle_match_opencv(shape, density):
    mask = (np.random.default_rng(0).random(shape) < density).view(np.uint8)
    assert np.array_equal(apply_majority_filter(mask), cv2.medianBlur(mask, 3))
    padded_mask = np.pad(apply_majority_filter(mask), 1)
    distances = cv2.distanceTransform(padded_mask, cv2.DIST_L2, cv2.DIST_MASK_5)[1:-1, 1:-1]
    radius, x, y = find_largest_circle(apply_majority_filter(mask))
    assert (radius, radius) == pytest.approx((distances.max(), distances[y, x]), abs=1e-3)

import numpy as np
import pytest

from models.palm_roi import extract_palm_roi
from models.segmentation.arfs import segment_hand
from tests.support.degradations import add_noise, blur_image
from tests.support.hands import get_capture


def extract_transformed_roi(transform_frame):
    frame = get_capture(0).white
    return extract_palm_roi(transform_frame(frame), segment_hand(frame))


def test_bright_low_contrast_palm_has_texture():
    palm_roi = extract_transformed_roi(lambda frame: (255 * (frame / 255) ** 0.3).round().astype(np.uint8))
    assert palm_roi.fine_contrast < 0.004
    assert palm_roi.has_texture


@pytest.mark.parametrize("sigma", [0.5, 2, 4, 8])
def test_noise_is_not_classified_as_texture(sigma):
    rng = np.random.default_rng(0)
    assert extract_transformed_roi(lambda frame: add_noise(frame, rng, sigma)).has_texture
    assert not extract_transformed_roi(lambda frame: add_noise(blur_image(frame, 6), rng, sigma)).has_texture

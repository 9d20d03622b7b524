import cv2
import pytest

from edge.domain.settings.box import BoxSettings
from edge.errors import HandgateError
from edge.site.box import open_box
from edge.tools.commissioning.exposure import find_exposure
from edge.tools.commissioning.image_quality import check_image_quality
from hw.sim.hands import draw_hand
from models.capture import Capture

HAND = draw_hand(0, 0)


def scale_brightness(image, factor):
    return cv2.convertScaleAbs(image, alpha=factor)


def blur_image(image):
    return cv2.GaussianBlur(image, (0, 0), 2.5)


def upsample_image(image):
    return cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize(
    ("blue", "white", "expected_failures"),
    [
        (HAND.blue, HAND.white, []),
        (upsample_image(HAND.blue), upsample_image(HAND.white), []),
        (blur_image(HAND.blue), blur_image(HAND.white), ["focus"]),
        (scale_brightness(HAND.blue, 0.4), scale_brightness(HAND.white, 0.4), ["exposure"]),
        (scale_brightness(HAND.blue, 0.6), HAND.white, ["balance"]),
    ],
    ids=["good", "larger frame", "blurred", "dark", "weak blue"],
)
def test_image_defect_fails_only_matching_check(blue, white, expected_failures):
    check_results = check_image_quality(Capture(blue, white))
    assert [result.component for result in check_results if not result.ok] == expected_failures


def test_balance_remedy_names_brighter_light():
    assert (
        "dim the white"
        in check_image_quality(Capture(scale_brightness(HAND.blue, 0.6), HAND.white))[1].remedy
    )


@pytest.fixture
def exposure_search(monkeypatch):
    monkeypatch.setattr("edge.tools.commissioning.exposure._PAUSE_SECONDS", 0)
    monkeypatch.setattr("hw.lights.MAX_PULSE_SECONDS", 60)  # Rendering frames is slow on a loaded machine.

    def run_search(brightness, timeout=20, **camera_settings):
        settings = BoxSettings(simulated=True, camera=camera_settings)
        with open_box(settings, speed=100) as box:
            if brightness:
                box.sim.insert_hand(
                    scale_brightness(HAND.blue, brightness), scale_brightness(HAND.white, brightness)
                )
            return find_exposure(box.camera, settings.camera.exposure, timeout)

    return run_search


def test_exposure_search_converges_from_dark_and_saturated_start(exposure_search):
    dark_start_exposure = exposure_search(1, exposure_microseconds=100)
    bright_start_exposure = exposure_search(1, exposure_microseconds=30000, gain=16)
    assert dark_start_exposure.microseconds * dark_start_exposure.gain == pytest.approx(
        bright_start_exposure.microseconds * bright_start_exposure.gain, rel=0.3
    )


def test_exposure_search_uses_high_gain_only_at_max_exposure(exposure_search):
    bright_exposure, normal_exposure, dim_exposure, dark_exposure = (
        exposure_search(brightness) for brightness in (1.7, 1.05, 0.6, 0.4)
    )
    assert (bright_exposure.microseconds < 5000, bright_exposure.gain) == (True, 1)
    assert (normal_exposure.microseconds, 1 < normal_exposure.gain < 2) == (5000, True)
    assert (5000 < dim_exposure.microseconds < 12000, dim_exposure.gain) == (True, 2)
    assert (dark_exposure.microseconds, dark_exposure.gain > 2) == (12000, True)


def test_exposure_search_fails_for_empty_box(exposure_search):
    with pytest.raises(HandgateError, match=r"not changed, because .* hand"):
        exposure_search(0, timeout=0, exposure_microseconds=12000, gain=8)

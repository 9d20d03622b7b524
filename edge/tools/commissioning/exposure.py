"""The search for one camera exposure that suits both the blue and the white light."""

import time

import numpy as np

from edge.errors import CaptureError
from hw.camera import Camera, Exposure, Image
from hw.colour import invert_tone_curve
from models.reasons import CaptureRejectedError
from models.segmentation.arfs import segment_hand

_TARGET_LEVEL = 125  # Mid-grey, which leaves headroom for skin lighter or darker than the installer's.
_LEVEL_TOLERANCE = 8
_MIN_EXPOSURE_US, _MAX_EXPOSURE_US = 100, 12_000  # A longer exposure would blur a trembling hand.
_MAX_GAIN = 8.0
# Above about 6 ms, the first light change after a hand is detected costs one extra frame.
_SHORT_EXPOSURE_US = 5_000
_LOW_NOISE_GAIN = 2.0
# The off time of the LEDs between attempts. The limit on flashing then delays neither frame of an attempt.
_PAUSE_SECONDS = 0.4


def find_exposure(camera: Camera, exposure: Exposure, timeout: float) -> Exposure:
    """Adjust `camera`, starting from `exposure`, until a hand is correctly exposed.

    Return the exposure, or raise CaptureError after about `timeout` seconds.
    """
    deadline = time.monotonic() + timeout
    while True:
        white, blue = camera.capture_frame("white"), camera.capture_with_flash("blue")
        level = max(_measure_level(blue), _measure_level(white))
        if abs(level - _TARGET_LEVEL) <= _LEVEL_TOLERANCE:
            try:
                segment_hand(white)
                return exposure
            except CaptureRejectedError as error:
                failure_reason = f"no hand could be measured. {error.reason.advice}"
        elif (next_exposure := _adjust_exposure(exposure, level)) == exposure:
            failure_reason = (
                "the image stays too dark: hold a hand in the box, and check or add LEDs"
                if level < _TARGET_LEVEL
                else "the image stays too bright: dim the LEDs"
            )
        else:
            camera.set_exposure(exposure := next_exposure)
            failure_reason = "the brightness did not converge: hold the hand still"
        if time.monotonic() > deadline:
            raise CaptureError(f"the exposure was not changed, because {failure_reason}")
        time.sleep(_PAUSE_SECONDS)


def _measure_level(frame: Image) -> float:
    """Estimate the hand's grey level as the 85th percentile of the centre of `frame`.

    No segmentation is needed, because a hand covers more than a quarter of that region.
    """
    height, width = frame.shape
    return float(np.percentile(frame[height // 4 : -height // 4 : 4, width // 4 : -width // 4 : 4], 85))


def _adjust_exposure(exposure: Exposure, level: float) -> Exposure:
    """Return `exposure` adjusted to change the grey level from `level` (0 to 255) to _TARGET_LEVEL.

    Increase the exposure time up to _SHORT_EXPOSURE_US first, then the gain up to _LOW_NOISE_GAIN, then the
    exposure time up to _MAX_EXPOSURE_US. Higher gain is used last, because it adds noise.
    """
    exposure_product = (
        exposure.microseconds
        * exposure.gain
        * min(float(invert_tone_curve(_TARGET_LEVEL) / invert_tone_curve(max(level, 1))), 8)
    )
    microseconds = round(
        np.clip(
            max(min(exposure_product, _SHORT_EXPOSURE_US), exposure_product / _LOW_NOISE_GAIN),
            _MIN_EXPOSURE_US,
            _MAX_EXPOSURE_US,
        )
    )
    return Exposure(microseconds, round(min(max(exposure_product / microseconds, 1), _MAX_GAIN), 2))

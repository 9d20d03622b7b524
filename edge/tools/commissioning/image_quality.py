"""Checks of exposure, blue/white balance and focus, measured on images of a hand."""

import numpy as np

from hw.camera import Image
from hw.optics import CheckResult
from models.capture import Capture
from models.liveness import estimate_edge_variance
from models.segmentation.arfs import segment_hand
from models.segmentation.hand import SegmentedHand
from models.segmentation.regions import locate_palm_region

# Each range includes, with a margin, all 100 hands in the first session of the tuning set.
_PALM_LEVEL_RANGE = (50, 200)
_BALANCE_RANGE = (0.7, 1.4)
_MAX_BLUR_PX = 2.3  # The tuning set's hands measure 1.4 to 2.2, and 2.0 to 3.0 after two more pixels of blur.


def check_image_quality(capture: Capture) -> list[CheckResult]:
    """Check the exposure, balance and focus of `capture`.

    Raise CaptureRejectedError if its white frame has no usable hand.
    """
    blue, white = capture.blue, capture.white
    assert blue is not None and white is not None
    hand = segment_hand(white)
    blue_level, white_level = measure_palm_level(blue, hand), measure_palm_level(white, hand)
    balance = blue_level / white_level
    blur_px = max(estimate_edge_variance(frame, hand) for frame in (blue, white)) ** 0.5
    return [
        CheckResult(
            "exposure",
            _PALM_LEVEL_RANGE[0] <= max(blue_level, white_level) <= _PALM_LEVEL_RANGE[1],
            f"the palm's grey level is {blue_level:.0f} under blue and {white_level:.0f} under white "
            f"({_PALM_LEVEL_RANGE[0]} to {_PALM_LEVEL_RANGE[1]})",
            "stop the door and run `handgate setup`",
        ),
        CheckResult(
            "balance",
            _BALANCE_RANGE[0] <= balance <= _BALANCE_RANGE[1],
            f"blue is {balance:.2f} times as bright as white ({_BALANCE_RANGE[0]} to {_BALANCE_RANGE[1]})",
            f"dim the {'blue' if balance > 1 else 'white'} LEDs with a larger resistor or a second diffuser, "
            "then run `handgate setup`",
        ),
        CheckResult(
            "focus",
            blur_px <= _MAX_BLUR_PX,
            f"the hand's edge is blurred over {blur_px:.1f} px (at most {_MAX_BLUR_PX})",
            "clean the window; then run `handgate setup`, or turn a lens that has no motor",
        ),
    ]


def measure_palm_level(frame: Image, hand: SegmentedHand) -> float:
    """Return the median grey level of the palm of `hand` in `frame`."""
    return float(np.median(locate_palm_region(hand).extract_pixels(frame, 32, 32)))

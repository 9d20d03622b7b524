"""Robust Finger Segmentation (RFS), for a hand whose fingers point left, as in CASIA-MS.

RFS shares outline tracing and landmark detection with ARFS. Unlike ARFS, RFS raises a single global threshold
step by step, and labels fingers by their order in a fixed direction. RFS is therefore not rotation-invariant.
"""

import numpy as np
from numpy.typing import NDArray

from models.capture import Image
from models.reasons import CaptureRejectedError, Reason
from models.segmentation.digits import DigitArray
from models.segmentation.hand import Points, SegmentedHand
from models.segmentation.landmarks import build_hand
from models.segmentation.palm import PalmCandidate, iter_palm_candidates
from models.segmentation.silhouette import Silhouette

# Chosen for the images of `tune`.
THRESHOLDS = np.arange(0.3, 0.75, 0.05)  # 0 is the background level, and 1 is the palm's level
FINGER_ZONE_FRACTION = 2 / 5  # of the length from the furthest tip to the wrist
# In palm radii.
WRIST_DISTANCE = 1.5  # from the palm's centre
MAX_BASE_DISTANCE = 2.0  # from the palm's centre to a finger's base
MIN_FINGER_LENGTH = 0.5


def segment_hand(image: Image) -> SegmentedHand:
    """Segment the hand in the greyscale `image`.

    Raises `CaptureRejectedError` unless exactly five fingers are found.
    """
    reason = Reason.NO_HAND
    for palm in iter_palm_candidates(image):
        reason = Reason.FINGERS_NOT_FOUND
        silhouette = Silhouette(image, palm)
        for threshold in THRESHOLDS:
            outline, digits = silhouette.trace_outline(float(threshold), 0.0)
            if hand := _build_hand_from_outline(outline, digits, palm, image.shape):
                return hand
    raise CaptureRejectedError(reason)


def _build_hand_from_outline(
    outline: Points, digits: DigitArray, palm: PalmCandidate, frame_shape: tuple[int, ...]
) -> SegmentedHand | None:
    digit_indices = _select_finger_digits(digits, palm)
    if len(digit_indices) != 5:
        return None
    bases = digits["base"][digit_indices]
    # The thumb is further from its neighbour than the little finger is.
    is_left = bool(abs(bases[4] - bases[3]) > abs(bases[0] - bases[1]))
    assignment = digit_indices[::-1].copy() if is_left else digit_indices
    min_x, wrist_x = outline.real.min(), palm.centre.real + WRIST_DISTANCE * palm.radius
    if digits["tip"][assignment[1:]].real.max() > min_x + FINGER_ZONE_FRACTION * (wrist_x - min_x):
        return None
    return build_hand(outline, digits, assignment, is_left, palm, frame_shape)


def _select_finger_digits(digits: DigitArray, palm: PalmCandidate) -> NDArray[np.intp]:
    """Return the indices of the `digits` that attach to `palm` and end before the wrist, topmost first."""
    bases, tips = ((digits[field_name] - palm.centre) / palm.radius for field_name in ("base", "tip"))
    digit_indices = np.flatnonzero(
        (abs(bases) < MAX_BASE_DISTANCE) & (tips.real < 1) & (abs(tips - bases) > MIN_FINGER_LENGTH)
    )
    return digit_indices.take(np.argsort(-np.angle(-bases[digit_indices])))

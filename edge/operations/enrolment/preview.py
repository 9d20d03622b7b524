"""The live preview of an enrolment: a coarse hand outline, without any skin texture."""

from typing import NamedTuple

from models.capture import Image
from models.matching.template import MAX_SAMPLES
from models.reasons import CaptureRejectedError, Reason
from models.segmentation.arfs import segment_hand

_MAX_OUTLINE_POINTS = 160


class EnrolmentPreview(NamedTuple):
    outline: list[tuple[int, int]]  # (x, y) points in a frame scaled to 400 by `height` pixels.
    height: int
    advice: str | None  # How to correct the placement; None if there is nothing to correct.
    good: int  # The number of placements accepted so far.
    needed: int = MAX_SAMPLES  # The number of placements required.


def build_preview(frame: Image | None, accepted_count: int) -> EnrolmentPreview:
    if frame is None:
        return EnrolmentPreview([], 300, None, accepted_count)
    scale = 400 / frame.shape[1]
    height = round(frame.shape[0] * scale)
    try:
        hand = segment_hand(frame)
    except CaptureRejectedError as error:
        return EnrolmentPreview([], height, error.reason.advice, accepted_count)
    points = hand.outline[:: len(hand.outline) // _MAX_OUTLINE_POINTS + 1] * scale
    outline = [(round(point.real), round(point.imag)) for point in points]
    return EnrolmentPreview(
        outline, height, None if hand.is_open else Reason.FINGERS_NOT_FOUND.advice, accepted_count
    )

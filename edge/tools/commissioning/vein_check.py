"""Checks that the box can see veins, measured on the infrared frame of a real hand."""

from edge.tools.commissioning.image_quality import measure_palm_level
from hw.optics import CheckResult
from models.capture import Capture
from models.enrolment import build_enrolment_probe
from models.reasons import CaptureRejectedError, Reason
from models.segmentation.arfs import segment_hand

_PALM_LEVEL_RANGE = (50, 200)


def check_veins(capture: Capture) -> list[CheckResult]:
    """Check that the infrared frame of `capture` is well exposed, and would be accepted at enrolment.

    Return no results if there is no infrared frame. Raise CaptureRejectedError if there is no usable hand.
    """
    if capture.infrared is None or capture.white is None:
        return []
    level = measure_palm_level(capture.infrared, segment_hand(capture.white))
    min_level, max_level = _PALM_LEVEL_RANGE
    exposure_result = CheckResult(
        "infrared exposure",
        min_level <= level <= max_level,
        f"the palm's grey level is {level:.0f} under infrared ({min_level} to {max_level})",
        "dim the infrared LEDs with a larger resistor"
        if level > max_level
        else "check that the camera is a NoIR, or lower R22 as far as docs/hardware.md allows",
    )
    return [exposure_result, _check_live_skin(capture)]


def _check_live_skin(capture: Capture) -> CheckResult:
    try:
        build_enrolment_probe(capture)
    except CaptureRejectedError as error:
        if error.reason is not Reason.NO_VEINS:
            return CheckResult("veins", None, str(error), "fix any check that failed, then try again")
        return CheckResult(
            "veins",
            False,
            f"the door would reject this hand's infrared frame ({error.detail})",
            "check that the infrared LEDs are 850 nm, and that no daylight enters the box",
        )
    return CheckResult("veins", True, "the infrared frame shows live skin", "")

"""A check that the box can distinguish skin from paper, based on a real hand's liveness margin."""

from hw.optics import SINGLE_BANK_RESULT, CheckResult
from models.capture import Capture
from models.liveness import MIN_COLOUR_RESIDUAL
from models.probe import build_probe
from models.reasons import CaptureRejectedError, Reason

CHECK_NAME = "skin from paper"
# A multiple of the door's minimum roundness, to allow for fingers that are flatter than the installer's.
_ROUNDNESS_MARGIN = 2.0

_LED_BANK_REMEDY = (
    "put one white bank on each side of the hand, 130 mm from the camera, and check that each has its pin"
)
_LED_COLOUR_REMEDY = (
    "check that the blue and white LEDs are not swapped, and that the blue ones are near 460 nm"
)
_REMEDIES = {Reason.FLAT: _LED_BANK_REMEDY, Reason.NOT_SKIN: _LED_COLOUR_REMEDY}


def check_liveness(capture: Capture) -> CheckResult:
    """Check that `capture`, of a real hand, passes the liveness checks with a margin.

    Paper is measured as flat under any lighting. Poor lighting therefore does not admit paper, but it does
    cause false rejections of real hands.
    """
    if capture.side is None:
        return CheckResult(
            CHECK_NAME, False, "no: the box has only one bank of white LEDs", SINGLE_BANK_RESULT.remedy
        )
    try:
        probe = build_probe(Capture(**capture.frames))  # Rebuilt to drop the exemption for a failed LED bank.
    except CaptureRejectedError as error:
        if remedy := _REMEDIES.get(error.reason):
            return CheckResult(
                CHECK_NAME, False, f"no: the door would reject this hand as paper ({error.detail})", remedy
            )
        return CheckResult(
            CHECK_NAME, None, str(error), "fix any check that failed, then try again with a still hand"
        )
    assert probe.shape_measurement and probe.skin_measurement
    min_roundness = _ROUNDNESS_MARGIN * probe.shape_measurement.min_roundness
    roundness, colour_residual = probe.shape_measurement.roundness, probe.skin_measurement.colour_residual
    has_margin = roundness >= min_roundness
    return CheckResult(
        CHECK_NAME,
        has_margin,
        f"{'yes' if has_margin else 'only just'}: "
        f"the fingers' roundness is {roundness:.2f} (at least {min_roundness:.2f}), "
        f"and the palm's colour {colour_residual:.3f} (at least {MIN_COLOUR_RESIDUAL})",
        _LED_BANK_REMEDY,
    )

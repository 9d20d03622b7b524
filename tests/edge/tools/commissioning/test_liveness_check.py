import cv2
import pytest

from edge.site import Site
from edge.tools.commissioning.liveness_check import CHECK_NAME, check_liveness
from edge.tools.commissioning.setup import calibrate_camera
from hw.sim.hands import draw_hand
from hw.sim.side_lighting import render_flat_side_frame, render_rounded_side_frame
from models.capture import Capture

HAND = draw_hand(0, 0)
ROUND_SIDE_FRAME, FLAT_SIDE_FRAME = render_rounded_side_frame(HAND.white), render_flat_side_frame(HAND.white)


@pytest.mark.parametrize(
    ("blue", "side", "expected_ok", "expected_text"),
    [
        (HAND.blue, ROUND_SIDE_FRAME, True, "yes"),
        (HAND.blue, cv2.addWeighted(ROUND_SIDE_FRAME, 0.13, FLAT_SIDE_FRAME, 0.87, 0), False, "only just"),
        (HAND.blue, FLAT_SIDE_FRAME, False, "each side of the hand"),
        (HAND.blue, None, False, "box.pins.side"),
        (cv2.convertScaleAbs(HAND.white, alpha=0.9), ROUND_SIDE_FRAME, False, "460 nm"),
    ],
    ids=["valid", "banks too close", "banks coincide", "one bank", "white instead of blue"],
)
def test_liveness_check_reports_lighting_fault(blue, side, expected_ok, expected_text):
    result = check_liveness(Capture(blue=blue, white=HAND.white, side=side))
    assert result.ok is expected_ok
    assert expected_text in result.measurement + result.remedy


def test_setup_includes_liveness_check(tmp_path):
    with Site.create(tmp_path, simulated=True) as site:
        _, check_results = calibrate_camera(site, "test", 20, print)
    assert [result.ok for result in check_results if result.component == CHECK_NAME] == [True]

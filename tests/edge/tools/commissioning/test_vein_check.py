import cv2
import pytest

from edge.tools.commissioning.vein_check import check_veins
from hw.sim.hands import draw_hand
from models.capture import Capture

HAND = draw_hand(0, 0)


@pytest.mark.parametrize(
    ("infrared", "expected_results"),
    [
        (HAND.infrared, [True, True]),
        (cv2.convertScaleAbs(HAND.infrared, alpha=0.3), [False, True]),
        (HAND.white, [True, False]),
        (None, []),
    ],
    ids=["valid", "dim", "visible light", "not wired"],
)
def test_infrared_defect_fails_only_matching_check(infrared, expected_results):
    results = check_veins(Capture(HAND.blue, HAND.white, infrared=infrared))
    assert [result.ok for result in results] == expected_results

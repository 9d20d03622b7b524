import cv2
import numpy as np
import pytest

from hw.sim.hands import draw_hand
from models.reasons import CaptureRejectedError, Reason
from models.segmentation import arfs, rfs


def make_left_pointing_frame(person_seed, is_left):
    frame = draw_hand(person_seed, 0, left=is_left).white
    degrees = np.degrees(np.angle(arfs.segment_hand(frame).fingers["middle"].direction)) + 180
    rotation_matrix = cv2.getRotationMatrix2D((384, 288), degrees, 0.9)
    return cv2.warpAffine(frame, rotation_matrix, (768, 576), borderValue=(14,))


@pytest.mark.parametrize("is_left", [False, True])
@pytest.mark.parametrize("person_seed", [1, 2, 3])
def test_rfs_landmarks_match_arfs(person_seed, is_left):
    frame = make_left_pointing_frame(person_seed, is_left)
    rfs_hand, arfs_hand = rfs.segment_hand(frame), arfs.segment_hand(frame)
    assert (rfs_hand.is_left, len(rfs_hand.fingers)) == (is_left, 5)
    for name, finger in arfs_hand.fingers.items():
        assert abs(rfs_hand.fingers[name].tip - finger.tip) < 6
        assert abs(rfs_hand.fingers[name].base - finger.base) < 12


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rfs_rejects_rotated_hand(quarter_turns):
    with pytest.raises(CaptureRejectedError) as exc_info:
        rfs.segment_hand(np.rot90(make_left_pointing_frame(1, False), quarter_turns).copy())
    assert exc_info.value.reason == Reason.FINGERS_NOT_FOUND


def test_rfs_rejects_blank_frame_as_no_hand():
    with pytest.raises(CaptureRejectedError) as exc_info:
        rfs.segment_hand(np.full((576, 768), 14, np.uint8))
    assert exc_info.value.reason == Reason.NO_HAND

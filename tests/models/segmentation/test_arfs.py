import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.reasons import CaptureRejectedError
from models.segmentation.arfs import segment_hand
from models.segmentation.hand import FINGER_NAMES
from tests.support import degradations
from tests.support.hands import get_capture


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 3), st.booleans(), st.floats(0, 360), st.floats(0.7, 1.3), st.floats(0.4, 1.6))
def test_segmentation_is_invariant_to_rotation_scale_and_exposure(person_seed, is_left, degrees, scale, gain):
    frame = get_capture(person_seed, 3, is_left).white
    transformed_frame = cv2.convertScaleAbs(
        degradations.warp_image(frame, degrees, scale, size=(1100, 1100)), alpha=gain
    )
    original_hand, transformed_hand = segment_hand(frame), segment_hand(transformed_frame)
    assert (tuple(transformed_hand.fingers), transformed_hand.is_left) == (FINGER_NAMES, is_left)
    for name in FINGER_NAMES:
        original_offset = original_hand.fingers[name].tip - (384 + 288j)
        expected_offset = original_offset * scale * np.exp(-1j * np.radians(degrees))
        assert abs(transformed_hand.fingers[name].tip - (550 + 550j) - expected_offset) < 8


@pytest.mark.parametrize("size", [(640, 480), (4000, 3000)])
def test_valleys_are_invariant_to_frame_size(size):
    frame = get_capture(0).white
    valleys = np.array(segment_hand(cv2.resize(frame, size)).valleys) * 768 / size[0]
    assert np.abs(valleys - segment_hand(frame).valleys).max() < 4


@pytest.mark.parametrize("name", FINGER_NAMES[1:])
def test_missing_finger_does_not_change_other_finger_labels(name):
    reference_hand = segment_hand(get_capture(1).white)
    hand = segment_hand(
        degradations.simulate_finger_missing(get_capture(1), np.random.default_rng(0), name).white
    )
    assert name not in hand.fingers or hand.fingers[name].visible_fraction < 0.3
    for other_name in set(FINGER_NAMES) - {name}:
        assert abs(hand.fingers[other_name].tip - reference_hand.fingers[other_name].tip) < 6


def test_finger_split_by_dark_ring_is_reconnected():
    ring_capture = degradations.mask_finger(get_capture(1), np.random.default_rng(0), "ring", 0.12, 0.24, 0)
    expected_tip = segment_hand(get_capture(1).white).fingers["ring"].tip
    assert abs(segment_hand(ring_capture.white).fingers["ring"].tip - expected_tip) < 6


def test_touching_fingers_are_separated():
    frame = get_capture(1).white.copy()
    reference_hand = segment_hand(frame)
    endpoints = [
        (finger.base + 2 * finger.tip) / 3
        for finger in (reference_hand.fingers["middle"], reference_hand.fingers["ring"])
    ]
    cv2.line(frame, *[(int(endpoint.real), int(endpoint.imag)) for endpoint in endpoints], 110, 20)
    assert np.abs(np.subtract(segment_hand(frame).valleys, reference_hand.valleys)).max() < 6


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 999), st.integers(2, 12), st.integers(160, 500), st.integers(160, 500))
def test_random_image_returns_hand_or_raises_rejection(seed, grid_size, row_count, column_count):
    noise = np.random.default_rng(seed).integers(0, 256, (grid_size, grid_size), np.uint8)
    image = cv2.resize(noise, (column_count, row_count), interpolation=cv2.INTER_CUBIC)
    try:
        assert len(segment_hand(image).fingers) >= 3
    except CaptureRejectedError as error:
        assert error.reason in ("no_hand", "fingers_not_found", "out_of_frame")


@pytest.mark.parametrize("person_seed", range(4))
def test_close_up_crop_preserves_valleys(person_seed):
    frame = get_capture(person_seed).white
    cropped_frame, corner = degradations.crop_to_palm(frame, 0.25)
    for valley in segment_hand(frame).valleys:
        assert np.abs(np.add(segment_hand(cropped_frame).valleys, corner) - valley).min() < 5


@pytest.mark.parametrize("is_left", [False, True])
@pytest.mark.parametrize("person_seed", range(4))
def test_obliquely_clipped_finger_keeps_label_and_axis(person_seed, is_left):
    frame = get_capture(person_seed, 3, is_left).white
    ring_angle = np.degrees(np.angle(segment_hand(frame).fingers["ring"].direction))
    # Rotate the hand so that the little finger is at the top of the frame.
    frame = degradations.warp_image(frame, ring_angle + (180 if is_left else 0), size=(900, 900))
    little_finger = segment_hand(frame).fingers["little"]
    top = round((little_finger.base + 0.3 * (little_finger.tip - little_finger.base)).imag)
    clipped_finger = segment_hand(frame[top:].copy()).fingers["little"]
    assert abs(clipped_finger.base + 1j * top - little_finger.base) < 0.3 * little_finger.width
    assert abs(np.angle(clipped_finger.direction / little_finger.direction)) < 0.15


@pytest.mark.parametrize("valley_index", range(3))
def test_peg_between_fingers_does_not_move_valley(valley_index):
    frame = get_capture(1).white.copy()
    reference_hand = segment_hand(frame)
    first_finger, second_finger = (
        reference_hand.fingers[name] for name in FINGER_NAMES[valley_index + 1 : valley_index + 3]
    )
    endpoints = [
        finger.base + 0.7 * finger.width * finger.direction for finger in (first_finger, second_finger)
    ]
    cv2.line(frame, *[(int(endpoint.real), int(endpoint.imag)) for endpoint in endpoints], 110, 8)
    assert np.abs(np.subtract(segment_hand(frame).valleys, reference_hand.valleys)).max() < 4


def test_fills_frame_is_set_only_for_close_up():
    frame = get_capture(0).white
    assert not segment_hand(frame).fills_frame
    assert segment_hand(degradations.crop_to_palm(frame, 0.25)[0]).fills_frame

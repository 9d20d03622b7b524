import numpy as np

from edge.daemon.capture.presence import (
    ONE_BANK_CONTRAST,
    PresenceDetector,
    has_view_changed,
    is_still,
    make_thumbnail,
)
from hw.optics import downsample_frame
from hw.sim.side_lighting import render_rounded_side_frame
from tests.support.daemon import get_frames

HAND_FRAME = get_frames(1)["white"]
EMPTY_FRAME = np.full_like(HAND_FRAME, 20)


def detect_presence(*images):
    detector = PresenceDetector()
    return [detector.update(make_thumbnail(image)) for image in images]


def test_hand_insertion_and_removal_are_detected_at_low_brightness():
    frames = (EMPTY_FRAME, HAND_FRAME, HAND_FRAME, EMPTY_FRAME, HAND_FRAME // 3, EMPTY_FRAME)
    assert detect_presence(*frames) == [False, True, True, False, True, False]


def test_led_failure_and_recovery_is_not_detected_as_hand():
    assert not any(detect_presence(EMPTY_FRAME, *[EMPTY_FRAME // 10] * 50, EMPTY_FRAME * 2))


def test_stray_light_at_frame_edge_is_not_detected_as_hand():
    stray_light_frame = EMPTY_FRAME.copy()
    stray_light_frame[150:400, -80:] = 255
    frames = (EMPTY_FRAME, stray_light_frame, np.maximum(stray_light_frame, HAND_FRAME), stray_light_frame)
    assert detect_presence(*frames) == [False, False, True, False]


def test_six_pixel_shift_is_detected_as_motion():
    assert [
        is_still(make_thumbnail(HAND_FRAME), make_thumbnail(np.roll(HAND_FRAME, shift_px, (0, 1))))
        for shift_px in (0, 6)
    ] == [True, False]


def test_motion_that_shows_under_both_banks_shows_under_one():
    def is_shift_still(frame, shift_px, contrast):
        return is_still(make_thumbnail(frame), make_thumbnail(np.roll(frame, shift_px, 0)), contrast=contrast)

    min_shift_px = next(shift_px for shift_px in range(12) if not is_shift_still(HAND_FRAME, shift_px, 1))
    side_frame = render_rounded_side_frame(HAND_FRAME)
    assert not is_shift_still(side_frame, min_shift_px, ONE_BANK_CONTRAST)


def test_view_change_ignores_drift_but_not_light_at_frame_edge():
    edge_frame, smear_frame = EMPTY_FRAME.copy(), EMPTY_FRAME.copy()
    edge_frame[:, -40:] = 255
    smear_frame[200:320, 200:320] = 50
    assert [
        has_view_changed(downsample_frame(EMPTY_FRAME), downsample_frame(frame))
        for frame in (EMPTY_FRAME + 3, edge_frame, EMPTY_FRAME + 8, smear_frame)
    ] == [False, True, True, True]


def test_growing_foreground_is_approaching_but_static_dirt_is_not():
    detector, states = PresenceDetector(), []
    for bright_cell_count in (0, 4, 20, 20):
        thumbnail = np.full((40, 56), 20, np.float32)
        thumbnail[0, :bright_cell_count] = 120
        assert not detector.update(thumbnail)
        states.append(detector.is_approaching)
    assert states == [False, True, True, False]

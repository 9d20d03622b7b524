import time

import numpy as np
import pytest

from edge.domain.settings.box import BoxSettings
from edge.site.box import open_box
from hw.camera import Exposure
from hw.sim.scene import Scene

BLUE_FRAME, WHITE_FRAME = np.full((480, 640), 100, np.uint8), np.full((960, 1280), 150, np.uint8)


def measure_mean_levels(box):
    """Return the mean grey levels of a dark, a blue and a white frame from `box`.

    The dark level is 1 too high, because each of its pixels is the maximum of noisy colour channels.
    """
    box.camera.capture_with_flash("white")  # Ensures that the dark frame's exposure has not already started.
    return [round(box.camera.capture_with_flash(lighting).mean()) for lighting in ("dark", "blue", "white")]


def test_frame_levels_depend_on_lighting_and_hand(box):
    assert measure_mean_levels(box) == [4, 20, 20]
    box.sim.insert_hand(BLUE_FRAME, WHITE_FRAME)
    assert measure_mean_levels(box) == [4, 100, 150]
    box.sim.remove_hand()
    assert measure_mean_levels(box) == [4, 20, 20]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [("screen", [121, 100, 150]), ("ignores_lights", [151, 150, 150]), ("dead_blue", [4, 3, 150])],
)
def test_faults_change_frame_levels(box, fault, expected):
    box.sim.insert_hand(BLUE_FRAME, WHITE_FRAME)
    box.sim.set_fault(fault, True)
    assert measure_mean_levels(box) == expected


def test_frames_have_independent_noise(box):
    first_frame, second_frame = (box.camera.capture_frame("blue").astype(float) for _ in range(2))
    assert 1 < (first_frame - second_frame).std() < 2


def test_longer_exposure_increases_brightness(box):
    box.sim.insert_hand(BLUE_FRAME, WHITE_FRAME)
    box.camera.set_exposure(Exposure(8000, 2.0))
    assert measure_mean_levels(box)[1] == 152


def test_exposure_response_is_linear_near_black(box):
    box.sim.insert_hand(BLUE_FRAME // 12, WHITE_FRAME)
    box.camera.set_exposure(Exposure(8000, 2.0))
    assert measure_mean_levels(box)[1] == 16


@pytest.mark.parametrize("lighting", ["blue", "white"])
def test_grey_levels_round_trip_through_colour_channels(box, lighting):
    ramp = np.tile(np.arange(256, dtype=np.uint8), (480, 2))
    box.sim.insert_hand(ramp, ramp)
    assert np.abs(box.camera.capture_with_flash(lighting).mean(axis=0) - ramp[0]).max() < 0.8


def test_next_lighting_does_not_affect_current_frame(box):
    box.sim.insert_hand(BLUE_FRAME, WHITE_FRAME)
    frames = [
        box.camera.capture_frame(*lightings) for lightings in (("white", "blue"), ("blue", "dark"), ("dark",))
    ]
    assert [round(frame.mean()) for frame in frames] == [150, 100, 4]


@pytest.mark.parametrize(
    ("board", "fast_mode", "latency_seconds"),
    [("pi5", True, 0.0139), ("pi4", True, 0.0212), ("pi5", False, 0.0276), ("pi4", False, 0.0409)],
)
def test_lighting_change_waits_for_exposure_readout_and_processing(board, fast_mode, latency_seconds):
    with open_box(BoxSettings(simulated=True, simulated_board=board, camera={"fast_mode": fast_mode})) as box:
        assert round(1 / box.camera.frame_period_seconds) == (120 if fast_mode else 56)
        box.camera.capture_frame("white")
        start_time = time.monotonic()
        measure_mean_levels(box)
        assert time.monotonic() - start_time > 3 * (0.005 + latency_seconds)


def test_frame_uses_hand_position_at_exposure_time():
    scene = Scene()
    scene.set_hand_frames(BLUE_FRAME, WHITE_FRAME)
    start_time = time.monotonic()
    scene.move_hand(1, 0)
    assert [
        np.median(scene.render_frame({"blue"}, timestamp)) for timestamp in (start_time, start_time + 60)
    ] == [20, 100]


def test_proximity_input_reports_hand_insertion_and_removal():
    with open_box(BoxSettings(simulated=True, inputs=["proximity"]), speed=100) as box:
        changes = []
        box.inputs.set_listener(lambda *change: changes.append(change))
        box.sim.present_hand(BLUE_FRAME, WHITE_FRAME)
    assert changes == [("proximity", True), ("proximity", False)]


def test_pin_history_is_bounded(instant_relay_edges, box):
    for _ in range(2000):
        box.relay.release()
        box.relay.lock()
    assert (box.sim.release_count, len(box.sim.relay_pin.states)) == (2000, 1000)

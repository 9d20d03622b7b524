import threading
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hw.camera import Camera
from hw.errors import CameraError
from hw.lights import Lights
from hw.sim.pins import create_mock_pin_factory
from hw.wiring import Output
from tests.support.polling import wait_until


class FakeSensor:
    def __init__(self, read):
        self.read = read
        self.open = self.close = lambda: None


def create_lights_and_pins(speed=100):
    pin_factory = create_mock_pin_factory()
    return (
        Lights(pin_factory, Output(27), Output(22), Output(16), speed),
        pin_factory.pin(27),
        (pin_factory.pin(22), pin_factory.pin(16)),
    )


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.sampled_from(["dark", "blue", "white", "side"])))
def test_lights_enable_only_requested_led_and_none_after_close(lightings):
    lights, blue_pin, (white_pin, side_pin) = create_lights_and_pins()
    for lighting in lightings:
        lights.set(lighting)
        assert (blue_pin.state, white_pin.state) == (lighting == "blue", lighting == "white")
        assert side_pin.state == (lighting in ("white", "side"))
    lights.close()
    assert (blue_pin.state, white_pin.state, side_pin.state) == (False, False, False)


def test_blue_led_times_out_despite_repeated_requests(monkeypatch):
    monkeypatch.setattr("hw.lights.MAX_PULSE_SECONDS", 0.02)
    lights, blue_pin, _ = create_lights_and_pins()
    wait_until(lambda: lights.set("blue") or blue_pin.change_count >= 2)
    lights.close()


def test_infrared_led_times_out_and_is_off_after_camera_error(monkeypatch):
    def fail_read(after_ns, on_exposed):
        assert infrared_pin.state
        raise CameraError("no frame")

    pin_factory = create_mock_pin_factory()
    lights, infrared_pin = (
        Lights(pin_factory, Output(27), Output(22), None, 100, Output(12)),
        pin_factory.pin(12),
    )
    with pytest.raises(CameraError):
        Camera(FakeSensor(fail_read), lights).capture_frame("infrared")
    assert not infrared_pin.state
    monkeypatch.setattr("hw.lights.MAX_PULSE_SECONDS", 0.02)
    lights.set("infrared")
    wait_until(lambda: infrared_pin.change_count == 4)


def test_infrared_between_visible_lights_does_not_hide_flash():
    lights = Lights(create_mock_pin_factory(), Output(27), Output(22), Output(16), 1, Output(12))
    three_flashes = ["side", "infrared", "blue", "infrared", "side"]
    assert lights.can_set(*three_flashes, "infrared")
    assert not lights.can_set(*three_flashes, "infrared", "blue")


def fail_switch(lights, monkeypatch, pin, lighting):
    """Request `lighting` while every write to `pin` fails."""
    with monkeypatch.context() as patch, pytest.raises(OSError, match="GPIO"):
        patch.setattr(pin, "_set_state", mock.Mock(side_effect=OSError("GPIO")))
        lights.set(lighting)


@pytest.mark.parametrize("recovery", ["dark", "end_pulse", "timeout"])
@pytest.mark.parametrize(
    ("old_lighting", "new_lighting"), [("blue", "side"), ("side", "blue"), ("dark", "blue")]
)
def test_blue_led_is_switched_off_after_gpio_error(monkeypatch, old_lighting, new_lighting, recovery):
    timeout_event = threading.Event()

    def run_timer(timer):
        timeout_event.wait()
        if not timer.finished.is_set():
            timer.function()

    monkeypatch.setattr(threading.Timer, "run", run_timer)
    lights, blue_pin, (_, side_pin) = create_lights_and_pins()
    try:
        lights.set(old_lighting)
        fail_switch(lights, monkeypatch, side_pin, new_lighting)
        assert blue_pin.state
        if recovery == "dark":
            lights.set("dark")
        elif recovery == "end_pulse":
            lights.end_pulse()
        else:
            timeout_event.set()
            wait_until(lambda: lights.lighting == "dark")
        assert not blue_pin.state and not side_pin.state
    finally:
        timeout_event.set()
        lights.close()


def test_frame_exceeding_blue_time_limit_raises_camera_error(monkeypatch):
    monkeypatch.setattr("hw.lights.MAX_PULSE_SECONDS", 0.02)
    lights, blue_pin, _ = create_lights_and_pins()

    def read_after_blue_timeout(after_ns, on_exposed):
        wait_until(lambda: lights.lighting == "dark")
        return np.zeros((48, 64, 3), np.uint8)

    with pytest.raises(CameraError, match="limit"):
        Camera(FakeSensor(read_after_blue_timeout), lights).capture_frame("blue")
    assert [change.state for change in blue_pin.states] == [False, True, False]


def test_noiseless_black_frame_is_not_reported_as_frozen():
    camera = Camera(FakeSensor(lambda *_: np.zeros((48, 64, 3), np.uint8)), create_lights_and_pins()[0])
    assert [camera.capture_frame("dark").max() for _ in range(10)] == [0] * 10


@pytest.mark.parametrize(("fault", "message"), [("hang", "no frame"), ("freeze", "repeats one frame")])
def test_hung_or_frozen_camera_raises_and_is_reopened(box, fault, message):
    box.camera.capture_frame("white")
    box.sim.set_fault(fault, True)
    with pytest.raises(CameraError, match=message):
        for _ in range(4):
            box.camera.capture_frame("white")
    assert box.camera.capture_frame("dark").mean() < 5


def test_unplugged_camera_fails_until_reconnected(box):
    box.sim.set_fault("unplug", True)
    for _ in range(2):
        with pytest.raises(CameraError, match="no camera"):
            box.camera.capture_frame("blue")
    box.sim.set_fault("unplug", False)
    assert box.camera.capture_with_flash("blue").mean() > 15


def test_camera_error_switches_off_blue_but_not_white():
    def fail_read(after_ns, on_exposed):
        raise CameraError("no frame")

    lights, blue_pin, (_, side_pin) = create_lights_and_pins()
    camera = Camera(FakeSensor(fail_read), lights)
    for lighting in ("blue", "side", "side", "side"):
        with pytest.raises(CameraError):
            camera.capture_frame(lighting)
        assert not blue_pin.state
    assert [change.state for change in side_pin.states] == [False, True]


def test_early_switch_is_skipped_if_flash_limit_could_delay_retry():
    lights, callbacks = create_lights_and_pins(speed=1e-6)[0], []

    def read(after_ns, on_exposed):
        callbacks.append(on_exposed)
        if on_exposed:
            on_exposed()
        return np.zeros((48, 64, 3), np.uint8)

    camera = Camera(FakeSensor(read), lights)
    for _ in range(3):
        camera.capture_frame("white", next_lighting="dark")
    assert ([bool(callback) for callback in callbacks], lights.lighting) == ([True, True, False], "dark")


@pytest.mark.parametrize("is_frame_late", [False, True])
def test_next_lighting_is_set_even_after_frame_retry(is_frame_late):
    lights, lightings = create_lights_and_pins()[0], []

    def read(after_ns, on_exposed):
        lightings.append(lights.lighting)
        if on_exposed:
            on_exposed()
        return None if on_exposed and is_frame_late else np.zeros((48, 64, 3), np.uint8)

    Camera(FakeSensor(read), lights).capture_frame("blue", next_lighting="dark")
    assert (lightings, lights.lighting) == (["blue"] * (1 + is_frame_late), "dark")

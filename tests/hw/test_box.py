import pytest

from edge.domain.settings.box import BoxSettings
from edge.site.box import open_box


@pytest.mark.parametrize("lock_type", ["strike", "magnetic"])
@pytest.mark.parametrize("active_high", [True, False])
def test_relay_switches_only_on_request_and_locks_on_close(lock_type, active_high):
    with open_box(BoxSettings(simulated=True, lock=lock_type, relay_active_high=active_high)) as box:
        assert not box.relay.is_released
        box.relay.release()
        assert box.relay.is_released
        box.relay.lock()
        box.relay.release()
    box.close()
    box.relay.release()
    on_level, off_level = active_high, not active_high
    levels = [change.state for change in box.sim.relay_pin.states]
    assert levels == [off_level, on_level, off_level, on_level, off_level]
    assert box.sim.release_count == 2


def test_close_locks_relay_first_and_continues_after_camera_error(box, monkeypatch):
    relay_states = []

    def fail_close(sensor):
        relay_states.append(box.relay.is_released)
        raise RuntimeError("stuck")

    box.relay.release()
    monkeypatch.setattr("hw.sim.sensor.SimulatedSensor.close", fail_close)
    with pytest.raises(RuntimeError, match="stuck"):
        box.close()
    assert relay_states == [False]
    assert box.sim.relay_pin.function == "input"


def test_relay_and_inputs_work_without_camera(box):
    box.sim.set_fault("unplug", True)
    with pytest.raises(OSError, match="no camera"):
        box.camera.capture_frame("white")
    box.sim.set_input("exit", True)
    box.relay.release()
    assert box.inputs.read()["exit"]
    assert box.relay.is_released


def test_settings_reject_duplicate_gpio_pin():
    with pytest.raises(ValueError, match="GPIO 17 is assigned to both relay and exit"):
        BoxSettings(inputs=["exit"], pins={"exit": 17})
    assert BoxSettings(pins={"exit": 17}).build_wiring().contacts == {}


def test_heartbeat_defaults_to_off_in_real_box():
    real_wiring, simulated_wiring = BoxSettings().build_wiring(), BoxSettings(simulated=True).build_wiring()
    assert (real_wiring.has_heartbeat, real_wiring.relay_limit_seconds) == (False, 12)
    assert simulated_wiring.has_heartbeat


def test_side_led_defaults_to_none_in_real_box_and_unused_pin_in_simulation():
    assert BoxSettings().build_wiring().side_led is None
    wiring = BoxSettings(simulated=True, pins={"white": 16, "green": 21}).build_wiring()
    assert len({output.pin for output in wiring.outputs}) == 7

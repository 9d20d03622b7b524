from types import SimpleNamespace

import pytest

from hw.inputs import Inputs
from hw.sim.pins import create_mock_pin_factory
from hw.wiring import Contact


@pytest.mark.parametrize("active_when_open", [True, False])
def test_contact_is_read_and_reported_with_either_polarity(active_when_open):
    pin_factory, changes = create_mock_pin_factory(), []
    inputs = Inputs(pin_factory, {"fire": Contact(13, active_when_open)})
    inputs.set_listener(lambda *change: changes.append(change))
    assert inputs.read() == {"fire": active_when_open}
    pin_factory.pin(13).drive_low()
    assert inputs.read() == {"fire": not active_when_open}
    pin_factory.pin(13).drive_high()
    assert changes == [("fire", not active_when_open), ("fire", active_when_open)]


@pytest.mark.parametrize(("before", "after"), [(True, False), (False, True), (True, True)])
def test_debounced_read_requires_stable_level(box, monkeypatch, before, after):
    box.sim.set_input("fire", before)
    monkeypatch.setattr("hw.inputs.time", SimpleNamespace(sleep=lambda _: box.sim.set_input("fire", after)))
    assert box.inputs.read_debounced()["fire"] == (before and after)


def test_listener_exception_does_not_stop_input_events(box, caplog):
    changes = []

    def record_and_raise(name, is_active):
        changes.append(name)
        raise ValueError("a bug")

    box.inputs.set_listener(record_and_raise)
    box.sim.set_input("door", True)
    box.sim.set_input("exit", True)
    assert changes == ["door", "exit"]
    assert "a bug" in caplog.text


def test_simulated_inputs_start_wired_and_inactive(box):
    assert box.inputs.read() == dict.fromkeys(["exit", "door", "fire", "tamper"], False)

import pytest

from hw.feedback import Feedback
from hw.signals import Indication, Signal
from hw.sim.pins import create_mock_pin_factory
from hw.wiring import Output
from tests.support.polling import wait_until


@pytest.fixture
def pin_factory():
    return create_mock_pin_factory()


@pytest.fixture
def feedback(pin_factory):
    feedback = Feedback(pin_factory, Output(23), Output(24), Output(25))
    yield feedback
    feedback.close()


def test_patterns_are_unique():
    assert len(Signal) == len(Signal.__members__)
    assert len(Indication) == len(Indication.__members__)


def test_signal_completes_before_state_pattern_resumes(pin_factory, feedback):
    green_pin, red_pin, buzzer_pin = map(pin_factory.pin, (23, 24, 25))
    feedback.play_signal(Signal.SPREAD_FINGERS)
    feedback.set_state(Indication.LOCKDOWN)
    wait_until(lambda: green_pin.change_count == 2)
    assert red_pin.state
    assert [change.state for change in buzzer_pin.states] == [False, True, False, True, False]


def test_new_state_interrupts_steady_pattern(pin_factory, feedback):
    feedback.set_state(Indication.LOCKDOWN)
    wait_until(lambda: pin_factory.pin(24).state)
    feedback.set_state(Indication.UNLOCKED)
    wait_until(lambda: pin_factory.pin(23).state and not pin_factory.pin(24).state)


def test_close_turns_off_alarm_outputs(pin_factory, feedback):
    feedback.set_state(Indication.ALARM)
    wait_until(lambda: pin_factory.pin(25).change_count)
    feedback.close()
    assert [pin_factory.pin(pin_number).state for pin_number in (23, 24, 25)] == [False] * 3

from edge.domain.guess_limiter import build_presentation_throttle
from edge.domain.settings.door import DoorSettings
from edge.domain.throttle import Throttle


def make_throttle(failure_times):
    throttle = Throttle(max_failures=5, wait_seconds=30)
    for now in failure_times:
        throttle.record_failure(now)
    return throttle


def test_fifth_failure_starts_finite_delay():
    assert make_throttle(range(4)).get_remaining_seconds(4) == 0
    assert [make_throttle(range(5)).get_remaining_seconds(now) for now in (4, 24, 34)] == [30, 10, 0]


def test_further_failure_restarts_delay_without_increasing_it():
    assert make_throttle([*range(5), 40, 80, 120]).get_remaining_seconds(120) == 30


def test_delay_doubles_up_to_its_maximum():
    throttle, delays = Throttle(max_failures=2, wait_seconds=30, max_wait_seconds=100), []
    for now in range(0, 500, 100):
        throttle.record_failure(now)
        delays.append(throttle.get_remaining_seconds(now))
    assert delays == [0, 30, 60, 100, 100]


def test_success_or_idle_period_resets_failure_count():
    assert make_throttle([*range(5), 1000]).get_remaining_seconds(1000) == 0
    throttle = make_throttle(range(4))
    throttle.clear()
    throttle.record_failure(5)
    assert throttle.get_remaining_seconds(5) == 0


def test_five_unknown_hands_or_cards_cause_a_short_wait():
    throttle, delays = build_presentation_throttle(DoorSettings()), []
    for now in range(0, 900, 100):
        throttle.record_failure(now)
        delays.append(throttle.get_remaining_seconds(now))
    assert delays[3:] == [0, 3.75, 7.5, 15, 30, 30]

import math
import random
from functools import partial

import pytest

from edge.domain.settings.box import BoxSettings
from edge.site.box import open_box
from hw.flash_limiter import FlashLimiter
from hw.signals import Indication, Signal, SteadyIndication
from hw.sim.pins import create_mock_pin_factory
from hw.wiring import Output
from tests.support.flashes import BOX_LEDS, STATUS_LEDS, compute_peak_onset_count, list_onset_times
from tests.support.polling import wait_until


class LimiterHarness:
    """A limiter on mock pins and a fake clock. `changes` is the history of the pins."""

    def __init__(self, leds=BOX_LEDS):
        self.now = 0.0
        self.changes = [{"seconds": 0.0, "output": led, "on": False} for led in leds]
        pin_factory, outputs = (
            create_mock_pin_factory(),
            {led: Output(pin) for pin, led in enumerate(leds, 20)},
        )
        self.limiter = FlashLimiter(pin_factory, outputs, lambda: self.now)
        self._pins = {led: pin_factory.pin(output.pin) for led, output in outputs.items()}
        for led, pin in self._pins.items():
            pin.listeners.append(partial(self._record_change, led))

    def get_lit_leds(self):
        return {led for led, pin in self._pins.items() if pin.state}

    def _record_change(self, led, level):
        self.changes.append({"seconds": self.now, "output": led, "on": bool(level)})


def choose_state(rng):
    return set(rng.sample(BOX_LEDS, rng.choice([0, 0, 1, 1, 2, 3])))


@pytest.mark.parametrize("seed", range(20))
def test_random_requests_reach_but_never_exceed_three_onsets_per_second(seed):
    rng, harness = random.Random(seed), LimiterHarness()
    for _ in range(400):
        harness.now += rng.choice([0, 0, 0.001, 1 / 3, rng.expovariate(10)])
        old_state, state = harness.get_lit_leds(), choose_state(rng)
        if delay_seconds := harness.limiter.set_or_get_delay(state):
            assert harness.get_lit_leds() == old_state
            assert not state <= old_state, "a request that only switches LEDs off was refused"
            assert delay_seconds < 1.05
            if rng.random() < 0.7:
                continue
            harness.now += delay_seconds + 1e-9
            assert harness.limiter.set_or_get_delay(state) == 0
        assert harness.get_lit_leds() == state
    assert compute_peak_onset_count(harness.changes, BOX_LEDS) == 3


@pytest.mark.parametrize("seed", range(20))
def test_delay_for_sequence_predicts_whether_every_state_is_accepted(seed):
    rng, harness = random.Random(seed), LimiterHarness()
    for _ in range(100):
        harness.now += rng.expovariate(2)
        states = [choose_state(rng) for _ in range(rng.randrange(1, 7))]
        is_allowed = harness.limiter.compute_delay_seconds(*states) == 0
        assert all(harness.limiter.set_or_get_delay(state) == 0 for state in states) == is_allowed


def test_sequence_with_four_onsets_is_never_allowed():
    assert LimiterHarness().limiter.compute_delay_seconds(*[{"blue"}, set()] * 4) == math.inf


def test_change_of_led_leaves_no_dark_gap():
    harness = LimiterHarness()
    for led in BOX_LEDS:
        harness.limiter.set_or_get_delay({led})
    assert len(list_onset_times(harness.changes, BOX_LEDS)) == 1


@pytest.mark.parametrize("pattern", [*Signal, *Indication], ids=lambda pattern: pattern.name)
def test_status_pattern_has_at_most_two_onsets_per_second(pattern):
    harness = LimiterHarness(("g", "r"))
    for active_outputs, seconds in pattern.value * (5 if isinstance(pattern, Indication) else 1):
        assert harness.limiter.set_or_get_delay(set(active_outputs) - {"b"}) == 0
        harness.now += seconds + 1e-6
    assert compute_peak_onset_count(harness.changes, ("g", "r")) <= 2


def test_caller_that_never_pauses_cannot_exceed_limit():
    with (
        open_box(BoxSettings(simulated=True)) as box,
        box.sim.output_monitor.record_changes() as change_queue,
    ):
        for lighting in ("blue", "white", "side", "blue", "white"):
            box.camera.capture_with_flash(lighting)
        changes = [change_queue.get() for _ in range(change_queue.qsize())]
    assert len(list_onset_times(changes, BOX_LEDS)) == 5
    assert compute_peak_onset_count(changes, BOX_LEDS) <= 3


def test_rapid_status_changes_are_limited_and_latest_colour_is_shown():
    with (
        open_box(BoxSettings(simulated=True)) as box,
        box.sim.output_monitor.record_changes() as change_queue,
    ):
        green_pin, red_pin = (box.sim.relay_pin.factory.pin(pin) for pin in (23, 24))
        for active_outputs in "grgrgrgr":
            box.feedback.set_state(SteadyIndication(active_outputs))
            expected = (active_outputs == "g", active_outputs == "r")
            wait_until(lambda expected=expected: (green_pin.state, red_pin.state) == expected)
        changes = [change_queue.get() for _ in range(change_queue.qsize())]
    assert compute_peak_onset_count(changes, STATUS_LEDS) <= 3

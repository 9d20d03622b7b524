"""The waveform on the relay's pin. A sleep advances the fake clock."""

from types import SimpleNamespace

import pytest

from edge.domain.settings.box import BoxSettings
from edge.site.box import open_box


@pytest.fixture
def clock(monkeypatch):
    def sleep(seconds):
        clock.now += seconds

    clock = SimpleNamespace(now=0.0, sleep=sleep)
    monkeypatch.setattr("hw.switch.time", clock)
    return clock


def record_edges(clock, actions, heartbeat=True):
    """Call each (seconds, method name) of `actions`. Return the pin's (ms, level) pairs and the circuit."""
    edges = []
    with open_box(BoxSettings(simulated=True, heartbeat=heartbeat), clock=lambda: clock.now) as box:
        box.sim.relay_pin.listeners.append(lambda level: edges.append((round(clock.now * 1000), level)))
        for clock.now, method_name in actions:
            getattr(box.relay, method_name)()
        box.sim.relay_pin.listeners.clear()
        return edges, box.sim.contact


@pytest.mark.parametrize("method_name", ["send_heartbeat", "release"])
def test_timer_restart_is_low_for_5_ms_and_at_least_150_ms_after_previous_edge(clock, method_name):
    edges, _ = record_edges(
        clock, [(0, "release"), *((time, method_name) for time in (0.14, 0.2, 0.35, 0.4))]
    )
    assert edges == [(0, True), (200, False), (205, True), (400, False), (405, True)]


def test_release_waits_only_for_remainder_of_low_time(clock):
    actions = [(0, "release"), (1, "lock"), (1.002, "release"), (2, "lock"), (3, "lock"), (3, "release")]
    edges, _ = record_edges(clock, actions)
    assert edges == [(0, True), (1000, False), (1005, True), (2000, False), (3000, True)]


def test_plain_timer_is_restarted_with_no_low_time(clock):
    edges, _ = record_edges(clock, [(0, "release"), (0.1, "release"), (1, "release")], heartbeat=False)
    assert edges == [(0, True), (1000, False), (1000, True)]


@pytest.mark.parametrize(("off_seconds", "expected_released"), [(0.005, True), (0, False)])
def test_simulated_timer_misses_edge_with_no_low_time(clock, monkeypatch, off_seconds, expected_released):
    monkeypatch.setattr("hw.relay.MIN_OFF_SECONDS", off_seconds)
    _, circuit = record_edges(clock, [(0, "release"), (0.2, "send_heartbeat")])
    clock.now = 0.3
    assert circuit.is_released is expected_released

"""`handgate demo --console`, with and without Mosquitto."""

import signal
from functools import partial

import pytest

from edge.operations.health import HealthLevel, get_site_health
from edge.tools import demo_console
from edge.tools.broker import find_mosquitto
from edge.transport.control import client
from tests.support.polling import wait_until


@pytest.mark.skipif(not find_mosquitto(), reason="mosquitto is not installed")
@pytest.mark.parametrize("expected_doors", [["front", "side"], ["front"]])
def test_demo_starts_healthy_and_has_a_second_door_if_there_is_a_broker(monkeypatch, expected_doors):
    lines, door_names = [], []

    def inspect_and_stop(site):
        def get_health():
            return get_site_health(site, client.get_status(site))

        wait_until(lambda: get_health().level is HealthLevel.OK, timeout=60)
        door_names.extend(door.name for door in get_health().doors)
        raise KeyboardInterrupt

    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(
        demo_console, "create_demo_site", partial(demo_console.create_demo_site, hand_count=0)
    )
    monkeypatch.setattr(demo_console, "spawn_console", inspect_and_stop)
    if len(expected_doors) == 1:
        monkeypatch.setattr(demo_console, "find_mosquitto", lambda: None)
    demo_console.run_console_demo(lines.append)
    assert door_names == expected_doors
    assert any("install Mosquitto" in line for line in lines) == (len(expected_doors) == 1)

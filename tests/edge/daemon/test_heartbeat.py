"""The relay contact under a running daemon. test_door.py tests the timings with a fake clock."""

import threading

import pytest

from edge.errors import HandgateError
from edge.site import Site
from edge.transport.control import client
from tests.support.daemon import FAST_SETTINGS, run_daemon
from tests.support.polling import wait_until


def hold_open(site, seconds=None):
    client.send_request(site, "hold_open", seconds=seconds, actor="test")


def test_hung_main_loop_drops_contact_while_other_threads_respond(tmp_path):
    with Site.create(tmp_path, simulated=True, settings=FAST_SETTINGS) as site, run_daemon(site) as harness:
        hold_open(site)
        wait_until(lambda: harness.sim.relay_pin.change_count > 4 and harness.sim.contact.is_released)
        resume_event, original_get_indication = threading.Event(), harness.components.get_indication
        harness.components.get_indication = lambda: resume_event.wait() and original_get_indication()
        try:
            wait_until(lambda: not harness.sim.contact.is_released)
            assert (harness.get_status()["relay"], harness.sim.relay_pin.state) == ("locked", True)
        finally:
            resume_event.set()


def test_plain_timer_rejects_long_hold_and_reports_fire_release_timeout(tmp_path):
    settings = FAST_SETTINGS | {"box.heartbeat": False, "box.relay_limit_seconds": 0.2}
    with Site.create(tmp_path, simulated=True, settings=settings) as site, run_daemon(site) as harness:
        with pytest.raises(HandgateError, match="heartbeat"):
            hold_open(site)
        assert not harness.list_events("hold_open")
        harness.sim.set_input("fire", True)
        wait_until(lambda: "relay" in harness.get_status()["faults"])
        assert (harness.get_status()["relay"], harness.sim.relay_pin.change_count) == ("locked", 1)
        harness.sim.set_input("fire", False)
        wait_until(lambda: "relay" not in harness.get_status()["faults"])

"""A daemon on a thread of the test process, with simulated hands and keypad input."""

import re
import threading
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from edge.daemon.daemon import open_daemon
from edge.site import Site
from edge.store.log.reader import EventFilter
from edge.transport.control import client
from hw.sim.hands import draw_hand
from models.capture import Capture
from tests.support.polling import wait_until

SIMULATION_SPEED = 20
FAST_SETTINGS = {"door.unlock_seconds": 0.05, "door.time_zone": "UTC"}


@cache
def get_frames(person, pose=3, left=False, infrared=False):
    hand = draw_hand(person, pose, left=left)
    return {"blue": hand.blue, "white": hand.white} | ({"infrared": hand.infrared} if infrared else {})


def enrol_drawn_hand(site, person, both_hands=False, infrared=False):
    """Enrol the simulated hand number `person` from poses 0 to 2, and return the new person's id.

    The person is named "Hand {person}". If `both_hands`, the left hand is enrolled as well as the right.
    If `infrared`, the veins are enrolled too.
    """
    from edge.operations.enrolment import enrol_captures

    captures = [
        Capture(**get_frames(person, pose, left, infrared))
        for left in {False, both_hands}
        for pose in range(3)
    ]
    enrol_captures(site, "test", f"Hand {person}", captures, "A drawn hand")
    return site.roster.get_person_by_name(f"Hand {person}").id


def read_memory_mb(process, peak=False):
    """Return the peak RSS of `process` in MB if `peak`, or else its current anonymous RSS.

    Anonymous RSS excludes file-backed pages, whose eviction by the kernel could mask a leak.
    """
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{'VmHWM' if peak else 'RssAnon'}:\s+(\d+)", status)[1]) * 1024 / 1e6


class DaemonHarness:
    """A test driver for a running daemon. `site` is a separate `Site` instance from the daemon's."""

    def __init__(self, site, daemon):
        self.site, self.components, self.sim = site, daemon.components, daemon.components.box.sim

    def get_status(self):
        return client.get_status(self.site)

    def list_events(self, *types):
        return list(self.site.audit.iter_events(EventFilter(types)))

    def wait_for_decision(self, action):
        """Call `action`, and return (the single resulting decision event, the number of relay releases)."""
        wait_until(lambda: not self.components.box.relay.is_released)
        initial_count, initial_releases = len(self.list_events("granted", "denied")), self.sim.release_count
        self.components.box.feedback.last_signal = None
        action()
        wait_until(lambda: self.list_events("granted", "denied")[initial_count:])
        wait_until(lambda: self.components.box.feedback.last_signal)
        wait_until(
            lambda: self.components.box.feedback.last_signal.name in ("GRANTED", "DENIED", "ENTER_CODE")
        )
        (event,) = self.list_events("granted", "denied")[initial_count:]
        return event, self.sim.release_count - initial_releases

    def send_frames(self, hand_frames, stay_seconds=1.0):
        return client.send_request(self.site, "sim_present", hand_frames, stay_seconds=stay_seconds)

    def present_hand(self, hand_frames, stay_seconds=1.0):
        """Present `hand_frames` for `stay_seconds`, and return the decision's reason.

        Assert that the relay is released once for a grant, and not at all for a denial.
        """
        return self._get_decision_reason(lambda: self.send_frames(hand_frames, stay_seconds))

    def enter_code(self, code, key_seconds=0):
        return self._get_decision_reason(lambda: self.sim.type_code(code, key_seconds))

    def _get_decision_reason(self, action):
        event, release_count = self.wait_for_decision(action)
        assert release_count == (event.type == "granted"), f"{release_count} relay releases for {event}"
        return event.reason


@contextmanager
def run_daemon(site, speed=SIMULATION_SPEED, clock=None):
    with Site(site.path, clock) as daemon_site, open_daemon(daemon_site, speed) as daemon:
        thread = threading.Thread(target=daemon.run)
        thread.start()
        try:
            wait_until(lambda: daemon.components.is_ready, timeout=200)
            yield DaemonHarness(site, daemon)
        finally:
            daemon.stop("the test's end")
            thread.join()

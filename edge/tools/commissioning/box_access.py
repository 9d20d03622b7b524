"""Access to the capture box's camera and inputs for the commissioning tools.

If the daemon is running, access goes through the daemon, so the door stays in service. Otherwise the hardware
is opened directly.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from edge.daemon.capture.hand_detector import HandDetector
from edge.errors import CaptureError
from edge.site import Site
from edge.site.box import open_box
from edge.transport.control import client
from hw.box import Box
from hw.sim.hands import draw_hand
from models.capture import Capture

_POLL_SECONDS = 0.1


class BoxAccess(Protocol):
    inputs: dict[str, bool]
    faults: dict[str, str]  # Causes by component name, as in the daemon's status.

    def capture_frames(self) -> Capture:
        """Capture the box's current contents under each light, without waiting for a hand."""

    def capture_hand(self, timeout: float) -> Capture:
        """Wait up to `timeout` seconds for a still hand and capture it, or raise CaptureError.

        Call `capture_frames` on the empty box first.
        """


class DaemonBoxAccess:
    def __init__(self, site: Site, actor: str) -> None:
        self._site, self._actor = site, actor
        status = client.get_status(site)
        self.inputs: dict[str, bool] = status["inputs"]
        self.faults: dict[str, str] = status["faults"]

    def capture_frames(self) -> Capture:
        return client.capture_frames(self._site)

    def capture_hand(self, timeout: float) -> Capture:
        with client.acquire_box(self._site, self._actor) as box:
            capture = box.wait_for_placement(timeout)
            box.send_feedback(True)
            return capture


class DirectBoxAccess:
    def __init__(self, box: Box) -> None:
        self._box, self._detector = box, HandDetector(box)
        self.inputs = {str(name): is_active for name, is_active in box.inputs.read().items()}
        self.faults = {"keypad": box.reader_fault} if box.reader_fault else {}

    def capture_frames(self) -> Capture:
        self._detector.poll_presence()
        return self._detector.capture_frames()

    def capture_hand(self, timeout: float) -> Capture:
        insert_simulated_hand(self._box)
        deadline = time.monotonic() + timeout
        while not self._detector.wait_until_still(require_steady=True):
            if time.monotonic() > deadline:
                raise CaptureError(f"no hand was put in the box within {timeout:g} seconds")
            time.sleep(_POLL_SECONDS)
        return self._detector.capture_frames()


def connect_to_daemon(site: Site, actor: str) -> DaemonBoxAccess | None:
    with suppress(client.NoDaemonError):
        return DaemonBoxAccess(site, actor)
    return None


@contextmanager
def open_box_access(site: Site, actor: str) -> Iterator[BoxAccess]:
    if daemon := connect_to_daemon(site, actor):
        yield daemon
    else:
        with open_box(site.config.box) as box:
            yield DirectBoxAccess(box)


def insert_simulated_hand(box: Box) -> None:
    """Insert a synthetic hand if `box` is simulated. Do nothing for a real box."""
    if box.sim:
        hand = draw_hand(0, 0)
        box.sim.insert_hand(hand.blue, hand.white, infrared=hand.infrared)

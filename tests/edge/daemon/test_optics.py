"""`OpticsMonitor` and `HandDetector` on a stub camera and a fake clock."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from edge.daemon.capture import optics
from edge.daemon.capture.hand_detector import HandDetector
from edge.daemon.runtime.health import HealthMonitor

POLL_SECONDS = 0.125


class StubCamera:
    """An empty box with a black lining, in which the lights brighten only the grey patch in the margin."""

    frame_period_seconds = 1 / 56

    def __init__(self):
        self.patch_levels = {"dark": 0, "blue": 60, "white": 60, "side": 40}
        self.stray_level = self.restart_count = self.light_change_count = 0
        self.is_black, self._lighting, self._rng = False, "dark", np.random.default_rng(0)

    def capture_frame(self, lighting, next_lighting=None):
        self.light_change_count += lighting != self._lighting
        self._lighting = lighting
        frame = self._rng.integers(2, 5, (48, 64), np.uint8)
        frame[:4, :4] += self.patch_levels[lighting]
        frame[:, -4:] += self.stray_level
        return np.zeros_like(frame) if self.is_black else frame

    def can_switch_lighting(self, *_):
        return True

    def request_restart(self):
        self.restart_count += 1


class IdleBox:
    def __init__(self, monkeypatch, has_two_banks):
        self.camera, self._now, self._health = StubCamera(), 1000.0, HealthMonitor(mock.Mock())
        monkeypatch.setattr(optics, "time", SimpleNamespace(monotonic=lambda: self._now))
        wiring = SimpleNamespace(side_led=object() if has_two_banks else None, infrared_led=None)
        self._detector = HandDetector(SimpleNamespace(camera=self.camera, wiring=wiring, sim=None))
        self._monitor = optics.OpticsMonitor(self.camera, self._detector, self._health)
        self._permanent_faults = set(self._health.faults)

    def poll_faults(self, seconds):
        """Poll the empty box for `seconds`, and return the faults that do not follow from the wiring."""
        for _ in range(round(seconds / POLL_SECONDS)):
            self._now += POLL_SECONDS
            assert not self._detector.poll_presence()
            self._monitor.check_if_due()
        return self._health.faults.keys() - self._permanent_faults

    def assert_light_is_steady(self, seconds=60):
        change_count = self.camera.light_change_count
        self.poll_faults(seconds)
        assert self.camera.light_change_count == change_count


@pytest.fixture(params=[False, True], ids=["one bank", "two banks"])
def box(request, monkeypatch):
    box = IdleBox(monkeypatch, has_two_banks=request.param)
    assert not box.poll_faults(1)
    return box


def test_black_camera_is_restarted_until_frames_return(box):
    box.camera.is_black = True
    assert box.poll_faults(6) == {"blue_light", "white_light"}
    box.camera.restart_count = 0
    box.assert_light_is_steady(60)
    assert box.camera.restart_count == 6
    box.camera.is_black = False
    assert not box.poll_faults(6)
    box.camera.restart_count = 0
    box.assert_light_is_steady()
    assert box.camera.restart_count == 0


def test_white_light_failure_and_repair_are_detected_on_grey_patch(box):
    box.camera.patch_levels |= {"white": 0, "side": 0}
    assert box.poll_faults(6) == {"white_light"}
    box.assert_light_is_steady()
    box.camera.patch_levels |= {"white": 60, "side": 40}
    assert not box.poll_faults(6)
    box.assert_light_is_steady()
    assert box.camera.restart_count == 0


def test_stray_light_in_margin_is_reported_and_cleared(box):
    box.camera.stray_level = 50
    assert box.poll_faults(6) == {"stray_light"}
    box.assert_light_is_steady()
    box.camera.stray_level = 0
    assert not box.poll_faults(6)
    box.assert_light_is_steady()

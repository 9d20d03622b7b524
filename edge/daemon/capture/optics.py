"""Checks of the empty box for a failed LED, stray light or a dirty window."""

import math
import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge.daemon.capture.hand_detector import HandDetector
from edge.daemon.capture.presence import has_view_changed
from edge.daemon.runtime.health import HealthMonitor
from hw.camera import Camera, Image
from hw.optics import (
    INFRARED_COMPONENT,
    LED_BANKS_COMPONENT,
    SINGLE_BANK_RESULT,
    BankReference,
    CheckResult,
    check_empty_box,
    downsample_frame,
    is_light_visible,
)
from models.capture import Capture

_MAX_RESULT_AGE_SECONDS = 600.0  # An older check is repeated after the next presentation.
_RECHECK_DELAY_SECONDS = 1.5
_RESTART_INTERVAL_SECONDS = 10.0
_LIGHT_COMPONENTS = {"blue light", "white light"}
# Consecutive polls, or about 2 s. A passing shadow or a hand that is being inserted lasts for fewer.
_MIN_CHANGED_POLL_COUNT = 15


class _EmptyBoxReference(NamedTuple):
    """The empty box at the latest check."""

    # Under the detector's `poll_lighting`. Uncropped, because the margin has the grey patch and stray light.
    levels: NDArray[np.float32]
    white_frame: Image
    poll_light: BankReference | None  # None if the white light has failed.


class OpticsMonitor:
    """Checks the LEDs, the ambient light and the window while the box is empty.

    A check switches the lights, so it never runs on a timer alone. It runs at startup, after a presentation,
    and when the polled frames of the empty box change. If both white banks work, the detector then polls
    under the second bank alone, which halves the heat.

    A fault is reported only after two consecutive failed checks, because a hand that is being inserted can
    cause a single failure.
    """

    def __init__(self, camera: Camera, detector: HandDetector, health: HealthMonitor) -> None:
        self._camera, self._detector, self._health = camera, detector, health
        self._next_check_time = self._checked_at = self._next_restart_time = 0.0
        self._changed_poll_count = 0
        self._reference: _EmptyBoxReference | None = None
        self._previous_failures: set[str] = set()
        # These failures follow from the wiring, so they need no confirmation by a second check.
        self._permanent_failures = set() if detector.has_two_banks else {LED_BANKS_COMPONENT}
        if self._permanent_failures:
            self._report_result(SINGLE_BANK_RESULT, True)

    @property
    def is_check_due(self) -> bool:
        return time.monotonic() >= self._next_check_time

    def schedule_recheck(self) -> None:
        self._next_check_time = min(self._next_check_time, time.monotonic() + _RECHECK_DELAY_SECONDS)

    def record_presence(self) -> None:
        """Schedule a check for when the box is empty again, if the latest check failed or is too old."""
        self._changed_poll_count = 0
        if self._previous_failures or time.monotonic() - self._checked_at > _MAX_RESULT_AGE_SECONDS:
            self.schedule_recheck()

    def inspect_capture(self, capture: Capture) -> None:
        """Schedule a check if the infrared frame of `capture`, which shows a hand, is as dark as no light."""
        if capture.infrared is None or capture.dark is None:
            return
        if not is_light_visible(downsample_frame(capture.infrared) - downsample_frame(capture.dark)):
            self.schedule_recheck()

    def check_if_due(self) -> None:
        """Check the optics if a check is due or the view has changed. The box must be empty."""
        self._restart_camera_if_due()
        reference, levels = self._reference, self._detector.polled_levels
        if reference and levels is not None:
            is_light_lost = reference.poll_light is not None and not reference.poll_light.is_lit(levels)
            if is_light_lost and self._detector.poll_lighting == "side":
                # The bank is dead or covered, so the box may only seem empty. Poll under both banks first.
                self._detector.set_poll_lighting("white", reference.white_frame)
                self._reference = None
                self.schedule_recheck()
                return
            # Against a dark background, a white light changes only the grey patch.
            has_white_failure = bool(self._previous_failures & {"white light", LED_BANKS_COMPONENT})
            is_light_restored = has_white_failure and is_light_visible(levels - reference.levels)
            is_changed = is_light_lost or is_light_restored or has_view_changed(reference.levels, levels)
            self._changed_poll_count = self._changed_poll_count + 1 if is_changed else 0
        needs_check = self.is_check_due or self._changed_poll_count >= _MIN_CHANGED_POLL_COUNT
        if needs_check and self._detector.can_capture:
            self._changed_poll_count = 0
            self._check_optics()

    def _restart_camera_if_due(self) -> None:
        """Restart the camera periodically while it sees neither light. The lights do not change.

        A camera fault is likelier than two LED faults.
        """
        if self._previous_failures >= _LIGHT_COMPONENTS and time.monotonic() >= self._next_restart_time:
            self._camera.request_restart()
            self._next_restart_time = time.monotonic() + _RESTART_INTERVAL_SECONDS

    def _check_optics(self) -> None:
        capture = self._detector.capture_frames()
        dark_frame, blue_frame, white_frame = capture.dark, capture.blue, capture.white
        assert dark_frame is not None and blue_frame is not None and white_frame is not None
        if self._detector.poll_presence():
            self._next_check_time = time.monotonic() + _RECHECK_DELAY_SECONDS
            return
        results = check_empty_box(dark_frame, blue_frame, white_frame, capture.side, capture.infrared)
        are_banks_ok = any(result.ok for result in results if result.component == LED_BANKS_COMPONENT)
        self._select_poll_lighting(dark_frame, white_frame, capture.side if are_banks_ok else None)
        failures = {str(result.component) for result in results if result.ok is False}
        failures -= self._permanent_failures
        confirmed_failures = failures & self._previous_failures
        self._detector.has_failed_bank = LED_BANKS_COMPONENT in confirmed_failures
        self._detector.has_failed_infrared = INFRARED_COMPONENT in confirmed_failures
        for result in results:
            self._report_result(result, result.component in confirmed_failures | self._permanent_failures)
        self._checked_at = time.monotonic()
        delay_seconds = _RECHECK_DELAY_SECONDS if failures - self._previous_failures else math.inf
        self._previous_failures, self._next_check_time = failures, self._checked_at + delay_seconds
        self._restart_camera_if_due()

    def _select_poll_lighting(self, dark_frame: Image, white_frame: Image, side_frame: Image | None) -> None:
        """Poll under the second bank, or under both if `side_frame` is None, and update `_reference`."""
        poll_frame = white_frame if side_frame is None else side_frame
        self._detector.set_poll_lighting("white" if side_frame is None else "side", poll_frame)
        levels = downsample_frame(poll_frame)
        # A `BankReference` of an unlit box would hold only noise, and so trigger checks indefinitely.
        is_lit = side_frame is not None or is_light_visible(levels - downsample_frame(dark_frame))
        poll_light = BankReference(dark_frame, poll_frame) if is_lit else None
        self._reference = _EmptyBoxReference(levels, white_frame, poll_light)

    def _report_result(self, result: CheckResult, is_faulty: bool) -> None:
        cause = f"{result.measurement}: {result.remedy}" if is_faulty else None
        self._health.set_fault(result.component.replace(" ", "_"), cause)

"""The capture thread, which is the camera's only user. Each detected hand is processed exactly once."""

import queue
import time
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from edge.daemon.admission.hand_authenticator import HandAuthenticator, RecogniseCallback, RecognitionResult
from edge.daemon.capture.hand_detector import HandDetector
from edge.daemon.capture.optics import OpticsMonitor
from edge.daemon.capture.presentation import recognise_with_retries
from edge.daemon.capture.session import CaptureSession, SessionSlot
from edge.daemon.runtime.health import HealthMonitor
from edge.daemon.runtime.worker import Worker
from edge.domain.settings.door import DoorSettings
from edge.site import Site
from hw.box import Box
from hw.errors import CameraError
from models.capture import Capture
from models.reasons import Reason

if TYPE_CHECKING:
    from edge.site.recogniser import Recogniser

# The pause between frames of the empty box. The pause is short enough to capture a fast-moving hand during
# insertion.
_IDLE_INTERVAL_SECONDS = 0.13
_APPROACH_INTERVAL_SECONDS = 0.03  # Replaces it once fingertips are in view.
_PROXIMITY_POLL_SECONDS = 0.03
_REOPEN_DELAY_SECONDS = 0.5
_RECOVERY_SECONDS = 2.0


class CaptureLoop:
    def __init__(
        self, settings: DoorSettings, box: Box, hand_authenticator: HandAuthenticator, health: HealthMonitor
    ) -> None:
        self._retry_seconds = settings.retry_seconds
        self._box, self._hand_authenticator, self._health = box, hand_authenticator, health
        self._speed = box.sim.speed if box.sim else 1.0
        self._snapshot_requests: queue.SimpleQueue[Future[Capture]] = queue.SimpleQueue()
        self._camera_failed_at = 0.0
        self._is_processing = False
        self.detector = HandDetector(box)
        self._optics_monitor = OpticsMonitor(box.camera, self.detector, health)
        self.session = SessionSlot()
        self._was_submitted = False  # Whether the latest capture went to a session.
        self.is_hand_processed = False  # Whether the object now in the box has been processed.

    def run(self, site: Site, recogniser: "Recogniser", worker: Worker) -> None:
        try:
            # The first `should_continue` call reports readiness, so capture the background before it.
            delay_seconds = self._try_step(site, recogniser)
            while worker.should_continue(delay_seconds / self._speed):
                delay_seconds = self._try_step(site, recogniser)
        finally:
            self._box.camera.switch_lights_off()

    def request_snapshot(self) -> "Future[Capture]":
        """Return a future for a capture of the box's contents, to be completed by the capture thread."""
        self._snapshot_requests.put(future := Future[Capture]())
        return future

    def has_captured_since(self, timestamp: float) -> bool:
        """Return whether the wait for a capture of a hand inserted at the monotonic `timestamp` is over.

        The wait is over if a capture or a camera failure followed `timestamp`, or if the object in the box
        has already been processed.
        """
        return self.is_hand_processed or max(self.detector.captured_at, self._camera_failed_at) > timestamp

    def is_idle_since(self, timestamp: float) -> bool:
        """Return whether the box is empty and idle, or the camera failed after the monotonic `timestamp`."""
        is_busy = self.detector.is_occupied or self._is_processing or self.is_hand_processed
        return not is_busy or self._camera_failed_at > timestamp

    def _try_step(self, site: Site, recogniser: "Recogniser") -> float:
        """Call `_run_step`, and set or clear the camera fault. Return the delay before the next step."""
        try:
            delay_seconds = self._run_step(site, recogniser)
            if time.monotonic() - self._camera_failed_at > _RECOVERY_SECONDS / self._speed:
                self._health.set_fault("camera", None)
        except CameraError as error:
            # Break the reference cycle through the future that raised `error`. The cycle would retain the
            # frames.
            error.__traceback__ = None
            self._health.set_fault("camera", str(error))
            self._camera_failed_at, delay_seconds = time.monotonic(), _REOPEN_DELAY_SECONDS
        return delay_seconds

    def _run_step(self, site: Site, recogniser: "Recogniser") -> float:
        """Run one iteration of the loop, and return the delay in seconds before the next."""
        if not self._snapshot_requests.empty():
            self._capture_snapshot(self._snapshot_requests.get())
        if self._can_skip_capture():
            self._box.camera.switch_lights_off()
            recogniser.refresh_gallery()
            return _PROXIMITY_POLL_SECONDS
        if not self.detector.poll_presence():
            self.is_hand_processed = False
            self._optics_monitor.check_if_due()
            recogniser.refresh_gallery()
            if self.detector.is_occupied:
                return 0.0
            return _APPROACH_INTERVAL_SECONDS if self.detector.is_approaching else _IDLE_INTERVAL_SECONDS
        self._optics_monitor.record_presence()
        # After an ENTER_CODE signal, the hand may stay in the box while the other hand types the code.
        needs_capture = not self.is_hand_processed or (
            self._hand_authenticator.is_hand_expected and not (self.session.is_active and self._was_submitted)
        )
        if needs_capture and self.detector.wait_until_still(require_steady=self.session.is_active):
            self._process_hand(site, recogniser)
        return 0.0

    def _process_hand(self, site: Site, recogniser: "Recogniser") -> None:
        self._is_processing, self._was_submitted = True, False
        try:
            if session := self.session.current:
                self._route_capture(site, recogniser, session)
            else:
                self._authenticate_hand(site, partial(self._recognise_hand, recogniser))
        finally:
            self.is_hand_processed, self._is_processing = self.detector.is_occupied, False

    def _authenticate_hand(self, site: Site, recognise_hand: RecogniseCallback) -> None:
        self._hand_authenticator.authenticate_hand(
            site, recognise_hand, lambda: self.session.takes_every_hand, self.detector.missing_check_reason
        )

    def _route_capture(self, site: Site, recogniser: "Recogniser", session: CaptureSession) -> None:
        """Capture the hand and submit it to `session`, or authenticate it if `session` does not take it."""
        started_at = time.monotonic()
        visible_capture = self.detector.start_capture()
        capture = replace(visible_capture, infrared=self.detector.finish_capture())
        self._optics_monitor.inspect_capture(capture)
        if session.is_enrolment:
            recogniser.refresh_gallery()
            usable_capture = capture if self.detector.can_check_veins else visible_capture
            identification = recogniser.recognise_capture(usable_capture)

            def recognise_hand(claimed_person_id: str | None) -> RecognitionResult:
                decision = identification
                if claimed_person_id:
                    decision = recogniser.recognise_capture(usable_capture, claimed_person_id)
                return RecognitionResult(decision, started_at, 1, decision.reason is not Reason.MATCH)

            hand = site.roster.find_hand(identification.hand_id or "")
            if hand and not session.should_take_hand(hand.person):
                session.other_person_id = hand.person
                self._authenticate_hand(site, recognise_hand)
                return
        self._was_submitted = True
        session.submit_capture(capture)

    def _can_skip_capture(self) -> bool:
        """Return whether the lights can be off: the proximity input is inactive and no check is needed."""
        needs_camera = (
            self.detector.is_occupied or self._optics_monitor.is_check_due or "camera" in self._health.faults
        )
        return not needs_camera and not self._box.inputs.read().get("proximity", True)

    def _capture_snapshot(self, future: "Future[Capture]") -> None:
        try:
            self.detector.poll_presence()
            future.set_result(self.detector.capture_frames())
        except CameraError as error:
            future.set_exception(error)
            raise

    def _recognise_hand(self, recogniser: "Recogniser", claimed_person_id: str | None) -> RecognitionResult:
        result = recognise_with_retries(
            self.detector, recogniser, self._box.feedback, claimed_person_id, self._retry_seconds
        )
        if result.decision.reason not in (Reason.MATCH, Reason.NO_MATCH):
            self._optics_monitor.schedule_recheck()
        return result

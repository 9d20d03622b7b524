"""Use of the capture box by one command at a time, such as guided enrolment.

While a session is active, captures go to the command and do not unlock the door. During an enrolment, the
hands of other enrolled people are the exception: they are authenticated as usual.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from edge.errors import CaptureError
from models.capture import Capture

_MAX_CAPTURE_AGE_SECONDS = 5.0  # An older uncollected capture may show a different person's hand.


class CaptureSession:
    """One command's use of the box.

    If `is_enrolment` is true, `person_id` is the person being enrolled, or None for a new person.
    """

    def __init__(self, is_enrolment: bool = False, person_id: str | None = None) -> None:
        self.is_enrolment, self._person_id = is_enrolment, person_id
        self._condition = threading.Condition()
        self._pending_capture: tuple[float, Capture] | None = None
        self.other_person_id: str | None = None  # The latest other person to be recognised, until it is read.

    def should_take_hand(self, person_id: str | None) -> bool:
        """Return whether an enrolled hand of `person_id` (None means anyone) goes to the command."""
        return not self.is_enrolment or (person_id is not None and person_id == self._person_id)

    def submit_capture(self, capture: Capture) -> None:
        with self._condition:
            self._pending_capture = (time.monotonic(), capture)
            self._condition.notify()

    def wait_for_capture(self, timeout_seconds: float) -> Capture | None:
        """Wait up to `timeout_seconds` for a capture, then remove and return it.

        Return None on timeout, or if the capture is older than `_MAX_CAPTURE_AGE_SECONDS`.
        """
        with self._condition:
            self._condition.wait_for(lambda: self._pending_capture, timeout_seconds)
            pending_capture, self._pending_capture = self._pending_capture, None
        if pending_capture and time.monotonic() - pending_capture[0] < _MAX_CAPTURE_AGE_SECONDS:
            return pending_capture[1]
        return None


class SessionSlot:
    """Holds the active `CaptureSession`, if any."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.current: CaptureSession | None = None

    @property
    def is_active(self) -> bool:
        return self.current is not None

    @property
    def takes_every_hand(self) -> bool:
        return (session := self.current) is not None and not session.is_enrolment

    @contextmanager
    def acquire(self, session: CaptureSession) -> Iterator[None]:
        with self._lock:
            if self.current:
                raise CaptureError("another command is using the box: wait for it to end")
            self.current = session
        try:
            yield
        finally:
            self.current = None

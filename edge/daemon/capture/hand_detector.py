"""Camera operations for a presentation: detect the hand, wait until it is still, and capture frames."""

import time
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from edge.daemon.capture.presence import (
    ONE_BANK_CONTRAST,
    PresenceDetector,
    crop_margin,
    is_still,
    make_thumbnail,
)
from hw.box import Box
from hw.errors import CameraError
from hw.optics import downsample_frame
from models.capture import Capture, FailedBankCapture, Image

PollLighting = Literal["white", "side"]

_MIN_STEADY_SECONDS = 0.17  # How long a hand must be still to be enrolled or measured.
# A hand with a tremor is never still, so a moving hand is captured after this time.
_STILL_TIMEOUT_SECONDS = 0.8
_STEADY_TIMEOUT_SECONDS = 4.0  # Replaces `_STILL_TIMEOUT_SECONDS` when `require_steady` is set.
_BACKGROUND_RESET_SECONDS = 20.0
# The dark and infrared frames each normally follow the previous frame within 0.06 s. This is too short to
# withdraw a screen or to swap a forgery.
_MAX_FRAME_DELAY_SECONDS = 0.15


class HandDetector:
    """Detects and captures a hand. Every method may raise CameraError.

    `poll_lighting` stays on between polls, so the light changes only for a capture. It is both white banks
    until `set_poll_lighting` is called. A capture switches each LED on at most once.
    """

    def __init__(self, box: Box) -> None:
        self._camera, self._sim = box.camera, box.sim
        self.has_two_banks = box.wiring.side_led is not None
        self._has_infrared_led = box.wiring.infrared_led is not None
        # These two are set only from frames of the empty box, never from a presentation.
        self.has_failed_bank = self.has_failed_infrared = False
        self.has_infrared_frame = False  # Whether the latest capture to start has one.
        self._presence = PresenceDetector()
        self.poll_lighting: PollLighting = "white"
        self._polled_frame: Image | None = None
        self.polled_levels: NDArray[np.float32] | None = None  # The downsampled `_polled_frame`.
        self._moved_at = time.monotonic()
        self._still_frame_count = 0
        self.captured_at = 0.0  # Monotonic time at which the latest complete capture began.
        self._polled_at = 0.0
        self._frame_times: list[float] = []  # When the latest blue frame and each later frame arrived.

    @property
    def is_occupied(self) -> bool:
        return self._presence.is_occupied

    @property
    def is_approaching(self) -> bool:
        return self._presence.is_approaching

    @property
    def preview_frame(self) -> Image | None:
        return self._polled_frame if self.is_occupied else None

    @property
    def can_check_veins(self) -> bool:
        return self._has_infrared_led and not self.has_failed_infrared

    @property
    def missing_check_reason(self) -> str | None:
        """The reason to deny a hand that has no PIN or card, or None if a hand alone may open the door."""
        if self.has_failed_bank or not self.has_two_banks:
            return "no_shape_check"
        return "no_vein_check" if self.has_failed_infrared else None

    @property
    def can_capture(self) -> bool:
        """Whether the limit on flashing allows a whole capture, and the return to `poll_lighting`.

        A capture must not start otherwise, because the hand could move or be replaced between its frames.
        """
        lighting = self.poll_lighting
        return self._camera.can_switch_lighting(lighting, "white", "blue", "dark", "infrared", lighting)

    def set_poll_lighting(self, lighting: PollLighting, background_frame: Image) -> None:
        """Poll under `lighting` from now on. `background_frame` shows the empty box under that lighting."""
        self.poll_lighting, self._still_frame_count = lighting, 0
        self._polled_frame, self.polled_levels = background_frame, downsample_frame(background_frame)
        self._presence.reset_background(crop_margin(self.polled_levels))

    def poll_presence(self) -> bool:
        """Capture a frame, update the presence and motion state, and return `is_occupied`."""
        self._polled_at = time.monotonic()
        self._polled_frame = self._camera.capture_frame(self.poll_lighting)
        previous_levels, self.polled_levels = self.polled_levels, downsample_frame(self._polled_frame)
        thumbnail = crop_margin(self.polled_levels)
        contrast = ONE_BANK_CONTRAST if self.poll_lighting == "side" else 1.0
        if (
            self._presence.update(thumbnail)
            and previous_levels is not None
            and is_still(crop_margin(previous_levels), thumbnail, self._camera.frame_period_seconds, contrast)
        ):
            self._still_frame_count += 1
        else:
            self._still_frame_count, self._moved_at = 0, time.monotonic()
        if time.monotonic() - self._moved_at > _BACKGROUND_RESET_SECONDS:
            self._presence.reset_background(thumbnail)
        return self.is_occupied

    def wait_until_still(self, require_steady: bool = False) -> bool:
        """Poll until the hand is still or the timeout expires. Return False if the hand is removed.

        One frame without motion is sufficient. If `require_steady` is true, the hand must be still for
        `_MIN_STEADY_SECONDS`. The timeout starts once `can_capture` is true.
        """
        while not self.can_capture:
            if not self.poll_presence():
                return False
        period_seconds = self._camera.frame_period_seconds
        min_still_frames = round(_MIN_STEADY_SECONDS / period_seconds) if require_steady else 1
        timeout_seconds = _STEADY_TIMEOUT_SECONDS if require_steady else _STILL_TIMEOUT_SECONDS
        for _ in range(round(timeout_seconds / period_seconds)):
            if self._still_frame_count >= min_still_frames:
                break
            if not self.poll_presence():
                return False
        return True

    def capture_frames(self) -> Capture:
        """Return a frame under each lighting, without checking that the feed is live or the frames timely.

        Polls until `can_capture` is true.
        """
        while not self.can_capture:
            self.poll_presence()
        capture = self._expose_visible_frames()
        infrared_frame = self._expose_infrared_frame()
        self.captured_at = self._polled_at
        return replace(capture, infrared=infrared_frame)

    def start_capture(self) -> Capture:
        """Return every frame but the infrared one, whose exposure has begun. `finish_capture` must follow.

        Raises CameraError if the dark frame matches the white frame, which means that the feed is not live.
        """
        capture = self._expose_visible_frames()
        assert capture.white is not None and capture.dark is not None
        if is_still(make_thumbnail(capture.white), make_thumbnail(capture.dark)):
            self._camera.switch_lights_off()
            self._camera.request_restart()
            raise CameraError("the dark frame matches the white frame: check the camera and the LEDs")
        return capture

    def finish_capture(self) -> Image | None:
        """Return the infrared frame, or None unless `has_infrared_frame`.

        Raises CameraError if the dark or infrared frame was late and the hand has moved, because those frames
        may then show a different object.
        """
        infrared_frame = self._expose_infrared_frame()
        if max(np.diff(self._frame_times)) > _MAX_FRAME_DELAY_SECONDS and self._has_hand_moved():
            raise CameraError("a frame was late, and the hand had moved: check the processor's load")
        self.captured_at = self._polled_at
        return infrared_frame

    def _expose_visible_frames(self) -> Capture:
        """Return the frame of the last poll, together with new frames under the other lightings and none.

        The blue frame follows both others, because the white and side frames must be closest in time.
        """
        # A simulated hand may lack an infrared image. A real box always uses its infrared frame.
        is_image_missing = self._sim is not None and self.is_occupied and not self._sim.has_infrared_image
        self.has_infrared_frame = self._has_infrared_led and not is_image_missing
        frames = {self.poll_lighting: self._polled_frame}
        if self.has_two_banks:
            lighting: PollLighting = "white" if self.poll_lighting == "side" else "side"
            frames[lighting] = self._camera.capture_frame(lighting, next_lighting="blue")
        blue_frame = self._camera.capture_frame("blue", next_lighting="dark")
        self._frame_times, self._still_frame_count = [time.monotonic()], 0
        dark_frame = self._camera.capture_frame(
            "dark", next_lighting="infrared" if self._has_infrared_led else None
        )
        self._frame_times.append(time.monotonic())
        capture_class = FailedBankCapture if self.has_failed_bank else Capture
        return capture_class(blue_frame, frames["white"], dark_frame, frames.get("side"))

    def _expose_infrared_frame(self) -> Image | None:
        if not self._has_infrared_led:
            return None
        frame = self._camera.capture_with_flash("infrared")
        self._frame_times.append(time.monotonic())
        return frame if self.has_infrared_frame else None

    def _has_hand_moved(self) -> bool:
        """Capture a frame, and return whether it differs from that of the last poll."""
        assert self._polled_frame is not None
        frame = self._camera.capture_frame(self.poll_lighting)
        return not is_still(make_thumbnail(self._polled_frame), make_thumbnail(frame))

"""Capture of frames that were exposed entirely under the requested lighting."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hw.colour import Image as Image
from hw.colour import to_greyscale
from hw.errors import CameraError
from hw.lights import MAX_PULSE_SECONDS, Lighting, Lights

_LED_SETTLING_NS = 1_000_000  # An LED driver's rise and fall time.
_FROZEN_FRAME_THRESHOLD = 3


@dataclass(frozen=True)
class Exposure:
    """The exposure time and analogue gain, which are the same for every lighting.

    A running sensor needs seven frames or more to apply a new value.
    """

    microseconds: int
    gain: float


class Sensor(Protocol):
    """A running image sensor. Every method may raise CameraError."""

    exposure: Exposure  # Takes effect at the next `open`.

    @property
    def frame_period_seconds(self) -> float: ...

    @property
    def has_focus_motor(self) -> bool: ...

    def open(self) -> None: ...

    def set_focus(self, focus_mm: int) -> None:
        """Move the open sensor's lens to `focus_mm`, and block until the lens has settled."""

    def read(self, after_ns: int, on_exposed: Callable[[], None] | None = None) -> Image | None:
        """Return a new BGR frame whose exposure began after the monotonic time `after_ns`.

        Calls `on_exposed` at the predicted end of the frame's readout, which is before the frame arrives.
        Returns None if the frame was still being exposed when `on_exposed` was called.
        """

    def close(self) -> None: ...


class Camera:
    """An image sensor whose captures are synchronised with the LEDs. Not thread-safe."""

    def __init__(self, sensor: Sensor, lights: Lights) -> None:
        self._sensor = sensor
        self._lights = lights
        self._is_open = False
        self._last_checksum = self._repeat_count = 0

    @property
    def frame_period_seconds(self) -> float:
        """The interval between frames, which depends on the sensor and the exposure."""
        return self._sensor.frame_period_seconds

    @property
    def has_focus_motor(self) -> bool:
        """Whether `set_focus` is supported. Valid once a frame has been captured."""
        return self._sensor.has_focus_motor

    def capture_frame(self, lighting: Lighting, next_lighting: Lighting | None = None) -> Image:
        """Return a new greyscale frame that was exposed under `lighting`.

        Afterwards `next_lighting` is on, or `lighting` if `next_lighting` is None. A capture takes one frame
        period under unchanged lighting, and two or three periods after a change. If the previous call passed
        this lighting as `next_lighting`, the capture takes two periods, because the LEDs were switched while
        the previous frame was being processed.

        Blocks while the limit on flashing does not allow a change of lighting: see `can_switch_lighting`.

        After a CameraError the blue and infrared LEDs are off, and the next call reopens the sensor. White
        light stays on, so that repeated failures do not make it flash.
        """
        try:
            if not self._is_open:
                self._reopen_sensor()
            return self._expose_frame(lighting, next_lighting)
        except CameraError:
            self._is_open = False
            self._lights.end_pulse()
            raise

    def can_switch_lighting(self, *lightings: Lighting) -> bool:
        """Return whether the limit on flashing allows all of `lightings` in succession, with no delay."""
        return self._lights.can_set(*lightings)

    def capture_with_flash(self, lighting: Lighting) -> Image:
        """Capture a frame under `lighting`, then switch the lights off."""
        try:
            return self.capture_frame(lighting)
        finally:
            self.switch_lights_off()

    def switch_lights_off(self) -> None:
        self._lights.set("dark")

    def set_exposure(self, exposure: Exposure) -> None:
        """Set `exposure` and restart the sensor at the next capture.

        The restart is needed because a camera control is guaranteed to apply from the first frame only if it
        was set before the sensor started.
        """
        self._sensor.exposure = exposure
        self.request_restart()

    def set_focus(self, focus_mm: int) -> None:
        """Move the lens to `focus_mm`, and block until it has settled. A capture must precede this."""
        self._sensor.set_focus(focus_mm)

    def request_restart(self) -> None:
        """Restart the sensor at the next capture. The lights do not change."""
        self._is_open = False

    def close(self) -> None:
        self.switch_lights_off()
        self._is_open = False
        self._sensor.close()

    def _reopen_sensor(self) -> None:
        self._lights.end_pulse()
        self._sensor.close()
        self._sensor.open()
        self._is_open, self._repeat_count = True, 0

    def _expose_frame(self, lighting: Lighting, next_lighting: Lighting | None) -> Image:
        def switch_lighting() -> None:
            if self._lights.lighting != lighting:
                raise CameraError(
                    f"the {lighting} frame exceeded its LEDs' time limit of {MAX_PULSE_SECONDS} s"
                )
            self._lights.set(next_lighting or lighting)

        # A late frame makes the early switch happen twice, and the limit on flashing must not delay that.
        can_switch_early = next_lighting and self._lights.can_set(*(lighting, next_lighting) * 2)
        on_exposed, colour_frame = switch_lighting if can_switch_early else None, None
        while colour_frame is None:
            self._lights.set(lighting)
            colour_frame = self._sensor.read(self._lights.changed_at_ns + _LED_SETTLING_NS, on_exposed)
            if not on_exposed:
                switch_lighting()
            on_exposed = None  # If the frame was later than predicted, retry without the early switch.
        self._check_not_frozen(colour_frame)
        return to_greyscale(colour_frame, lighting)

    def _check_not_frozen(self, image: Image) -> None:
        """Raise CameraError if `image` is the `_FROZEN_FRAME_THRESHOLD`th consecutive repeat of a frame.

        Sensor noise makes live frames differ. Uniform frames are exempt, because clipping removes the noise.
        """
        sample = np.ascontiguousarray(image[::8, ::8])
        checksum = zlib.crc32(sample.data)
        is_repeat = checksum == self._last_checksum and sample.min() != sample.max()
        self._last_checksum, self._repeat_count = checksum, self._repeat_count + 1 if is_repeat else 0
        if self._repeat_count >= _FROZEN_FRAME_THRESHOLD:
            raise CameraError("the camera repeats one frame: check its cable")

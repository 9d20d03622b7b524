"""A Raspberry Pi camera driven through picamera2, with all automatic controls disabled."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from hw.camera import Exposure, Image
from hw.errors import CameraError
from hw.pi.camera_loader import acquire_camera, find_tuning
from hw.sensor_modes import CROPPED_MODE, FULL_MODE

TIMEOUT_SECONDS = 1.0
_START_TIMEOUT_SECONDS = 3.0
_BUFFER_COUNT = 6  # 50 ms at 120 frames a second.
# A control waits for up to `_BUFFER_COUNT` queued requests. The rest is an allowance for the lens's travel.
_LENS_SETTLING_FRAME_COUNT = _BUFFER_COUNT + 9
_WIDE_MODEL_PREFIX = "imx708_wide"
_FOCAL_LENGTH_RATIO = 2.75 / 4.74  # Camera Module 3's wide lens over its standard lens.
_EXPOSURE_TOLERANCE = 0.2  # Relative. A sensor quantises exposure to whole rows and gain to fixed steps.
_BINNING_THRESHOLD_PX = 2000
_JITTER_NS = 500_000  # Allowance for jitter in a frame's timestamp, which an interrupt handler records.

_log = logging.getLogger(__name__)


class PiSensor:
    """If `fast_mode` is true, a Camera Module 3 Wide runs in `CROPPED_MODE`. Other cameras ignore it."""

    def __init__(self, size_px: tuple[int, int], exposure: Exposure, focus_mm: int, fast_mode: bool) -> None:
        self.exposure = exposure
        self._size_px, self._focus_mm, self._fast_mode = size_px, focus_mm, fast_mode
        self._mode = FULL_MODE
        self.has_focus_motor = False
        self._camera: Any = None
        self._locked_controls: dict[str, float] = {}
        self.frame_period_seconds = self._mode.compute_frame_period_us(exposure.microseconds) / 1e6
        self._metadata: dict[str, Any] = {}  # From the latest frame.

    @cached_property
    def _tuning(self) -> dict[str, Any] | None:
        return find_tuning()

    def open(self) -> None:
        """Start the camera and wait for its first frame.

        Waiting here prevents the start-up time from counting towards the blue LEDs' time limit.
        """
        with _wrap_camera_errors():
            self._camera = camera = acquire_camera(self._tuning)
            is_wide = camera.camera_properties["Model"].startswith(_WIDE_MODEL_PREFIX)
            self._mode = CROPPED_MODE if self._fast_mode and is_wide else FULL_MODE
            self.has_focus_motor = "LensPosition" in camera.camera_controls
            camera.configure(self._build_configuration())
            camera.set_controls(self._build_controls())  # The control ranges depend on the configured mode.
            camera.start()
            self._capture_frame(time.monotonic_ns(), _START_TIMEOUT_SECONDS)

    def read(self, after_ns: int, on_exposed: Callable[[], None] | None = None) -> Image | None:
        with _wrap_camera_errors():
            return self._capture_frame(after_ns, TIMEOUT_SECONDS, on_exposed)

    def set_focus(self, focus_mm: int) -> None:
        self._focus_mm = focus_mm
        with _wrap_camera_errors():
            self._camera.set_controls({"LensPosition": 1000 / focus_mm})
            settled_ns = time.monotonic_ns() + _LENS_SETTLING_FRAME_COUNT * self._period_ns
            self._capture_frame(settled_ns, _START_TIMEOUT_SECONDS)

    def close(self) -> None:
        camera, self._camera = self._camera, None
        try:
            if camera:
                camera.close()
        except (RuntimeError, OSError) as error:
            _log.warning("closing the camera failed: %s", error)

    def _build_configuration(self) -> Any:
        return self._camera.create_video_configuration(
            main={"format": "RGB888", "size": self._size_px},
            raw=None,  # picamera2 would synchronise a raw buffer's cache on every frame.
            # Without an explicit size, picamera2 selects a cropped sensor mode for any small frame.
            sensor={"output_size": self._select_sensor_size()},
            buffer_count=_BUFFER_COUNT,
            queue=False,
        )

    def _select_sensor_size(self) -> tuple[int, int]:
        if self._mode is CROPPED_MODE:
            return CROPPED_MODE.size_px
        width, height = self._camera.sensor_resolution
        use_binning = width > _BINNING_THRESHOLD_PX and width // 2 >= self._size_px[0]
        return (width // 2, height // 2) if use_binning else (width, height)

    def _compute_standard_view(self) -> tuple[int, int, int, int]:
        """Return the `ScalerCrop` (x, y, width, height) that gives the wide lens the standard lens's view."""
        sensor_size, frame_size = np.array(self._camera.sensor_resolution), np.array(self._size_px)
        crop_size = frame_size * min(sensor_size / frame_size) * _FOCAL_LENGTH_RATIO
        x, y, width, height = (round(value) for value in (*(sensor_size - crop_size) / 2, *crop_size))
        return x, y, width, height

    def _build_controls(self) -> dict[str, Any]:
        """Return the fixed libcamera controls, omitting those that the camera does not support.

        A monochrome sensor has no colour gains, and most lenses have no focus motor.

        Also updates `_locked_controls` and `frame_period_seconds`.
        """
        control_ranges = self._camera.camera_controls
        exposure_controls = {"ExposureTime": self.exposure.microseconds, "AnalogueGain": self.exposure.gain}
        self._locked_controls = {
            name: min(max(exposure_controls[name], control_ranges[name][0]), control_ranges[name][1])
            for name in exposure_controls
        }
        period_us = max(
            self._mode.compute_frame_period_us(self._locked_controls["ExposureTime"]),
            control_ranges["FrameDurationLimits"][0],
        )
        self.frame_period_seconds = period_us / 1e6
        requested_controls = {
            **self._locked_controls,
            "FrameDurationLimits": (period_us, period_us),
            "AwbEnable": False,
            "ColourGains": (1.0, 1.0),
            "NoiseReductionMode": 0,  # On a Pi 5, other modes blend consecutive frames and so mix lightings.
            "Sharpness": 0.0,
            "AfMode": 0,
            "LensPosition": 1000 / self._focus_mm,
        }
        if self._mode is CROPPED_MODE:
            requested_controls["ScalerCrop"] = self._compute_standard_view()
        return {name: value for name, value in requested_controls.items() if name in control_ranges}

    def _capture_frame(
        self, after_ns: int, timeout_seconds: float, on_exposed: Callable[[], None] | None = None
    ) -> Image | None:
        """Return the first frame exposed after `after_ns` with the locked exposure time and gain.

        If `on_exposed` is given, only one frame is requested. The result is then None if that frame has the
        wrong exposure settings, or if `on_exposed` was called before the frame's readout ended. Raises
        `CameraError` if no suitable frame arrives within `timeout_seconds`.
        """
        deadline = time.monotonic() + timeout_seconds
        while True:
            request, lit_until_ns = self._request_frame(after_ns, timeout_seconds, on_exposed)
            try:
                metadata = self._metadata = request.get_metadata()
                if all(
                    math.isclose(metadata[name], value, rel_tol=_EXPOSURE_TOLERANCE)
                    for name, value in self._locked_controls.items()
                ):
                    is_fully_lit = metadata["SensorTimestamp"] + self._period_ns <= lit_until_ns
                    return np.asarray(request.make_array("main"), np.uint8) if is_fully_lit else None
            finally:
                request.release()
            if on_exposed:
                return None
            if time.monotonic() > deadline:
                raise CameraError(
                    f"the camera reports {metadata['ExposureTime']} microseconds at gain "
                    f"{metadata['AnalogueGain']:.1f}, not the configured exposure: run handgate setup"
                )

    def _request_frame(
        self, after_ns: int, timeout_seconds: float, on_exposed: Callable[[], None] | None
    ) -> tuple[Any, float]:
        """Capture one frame exposed after `after_ns`, waiting up to `timeout_seconds`.

        Returns picamera2's completed request and the time of the `on_exposed` call. The time is in monotonic
        nanoseconds, and is infinity if `on_exposed` is None.
        """
        job, lit_until_ns = self._camera.capture_request(flush=after_ns, wait=False), math.inf
        try:
            if on_exposed:
                time.sleep(max(self._predict_readout_ns(after_ns) - time.monotonic_ns(), 0) / 1e9)
                lit_until_ns = time.monotonic_ns()
                on_exposed()
            return self._camera.wait(job, timeout_seconds), lit_until_ns
        except (TimeoutError, CameraError) as error:
            self._camera.cancel_all_and_flush()  # Otherwise the job stays queued and blocks the stop job.
            if isinstance(error, CameraError):
                raise
            raise CameraError("the camera sent no frame: check its cable") from None

    def _predict_readout_ns(self, after_ns: int) -> int:
        """Predict the monotonic time at which readout ends for the first frame exposed after `after_ns`.

        The prediction extrapolates from the latest frame's `SensorTimestamp`, which is the readout time of
        that frame's first row.
        """
        last_timestamp_ns = self._metadata["SensorTimestamp"]
        min_interval_ns = after_ns + 1000 * self._metadata["ExposureTime"] - last_timestamp_ns
        frame_count = max(math.ceil(min_interval_ns / self._period_ns), 1)
        return int(last_timestamp_ns + (frame_count + 1) * self._period_ns + _JITTER_NS)

    @property
    def _period_ns(self) -> int:
        return int(1000 * self._metadata["FrameDuration"])


@contextmanager
def _wrap_camera_errors() -> Iterator[None]:
    try:
        yield
    except CameraError:
        raise
    except (RuntimeError, OSError, KeyError) as error:  # KeyError: a control that a Pi camera would have
        raise CameraError(f"the camera failed: {error!r}") from error

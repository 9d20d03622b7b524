"""A simulated free-running rolling-shutter colour sensor, with realistic latency, tone curve and noise."""

import math
import time
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from hw.camera import Exposure
from hw.colour import Image, apply_tone_curve, invert_tone_curve
from hw.errors import CameraError
from hw.sensor_modes import SensorMode
from hw.sim.boards import Board
from hw.sim.scene import Scene

NOMINAL_EXPOSURE = Exposure(5000, 1.6)  # At this exposure, the scene's grey levels are reproduced unchanged.
_SHARPEST_FOCUS_MM = 320
_BLUR_PX_PER_DIOPTRE = 0.5  # A Gaussian sigma, calculated from the standard lens's aperture of 2.6 mm.
_MIN_BLUR_PX = 0.3  # A smaller sigma changes no 8-bit pixel noticeably.
_TIMEOUT_SECONDS = 1.0
_NOISE_SIGMA = 1.0  # Assumed, at a gain of 1. Scales with the square root of the gain, like shot noise.
_NOISE_POOL_PADDING = 1 << 16
# Assumed: relative B, G and R intensities of skin under the blue LEDs, the white LEDs and other light.
_BLUE_TINT, _WHITE_TINT, _NEUTRAL_TINT = (1.0, 0.25, 0.03), (0.45, 1.0, 0.8), (1.0, 1.0, 1.0)


@dataclass(frozen=True)
class CameraSetup:
    """The simulated camera's settings, and the board that processes its frames."""

    exposure: Exposure
    focus_mm: int
    mode: SensorMode
    board: Board


class SimulatedSensor:
    """Renders `scene` under the lighting read from the LED pins, not the lighting that the caller requested.

    `led_pins` has the pin of each fitted light, by its name in `LED_NAMES`.
    """

    has_focus_motor = True

    def __init__(self, scene: Scene, led_pins: Mapping[str, Any], setup: CameraSetup, speed: float) -> None:
        self.exposure, self._focus_mm, self._mode = setup.exposure, setup.focus_mm, setup.mode
        # From the start of a frame's readout until `read` returns it.
        self._latency_seconds = (
            setup.mode.readout_seconds + setup.board.compute_processing_seconds(setup.mode.size_px)
        ) / speed
        self._scene, self._speed = scene, speed
        self._led_pins = led_pins
        self._rng = np.random.default_rng()
        self._noise_pool = np.empty((2, 0), np.uint8)
        self._last_frame: Image | None = None
        self._colour_cache: tuple[Image, Image, Image] | None = None
        self._readout_time = 0.0

    def open(self) -> None:
        """Clear the "hang" and "freeze" faults, as restarting a real camera usually does."""
        self._check_connected()
        self._scene.faults -= {"hang", "freeze"}
        self._noise_pool = self._noise_pool[:, :0]  # The gain may have changed.

    def set_focus(self, focus_mm: int) -> None:
        self._focus_mm = focus_mm

    def close(self) -> None:
        self._last_frame = None

    def read(self, after_ns: int, on_exposed: Callable[[], None] | None = None) -> Image:
        self._check_connected()
        if "hang" in self._scene.faults:
            time.sleep(_TIMEOUT_SECONDS / self._speed)
            raise CameraError("the camera sent no frame: check its cable")
        readout_time = self._schedule_next_readout(after_ns / 1e9)
        self._sleep_until(readout_time)
        if self._last_frame is None or "freeze" not in self._scene.faults:
            self._last_frame = self._render_frame(
                readout_time, {name for name, pin in self._led_pins.items() if pin.state}
            )
        if on_exposed:
            self._sleep_until(readout_time + self._scaled_period_seconds)
            on_exposed()
        self._sleep_until(readout_time + self._latency_seconds)
        return self._last_frame

    @property
    def frame_period_seconds(self) -> float:
        return self._mode.compute_frame_period_us(self.exposure.microseconds) / 1e6

    @property
    def _scaled_period_seconds(self) -> float:
        return self.frame_period_seconds / self._speed

    def _check_connected(self) -> None:
        if "unplug" in self._scene.faults:
            raise CameraError("no camera found: check its cable")

    def _schedule_next_readout(self, min_exposure_start: float) -> float:
        """Return the readout start time of the first unread frame exposed after `min_exposure_start`."""
        earliest_readout = max(
            min_exposure_start + self.exposure.microseconds / 1e6 / self._speed,
            time.monotonic() - self._latency_seconds,
        )
        frame_count = max(math.ceil((earliest_readout - self._readout_time) / self._scaled_period_seconds), 1)
        self._readout_time += frame_count * self._scaled_period_seconds
        return self._readout_time

    @staticmethod
    def _sleep_until(deadline: float) -> None:
        if (remaining_seconds := deadline - time.monotonic()) > 0:
            time.sleep(remaining_seconds)

    def _render_frame(self, timestamp: float, lit_leds: Set[str]) -> Image:
        """Return `Scene.render_frame` of `lit_leds` and `timestamp` as noisy BGR.

        The noise is a random slice of a precomputed pool, because generating new noise takes 15 ms.
        """
        exposure_ratio = (
            self.exposure.microseconds
            * self.exposure.gain
            / (NOMINAL_EXPOSURE.microseconds * NOMINAL_EXPOSURE.gain)
        )
        palette = _build_palette(
            _BLUE_TINT
            if "blue" in lit_leds
            else _WHITE_TINT
            if lit_leds & {"white", "side"}
            else _NEUTRAL_TINT,
            exposure_ratio,
        )
        colour_frame = self._colourise(
            self._apply_defocus(self._scene.render_frame(lit_leds, timestamp)), palette
        )
        if self._noise_pool.shape[1] < colour_frame.size + _NOISE_POOL_PADDING:
            samples = self._rng.standard_normal(colour_frame.size + _NOISE_POOL_PADDING, np.float32)
            self._noise_pool = (
                np.rint(np.stack([samples, -samples]) * _NOISE_SIGMA * math.sqrt(self.exposure.gain))
                .clip(0)
                .astype(np.uint8)
            )
        offset = self._rng.integers(_NOISE_POOL_PADDING)
        positive_noise, negative_noise = (
            pool[offset : offset + colour_frame.size].reshape(colour_frame.shape) for pool in self._noise_pool
        )
        noisy_frame = cv2.add(colour_frame, positive_noise)
        return np.asarray(cv2.subtract(noisy_frame, negative_noise, dst=noisy_frame), np.uint8)

    def _colourise(self, grey_frame: Image, palette: Image) -> Image:
        """Apply `palette` to `grey_frame`. The last result is cached, as an idle box repeats one frame."""
        if self._colour_cache:
            cached_grey, cached_palette, colour_frame = self._colour_cache
            if palette is cached_palette and np.array_equal(grey_frame, cached_grey):
                return colour_frame
        colour_frame = np.asarray(cv2.applyColorMap(grey_frame, palette), np.uint8)
        self._colour_cache = grey_frame, palette, colour_frame
        return colour_frame

    def _apply_defocus(self, frame: Image) -> Image:
        sigma_px = _BLUR_PX_PER_DIOPTRE * abs(1000 / self._focus_mm - 1000 / _SHARPEST_FOCUS_MM)
        if sigma_px < _MIN_BLUR_PX:
            return frame
        return np.asarray(cv2.GaussianBlur(frame, (0, 0), sigma_px), np.uint8)


@lru_cache(maxsize=16)
def _build_palette(tint: tuple[float, float, float], exposure_ratio: float) -> Image:
    """Return a (256, 1, 3) lookup table from the scene's grey level at nominal exposure to a BGR colour.

    `tint` is the gain of each channel, and `exposure_ratio` is the exposure divided by the nominal exposure.
    The grey level is the mean of the three channels for `_WHITE_TINT`, and the blue channel otherwise.
    """
    intensities = invert_tone_curve(np.arange(256.0))
    if tint is _WHITE_TINT:
        sample_intensities = np.linspace(0, 1 / min(tint), 2048)
        intensities = np.interp(
            np.arange(256),
            apply_tone_curve(np.outer(sample_intensities, tint)).mean(axis=1),
            sample_intensities,
        )
    return np.asarray(
        np.rint(apply_tone_curve(np.outer(intensities * exposure_ratio, tint))), np.uint8
    ).reshape(256, 1, 3)

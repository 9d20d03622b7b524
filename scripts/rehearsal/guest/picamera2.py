"""A fake picamera2 module. Each frame is the selected scene, lit according to the LEDs' GPIO levels."""

import itertools
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

_GPIO_DIRECTORY = Path("/run/rehearsal/lines")
_SCENE_LINK, _EMPTY_SCENE = Path("/run/rehearsal/scene"), Path("/srv/scenes/empty")
_LED_PINS = (27, 22, 16, 12)  # The blue LEDs, the two white banks and the infrared LEDs.
_NOMINAL_MICROSECONDS = 8000
_MODEL = "imx708_wide_noir"


@lru_cache(maxsize=16)
def _iter_frames(scene: Path, led_state: str, exposure_ratio: float) -> Iterator[Any]:
    """Return an endless cycle of two frames of `scene` that differ only in their noise.

    `led_state` has one binary digit each for `_LED_PINS`, and `exposure_ratio` scales the linear intensity.
    Generating new noise for every frame would be too slow.
    """
    lookup_table = (np.arange(256) * exposure_ratio ** (1 / 2.2)).clip(0, 254).astype(np.uint8)
    image = cv2.LUT(np.load(scene / f"{led_state}.npy"), lookup_table)
    noise = np.frombuffer(os.urandom(image.size), np.uint8).reshape(image.shape) & 1
    zeros = np.zeros_like(image)
    grey_frames = (image + noise, image + (noise ^ 1))
    return itertools.cycle(
        [
            cv2.merge([grey, zeros, zeros] if led_state == "1000" else [grey, grey, grey])
            for grey in grey_frames
        ]
    )


@dataclass(frozen=True)
class _Request:
    scene: Path
    led_state: str
    metadata: dict[str, Any]

    def get_metadata(self) -> dict[str, Any]:
        return self.metadata

    def make_array(self, name: str) -> Any:
        exposure_ratio = self.metadata["ExposureTime"] * self.metadata["AnalogueGain"] / _NOMINAL_MICROSECONDS
        return next(_iter_frames(self.scene, self.led_state, exposure_ratio)).copy()

    def release(self) -> None:
        pass


class Picamera2:
    """A fake Camera Module 3 Wide NoIR with no focus motor. It has only the methods that handgate uses."""

    sensor_resolution = (4608, 2592)

    def __init__(self, tuning: dict[str, Any] | None = None) -> None:
        self.camera_properties = {"Model": _MODEL}
        self.camera_controls = {
            "ExposureTime": (26, 220_000, 20_000),
            "AnalogueGain": (1.0, 16.0, 1.0),
            # Slower than the real camera's 8,325, because the guest is emulated.
            "FrameDurationLimits": (17_849, 220_000_000, 33_333),
            "ColourGains": (0.0, 32.0, None),
        }
        self._controls: dict[str, Any] = {}
        self._frame_index = 0

    @staticmethod
    def global_camera_info() -> list[dict[str, Any]]:
        return [{"Model": _MODEL, "Num": 0}]

    @staticmethod
    def load_tuning_file(name: str) -> dict[str, Any]:
        return {"version": 2.0, "algorithms": []}

    def create_video_configuration(self, **streams: Any) -> dict[str, Any]:
        return streams

    def configure(self, configuration: dict[str, Any]) -> None:
        if tuple(configuration["main"]["size"]) != (768, 576):
            raise RuntimeError(f"the scenes are 768x576, but size={configuration['main']['size']}")

    def set_controls(self, controls: dict[str, Any]) -> None:
        self._controls |= controls

    def start(self) -> None:
        self._period_ns = 1000 * self._controls["FrameDurationLimits"][0]

    def capture_request(self, flush: int, wait: float | bool) -> _Request:
        """Return the first frame whose exposure starts after `flush` (ns), lit by the current LED levels.

        If `wait` is truthy, block until the frame's readout has ended.
        """
        exposure_end_ns = flush + 1000 * self._controls["ExposureTime"]
        self._frame_index = max(-(-exposure_end_ns // self._period_ns), self._frame_index + 1)
        timing = {
            "SensorTimestamp": self._frame_index * self._period_ns,
            "FrameDuration": self._period_ns // 1000,
        }
        led_state = "".join(
            (_GPIO_DIRECTORY / f"sim_gpio{pin}/value").read_text().strip() for pin in _LED_PINS
        )
        try:
            scene = _SCENE_LINK.readlink()
        except FileNotFoundError:
            scene = _EMPTY_SCENE
        request = _Request(scene, led_state, self._controls | timing)
        return self.wait(request, wait) if wait else request

    def wait(self, job: _Request, timeout: float) -> _Request:
        time.sleep(max(job.metadata["SensorTimestamp"] + self._period_ns - time.monotonic_ns(), 0) / 1e9)
        return job

    def cancel_all_and_flush(self) -> None:
        pass

    def close(self) -> None:
        pass

"""The real picamera2 package on a fake sensor.

picamera2's configuration, control validation, job queue, flushing and timeouts run unmodified. Only opening,
starting and stopping the device are mocked, with their real signatures. The mocks use private attributes, so
scripts/venv pins the picamera2 version.
"""

import json
import os
import sys
import threading
import time
from functools import cache
from types import SimpleNamespace
from unittest.mock import MagicMock, create_autospec

import numpy as np
import pytest

_PI_ONLY_MODULES = "libcamera kms prctl pidng pidng.core pidng.camdefs videodev2 piexif"
MONO_CONTROLS = {
    "ExposureTime": (20, 66666),
    "AnalogueGain": (1.12, 16.0),
    "FrameDurationLimits": (8333, 1_000_000),
    "NoiseReductionMode": (0, 4),
    "Sharpness": (0.0, 16.0),
}
COLOUR_CONTROLS = MONO_CONTROLS | {
    "AwbEnable": (False, True),
    "ColourGains": (0, 32),
    "AfMode": (0, 2),
    "LensPosition": (0, 15),
    "ScalerCrop": ((0, 0, 64, 64), (0, 0, 4608, 2592)),
}
TUNING = {  # The format of libcamera's tuning files.
    "version": 2.0,
    "target": "pisp",
    "algorithms": [
        {"rpi.alsc": {"n_iter": 100, "luminance_strength": 0.8}},
        {"rpi.contrast": {"ce_enable": 1, "gamma_curve": [0, 0, 65535, 65535]}},
        {"rpi.ccm": {"ccms": [{"ct": 2964, "ccm": [1.7, -0.4, -0.3, -0.3, 1.6, -0.3, 0.1, -1.1, 2.0]}]}},
        {"rpi.sharpen": {"strength": 1.0}},
        {"rpi.af": {"map": [0.0, 445, 15.0, 925]}},
    ],
}
_LAG_FRAMES = 2  # The delay between a frame's exposure and its delivery.


@cache
def _import_picamera2():
    sys.modules.update({name: MagicMock() for name in _PI_ONLY_MODULES.split()})
    libcamera = sys.modules["libcamera"]
    libcamera._libcamera.Transform = libcamera._libcamera.ColorSpace = object  # isinstance needs a class.
    try:
        package = pytest.importorskip("picamera2")
        del sys.modules["picamera2"]
        return package, libcamera
    finally:
        for name in _PI_ONLY_MODULES.split():
            del sys.modules[name]


class FakeCameraStack:
    """A fake camera that delivers a frame of the colour `scene()` every 2 ms, `_LAG_FRAMES` frames late."""

    def __init__(self, monkeypatch):
        package, self._libcamera = _import_picamera2()
        self.scene = lambda: (0, 0, 0)  # blue, green, red
        self.available_controls, self.cameras = COLOUR_CONTROLS, [{"Num": 0}]
        self.is_stalled = self.is_busy = False
        self.bad_exposure_count = 0
        self.started_cameras, self.requests = [], []
        self.tunings = {
            "imx708.json": json.dumps(TUNING),
            "imx708_mono.json": json.dumps(TUNING | {"target": "mono"}),
        }
        self.properties = {"Model": "imx708"}
        camera_class = package.Picamera2
        self._manager_holder = camera_class._cm
        # setattr raises if picamera2 renames `_cms`, so this also checks the private name.
        monkeypatch.setattr(self._manager_holder, "_cms", None)
        for name in ("__init__", "configure", "start", "close"):
            mock_method = create_autospec(
                getattr(camera_class, name), side_effect=getattr(self, f"_{name.strip('_')}")
            )
            monkeypatch.setattr(camera_class, name, mock_method)
        monkeypatch.setattr(camera_class, "global_camera_info", staticmethod(self._get_camera_info))
        monkeypatch.setattr(camera_class, "load_tuning_file", staticmethod(self._load_tuning))
        monkeypatch.setattr(camera_class, "camera_properties", self.properties)
        monkeypatch.setattr(camera_class, "camera_controls", property(lambda camera: self.available_controls))
        monkeypatch.setitem(sys.modules, "picamera2", package)

    def _get_manager(self, tuning=None):
        """Return the fake camera manager. As in libcamera, `tuning` and the camera list are read once."""
        if not self._manager_holder._cms:
            self._manager_holder._cms = SimpleNamespace(tuning=tuning or "default", cameras=self.cameras)
        return self._manager_holder._cms

    def _get_camera_info(self):
        return self._get_manager().cameras

    def _load_tuning(self, name):
        if name not in self.tunings:
            raise RuntimeError("Tuning file not found")
        return json.loads(self.tunings[name])

    def _init(self, camera, tuning=None):
        camera._preview, camera.is_open = None, False
        camera.tuning = self._get_manager(tuning).tuning
        if self.is_busy or not self._get_camera_info():
            read_fd, camera.notifyme_w = os.pipe()
            os.close(read_fd)
            raise RuntimeError("Camera __init__ sequence did not complete.")
        camera._reset_flags()
        camera._requestslock, camera._requests, camera._max_queue_len = threading.Lock(), [], 0
        camera._run_process_requests = lambda: None
        camera._is_rpi_camera = lambda: True
        camera.camera, camera.camera_ctrl_info = MagicMock(), self.available_controls
        camera.sensor_resolution, camera.sensor_format = (4608, 2592), "SRGGB10_CSI2P"
        camera.acquired = True

    def _configure(self, camera, config):
        camera.check_camera_config(config)
        camera.camera_config = config
        camera.set_controls(config["controls"])

    def _start(self, camera):
        self.started_cameras.append(camera)
        camera.started_with, camera.started = camera.controls.make_dict(), True
        camera.streaming = threading.Thread(target=self._stream_frames, args=[camera], daemon=True)
        camera.streaming.start()

    def _close(self, camera):
        if vars(camera).pop("acquired", False):
            self._manager_holder._cms = None
        if getattr(camera, "started", False):
            assert not camera._job_list, "closed with a queued job: the real stop() would block forever"
            camera.started = False
            camera.streaming.join()

    def _stream_frames(self, camera):
        pending_frames = []
        while camera.started:
            start_ns, before = time.monotonic_ns(), self.scene()
            time.sleep(0.002)  # The exposure time.
            after, end_ns = self.scene(), time.monotonic_ns()
            pending_frames.append((start_ns, end_ns, np.mean([before, after], axis=0)))
            if len(pending_frames) > _LAG_FRAMES:
                frame = pending_frames.pop(0)
                if not self.is_stalled:
                    camera._requests.append(self._build_request(camera, *frame))
                    camera.process_requests(SimpleNamespace(render_request=lambda request: None))

    def _build_request(self, camera, start_ns, end_ns, colour):
        exposure = camera.started_with["ExposureTime"] * (3 if self.bad_exposure_count else 1)
        colour = (255, 255, 255) if self.bad_exposure_count else colour
        self.bad_exposure_count = max(self.bad_exposure_count - 1, 0)
        metadata = {
            "SensorTimestamp": start_ns + 1000 * exposure,
            "ExposureTime": exposure,
            "FrameDuration": max((end_ns - start_ns) // 1000 + 1 - exposure, 2000),
            "AnalogueGain": camera.started_with["AnalogueGain"],
        }
        status = self._libcamera.FrameMetadata.Status.Success
        self.requests.append(_FakeRequest(metadata, colour, camera.camera_config["main"]["size"], status))
        return self.requests[-1]


class _FakeRequest:
    configure_count = None

    def __init__(self, metadata, colour, size, status):
        self.request = SimpleNamespace(buffers={0: SimpleNamespace(metadata=SimpleNamespace(status=status))})
        self.reference_count = 1
        self.get_metadata = lambda: metadata
        self.make_array = lambda name: {"main": np.full((*size[::-1], 3), colour, np.uint8)}[name]

    def acquire(self):
        self.reference_count += 1

    def release(self):
        self.reference_count -= 1

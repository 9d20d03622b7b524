"""Import of picamera2 and acquisition of the camera, in the order that picamera2 and libcamera require."""

import json
import logging
import os
from pathlib import Path
from typing import Any

import yaml

from hw.errors import CameraError
from hw.pi.tuning import disable_adaptive_tuning

FILESYSTEM_ROOT = Path("/")

_log = logging.getLogger(__name__)


def acquire_camera(tuning: dict[str, Any] | None = None) -> Any:
    """Return an open `Picamera2` that uses `tuning`, or raise CameraError.

    Call this function before any other use of picamera2. libcamera reads the tuning only when its camera
    manager starts. Even listing the cameras starts the manager, and picamera2 stops the manager only when a
    camera is closed.
    """
    camera_class = _import_picamera2()
    # A failed `__init__` leaks a pipe, so retries would exhaust file descriptors. Calling `__new__`
    # separately provides the instance whose pipe must be closed.
    camera = camera_class.__new__(camera_class)
    try:
        camera.__init__(tuning=tuning)
    except (RuntimeError, IndexError) as error:  # IndexError: an older picamera2 that finds no camera
        os.close(camera.notifyme_w)
        if not camera_class.global_camera_info():
            camera_class._cm._cms = None  # Stop the manager, which never probes a device a second time.
            raise CameraError("no camera found: check its cable, with the power off") from error
        raise CameraError("cannot open the camera: is another program using it?") from error
    return camera


def find_tuning() -> dict[str, Any] | None:
    """Return the camera's default tuning with adaptive processing disabled, or None if it is unreadable.

    Opens the camera briefly to determine which tuning file libcamera would select.
    """
    camera = acquire_camera()
    try:
        is_monochrome = "ColourGains" not in camera.camera_controls
        file_name = f"{camera.camera_properties['Model']}{'_mono' * is_monochrome}.json"
        try:
            return disable_adaptive_tuning(_load_tuning(camera, file_name))
        except (RuntimeError, yaml.YAMLError, KeyError) as error:
            _log.warning(
                "%s cannot be read (%r), so the camera's adaptive processing stays on", file_name, error
            )
            return None
    finally:
        camera.close()


def _load_tuning(camera: Any, file_name: str) -> Any:
    """Load the tuning file `file_name` through `camera` as JSON, or as YAML if it is not valid JSON.

    libcamera parses tuning files as YAML, so some of its files have trailing commas.
    """
    try:
        return camera.load_tuning_file(file_name)
    except json.JSONDecodeError as error:
        return yaml.safe_load(error.doc)


def _import_picamera2() -> Any:
    if _is_pi_5_isp_unavailable():
        raise CameraError(
            "the Pi 5's image processor is not available yet, or this user is not in the video group"
        )
    os.environ.setdefault("LIBCAMERA_LOG_LEVELS", "*:WARN")  # The default level logs every failed open.
    try:
        from picamera2 import Picamera2
    except (ImportError, ValueError) as error:  # ValueError: built for another numpy
        raise CameraError(f"cannot import picamera2 ({error}): run scripts/install") from error
    return Picamera2


def _is_pi_5_isp_unavailable() -> bool:
    """Return whether this is a Pi 5 whose image processor is missing or has an inaccessible video device.

    picamera2 probes for the image processor once, on import. If the processor is missing, or an earlier video
    device cannot be opened, picamera2 permanently assumes a Pi 4 and never finds the camera.
    """
    compatible_path = FILESYSTEM_ROOT / "proc/device-tree/compatible"
    if not compatible_path.exists() or b"bcm2712" not in compatible_path.read_bytes():
        return False
    devices = list(FILESYSTEM_ROOT.glob("sys/class/video4linux/video*"))
    return not (
        any((device / "name").read_text().startswith("pispbe") for device in devices)
        and all(os.access(FILESYSTEM_ROOT / "dev" / device.name, os.R_OK | os.W_OK) for device in devices)
    )

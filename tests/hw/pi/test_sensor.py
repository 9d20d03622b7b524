import json
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from hw.camera import Camera, Exposure
from hw.errors import CameraError
from hw.lights import Lights
from hw.pi.sensor import PiSensor
from hw.pi.tuning import disable_adaptive_tuning
from hw.sim.pins import create_mock_pin_factory
from hw.wiring import Output
from tests.support.picamera2 import MONO_CONTROLS, TUNING, FakeCameraStack

BLUE_PIN, WHITE_PIN = 27, 22


@pytest.fixture
def camera_mock(monkeypatch):
    return FakeCameraStack(monkeypatch)


@pytest.fixture
def camera(camera_mock):
    pin_factory = create_mock_pin_factory()
    lights = Lights(pin_factory, Output(BLUE_PIN), Output(WHITE_PIN), None, speed=100)
    blue_pin, white_pin = pin_factory.pin(BLUE_PIN), pin_factory.pin(WHITE_PIN)
    camera_mock.scene = lambda: (
        (200, 10, 0) if blue_pin.state else (60, 110, 190) if white_pin.state else (2, 2, 2)
    )
    camera = Camera(PiSensor((640, 480), Exposure(8000, 1.0), 250, fast_mode=True), lights)
    yield camera
    camera.close()


def test_consecutive_frames_have_no_lighting_crosstalk(camera):
    frames = [camera.capture_frame(lighting) for lighting in ["blue", "white", "dark"] * 4]
    assert [frame.mean() for frame in frames] == [200, 120, 2] * 4
    assert frames[0].shape == (480, 640)


@pytest.mark.parametrize("early_ms", [0, 15], ids=["on time", "early"])
def test_early_lighting_switch_has_no_crosstalk_when_frame_is_late(camera, monkeypatch, early_ms):
    monkeypatch.setattr("hw.pi.sensor._JITTER_NS", (5 - early_ms) * 1_000_000)
    lightings = ["blue", "white", "dark"] * 4
    frames = [
        camera.capture_frame(lighting, next_lighting)
        for lighting, next_lighting in zip(lightings, [*lightings[1:], None], strict=True)
    ]
    assert [frame.mean() for frame in frames] == [200, 120, 2] * 4


def test_adaptive_tuning_is_disabled_on_every_open(camera_mock, camera):
    camera_mock.is_busy = True
    with pytest.raises(CameraError):
        camera.capture_frame("white")
    camera_mock.is_busy = False
    for _ in range(2):
        camera.capture_frame("white")
        instance = camera_mock.started_cameras[-1]
        find_algorithm = partial(instance.find_tuning_algo, instance.tuning)
        assert find_algorithm("rpi.alsc") == {"n_iter": 0, "luminance_strength": 0.8}
        assert find_algorithm("rpi.contrast")["ce_enable"] == 0
        assert find_algorithm("rpi.sharpen")["strength"] == 0
        assert find_algorithm("rpi.contrast")["gamma_curve"][:4] == [0, 0, 1024, 5033]
        assert [entry["ccm"] for entry in find_algorithm("rpi.ccm")["ccms"]] == [[1, 0, 0, 0, 1, 0, 0, 0, 1]]
        assert find_algorithm("rpi.af")["map"]
        camera.close()


def test_tuning_file_with_trailing_commas_is_loaded(camera_mock, camera):
    camera_mock.tunings["imx708.json"] = json.dumps(TUNING).replace("}", ",}")
    camera.capture_frame("white")
    assert camera_mock.started_cameras[0].tuning == disable_adaptive_tuning(TUNING)


def test_unreadable_tuning_logs_warning_and_camera_works(camera_mock, camera, caplog):
    camera_mock.tunings = {}
    assert camera.capture_frame("white").mean() == 120
    assert "imx708.json" in caplog.text


@pytest.mark.parametrize(
    ("min_period_us", "exposure_us", "expected_us"), [(24_000, 8000, 24_000), (8333, 30_000, 31_000)]
)
def test_frame_period_respects_sensor_minimum_and_exposure(
    camera_mock, camera, min_period_us, exposure_us, expected_us
):
    camera_mock.available_controls = camera_mock.available_controls | {
        "FrameDurationLimits": (min_period_us, 1_000_000)
    }
    camera.set_exposure(Exposure(exposure_us, 2.0))
    camera.capture_frame("white")
    assert camera_mock.started_cameras[0].started_with["FrameDurationLimits"] == (expected_us, expected_us)


def test_picamera2_is_not_imported_before_pi_5_isp_exists(camera, monkeypatch, tmp_path):
    def write_file(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    monkeypatch.setattr("hw.pi.camera_loader.FILESYSTEM_ROOT", tmp_path)
    for name, text in [
        ("proc/device-tree/compatible", "raspberrypi,5-model-b\0brcm,bcm2712\0"),
        ("sys/class/video4linux/video20/name", "pispbe-input\n"),
    ]:
        write_file(name, text)
        with monkeypatch.context() as patch, pytest.raises(CameraError, match="image processor"):
            patch.setitem(sys.modules, "picamera2", None)
            camera.capture_frame("white")
    write_file("dev/video20", "")
    assert camera.capture_frame("white").mean() == 120


def test_dark_frame_uses_brightest_channel(camera_mock, camera):
    camera_mock.scene = lambda: (180, 0, 0)
    assert camera.capture_frame("dark").mean() == 180


def test_automatic_controls_are_locked_before_start(camera_mock, camera):
    camera.capture_frame("white")
    assert camera_mock.started_cameras[0].started_with == {
        "ExposureTime": 8000,
        "AnalogueGain": 1.12,
        "FrameDurationLimits": (17857, 17857),
        "AwbEnable": False,
        "ColourGains": (1.0, 1.0),
        "NoiseReductionMode": 0,
        "Sharpness": 0.0,
        "AfMode": 0,
        "LensPosition": 4.0,
    }
    config = camera_mock.started_cameras[0].camera_config
    assert (config["main"]["format"], config["raw"], config["queue"]) == ("RGB888", None, False)


@pytest.mark.parametrize(
    ("model", "fast_mode", "expected"),
    [
        ("imx708_wide_noir", True, ((1536, 864), 8333, (1301, 544, 2005, 1504))),
        ("imx708_wide_noir", False, ((2304, 1296), 17857, None)),
        ("imx708", True, ((2304, 1296), 17857, None)),
        ("imx708_noir", True, ((2304, 1296), 17857, None)),
    ],
)
def test_only_wide_lens_in_fast_mode_is_cropped(camera_mock, model, fast_mode, expected):
    camera_mock.properties["Model"] = model
    with closing(PiSensor((768, 576), Exposure(5000, 1.6), 320, fast_mode)) as sensor:
        sensor.open()
    (instance,) = camera_mock.started_cameras
    sensor_size, controls = instance.camera_config["sensor"]["output_size"], instance.started_with
    assert (sensor_size, controls["FrameDurationLimits"][0], controls.get("ScalerCrop")) == expected


def test_focus_changes_without_restart_and_survives_one(camera_mock, camera):
    camera.capture_frame("white")
    assert camera.has_focus_motor
    camera.set_focus(500)
    (instance,) = camera_mock.started_cameras
    assert instance.controls.make_dict()["LensPosition"] == 2
    camera.request_restart()
    camera.capture_frame("white")
    assert camera_mock.started_cameras[1].started_with["LensPosition"] == 2


def test_mono_sensor_receives_only_supported_controls(camera_mock, camera):
    camera_mock.available_controls = MONO_CONTROLS
    assert camera.capture_frame("white").mean() == 120
    assert camera_mock.started_cameras[0].started_with.keys() == MONO_CONTROLS.keys()
    assert camera_mock.started_cameras[0].tuning["target"] == "mono"
    assert not camera.has_focus_motor


def test_frames_with_wrong_exposure_are_skipped(camera_mock, camera):
    camera.capture_frame("white")
    camera_mock.bad_exposure_count = 8
    assert camera.capture_frame("white").mean() == 120


def test_persistent_exposure_mismatch_raises(camera_mock, camera, monkeypatch):
    camera.capture_frame("white")
    monkeypatch.setattr("hw.pi.sensor.TIMEOUT_SECONDS", 0.4)
    camera_mock.bad_exposure_count = 10**6
    with pytest.raises(CameraError, match="24000 microseconds"):
        camera.capture_frame("dark")


def test_exposure_change_restarts_camera(camera_mock, camera):
    camera.capture_frame("white")
    camera.set_exposure(Exposure(3000, 2.0))
    camera.capture_frame("white")
    assert [instance.started_with["ExposureTime"] for instance in camera_mock.started_cameras] == [8000, 3000]


def test_all_request_buffers_are_released(camera_mock, camera):
    camera_mock.bad_exposure_count = 3
    for lighting in ("blue", "white", "dark"):
        camera.capture_frame(lighting)
    camera.close()
    assert {request.reference_count for request in camera_mock.requests} == {0}


def test_stalled_camera_times_out_with_lights_off_and_is_reopened(camera_mock, camera, monkeypatch):
    camera.capture_frame("white")
    camera_mock.is_stalled = True
    with monkeypatch.context() as patch, pytest.raises(CameraError, match="no frame"):
        patch.setattr("hw.pi.sensor.TIMEOUT_SECONDS", 0.05)
        camera.capture_frame("blue")
    assert camera_mock.scene() == (2, 2, 2)
    camera_mock.is_stalled = False
    assert camera.capture_frame("blue").mean() == 200
    assert [instance.started for instance in camera_mock.started_cameras] == [False, True]


def test_camera_is_detected_after_late_driver_load(camera_mock, camera):
    cameras, camera_mock.cameras = camera_mock.cameras, []
    with pytest.raises(CameraError, match="no camera found"):
        camera.capture_frame("white")
    camera_mock.cameras = cameras
    assert camera.capture_frame("white").mean() == 120


@pytest.mark.skipif(sys.platform != "linux", reason="counts open files in /proc")
def test_busy_camera_retries_leak_no_file_descriptors(camera_mock, camera):
    camera_mock.is_busy = True
    initial_fd_count = len(list(Path("/proc/self/fd").iterdir()))
    for _ in range(20):
        with pytest.raises(CameraError, match="another program"):
            camera.capture_frame("white")
    assert len(list(Path("/proc/self/fd").iterdir())) <= initial_fd_count


def test_missing_picamera2_error_mentions_install_script(camera, monkeypatch):
    monkeypatch.setitem(sys.modules, "picamera2", None)
    with pytest.raises(CameraError, match="scripts/install"):
        camera.capture_frame("white")

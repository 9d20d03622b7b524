import pytest

from edge.domain.settings.box import BoxSettings
from edge.errors import CaptureError
from edge.site import Site
from edge.site.box import open_box
from edge.tools.commissioning.box_access import insert_simulated_hand
from edge.tools.commissioning.focus import find_focus
from edge.tools.commissioning.setup import calibrate_camera


def run_setup(path):
    """Run `setup` on a new simulated site, and return the saved `focus_mm` and the failed checks' names."""
    with Site.create(path, simulated=True) as site:
        _, check_results = calibrate_camera(site, "test", 60, print)
    with Site(path) as site:
        return site.config.box.camera.focus_mm, [
            result.component for result in check_results if not result.ok
        ]


@pytest.mark.parametrize("sharpest_focus_mm", [110, 1000])
def test_setup_saves_focus_of_miscalibrated_lens(tmp_path, monkeypatch, sharpest_focus_mm):
    monkeypatch.setattr("hw.sim.sensor._SHARPEST_FOCUS_MM", sharpest_focus_mm)
    focus_mm, failures = run_setup(tmp_path)
    assert (1000 / focus_mm, failures) == (pytest.approx(1000 / sharpest_focus_mm, abs=1.1), [])


def test_setup_reports_blur_of_lens_without_motor(tmp_path, monkeypatch):
    monkeypatch.setattr("hw.sim.sensor._SHARPEST_FOCUS_MM", 110)
    monkeypatch.setattr("hw.sim.sensor.SimulatedSensor.has_focus_motor", False)
    focus_mm, failures = run_setup(tmp_path)
    assert (focus_mm, "focus" in failures) == (320, True)


def test_sweep_fails_if_hand_leaves_before_sharpest_position(monkeypatch):
    with open_box(BoxSettings(simulated=True), speed=100) as box:
        insert_simulated_hand(box)
        original_set_focus = box.camera.set_focus

        def set_focus_and_remove_hand(focus_mm):
            if focus_mm == 500:
                box.sim.remove_hand()
            original_set_focus(focus_mm)

        monkeypatch.setattr(box.camera, "set_focus", set_focus_and_remove_hand)
        with pytest.raises(CaptureError, match="hand left"):
            find_focus(box.camera, timeout=0)

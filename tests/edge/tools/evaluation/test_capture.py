import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from edge.cli.app import build_app
from edge.errors import HandgateError
from edge.formats.images import read_capture
from edge.site import Site
from edge.tools.evaluation.collection import resolve_person_directory, save_captures
from edge.tools.evaluation.datasets import read_dataset
from models.capture import Capture
from models.enrolment import build_enrolment_probe
from tests.support.daemon import FAST_SETTINGS, get_frames, run_daemon
from tests.support.polling import wait_until


@pytest.fixture
def site(tmp_path):
    with Site.create(tmp_path / "site", simulated=True, settings=FAST_SETTINGS) as site:
        yield site


def run_capture(site, name, output_directory, *extra_arguments, consent="Form 1"):
    options = ["--into", output_directory, "--consent", consent, *extra_arguments]
    arguments = ["--data", site.path, "capture", name, *options]
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)


def test_capture_writes_dataset_with_consent(site, tmp_path):
    output_directory = tmp_path / "hands"
    with run_daemon(site) as harness, ThreadPoolExecutor(1) as executor:
        for name, hand_id in (("Hand A", 1), ("李雷", 2), ("hand a", 1)):
            future = executor.submit(run_capture, site, name, output_directory, "--count", 1)
            wait_until(lambda: harness.get_status()["box_in_use"])
            harness.send_frames(get_frames(hand_id, infrared=True), stay_seconds=3)
            assert future.result().exit_code == 0
        assert harness.list_events("granted", "denied") == []
        assert [row.details for row in harness.list_events("images_kept")] == [{"placements": 1}] * 3

    presentations = read_dataset(output_directory)
    assert [(presentation.hand_name, presentation.sample_number) for presentation in presentations] == [
        ("Hand A/right", 1),
        ("Hand A/right", 2),
        ("李雷/right", 1),
    ]
    probe = build_enrolment_probe(read_capture(**presentations[0].frame_paths))
    assert probe.lights == ["blue", "white"] and probe.vein_sample is not None
    assert json.loads((output_directory / "李雷/right/01_consent.json").read_text())["consent"] == "Form 1"
    assert not any(path.stat().st_mode & 0o077 for path in (output_directory, *output_directory.rglob("*")))


@pytest.mark.parametrize(
    ("consent", "expected_message"), [(" ", "consent is empty"), ("Form 1", "no daemon answers")]
)
def test_capture_writes_nothing_without_consent_or_daemon(site, tmp_path, consent, expected_message):
    with pytest.raises(HandgateError, match=expected_message):
        run_capture(site, "Hand A", tmp_path / "hands", consent=consent)
    assert not (tmp_path / "hands").exists()


@pytest.mark.parametrize("name", ["../up", "a/b", ".hidden", "\x1b[2J", "雷" * 100])
def test_invalid_directory_name_is_rejected(tmp_path, name):
    with pytest.raises(HandgateError, match="not a valid directory name"):
        resolve_person_directory(tmp_path / "hands", name, tmp_path / "site")


def test_output_inside_site_directory_is_rejected(tmp_path):
    with pytest.raises(HandgateError, match="must not contain images"):
        resolve_person_directory(tmp_path / "site/hands", "Hand A", tmp_path / "site")


def test_failed_write_removes_partial_files(tmp_path, monkeypatch):
    def write_until_disk_full(path, content):
        if path.name == "02_white.png":
            raise OSError("No space left on device")
        path.write_bytes(content)

    monkeypatch.setattr("edge.store.files.write", write_until_disk_full)
    with pytest.raises(OSError, match="No space"):
        save_captures(tmp_path / "A", "left", [Capture(**get_frames(1), dark=get_frames(1)["blue"])] * 2, {})
    assert list((tmp_path / "A/left").iterdir()) == []

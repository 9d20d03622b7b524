"""Recognition of real hand images from the CASIA-MS tuning set by a running daemon."""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest

from edge.daemon.capture.presence import PresenceDetector, make_thumbnail
from edge.formats.images import read_image
from edge.operations.enrolment import enrol_captures
from edge.site import Site
from edge.transport.control import client
from models.capture import Capture
from tests.support.daemon import FAST_SETTINGS, run_daemon

TUNING_SET_DIRECTORY = (
    Path(os.environ.get("HAND_DATA", "~/.cache/hand-data")).expanduser() / "casia-ms" / "tune"
)
pytestmark = pytest.mark.skipif(
    not TUNING_SET_DIRECTORY.is_dir(), reason=f"the CASIA-MS tuning set is not in {TUNING_SET_DIRECTORY}"
)


def load_frame_pair(hand_name, sample_number):
    spectrum_names = {"blue": "460", "white": "WHT"}
    return {
        lighting: read_image(
            TUNING_SET_DIRECTORY / f"{hand_name}_{spectrum_name}_0{sample_number}.jpg", lighting
        )
        for lighting, spectrum_name in spectrum_names.items()
    }


@pytest.fixture
def harness(tmp_path):
    with Site.create(tmp_path, simulated=True, settings=FAST_SETTINGS) as site, run_daemon(site) as harness:
        yield harness


def test_every_hand_is_detected_at_half_brightness():
    detector, empty_thumbnail = PresenceDetector(), make_thumbnail(np.full((48, 64), 20, np.uint8))
    files = sorted(TUNING_SET_DIRECTORY.glob("*_WHT_04.jpg"))
    thumbnails = [
        make_thumbnail(cv2.imread(str(file), cv2.IMREAD_REDUCED_GRAYSCALE_4) // 2) for file in files
    ]
    assert [
        (detector.update(empty_thumbnail), detector.update(hand_thumbnail)) for hand_thumbnail in thumbnails
    ] == [(False, True)] * 100


def test_second_session_samples_match_and_impostors_do_not(harness):
    for hand_name in ("001_l", "002_r", "003_l"):
        enrol_captures(
            harness.site,
            "test",
            hand_name,
            [Capture(**load_frame_pair(hand_name, sample_number)) for sample_number in (1, 2, 3)],
            "Research data",
        )
        assert harness.present_hand(load_frame_pair(hand_name, 4)) == "match"
        assert (
            harness.list_events("granted")[-1].person == harness.site.roster.get_person_by_name(hand_name).id
        )
    assert [
        harness.present_hand(load_frame_pair(hand_name, 4)) for hand_name in ("001_r", "004_l", "005_r")
    ] == ["no_match"] * 3


def test_hand_enrolled_at_box_matches_on_white_when_blue_is_blurred(harness):
    with client.acquire_box(harness.site, "test") as box:
        captures = [
            harness.send_frames(load_frame_pair("006_r", sample_number)) or box.wait_for_placement(10)
            for sample_number in (1, 2, 3)
        ]
    enrol_captures(harness.site, "test", "006_r", captures, "Research data")
    probe_frames = load_frame_pair("006_r", 4)
    blurred_frame = cv2.GaussianBlur(probe_frames["blue"], (0, 0), 4)
    assert harness.present_hand(probe_frames | {"blue": blurred_frame}) == "match"
    assert (harness.list_events("granted")[0].spectrum, harness.sim.release_count) == ("white", 1)

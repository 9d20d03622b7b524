import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from edge.console.messages import format_message
from edge.errors import HandgateError
from edge.operations.enrolment import EnrolmentBatch, enrol_captures, guided
from edge.site import Site
from edge.tools.demo_hands import draw_frames
from edge.tools.process import spawn_daemon
from edge.transport.control import client
from models.reasons import Reason
from tests.support.daemon import enrol_drawn_hand, get_frames, run_daemon
from tests.support.hands import get_capture, list_frame_options, write_infrared_images
from tests.support.polling import wait_until
from tests.support.storage import run_cli


def test_guided_enrolment_takes_effect_without_restart(site_path):
    command = [sys.executable, "-m", "edge", "--data", site_path, "enroll", "Hand A", "--consent", "Form"]
    with Site(site_path) as site, spawn_daemon(site):

        def present_hand(person, pose):
            frames = get_frames(person, pose, infrared=True)
            return client.send_request(site, "sim_present", frames, stay_seconds=0.6)

        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            assert "Put one open hand" in process.stderr.readline()
            client.send_request(site, "sim_present", draw_frames(0, 0, "wrapped_print"), stay_seconds=0.6)
            assert format_message(process.stderr.readline()).startswith(f"Refused: {Reason.NO_VEINS.advice}")
            for person, pose, expected_message in (
                (0, 0, "1 of 3"),
                (7, 3, "does not agree"),
                (0, 1, "2 of 3"),
            ):
                present_hand(person, pose)
                assert expected_message in process.stderr.readline()
            present_hand(0, 2)
            assert process.wait(60) == 0
        assert client.get_status(site)["relay_releases"] == 0
        assert site.roster.get_person_by_name("Hand A").hands[0].has_veins
        assert present_hand(0, 3)["type"] == "granted"
        wait_until(lambda: client.get_status(site)["relay_releases"] == 1)


def test_sim_present_reports_vein_check(site_path):
    paths = write_infrared_images(site_path.parent, 0)

    def present_files(*options):
        (row,) = run_cli(site_path, "sim", "present", "--json", *options).rows
        return row["reason"], row["vein_check"]

    with Site(site_path) as site, run_daemon(site):
        enrol_drawn_hand(site, 0, infrared=True)
        assert present_files(*list_frame_options(paths)) == ("match", True)
        assert present_files(*list_frame_options(paths)[:2]) == ("match", False)
        assert present_files(*list_frame_options(paths | {"infrared": paths["white"]})) == ("no_veins", True)


def test_repeated_infrared_refusals_end_with_advice(site_path, monkeypatch):
    capture = replace(get_capture(0), infrared=get_capture(0).white)
    box = SimpleNamespace(wait_for_placement=lambda *_: capture, send_feedback=bool, get_faults=dict)
    monkeypatch.setattr(guided, "acquire_box", lambda *_: nullcontext(box))
    with Site(site_path) as site, pytest.raises(HandgateError, match="handgate doctor") as error_info:
        guided.run_guided_enrolment(EnrolmentBatch(site, "test", "Form"), site, "Hand A", print)
    console_text = format_message(str(error_info.value))
    assert console_text.startswith("10 of 10 tries") and console_text.endswith("infrared light checked.")


def test_rejected_hand_ends_with_failure_signal(site_path, monkeypatch):
    captures, signals = [get_capture(0, pose) for pose in range(3)], []
    box = SimpleNamespace(wait_for_placement=lambda *_: captures.pop(), send_feedback=signals.append)
    monkeypatch.setattr(guided, "acquire_box", lambda *_: nullcontext(box))
    with Site(site_path) as site:
        enrol_captures(site, "test", "Hand A", captures, "Form")
        with pytest.raises(HandgateError, match="already enrolled as Hand A"):
            guided.run_guided_enrolment(EnrolmentBatch(site, "test", "Form"), site, "Hand B", print)
    assert signals == [True, True, False]

"""The infrared light at a running daemon: working, dead and not wired."""

import pytest

from edge.daemon.capture import optics
from edge.errors import DaemonError
from edge.site import Site
from edge.site.recogniser import Recogniser
from edge.transport.control import client
from tests.support.daemon import enrol_drawn_hand, get_frames, run_daemon
from tests.support.polling import wait_until
from tests.support.storage import run_cli

PIN = "4815092637"
FRAME_NAMES = {"side", "white", "blue", "dark", "infrared"}
VEIN_REASONS = ("no_veins", "veins_differ")
HAND_FRAMES = get_frames(4, infrared=True)


@pytest.fixture(autouse=True)
def member_with_veins(site, monkeypatch):
    monkeypatch.setattr(optics, "_RECHECK_DELAY_SECONDS", 0.02)
    person_id = enrol_drawn_hand(site, 4, infrared=True)
    with site.roster.change("test") as change:
        change.set_code(person_id, PIN)


def present_hand(harness, hand_frames):
    """Return the decision's reason and `vein_check`."""
    reason = harness.present_hand(hand_frames)
    return reason, harness.list_events("granted", "denied")[-1].details.get("vein_check")


def enter_pin(harness):
    harness.sim.type_code(PIN)
    wait_until(lambda: harness.components.code_authenticator.first_factor)


def test_veins_are_checked_if_simulated_hand_has_infrared_image(harness):
    assert harness.get_status()["vein_check"]
    assert present_hand(harness, HAND_FRAMES) == ("match", True)
    assert present_hand(harness, get_frames(4)) == ("match", False)
    assert present_hand(harness, HAND_FRAMES | {"infrared": HAND_FRAMES["white"]}) == ("no_veins", True)


def test_black_infrared_frame_is_denied_without_raising_fault(harness, wait_for_capture_steps):
    for _ in range(3):
        enter_pin(harness)
        assert harness.present_hand(HAND_FRAMES | {"infrared": HAND_FRAMES["white"] * 0}) in VEIN_REASONS
        wait_for_capture_steps(harness, 10)
    assert not harness.list_events("fault")


def test_frames_are_in_order_and_infrared_is_exposed_during_recognition(harness, monkeypatch):
    camera, steps = harness.components.box.camera, []
    original_capture, original_recognise = camera.capture_frame, Recogniser.recognise_capture

    def record_capture(lighting, next_lighting=None):
        if lighting == "infrared":
            wait_until(lambda: "recognition" in steps)
        steps.append(lighting)
        return original_capture(lighting, next_lighting)

    def record_recognition(*arguments):
        steps.append("recognition")
        wait_until(lambda: "infrared" in steps)
        return original_recognise(*arguments)

    monkeypatch.setattr(camera, "capture_frame", record_capture)
    monkeypatch.setattr(Recogniser, "recognise_capture", record_recognition)
    assert harness.present_hand(HAND_FRAMES) == "match"
    assert steps[steps.index("white") - 1 :][:6] == [
        "side",
        "white",
        "blue",
        "dark",
        "recognition",
        "infrared",
    ]


def test_snapshot_and_placement_have_infrared_frame(site, harness):
    assert client.capture_frames(site).frames.keys() == FRAME_NAMES
    with client.acquire_box(site, "test", True) as box:
        harness.send_frames(get_frames(7, infrared=True))
        assert box.wait_for_placement(10).frames.keys() == FRAME_NAMES
        harness.send_frames(get_frames(7))
        assert box.wait_for_placement(10).infrared is None
    assert client.capture_frames(site).frames.keys() == FRAME_NAMES


def test_dead_led_requires_code_until_repaired(site, harness):
    harness.sim.set_fault("dead_infrared", True)
    assert harness.present_hand(HAND_FRAMES) in VEIN_REASONS
    wait_until(lambda: "infrared_light" in harness.get_status()["faults"])
    assert not harness.get_status()["vein_check"]
    assert harness.present_hand(HAND_FRAMES) == harness.present_hand(get_frames(4)) == "no_vein_check"
    assert "infrared" in run_cli(site.path, "explain", "Hand 4").out
    enter_pin(harness)
    assert harness.present_hand(get_frames(2, infrared=True)) == "no_match"
    enter_pin(harness)
    assert present_hand(harness, HAND_FRAMES) == ("match", False)
    harness.sim.set_fault("dead_infrared", False)
    harness.send_frames(HAND_FRAMES)
    wait_until(lambda: not harness.get_status()["faults"])
    assert present_hand(harness, HAND_FRAMES) == ("match", True)


def test_dead_led_ends_enrolment_and_refuses_next_one(site, harness):
    with client.acquire_box(site, "test", True) as box:
        harness.sim.set_fault("dead_infrared", True)
        harness.send_frames(get_frames(7, infrared=True))
        wait_until(lambda: "infrared_light" in harness.get_status()["faults"])
        with pytest.raises(DaemonError, match=r"cannot enrol.*infrared"):
            box.wait_for_placement(10)
    with pytest.raises(DaemonError, match=r"cannot enrol.*infrared"), client.acquire_box(site, "test", True):
        pass


def test_box_without_infrared_is_healthy_and_says_that_it_cannot_check_veins(site):
    site.change_settings({"box.pins.infrared": None})
    with Site(site.path) as reopened_site, run_daemon(reopened_site) as harness:
        assert present_hand(harness, HAND_FRAMES) == ("match", False)
        status = harness.get_status()
        assert (status["healthy"], status["vein_check"]) == (True, False)
        for command in ("status", "doctor"):
            assert "cannot check veins" in run_cli(site.path, command).out

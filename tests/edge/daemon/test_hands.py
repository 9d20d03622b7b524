"""Hand presentations at a running daemon."""

import time

import cv2
import numpy as np
import pytest

from edge.clock import Clock
from edge.errors import HandgateError
from edge.operations import credentials
from edge.site import Site
from edge.site.recogniser import Recogniser
from edge.transport.control import client
from edge.transport.control.protocol import shrink_to_frame_limit
from hw.signals import Indication, Signal
from tests.support.daemon import enrol_drawn_hand, get_frames
from tests.support.polling import wait_until
from tests.support.storage import FakeClock, simulate_uptime

IMPOSTOR_SEED = 50


def remove_fingers(hand_frames):
    """Return `hand_frames` with the fingers removed by a morphological opening."""
    return {
        lighting: cv2.morphologyEx(image, cv2.MORPH_OPEN, np.ones((91, 91)))
        for lighting, image in hand_frames.items()
    }


def test_enrolled_hand_releases_relay_once_and_impostor_is_denied(harness):
    assert harness.present_hand(get_frames(2), stay_seconds=8) == "match"
    assert harness.present_hand(get_frames(IMPOSTOR_SEED), stay_seconds=8) == "no_match"
    grant_event, denial_event = harness.list_events("granted", "denied")
    person = harness.site.roster.get_person_by_name("Hand 2")
    assert (grant_event.person, grant_event.spectrum, denial_event.person) == (person.id, "blue", None)
    assert grant_event.score > denial_event.score and grant_event.ms > 0
    assert person.last_used >= grant_event.time
    assert harness.sim.release_count == 1


def test_white_frame_matches_when_blue_frame_is_blurred(harness):
    blurred_frame = cv2.GaussianBlur(get_frames(2)["blue"], (0, 0), 4)
    assert harness.present_hand(get_frames(2) | {"blue": blurred_frame}) == "match"
    assert harness.list_events("granted")[0].spectrum == "white"


def test_hand_is_detected_at_other_resolutions(harness):
    for size in [(640, 480), (4000, 3000)]:
        resized_frames = {
            lighting: shrink_to_frame_limit(cv2.resize(image, size))
            for lighting, image in get_frames(2).items()
        }
        assert harness.present_hand(resized_frames, stay_seconds=8) == "match"


def test_rejected_capture_prompts_and_retry_succeeds_without_removal(start_daemon):
    harness = start_daemon(retry_seconds=10)

    def present_fist_then_open_hand():
        harness.sim.insert_hand(**remove_fingers(get_frames(2)))
        feedback = harness.components.box.feedback
        wait_until(lambda: feedback.last_signal in (Signal.SPREAD_FINGERS, Signal.REPOSITION_HAND))
        harness.sim._scene.set_hand_frames(**get_frames(2))  # Replace the frames without removing the hand.

    row, release_count = harness.wait_for_decision(present_fist_then_open_hand)
    assert (row.type, release_count) == ("granted", 1)
    assert row.details["captures"] > 1


def test_retries_are_numbered_and_bounded(start_daemon, monkeypatch):
    attempt_indices, original_recognise = [], Recogniser.recognise_capture

    def record_attempt_index(self, capture, claimed_person_id, attempt, wait_for_infrared=None):
        decision = original_recognise(self, capture, claimed_person_id, attempt, wait_for_infrared)
        if decision.reason == "no_match":
            attempt_indices.append(attempt)
        return decision

    monkeypatch.setattr(Recogniser, "recognise_capture", record_attempt_index)
    harness = start_daemon(retry_seconds=10)
    event, _ = harness.wait_for_decision(lambda: harness.sim.insert_hand(**get_frames(IMPOSTOR_SEED)))
    assert event.reason == "no_match"
    assert attempt_indices == [0, 1, 2]


def test_greyscale_print_is_denied_without_retry(harness):
    row, release_count = harness.wait_for_decision(
        lambda: harness.sim.insert_hand(get_frames(2)["white"], get_frames(2)["white"])
    )
    assert (row.type, release_count) == ("denied", 0)
    assert row.reason == "not_skin"


def test_roster_changes_apply_immediately(harness):
    person_id = enrol_drawn_hand(harness.site, 3)
    assert harness.present_hand(get_frames(3)) == "match"
    with harness.site.roster.change("test") as change:
        change.set_suspended(person_id, True)
    assert harness.present_hand(get_frames(3)) == "suspended"
    with harness.site.roster.change("test") as change:
        change.erase_person(person_id)
    assert harness.present_hand(get_frames(3)) == "no_match"


def test_person_erased_during_matching_is_denied(harness, monkeypatch):
    original_recognise = Recogniser.recognise_capture
    person_id = harness.site.roster.get_person_by_name("Hand 2").id

    def erase_person_after_match(*args, **kwargs):
        if (decision := original_recognise(*args, **kwargs)).hand_id:
            with harness.components.open_site() as site, site.roster.change("test") as change:
                change.erase_person(person_id)
        return decision

    monkeypatch.setattr(Recogniser, "recognise_capture", erase_person_after_match)
    assert harness.present_hand(get_frames(2)) == "erased"


def test_duress_hand_differs_only_in_logged_reason(harness):
    credentials.set_duress_hand(
        harness.site, "test", harness.site.roster.get_person_by_name("Hand 1").id, "left"
    )
    observations = []
    for is_left in (False, True):
        reason = harness.present_hand(get_frames(1, 3, is_left))
        observations.append(
            (reason, harness.components.box.feedback.last_signal, harness.get_status()["healthy"])
        )
    assert observations == [("match", Signal.GRANTED, True), ("duress", Signal.GRANTED, True)]


def test_impostor_attempts_trigger_temporary_throttle(start_daemon):
    harness = start_daemon(failures_before_wait=2, wait_seconds=300)
    assert [harness.present_hand(get_frames(IMPOSTOR_SEED)) for _ in range(2)] == ["no_match"] * 2
    assert harness.present_hand(get_frames(2)) == "throttled"
    wait_until(lambda: harness.components.box.feedback.state is Indication.WAIT)
    harness.components.hand_authenticator.throttle.record_failure(time.monotonic() - 300)
    assert harness.present_hand(get_frames(2)) == "match"


def test_suspended_person_match_does_not_reset_throttle(site, start_daemon):
    with site.roster.change("test") as change:
        change.set_suspended(site.roster.get_person_by_name("Hand 1").id, True)
    harness = start_daemon(failures_before_wait=2, wait_seconds=300)
    reasons = [
        harness.present_hand(get_frames(person_seed)) for person_seed in (IMPOSTOR_SEED, 1, IMPOSTOR_SEED, 2)
    ]
    assert reasons == ["no_match", "suspended", "no_match", "throttled"]


class UntrustedClock(Clock):
    def is_trusted(self):
        return False


def test_untrusted_clock_denies_only_time_limited_access_and_skips_purge(site, start_daemon):
    with site.roster.change("test") as change:
        change.set_access(site.roster.get_person_by_name("Hand 1").id, {"expires": "2999-01-01"})
    site.roster.db.execute("UPDATE people SET idle_since = '2001-01-01T00:00:00.000Z'")
    harness = start_daemon(UntrustedClock())
    assert harness.present_hand(get_frames(1)) == "clock_untrusted"
    assert harness.present_hand(get_frames(2)) == "match"
    assert (site.roster.count_hands(), harness.get_status()["clock_trusted"]) == (3, False)


def test_daemon_purges_unused_hands(site, start_daemon):
    with Site(site.path, clock := FakeClock()) as aged_site:
        simulate_uptime(aged_site, 1100)
        aged_site.roster.record_use(aged_site.roster.get_person_by_name("Hand 1").id)
    harness = start_daemon(clock=clock)
    wait_until(lambda: site.roster.count_hands() == 2)
    assert harness.present_hand(get_frames(2)) == "no_match"


def test_proximity_sensor_keeps_lights_off_while_idle(
    site, start_daemon, monkeypatch, wait_for_capture_steps
):
    site.change_settings({"box.inputs": ["proximity"]})
    harness, lightings = start_daemon(), []
    camera = harness.components.box.camera
    original_capture = camera.capture_frame
    monkeypatch.setattr(
        camera,
        "capture_frame",
        lambda lighting, **kwargs: lightings.append(lighting) or original_capture(lighting, **kwargs),
    )
    wait_for_capture_steps(harness, 5)
    assert not lightings
    assert harness.present_hand(get_frames(2)) == "match"
    assert "white" in lightings


def test_capture_session_returns_captures_without_releasing_relay(harness):
    with client.acquire_box(harness.site, "test") as box:
        with pytest.raises(HandgateError, match="another command"), client.acquire_box(harness.site, "test"):
            pass
        assert harness.send_frames(get_frames(2)) == {}
        capture = box.wait_for_placement(10)
        with pytest.raises(HandgateError, match="no hand"):
            box.wait_for_placement(0.05)
        box.send_feedback(is_accepted=True)
    assert np.abs(capture.blue.astype(int) - get_frames(2)["blue"]).mean() < 2 < capture.dark.mean() < 6
    assert (harness.components.box.feedback.last_signal, harness.sim.release_count) == (Signal.ACCEPTED, 0)
    assert harness.present_hand(get_frames(2)) == "match"


def test_capture_session_ends_when_client_disconnects(harness):
    with client.connect(harness.site) as connection:
        connection.send_request("borrow", actor="test")
    wait_until(lambda: harness.list_events("box_returned") and not harness.get_status()["box_in_use"])
    assert harness.present_hand(get_frames(2)) == "match"

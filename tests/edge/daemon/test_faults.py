"""Tests that during a fault nobody unauthorised enters, the exit button works, and the cause is logged."""

import gc
import sqlite3
import threading
import weakref
from contextlib import closing
from typing import get_args
from unittest import mock

import pytest

from edge.cli import sim
from edge.daemon.admission import access_controller
from edge.daemon.capture import hand_detector, optics
from edge.site import Site
from hw.errors import CameraError
from hw.sim import scene
from tests.support.daemon import get_frames, run_daemon
from tests.support.polling import wait_until


def can_exit(harness):
    wait_until(lambda: not harness.components.box.relay.is_released)
    initial_release_count = harness.sim.release_count
    harness.sim.set_input("exit", True)
    harness.sim.set_input("exit", False)
    return harness.sim.release_count == initial_release_count + 1


def raise_camera_error(_):
    raise CameraError("the camera sent no frame")


def wait_for_event(harness, event_type, reason):
    wait_until(lambda: reason in [row.reason for row in harness.list_events(event_type)])
    return next(row for row in harness.list_events(event_type) if row.reason == reason)


@pytest.fixture(autouse=True)
def short_optics_intervals(monkeypatch):
    monkeypatch.setattr(optics, "_RECHECK_DELAY_SECONDS", 0.02)


@pytest.mark.parametrize("fault", ["hang", "freeze", "unplug"])
def test_failed_camera_is_reopened(harness, fault):
    harness.sim.set_fault(fault, True)
    assert "cable" in wait_for_event(harness, "fault", "camera").details["cause"]
    assert can_exit(harness)
    harness.sim.set_fault("unplug", False)
    wait_for_event(harness, "fault_cleared", "camera")
    assert harness.present_hand(get_frames(2)) == "match"


@pytest.mark.parametrize(
    ("fault", "component"),
    [("dead_second_bank", "white_banks"), ("dead_white", "white_light"), ("dirty_window", "window")],
)
def test_failed_idle_light_or_dirty_window_is_detected_without_hand(harness, monkeypatch, fault, component):
    monkeypatch.setattr(hand_detector, "_BACKGROUND_RESET_SECONDS", 0.1)
    harness.sim.set_fault(fault, True)
    wait_for_event(harness, "fault", component)
    assert not harness.get_status()["healthy"]
    harness.sim.set_fault(fault, False)
    wait_for_event(harness, "fault_cleared", component)
    assert harness.sim.release_count == 0


@pytest.mark.parametrize(
    ("fault", "component"), [("dead_blue", "blue_light"), ("dead_first_bank", "white_banks")]
)
def test_failure_and_repair_of_other_leds_are_detected_after_presentation(harness, fault, component):
    harness.sim.set_fault(fault, True)
    assert harness.present_hand(get_frames(2)) != "match"
    wait_for_event(harness, "fault", component)
    harness.sim.set_fault(fault, False)
    harness.send_frames(get_frames(2))
    wait_for_event(harness, "fault_cleared", component)


def test_expired_optics_check_is_repeated_only_after_presentation(
    harness, monkeypatch, wait_for_capture_steps
):
    monkeypatch.setattr(optics, "_MAX_RESULT_AGE_SECONDS", 0)
    with mock.patch.object(optics, "check_empty_box", wraps=optics.check_empty_box) as spy:
        wait_for_capture_steps(harness, 30)
        assert not spy.called
        assert harness.present_hand(get_frames(2)) == "match"
        wait_until(lambda: spy.called)


@pytest.mark.parametrize("fault", ["ignores_lights", "screen", "dead_blue"])
def test_frames_inconsistent_with_lighting_are_denied(harness, fault):
    harness.sim.set_fault(fault, True)
    assert harness.wait_for_decision(lambda: harness.send_frames(get_frames(2)))[0].type == "denied"
    if fault == "ignores_lights":  # A hand that is still moving is classified as a screen instead, so retry.
        wait_until(lambda: harness.send_frames(get_frames(2), stay_seconds=4).get("reason") == "camera_fault")
        wait_for_event(harness, "fault", "camera")
    assert harness.sim.release_count == 0


def test_infrared_frame_error_leaves_no_reference_cycle(harness, monkeypatch):
    capture_refs, original_start_capture = [], hand_detector.HandDetector.start_capture

    def record_capture(detector):
        capture_refs.append(weakref.ref(capture := original_start_capture(detector)))
        return capture

    monkeypatch.setattr(hand_detector.HandDetector, "start_capture", record_capture)
    monkeypatch.setattr(hand_detector.HandDetector, "finish_capture", raise_camera_error)
    gc.disable()
    try:
        assert harness.present_hand(get_frames(2, infrared=True)) == "camera_fault"
        wait_until(lambda: capture_refs[0]() is None)
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("withdrawal_lighting", "expected_reason"),
    [("dark", "camera_fault"), ("infrared", "camera_fault"), (None, "match")],
)
def test_late_frame_counts_only_if_hand_is_still_there(
    harness, monkeypatch, withdrawal_lighting, expected_reason
):
    camera = harness.components.box.camera
    original_capture = camera.capture_frame

    def withdraw_before_frame(lighting, next_lighting=None):
        if lighting == withdrawal_lighting:
            harness.sim.remove_hand()
        return original_capture(lighting, next_lighting)

    monkeypatch.setattr(hand_detector, "_MAX_FRAME_DELAY_SECONDS", 0)
    monkeypatch.setattr(camera, "capture_frame", withdraw_before_frame)
    harness.sim.set_fault("screen", withdrawal_lighting == "dark")
    event, _ = harness.wait_for_decision(lambda: harness.sim.insert_hand(**get_frames(2, infrared=True)))
    assert event.reason == expected_reason


@pytest.mark.parametrize("has_infrared_image", [True, False])
def test_error_in_last_frame_overrides_match(harness, monkeypatch, has_infrared_image):
    hand_frames = get_frames(2, infrared=has_infrared_image)
    with monkeypatch.context() as patch:
        patch.setattr(hand_detector.HandDetector, "finish_capture", raise_camera_error)
        assert harness.present_hand(hand_frames, stay_seconds=4) == "camera_fault"
    wait_for_event(harness, "fault_cleared", "camera")
    assert harness.present_hand(hand_frames) == "match"


def test_sim_fault_command_supports_every_simulated_fault():
    assert get_args(sim.Fault) == get_args(scene.Fault)


def test_matcher_exception_denies_access_and_service_recovers(harness, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("edge.site.recogniser.Recogniser.recognise_capture", lambda *_, **__: 1 / 0)
        event, _ = harness.wait_for_decision(lambda: harness.sim.insert_hand(**get_frames(2)))
        assert event.reason == "error"
    assert "ZeroDivisionError" in wait_for_event(harness, "fault", "recognition").details["cause"]
    harness.sim.remove_hand()
    wait_until(lambda: not harness.components.capture_loop.is_hand_processed)
    assert (harness.sim.release_count, harness.present_hand(get_frames(2))) == (0, "match")


def test_blocked_matcher_stops_watchdog_notifications_but_not_exit(harness, monkeypatch):
    blocked_event, resume_event, notifications = threading.Event(), threading.Event(), []
    monkeypatch.setattr("edge.daemon.daemon.notify_systemd", notifications.append)
    monkeypatch.setattr("edge.daemon.runtime.worker.STALL_TIMEOUT_SECONDS", 0.5)
    wait_until(lambda: "WATCHDOG=1" in notifications)
    monkeypatch.setattr(
        "edge.site.recogniser.Recogniser.refresh_gallery",
        lambda _: blocked_event.set() or resume_event.wait(),
    )
    try:
        assert blocked_event.wait(10), "`refresh_gallery` was not called within 10 s"
        wait_until(lambda: "recognition" in harness.get_status()["faults"].get("stalled", ""))
        notifications.clear()
        assert can_exit(harness) and can_exit(harness)
        assert not notifications
    finally:
        resume_event.set()


def test_unwritable_log_denies_entry_and_flushes_events_later(harness, monkeypatch):
    monkeypatch.setattr(access_controller, "LOCK_TIMEOUT_SECONDS", 0.01)
    with closing(sqlite3.connect(harness.site.paths.audit, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        assert harness.send_frames(get_frames(2)) == {
            "type": "denied",
            "reason": "log_unwritable",
            "seq": None,
        }
        assert harness.sim.release_count == 0
        assert can_exit(harness)
    wait_until(lambda: harness.list_events("exit_button"))
    assert (
        wait_for_event(harness, "denied", "log_unwritable").time < harness.list_events("exit_button")[0].time
    )
    assert harness.present_hand(get_frames(2)) == "match"


def test_low_disk_space_logs_fault_without_denying_access(start_daemon, monkeypatch):
    monkeypatch.setattr("edge.store.disk.LOW_SPACE_MB", 10**12)
    harness = start_daemon()
    wait_for_event(harness, "fault", "disk")
    assert harness.present_hand(get_frames(2)) == "match"


@pytest.mark.parametrize("file_name", ["roster.db", "audit.db"])
def test_corrupt_database_denies_entry_and_allows_exit(site, file_name, caplog):
    database_path = site.path / file_name
    database_path.write_bytes(database_path.read_bytes()[:4096].ljust(database_path.stat().st_size, b"\xff"))
    with run_daemon(site) as harness:
        wait_until(lambda: file_name in harness.get_status()["faults"].get("database", ""))
        harness.sim.insert_hand(**get_frames(2))
        if file_name == "roster.db":  # The gallery cannot be loaded, so recognition fails before a decision.
            # The fault is already set, so wait until a retry fails while the hand is in the box.
            health = harness.components.health
            with mock.patch.object(health, "set_fault", wraps=health.set_fault) as spy:
                wait_until(lambda: any(call.args[0] == "recognition" for call in spy.call_args_list), 30)
            assert "recognition" in harness.get_status()["faults"]
        else:
            wait_until(lambda: harness.components.hand_authenticator.last_result)
            assert harness.components.hand_authenticator.last_result.reason == "database_damaged"
        assert harness.sim.release_count == 0
        assert can_exit(harness)
    assert f"fault in database: {database_path}" in caplog.text
    if file_name == "roster.db":
        with Site(site.path) as reopened_site:
            assert "database" in [row.reason for row in reopened_site.audit.iter_events()]


def test_hand_present_at_startup_is_ignored(site, monkeypatch, wait_for_capture_steps):
    from edge.site.box import open_box

    def open_box_with_hand(*args):
        box = open_box(*args)
        box.sim.insert_hand(**get_frames(2))
        return box

    monkeypatch.setattr("edge.daemon.daemon.open_box", open_box_with_hand)
    with run_daemon(site) as harness:
        detector = harness.components.capture_loop.detector
        wait_for_capture_steps(harness, 5)
        assert detector.polled_levels.mean() > 20
        harness.sim.remove_hand()
        wait_until(lambda: detector.polled_levels.mean() < 20)
        # Each step removes a quarter of the hand's remaining contribution to the background image.
        wait_for_capture_steps(harness, 20)
        assert (harness.sim.release_count, harness.present_hand(get_frames(2))) == (0, "match")

"""The limits on flashing, measured by `handgate sim watch` on a daemon that runs at real speed."""

import json
import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from edge.daemon.capture import optics
from edge.operations.enrolment import EnrolmentBatch, guided
from edge.site import Site
from edge.site.box import open_box
from edge.tools.commissioning import setup
from edge.transport.control import client
from hw.signals import Indication, Signal
from tests.support.daemon import get_frames, run_daemon
from tests.support.flashes import (
    BOX_LEDS,
    INFRARED_LEDS,
    STATUS_LEDS,
    compute_peak_onset_count,
    list_onset_times,
)
from tests.support.polling import wait_until
from tests.support.storage import run_cli


@pytest.fixture(params=[True, False], ids=["infrared", "white and blue"])
def site(site, request):
    """The reference box, or one with neither infrared nor the fast camera mode."""
    if not request.param:
        site.change_settings({"box.pins.infrared": None, "box.camera.fast_mode": None})
    with Site(site.path) as reopened_site:
        yield reopened_site


def list_outputs(site):
    return {
        "relay",
        "buzzer",
        *BOX_LEDS,
        *STATUS_LEDS,
        *(INFRARED_LEDS if site.config.box.pins.infrared else ()),
    }


@pytest.fixture
def harness(site):
    with run_daemon(site, speed=1) as harness:
        yield harness


@contextmanager
def watch_outputs(site):
    """Run `sim watch` during the block, and yield a list that receives its rows. Assert the limit on exit."""
    command = [
        sys.executable,
        "-m",
        "edge",
        "--data",
        site.path,
        "sim",
        "watch",
        "--seconds",
        "600",
        "--json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process, ThreadPoolExecutor(1) as executor:
        try:
            changes = [json.loads(process.stdout.readline()) for _ in list_outputs(site)]
            executor.submit(lambda: [changes.append(json.loads(line)) for line in process.stdout])
            yield changes
            # The exit button's release marks the end: every earlier change is printed before it.
            wait_until(lambda: client.get_status(site)["relay"] == "locked")
            release_count = client.get_status(site)["relay_releases"]
            client.send_request(site, "sim_input", name="exit", on=True)
            wait_until(lambda: len(list_onset_times(changes, ["relay"])) > release_count)
        finally:
            process.terminate()
    for leds in (BOX_LEDS, INFRARED_LEDS, STATUS_LEDS):
        assert compute_peak_onset_count(changes, leds) <= 3


def count_captures(changes):
    return len(list_onset_times(changes, ["blue"]))


@pytest.mark.parametrize(("inputs", "expected_leds"), [([], ["side"]), (["proximity"], [])])
def test_idle_light_is_steady(site, monkeypatch, wait_for_capture_steps, inputs, expected_leds):
    monkeypatch.setattr(optics, "_MAX_RESULT_AGE_SECONDS", 0)
    site.change_settings({"box.inputs": inputs})
    with run_daemon(site, speed=1) as harness:
        wait_for_capture_steps(harness, 2)
        rows = run_cli(site.path, "sim", "watch", "--seconds", "3", "--json").rows
    outputs = list_outputs(site)
    assert {(row["output"], row["seconds"]) for row in rows[: len(outputs)]} == {
        (name, 0) for name in outputs
    }
    assert not any(row["on"] for row in rows if row["output"] in INFRARED_LEDS)
    assert [(row["output"], row["on"]) for row in rows if row["output"] in BOX_LEDS] == [
        (led, led in expected_leds) for led in BOX_LEDS
    ]


@pytest.mark.parametrize(("fault", "component"), [("dead_second_bank", "white_banks"), ("freeze", "camera")])
def test_idle_light_is_steady_after_fault(harness, fault, component):
    harness.sim.set_fault(fault, True)
    wait_until(lambda: component in harness.get_status()["faults"], timeout=30)
    rows = run_cli(harness.site.path, "sim", "watch", "--seconds", "2", "--json").rows
    assert len([row for row in rows if row["output"] in BOX_LEDS]) == len(BOX_LEDS)


def test_presentation_is_one_flash(harness):
    with watch_outputs(harness.site) as changes:
        assert harness.present_hand(get_frames(2, infrared=True)) == "match"
    capture_count = harness.list_events("granted")[0].details["captures"]
    assert count_captures(changes) == len(list_onset_times(changes, BOX_LEDS)) == capture_count
    infrared_count = capture_count if harness.site.config.box.pins.infrared else 0
    assert len(list_onset_times(changes, INFRARED_LEDS)) == infrared_count


def test_retries_stay_within_limit_and_are_never_delayed_between_frames(harness, monkeypatch):
    lights, delayed_lightings = harness.components.box.camera._lights, []
    original_set = lights.set

    def record_delayed_lighting(lighting):
        if not lights.can_set(lighting):
            delayed_lightings.append(lighting)
        original_set(lighting)

    monkeypatch.setattr(lights, "set", record_delayed_lighting)
    featureless_frame = np.full_like(get_frames(2)["white"], 20)
    featureless_frame[150:450, 200:600] = 120
    with watch_outputs(harness.site) as changes:
        harness.present_hand({"blue": featureless_frame, "white": featureless_frame}, stay_seconds=3.5)
        for _ in range(2):
            assert harness.present_hand(get_frames(50, infrared=True)) == "no_match"
    assert harness.list_events("denied")[0].details["captures"] > 3
    assert count_captures(changes) > 5
    assert not delayed_lightings


def test_enrolment_and_repeated_snapshots_stay_within_limit(harness):
    messages = queue.SimpleQueue()

    def present_after_each_prompt():
        for pose in range(3):
            messages.get(timeout=30)
            harness.send_frames(get_frames(3, pose, infrared=True), stay_seconds=0.6)

    with watch_outputs(harness.site) as changes, ThreadPoolExecutor(1) as executor:
        executor.submit(present_after_each_prompt)
        batch = EnrolmentBatch(harness.site, "test", "Form")
        guided.run_guided_enrolment(batch, harness.site, "Hand 3", messages.put)
        for _ in range(5):
            client.capture_frames(harness.site)
    assert count_captures(changes) >= 3 + 5


def test_status_patterns_in_quick_succession_stay_within_limit(harness, monkeypatch):
    feedback, indications = harness.components.box.feedback, [Indication.READY]
    monkeypatch.setattr(harness.components, "get_indication", lambda: indications[-1])

    def wait_for_status_change(changes):
        initial_count = len(changes)
        wait_until(lambda: len(changes) > initial_count)

    with watch_outputs(harness.site) as changes:
        for indication in Indication:
            indications.append(indication)
            wait_until(lambda: feedback.state is indications[-1])
            for _ in range(4 if indication in (Indication.SHOW_HAND, Indication.ALARM) else 0):
                wait_for_status_change(changes)
        for signal in [*Signal] * 3:
            feedback.play_signal(signal)
            wait_for_status_change(changes)
    assert len(list_onset_times(changes, ["green"])) > 3 < len(list_onset_times(changes, ["red"]))


def test_setup_stays_within_limit(site, monkeypatch):
    site.change_settings({"box.camera.exposure_microseconds": 100})
    box = open_box(site.config.box)
    monkeypatch.setattr(setup, "open_box", lambda _: box)
    with box.sim.output_monitor.record_changes() as change_queue:
        setup.calibrate_camera(site, "test", 60, print)
    changes = [change_queue.get() for _ in range(change_queue.qsize())]
    assert count_captures(changes) > 3
    assert max(compute_peak_onset_count(changes, leds) for leds in (BOX_LEDS, INFRARED_LEDS)) <= 3


def test_watch_prints_text_and_requires_daemon(site):
    assert "no daemon" in run_cli(site.path, "sim", "watch", code=1).err
    with run_daemon(site):
        assert "0.000  relay off" in run_cli(site.path, "sim", "watch", "--seconds", "0").out

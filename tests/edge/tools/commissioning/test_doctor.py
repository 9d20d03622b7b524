import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from edge.site import Site
from edge.site.box import open_box
from edge.store.roster.rules import SCHEDULE
from edge.tools.commissioning.doctor import run_checks
from edge.tools.process import spawn_daemon
from edge.transport.control import client
from hw.sim.hands import draw_hand
from tests.support.polling import wait_until


@pytest.fixture
def site(tmp_path):
    with Site.create(tmp_path / "site", simulated=True) as site:
        yield site


@pytest.fixture
def fault_injector(monkeypatch):
    """Return a function that registers a callback to run on the simulator when `doctor` opens the box."""
    callbacks = []

    def open_faulty_box(settings):
        box = open_box(settings, speed=100)
        for callback in callbacks:
            callback(box.sim)
        return box

    monkeypatch.setattr("edge.tools.commissioning.box_access.open_box", open_faulty_box)
    return callbacks.append


def get_check_results(site, hand_timeout=0):
    return {
        result.component: result.ok
        for result in run_checks(site, "test", hand_timeout, print, site.path / "no pi")
    }


def list_failed_checks(site):
    return [check_name for check_name, ok in get_check_results(site).items() if ok is False]


def run_handgate(site, *arguments):
    command = [sys.executable, "-m", "edge", "--data", site.path, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_healthy_box_passes_all_checks(site, fault_injector):
    check_results = get_check_results(site, hand_timeout=5)
    assert set(check_results.values()) == {True}
    assert {
        "camera",
        "focus",
        "skin from paper",
        "exposure",
        "blue light",
        "infrared light",
        "infrared exposure",
        "veins",
        "background",
        "pins",
        "clock",
        "disk",
    } <= check_results.keys()


def test_hand_checks_are_skipped_without_hand(site, fault_injector):
    assert get_check_results(site)["exposure, balance, focus"] is None


@pytest.mark.parametrize(
    ("fault", "check_name"),
    [
        ("unplug", "camera"),
        ("dead_blue", "blue light"),
        ("dead_infrared", "infrared light"),
        ("dirty_window", "window"),
    ],
)
def test_box_fault_fails_matching_check(site, fault_injector, fault, check_name):
    fault_injector(lambda sim: sim.set_fault(fault, True))
    assert list_failed_checks(site) == [check_name]


def test_active_input_fails_check(site, fault_injector):
    fault_injector(lambda sim: sim.set_input("fire", True))
    assert list_failed_checks(site) == ["fire input"]


def test_corrupt_roster_does_not_abort_other_checks(site, fault_injector):
    site.paths.roster.write_bytes(b"not a database" * 1000)
    with Site(site.path) as corrupt_site:
        assert list_failed_checks(corrupt_site) == ["data"]
        assert get_check_results(corrupt_site)["camera"]


def test_hardware_checks_depend_on_rules_and_lock_type(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lgpio", None)
    with Site.create(tmp_path, settings={"box.lock": "magnetic", "box.inputs": ["exit"]}) as site:
        assert "battery clock" not in get_check_results(site)
        with site.roster.change("test") as change:
            change.set_rule(SCHEDULE, "office", {"windows": ["mon-fri 09:00-17:00"]})
        assert {"battery clock", "lock", "pins", "boot settings", "watchdog"} <= set(list_failed_checks(site))


def test_doctor_passes_after_setup_saves_exposure(site):
    site.change_settings({"box.camera.exposure_microseconds": 700})
    assert run_handgate(site, "doctor", "--wait", "2").returncode == 1
    assert run_handgate(site, "setup").returncode == 0
    result = run_handgate(site, "doctor", "--wait", "5", "--json")
    assert {json.loads(line)["result"] for line in result.stdout.splitlines()} == {"ok"}
    assert result.returncode == 0


def test_running_daemon_allows_doctor_and_blocks_setup(site):
    def run_doctor():
        with Site(site.path) as thread_site:
            return get_check_results(thread_site, hand_timeout=30)

    hand = draw_hand(0, 0)
    with spawn_daemon(site, speed=10), ThreadPoolExecutor() as pool:
        future = pool.submit(run_doctor)
        wait_until(lambda: client.get_status(site)["box_in_use"], 60)
        client.send_request(site, "sim_present", {"blue": hand.blue, "white": hand.white}, stay_seconds=1.0)
        assert set(future.result().values()) == {True}
        assert client.get_status(site)["relay_releases"] == 0
        assert "stop it first" in run_handgate(site, "setup").stderr


@pytest.mark.parametrize(
    ("settings", "expected_ok"),
    [({}, True), ({"door.unlock_seconds": 20.0}, False), ({"box.relay_limit_seconds": 0.0}, False)],
)
def test_relay_without_heartbeat_requires_limit_above_unlock_time(
    tmp_path, fault_injector, settings, expected_ok
):
    with Site.create(tmp_path, simulated=True, settings={"box.heartbeat": False} | settings) as site:
        assert get_check_results(site)["relay circuit"] is expected_ok


def test_active_low_relay_with_heartbeat_fails_check(site, fault_injector):
    site.change_settings({"box.relay_active_high": False})
    with Site(site.path) as reopened_site:
        assert list_failed_checks(reopened_site) == ["relay circuit"]

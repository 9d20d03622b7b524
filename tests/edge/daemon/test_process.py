"""`handgate run` as a subprocess: signals, systemd notifications, restarts and a full disk."""

import json
import os
import re
import resource
import signal
import socket
import stat
import subprocess
import sys
import threading
from contextlib import suppress

import cv2
import pytest

from edge.errors import HandgateError
from edge.site import Site
from edge.store.log.reader import EventFilter
from edge.tools.process import spawn_daemon
from edge.transport.control import client
from edge.transport.control.protocol import resolve_socket_address
from tests.support.daemon import SIMULATION_SPEED, get_frames, run_daemon
from tests.support.polling import wait_until


def run_cli(site, *arguments):
    command = [sys.executable, "-m", "edge", "--data", site.path, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def present_hand(site):
    return client.send_request(site, "sim_present", get_frames(2), stay_seconds=1)["reason"]


def test_kill_and_stop_are_logged_and_only_lockdown_persists(site, tmp_path):
    with spawn_daemon(site, SIMULATION_SPEED) as process:
        assert stat.S_IMODE(site.paths.socket.stat().st_mode) == 0o600
        assert "already running" in run_cli(site, "run").stderr
        client.send_request(site, "hold_open", seconds=None, actor="test")
        assert client.get_status(site)["relay"] == "unlocked"
        process.kill()
    assert run_cli(site, "status").returncode == 1
    assert run_cli(site, "lockdown", "on").returncode == 0
    with spawn_daemon(site, SIMULATION_SPEED) as process:
        for lighting, image in get_frames(2).items():
            cv2.imwrite(str(tmp_path / f"{lighting}.png"), cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))
        image_options = ["--blue", tmp_path / "blue.png", "--white", tmp_path / "white.png"]
        assert run_cli(site, "sim", "present", *image_options).stdout == "denied (lockdown)\n"
        status = json.loads(run_cli(site, "status", "--json").stdout)
        assert (status["relay"], status["relay_releases"], status["lockdown"]) == ("locked", 0, True)
        wait_until(lambda: site.audit.db.get_meta("health")["status"]["lockdown"])
    assert process.returncode == 0
    assert not site.paths.socket.exists()
    assert site.audit.db.get_meta("health") is None
    rows = [(row.type, row.reason) for row in site.audit.iter_events(EventFilter(["started", "stopped"]))]
    assert rows == [("started", None), ("started", "after_crash"), ("stopped", "SIGTERM")]
    assert [row.reason for row in site.audit.iter_events(EventFilter(["hold_open_ended"]))] == ["restart"]


def test_resumed_daemon_ignores_expired_unlock_commands(site):
    with spawn_daemon(site, SIMULATION_SPEED) as process:
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        for command, fields in [("release", {}), ("hold_open", {"seconds": None})]:
            with pytest.raises(client.NoDaemonError):
                client.send_with_deadline(site, command, 0.01, actor="test", **fields)
        process.send_signal(signal.SIGCONT)
        assert present_hand(site) == "match"
        assert client.get_status(site)["relay_releases"] == 1
    assert not site.audit.get_latest(1, EventFilter(["released", "hold_open"]))


def test_daemon_notifies_systemd_and_recovers_from_full_disk(site):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(f"\0handgate-test-{os.getpid()}")
        notify_socket.settimeout(200)
        notifications = []
        listener = threading.Thread(
            target=lambda: notifications.extend(iter(lambda: notify_socket.recv(99), b"STOPPING=1"))
        )
        listener.start()
        with spawn_daemon(
            site, SIMULATION_SPEED, os.environ | {"NOTIFY_SOCKET": f"@handgate-test-{os.getpid()}"}
        ) as process:
            limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
            assert present_hand(site) == "log_unwritable"
            assert "log" in client.get_status(site)["faults"]
            client.send_request(site, "sim_input", name="exit", on=True)
            assert client.get_status(site)["relay_releases"] == 1
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
            assert present_hand(site) == "match"
        listener.join()
    # No message precedes READY=1, because extending the start timeout would hide a hung start.
    assert notifications[:2] == [b"READY=1", b"WATCHDOG=1"]
    rows = {(row.type, row.reason) for row in site.audit.iter_events()}
    assert {("fault", "log"), ("denied", "log_unwritable"), ("exit_button", None)} <= rows


def test_missing_hardware_fails_without_simulator_fallback(tmp_path):
    with Site.create(tmp_path) as site:
        result = run_cli(site, "run")
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert [row.reason for row in site.audit.iter_events(EventFilter(["fault"]))] == ["box"]


def test_real_box_rejects_sim_commands(harness):
    harness.components.box.sim = None
    with pytest.raises(HandgateError, match="real door"):
        client.send_request(harness.site, "sim_input", name="exit", on=True)


def test_malformed_request_closes_only_its_connection(harness):
    for payload in [b"hello\n", b"[]\n", b'[{}, {"blue": [99999, 99999]}]\n', b"x" * 70_000]:
        with (
            socket.socket(socket.AF_UNIX) as client_socket,
            resolve_socket_address(harness.site.paths.socket) as socket_path,
        ):
            client_socket.connect(socket_path)
            with suppress(ConnectionError):
                client_socket.sendall(payload)
                assert client_socket.recv(1) == b""
    assert harness.get_status()["healthy"]


def test_site_path_may_exceed_socket_path_limit(tmp_path):
    with Site.create(tmp_path / ("long" * 40), simulated=True) as site, run_daemon(site):
        assert client.capture_frames(site).dark.mean() < client.capture_frames(site).white.mean()


def test_demo_grants_and_denies_access(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "edge", "demo"], capture_output=True, text=True, cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert (result.stdout.count("relay released"), result.stdout.count("relay stayed locked")) == (3, 4)
    assert re.search(r"colour print of Hand A +denied: flat ", result.stdout)
    assert re.search(r"wrapped print of Hand A +denied: no_veins ", result.stdout)

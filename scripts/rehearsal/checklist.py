"""Rehearsal steps for the installer and the first-run checklist in docs/install.md."""

from scripts.rehearsal.door import INPUT_PINS, DoorDriver, Step, parse_json_lines
from scripts.rehearsal.hands import make_synthetic_hand
from scripts.rehearsal.machine import require_true, wait_until

_INSTALLER_HAND, _KEYPAD_CODE = make_synthetic_hand(5), "58204716\n"
_MAX_DROP_SECONDS = 2.0


def check_install(door: DoorDriver) -> str:
    with door.require_locked("the install"):
        door.install_release("checkout")
    status = door.get_status()
    require_true(status["healthy"] and not status["simulated"], f"unhealthy or simulated status: {status}")
    process_status = door.run_shell(f"cat /proc/{door.get_unit_property('MainPID')}/status")
    require_true(
        f"Uid:\t{door.run_shell('id -u handgate').strip()}\t" in process_status,
        "the daemon does not run as the user handgate",
    )
    require_true("Seccomp:\t2" in process_status, "the daemon has no seccomp filter")
    require_true("is ready" in door.run_shell("journalctl -u handgate"), "the journal lacks 'is ready'")
    return "the daemon runs as its own user, with the door locked and no fault"


def check_settings_and_reboot(door: DoorDriver) -> str:
    """Configure the inputs and the keypad, reinstall and reboot, and check that the relay never pulses.

    Every input is configured as normally open, because gpio-sim cannot hold an input low against its pull-up.
    """
    wiring = {"inputs": list(INPUT_PINS), "active_when_open": [], "keypad": "/dev/input/keypad"}
    with door.require_locked("a second install and a reboot"):
        door.edit_settings(
            {f"box.{key}": value for key, value in wiring.items()} | {"door.unlock_seconds": 2}
        )
        require_true(
            "Building" not in door.install_release("checkout"), "the second install built the release again"
        )
        door.machine.start_job("systemctl start reboot.target")
        wait_until(lambda: not door.machine.is_running, "the guest to shut down")
        door.force_reboot()
    require_true(
        "gpio=17=op,dl" in door.run_shell("cat /boot/firmware/config.txt"),
        "config.txt lacks gpio=17=op,dl, which drives the relay's line low at boot",
    )
    return "no pulse at a second install, a shutdown or a boot"


def check_setup_and_doctor(door: DoorDriver) -> str:
    with door.require_locked("a stop, setup, a start and doctor"):
        door.run_shell("systemctl stop handgate")
        with door.present_hand(_INSTALLER_HAND):
            door.run_shell("handgate setup")
        door.run_shell("systemctl start handgate")
        doctor_job = door.machine.start_job("handgate doctor --wait 60 --json")
        wait_until(
            lambda: "Hold an open hand" in doctor_job.stderr or doctor_job.exit_code is not None,
            "doctor to prompt for a hand",
        )
        with door.present_hand(_INSTALLER_HAND):
            results = {row["check"]: row["result"] for row in parse_json_lines(doctor_job.wait_for_output())}
    skipped_checks = [check for check, result in results.items() if result != "ok"]
    # doctor's power check needs a Pi's firmware.
    require_true(skipped_checks == ["power"], f"doctor skipped {skipped_checks}, expected only 'power'")
    return f"setup passes, and {len(results) - 1} checks of doctor; no pulse at a stop or a start"


def check_inputs_and_keypad(door: DoorDriver) -> str:
    for name in INPUT_PINS:
        releases_before = len(door.relay.releases)
        door.set_input(name, True)
        active_inputs = [key for key, is_active in door.get_status()["inputs"].items() if is_active]
        door.set_input(name, False)
        door.wait_for_lock()
        require_true(active_inputs == [name], f"with the {name} input closed, status shows {active_inputs}")
        release_count = len(door.relay.releases) - releases_before
        require_true(
            release_count == (name in ("exit", "fire")),
            f"the {name} input released the relay {release_count} times",
        )
    door.run_shell("handgate code set Keypad-user --new", _KEYPAD_CODE.encode())
    releases_before = len(door.relay.releases)
    require_true(not door.machine.type_keys(_KEYPAD_CODE), "the keypad's keys reached another program")
    door.wait_for_release(releases_before, "a code")
    door.wait_for_lock()
    return "status follows each input; exit, fire and a code release the relay; no key reaches the console"


def check_restart_and_power_loss(door: DoorDriver) -> str:
    with door.require_locked("a restart and a power loss"):
        door.run_shell("systemctl restart handgate")
        door.force_reboot()
    return "no pulse"


def _send_signal_during_hold(door: DoorDriver, signal_name: str, hold_seconds: float) -> str:
    """Hold `door` open for `hold_seconds`, and then send the signal `signal_name` to the daemon.

    Check that the relay de-energises within `_MAX_DROP_SECONDS`, and return a summary.
    """
    releases_before, daemon_pid = len(door.relay.releases), door.get_unit_property("MainPID")
    door.run_shell("handgate hold-open on")
    door.run_shell(f"sleep {hold_seconds}")
    signal_time = door.relay.write_trace_marker(f"kill -s {signal_name} {daemon_pid}")
    door.run_shell(f"while [ -e /proc/{daemon_pid} ]; do sleep 0.5; done")
    door.wait_until_running()
    door.wait_for_lock()
    releases = door.relay.releases[releases_before:]
    require_true(len(releases) == 1, f"one hold-open released the relay {len(releases)} times")
    (release,) = releases
    require_true(release.max_gap_seconds < 1, f"the heartbeat paused for {release.max_gap_seconds:.2f} s")
    dropout_seconds = release.dropout_time - signal_time
    require_true(
        0 < dropout_seconds <= _MAX_DROP_SECONDS,
        f"the relay dropped out {dropout_seconds:.2f} s after SIG{signal_name}, limit {_MAX_DROP_SECONDS} s",
    )
    assert release.fall_time
    return (
        f"held {signal_time - release.start_time:.0f} s; the relay drops within {dropout_seconds:.2f} s, "
        f"the line is low after {release.fall_time - signal_time:.2f} s, and the daemon restarts, locked"
    )


def check_killed_daemon(door: DoorDriver) -> str:
    return _send_signal_during_hold(door, "KILL", 2)


def check_hung_daemon(door: DoorDriver) -> str:
    return _send_signal_during_hold(door, "STOP", 20)


def check_hung_system(door: DoorDriver) -> str:
    """Freeze systemd, which services the hardware watchdog, and check that the watchdog resets the guest.

    A kernel panic is not used, because the kernel then busy-loops, which is slow to emulate.
    """
    with door.require_locked("a hang of the system"):
        door.machine.start_job("echo 1 >/sys/fs/cgroup/init.scope/cgroup.freeze")
        wait_until(lambda: not door.machine.is_running, "the watchdog to reset the guest")
        door.force_reboot()
    return "the watchdog resets the machine, and the daemon restarts, locked"


STEPS: list[Step] = [
    check_settings_and_reboot,
    check_setup_and_doctor,
    check_inputs_and_keypad,
    check_restart_and_power_loss,
    check_killed_daemon,
    check_hung_daemon,
    check_hung_system,
]

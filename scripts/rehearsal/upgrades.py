"""Rehearsal steps that upgrade the first release: to a deliberately broken build, then to the checkout."""

from scripts.rehearsal.door import INSTALL_TIMEOUT_SECONDS, SITE_DIRECTORY, DoorDriver, Row, Step
from scripts.rehearsal.hands import make_synthetic_hand
from scripts.rehearsal.machine import require_true
from scripts.rehearsal.provisioning import NETWORK_UP_COMMAND, copy_source

FIRST_RELEASE_COMMIT = "b38555c0802f1f057e15d4c546b2c81608e7a0eb"
_MEMBER_HAND, _SUSPENDED_HAND, _ERASED_HAND, _IMPOSTOR_HAND = map(make_synthetic_hand, range(11, 15))
# Simulates the worst outcome of a failed migration. A broken release runs this command and then exits.
CORRUPT_DATA_COMMAND = (
    f"for file in roster.db audit.db config.toml; do echo corrupt >{SITE_DIRECTORY}/$file; done; sync"
)


def _fetch_records(door: DoorDriver) -> tuple[list[Row], list[Row]]:
    return door.get_json_rows("people list"), door.list_events()


def _require_records_preserved(door: DoorDriver, records: tuple[list[Row], list[Row]]) -> str:
    """Check that the (people, events) in `records` are intact, and return a summary.

    A later release may add fields and append events, but must not change any existing value.
    """
    people, events = _fetch_records(door)
    require_true(
        len(people) == len(records[0]) and len(events) >= len(records[1]), "people or events are missing"
    )
    for before, after in (*zip(records[0], people, strict=True), *zip(records[1], events, strict=False)):
        require_true(before.items() <= after.items(), f"the record {before} changed to {after}")
    door.run_shell("handgate audit verify")
    require_true(
        "upgrade" not in door.run_shell(f"ls {SITE_DIRECTORY}"),
        f"an upgrade snapshot remains in {SITE_DIRECTORY}",
    )
    return f"all {len(records[0])} people and {len(records[1])} events"


def install_first_release(door: DoorDriver) -> str:
    """Install release 0.1.0, and populate its site with people and events.

    The 0.1.0 installer detects a Pi only by the device tree and would skip the Pi's apt packages in the
    guest, so this step installs them first.
    """
    copy_source(door.machine.directory / "released", FIRST_RELEASE_COMMIT)
    door.machine.upload_directory(door.machine.directory / "released", "/srv/released")
    door.run_shell(
        f"{NETWORK_UP_COMMAND}; apt-get -qq update; apt-get -qq install python3-lgpio python3-picamera2"
    )
    door.install_release("released")
    door.edit_settings({"door.unlock_seconds": 2})
    door.run_shell("systemctl restart handgate")
    door.run_shell(door.prepare_enrol_command(_MEMBER_HAND, _SUSPENDED_HAND, _ERASED_HAND))
    door.run_shell("handgate code set Code-only --new", b"71930582\n")
    door.run_shell(
        f"handgate people suspend {_SUSPENDED_HAND.name}; handgate people erase {_ERASED_HAND.name} --yes"
    )
    door.require_grant(_MEMBER_HAND)
    door.require_denial(_IMPOSTOR_HAND)
    return f"{FIRST_RELEASE_COMMIT[:7]} runs, with people who are enrolled, suspended and erased"


def check_wiring_warning(door: DoorDriver) -> str:
    daemon_pid = door.get_unit_property("MainPID")
    install_job = door.start_install("checkout").wait(INSTALL_TIMEOUT_SECONDS)
    require_true(
        install_job.exit_code and "second bank of white LEDs" in install_job.stdout,
        f"no warning in:\n{install_job.stdout}",
    )
    require_true(door.get_unit_property("MainPID") == daemon_pid, "the daemon was restarted")
    return "the installer lists the rewiring, and does not restart the daemon without confirmation"


def check_rollback(door: DoorDriver) -> str:
    """Upgrade to a release that corrupts the data and crashes, and check that the upgrade is rolled back.

    The fault is injected into the release that `check_wiring_warning` built, and removed afterwards.
    """
    records, old_release = _fetch_records(door), door.get_release_path()
    init_path = door.run_shell(
        f"ls /opt/handgate/releases/*/lib/*/site-packages/edge/__init__.py | grep -v {old_release}"
    ).strip()
    original_source = door.run_shell(f"cat {init_path}")
    fault_source = (
        "import os, sys\n"
        "if 'run' in sys.argv:\n"
        f"    os.system({CORRUPT_DATA_COMMAND!r})\n"
        "    sys.exit('broken')\n"
    )
    door.run_shell(f"cat >>{init_path}", fault_source.encode())
    with door.require_locked("the failed upgrade"):
        install_job = door.start_install("checkout", "--yes").wait(INSTALL_TIMEOUT_SECONDS)
        door.run_shell(f"cat >{init_path}", original_source.encode())
        require_true(
            install_job.exit_code and "is back" in install_job.stdout,
            f"the installer did not roll back:\n{install_job.stdout}",
        )
        door.wait_until_running()
    require_true(
        "broken" in door.run_shell("journalctl -u handgate -o cat").split(), "the broken release never ran"
    )
    require_true(door.get_release_path() == old_release, "the broken release is in use")
    summary = _require_records_preserved(door, records)
    door.require_grant(_MEMBER_HAND)
    return f"a release that corrupts the data and crashes is rolled back with {summary}, and no pulse"


def check_upgrade(door: DoorDriver) -> str:
    records, old_release = _fetch_records(door), door.get_release_path()
    with door.require_locked("the upgrade"):
        door.install_release("checkout", "--yes")
    require_true(door.get_release_path() != old_release, "the old release is still in use")
    summary = _require_records_preserved(door, records)
    reason = door.require_denial(_MEMBER_HAND)
    require_true(door.get_status()["faults"], "status reports no fault for the missing LED bank")
    with door.require_locked("the rewiring"):
        door.edit_settings({"box.pins.side": 16, "box.heartbeat": True})
        door.install_release("checkout")
    door.require_grant(_MEMBER_HAND)
    require_true(door.require_denial(_SUSPENDED_HAND) == "suspended", "the upgrade lost a suspension")
    return f"keeps {summary}, with no pulse; a hand is denied ({reason}) until the box is rewired"


STEPS: list[Step] = [install_first_release, check_wiring_warning, check_rollback, check_upgrade]

"""A driver for the handgate installation in the guest: its commands, GPIO inputs and camera scenes."""

import json
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tomlkit

from scripts.rehearsal.hands import PROBE_POSE, HandFixture, write_image_list, write_scene
from scripts.rehearsal.machine import CheckFailedError, Job, VirtualMachine, require_true, wait_until
from scripts.rehearsal.provisioning import NETWORK_UP_COMMAND
from scripts.rehearsal.relay import RelayMonitor

SITE_DIRECTORY = "/var/lib/handgate"
PASSPHRASE_ENV = "HANDGATE_PASSPHRASE=only-a-rehearsal"
INSTALL_TIMEOUT_SECONDS = 7200
_MAX_ATTEMPTS = 3
INPUT_PINS = {"exit": 5, "door": 6, "fire": 13, "tamper": 19}
Row = dict[str, Any]
Step = Callable[["DoorDriver"], str]  # Returns a one-line summary, or raises CheckFailedError.


def parse_json_lines(text: str) -> list[Row]:
    return [json.loads(line) for line in text.splitlines()]


class DoorDriver:
    """Operates the guest's door through the shell, as an installer or a visitor would."""

    def __init__(self, machine: VirtualMachine) -> None:
        self.machine, self.run_shell = machine, machine.run_shell
        self.relay = RelayMonitor(machine)
        self._uploaded_scenes: set[str] = set()

    def start_install(self, source: str, options: str = "") -> Job:
        """Start /srv/`source`/scripts/install with `options`, with stderr merged into stdout."""
        return self.machine.start_job(f"{NETWORK_UP_COMMAND}; /srv/{source}/scripts/install {options} 2>&1")

    def install_release(self, source: str, options: str = "") -> str:
        """Install /srv/`source` with `options`, wait for the daemon, and return the installer's output."""
        output = self.start_install(source, options).wait_for_output(INSTALL_TIMEOUT_SECONDS)
        self.wait_until_running()
        return output

    def get_release_path(self) -> str:
        return self.run_shell("readlink /opt/handgate/current").strip()

    def get_unit_property(self, property_name: str) -> str:
        return self.run_shell(f"systemctl show --value --property {property_name} handgate").strip()

    def wait_until_running(self) -> None:
        """Wait until the daemon's systemd unit is active.

        The daemon's control socket is polled first, because each `systemctl` call is slower.
        """
        wait_command = f"until grep -q {SITE_DIRECTORY}/daemon.sock /proc/net/unix; do sleep 0.2; done"
        self.machine.start_job(
            f"{wait_command}; until systemctl -q is-active handgate; do sleep 0.2; done"
        ).wait_for_output(300)

    def wait_for_port(self, port: int) -> None:
        self.machine.start_job(
            f"until ss -Hltn sport {port} | grep -q .; do sleep 0.3; done"
        ).wait_for_output(240)

    def force_reboot(self) -> None:
        """Cut the guest's power, boot it, and wait until the daemon is running."""
        self.machine.kill_vm()
        self.machine.start_vm()
        self.wait_until_running()

    def get_json_rows(self, command: str) -> list[Row]:
        return parse_json_lines(self.run_shell(f"handgate {command} --json"))

    def get_status(self) -> Row:
        return self.get_json_rows("status")[0]

    def list_events(self, options: str = "") -> list[Row]:
        return self.get_json_rows(f"audit list --limit 100000 {options}")

    def list_person_names(self) -> set[str]:
        return {person["name"] for person in self.get_json_rows("people list")}

    def find_files_containing(self, text: str) -> list[str]:
        """Return the files of the site, and of the upgrade's rollback record, that contain `text`."""
        job = self.machine.start_job(f"grep -rlF -D skip {text} {SITE_DIRECTORY} /opt/handgate/previous*")
        return job.wait().stdout.split()

    def edit_settings(self, changes: Mapping[str, object]) -> None:
        """Write `changes`, keyed by dotted setting name, directly to config.toml."""
        settings = tomlkit.parse(self.run_shell(f"cat {SITE_DIRECTORY}/config.toml"))
        for key, value in changes.items():
            *table_names, name = key.split(".")
            table: Any = settings
            for table_name in table_names:
                table = table[table_name]
            table[name] = value
        self.run_shell(f"cat >{SITE_DIRECTORY}/config.toml; sync", tomlkit.dumps(settings).encode())

    def set_input(self, name: str, is_active: bool) -> None:
        """Simulate a contact between the pin of input `name` and ground, which is closed if `is_active`."""
        self.run_shell(
            f"echo pull-{'down' if is_active else 'up'} >/run/rehearsal/lines/sim_gpio{INPUT_PINS[name]}/pull"
        )

    def prepare_enrol_command(self, *hands: HandFixture) -> str:
        """Upload the enrolment images of `hands` to the guest, and return the command that enrols them."""
        with tempfile.TemporaryDirectory() as directory:
            write_image_list(list(hands), Path(directory))
            self.machine.upload_directory(Path(directory), "/srv/enrol")
        return "handgate enroll --csv /srv/enrol/list.csv --consent rehearsal"

    def prepare_scene_command(
        self, hand: HandFixture, pose: int = PROBE_POSE, *, is_print_spoof: bool = False
    ) -> str:
        """Upload the frames of `hand` in `pose` on first use, and return a shell command that selects them.

        After the command has run in the guest, the fake camera returns those frames. If `is_print_spoof`, the
        side frame is that of a flat print.
        """
        scene_path = f"/srv/scenes/{hand.source}-{pose}-{is_print_spoof}"
        if scene_path not in self._uploaded_scenes:
            with tempfile.TemporaryDirectory() as directory:
                Path(directory).chmod(0o755)
                write_scene(Path(directory), hand, pose, is_print_spoof=is_print_spoof)
                self.machine.upload_directory(Path(directory), scene_path)
            self._uploaded_scenes.add(scene_path)
        return f"ln -sfn {scene_path} /run/rehearsal/scene"

    @contextmanager
    def present_hand(
        self, hand: HandFixture, pose: int = PROBE_POSE, *, is_print_spoof: bool = False
    ) -> Iterator[None]:
        """Make the fake camera return an empty box for one second, and then `hand` until the block exits.

        `pose` and `is_print_spoof` are as in `prepare_scene_command`.
        """
        scene_command = self.prepare_scene_command(hand, pose, is_print_spoof=is_print_spoof)
        self.run_shell(f"sleep 1; {scene_command}")
        yield
        self.run_shell("rm /run/rehearsal/scene")

    @contextmanager
    def require_locked(self, description: str) -> Iterator[None]:
        """Fail if the relay is released during the block. `description` names the block in the error."""
        releases_before = len(self.relay.releases)
        yield
        self.relay.write_trace_marker()
        require_true(self.relay.is_low(), f"the relay's line is high after {description}")
        require_true(
            len(self.relay.releases) == releases_before, f"the relay's line went high during {description}"
        )

    def wait_for_release(self, releases_before: int, cause: str) -> None:
        """Wait until the relay's release count exceeds `releases_before`.

        `cause` names the expected trigger in the timeout message.
        """
        wait_until(lambda: len(self.relay.releases) > releases_before, f"{cause} to release the relay", 60)

    def wait_for_lock(self) -> None:
        """Wait until the relay's GPIO line is low, and the host has received the GPIO trace up to then."""
        wait_until(self.relay.is_low, "the relay's line to fall", poll_interval=0.5)
        self.relay.write_trace_marker()

    def require_grant(self, hand: HandFixture) -> None:
        """Present `hand`, and fail unless the relay is released within `_MAX_ATTEMPTS` presentations.

        Retries are needed because a guest that is short of CPU time can miss the camera's deadlines.
        """
        releases_before = len(self.relay.releases)
        for _ in range(_MAX_ATTEMPTS):
            with self.present_hand(hand), suppress(CheckFailedError):
                self.wait_for_release(releases_before, hand.name)
            if len(self.relay.releases) > releases_before:
                return self.wait_for_lock()
            print(f"    {hand.name} was not granted")

        raise CheckFailedError(f"{hand.name} did not release the relay in {_MAX_ATTEMPTS} attempts")

    def require_denial(self, hand: HandFixture, *, is_print_spoof: bool = False) -> str:
        """Present `hand`, fail unless it is denied with the relay locked, and return the logged reason.

        If `is_print_spoof`, a flat print of `hand` is presented.
        """
        start_timestamp = self.run_shell("date --utc +%FT%T").strip()
        denials: list[Row] = []

        def has_denial() -> bool:
            denials.extend(
                event for event in self.list_events("--type denied") if event["time"] >= start_timestamp
            )
            return bool(denials)

        with (
            self.require_locked(f"the presentation of {hand.name}"),
            self.present_hand(hand, is_print_spoof=is_print_spoof),
        ):
            self.run_shell("sleep 1.5")
            wait_until(has_denial, "a denied event in the log", 90, poll_interval=3)
        return str(denials[0]["reason"])

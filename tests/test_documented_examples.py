"""A test that runs the commands of two-door-site.md and daily-jobs.md verbatim on two simulated doors."""

import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

from edge.domain.settings.parser import flatten_tables
from edge.site import Site
from edge.transport.replication.replica_status import list_replica_status
from tests.support.daemon import FAST_SETTINGS, get_frames, run_daemon
from tests.support.mosquitto import Broker
from tests.support.polling import wait_until
from tests.support.storage import run_cli

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
SETUP_PAGE, DAILY_JOBS_PAGE = (
    (DOCS_DIRECTORY / page).read_text("utf-8") for page in ("two-door-site.md", "daily-jobs.md")
)
STEP_PATTERN = re.compile(r"^(front|side)\$ sudo handgate (.*)\n((?:(?!front\$|side\$|```).*\n)*)", re.M)
STDIN_BY_COMMAND = {
    "mqtt password": "a password",
    "operator add": "three unrelated words",
    "card add": "12:3456",
    "code set": "73920584",
    "people erase": "y",
}


class ExampleRunner:
    """A runner for the commands on a documentation page. Member id N is enrolled with synthetic hand N."""

    def __init__(self, doors):
        self.doors, self.pairing_codes = doors, {}

    def run_page(self, page):
        steps = STEP_PATTERN.findall(page)
        assert len(steps) == len(re.findall(r"^\w+\$ ", page, re.M))
        for door_name, command, expected_output in steps:
            if not command.startswith("nightly"):  # `nightly` would install a systemd timer on this machine.
                output = self.run_command(self.doors[door_name], shlex.split(command))
                assert expected_output in output, command

    def run_command(self, door, arguments):
        if arguments[0] == "enroll":
            return self.run_enrolment(door, arguments)
        command = " ".join(arguments[:2])
        if command == "doors list":
            self.wait_for_replication()
        resolved_arguments = [self.pairing_codes.get(argument, argument) for argument in arguments]
        output = run_cli(
            door.site.path, *resolved_arguments, stdin=STDIN_BY_COMMAND.get(command, "") + "\n"
        ).out
        if command in ("doors station", "doors join"):
            self.pairing_codes[f"{door.site.config.door.name}:CODE"] = output.strip()
        return output

    def run_enrolment(self, door, arguments):
        command = [sys.executable, "-m", "edge", "--data", door.site.path, *arguments]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            stderr_text = ""
            for pose in range(3):
                stderr_text += process.stderr.readline()
                door.send_frames(get_frames(int(arguments[1]), pose), stay_seconds=0.6)
            assert process.wait(120) == 0, stderr_text
        return stderr_text

    def wait_for_replication(self):
        station = self.doors["front"].site
        wait_until(
            lambda: (
                [status.state for status in list_replica_status(station.roster, station.clock.now())]
                == ["up to date"]
            ),
            timeout=60,
        )


def test_documented_setup_and_daily_job_commands_succeed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    documented_settings = flatten_tables(
        tomllib.loads("".join(re.findall(r"```toml\n(.*?)```", SETUP_PAGE, re.S)))
    )
    with Broker(tmp_path / "broker") as broker, ExitStack() as stack:
        doors = {}
        for name in ("front", "side"):
            settings = (
                FAST_SETTINGS
                | documented_settings
                | broker.settings
                | {"door.name": name, "mqtt.username": name}
            )
            site = stack.enter_context(Site.create(tmp_path / name, simulated=True, settings=settings))
            doors[name] = stack.enter_context(run_daemon(site))
        runner = ExampleRunner(doors)

        runner.run_page(SETUP_PAGE)
        runner.wait_for_replication()
        assert [door.present_hand(get_frames(1)) for door in doors.values()] == ["match", "match"]
        assert doors["side"].present_hand(get_frames(42)) == "wrong_door"

        runner.run_page(DAILY_JOBS_PAGE)
        runner.wait_for_replication()
        names = {person.name for person in doors["side"].site.roster.list_people()}
        assert names == {"Manager", "Member A", "Member C", "Lift engineer"}

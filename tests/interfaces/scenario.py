"""Exercises a new station and a second door through the command line, and records their output."""

import re
import shlex
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from edge.site import Site
from hw.sim.hands import draw_hand
from tests.support.audit_server import run_audit_server
from tests.support.daemon import FAST_SETTINGS, run_daemon
from tests.support.mosquitto import Broker
from tests.support.polling import wait_until
from tests.support.storage import execute_sql, run_cli

PASSPHRASE = "a passphrase for tests"
TIMEOUT_SECONDS = 60

# Standard input follows `<`.
SETUP_COMMANDS = """
schedule set office "mon-fri 08:00-18:00"
schedule set unused "sun 08:00-09:00"
schedule remove unused
holiday add Christmas 2030-12-25 --until 2030-12-26 --yearly
group set staff --schedule office --door front --reception
group set members
people add "Hand A" --id 0001 --group members --starts 2020-01-01 --expires 2090-01-01 --method any --json
enroll "Hand A" --consent form --blue 1/0_blue.bmp --white 1/0_white.bmp \
    --blue 1/2_blue.bmp --white 1/2_white.bmp --json
code set "Hand A" < 48151623
code set "Hand A" --duress < 48151624
card add "Hand A" < 0001000001
card add "Hand A" < 0001000002
card remove "Hand A" 0001000002
people add "Code B" --everywhere
code set "Code B" < 73920418
people add "Erased C"
people import members.csv --json
people import-profile --json
access "Code B" --expires 2090-01-01 --json
people renew +1y "Code B" --json
people rename "Code B" "Code D"
people set-id "Code D" 0002
people suspend "Code D"
people resume "Code D"
people erase "Erased C" --yes
operator add desk --role reception < three unrelated words
operator password desk < four other unrelated words
operator sign-out desk
operator add former --role auditor < three unrelated words
operator remove former
audit token create former --json
audit token revoke former
osdp key --new
mqtt password < a password
mqtt claim
key rotate
backup first.backup
code remove "Code D"
restore first.backup --yes
"""
DAEMON_COMMANDS = """
sim present --blue 1/1_blue.bmp --white 1/1_white.bmp --json
sim input tamper on
sim watch --seconds 0 --json
sim input tamper off
release
hold-open on --for 1m
hold-open off
lockdown on
lockdown off
lockdown on --all-doors --wait 60 --json
lockdown off --all-doors --wait 60
alarms list --json
alarms acknowledge --all
status --json
"""
QUERY_COMMANDS = """
people list --json
people search hand --json
people show "Hand A" --json
people export "Hand A" --templates
card list "Hand A" --json
explain "Hand A" --json
group list --json
schedule list --json
holiday list --json
operator list --json
calibrate --json
verify --blue 1/1_blue.bmp --white 1/1_white.bmp --json
verify --csv images.csv --json
inspect 1/1_blue.bmp --out inspected --json
audit list --json
audit export --format jsonl
audit entries --json
audit attendance --json
audit verify --json
audit token list --json
open-hours office --unattended
open-hours --end-early
backup second.backup
"""


@dataclass
class Scenario:
    directory: Path
    json_rows: dict = field(default_factory=lambda: defaultdict(list))  # By command name.
    mqtt_messages: list = field(default_factory=list)
    running_files: list = field(default_factory=list)  # The station's file paths while its daemon runs.
    # The `meta` rows of the station's audit.db while its daemon runs.
    running_meta: list = field(default_factory=list)

    def run_commands(self, commands):
        for line in commands.strip().splitlines():
            command, _, stdin = line.partition(" < ")
            arguments = shlex.split(command)
            environment = {
                "HANDGATE_DATA": "front",
                "HANDGATE_PASSPHRASE": PASSPHRASE,
                "SUDO_USER": "installer",
            }
            result = run_cli(None, *arguments, stdin=stdin, **environment)
            if "--json" in arguments or "export" in arguments:
                self.json_rows[re.match(r"[a-z]+( [a-z][a-z-]*)?", command)[0]] += result.rows


def write_drawn_hand(directory, person, pose_count):
    (directory / str(person)).mkdir()
    for pose in range(pose_count):
        hand = draw_hand(person, pose)
        Image.fromarray(hand.blue).save(directory / f"{person}/{pose}_blue.bmp")
        Image.fromarray(hand.white).save(directory / f"{person}/{pose}_white.bmp")


def run_scenario(directory):
    """Run the scenario in `directory`, which must be the working directory."""
    scenario, front, side = Scenario(directory), directory / "front", directory / "side"
    write_drawn_hand(directory, 1, 3)
    (directory / "members.csv").write_text("Member no.,Name,Group,Card\n0042,Member H,members,0001000042\n")
    (directory / "images.csv").write_text("blue,white\n1/1_blue.bmp,1/1_white.bmp\n")
    with Broker(directory / "broker") as broker, broker.open_subscriber() as listener:
        for path in (front, side):
            settings = {"door.name": path.name, "box.inputs": ["exit", "door", "fire", "tamper"]}
            Site.create(path, simulated=True, settings=FAST_SETTINGS | broker.settings | settings).close()
        station_code = run_cli(front, "doors", "station").out
        run_cli(front, "doors", "add", run_cli(side, "doors", "join", station_code).out)
        scenario.run_commands(SETUP_COMMANDS)
        with (
            Site(front) as station,
            Site(side) as door,
            run_daemon(station) as harness,
            run_daemon(door) as door_harness,
        ):
            wait_until(lambda: door.roster.count_hands(), TIMEOUT_SECONDS)
            wait_until(lambda: listener.get_payloads("handgate/doors/front/health"), TIMEOUT_SECONDS)
            scenario.run_commands(DAEMON_COMMANDS)
            for code in ("48151623", "48151624", "11223345"):
                harness.enter_code(code)
            door_harness.enter_code("48151623")
            query = "SELECT 1 FROM events WHERE type = 'granted'"
            wait_until(lambda: execute_sql(front / "doors.db", query), TIMEOUT_SECONDS)
            # Only recent decisions are published on the `access` topic, so enter the code again until a
            # decision arrives.
            wait_until(
                lambda: (
                    listener.get_payloads("handgate/doors/front/access") or not harness.enter_code("48151623")
                ),
                TIMEOUT_SECONDS,
            )
            run_cli(side, "people", "suspend", "Member H")
            wait_until(lambda: station.roster.get_person_by_name("Member H").suspended, TIMEOUT_SECONDS)
            run_cli(front, "people", "resume", "Member H")
            run_cli(front, "access", "Hand A", "--expires", "2091-01-01")
            wait_until(lambda: door.roster.get_checksum() == station.roster.get_checksum(), TIMEOUT_SECONDS)
            wait_until((front / "console/socket/backend.sock").exists, TIMEOUT_SECONDS)
            scenario.run_commands("doors list --json")
            scenario.running_files = [path.relative_to(front) for path in front.rglob("*")]
            scenario.running_meta = execute_sql(front / "audit.db", "SELECT key, value FROM meta")
        wait_until(
            lambda: b"offline" in listener.get_payloads("handgate/doors/front/availability"), TIMEOUT_SECONDS
        )
        scenario.mqtt_messages = listener.messages[:]
    with run_audit_server(front) as server:
        scenario.json_rows["audit pull"] = server.pull(directory / "auditor.db", "--json").rows
    scenario.run_commands(QUERY_COMMANDS)
    return scenario

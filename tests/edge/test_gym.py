"""An end-to-end test of a two-door gym over two simulated weeks, with real daemons, broker and auditor."""

from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta
from unittest.mock import patch
from zoneinfo import ZoneInfo

import openpyxl
import pytest
from PIL import Image

from edge.clock import Clock
from edge.site import Site
from edge.transport.replication import reports
from tests.support.audit_server import run_audit_server
from tests.support.daemon import FAST_SETTINGS, get_frames, run_daemon
from tests.support.mosquitto import Broker
from tests.support.polling import wait_until
from tests.support.storage import run_cli

ZONE = ZoneInfo("Europe/London")  # Daylight saving time starts on Sunday 31 March 2030.
HEADINGS = ["Member no.", "Name", "Group", "Valid until", "Card", "E-mail"]
MEMBERS = [
    ["001", "Coach", "staff", None, None, "coach@example.org"],
    ["002", "Same Name", "members", date(2030, 12, 31), None, None],
    ["003", "Same Name", "members", date(2030, 4, 3), None, None],
    ["004", "Card Hölder", "members", date(2030, 12, 31), "12:3456", None],
    ["005", "Leaver", "members", date(2030, 12, 31), "12:4000", None],
]
CARD, REPLACEMENT_CARD, FORMER_MEMBER_CARD, NEW_MEMBER_CARD = (
    f"{12 << 16 | card_number:010}" for card_number in (3456, 7777, 4000, 5000)
)
VISITOR_PIN = "73920418"


class Gym:
    def __init__(self, directory, broker, exit_stack):
        self.directory, self.clock_offset = directory, timedelta()
        self.paths = {door: directory / door for door in ("front", "back")}
        self._broker, self._exit_stack = broker, exit_stack

    def start_doors(self):
        for door_name, path in self.paths.items():
            door_settings = {"door.name": door_name, "door.time_zone": ZONE.key, "door.method": "any"}
            Site.create(
                path, simulated=True, settings=FAST_SETTINGS | self._broker.settings | door_settings
            ).close()
        pairing_code = run_cli(
            self.paths["back"], "doors", "join", self.run_command("doors", "station").out
        ).out
        self.run_command("doors", "add", pairing_code)
        enter_context = self._exit_stack.enter_context
        self.front, self.back = (
            enter_context(run_daemon(enter_context(Site(path)))) for path in self.paths.values()
        )

    def set_time(self, local_time):
        target_time = datetime.fromisoformat(f"2030-{local_time}").replace(tzinfo=ZONE)
        self.clock_offset = target_time - datetime.now(UTC)

    def run_command(self, *arguments, actor="manager", **options):
        return run_cli(self.paths["front"], *arguments, SUDO_USER=actor, **options)

    def wait_for_replication(self):
        def get_roster_state(door):
            return [
                (person.id, person.access, person.suspended, person.cards, person.hands)
                for person in door.site.roster.list_people()
            ]

        wait_until(lambda: get_roster_state(self.front) == get_roster_state(self.back))

    def enrol_member(self, member_id, hand_seed):
        options = []
        for pose in range(2):
            for light, frame in get_frames(hand_seed, pose).items():
                Image.fromarray(frame).save(path := self.directory / f"{light}{pose}.png")
                options += [f"--{light}", path]
        self.run_command("enroll", member_id, "--consent", "Signed form", *options, actor="desk")

    def is_front_stable_in_mode(self, mode):
        """Wait until the front door and its relay are in `mode`.

        Return whether the mode and the relay state then persist for two mode refreshes.
        """

        def is_in_mode():
            should_release = mode == "open_hours"
            return (
                self.front.get_status()["mode"] == mode
                and self.front.sim.contact.is_released == should_release
            )

        wait_until(is_in_mode)
        controller = self.front.components.mode_controller
        with patch.object(controller, "refresh_mode", wraps=controller.refresh_mode) as refresh_spy:
            wait_until(lambda: refresh_spy.call_count >= 3)  # The third call starts after two have returned.
        return is_in_mode()


@pytest.fixture
def gym(tmp_path, monkeypatch):
    monkeypatch.setattr(reports, "_MIN_REPORT_INTERVAL_SECONDS", 0.01)
    with Broker(tmp_path / "broker") as broker, ExitStack() as exit_stack:
        gym = Gym(tmp_path, broker, exit_stack)
        monkeypatch.setattr(Clock, "now", lambda _: datetime.now(UTC) + gym.clock_offset)
        gym.set_time("03-24 12:00")
        gym.start_doors()
        yield gym


def test_two_door_site_two_week_scenario(gym):
    configure_site(gym)
    run_first_week(gym)
    run_second_week(gym)
    verify_audit_reports(gym)


def configure_site(gym):
    gym.run_command("schedule", "set", "staffed", "mon-fri 09:00-17:00")
    gym.run_command("schedule", "set", "training", "daily 06:00-22:00")
    gym.run_command("holiday", "add", "Closed day", "2 April")
    gym.run_command("group", "set", "staff")
    gym.run_command("group", "set", "members", "--schedule", "training")
    gym.run_command("group", "set", "trades", "--door", "back")
    gym.run_command("open-hours", "staffed")
    workbook = openpyxl.Workbook()
    for row in [["Members, spring"], [], HEADINGS, *MEMBERS]:
        workbook.active.append(row)
    workbook.save(gym.directory / "members.xlsx")
    import_result = gym.run_command(
        "people", "import", gym.directory / "members.xlsx", "--yes", actor="owner"
    )
    assert "E-mail" in import_result.out + import_result.err
    for member_id, hand_seed in (("001", 1), ("002", 2), ("003", 3)):
        gym.enrol_member(member_id, hand_seed)
    rows = gym.run_command("people", "list", "--no-hand", "--json").rows
    assert [row["member"] for row in rows] == ["004", "005"]
    gym.wait_for_replication()


def run_first_week(gym):
    front, back = gym.front, gym.back
    gym.set_time("03-25 05:30")
    assert back.present_hand(get_frames(2)) == "outside_schedule"
    gym.set_time("03-25 09:05")
    assert gym.is_front_stable_in_mode("normal")  # Opening hours start at the day's first grant.
    front.send_frames(get_frames(1))
    assert gym.is_front_stable_in_mode("open_hours")
    assert (back.present_hand(get_frames(2)), back.present_hand(get_frames(9))) == ("match", "no_match")
    gym.set_time("03-25 17:01")
    assert gym.is_front_stable_in_mode("normal")

    gym.set_time("03-26 18:00")
    visitor_options = ("--group", "trades", "--starts", "wednesday 9am", "--expires", "1pm")
    gym.run_command("people", "add", "Visitor", *visitor_options, actor="desk")
    gym.run_command("code", "set", "Visitor", stdin=VISITOR_PIN, actor="desk")
    gym.wait_for_replication()
    wait_until(lambda: back.site.roster.find_code_owner(VISITOR_PIN))
    assert back.enter_code(VISITOR_PIN) == "not_started"
    gym.set_time("03-27 10:00")
    assert (back.enter_code(VISITOR_PIN), front.enter_code(VISITOR_PIN)) == ("code", "wrong_door")
    assert gym.is_front_stable_in_mode("normal")  # A denial does not start the opening hours.
    gym.set_time("03-27 13:01")
    assert back.enter_code(VISITOR_PIN) == "expired"

    gym.set_time("03-28 19:00")
    assert is_admitted(back, CARD)
    gym.run_command("card", "remove", "004", actor="desk")
    gym.run_command("card", "add", "004", stdin=REPLACEMENT_CARD, actor="desk")
    gym.wait_for_replication()
    assert (
        not is_admitted(back, CARD) and not is_admitted(front, CARD) and is_admitted(front, REPLACEMENT_CARD)
    )

    gym.set_time("03-29 19:00")
    assert "002" in gym.run_command("people", "suspend", "same name", code=1).err
    gym.run_command("people", "suspend", "003")
    gym.wait_for_replication()
    assert (back.present_hand(get_frames(3)), back.present_hand(get_frames(2))) == ("suspended", "match")
    gym.run_command("people", "resume", "003")
    assert is_admitted(back, FORMER_MEMBER_CARD)


def run_second_week(gym):
    front, back = gym.front, gym.back
    gym.set_time("03-31 06:30")  # 05:30 GMT, which would be outside the schedule without DST.
    assert back.present_hand(get_frames(2)) == "match"
    rows = [HEADINGS, *MEMBERS[:4], ["006", "Newcomer", "members", date(2031, 3, 31), "12:5000", None]]
    lines = (
        ";".join(f"{cell:%d.%m.%Y}" if isinstance(cell, date) else cell or "" for cell in row) for row in rows
    )
    (gym.directory / "members.csv").write_text("\r\n".join(lines), "cp1252")
    gym.run_command(
        "people",
        "import",
        gym.directory / "members.csv",
        "--sync",
        "--encoding",
        "windows-1252",
        actor="timer",
    )
    gym.wait_for_replication()
    cards = (FORMER_MEMBER_CARD, NEW_MEMBER_CARD, CARD, REPLACEMENT_CARD)
    assert [is_admitted(back, card) for card in cards] == [False, True, False, True]

    gym.set_time("04-02 10:00")
    assert (front.present_hand(get_frames(2)), front.present_hand(get_frames(1))) == ("holiday", "match")
    assert gym.is_front_stable_in_mode("normal")

    gym.set_time("04-03 10:00")
    front.send_frames(get_frames(3))
    assert gym.is_front_stable_in_mode("open_hours")
    lockdown_rows = gym.run_command("lockdown", "on", "--all-doors", "--wait", 60, "--json").rows
    assert {row["door"]: row["state"] for row in lockdown_rows} == dict.fromkeys(gym.paths, "in lockdown")
    assert gym.is_front_stable_in_mode("lockdown") and back.present_hand(get_frames(1)) == "lockdown"
    gym.run_command("lockdown", "off", "--all-doors", "--wait", 60)
    assert gym.is_front_stable_in_mode("open_hours")

    gym.set_time("04-04 18:00")
    assert gym.is_front_stable_in_mode("normal") and back.present_hand(get_frames(3)) == "expired"
    assert gym.run_command("explain", "003", "--door", "back", "--json").rows[0]["reason"] == "expired"
    gym.run_command("people", "renew", "+1y", "003", actor="desk")
    gym.wait_for_replication()
    gym.set_time("04-07 21:59")
    assert back.present_hand(get_frames(3)) == "match"


def verify_audit_reports(gym):
    gym.set_time("04-08 09:00")
    archive_path = gym.directory / "doors.db"
    for path in gym.paths.values():
        with run_audit_server(path) as door:
            door.pull(archive_path)

    def query_audit(*arguments):
        return run_cli(None, "audit", *arguments, "--from", archive_path, "--json").rows

    def summarise_entries(rows):
        return [(row["time"][:16], row["door"], row["name"], row["right"], row["given_by"]) for row in rows]

    period_options = ("--since", "27 March 9am", "--until", "28 March")
    expected = [
        ("2030-03-27T10:00", "back", "Visitor", "group trades", "desk"),
        ("2030-03-28T19:00", "back", "Card Hölder", "group members", "owner"),
        ("2030-03-28T19:00", "front", "Card Hölder", "group members", "owner"),
    ]
    assert summarise_entries(query_audit("entries", *period_options)) == expected
    wait_until(
        lambda: (
            summarise_entries(gym.run_command("audit", "entries", *period_options, "--json").rows) == expected
        )
    )
    (last_entry,) = query_audit("entries", "--since", "sunday")
    assert last_entry["time"][:16] == "2030-04-07T21:59"
    assert (last_entry["given_by"], last_entry["dates_set_by"]) == ("owner", "desk")
    attendance_rows = [
        (row["day"], row["name"], row["first"])
        for row in query_audit("attendance", "--since", "march", "--until", "march")
    ]
    assert [attendance_row for attendance_row in attendance_rows if attendance_row[1] == "Same Name"] == [
        ("2030-03-25", "Same Name", "09:05"),
        ("2030-03-29", "Same Name", "19:00"),
        ("2030-03-31", "Same Name", "06:30"),
    ]
    assert {row["door"] for row in query_audit("list", "--type", "lockdown")} == {"front", "back"}


def is_admitted(door, keypad_input):
    event, release_count = door.wait_for_decision(lambda: door.sim.type_code(keypad_input))
    assert release_count == (event.type == "granted")
    return bool(release_count)

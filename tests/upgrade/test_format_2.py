"""Data stored by commit a0f3761 stays fully readable. format_2/make describes the archive."""

from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path

import pytest

from edge.errors import UnsupportedFormatError
from edge.site import Site
from edge.tools.process import spawn_console
from tests.support.cluster import ClusterNode, poll_nodes
from tests.support.console import ROLES, ConsoleClient
from tests.support.daemon import run_daemon
from tests.support.mosquitto import Broker
from tests.support.polling import wait_until
from tests.support.storage import FakeClock, execute_sql, run_cli
from tests.upgrade.archives import (
    PASSPHRASE,
    assert_pull_resumes,
    assert_settings_and_secrets,
    extract_archive,
    is_subset,
    read_hand,
    read_json_lines,
)

ARCHIVE = Path(__file__).with_name("format_2") / "stored.tar.xz"
# Outside the schedule `office` and the opening hours, and within the visitor's validity period.
MONDAY_EVENING = datetime.fromisoformat("2090-03-06T20:00+01:00")
TIMEOUT_SECONDS = 60
PENDING_SEQS = range(87, 90)
PER_DOOR_KEYS = ("door", "allowed", "reason", "group", "ways", "last_used")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The recorded commands refer to doors.db by a relative path.
    return extract_archive(ARCHIVE, tmp_path)


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path / "broker") as broker:
        yield broker


def restore_backup(stored, name, *options):
    run_cli(stored / name, "restore", stored / "front.backup", "--yes", *options, **PASSPHRASE)
    return stored / name


def assert_same_answers(stored, site_name, answers_name, ignored_keys=(), skipped_commands=()):
    """Run the commands recorded in answers/`answers_name`.jsonl on the site `site_name`.

    Assert that each command's output matches the recorded output.
    """
    for answer in read_json_lines(stored / "answers" / f"{answers_name}.jsonl"):
        if (arguments := answer["arguments"])[0] in skipped_commands:
            continue
        is_event_query = arguments[:2] in (["audit", "list"], ["audit", "export"])
        if site_name == "site" and is_event_query and not {"--person", "--door"}.intersection(arguments):
            arguments = [*arguments, "--door", "front"]  # The recorded output has only the station's events.
        rows = run_cli(stored / site_name, *arguments, code=answer["exit_code"]).rows
        # The `why` field is a sentence, whose wording may change.
        expected = [
            {key: value for key, value in row.items() if key not in ("why", *ignored_keys)}
            for row in answer["rows"]
        ]
        for row in expected:  # A pending change is logged after the upgrade, with its versions.
            if row.get("door") == "front" and row.get("seq") in PENDING_SEQS:
                row.pop("hash", None)
        if rows and rows[-1].get("type") == "restored":  # Each restore has its own time and segment id.
            rows, expected = rows[:-1], expected[:-1]
        assert len(rows) == len(expected), answer["arguments"]
        for expected_row, row in zip(expected, rows, strict=True):
            assert is_subset(expected_row, row), f"{answer['arguments']}: expected {expected_row}, got {row}"


def get_people_by_name(site_path):
    return {row["name"]: row for row in run_cli(site_path, "people", "list", "--json").rows}


@contextmanager
def run_stored_door(site_path, broker):
    clock = FakeClock()
    clock.time = MONDAY_EVENING
    with Site(site_path) as site:
        site.change_settings(broker.settings | {"door.unlock_seconds": 0.05})
        with run_daemon(site, clock=clock) as harness:
            yield harness


@contextmanager
def connect_nodes(broker, *site_paths):
    """Yield a function that runs replication on `site_paths` until its `condition` is true."""
    with ExitStack() as stack:
        nodes = [stack.enter_context(closing(ClusterNode(path))) for path in site_paths]
        for node in nodes:
            node.site.change_settings(broker.settings)

        def replicate_until(condition):
            for node in nodes:
                node.connect()  # The MQTT keep-alive may have expired since the previous call.
            wait_until(partial(condition, *nodes), TIMEOUT_SECONDS, before_poll=lambda: poll_nodes(nodes))

        yield replicate_until


def has_same_records(station, door):
    return (
        station.site.roster.get_checksum() == door.site.roster.get_checksum()
        and station.records == door.records
    )


def publish_retained_messages(stored, broker):
    with broker.open_subscriber() as listener:
        for line in (stored / "retained.txt").read_text().splitlines():
            topic, payload = line.split()
            listener.publish(topic, bytes.fromhex(payload))


@pytest.mark.parametrize("name", ["site", "side", "backup"])
def test_command_output_is_unchanged_and_log_verifies(stored, name):
    if name == "backup":
        restore_backup(stored, name)
    assert_same_answers(stored, name, name)
    run_cli(stored / name, "audit", "verify")
    with Site(stored / name) as site:
        site.check_integrity()
        if name != "side":
            assert_settings_and_secrets(site)


def test_bulk_renewal_skips_an_unmarked_pass_and_it_can_be_marked(stored):
    result = run_cli(stored / "site", "people", "renew", "+1y", "--group", "members", "--json")
    [visitor] = [row for row in result.rows if row["name"] == "Visitor G"]
    assert "may be visitors" in result.err and visitor["expires"].startswith("2090-03-06")
    assert run_cli(stored / "site", "access", "Visitor G", "--visitor", "--json").rows[0]["visitor"]


def test_pending_revocations_are_applied_once(stored):
    site_path = stored / "site"
    query = "SELECT suspended FROM people WHERE name = 'Pending K'"
    assert execute_sql(site_path / "roster.db", query) == [(0,)]
    [(last_seq,)] = execute_sql(site_path / "audit.db", "SELECT max(seq) FROM events")
    for _ in range(2):
        assert get_people_by_name(site_path)["Member H"]["groups"] == ["staff"]
    assert execute_sql(site_path / "roster.db", query) == [(1,)]
    new_events = execute_sql(
        site_path / "audit.db", "SELECT type FROM events WHERE seq > ? ORDER BY seq", [last_seq]
    )
    assert new_events == [("person_suspended",), ("card_removed",), ("access_changed",)]


# The table below gives each credential's expected decision reason at each of `SITE_NAMES`.
SITE_NAMES = ("site", "side", "backup")
HAND_REASONS = {
    "a": ("match", "match", "match"),
    "a-left": ("duress", "duress", "duress"),
    "b": ("code_required", "wrong_door", "code_required"),
    "e": ("no_match", "match", "match"),  # Erased after the backup, while the second door was offline.
    "l": ("match", "no_match", "no_match"),  # Enrolled after the backup, while the second door was offline.
}
CODE_REASONS = {
    "0001000001": ("code", "code", "code"),
    "0001000003": ("code", "code", "code"),
    "0001000043": ("code", "code", "code"),
    "0001000044": ("suspended", "suspended", "suspended"),  # No longer in the member list.
    "91827405": ("code", "code", "code"),  # The visitor.
    "59017342": ("suspended", "suspended", "suspended"),
    "73920418": ("outside_schedule", "outside_schedule", "outside_schedule"),
    "26408193": ("wrong_door", "code", "wrong_door"),
    "0001000002": ("credential_removed",) * 3,  # The removed card.
    # The three pending revocations.
    "30917246": ("suspended", "code", "code"),
    "0001000053": ("credential_removed", "code", "code"),
    "0001000042": ("outside_schedule", "code", "code"),
}


@pytest.mark.parametrize("name", SITE_NAMES)
def test_hands_pins_and_cards_get_the_same_decisions(stored, broker, name):
    site_path = restore_backup(stored, name) if name == "backup" else stored / name
    index = SITE_NAMES.index(name)
    with run_stored_door(site_path, broker) as harness:
        for hand, reasons in HAND_REASONS.items():
            assert harness.present_hand(read_hand(stored, hand)) == reasons[index], hand
        if name != "side":
            for code, reason in [("48151623", "match"), ("48151624", "duress")]:
                harness.sim.type_code(code)
                wait_until(lambda: harness.components.code_authenticator.first_factor)
                assert harness.present_hand(read_hand(stored, "b")) == reason
        for code, reasons in CODE_REASONS.items():
            assert harness.enter_code(code) == reasons[index], code


def test_operators_and_opening_hours_are_preserved(stored, broker):
    with run_stored_door(stored / "site", broker) as harness, spawn_console(harness.site) as (_, address):
        for role in ROLES:
            with closing(ConsoleClient(harness.site, address)) as browser:
                assert browser.sign_in(f"Operator {role}", f"the password of {role}").status_code == 303
                assert browser.get("/import").status_code == (200 if role == "manager" else 403)
        assert harness.get_status()["mode"] == "normal"
        with harness.components.open_site() as site:
            site.clock.advance(hours=14)
        wait_until(lambda: harness.get_status()["mode"] == "open_hours")


def test_in_place_restore_keeps_later_changes(stored):
    restore_backup(stored, "site")
    assert_same_answers(stored, "site", "site", skipped_commands=["audit", "doors"])
    run_cli(stored / "site", "audit", "verify")


def test_restore_reapplies_changes_from_audit_archive(stored):
    site_path = restore_backup(stored, "new", "--erasures-from", stored / "doors.db")
    names = get_people_by_name(site_path).keys()
    assert names == get_people_by_name(stored / "site").keys()
    assert "Erased E" not in names and {"Late L", "Code O'C"} <= names
    run_cli(site_path, "audit", "verify")


def test_audit_archive_output_is_unchanged_and_pull_resumes(stored):
    assert_same_answers(stored, "no-site", "auditor")
    [token] = read_json_lines(stored / "answers/site-token.json")
    assert_pull_resumes(stored / "site", stored / "doors.db", token)


def test_replication_resumes_without_changing_access_rights(stored, broker):
    publish_retained_messages(stored, broker)
    station_path, door_path = stored / "site", stored / "side"
    with connect_nodes(broker, station_path, door_path) as replicate_until:
        replicate_until(has_same_records)
        assert_same_answers(stored, "side", "side-replicated")
        assert_same_answers(stored, "site", "site", skipped_commands=["audit", "doors"])

        run_cli(station_path, "people", "resume", "Suspended D")
        replicate_until(has_same_records)
        assert not get_people_by_name(door_path)["Suspended D"]["suspended"]

        run_cli(door_path, "lockdown", "on")
        door_events = run_cli(door_path, "audit", "list", "--type", "lockdown", "--json").rows
        query = "SELECT 1 FROM events WHERE hash = ?"
        replicate_until(lambda *_: execute_sql(station_path / "doors.db", query, [door_events[-1]["hash"]]))


def test_upgraded_door_keeps_its_rights_and_reports_station_of_earlier_format(stored, broker):
    publish_retained_messages(stored, broker)
    with (
        connect_nodes(broker, stored / "side") as replicate_until,
        pytest.raises(UnsupportedFormatError, match="upgrade handgate on the station"),
    ):
        replicate_until(lambda door: False)
    assert_same_answers(stored, "side", "side", skipped_commands=["audit"])


def test_restored_station_recovers_changes_from_retained_messages(stored, broker):
    publish_retained_messages(stored, broker)
    with connect_nodes(broker, restore_backup(stored, "new")) as replicate_until:
        replicate_until(lambda station: {"Late L", "Code O'C"} <= station.names)
    # A door lists a person's hands in another order than the station.
    assert_same_answers(stored, "new", "side-retained", [*PER_DOOR_KEYS, "hands"])
    images = ["--blue", "pictures/l-blue.jpg", "--white", "pictures/l-white.jpg"]
    assert run_cli(stored / "new", "verify", *images, "--json").rows[0]["match"] == "Late L"
    assert not broker.fetch_retained("handgate/roster/+/station/records/#")

"""Latched alarms at one door, through the operations and the command line."""

import json
from contextlib import closing
from datetime import timedelta

import pytest

from edge.clock import format_timestamp
from edge.domain.events import NewEvent
from edge.errors import InputError, NotFoundError
from edge.operations import credentials, people
from edge.operations.alarms import acknowledge_alarms, list_alarms
from edge.operations.backup.archive import open_backup_reader
from edge.operations.backup.create import create_backup
from edge.operations.backup.restore import restore_backup
from edge.site import Site
from edge.store.database import Database
from edge.store.log import schema
from edge.store.log.retention import prune_events
from edge.tools.process import spawn_daemon
from tests.support.daemon import FAST_SETTINGS, SIMULATION_SPEED, run_daemon
from tests.support.polling import wait_until
from tests.support.storage import run_cli


@pytest.fixture
def site(tmp_path):
    settings = FAST_SETTINGS | {"door.name": "front", "door.method": "any", "door.held_open_seconds": 1}
    with Site.create(tmp_path / "site", simulated=True, settings=settings) as site:
        yield site


def get_states(site):
    return {alarm.kind: (alarm.unacknowledged_count, alarm.is_active) for alarm in list_alarms(site)}


def acknowledge_all(site):
    acknowledge_alarms(site, "guard", {alarm.id: alarm.count for alarm in list_alarms(site)})


def test_alarms_outlast_their_cause_and_a_restart(site):
    with run_daemon(site) as harness:
        for name in ("door", "tamper"):
            harness.sim.set_input(name, True)
        wait_until(lambda: get_states(site) == {"forced_open": (1, True), "tamper": (1, True)})
        harness.sim.set_input("fire", True)
        wait_until(lambda: get_states(site).get("fire") == (1, True))
        harness.sim.set_input("fire", False)
        wait_until(lambda: get_states(site).get("held_open") == (1, True))
        for name in ("door", "tamper"):
            harness.sim.set_input(name, False)
        wait_until(lambda: not any(alarm.is_active for alarm in list_alarms(site)))
        alarms = list_alarms(site)
    assert [alarm.kind for alarm in alarms] == ["fire", "forced_open", "tamper", "held_open"]
    assert list_alarms(site) == alarms
    with run_daemon(site) as harness:
        assert list_alarms(site) == alarms
        harness.sim.set_input("tamper", True)
        wait_until(lambda: get_states(site)["tamper"] == (2, True))
        acknowledge_all(site)
        assert get_states(site) == {"tamper": (0, True)}
        assert {event.actor for event in harness.list_events("alarm_acknowledged")} == {"guard"}
        harness.sim.set_input("tamper", False)
        wait_until(lambda: not list_alarms(site))


def test_duress_and_guessing_are_latched_and_show_nothing_at_the_door(site):
    person_id = people.add_person(site, "test", "Hand A").id
    credentials.set_code(site, "test", person_id, "48151624", duress=True)
    with run_daemon(site) as harness:
        assert harness.enter_code("48151624") == "duress"
        assert [(alarm.kind, alarm.person_ids) for alarm in list_alarms(site)] == [("duress", (person_id,))]
        wait_until(lambda: harness.components.get_indication().name == "READY")
        harness.components.event_queue.record_event("guessing", reason="code")
        wait_until(lambda: "guessing" in get_states(site))


def test_killed_daemon_is_one_alarm_before_and_after_its_restart(site):
    with spawn_daemon(site, SIMULATION_SPEED) as process:
        wait_until(lambda: site.audit.db.get_meta("health"))
        process.kill()
        process.wait()
    (alarm,) = list_alarms(site)
    assert (alarm.kind, alarm.is_active) == ("daemon_died", True)
    with run_daemon(site):
        assert [(item.id, item.count, item.is_active) for item in list_alarms(site)] == [(alarm.id, 1, False)]


def test_acknowledged_crash_is_not_raised_again_at_restart(site):
    site.audit.append("started")
    site.audit.report_health({"mode": "normal"})
    site.paths.socket.touch()
    acknowledge_all(site)
    assert get_states(site) == {"daemon_died": (0, True)}
    with run_daemon(site):
        assert not list_alarms(site)


def test_alarm_is_listed_while_the_door_cannot_write_its_log(site):
    status = {"mode": "fire", "alarms": ["tamper"], "faults": {"log": "the disk is full"}}
    assert [(alarm.kind, alarm.is_active) for alarm in list_alarms(site, status)] == [
        ("fire", True),
        ("tamper", True),
    ]


def test_acknowledgement_covers_only_the_seen_occurrences(site):
    site.audit.append_all([NewEvent("forced_open")] * 2)
    (seen,) = list_alarms(site)
    site.audit.append("forced_open")
    for _ in range(2):
        acknowledge_alarms(site, "guard", {seen.id: seen.count})
    assert [(alarm.id, alarm.count, alarm.unacknowledged_count) for alarm in list_alarms(site)] == [
        (seen.id, 3, 1)
    ]
    assert site.audit.count_by_type()["alarm_acknowledged"] == 1
    acknowledge_all(site)
    site.audit.append("forced_open")
    acknowledge_alarms(site, "guard", {seen.id: 3})
    (alarm,) = list_alarms(site)
    assert alarm.id != seen.id and alarm.unacknowledged_count == 1


def test_invalid_acknowledgement_changes_nothing(site):
    site.audit.append_all([NewEvent("fire"), NewEvent("tamper")])
    fire, tamper = alarms = list_alarms(site)
    with pytest.raises(NotFoundError, match="no alarm with the id missing"):
        acknowledge_alarms(site, "guard", {fire.id: 1, "missing": 1})
    for count in (0, 2):
        with pytest.raises(InputError, match="from 1 to 1"):
            acknowledge_alarms(site, "guard", {fire.id: 1, tamper.id: count})
    assert list_alarms(site) == alarms and "alarm_acknowledged" not in site.audit.count_by_type()


def test_voided_duress_grant_counts_once_and_each_person_is_named(site):
    seq = site.audit.append("granted", person="a", reason="duress", detail={"duress": True})
    site.audit.append("denied", person="a", reason="too_late", detail={"duress": True, "withdraws": seq})
    site.audit.append("denied", person="b", reason="expired", detail={"duress": True})
    assert [(alarm.count, alarm.person_ids) for alarm in list_alarms(site)] == [(2, ("a", "b"))]


def test_unacknowledged_alarm_survives_pruning_and_a_restore(site, tmp_path, monkeypatch):
    monkeypatch.setattr("edge.operations.backup.archive.COST", 4)
    site.audit.append("fire", time="2020-01-01T00:00:00.000Z")
    acknowledge_all(site)
    prune_events(site.audit, site.audit.append("tamper", time="2020-01-01T00:00:00.000Z"))
    (alarm,) = list_alarms(site)
    assert site.audit.db.fetch_all("SELECT kind FROM alarms") == [("tamper",)]
    create_backup(site, "test", tmp_path / "backup", "a long passphrase")
    with open_backup_reader(tmp_path / "backup", "a long passphrase") as parts:
        restore_backup(tmp_path / "replacement", "test", parts)
    with Site(tmp_path / "replacement") as replacement:
        assert list_alarms(replacement) == [alarm]


def test_corrupt_alarm_row_does_not_stop_the_log(site):
    site.audit.append("tamper")
    site.audit.db.execute("UPDATE alarms SET count = '1x', person_ids = x'ff', first_time = 7")
    site.audit.append("tamper")
    assert get_states(site) == {"tamper": (2, False)}


@pytest.mark.parametrize("operation", ["append", "acknowledge", "prune"])
def test_alarm_row_that_differs_from_its_index_stops_nothing(site, operation):
    site.audit.append("tamper", time="2020-01-01T00:00:00.000Z")
    if operation == "prune":
        acknowledge_all(site)
    ((alarm_id,),) = site.audit.db.fetch_all("SELECT id FROM alarms")
    site.close()
    # Flip one bit of the row's `kind`, which follows its `id` and its empty `door`.
    row_prefix, content = alarm_id.encode() + b"tampe", site.paths.audit.read_bytes()
    assert row_prefix + b"r" in content
    site.paths.audit.write_bytes(content.replace(row_prefix + b"r", row_prefix + b"s"))
    with Site(site.path) as damaged_site:
        if operation == "append":
            damaged_site.audit.append("tamper")
            assert damaged_site.audit.count_by_type()["tamper"] == 2 and "tamper" in get_states(damaged_site)
        elif operation == "acknowledge":
            acknowledge_all(damaged_site)
        else:
            prune_events(damaged_site.audit, damaged_site.audit.append("started"))
        assert bool(list_alarms(damaged_site)) == (operation == "append")


def test_listing_cost_is_independent_of_history(site):
    def count_steps():
        steps = []
        site.audit.db._connection.set_progress_handler(lambda: steps.append(1), 1)
        list_alarms(site)
        site.audit.alarms.list_current("", ["missing"])
        site.audit.db._connection.set_progress_handler(None, 1)
        return len(steps)

    site.audit.append("tamper")
    initial_steps = count_steps()
    with site.audit.db.write_transaction():
        site.audit.db.execute_many(
            "INSERT INTO alarms VALUES (?, '', 'duress', '', '', '', '', 1, 1, '')", zip(range(1000))
        )
    site.audit.append_all([NewEvent("tamper"), NewEvent("granted")] * 500)
    assert count_steps() < 1.2 * initial_steps


def test_upgrade_keeps_only_recent_unacknowledged_duress(site):
    def append_event(event_type, age_days, **fields):
        time = format_timestamp(site.clock.now() - timedelta(age_days))
        seq = site.audit.append(event_type, time=time, clock_trusted=True, **fields)
        return site.audit.fetch_page(seq - 1, 1)[0][-1]

    append_event("granted", 400, person="old", reason="duress")
    append_event("forced_open", 3)
    append_event("denied", 2, person="waiting", reason="expired", detail={"duress": True})
    answered_hash = append_event("granted", 1, person="answered", reason="duress")
    append_event("duress_acknowledged", 1, detail={"event": answered_hash, "door": "front"})
    append_event("duress_acknowledged", 0, actor="guard", detail={"event": "a" * 64, "door": "side"})
    for sql in ("DROP TABLE alarms", "DELETE FROM _sqlite_migrations WHERE name = 'alarms'"):
        site.audit.db.execute(sql)
    site.audit.db.execute(f"PRAGMA user_version={list(schema.SCHEMA).index('alarms')}")
    with closing(Database(site.paths.audit, schema.SCHEMA)):
        assert [alarm.person_ids for alarm in list_alarms(site)] == [("waiting",)]
    relayed = site.audit.alarms.find_by_id("a" * 12)
    assert (relayed.door, relayed.is_open, relayed.acknowledged_by) == ("side", False, "guard")


def test_command_line_lists_and_acknowledges(site):
    person_id = people.add_person(site, "test", "Hand A").id
    site.audit.append_all(
        [NewEvent("granted", person_id, "duress"), *[NewEvent("tamper")] * 2, NewEvent("fire")]
    )
    duress, _, tamper = map(json.loads, run_cli(site.path, "alarms", "list", "--json").out.splitlines())
    assert duress["people"] == [{"id": person_id, "name": "Hand A"}] and tamper["count"] == 2
    assert "Hand A" in run_cli(site.path, "alarms", "list").out
    assert f"{tamper['id']}:2" in run_cli(site.path, "alarms", "acknowledge", tamper["id"], code=1).err
    for arguments in ([], ["--all", duress["id"]], [f"{duress['id']}:x"]):
        run_cli(site.path, "alarms", "acknowledge", *arguments, code=2)
    result = run_cli(site.path, "alarms", "acknowledge", duress["id"], f"{tamper['id']}:1", SUDO_USER="guard")
    assert "by guard" in result.out and "count is now 2" in result.err
    assert get_states(site) == {"fire": (1, False), "tamper": (1, False)}
    run_cli(site.path, "alarms", "acknowledge", "--all", "--json")
    assert run_cli(site.path, "alarms", "list", "--json").out == ""

"""Tests that restoring the station or a door loses no change that another node or the broker still stores."""

import shutil

import pytest

from edge.operations.backup.create import create_backup
from edge.store.roster.rules import GROUP
from tests.support.fault_injection import discard_wal, hold_write_lock, simulate_disk_full
from tests.support.storage import enrol_people, execute_sql, make_template

OLD_CODE, NEW_CODE = "73920418", "50617283"


def back_up_node(node, backup_path):
    create_backup(node.site, "test", backup_path, "a long passphrase")
    return backup_path


@pytest.mark.parametrize("source", ["door", "broker"])
def test_replaced_station_recovers_roster_and_keeps_local_changes(
    cluster, broker, node_pair, tmp_path, source
):
    station, door = node_pair
    station.run("code", "set", "Hand A", stdin=OLD_CODE)
    station.run("card", "add", "Hand A", stdin="12:3456")
    station.run("group", "set", "staff")
    station.run("people", "suspend", "Hand B")
    backup_path = back_up_node(station, tmp_path / "backup")
    if source == "broker":
        door.disconnect()
    station.run("code", "remove", "Hand A")
    station.run("card", "remove", "Hand A")
    station.run("card", "add", "Hand B", stdin="12:3456")
    station.run("people", "resume", "Hand B")
    station.run("group", "set", "staff", "--door", "front")
    enrol_people(station.site, "Hand C")
    station.run("access", "Hand C", "--group", "staff")
    cluster.wait_for_sync(door) if source == "door" else cluster.step(5)
    station.restore_backup(backup_path, tmp_path / "new")
    station.run("people", "suspend", "Hand A")
    station.run("code", "set", "Hand B", stdin=NEW_CODE)
    if source == "door":
        broker.kill()
        broker.start()
    cluster.connect()
    cluster.wait_for_sync(door)
    roster = door.site.roster
    person_a, person_b, person_c = roster.list_people()
    assert (person_a.suspended, person_a.factors) == (1, {"hand"})
    assert (person_b.suspended, person_b.factors) == (0, {"hand", "code", "card"})
    assert roster.get_person_hands(person_c.id)[0].template == make_template("Hand C")
    assert person_c.access["groups"] == ["staff"]
    assert roster.find_rule(GROUP, "staff") == {"doors": ["front"]}
    assert "person_dropped" not in door.site.audit.count_by_type()


def test_restored_station_ignores_door_older_than_backup(cluster, broker, node_pair, tmp_path):
    station, door = node_pair
    station.run("code", "set", "Hand A", stdin=OLD_CODE)
    station.run("people", "suspend", "Hand B")
    cluster.wait_for_sync(door)
    station.disconnect()
    station.run("code", "remove", "Hand A")
    station.run("people", "resume", "Hand B")
    station.restore_backup(back_up_node(station, tmp_path / "backup"), tmp_path / "new")
    station.connect()
    cluster.wait_for_sync(door)
    assert not door.site.roster.find_code_owner(OLD_CODE) and not door.site.roster.list_suspended_ids()


def test_station_recovers_enrolment_after_wal_loss(cluster, node_pair):
    station, door = node_pair
    station.close()
    roster_snapshot = station.site.paths.roster.read_bytes()
    station.open()
    station.connect()
    enrol_people(station.site, "Hand C")
    cluster.wait_for_sync(door)
    station.close()
    discard_wal(station.site.paths.roster, roster_snapshot)
    station.open()
    station.connect()
    cluster.wait_for_sync(door)
    assert door.site.roster.get_person_by_name("Hand C").hands


@pytest.mark.parametrize("source", ["log", "broker"])
def test_restored_door_converges_while_station_is_offline(cluster, node_pair, tmp_path, source):
    station, door = node_pair
    station.run("code", "set", "Hand A", stdin=OLD_CODE)
    cluster.wait_for_sync(door)
    backup_path = back_up_node(door, tmp_path / "backup")
    station.run("code", "remove", "Hand A")
    station.run("access", "Hand B", "--expires", "2020-01-01")
    cluster.wait_for_sync(door)
    station.disconnect()
    door.close()
    door.site.paths.roster.unlink()
    door.restore_backup(backup_path, tmp_path / "new" if source == "broker" else None)
    if source == "broker":
        door.connect()
    cluster.step_until(lambda: door.records == station.records)


def test_suspension_replicates_with_station_locked_and_door_disk_full(cluster, node_pair):
    station, door = node_pair
    station.run("code", "set", "Hand B", stdin=OLD_CODE)
    cluster.wait_for_sync(door)

    def is_access_revoked():
        with door.site.roster.effective_snapshot():
            return door.site.roster.list_suspended_ids() and not door.site.roster.find_code_owner(OLD_CODE)

    with hold_write_lock(station.site.paths.roster):
        station.run("people", "suspend", "Hand A")
        station.run("code", "remove", "Hand B")
        with simulate_disk_full(door.site):
            cluster.step_until(is_access_revoked)
    station.site.roster.flush_changes()
    door.site.roster.flush_changes()
    cluster.wait_for_sync(door)


def delete_files(node, *patterns):
    node.close()
    for path in (path for pattern in patterns for path in node.path.glob(pattern)):
        path.unlink()


def get_expiry(node, name="Hand A"):
    return node.site.roster.get_person_by_name(name).access.get("expires")


def test_late_recovered_change_does_not_override_newer_broker_record(cluster, node_pair, tmp_path):
    station, door = node_pair
    first_backup = back_up_node(station, tmp_path / "first")
    station.run("access", "Hand A", "--expires", "2091-01-01")
    second_backup = back_up_node(station, tmp_path / "second")
    station.run("access", "Hand A", "--expires", "2020-01-01")
    cluster.wait_for_sync(door)
    station.restore_backup(second_backup, tmp_path / "new")
    station.run("people", "suspend", "Hand B")
    delete_files(station, "audit.db*")
    station.restore_backup(first_backup)
    assert get_expiry(station) == "2091-01-01"
    station.connect()
    cluster.wait_for_sync(door)
    assert get_expiry(door) == "2020-01-01" and door.site.roster.get_person_by_name("Hand B").suspended


def test_post_restore_change_overrides_backup_of_earlier_epoch(cluster, node_pair, tmp_path):
    station, door = node_pair
    first_backup = back_up_node(station, tmp_path / "first")
    station.disconnect()
    station.run("access", "Hand A", "--expires", "2091-01-01")
    station.run("access", "Hand B", "--expires", "2092-01-01")
    second_backup = back_up_node(station, tmp_path / "second")
    station.restore_backup(first_backup, tmp_path / "new")
    station.run("access", "Hand A", "--expires", "2020-01-01")
    station.connect()
    cluster.wait_for_sync(door)
    station.restore_backup(second_backup, tmp_path / "newer")
    station.connect()
    cluster.wait_for_sync(door)
    assert (get_expiry(door), get_expiry(door, "Hand B")) == ("2020-01-01", "2092-01-01")


def test_card_removal_persists_after_loss_of_log_then_roster(cluster, node_pair, tmp_path):
    station, door = node_pair
    first_backup = back_up_node(station, tmp_path / "first")
    station.run("card", "add", "Hand A", stdin="12:3456")
    station.run("card", "add", "Hand B", stdin="12:3457")
    cluster.wait_for_sync(door)
    station.disconnect()
    station.run("card", "remove", "Hand A")
    for pattern in ("audit.db*", "roster.db*"):
        delete_files(station, pattern)
        station.restore_backup(first_backup)
    reconnect_and_sync(cluster, station, door)
    assert [len(person.cards) for person in door.site.roster.list_people()] == [0, 1]


def test_door_restored_twice_keeps_latest_replicated_state(cluster, node_pair, tmp_path):
    station, door = node_pair
    first_backup = back_up_node(door, tmp_path / "first")
    station.run("people", "suspend", "Hand A")
    cluster.wait_for_sync(door)
    second_backup = back_up_node(door, tmp_path / "second")
    station.run("people", "resume", "Hand A")
    cluster.wait_for_sync(door)
    delete_files(door, "audit.db*", "roster.db*")
    door.restore_backup(first_backup)
    door.connect()
    cluster.step_until_idle()
    cluster.wait_for_sync(door)
    door.restore_backup(second_backup)
    assert not door.site.roster.list_suspended_ids()


def test_lost_code_still_revokes_previous_code(cluster, node_pair, tmp_path):
    station, door = node_pair
    first_backup = back_up_node(station, tmp_path / "first")
    station.disconnect()
    station.run("code", "set", "Hand A", stdin=OLD_CODE)
    second_backup = back_up_node(station, tmp_path / "second")
    station.run("code", "set", "Hand A", stdin=NEW_CODE)
    delete_files(station, "roster.db*")
    station.restore_backup(first_backup)
    station.connect()
    cluster.wait_for_sync(door)
    station.restore_backup(second_backup, tmp_path / "new")
    station.connect()
    cluster.wait_for_sync(door)
    assert not door.site.roster.find_code_owner(OLD_CODE)


def test_door_returns_record_despite_corrupt_local_template(cluster, broker, node_pair, tmp_path):
    station, door = node_pair
    backup_path = back_up_node(station, tmp_path / "backup")
    station.run("access", "Hand A", "--expires", "2020-01-01")
    cluster.wait_for_sync(door)
    door.disconnect()
    execute_sql(door.site.paths.roster, "UPDATE templates SET sealed = zeroblob(99)")
    door.site.roster.record_corrupt_hands(door.site.roster.find_corrupt_hands())
    station.restore_backup(backup_path, tmp_path / "new")
    broker.kill()
    broker.start()
    cluster.connect()
    cluster.wait_for_sync(door)
    assert get_expiry(station) == "2020-01-01"


def reconnect_and_sync(cluster, station, door):
    station.connect()
    cluster.step(10)
    cluster.wait_for_sync(door)


@pytest.mark.parametrize("rollback_source", ["SD card image", "replaced unit"])
@pytest.mark.parametrize("offline_change_count", [0, 1, 12])
def test_station_rollback_without_restore_keeps_suspensions(
    cluster, node_pair, tmp_path, rollback_source, offline_change_count
):
    station, door = node_pair
    first_backup = back_up_node(station, tmp_path / "first")
    station.close()
    shutil.copytree(station.path, old_path := tmp_path / "old", ignore=shutil.ignore_patterns("reserve"))
    station.open()
    if rollback_source == "replaced unit":
        station.restore_backup(first_backup, tmp_path / "new")
    for action in ("suspend", "resume") * 2:
        station.run("people", action, "Hand A")
    station.run("people", "suspend", "Hand B")
    reconnect_and_sync(cluster, station, door)
    station.close()
    station.path = old_path
    station.open()
    for day in range(offline_change_count):
        station.run("access", "Hand B", "--expires", f"2091-01-{day + 1:02}")
    if offline_change_count:
        station.run("people", "suspend", "Hand A")
    reconnect_and_sync(cluster, station, door)
    assert len(door.site.roster.list_suspended_ids()) == 1 + bool(offline_change_count)
    second_backup = back_up_node(station, tmp_path / "second")
    station.run("people", "suspend", "Hand A")
    for backup in (second_backup, first_backup):
        delete_files(station, "roster.db*")
        station.restore_backup(backup)
        assert len(station.site.roster.list_suspended_ids()) == 2
        reconnect_and_sync(cluster, station, door)
        assert len(door.site.roster.list_suspended_ids()) == 2
        assert get_expiry(door, "Hand B") == (
            f"2091-01-{offline_change_count:02}" if offline_change_count else None
        )


def test_old_station_change_does_not_override_replacement(cluster, node_pair, tmp_path):
    station, door = node_pair
    first_backup, old_path = back_up_node(station, tmp_path / "first"), station.path
    station.disconnect()
    station.run("access", "Hand A", "--expires", "2091-01-01")
    station.restore_backup(first_backup, tmp_path / "new")
    station.run("access", "Hand A", "--expires", "2020-01-01")
    reconnect_and_sync(cluster, station, door)
    station.close()
    station.path = old_path
    station.open()
    reconnect_and_sync(cluster, station, door)
    assert get_expiry(door) == "2020-01-01"

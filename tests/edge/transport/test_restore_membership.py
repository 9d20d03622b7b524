"""Restoring a backup from before a door joined or left a station does not bring back the discarded people."""

import pytest

from edge.operations.backup.create import create_backup
from edge.store.roster.replication_state import FOLLOWER_RULE
from tests.support.storage import enrol_people, find_files_containing

LOST_FILES = pytest.mark.parametrize("lost_file", [None, "roster.db", "audit.db"])


def restore_after_file_loss(node, backup_path, lost_file):
    node.close()
    for path in node.path.glob(f"{lost_file}*") if lost_file else ():
        path.unlink()
    node.restore_backup(backup_path)


def pair_door(cluster, door, *options):
    cluster.station.run("doors", "add", door.run("doors", "join", cluster.station_code, *options).out)
    cluster.connect()
    cluster.step_until(lambda: door.names == cluster.station.names)
    cluster.wait_for_sync(door)


@LOST_FILES
@pytest.mark.parametrize("departure", ["leave", "removal"])
def test_restore_after_departure_has_no_people_until_door_rejoins(
    cluster, node_pair, tmp_path, departure, lost_file
):
    station, door = node_pair
    station.run("group", "set", "staff")
    cluster.wait_for_sync(door)
    create_backup(door.site, "test", tmp_path / "backup", "a long passphrase")
    if departure == "leave":
        door.disconnect()
        door.run("doors", "leave", "--yes")
    station.run("doors", "remove", "side", "--yes")
    cluster.step_until(lambda: not door.names)
    restore_after_file_loss(door, tmp_path / "backup", lost_file)
    assert not door.names and not door.site.roster.get_rules("group")
    assert not find_files_containing(door.path, "Hand A")
    assert bool(door.site.roster.find_rule(*FOLLOWER_RULE)) == (departure == "removal")
    if departure == "removal":
        door.connect()
        cluster.step_until_idle()
        assert not door.names and "has removed this door" in door.replicator.get_fault()
        door.disconnect()
        door.run("doors", "leave", "--yes")
    pair_door(cluster, door)
    assert door.names == {"Hand A", "Hand B"}


@LOST_FILES
def test_restore_after_joining_omits_former_local_people(cluster, tmp_path, lost_file):
    station, door = cluster.station, cluster.create_node("side")
    enrol_people(station.site, "Hand A")
    enrol_people(door.site, "Local Person")
    door.run("group", "set", "local")
    create_backup(door.site, "test", tmp_path / "backup", "a long passphrase")
    pair_door(cluster, door, "--replace")
    restore_after_file_loss(door, tmp_path / "backup", lost_file)
    assert door.names <= {"Hand A"} and not door.site.roster.get_rules("group")
    assert not find_files_containing(door.path, "Local Person")
    enrol_people(station.site, "Hand B")
    door.connect()
    cluster.step_until(lambda: door.names == {"Hand A", "Hand B"})
    cluster.wait_for_sync(door)
    assert station.names == {"Hand A", "Hand B"}

"""An import recognises an erased member after replication, key rotation and a restore."""

import pytest

from edge.operations.erased_members import ErasedMembers
from edge.operations.keys import rotate_template_key
from tests.support.audit_server import run_audit_server


def is_recognised(node):
    with node.site.roster.effective_snapshot():
        return ErasedMembers(node.site.roster).is_erased("Ann Lee", "7")


def add_member(station):
    with station.site.roster.change("test") as change:
        change.add_person("Ann Lee", member_id="7", imported=True)


def write_backup(station, path):
    station.run("backup", path, HANDGATE_PASSPHRASE="a long passphrase")


def test_erasure_survives_key_rotation_restore_and_joining(cluster, tmp_path):
    station = cluster.station
    add_member(station)
    assert not is_recognised(station)
    station.run("people", "erase", "7", "--yes")
    rotate_template_key(station.site, "test")
    write_backup(station, tmp_path / "backup")
    station.restore_backup(tmp_path / "backup", tmp_path / "replacement")
    door = cluster.add_door("back")
    cluster.connect()
    cluster.wait_for_sync(door)
    assert is_recognised(station) and is_recognised(door)


@pytest.mark.parametrize("source", ["door", "audit archive"])
def test_replacement_station_recovers_erasure_since_its_backup(cluster, tmp_path, source):
    station, door, archive_path = cluster.station, cluster.add_door("back"), None
    add_member(station)
    write_backup(station, tmp_path / "backup")
    station.run("people", "erase", "7", "--yes")
    if source == "door":
        cluster.connect()
        cluster.wait_for_sync(door)
    else:
        with run_audit_server(station.path) as server:
            server.pull(archive_path := tmp_path / "doors.db")
    station.restore_backup(tmp_path / "backup", tmp_path / "replacement", archive_path)
    if source == "door":
        station.connect()
        cluster.step_until(lambda: not station.names)
    assert is_recognised(station)

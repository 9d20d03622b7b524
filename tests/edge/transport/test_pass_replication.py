"""A visitor's pass is replicated, and a restored station recovers it from a door."""

PASS_OPTIONS = ("--everywhere", "--starts", "2090-03-06", "--expires", "2090-03-06")


def test_restored_station_does_not_renew_a_pass(cluster, node_pair, tmp_path):
    station, door = node_pair
    station.run("backup", tmp_path / "backup", HANDGATE_PASSPHRASE="a long passphrase")
    station.run("people", "add", "Visitor", "--id", "V1", "--visitor", *PASS_OPTIONS)
    cluster.wait_for_sync(door)
    station.restore_backup(tmp_path / "backup", tmp_path / "replacement")
    station.connect()
    cluster.step_until(lambda: "Visitor" in station.names)
    assert "cannot be renewed" in station.run("people", "renew", "+1y", "V1", code=1).err
    station.run("access", "V1", "--no-visitor")
    cluster.wait_for_sync(door)
    assert not door.run("people", "list", "--visitors", "--json").rows

"""Renames on a site with two doors, and the opening hours that a preview learns from another door."""

from edge.domain.open_hours import OpenHours
from edge.operations import rules


def create_rules(cluster, station, door):
    station.run("schedule", "set", "office", "daily 08:00-18:00")
    station.run("group", "set", "staff", "--schedule", "office")
    station.run("access", "Hand A", "--group", "staff")
    cluster.wait_for_sync(door)


def explain_access(node, name, hour):
    return node.run("explain", name, "--json", "--at", f"2040-01-02 {hour}:00").rows[0]


def test_follower_keeps_rights_and_opening_hours_before_and_after_it_hears(cluster, node_pair):
    station, door = node_pair
    create_rules(cluster, station, door)
    door.run("open-hours", "office", "--unattended")
    door.disconnect()
    station.run("group", "rename", "staff", "crew")
    station.run("schedule", "rename", "office", "daytime")
    station.run("access", "Hand B", "--group", "crew")
    assert station.site.roster.get_person_by_name("Hand B").access["groups"] == ["staff"]  # The door's key.
    assert "station" in door.run("group", "rename", "staff", "other", code=1).err
    door.connect()
    cluster.wait_for_sync(door)
    for name in ("Hand A", "Hand B"):
        assert explain_access(door, name, 12)["reason"] == "allowed"
        assert "schedule daytime of group crew" in explain_access(door, name, 20)["why"]
    assert "during schedule daytime" in door.run("open-hours").out
    cluster.step_until(lambda: rules.get_site_rules(station.site).doors["side"].hours)
    assert rules.get_site_rules(station.site).doors["side"].hours == OpenHours("office", unattended=True)


def test_rename_after_a_restore_undoes_no_restriction_and_joins_no_groups(cluster, node_pair, tmp_path):
    station, door = node_pair
    create_rules(cluster, station, door)
    station.run("backup", tmp_path / "backup", HANDGATE_PASSPHRASE="a long passphrase")
    station.run("schedule", "set", "office", "daily 08:00-09:00")
    station.run("group", "rename", "staff", "crew")
    cluster.wait_for_sync(door)
    station.restore_backup(tmp_path / "backup", tmp_path / "replacement")
    station.run("schedule", "rename", "office", "daytime")
    station.run("group", "set", "crew")  # The station does not yet know that this name is taken.
    station.connect()
    cluster.wait_for_sync(door)
    for node in node_pair:
        assert explain_access(node, "Hand A", 12)["reason"] == "outside_schedule"
        rows = node.run("group", "list", "--json").rows
        assert [(row["name"], row["people"]) for row in rows] == [("crew", 0), ("staff", 1)]

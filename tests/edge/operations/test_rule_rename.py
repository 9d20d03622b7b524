"""Renaming groups and schedules on the command line: nobody gains or loses a right."""

import json

import pytest

from edge.site import Site
from tests.support.site_cli import SiteCli

PASSPHRASE_ENV = {"HANDGATE_PASSPHRASE": "a long passphrase"}
MEMBER_LIST = (
    "ID,Name,Group,Card\n1,Member A,staff,0007654321\n2,Member B,Gold,0007654322\n3,Member C,gym,0007654323\n"
)


@pytest.fixture
def cli(tmp_path):
    cli = SiteCli(tmp_path, "gym", settings={"door.method": "any", "box.keypad": "wiegand"})
    cli("schedule", "set", "office", "daily 08:00-18:00")
    cli("group", "set", "staff", "--schedule", "office")
    cli("open-hours", "office")
    import_members(cli, MEMBER_LIST, "--group", "Gold=staff")
    return cli


def import_members(cli, text, *options):
    (path := cli.directory / "members.csv").write_text(text)
    return cli("people", "import", path, "--yes", *options)


def list_decisions(cli):
    return [
        cli.get_decision_reason(member_id, "--at", f"2040-01-02 {hour}:00")
        for member_id in "123"
        for hour in (12, 20)
    ]


def list_groups(cli):
    return [row["groups"] for row in cli.list_people().values()]


def test_rename_changes_every_displayed_name_and_no_decision(cli):
    decisions = list_decisions(cli)
    assert set(decisions) == {"allowed", "outside_schedule"}
    with Site(cli.path) as site:
        revision = site.roster.get_revision()
        cli("group", "rename", "STAFF", "crew")
        cli("schedule", "rename", "office", "daytime")
        assert site.roster.list_person_ids(revision) == []
    assert list_decisions(cli) == decisions
    assert list_groups(cli) == [["crew"], ["crew"], ["gym"]]
    for command, expected_names in [
        (["group", "list"], ["crew", "daytime"]),
        (["schedule", "list"], ["daytime"]),
        (["open-hours"], ["daytime"]),
        (["people", "list", "--group", "crew"], ["crew"]),
        (["people", "show", "1"], ["crew"]),
        (["access", "1"], ["crew"]),
        (["explain", "1", "--at", "2040-01-02 12:00"], ["crew", "daytime"]),
        (["explain", "1", "--at", "2040-01-02 12:00", "--json"], ["crew", "daytime"]),
    ]:
        output = cli(*command).out
        assert all(name in output for name in expected_names), command
        assert "staff" not in output and "office" not in output, command
    assert json.loads(cli("people", "export", "1").out)["access"]["groups"] == ["crew"]
    assert (
        "daytime is used by group crew, the opening hours" in cli("schedule", "remove", "daytime", code=1).err
    )


@pytest.mark.parametrize("listed_name", ["staff", "crew", "Team"])
def test_member_list_may_use_any_name_that_the_group_has_had(cli, listed_name):
    cli("group", "rename", "staff", "crew")
    cli("group", "rename", "crew", "team")
    result = import_members(cli, MEMBER_LIST.replace("staff", listed_name) + "4,Member D,Gold,0007654324\n")
    assert list_groups(cli) == [["team"], ["team"], ["gym"], ["team"]]
    assert "groups team" in result.out and "Member A" not in result.out


@pytest.mark.parametrize(
    ("command", "expected_cause"),
    [
        (["set", "Staff"], "former name of the group crew"),
        (["remove", "staff"], "former name of the group crew"),
        (["rename", "gym", "staff"], "former name of the group crew"),
        (["rename", "gym", "CREW"], "already a group called crew"),
        (["rename", "crews", "other"], "did you mean crew"),
        (["rename", "gym", " "], "is empty"),
        *(
            (["rename", "gym", name], "already means other access")
            for name in ("gold", "Everywhere", "every door", "None", "staff, gym", "Gold/gym")
        ),
    ],
)
def test_ambiguous_name_is_refused(cli, command, expected_cause):
    cli("group", "rename", "staff", "crew")
    revision = cli.get_revision()
    assert expected_cause in cli("group", *command, code=1).err
    assert cli.get_revision() == revision


def test_group_may_take_its_own_names_in_any_case(cli):
    for name, new_name in [("staff", "Staff"), ("staff", "Gold"), ("gold", "a/b"), ("A/B", "staff")]:
        cli("group", "rename", name, new_name)
        import_members(cli, MEMBER_LIST)
        assert list_groups(cli) == [[new_name], [new_name], ["gym"]]


def test_import_distinguishes_groups_whose_names_differ_only_in_case(cli):
    with Site(cli.path) as site, site.roster.change("test") as change:
        change.set_rule("group", "Staff", {})  # As a merge can leave them.
    import_members(cli, MEMBER_LIST.replace("gym", "Staff"))
    assert list_groups(cli) == [["staff"], ["staff"], ["Staff"]]


def test_removal_releases_every_name(cli):
    cli("group", "set", "old")
    cli("group", "rename", "old", "new")
    cli("group", "remove", "new")
    cli("group", "set", "old")
    cli("group", "set", "new")
    assert [row["name"] for row in cli("group", "list", "--json").rows] == ["gym", "new", "old", "staff"]


def test_restore_from_before_a_rename_keeps_the_name_and_the_rights(cli, tmp_path):
    cli("backup", tmp_path / "backup", **PASSPHRASE_ENV)
    cli("group", "rename", "staff", "crew")
    cli("access", "3", "--group", "crew")
    decisions = list_decisions(cli)
    cli("restore", tmp_path / "backup", "--yes", **PASSPHRASE_ENV)
    assert (list_decisions(cli), list_groups(cli)) == (decisions, [["crew"]] * 3)

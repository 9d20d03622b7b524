"""Tests of the access, rule, code and lockdown commands on a temporary site."""

import json

import pytest
from typer.testing import CliRunner

from edge.cli.app import build_app
from edge.errors import HandgateError
from edge.site import Site


@pytest.fixture
def site(tmp_path):
    with Site.create(tmp_path, simulated=True, settings={"door.time_zone": "Europe/London"}) as site:
        yield site


@pytest.fixture
def cli(site):
    app = build_app()

    def run_command(*arguments, stdin=None):
        result = CliRunner().invoke(
            app, ["--data", str(site.path), *arguments], stdin, catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return (
            [json.loads(line) for line in result.stdout.splitlines()]
            if "--json" in arguments
            else result.output
        )

    run_command("code", "set", "李雷", "--new", stdin="4815 1623\r\n")
    run_command("schedule", "set", "Office", "mon-fri 08:00-18:00")
    run_command("group", "set", "Staff", "--schedule", "office")
    run_command("access", "李雷", "--group", "staff")
    return run_command


def get_access_reason(cli, time_text):
    return cli("explain", "李雷", "--at", time_text, "--json")[0]["reason"]


def test_explain_reflects_rule_changes(cli):
    reasons = [get_access_reason(cli, f"2030-07-01 {time}") for time in ("17:59", "17:00Z")]
    assert reasons == ["allowed", "outside_schedule"]
    assert "schedule Office of group Staff" in cli("explain", "李雷", "--at", "2030-07-01 19:00")
    cli("holiday", "add", "Summer", "1 July 2020", "--yearly")
    assert get_access_reason(cli, "2030-07-01 12:00") == "holiday"
    cli("holiday", "remove", "summer")
    cli("lockdown", "on")
    assert get_access_reason(cli, "2030-07-01 12:00") == "lockdown"
    cli("lockdown", "off")
    cli("access", "李雷", "--expires", "2030-06-30")
    assert get_access_reason(cli, "2030-07-01 12:00") == "expired"
    cli("access", "李雷", "--expires", "never", "--method", "code+hand")
    assert get_access_reason(cli, "2030-07-01 12:00") == "no_hand_enrolled"


def test_access_update_preserves_other_fields(cli):
    cli("group", "set", "staff", "--door", "Front")
    assert cli("group", "list", "--json") == [
        {"name": "Staff", "doors": ["front"], "schedule": "Office", "reception": False, "people": 1}
    ]
    (access_row,) = cli("access", "李雷", "--starts", "2030-01-01", "--json")
    assert access_row == {
        "visitor": False,
        "name": "李雷",
        "groups": ["Staff"],
        "starts": "2030-01-01",
        "expires": None,
        "method": "code",
        "everywhere": False,
    }


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["group", "remove", "staff"], "used by 李雷"),
        (["schedule", "remove", "office"], "used by group Staff"),
        (["group", "set", "staff", "--schedule", "nights"], "no schedule called nights"),
        (["group", "set", "staff", "--door", "front,back"], "not a door's name"),
        (["access", "李雷", "--group", "stuff"], "no group called stuff"),
        (["access", "李雷", "nobody", "--no-groups"], "nobody is called"),
        (["access", "李雷", "--starts", "2030-02-01", "--expires", "2030-01-31"], "before it starts"),
        (["schedule", "set", "office", "sat 08:00-12:00", "sun 9-5"], "day or night"),
        (["holiday", "add", "Back", "2030-02-02", "--until", "2030-02-01"], "must end"),
        (["code", "set", "Other", "--new"], "already in use"),
        (["duress", "李雷", "left"], "no hand 'left'"),
        (["hold-open", "on"], "no daemon"),
    ],
)
def test_invalid_command_raises_and_leaves_roster_unchanged(site, cli, arguments, expected_message):
    revision = site.roster.get_revision()
    with pytest.raises(HandgateError, match=expected_message):
        cli(*arguments, stdin="48151623\n")
    assert site.roster.get_revision() == revision


def test_code_set_and_remove_do_not_print_code(site, cli):
    assert "90417" not in cli("code", "set", "李雷", "--duress", stdin="904172\n")
    assert [site.roster.find_code_owner(code).duress for code in ("48151623", "904172")] == [False, True]
    cli("code", "remove", "李雷")
    assert [site.roster.find_code_owner(code) for code in ("48151623", "904172")] == [None, None]
    assert get_access_reason(cli, "2030-07-01 12:00") == "no_code_set"


def test_all_doors_lockdown_applies_to_single_door_site(cli):
    for switch, expected_reason in (("on", "lockdown"), ("off", "allowed")):
        assert [door["confirmed"] for door in cli("lockdown", switch, "--all-doors", "--json")] == [True]
        assert get_access_reason(cli, "2030-07-01 12:00") == expected_reason


@pytest.mark.parametrize(("time", "is_allowed"), [("2030-01-08 09:59", True), ("2030-01-08 10:30", False)])
def test_overnight_schedule_typed_with_am_is_read_back(cli, time, is_allowed):
    cli("schedule", "set", "Office", "mon 11am-10am")
    assert cli("explain", "李雷", "--at", time, "--json")[0]["allowed"] == is_allowed

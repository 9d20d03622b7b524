"""Visitors' passes, renewals and group moves on the command line."""

import shutil
from datetime import datetime, timedelta

import pytest
import typer

from edge.domain import fields
from edge.domain.changes import merge_changes
from edge.domain.person_records import get_access
from edge.operations.backup import archive
from edge.site import Site
from edge.store.roster import record_store
from tests.support.site_cli import SiteCli

PASS_OPTIONS = ("--group", "members", "--starts", "2090-03-06", "--expires", "2090-03-06")


@pytest.fixture
def cli(tmp_path):
    cli = SiteCli(tmp_path, "members", "staff")
    cli("people", "add", "Member", "--id", "1", *PASS_OPTIONS)
    cli("people", "add", "Visitor", "--visitor", *PASS_OPTIONS)
    return cli


def get_expiries(cli):
    return {row["name"]: row["expires"] for row in cli.list_people().values()}


def read_record(cli, name):
    with Site(cli.path) as site:
        return record_store.load_record(site.roster.db, site.roster.get_person_by_name(name).id)


@pytest.mark.parametrize(
    "selection", [["Member", "Visitor"], ["--group", "members"], ["--group", "members", "--include-short"]]
)
def test_renewal_skips_a_pass(cli, selection):
    result = cli("people", "renew", "+1y", *selection)
    assert "Member (1): 6 Mar 2090 → 6 Mar 2091" in result.err and "visitor's pass" in result.err
    assert get_expiries(cli) == {"Member": "2091-03-06", "Visitor": "2090-03-06"}


def test_pass_changes_only_by_an_explicit_command(cli):
    assert "cannot be renewed" in cli("people", "renew", "+1y", "Visitor", code=1).err
    assert "needs an end" in cli("access", "Visitor", "--expires", "never", code=1).err
    assert "needs an end" in cli("people", "add", "Endless", "--visitor", code=1).err
    assert cli("people", "add", "Today", "--visitor", "--expires", "+1d", "--json").rows[0]["starts"]
    assert "2090-03-08 (visitor)" in cli("access", "Visitor", "--expires", "2090-03-08").out
    assert list(cli.list_people("--visitors")) == ["Today", "Visitor"]
    cli("access", "Visitor", "--no-visitor")
    cli("people", "renew", "+1y", "Visitor")
    assert get_expiries(cli)["Visitor"] == "2091-03-08"


def test_unmarked_short_access_is_renewed_only_on_request(cli):
    cli("people", "add", "Scheduled", *PASS_OPTIONS)
    cli("people", "add", "Walk-in", "--group", "members", "--expires", "today")
    cli("people", "add", "Monthly", "--group", "members", "--expires", "+1mo")
    before = get_expiries(cli)
    assert (
        "2 people will be skipped, because they may be"
        in cli("people", "renew", "+1y", "--group", "members").err
    )
    assert {name for name, expiry in get_expiries(cli).items() if expiry != before[name]} == {
        "Member",
        "Monthly",
    }
    cli("access", "Walk-in", "--visitor")
    assert "renewed although" in cli("people", "renew", "+1y", "--group", "members", "--include-short").err
    assert {name for name, expiry in get_expiries(cli).items() if expiry == before[name]} == {
        "Visitor",
        "Walk-in",
    }


def test_import_does_not_extend_a_pass(cli, tmp_path):
    (path := tmp_path / "list.csv").write_text("Id,Name,Group,Expires\n7,Visitor,members,2095-01-01\n")
    cli("people", "import", path, "--match-names", "--yes")
    assert cli.list_people()["Visitor"]["expires"] == "2090-03-06"
    cli("access", "1", "--visitor")
    path.write_text("Id,Name,Group,Expires\n1,Member,members,2095-01-01\n")
    result = cli("people", "import", path, "--yes", code=1)
    assert "visitor's pass" in result.err + result.out and get_expiries(cli)["Member"] == "2090-03-06"


@pytest.mark.parametrize(
    ("command", "cells"),
    [
        (["people", "suspend", "1"], "members,2095-01-01,active"),
        (["people", "suspend", "1"], "staff,2090-03-06,active"),
        (["access", "1"], "members,2095-01-01,inactive"),
        (["access", "1", "--no-groups"], "none,2095-01-01,active"),
    ],
)
def test_import_does_not_extend_a_pass_that_opens_no_door_now(cli, tmp_path, command, cells):
    cli("schedule", "set", "office", "mon 09:00-17:00")
    cli("group", "set", "members", "--schedule", "office")
    cli("access", "1", "--visitor")
    cli(*command)
    (path := tmp_path / "list.csv").write_text(f"Id,Name,Group,Expires,Status\n1,Member,{cells}\n")
    assert "visitor's pass" in cli("people", "import", path, "--yes", code=1).err


def test_merge_never_leaves_a_member_with_the_end_of_a_pass(cli, tmp_path):
    shutil.copytree(cli.path, tmp_path / "copy")
    cli("access", "Visitor", "--no-visitor", "--expires", "2095-01-01")
    member_record, cli.path = read_record(cli, "Visitor"), tmp_path / "copy"
    cli("access", "Visitor", "--expires", "2090-03-07")
    access = get_access(merge_changes(member_record, read_record(cli, "Visitor").values()))
    assert (access[fields.VISITOR], access[fields.EXPIRES]) == (True, "2090-03-07")


def test_restore_recovers_passes_from_the_backup_and_the_log(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "COST", 4)
    monkeypatch.setenv("HANDGATE_PASSPHRASE", "a long passphrase")
    cli("backup", tmp_path / "backup")
    cli("access", "Member", "--visitor")
    (cli.path / "roster.db").write_bytes(b"rubbish" * 999)
    cli("restore", tmp_path / "backup", "--yes")
    assert list(cli.list_people("--visitors")) == ["1", "Visitor"]


def test_move_previews_access_and_keeps_other_groups(cli):
    cli("schedule", "set", "office", "mon-fri 09:00-17:00")
    cli("group", "set", "staff", "--schedule", "office")
    cli("group", "set", "lockers", "--schedule", "office")
    cli("access", "Member", "--group", "members", "--group", "lockers")
    cli("people", "add", "Locker", "--group", "lockers")
    cli("people", "add", "Owner", "--everywhere")
    arguments = "people", "move", "Member", "Locker", "Owner", "--from", "Members", "--to", "staff"
    revision, preview = cli.get_revision(), cli(*arguments, stdin="n\n", code=1).err
    assert cli.get_revision() == revision and "Member (1): lockers, members → lockers, staff" in preview
    assert "1 person will lose access to door" in preview and "gain" not in preview
    assert "not in the group to leave" in preview and "every door in place of groups" in preview
    assert [row["groups"] for row in cli(*arguments, "--yes", "--json").rows] == [
        ["lockers", "staff"],
        ["lockers"],
        [],
    ]
    assert cli.get_revision() == revision + 1
    cli("people", "move", "--group", "lockers", "--from", "lockers", "--yes")
    assert list(cli.list_people("--no-door")) == ["Locker"]
    assert "will gain access" in cli("people", "move", "Locker", "--to", "staff", "--yes").err


def test_change_during_the_question_stops_a_renewal(cli, monkeypatch):
    monkeypatch.setattr(typer, "confirm", lambda *_, **__: cli("people", "renew", "+1y", "Member"))
    assert "changed meanwhile" in cli.run_with_tty("people", "renew", "+1y", "--group", "members", code=1).err
    assert get_expiries(cli)["Member"] == "2091-03-06"


def test_rule_change_during_the_question_stops_a_move(cli, monkeypatch):
    monkeypatch.setattr(typer, "confirm", lambda *_, **__: cli("group", "remove", "staff"))
    assert "nothing was saved" in cli("people", "move", "Member", "--to", "staff", code=1).err
    assert cli.list_people()["1"]["groups"] == ["members"]


def test_adding_a_namesake_asks_first_at_a_terminal(cli):
    assert "Member (1)" in cli.run_with_tty("people", "add", "member", stdin="n\n", code=1).err
    assert len(cli.list_people()) == 2
    assert "Someone else has this name" in cli("people", "add", "member").err


def test_card_has_its_date_without_the_log(cli):
    cli("card", "add", "Member", stdin="12:3456")
    [row] = cli("card", "list", "Member", "--json").rows
    (cli.path / "audit.db").write_bytes(b"rubbish" * 999)
    [recovered_row] = cli("card", "list", "Member", "--json").rows
    logged_at, recovered_at = (datetime.fromisoformat(item["added"]) for item in (row, recovered_row))
    assert logged_at.tzinfo and abs(logged_at - recovered_at) <= timedelta(seconds=1)

import json
from base64 import b64decode

import pytest

from edge.site import Site
from tests.support.storage import EDGE_CASE_NAMES, make_site, make_template, run_cli


@pytest.mark.parametrize("name", EDGE_CASE_NAMES)
def test_people_commands_escape_control_characters_in_names(tmp_path, name):
    path = make_site(tmp_path / "site", name)
    for command in (["list"], ["show", name]):
        assert run_cli(path, "people", *command, "--json").rows[0]["name"] == name
    escaped_name = name.replace("\x1b", "\\u001b").replace("\x07", "\\u0007")
    for command in (["list"], ["show", name], ["suspend", name], ["erase", name, "--yes"]):
        assert escaped_name in run_cli(path, "people", *command).out
    assert escaped_name in run_cli(path, "people", "show", name, code=1).err


def test_suspend_resume_and_rename(tmp_path):
    path = make_site(tmp_path / "site", "Hand A", "Hand B")
    run_cli(path, "people", "suspend", "hand a")
    assert [row["suspended"] for row in run_cli(path, "people", "list", "--json").rows] == [True, False]
    run_cli(path, "people", "resume", "hand a")
    run_cli(path, "people", "rename", "Hand A", "Hand C")
    rows = run_cli(path, "people", "list", "--json").rows
    assert [(row["name"], row["suspended"]) for row in rows] == [("Hand B", False), ("Hand C", False)]
    events = run_cli(path, "audit", "list", "--json", "--limit", "3").rows
    assert [(row["type"], row["name"]) for row in events] == [
        (f"person_{action}", "Hand C") for action in ("suspended", "resumed", "renamed")
    ]


def test_export_writes_single_person_data_and_logs_event(tmp_path):
    path, output_path = make_site(tmp_path / "site", "Hand A", "Hand B"), tmp_path / "request.json"
    assert "templates" not in run_cli(path, "people", "export", "Hand A").rows[0]
    run_cli(path, "people", "export", "Hand A", "--templates", "--out", output_path)
    document = json.loads(output_path.read_text())
    assert (document["consent"], output_path.stat().st_mode & 0o777) == ("Signed form", 0o600)
    assert b64decode(document["templates"][document["hands"][0]["id"]]) == make_template("Hand A")
    assert {event["person"] for event in document["events"]} == {document["id"]}
    assert document["events"][-1]["type"] == "person_exported"


def test_erase_requires_confirmation_and_keeps_events_by_id(tmp_path):
    path = make_site(tmp_path / "site", "Hand A")
    with Site(path) as site:
        person_id = site.roster.get_person_by_name("Hand A").id
    run_cli(path, "people", "erase", "Hand A", stdin="n\n", code=1)
    run_cli(path, "people", "erase", "Hand A", stdin="y\n")
    events = run_cli(path, "audit", "list", "--json", "--person", person_id).rows
    assert [(row["type"], row["name"]) for row in events][1:] == [
        ("hand_enrolled", None),
        ("person_erased", None),
    ]

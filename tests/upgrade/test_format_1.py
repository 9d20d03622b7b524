"""Data stored by release 0.1.0 stays fully readable. format_1/make describes the archive."""

import re
import shlex
from pathlib import Path

import pytest

from edge.site import Site
from tests.support.audit_server import run_audit_server
from tests.support.daemon import run_daemon
from tests.support.polling import wait_until
from tests.support.storage import execute_sql, run_cli
from tests.test_project import iter_commands
from tests.upgrade.archives import (
    PASSPHRASE,
    assert_pull_resumes,
    assert_settings_and_secrets,
    extract_archive,
    is_subset,
    read_hand,
    read_json_lines,
)

ARCHIVE = Path(__file__).with_name("format_1") / "stored.tar.xz"


@pytest.fixture
def stored(tmp_path):
    return extract_archive(ARCHIVE, tmp_path)


@pytest.fixture(params=["site", "backup"])
def upgraded_site(request, stored):
    """Return (site path, output reader) for the archived site, or for a site restored from its backup.

    The reader takes a subject name, and returns the JSON rows that release 0.1.0 printed for that subject.
    """
    path = stored / request.param
    if request.param == "backup":
        run_cli(path, "restore", stored / "front.backup", **PASSPHRASE)
    return path, lambda subject: read_recorded_output(stored, f"{request.param}-{subject}.jsonl")


def read_recorded_output(stored, name):
    return read_json_lines(stored / "said" / name)


def test_people_and_their_fields_are_preserved(upgraded_site):
    path, read_expected = upgraded_site
    assert is_subset(read_expected("people"), run_cli(path, "people", "list", "--json").rows)
    for expected in read_expected("shown"):
        [actual] = run_cli(path, "people", "show", expected["id"], "--json").rows
        assert is_subset(expected, actual), (expected, actual)


def test_access_decisions_are_unchanged(upgraded_site):
    path, read_expected = upgraded_site
    for expected in read_expected("explained"):
        person_id, time_text = expected["asked"]
        [actual] = run_cli(path, "explain", person_id, "--at", time_text, "--json").rows
        assert (actual["allowed"], actual["reason"]) == (expected["allowed"], expected["reason"]), expected


def test_events_are_preserved_and_log_verifies(upgraded_site):
    path, read_expected = upgraded_site
    events = read_expected("events")
    assert is_subset(events, run_cli(path, "audit", "export", "--format", "jsonl").rows[: len(events)])
    run_cli(path, "audit", "verify")


def test_settings_and_secrets_are_preserved(upgraded_site):
    with Site(upgraded_site[0]) as site:
        assert_settings_and_secrets(site)


def test_hands_and_pins_get_the_same_decisions(upgraded_site, stored):
    with Site(upgraded_site[0]) as site, run_daemon(site) as harness:
        assert [harness.present_hand(read_hand(stored, name)) for name in ("a", "a-left", "b", "e")] == [
            *("match", "duress", "code_required"),
            "match" if upgraded_site[0].name == "backup" else "no_match",
        ]
        for code, reason in [("48151623", "match"), ("48151624", "duress")]:
            harness.sim.type_code(code)
            wait_until(lambda: harness.components.code_authenticator.first_factor)
            assert harness.present_hand(read_hand(stored, "b")) == reason
        codes = {"59017342": "suspended", "26408193": "wrong_door", "91827405": "not_started"}
        assert {code: harness.enter_code(code) for code in codes} == codes


@pytest.mark.parametrize("is_replacement", [False, True])
def test_restore_reapplies_later_erasure(stored, is_replacement):
    path = stored / ("new" if is_replacement else "site")
    options = ["--erasures-from", stored / "doors.db"] if is_replacement else []
    run_cli(path, "restore", stored / "front.backup", "--yes", *options, **PASSPHRASE)
    people = {person["id"] for person in run_cli(path, "people", "list", "--json").rows}
    assert people == {person["id"] for person in read_recorded_output(stored, "site-people.jsonl")}
    run_cli(path, "audit", "verify")


def test_pull_resumes_with_stored_archive_token_and_fingerprint(stored):
    [token] = read_recorded_output(stored, "token.json")
    assert_pull_resumes(stored / "site", stored / "doors.db", token)


def test_commands_and_options_still_exist():
    current_options = {
        name: {spelling for option in command.params for spelling in (*option.opts, *option.secondary_opts)}
        for name, command in iter_commands()
    }
    for line in ARCHIVE.with_name("commands.txt").read_text().splitlines():
        assert set(re.findall(r" (-[\w-]+)", line)) <= current_options[line.partition(" -")[0]], line


# The examples in the 0.1.0 manual. Standard input follows `<`. Other tests cover the examples that need a
# broker, an audit server, a data set or a hand in the box.
EXAMPLES = """
schedule set office "mon-fri 08:00-18:00" "sat 09:00-13:00"
schedule set nights "sat,sun 10pm-6am" "holidays 10:00-14:00"
group set staff --schedule office
group set stores --all-doors --any-time
holiday add Easter 2030-04-19 --until 2030-04-22 --yearly
access "Hand A" --group staff --expires 2031-03-31
access "Hand A" "Later G" --starts none --expires never --method door
explain "Hand A" --at "2030-12-25 10:00"
explain "Hand A" --at "friday 7am" --json
explain "Hand A" --at 2030-12-24T18:30Z
group list
schedule list
holiday list
holiday remove Easter
schedule remove nights
code set "Hand A" < 60417293
code set "Hand A" --duress < 60417294
code remove "Hand A" --duress
code remove "Hand A"
code set "Code H" --new < 30917246
duress "Hand A" none
card remove "Hand A"
people show "Hand A"
people rename "Code H" "Code I"
people suspend "Code I"
people resume "Code I"
people export "Hand A" --out export.json --templates
people erase "Code I" --yes
verify --blue pictures/a-blue.jpg --white pictures/a-white.jpg
verify --white pictures/a-white.jpg --claim "Hand A"
inspect pictures/a-blue.jpg pictures/a-white.jpg --out inspected
audit list --type denied --since 24h
audit list --person "Hand A" --since 2030-03-01 --until 2030-03-31
audit export --since 2030-01-01 --out quarter.csv
audit token list
audit token revoke head-office
key rotate
osdp key --new
mqtt password < another
status --json
lockdown on
lockdown off
hold-open on --for 20m
hold-open off
sim input exit on
sim input exit off
sim code < 11223345
sim present --blue pictures/b-blue.jpg --white pictures/b-white.jpg --stay 1
backup new.backup
audit verify
"""


def test_documented_examples_still_run(stored, monkeypatch):
    monkeypatch.chdir(stored)
    with Site(stored / "site") as site, run_daemon(site):
        for example in EXAMPLES.strip().splitlines():
            command, _, stdin = example.partition(" < ")
            run_cli(site.path, *shlex.split(command), stdin=stdin, **PASSPHRASE)


def test_corrupt_archived_event_grants_no_access(stored):
    with run_audit_server(stored / "site", "another") as door:
        run_cli(door.site_path, "access", "Later G", "--starts", "2090-03-20")
        door.pull(stored / "doors.db")
    execute_sql(stored / "doors.db", "UPDATE events SET detail = replace(detail, '2090-03-20', '2010-03-20')")
    options = ["--erasures-from", stored / "doors.db"]
    run_cli(stored / "new", "restore", stored / "front.backup", *options, **PASSPHRASE)
    assert run_cli(stored / "new", "explain", "Later G", "--json").rows[0]["reason"] == "not_started"


def test_restore_replays_events_in_0_1_0_format(stored):
    path, late_id = stored / "site", "0123456789abcdef0123"
    with Site(path) as site:
        id_a, id_b, id_c = (
            site.roster.get_person_by_name(name).id for name in ("Hand A", "Händ B", "Code O'C")
        )
        site.audit.append("card_removed", person=id_a)
        site.audit.append("code_set", person=id_b, detail={"duress": False})
        site.audit.append("code_removed", person=id_c, detail={"duress": False})
        site.audit.append("person_added", person=late_id)
        site.audit.db.execute("INSERT INTO names VALUES (?, 'Late H')", [late_id])
    (path / "roster.db").unlink()
    out = run_cli(path, "restore", stored / "front.backup", "--yes", **PASSPHRASE).out
    assert "Händ B: set their code again" in out
    with Site(path) as site:
        owners = [site.roster.find_code_owner(code) for code in ("48151623", "73920418", "48151624")]
        assert list(map(bool, owners)) == [False, False, True]
        assert not site.roster.get_person(id_a).cards
        assert site.roster.get_person_by_name("Code O'C").id == id_c
    [person] = (row for row in run_cli(path, "people", "list", "--json").rows if row["id"] == late_id)
    assert (person["name"], person["everywhere"]) == ("Late H", True)

"""Tests of the commands for member ids, duplicate names, list filters, access rights and cards."""

from datetime import UTC, date, datetime, timedelta

import pytest

from edge.domain.durations import parse_duration
from edge.domain.events import NewEvent
from edge.domain.policy import Access
from edge.domain.validity_period import extend_access
from edge.site import Site
from edge.store.roster.replication_state import REPORT_META_PREFIX
from tests.support.site_cli import SiteCli
from tests.support.storage import enrol_people, find_files_containing, run_cli


@pytest.fixture
def cli(tmp_path):
    return SiteCli(tmp_path, "members", "staff", settings={"door.method": "any"})


def test_duplicate_names_are_resolved_by_id_or_prompt(cli):
    cli("people", "add", "Sam Lee", "--id", "007")
    assert "this name too" in cli("people", "add", "sam lee", "--id", "7").err
    assert "belongs to" in cli("people", "add", "Other", "--id", "007", code=1).err
    stderr = cli("people", "suspend", "Sam Lee", code=1).err
    assert "(007)" in stderr and "(7)" in stderr
    assert "2. sam lee: id 7" in cli.run_with_tty("people", "suspend", "Sam Lee", stdin="3\n2\n").err
    assert list(cli.list_people("--suspended")) == ["7"]
    assert len(cli("audit", "list", "--person", "007", "--json").rows) == 1


def test_search_ignores_accents_and_suggests_fuzzy_matches(cli):
    for name in ("José Müller", "Søren O'Neill", "李雷"):
        cli("people", "add", name)

    def search_names(*query_terms):
        return [row["name"] for row in cli("people", "search", *query_terms, "--json").rows]

    assert search_names("muller", "jose") == search_names("Muler") == ["José Müller"]
    assert search_names("soren oneill") == ["Søren O'Neill"]
    assert search_names("雷") == ["李雷"]
    assert search_names("zzz") == []
    assert "did you mean José Müller?" in cli("people", "erase", "Jose Muler", "--yes", code=1).err


def test_list_filters_and_bulk_updates(cli):
    with Site(cli.path) as site:
        enrol_people(site, "D")
    cli("people", "add", "A", "--group", "members", "--expires", "this month")
    cli("people", "add", "B", "--group", "members", "--expires", "next month")
    cli("people", "add", "C", "--group", "staff", "--expires", "2020-01-31")
    for filters, expected in [
        (["--expiring", "this month"], "A"),
        (["--expiring", "70d"], "AB"),
        (["--expired"], "C"),
        (["--no-hand"], "ABC"),
        (["--no-door"], "D"),
        (["--group", "Staff", "--no-hand"], "C"),
    ]:
        assert "".join(cli.list_people(*filters)) == expected
    assert "did you mean staff" in cli("people", "list", "--group", "staf", code=1).err
    cli("people", "suspend", "--group", "members")
    cli("people", "resume", "A", "C")
    assert list(cli.list_people("--suspended")) == ["B"]
    assert "their access has no end:\n  D (" in cli("people", "renew", "C", "D", "c", "+1y").err
    assert cli.list_people()["C"]["expires"][:4] == str(datetime.now(UTC).year + 1)
    cli("people", "erase", "A", "nobody", "--yes", code=1)
    cli("people", "erase", "A", "B", "--yes")
    assert list(cli.list_people()) == ["C", "D"]


@pytest.mark.parametrize(
    ("expiry", "duration", "expected"),
    [
        (date(2030, 6, 14), "+1y", date(2031, 6, 14)),
        (date(2030, 2, 28), "+1mo", date(2030, 3, 31)),
        (date(2020, 6, 14), "+1y", date(2031, 1, 10)),
        (date(2030, 1, 10), "+2h", datetime(2030, 1, 11, 2, tzinfo=UTC)),
        (datetime(2030, 1, 10, 9, tzinfo=UTC), "+2h", datetime(2030, 1, 10, 14, tzinfo=UTC)),
        (None, "+1y", None),
    ],
)
def test_renewal_starts_at_later_of_expiry_and_now(expiry, duration, expected):
    now = datetime(2030, 1, 10, 12, tzinfo=UTC)
    assert extend_access(Access(expires=expiry), parse_duration(duration), now, UTC).expires == expected


def test_first_group_changes_default_access_only_for_new_people(tmp_path):
    cli = SiteCli(tmp_path)
    cli("code", "set", "Early", "--new", stdin="48150926")
    assert "new person has no door" in cli("group", "set", "staff").err
    assert "no door opens" in cli("code", "set", "Late", "--new", stdin="90417263").err
    assert (cli.get_decision_reason("Early"), cli.get_decision_reason("Late")) == ("allowed", "no_door")
    cli("access", "Late", "--group", "staff")
    assert cli("explain", "Late", "--json").rows[0]["group"] == "staff"
    cli("access", "Late", "--no-groups")
    cli("group", "remove", "staff")
    assert (cli.get_decision_reason("Early"), cli.get_decision_reason("Late")) == ("allowed", "no_door")
    cli("access", "Late", "--everywhere")
    assert cli.get_decision_reason("Late") == "allowed"


def test_unknown_door_name_is_rejected_with_suggestion(cli):
    assert "did you mean front" in cli("group", "set", "staff", "--door", "frnt", code=1).err
    cli("people", "add", "A")
    assert "did you mean front" in cli("explain", "A", "--door", "frnt", code=1).err


def test_station_explains_access_at_follower_door(cli):
    with Site(cli.path) as site, site.roster.change("test") as change:
        change.set_rule("door", "ab" * 32, {"name": "back"})
    cli("group", "set", "staff", "--door", "back")
    cli("people", "add", "A", "--group", "staff")
    cli("card", "add", "A", stdin="1:1")
    assert cli.get_decision_reason("A") == "wrong_door"
    assert cli.get_decision_reason("A", "--door", "Back") == "allowed"
    for report, reason in [
        ({"method": "code+hand"}, "no_hand_enrolled"),
        ({"own_lockdown": True}, "lockdown"),
    ]:
        with Site(cli.path) as site:
            site.roster.db.set_meta(REPORT_META_PREFIX + "ab" * 32, report)
        assert cli.get_decision_reason("A", "--door", "back") == reason


def test_access_is_limited_to_validity_period(cli):
    cli("people", "add", "V", "--everywhere", "--starts", "2030-03-01 21:00", "--expires", "midnight")
    cli("card", "add", "V", stdin="1:1")
    times = ("01 20:59", "01 21:00", "01 23:59", "02 00:00")
    reasons = [cli.get_decision_reason("V", "--at", f"2030-03-{time}") for time in times]
    assert reasons == ["not_started", "allowed", "allowed", "expired"]
    cli("access", "V", "--starts", "none", "--expires", "today")
    assert cli.get_decision_reason("V") == "allowed"


def test_explain_past_time_uses_current_rules_and_prints_events(cli):
    person_id = cli("people", "add", "A", "--json").rows[0]["id"]
    past_time = f"{datetime.now(UTC).date() - timedelta(2)}T09:00"
    with Site(cli.path) as site:
        site.audit.append_all(
            [NewEvent("granted", person_id, "match", time=f"{past_time}:10.000Z", clock_trusted=True)]
        )
    output = cli("explain", "A", "--at", past_time).out
    assert "is refused" in output and "today's rules" in output and "09:00:10 granted" in output
    assert "today's rules" not in cli("explain", "A", "--at", "tomorrow").out


def test_card_remove_keeps_other_credentials_and_logs_no_number(cli):
    cli("people", "add", "A")
    cli("code", "set", "A", stdin="00481509")
    for number in ("12:3456", "04:A2:2B:1C"):
        cli("card", "add", "A", stdin=number)
    reader_outputs = ("0000789888", "0077736732")
    assert {cli.find_credential_owner(input_text) for input_text in reader_outputs} == {("A", "card")}
    assert "say which" in cli("card", "remove", "A", code=1).err
    cli("card", "remove", "A", "789888")
    owners = [
        cli.find_credential_owner(input_text)
        for input_text in ("0000789888", "0077736732", "00481509", "481509")
    ]
    assert owners == [None, ("A", "card"), ("A", "code"), None]
    assert not any(text in cli("audit", "export").out for text in ("12:3456", "789888", "481509"))
    cli("people", "erase", "A", "--yes")
    assert find_files_containing(cli.path, "26:12:3456") == []


def test_card_number_is_unique_across_people_and_factors(cli):
    cli("code", "set", "A", "--new", stdin="0000789888")
    cli("people", "add", "B")
    assert "in use as a code" in cli("card", "add", "B", stdin="12:3456", code=1).err
    cli("card", "add", "A", stdin="12:3456")
    assert (cli.find_credential_owner("0000789888"), cli.list_people()["A"]["code"]) == (("A", "card"), False)
    assert "belongs to A" in cli("card", "add", "B", "--format", "32", stdin="789888", code=1).err
    assert "in use" in cli("code", "set", "B", stdin="789888", code=1).err


def test_card_set_requires_keypad_or_osdp(tmp_path):
    Site.create(tmp_path).close()
    run_cli(tmp_path, "people", "add", "A")
    assert "set box.keypad" in run_cli(tmp_path, "card", "set", "A", stdin="1:1", code=1).err


def test_two_factor_door_accepts_card_and_pin_without_enrolled_hand(tmp_path):
    cli = SiteCli(tmp_path, settings={"door.method": "code+hand"})
    assert "cannot come in yet" in cli("code", "set", "A", "--new", stdin="48150926").err
    cli("card", "add", "A", stdin="1:1")
    assert "is let in by card+code" in cli("explain", "A").out


def test_pin_only_person_can_add_and_remove_hand(tmp_path):
    cli = SiteCli(tmp_path)
    cli("code", "set", "A", "--new", stdin="48150926")
    with Site(cli.path) as site, site.roster.change("test") as change:
        for side in ("left", "right"):
            change.record_consent(person_id := site.roster.get_person_by_name("A").id, f"form {side}")
            change.add_hand(person_id, b"template", 1, label=side)
    assert "is let in by code or hand" in cli("explain", "A").out
    cli("people", "remove-hand", "A", "Right")
    hands = cli("people", "show", "A", "--json").rows[0]["hands"]
    assert [(hand["label"], hand["consent"]) for hand in hands] == [("left", "form left")]

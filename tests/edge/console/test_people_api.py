"""Bulk changes, visitors' passes, namesakes and repeated additions, through the back end's socket."""

import json
from datetime import date, timedelta

import pytest

from edge.backend.people import MAX_TICKS
from edge.backend.submissions import SubmissionCache
from edge.operations import access, credentials, people, rules
from edge.operations.rule_rename import rename_rule
from edge.store.roster.roster import Roster
from edge.transport.console.protocol import SUBMISSION_HEADER

EXPIRY = date(2090, 1, 1)


@pytest.fixture
def member_ids(backend):
    for name in ("Members", "Trial", "Staff"):
        rules.set_group(backend.site, "test", name, reception=name != "Staff")
    return [add_person(backend, f"Member {index}") for index in range(3)]


def add_person(backend, name, **options):
    return people.add_person(
        backend.site, "test", name, **{"groups": ["Members"], "expires": EXPIRY} | options
    ).id


def read_ticks(backend):
    versions = backend.send("reception", "GET", "/people").json()["versions"]
    return [" ".join(f"{id}.{version}" for id, version in versions.items())]


def submit_form(backend, path, body, role="reception", **submission):
    header = json.dumps({"version": backend.get_version(path)} | submission)
    return backend.send(role, "POST", path, {SUBMISSION_HEADER: header}, json=body).json()


def get_preview_text(response):
    return "\n".join(consequence["text"] for consequence in response["consequences"])


def get_years(backend):
    return [person.access["expires"][:4] for person in backend.site.roster.list_people()]


def test_renewal_previews_dates_and_skips_with_reasons(backend, member_ids):
    today = backend.site.clock.now().date()
    skipped_ids = [
        add_person(backend, "Pass", visitor=True),
        add_person(backend, "Old pass", expires=today + timedelta(1)),
        add_person(backend, "Life", expires=None),
        add_person(backend, "Staff", groups=["Staff"]),
    ]
    skipped_people, body = (
        backend.site.roster.get_people(skipped_ids),
        {"ids": read_ticks(backend), "length": "+1y"},
    )
    revision, preview = backend.site.roster.get_revision(), submit_form(backend, "/renewals", body)
    text = get_preview_text(preview)
    assert "3 people will be renewed" in text and text.count("1 Jan 2090 → 1 Jan 2091") == 3
    for expected in ("extends:\nPass", "or less:\nOld pass", "no end:\nLife", "change their access:\nStaff"):
        assert expected in text
    result = submit_form(backend, "/renewals", body, confirmation=preview["confirmation"])
    assert result["message"] == "Renewed 3 people. Skipped 4."
    assert backend.site.roster.get_people(skipped_ids) == skipped_people
    assert backend.site.roster.get_revision() == revision + 1


@pytest.mark.parametrize("all_found", [False, True])
def test_two_desks_renew_a_member_once(backend, member_ids, all_found):
    body = {"ids": read_ticks(backend), "all_found": all_found, "length": "+1y"}
    preview = submit_form(backend, "/renewals", body)
    access.renew_access(backend.site, "colleague", member_ids[1:2], "+1y")
    people.erase_people(backend.site, "colleague", member_ids[2:])
    result = submit_form(backend, "/renewals", body, confirmation=preview["confirmation"])
    assert result["code"] == "stale" and [event["actor"] for event in result["changes"]] == ["colleague"] * 2
    assert (
        "Member 1" in result["message"]
        and "erased" in result["message"]
        and "Member 0" not in result["message"]
    )
    assert get_years(backend) == ["2090", "2091"]


@pytest.mark.parametrize("all_found", [False, True])
def test_versions_are_checked_in_the_transaction(backend, member_ids, monkeypatch, all_found):
    original_change = Roster.change

    def begin_after_renewal(*arguments, **options):
        monkeypatch.setattr(Roster, "change", original_change)
        access.renew_access(backend.site, "colleague", member_ids[:1], "+1y")
        return original_change(*arguments, **options)

    monkeypatch.setattr(Roster, "change", begin_after_renewal)
    body = {"ids": read_ticks(backend), "all_found": all_found, "length": "+1y"}
    assert backend.send("manager", "POST", "/renewals", json=body).json()["code"] == "stale"
    assert get_years(backend) == ["2091", "2090", "2090"]


@pytest.mark.parametrize("is_preview_stored", [True, False])
def test_all_found_changes_only_the_previewed_people(backend, member_ids, is_preview_stored):
    body = {"q": "member", "all_found": True, "length": "+1y"}
    preview = submit_form(backend, "/renewals", body)
    add_person(backend, "Member 3")
    if not is_preview_stored:  # A preview in another tab replaces it.
        submit_form(backend, "/renewals", body | {"length": "+1mo"})
    submit_form(backend, "/renewals", body, confirmation=preview["confirmation"])
    assert get_years(backend) == ["2091" if is_preview_stored else "2090"] * 3 + ["2090"]


def test_reception_moves_only_within_delegated_groups(backend, member_ids):
    staff_id = add_person(backend, "Staff", groups=["Members", "Staff"])
    rename_rule(backend.site, "test", "group", "Trial", "Taster")
    body = {"all_found": True, "from_group": "Members"}
    assert "Members → Taster" in get_preview_text(
        submit_form(backend, "/group-moves", body | {"to_group": "Trial"})
    )
    assert submit_form(backend, "/group-moves", body | {"to_group": "Staff"})["code"] == "not_permitted"
    assert "3 people will lose access" in get_preview_text(submit_form(backend, "/group-moves", body))
    backend.send("reception", "POST", "/group-moves", json=body | {"to_group": "Trial"}).raise_for_status()
    groups = [people.get_person(backend.site, id).access["groups"] for id in (*member_ids, staff_id)]
    assert groups == [["Trial"]] * 3 + [["Members", "Staff"]]


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("/renewals", {"length": "+1y"}, "nobody is ticked"),
        ("/renewals", {"length": "+1y", "ids": list(map(str, range(MAX_TICKS + 1)))}, "at most 1,000"),
        ("/renewals", {"length": "+1y", "all_found": True, "q": "membr"}, "nobody matches"),
        ("/group-moves", {"all_found": True}, "choose a group"),
        ("/group-moves", {"all_found": True, "to_group": "Members"}, "in that group already"),
    ],
)
def test_invalid_bulk_change_names_its_cause(backend, member_ids, path, body, expected):
    assert expected in submit_form(backend, path, body)["message"]


def test_person_routes_change_a_pass_only_explicitly(backend, member_ids):
    body = {"name": "Pass", "groups": ["Members"], "starts": "2090-01-01 09:00", "expires": "2090-01-01"}
    path = f"/people/{submit_form(backend, '/people', body | {'visitor': True})['id']}"

    def update_access(**fields):
        response = backend.send("reception", "PUT", f"{path}/access", json={"groups": ["Members"]} | fields)
        return response.status_code, backend.send("reception", "GET", path).json()["person"]["is_visitor"]

    assert backend.send("reception", "GET", path).json()["person"]["status"] == "not_started"
    assert "cannot be renewed" in submit_form(backend, f"{path}/renewal", {"length": "+1y"})["message"]
    assert update_access() == (400, True)
    assert update_access(starts="2090-01-01", expires="2090-01-02") == (200, True)
    assert update_access(starts="2090-01-01", expires="2090-01-02", visitor=False) == (200, False)
    assert "may be a visitor" in get_preview_text(submit_form(backend, f"{path}/renewal", {"length": "+1y"}))


def test_namesakes_and_cards_have_distinct_labels(backend, member_ids):
    twin_ids = [add_person(backend, "Twin", person_id=f"{'a' * 19}{digit}") for digit in range(2)]
    tags = backend.send("auditor", "GET", "/people").json()["tags"]
    assert len(set(tags.values())) == len(tags) and tags[twin_ids[0]].startswith("added ")
    text = get_preview_text(submit_form(backend, "/people", {"name": " TWIN"}))
    assert all(f"Twin ({tags[id]})" in text for id in twin_ids) and backend.site.roster.count_people() == 5
    for number in ("0005000022", "0005000122"):
        credentials.add_card(backend.site, "test", twin_ids[0], number)
    response = backend.send("auditor", "GET", f"/people/{twin_ids[0]}")
    first_card, second_card = response.json()["cards"]
    assert (
        first_card["title"] != second_card["title"]
        and first_card["added_at"]
        and "50001" not in response.text
    )


def test_repeated_addition_after_a_restart_adds_nobody(backend, member_ids):
    def submit_after_restart():
        backend.state.submissions = SubmissionCache()
        return submit_form(backend, "/people", {"name": "Once", "groups": ["Members"]}, submission="same")

    person_id = submit_after_restart()["id"]
    revision = backend.site.roster.get_revision()
    assert submit_after_restart()["id"] == person_id and backend.site.roster.get_revision() == revision
    people.erase_people(backend.site, "test", [person_id])
    assert "erased" in submit_after_restart()["message"] and backend.site.roster.count_people() == 3

"""The Rules page: consequences, renames, and forms on a live page."""

from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from edge.domain.schedule import Holiday
from edge.operations import access, modes, people, rules
from edge.operations.rule_rename import rename_rule
from edge.transport.console.protocol import SUBMISSION_HEADER
from tests.support.browser import check_accessibility, expect_text, fill_fields, press_button, submit_form


def preview_change(backend, method, path, **options):
    """Send a write without confirming it. Return the consequences, or [] if it was saved at once."""
    revision = backend.site.roster.get_revision()
    headers = {SUBMISSION_HEADER: f'{{"version": "{backend.get_version(path)}"}}'}
    response = backend.send("manager", method, path, headers, **options)
    assert response.is_success or response.json()["code"] == "unconfirmed", response.text
    assert (backend.site.roster.get_revision() != revision) == response.is_success
    return [item["text"] for item in response.json().get("consequences", ())]


@pytest.fixture
def site(backend):
    site = backend.site
    rules.set_schedule(site, "test", "office", ["mon-fri 08:00-18:00"])
    rules.set_group(site, "test", "staff", schedule="office")
    rules.set_group(site, "test", "keys")
    for letter in "ABCD":
        people.add_person(site, "test", f"Member {letter}", letter, groups=["staff"])
    people.add_person(site, "test", "Keyholder", groups=["staff", "keys"])
    people.add_person(site, "test", "Leaver", groups=["staff"], expires=date(2020, 1, 1))
    people.set_suspended(site, "test", [people.add_person(site, "test", "Barred", groups=["staff"]).id], True)
    return site


def test_schedule_edit_names_who_is_affected_and_the_door(backend, site):
    modes.set_open_hours(site, "test", "office", unattended=True)
    body = {"name": "office", "hours": [*["08:00-17:00"] * 5, "10:00-12:00", "", ""]}
    texts = preview_change(backend, "POST", "/rules/schedules", json=body)
    names = "Who: Member A (A), Member B (B), Member C (C) and 1 more."
    assert texts[-4:] == [  # A sentence about the present time may come first.
        "Door front will stand unlocked on Sat 10:00-12:00, even if nobody has come in.",
        "Door front will no longer stand unlocked on Mon-Fri 17:00-18:00.",
        f"4 people will lose access to door front on Mon-Fri 17:00-18:00. {names}",
        f"4 people will gain access to door front on Sat 10:00-12:00. {names}",
    ]


def test_preview_follows_changes_to_people(backend, site):
    body = {"name": "staff", "all_doors": True}
    assert preview_change(backend, "POST", "/rules/groups", json=body)[0].startswith("4 people will gain")
    person_ids = [site.roster.get_person_by_name(f"Member {letter}").id for letter in "ABC"]
    people.set_suspended(site, "test", person_ids[:1], True)
    access.update_access(site, "test", person_ids[1:2], groups=["keys"])
    with site.roster.change("test") as change:
        change.erase_person(person_ids[2])
    (text,) = preview_change(backend, "POST", "/rules/groups", json=body)
    assert text.startswith("1 person will gain") and text.endswith("Who: Member D (D).")


def test_holiday_and_its_removal_are_previewed(backend, site):
    body = {"name": "Refit", "first": "2090-08-01"}
    (text,) = preview_change(backend, "POST", "/rules/holidays", json=body)
    assert text.startswith("4 people will lose access to door front on Tue 1 Aug 2090 08:00-18:00.")
    assert backend.send("manager", "POST", "/rules/holidays", json=body).is_success
    (text,) = preview_change(backend, "DELETE", "/rules?kind=holiday&name=Refit")
    assert text.startswith("4 people will gain access to door front on Tue 1 Aug 2090 08:00-18:00.")


def test_opening_hours_say_whether_the_door_unlocks_or_locks_now(backend, site):
    rules.set_schedule(site, "test", "always", ["daily 00:00-24:00"])
    body = {"schedule": "always", "unattended": True}
    assert "will be unlocked now" in preview_change(backend, "PUT", "/rules/open-hours", json=body)[0]
    assert backend.send("manager", "PUT", "/rules/open-hours", json=body).is_success
    assert "will lock now" in preview_change(backend, "PUT", "/rules/open-hours", json={})[0]


def test_first_and_last_group_and_delegation_are_previewed(backend):
    body = {"name": "first", "all_doors": True, "reception": True}
    reception_text, default_text = preview_change(backend, "POST", "/rules/groups", json=body)
    assert "Reception will be able to give the group first" in reception_text and "no door" in default_text
    assert backend.send("manager", "POST", "/rules/groups", json=body).is_success
    (text,) = preview_change(backend, "DELETE", "/rules?kind=group&name=first")
    assert "a new person will get every door" in text


def test_change_without_consequences_is_saved_at_once(backend, site):
    for path, body in [
        ("/rules/groups", {"name": "empty", "all_doors": True}),
        ("/rules/groups", {"name": "staff", "doors": ["front"], "schedule": "office"}),
        ("/rules/schedules", {"name": "unused", "hours": ["all day"] * 8}),
        ("/rules/holidays", {"name": "Sunday", "first": "2090-08-06"}),
        ("/rules/names", {"kind": "group", "name": "staff", "new_name": "crew"}),
    ]:
        assert preview_change(backend, "POST", path, json=body) == []


@pytest.mark.parametrize(
    ("path", "fields"),
    [("/rules/groups", {"all_doors": True}), ("/rules/schedules", {"hours": ["all day"] * 8})],
)
def test_edit_form_with_the_current_version_cannot_restore_a_removed_rule(backend, path, fields):
    assert (
        backend.send("manager", "POST", path, json={"name": "gone", "new": False} | fields).status_code == 404
    )


def test_open_dialog_stays_with_its_rule_while_the_page_changes(page_factory, demo):
    site, tomorrow = demo.site, demo.site.clock.now().astimezone(demo.site.zone).date() + timedelta(1)
    rules.set_schedule(site, "test", "Nights", ["daily 22:00-06:00"])
    rules.add_holiday(site, "test", "Fair", Holiday(tomorrow, tomorrow))
    rules.set_group(site, "test", "Guards", schedule="Nights")
    person = people.add_person(site, "test", "Night Guard", groups=["Guards"])
    page = page_factory("manager", "Rules")
    bars = page.get_by_role("table", name="The coming days of Nights").get_by_role("img")
    for index, hours in ((1, "00:00-06:00"), (2, "22:00-24:00")):
        expect(bars.nth(index)).to_have_attribute("aria-label", hours)
    press_button(page, "Remove Guards")
    expect_text(page, "It is used by Night Guard")
    press_button(page, "Cancel")

    press_button(page, "Edit Guards")
    page.get_by_role("combobox", name="Hours").select_option("")
    rules.set_group(site, "colleague", "A group that sorts first")
    rename_rule(site, "colleague", "group", "Guards", "Wardens")
    press_button(page, "Save the group")
    expect_text(page, "Guards to Wardens")
    expect(page.get_by_role("heading", name="Group Wardens")).to_be_visible()
    press_button(page, "Save the group")
    expect_text(page, "1 person will gain access to door front")
    check_accessibility(page, "rules-consequences")
    submit_form(page, "Confirm")
    assert rules.get_rules(site).groups["Guards"].schedule is None

    press_button(page, "Rename Wardens")
    fill_fields(page, {"New name": "<b>Watch</b>"})
    submit_form(page, "Rename it")
    expect_text(page, "Formerly Guards, Wardens")
    check_accessibility(page, "rules-grid")
    for path in (f"/people/{person.id}", "/people?group=Wardens", "/people/new", "/log"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text("<b>Watch</b>")

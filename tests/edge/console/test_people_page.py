"""The People page in Chromium: ticks, previews, visitors and the export."""

import csv
from datetime import date
from pathlib import Path

from playwright.sync_api import expect

from edge.backend.people import MAX_TICKS, PAGE_SIZE
from edge.operations import access, credentials, people
from tests.support.browser import (
    check_accessibility,
    expect_text,
    fill_fields,
    follow_link,
    press_button,
    submit_form,
)


def add_people(demo, names):
    member_access = {"groups": ["Members"], "everywhere": False, "expires": "2090-01-01"}
    with demo.site.roster.change("test") as change:
        return [change.add_person(name, access=member_access) for name in names]


def search_people(page, text, count_text):
    page.get_by_label("Search").fill(text)
    expect(page.locator("#count")).to_have_text(count_text)


def test_ticks_outlast_navigation_and_a_stale_renewal(page_factory, demo):
    person_ids = add_people(demo, [f"Ticked {index:02}" for index in range(PAGE_SIZE + 2)])
    page = page_factory("reception", "People")
    search_people(page, "ticked 00", "1 person")
    page.get_by_label("Tick Ticked 00").check()
    search_people(page, "ticked", "52 people")
    follow_link(page, "Next")
    page.get_by_label("Tick everyone on this page").check()
    expect_text(page, "3 ticked, 1 not on this page")
    access.renew_access(demo.site, "colleague", person_ids[-1:], "+1y")
    expect_text(page, "1 Jan 2091")
    expect(page.get_by_label("Tick Ticked 51")).to_be_checked()
    check_accessibility(page, "people-ticked")
    press_button(page, "Renew…")
    expect_text(page, "Those ticked (3)")
    press_button(page, "Preview")
    expect_text(page, "changed since you ticked them: Ticked 51")
    expect_text(page, "Those ticked (3)")
    check_accessibility(page, "people-stale")
    press_button(page, "Untick those who changed")
    submit_form(page, "Preview")
    expect_text(page, "Renewed 2 people")
    expect_text(page, "0 ticked")
    years = [person.access["expires"][:4] for person in demo.site.roster.get_people(person_ids)]
    assert years == ["2091", *["2090"] * (PAGE_SIZE - 1), "2091", "2091"]
    page.get_by_label("Tick Ticked 50").check()
    press_button(page, "Clear the ticks")
    expect(page.get_by_label("Tick Ticked 50")).not_to_be_checked()


def test_move_of_all_found_follows_the_search(page_factory, demo):
    person_ids = add_people(demo, ["Moved Twin"] * 2)
    people.add_person(
        demo.site, "test", "Moved Guest", groups=["Visitors"], expires=date(2090, 1, 1), visitor=True
    )
    page = page_factory("reception", "People")
    search_people(page, "moved", "3 people")
    assert len(set(page.locator("tbody tr").all_inner_texts())) == 3
    check_accessibility(page, "people-namesakes")
    press_button(page, "Change groups…")
    page.get_by_label("All 3 found").check()
    page.get_by_label("Take them out of").select_option("Members")
    page.get_by_label("Add them to").select_option("Off-peak")
    press_button(page, "Preview")
    expect_text(page, "2 people will lose access")
    check_accessibility(page, "people-move")
    submit_form(page, "Confirm")
    assert [person.access["groups"] for person in demo.site.roster.get_people(person_ids)] == [
        ["Off-peak"]
    ] * 2


def test_visitor_has_a_start_and_becomes_a_member_explicitly(page_factory, demo):
    page = page_factory("reception", "People")
    follow_link(page, "Add a visitor")
    fill_fields(
        page, {"Name": "Lift Engineer", "First day": "2090-03-06", "From": "09:00", "Last day": "2090-03-06"}
    )
    check_accessibility(page, "visitor")
    submit_form(page, "Add the visitor")
    person_id = demo.site.roster.get_person_by_name("Lift Engineer").id
    for number in ("0005000022", "0005000122"):
        credentials.add_card(demo.site, "test", person_id, number)
    expect(page.get_by_role("button", name="Card ending in 22")).to_have_count(2)
    expect_text(page, "6 Mar 2090, 09:00")
    expect(page.get_by_role("button", name="Renew")).to_have_count(0)
    check_accessibility(page, "visitor-page")
    press_button(page, "Make a member")
    submit_form(page, "Make them a member")
    expect(page.get_by_role("button", name="Renew")).to_have_count(1)


def test_export_has_the_filtered_list_as_text(page_factory, demo):
    person_ids = add_people(demo, ["=Exported()", "Exported Zoë"])
    credentials.add_card(demo.site, "test", person_ids[1], "0005123456")
    page = page_factory("manager", "People")
    page.get_by_label("Search").fill("exported")
    with page.expect_download() as download_info:
        press_button(page, "Export this list")
    text = Path(download_info.value.path()).read_text("utf-8-sig")
    rows = [(row["Name"], row["Gets in with"], row["Ends"]) for row in csv.DictReader(text.splitlines())]
    assert rows == [("'=Exported()", "Nothing yet", "2090-01-01"), ("Exported Zoë", "Card", "2090-01-01")]
    event = demo.get_last_event("people_exported")
    assert "5123456" not in text and (event.actor, event.details) == ("console:manager", {"count": 2})


def test_form_size_allows_the_most_ticks(client_factory):
    ticks = " ".join(f"{index:020x}.{'0' * 16}" for index in range(MAX_TICKS))
    response = client_factory("reception").post_form("/people/renew", ids=ticks, length="+1y")
    assert response.status_code == 409 and "995 more" in response.text

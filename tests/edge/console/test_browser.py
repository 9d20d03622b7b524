"""Tests of each console page's main workflow in Chromium."""

import json

from playwright.sync_api import expect

from edge.operations import operators, people, rules
from edge.tools.demo_site import DURESS_PIN
from edge.transport.control import client as daemon
from tests.support.browser import (
    check_accessibility,
    expect_text,
    fill_fields,
    follow_link,
    press_button,
    submit_form,
)
from tests.support.daemon import get_frames
from tests.support.polling import wait_until


def get_release_count(demo):
    return daemon.get_status(demo.site)["relay_releases"]


def test_wrong_password_shows_error_and_sign_out_ends_session(page_factory, demo):
    page = page_factory(None)
    fill_fields(page, {"Name": "nobody", "Password": "not the password"})
    press_button(page, "Sign in")
    expect_text(page, "The name or the password is wrong")
    check_accessibility(page, "sign-in")
    page = page_factory("auditor")
    page.goto("/import")
    check_accessibility(page, "error")
    page.goto("/account")
    check_accessibility(page, "account")
    submit_form(page, "Sign out")
    page.goto("/log")
    assert page.url.endswith("/sign-in")


def test_poll_that_fails_during_sign_out_does_not_redirect(page_factory):
    page, held_routes = page_factory("auditor"), []
    page.goto("/account")
    page.route("/sign-out", lambda route: held_routes.append((route, route.fetch())))
    press_button(page, "Sign out")
    expect_text(page, "Sign in again")
    wait_until(lambda: page.title() and held_routes)  # The handler runs only during a Playwright call.
    [(route, response)] = held_routes
    with page.expect_navigation():
        route.fulfill(response=response)
    assert page.url.endswith("/sign-in")


def test_dashboard_controls_door_and_shows_events(page_factory, demo):
    page, initial_count = page_factory("manager"), get_release_count(demo)
    submit_form(page, "Let someone in")
    assert (
        get_release_count(demo) == initial_count + 1
        and demo.get_last_event("released").actor == "console:manager"
    )
    press_button(page, "Show hand")
    expect(page.locator("#latest li").first).to_contain_text("Demo Person 01")
    check_accessibility(page, "now")
    press_button(page, "Hold open")
    submit_form(page, "Hold it open")
    assert daemon.get_status(demo.site)["mode"] == "held"
    submit_form(page, "Lock it again")
    press_button(page, "Lock down")
    submit_form(page, "Lock down now")
    assert daemon.get_status(demo.site)["mode"] == "lockdown"
    press_button(page, "End the lockdown")
    submit_form(page, "End it")
    press_button(page, "Camera unplugged")
    expect_text(page, "Cards and PINs still work")
    press_button(page, "Camera unplugged")
    expect(page.locator("#doors")).not_to_contain_text("camera")


def test_duress_alert_shows_on_every_page_until_acknowledged(page_factory, demo):
    page = page_factory("manager", "Rules")
    press_button(page, "New holiday")
    daemon.send_request(demo.site, "sim_code", code=DURESS_PIN)
    expect_text(page, "DURESS: Demo Person 01")
    expect(page).to_have_title("DURESS · Rules · handgate")
    expect(page.locator("dialog[open] #alerts")).to_be_visible()
    page.goto("/nothing")
    expect(page).to_have_title("DURESS · There is no such page · handgate")
    check_accessibility(page, "error")
    follow_link(page, "Now")
    check_accessibility(page, "duress")
    submit_form(page, "Help has been called")
    assert not page.locator(".duress").count()
    assert demo.get_last_event("duress_acknowledged").actor == "console:manager"


def test_people_page_supports_incremental_search_and_bulk_renewal(page_factory, demo):
    page, old_expiry = page_factory("reception", "People"), demo.get_person(11).access["expires"]
    check_accessibility(page, "people")
    long_name_id = people.add_person(demo.site, "test", "W" * 100, "M" * 100).id
    for path in (f"/people/{long_name_id}", "/people"):
        page.goto(path)
        check_accessibility(page, "long-name")
    page.get_by_label("Search").press_sequentially("d01")
    expect_text(page, "10 people")
    for number in (11, 12):
        page.get_by_label(f"Tick Demo Person {number}").check()
    press_button(page, "Renew…")
    submit_form(page, "Preview")
    expect_text(page, "Renewed 2 people")
    assert demo.get_person(11).access["expires"] == f"{int(old_expiry[:4]) + 1}{old_expiry[4:]}".replace(
        "02-29", "02-28"
    )


def test_visitor_pin_unlocks_door(page_factory, demo):
    page = page_factory("reception")
    follow_link(page, "Add a visitor")
    fill_fields(page, {"Name": "Demo Visitor"})
    check_accessibility(page, "visitor")
    submit_form(page, "Add the visitor")
    pin, initial_count = page.locator("#pin").inner_text(), get_release_count(demo)
    daemon.send_request(demo.site, "sim_code", code=pin)
    wait_until(lambda: get_release_count(demo) > initial_count)
    visitor = demo.site.roster.get_person_by_name("Demo Visitor")
    assert demo.get_last_event("granted").person == visitor.id and visitor.access["expires"]
    assert pin not in page.reload().text()


def test_person_page_explains_suspends_exports_and_erases(page_factory, demo):
    page, person = page_factory("manager"), demo.get_person(2)
    page.goto(f"/people/{person.id}")
    press_button(page, "Suspend")
    submit_form(page, "Suspend them")
    expect(page.locator("#why")).to_contain_text("They are suspended")
    check_accessibility(page, "person")
    press_button(page, "Change their access")
    fill_fields(page, {"Last day": "2090-05-06", "Until": "18:30"})
    check_accessibility(page, "person-access")
    submit_form(page, "Save")
    expect_text(page, "6 May 2090, 18:30")
    with page.expect_download() as download:
        press_button(page, "Export a copy")
    document = json.loads(download.value.path().read_text("utf-8"))
    assert document["name"] == person.name and "templates" not in document
    press_button(page, "Erase")
    fill_fields(page, {"type their name": person.name})
    submit_form(page, "Erase for good")
    assert demo.site.roster.is_erased(person.id)


def test_hand_and_card_enrolled_in_console_unlock_door(page_factory, demo):
    page = page_factory("reception", "People")
    follow_link(page, "Add a person")
    fill_fields(page, {"Name": "Demo Newcomer"})
    page.get_by_label("Members").check()
    check_accessibility(page, "new-person")
    submit_form(page, "Add them")
    fill_fields(page, {"How did they agree": "signed form 12"})
    page.get_by_label("been told this").check()
    check_accessibility(page, "consent")
    submit_form(page, "Start")
    expect_text(page, "Put one open hand")
    demo.harness.sim.insert_hand(**get_frames(101, 0))
    expect_text(page, "Placement 1 of 3 is good")
    expect(page.locator(".sight polygon")).to_be_visible()
    # Save the HTML for a later accessibility check. On a busy machine, checking now would make the enrolment
    # time out.
    enrolment_html = page.content()
    demo.harness.sim.remove_hand()
    expect(page.locator(".sight polygon")).to_have_count(0)
    for expected_text in ("Placement 2 of 3 is good", "hand is enrolled"):
        with page.expect_response("**/simulator") as response_info:
            press_button(page, "Show hand")
        response_info.value.finished()
        expect_text(page, expected_text)
    submit_form(page, "Back to their page")
    expect_text(page, "signed form 12")
    submit_form(page, "Add a card")
    expect_text(page, "Show the card to the reader")
    press_button(page, "Show card or type PIN")
    expect_text(page, "ending in 4321")
    check_accessibility(page, "card")
    submit_form(page, "Add this card")

    follow_link(page, "Now")
    fill_fields(page, {"Drawn hand number": "101", "Card number": "0007654321"})
    for button, factor in (("Show hand", "hand"), ("Show card or type PIN", "card")):
        initial_count = get_release_count(demo)
        press_button(page, button)
        expect(page.locator("#latest li").first).to_contain_text(f"Let in Demo Newcomer By {factor}")
        wait_until(lambda initial_count=initial_count: get_release_count(demo) > initial_count)
    assert demo.get_last_event("hand_enrolled").actor == "console:reception"
    page.route("**/live.js", lambda route: route.abort())
    page.route("**/snapshot", lambda route: route.fulfill(body=enrolment_html, content_type="text/html"))
    page.goto("/snapshot")
    check_accessibility(page, "enrol")


def test_cancelled_enrolment_releases_box(page_factory, demo):
    page = page_factory("reception")
    page.goto(f"/people/{demo.get_person(14).id}/hand")
    fill_fields(page, {"How did they agree": "said so"})
    page.get_by_label("been told this").check()
    submit_form(page, "Start")
    expect_text(page, "Put one open hand")
    assert daemon.get_status(demo.site)["box_in_use"]
    submit_form(page, "Cancel")
    wait_until(lambda: not daemon.get_status(demo.site)["box_in_use"])


def test_failed_enrolment_preserves_consent_field(page_factory, demo):
    page, person = page_factory("reception"), demo.get_person(15)
    page.goto(f"/people/{person.id}/hand")
    fill_fields(page, {"How did they agree": "signed form 15"})
    page.get_by_label("been told this").check()
    with daemon.acquire_box(demo.site, "someone else"):
        submit_form(page, "Start")
        expect_text(page, "No hand was enrolled")
    expect(page.get_by_label("How did they agree")).to_have_value("signed form 15")
    follow_link(page, person.name)
    follow_link(page, "Enrol a hand")
    assert not page.get_by_text("No hand was enrolled").count()


def test_dialog_is_keyboard_operable_and_revoked_session_shows_warning(page_factory, demo):
    page = page_factory("reception")
    for key in ("Tab", "Enter", "Tab", "Tab", "Tab", "Enter", "ArrowDown", "Tab", "Tab"):
        page.keyboard.press(key)
    page.keyboard.press("Enter")
    expect_text(page, "For 15 min")
    assert demo.get_last_event("hold_open").details["seconds"] == 15 * 60
    submit_form(page, "Lock it again")
    operators.sign_out(demo.site, "test", "reception")
    expect_text(page, "No alarm shows here until you sign in again")


def test_import_applies_only_after_mapping_and_preview(page_factory, demo):
    page = page_factory("manager", "Import")
    check_accessibility(page, "import")
    csv_content = (
        b"Ref;Who;Plan;Good for;Status\nN1;Demo Row 1;Members;31/12/2090;Unpaid\n"
        b"N2;Demo Row 2;Gold;01/02/2090;Active\n"
    )
    page.get_by_label("Excel").set_input_files(
        {"name": "list.csv", "mimeType": "text/csv", "buffer": csv_content}
    )
    submit_form(page, "Upload and preview")
    expect_text(page, "cannot be imported as it is")
    for heading, field_name in {"Ref": "id", "Who": "name", "Plan": "groups", "Good for": "expires"}.items():
        page.get_by_role("combobox", name=heading).first.select_option(field_name)
    submit_form(page, "Update the preview")
    check_accessibility(page, "import-questions")
    page.get_by_role("combobox", name="The status Unpaid").select_option(label="No access")
    page.get_by_role("combobox", name="The group Gold").select_option(label="Members")
    page.get_by_label("Suspend people who are no longer listed").uncheck()
    submit_form(page, "Update the preview")
    expect_text(page, "2 to add")
    check_accessibility(page, "import-preview")
    assert not demo.site.roster.find_people_by_name("N2")
    submit_form(page, "Confirm and import")
    assert demo.site.roster.get_person_by_name("N2").access["expires"] == "2090-02-01"
    assert demo.site.roster.get_person_by_name("N1").suspended


def test_rules_page_creates_and_displays_rules(page_factory, demo):
    page = page_factory("manager", "Rules")
    press_button(page, "New schedule")
    fill_fields(page, {"Name": "Nights", "Saturday": "9-5"})
    press_button(page, "Save the schedule")
    expect_text(page, "could mean day or night")
    check_accessibility(page, "rules-schedule")
    fill_fields(page, {"Saturday": "22:00-06:00"})
    submit_form(page, "Save the schedule")
    press_button(page, "New group")
    fill_fields(page, {"Name": "Guards"})
    page.get_by_role("checkbox", name="front").check()
    expect(page.get_by_role("checkbox", name="Every door")).not_to_be_checked()
    page.get_by_role("combobox", name="Hours").select_option("Nights")
    submit_form(page, "Save the group")
    press_button(page, "New holiday")
    fill_fields(page, {"Name": "Refit", "First day": "2090-08-01"})
    submit_form(page, "Add the holiday")
    rule_set = rules.get_rules(demo.site)
    assert [*map(str, rule_set.schedules["Nights"])] == ["mon,tue,wed,thu,fri 09:00-17:00", "sat 22:00-06:00"]
    assert rule_set.groups["Guards"].schedule == "Nights" and "Refit" in rule_set.holidays
    for schedule, expected_text in (("Nights", "stands unlocked during Nights"), ("", "is always locked")):
        press_button(page, "Change the opening hours")
        page.get_by_label("Unlocked during").select_option(schedule)
        submit_form(page, "Save the hours")
        expect_text(page, expected_text)
    check_accessibility(page, "rules")


def test_log_page_filters_exports_and_verifies(page_factory, demo):
    page = page_factory("auditor", "Log")
    submit_form(page, "Verify now")
    expect_text(page, "It was intact")
    check_accessibility(page, "log")
    page.get_by_label("What").select_option(label="Refusals")
    with page.expect_download() as download:  # Search has not been pressed.
        press_button(page, "Export as CSV")
    denial_count = demo.site.audit.count_by_type()["denied"]
    assert len(download.value.path().read_text("utf-8").splitlines()) == 1 + denial_count
    expect_text(page, f"{denial_count} events")
    assert set(page.locator("#events li strong").all_inner_texts()) == {"Refused"}
    follow_link(page, "Older")
    assert "types=denied" in page.url and "csrf" not in page.url
    page.get_by_label("Person").fill("D026")
    page.get_by_label("Person").press("Enter")
    page.wait_for_url(lambda url: "person=D026" in url and "before" not in url and "csrf" not in url)


def test_health_page_runs_checks_and_shows_denial_reasons(page_factory):
    page = page_factory("reception", "Health")
    expect_text(page, "Blurred: a glove, or a dirty window")
    submit_form(page, "Run the checks")
    expect_text(page, "People and log")
    check_accessibility(page, "health")

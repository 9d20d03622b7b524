"""What a form does in Chromium between its first submission and its success."""

from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from edge.operations import modes, people, rules
from edge.operations.rule_rename import rename_rule
from edge.store.log.reader import EventFilter
from tests.support.browser import fill_fields, press_button, submit_form


def find_confirm_button(page):
    return page.get_by_role("button", name="Confirm", exact=True)


def test_stale_form_keeps_a_chosen_option_that_has_gone(demo, page_factory):
    rules.set_schedule(demo.site, "test", "Dawn", ["mon 05:00-06:00"])
    page = page_factory("manager", "Rules")
    press_button(page, "New group")
    fill_fields(page, {"Name": "Bakers"})
    page.locator("dialog[open] [name=schedule]").select_option("Dawn")
    rename_rule(demo.site, "colleague", "schedule", "Dawn", "Sunrise")
    press_button(page, "Save the group")
    expect(page.locator("dialog[open] option[value=Sunrise]")).to_have_count(1)
    assert page.locator("dialog[open] [name=schedule]").input_value() == "Dawn"  # Empty means at any time.


def test_second_enter_key_does_not_confirm(demo, page_factory):
    expires = date.today() + timedelta(1)
    people.add_person(demo.site, "test", "Keyboard Tester", "K1", groups=["Members"], expires=expires)
    page = page_factory("manager")
    page.goto("/people?q=keyboard+tester")
    page.locator("[data-open=renew]").click()
    (checkbox := page.locator("dialog[open] [name=all_found][value=true]")).check()
    checkbox.press("Enter")
    expect(find_confirm_button(page)).to_be_visible()
    page.evaluate("addEventListener('submit', () => (window.wasSubmitted = true), true)")
    checkbox.press("Enter")
    assert not page.evaluate("window.wasSubmitted")
    find_confirm_button(page).press("Enter")
    expect(page.locator("dialog[open]")).to_have_count(0)


@pytest.fixture
def early_end(demo):
    rules.set_schedule(demo.site, "test", "Always", ["daily 00:00-24:00"])
    modes.set_open_hours(demo.site, "test", "Always", True)
    modes.end_open_hours_early(demo.site, "test")
    yield
    modes.remove_open_hours(demo.site, "test")


@pytest.mark.usefixtures("early_end")
def test_confirmation_of_a_button_outlasts_a_refresh(demo, page_factory):
    page = page_factory("manager")
    press_button(page, "Resume opening hours")
    expect(find_confirm_button(page)).to_be_visible()
    assert page.locator(":focus").inner_text() == "Close"  # A repeated key press must not confirm.
    people.add_person(demo.site, "test", "Refresh Marker")
    expect(page.locator("#content")).to_contain_text("Refresh Marker")
    with page.expect_response("**/door/resume-hours") as response_info:
        find_confirm_button(page).click()
    assert response_info.value.ok


def test_failed_refresh_keeps_a_half_filled_form(demo, page_factory):
    page = page_factory("manager")
    page.goto("/people/new")
    fill_fields(page, {"Name": "Half Typed"})
    error_page = page.request.get("/import?page=0")
    assert error_page.status == 400
    page.route("**/people/new", lambda route: route.fulfill(response=error_page))
    demo.site.audit.append("exit_button")
    expect(page.locator("#offline:visible, h1:text('That did not work')")).to_be_visible()
    page.unroute_all(behavior="wait")
    expect(page.locator("#offline")).to_be_hidden()
    assert page.get_by_label("Name").first.input_value() == "Half Typed"


def test_error_page_of_a_reverse_proxy_is_not_displayed(page_factory):
    page = page_factory("manager", "Log")
    page.route("**/log/verify", lambda route: route.fulfill(status=502, body="<h1>502 Bad Gateway</h1>"))
    press_button(page, "Verify now")
    expect(page.locator("#message")).to_be_visible()
    assert "The door did not answer" in page.locator("#message").inner_text()


def test_retry_of_a_button_after_a_lost_response_acts_once(demo, page_factory):
    page = page_factory("manager")
    page.route("**/door/release", lambda route: (route.fetch(), route.abort()), times=1)
    press_button(page, "Let someone in")
    expect(page.locator("#message")).to_contain_text("The door did not answer")
    expect(page.locator("#content")).to_contain_text("Let in from the desk")
    submit_form(page, "Try again")
    expect(page.locator("#message")).to_be_hidden()
    assert len(demo.site.audit.get_latest(2, EventFilter(["released"]))) == 1

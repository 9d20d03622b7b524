"""Takes every form through Chromium: cancelled, refused, unanswered, signed out, stale and submitted twice.

`FORM_CASES` must have a case for each POST route, so a new form cannot be missed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import count
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from edge.console.routes import router
from edge.domain.schedule import Holiday
from edge.operations import access, credentials, modes, operators, people, rules
from edge.tools.demo_site import DURESS_PIN
from edge.transport.control import client as daemon
from tests.support.browser import (
    check_accessibility,
    expect_text,
    fill_fields,
    press_button,
    sign_in,
    submit_form,
)
from tests.support.console import PASSWORD

CSV_FILE = {"name": "list.csv", "mimeType": "text/csv", "buffer": b"Name,Group\nListed Member,Members\n"}
_numbers = count(1)


class Scenario:
    """One form's test data: an operator and a person of its own, and a page that is signed in."""

    def __init__(self, demo, page):
        self.site, self.page, self.number = demo.site, page, next(_numbers)
        self.operator = f"boss{self.number}"
        operators.add_operator(self.site, "test", self.operator, "manager", lambda: PASSWORD)
        expires = date.today() + timedelta(30)
        self.person = people.add_person(self.site, "test", "Form Tester", groups=["Members"], expires=expires)
        sign_in(page, self.operator, PASSWORD)

    def fill_placeholders(self, text):
        return text.format(id=self.person.id, number=self.number)

    def get_state(self):
        """Return what a form can change: the roster's checksum, and the operator's events."""
        events = self.site.audit.get_latest(200)
        actor = f"console:{self.operator}"
        event_types = [event.type for event in events if event.actor == actor and event.type != "signed_in"]
        return self.site.roster.get_checksum(), event_types


def change_person(scenario):
    people.set_member_id(scenario.site, "colleague", scenario.person.id, f"F{scenario.number}")


def change_rules(scenario):
    rules.set_group(scenario.site, "colleague", f"Other {scenario.number}")


def change_door_mode(scenario):
    modes.set_lockdown(scenario.site, "colleague", modes.is_local_lockdown_on(scenario.site))


def hold_door_open(scenario):
    modes.hold_open(scenario.site, "test", None)


def lock_down(scenario):
    modes.set_lockdown(scenario.site, "test", True)


def end_open_hours_early(scenario):
    modes.set_open_hours(scenario.site, "test", "Club hours")
    modes.end_open_hours_early(scenario.site, "test")


def signal_duress(scenario):
    daemon.send_request(scenario.site, "sim_code", code=DURESS_PIN)


def suspend_person(scenario):
    people.set_suspended(scenario.site, "test", [scenario.person.id], True)


def add_card(scenario):
    credentials.add_card(scenario.site, "test", scenario.person.id, f"{5_000_000 + scenario.number:010}")


def require_hand(scenario):
    add_card(scenario)
    access.update_access(scenario.site, "test", [scenario.person.id], method="hand")


def read_card(scenario):
    scenario.page.goto(f"/people/{scenario.person.id}")
    submit_form(scenario.page, "Add a card")
    expect_text(scenario.page, "Show the card to the reader")
    daemon.send_request(scenario.site, "sim_code", code="0006000001")
    expect_text(scenario.page, "was read")


def add_group(scenario):
    rules.set_group(scenario.site, "test", "Spare")


def add_holiday(scenario):
    rules.add_holiday(scenario.site, "test", "Refit", Holiday(date(2090, 1, 2), date(2090, 1, 2)))


def upload_list(scenario):
    scenario.page.goto("/import")
    scenario.page.get_by_label("Excel").set_input_files(CSV_FILE)
    submit_form(scenario.page, "Upload and preview")


def save_import_profile(scenario):
    upload_list(scenario)
    submit_form(scenario.page, "Confirm and import")


@dataclass
class FormCase:
    """`inputs` has a value for each CSS selector. `make_stale` is None only if the form has no version."""

    page_path: str
    make_stale: Callable | None
    inputs: Mapping[str, object] = field(default_factory=dict)
    set_up: Callable | None = None
    selector: str = ""  # Narrows the forms that have the same action.


PERSON = "/people/{id}"
ALL_FOUND = {"[name=all_found][value=true]": True}
FORM_CASES = {
    "/door/release": FormCase("/", change_door_mode),
    "/door/hold": FormCase("/", change_door_mode, {"[name=minutes]": "15"}),
    "/door/end-lockdown": FormCase("/", change_door_mode, set_up=lock_down),
    "/door/resume-hours": FormCase("/", change_door_mode, set_up=end_open_hours_early),
    "/people/new": FormCase(
        "/people/new",
        change_rules,
        {"[name=name]": "Typed Name", "[value=Staff]": True, "[value=none]": True},
    ),
    "/people/renew": FormCase("/people?q=form+tester", change_rules, ALL_FOUND | {"[name=length]": "+7d"}),
    "/people/move": FormCase(
        "/people?q=form+tester", change_rules, ALL_FOUND | {"[name=to_group]": "Visitors"}
    ),
    "/people/{id}/renew": FormCase(PERSON, change_person, {"[name=length]": "+7d"}),
    "/people/{id}/access": FormCase(PERSON, change_person, {"[value=Staff]": True, "[name=method]": "code"}),
    "/people/{id}/allow-code": FormCase(PERSON, change_person, set_up=require_hand),
    "/people/{id}/name": FormCase(PERSON, change_person, {"[name=name]": "Typed Name {number}"}),
    "/people/{id}/resume": FormCase(PERSON, change_person, set_up=suspend_person),
    "/people/{id}/erase": FormCase(PERSON, change_person, {"[name=name]": "Form Tester"}),
    "/people/{id}/pin": FormCase(PERSON, change_person),
    "/people/{id}/hand": FormCase(
        f"{PERSON}/hand", change_person, {"[name=consent]": "form 7", "[name=agreed]": True}
    ),
    "/people/{id}/card/keep": FormCase(f"{PERSON}/card", change_person, set_up=read_card),
    "/people/{id}/card/typed": FormCase(f"{PERSON}/card", change_person, {"[name=number]": "0006000002"}),
    "/rules/group": FormCase("/rules", change_rules, {"[name=name]": "Typed", "[name=schedule]": "Off-peak"}),
    "/rules/schedule": FormCase("/rules", change_rules, {"[name=name]": "Typed", "[name=hours]": "all day"}),
    "/rules/holiday": FormCase(
        "/rules", change_rules, {"[name=name]": "Typed", "[name=first]": "2090-08-01"}
    ),
    "/rules/rename": FormCase(
        "/rules", change_rules, {"[name=new_name]": "Renamed"}, add_group, ":has([value=Spare])"
    ),
    "/rules/remove": FormCase("/rules", change_rules, set_up=add_holiday, selector=":has([value=Refit])"),
    "/rules/open-hours": FormCase("/rules", change_rules, {"[name=schedule]": "Off-peak"}),
    # These only take access away, so a stale page must not stop them.
    "/door/end-hold": FormCase("/", None, set_up=hold_door_open),
    "/door/lockdown": FormCase("/", None),
    "/people/{id}/suspend": FormCase(PERSON, None),
    "/people/{id}/remove": FormCase(PERSON, None, set_up=add_card),
    # These have the id of what they apply to.
    "/alarms/acknowledge": FormCase("/rules", None, set_up=signal_duress),
    "/import/plan": FormCase("/import", None, {"[name=match_names]": True}, upload_list),
    "/import/apply": FormCase("/import", None, set_up=upload_list),
    # These overwrite nobody's work.
    "/import/upload": FormCase("/import", None, {"[name=file]": CSV_FILE}),
    "/import/cancel": FormCase("/import", None, set_up=upload_list),
    "/import/forget": FormCase("/import", None, set_up=save_import_profile),
    "/people/{id}/card": FormCase(PERSON, None),
    "/people/{id}/stop": FormCase(f"{PERSON}/card", None),
    "/log/verify": FormCase("/log", None),
    "/health/check": FormCase("/health", None),
    "/simulator": FormCase("/", None, {"[name=code]": "0009999999"}, selector=":has([name=code])"),
    "/sign-out": FormCase("/account", None),
    "/account/password": FormCase(
        "/account", None, {"[name=old]": PASSWORD, "[name=new]": PASSWORD * 2, "[name=again]": PASSWORD * 2}
    ),
}
DOWNLOAD_PATHS = {"/people/{id}/export": PERSON, "/people/export": "/people", "/log/export": "/log"}
SESSION_ENDING_PATHS = {"/sign-out", "/account/password"}


def test_every_post_route_has_a_case():
    paths = {route.path for route in router.routes if "POST" in route.methods}
    assert paths == {*FORM_CASES, *DOWNLOAD_PATHS, "/sign-in"}  # Each case signs in again.


@pytest.fixture
def scenario(page_factory, demo):
    yield Scenario(demo, page_factory(None))
    modes.set_lockdown(demo.site, "test", False)
    modes.end_hold(demo.site, "test")
    modes.resume_open_hours(demo.site, "test")
    modes.remove_open_hours(demo.site, "test")


class FormDriver:
    """Works the form of `case`, in its dialog if it has one."""

    def __init__(self, scenario, action, case):
        self.scenario, self.page, self.case = scenario, scenario.page, case
        self.action = scenario.fill_placeholders(action)
        self.selector = f"form[action='{self.action}']{case.selector}"
        self.form = self.page.locator(self.selector).first
        self.page.goto(scenario.fill_placeholders(case.page_path))
        self.dialog_id = self.page.wait_for_function(
            """selector => document.querySelector(selector) ? [null]
                : [...document.querySelectorAll("template")]
                    .filter(template => template.content.querySelector(selector))
                    .map(template => [template.id])[0]""",
            arg=self.selector,
        ).json_value()[0]

    def open_form(self):
        if self.dialog_id:
            self.page.locator(f"[data-open='{self.dialog_id}']").first.click()

    def enter_inputs(self):
        for selector, value in self.case.inputs.items():
            control = self.form.locator(self.scenario.fill_placeholders(selector)).first
            if value is True:
                control.check()
            elif isinstance(value, dict):
                control.set_input_files(value)
            elif control.evaluate("control => control.matches('select')"):
                control.select_option(value)
            else:
                control.fill(self.scenario.fill_placeholders(value))

    def read_inputs(self):
        selectors = [self.scenario.fill_placeholders(selector) for selector in self.case.inputs]
        return [
            self.form.locator(selector).first.evaluate("control => [control.value, control.checked]")
            for selector in selectors
        ]

    def submit(self, intercept=None, button=None):
        """Press `button` or the form's own, and return the request. `intercept` handles the request."""
        if intercept:
            self.page.route(f"**{self.action}", lambda route: self._intercept(route, intercept))
        with self.page.expect_request(self._is_submission) as request_info:
            (button or self.form.locator("button:not([type=button])").first).click()
        request_info.value.response()
        self.page.unroute(f"**{self.action}")
        return request_info.value

    def _intercept(self, route, intercept):
        intercept(route) if self._is_submission(route.request) else route.continue_()

    def _is_submission(self, request):
        return request.method == "POST" and urlsplit(request.url).path == self.action

    def expect_feedback(self, text):
        expect(self.page.locator(".feedback").get_by_text(text).first).to_be_visible()

    def close_message(self):
        if self.page.locator("#message[open]").count():
            self.page.locator("#message [data-close]").click()


def send_invalid_form(route):
    """Make the server refuse the request: with an unknown field or, for an upload, another origin."""
    if "multipart" in route.request.headers["content-type"]:
        route.fulfill(response=route.fetch(headers=route.request.headers | {"origin": "https://localhost"}))
    else:
        route.continue_(post_data=f"{route.request.post_data}&unknown=1")


@pytest.mark.parametrize("action", FORM_CASES)
def test_form_loses_no_input_and_acts_once(scenario, action):
    page, case = scenario.page, FORM_CASES[action]
    if case.set_up:
        case.set_up(scenario)
    driver, initial_state = FormDriver(scenario, action, case), scenario.get_state()

    driver.open_form()
    initial_inputs = driver.read_inputs()
    driver.enter_inputs()
    typed_inputs = driver.read_inputs()
    assert all(typed != initial for typed, initial in zip(typed_inputs, initial_inputs, strict=True))
    if driver.dialog_id:
        driver.form.get_by_role("button", name="Cancel").click()
        expect(driver.form).to_have_count(0)
        driver.open_form()
        assert driver.read_inputs() == initial_inputs
        driver.enter_inputs()

    def assert_nothing_is_lost(expected_state):
        driver.close_message()
        assert driver.read_inputs() == typed_inputs
        assert scenario.get_state() == expected_state

    driver.submit(send_invalid_form)
    expect(page.locator(".feedback .complaint")).to_be_visible()
    assert_nothing_is_lost(initial_state)

    driver.submit(lambda route: route.abort())
    driver.expect_feedback("The door did not answer")
    assert_nothing_is_lost(initial_state)

    driver.submit(
        lambda route: (operators.sign_out(scenario.site, "test", scenario.operator), route.continue_())
    )
    driver.expect_feedback("You had been signed out")
    expect(page.locator("#signed-out")).to_be_visible()
    fill_fields(page, {"Password": PASSWORD})
    submit_form(page, "Sign in")
    driver.expect_feedback("You had been signed out")
    assert_nothing_is_lost(initial_state)

    if case.make_stale:
        states = []
        driver.submit(
            lambda route: (case.make_stale(scenario), states.append(scenario.get_state()), route.continue_())
        )
        driver.expect_feedback("changed elsewhere")
        driver.expect_feedback("colleague")
        page.wait_for_function(
            """selector => document.querySelector(selector).elements.version.value
                === document.querySelector("[data-current-version]").dataset.currentVersion""",
            arg=driver.selector,
        )
        assert_nothing_is_lost(states[0])

    request = driver.submit()
    if request.response().status == 409:
        request = driver.submit(button=page.get_by_role("button", name="Confirm", exact=True))
    assert request.response().status == 204
    if action != "/import/upload":  # Chromium does not reveal a multipart body. An upload only makes a draft.
        final_state = scenario.get_state()
        headers = {name: request.headers[name] for name in ("content-type", "hx-request", "hx-current-url")}
        repeat = page.request.post(request.url, data=request.post_data, headers=headers)
        assert repeat.status == (401 if action in SESSION_ENDING_PATHS else 204)
        assert scenario.get_state() == final_state


@pytest.mark.parametrize("action", DOWNLOAD_PATHS)
def test_download_changes_only_the_log_and_needs_a_session(demo, client_factory, action):
    client, path = client_factory("manager"), action.format(id=demo.get_person(8).id)
    checksum = demo.site.roster.get_checksum()
    assert [client.post_form(path, submission="same").status_code for _ in range(2)] == [200, 200]
    assert demo.site.roster.get_checksum() == checksum
    client.post_form("/sign-out")
    assert client.post_form(path).headers["location"] == "/sign-in"


def test_stale_form_takes_current_values_for_unedited_fields(scenario):
    page, person_id = scenario.page, scenario.person.id
    page.goto(f"/people/{person_id}")
    press_button(page, "Change their access")
    fill_fields(page, {"Last day": "2090-05-06"})
    access.update_access(scenario.site, "colleague", [person_id], groups=["Cleaners"])
    expect(page.locator("dl").first).to_contain_text("Cleaners")  # The page behind the dialog is live.
    press_button(page, "Save")
    expect(page.get_by_label("Cleaners")).to_be_checked()
    check_accessibility(page, "stale-form")
    submit_form(page, "Save")
    stored_access = people.get_person(scenario.site, person_id).access
    assert (stored_access["groups"], stored_access["expires"]) == (["Cleaners"], "2090-05-06")


def test_new_pin_stays_until_the_page_is_left(scenario):
    page = scenario.page
    access.update_access(scenario.site, "test", [scenario.person.id], method="hand")
    page.goto(f"/people/{scenario.person.id}")
    submit_form(page, "Give a PIN")
    pin = page.locator("#pin").inner_text()
    submit_form(page, "Let a card or PIN do")
    expect(page.locator("#pin")).to_have_text(pin)
    assert pin not in page.reload().text()


def test_acknowledging_an_alarm_keeps_a_half_filled_form(scenario):
    page = scenario.page
    page.goto("/rules")
    press_button(page, "New holiday")
    fill_fields(page, {"Name": "Half typed"})
    signal_duress(scenario)
    submit_form(page, "Help has been called")
    expect(page.locator("dialog[open]").get_by_label("Name")).to_have_value("Half typed")


def test_import_draft_outlasts_a_new_sign_in(scenario):
    upload_list(scenario)
    operators.sign_out(scenario.site, "test", scenario.operator)
    expect_text(scenario.page, "Sign in again")
    sign_in(scenario.page, scenario.operator, PASSWORD)
    assert "list.csv" in scenario.page.reload().text()


def test_lost_connection_is_shown_and_greys_the_page(scenario):
    page = scenario.page
    page.goto(f"/people/{scenario.person.id}")
    page.context.set_offline(True)
    expect(page).to_have_title("No contact · Form Tester · handgate")
    expect(page.locator(".columns")).to_have_css("filter", "grayscale(1)")
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()

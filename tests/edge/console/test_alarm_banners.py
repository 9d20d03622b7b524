"""The alarm banners in Chromium."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from edge.domain.events import NewEvent
from edge.operations import modes, rules
from edge.operations.alarms import acknowledge_alarms, list_alarms
from tests.support.browser import check_accessibility, expect_text, press_button, submit_form
from tests.support.console import find_field

VIEWPORTS = ({"width": 390, "height": 664}, {"width": 1280, "height": 800})


@pytest.fixture(autouse=True)
def clear_alarms(demo):
    yield
    acknowledge_alarms(demo.site, "test", {alarm.id: alarm.count for alarm in list_alarms(demo.site)})


def save_viewport_screenshot(page, name):
    if directory := os.environ.get("HANDGATE_SCREENSHOTS"):
        page.screenshot(path=Path(directory) / f"{name}-{page.viewport_size['width']}.png")


def test_alarm_stays_until_acknowledged_and_then_shows_as_a_state(page_factory, demo):
    page = page_factory("reception", "People")
    demo.harness.sim.set_input("door", True)
    expect_text(page, "It is still open")
    demo.harness.sim.set_input("door", False)
    expect_text(page, "Someone may have got in")
    expect(page).to_have_title("Forced open · People · handgate")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    expect(page.locator(".alarm")).to_be_in_viewport(ratio=1)
    submit_form(page, "Acknowledge")
    expect(page).to_have_title("People · handgate")
    assert demo.get_last_event("alarm_acknowledged").actor == "console:reception"
    demo.harness.sim.set_input("tamper", True)
    submit_form(page, "Acknowledge")
    expect(page.locator(".alarm")).to_contain_text("Acknowledged by reception")
    demo.harness.sim.set_input("tamper", False)
    expect(page.locator(".alarm")).to_have_count(0)


def test_every_kind_is_in_view_among_many_alarms(page_factory, demo):
    kinds = ("fire", "forced_open", "tamper", "guessing", "held_open", "daemon_died")
    demo.site.audit.append_all(
        [
            *(NewEvent("granted", demo.get_person(number).id, "duress") for number in (1, 2, 3)),
            *map(NewEvent, kinds * 2),
            *(NewEvent("door_down", reason=f"door-{number}") for number in range(9)),
        ]
    )
    page = page_factory("manager", "People")
    expect(page).to_have_title(
        "DURESS, Fire, Forced open, Case opened, Wrong tries, Left open, Out of contact, Stopped"
        " · People · handgate"
    )
    check_accessibility(page, "many-alarms")
    for viewport in VIEWPORTS:
        page.set_viewport_size(viewport)
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        save_viewport_screenshot(page, "many-alarms-scrolled")
        labels = page.locator("#alarm-summary li").all()
        assert len(labels) == 8 and page.evaluate("scrollY") > 0
        for label in labels:
            expect(label).to_be_in_viewport(ratio=1)
        assert page.locator(".alerts").bounding_box()["height"] < 0.6 * viewport["height"]
    submit_form(page, "Acknowledge all 16")
    assert not list_alarms(demo.site)


def test_auditor_sees_alarms_and_cannot_acknowledge(client_factory, demo):
    demo.site.audit.append("tamper")
    auditor, reception = client_factory("auditor"), client_factory("reception")
    text, seen = auditor.get("/log").text, find_field(reception.get("/pulse").text, "seen")
    assert "case was opened" in text and "/alarms/acknowledge" not in text
    assert auditor.post_form("/alarms/acknowledge", seen=seen).status_code == 403
    demo.site.audit.append("tamper")
    assert "2 times" in reception.get("/pulse").text
    assert reception.post_form("/alarms/acknowledge", seen=seen).status_code == 303
    assert [alarm.unacknowledged_count for alarm in list_alarms(demo.site)] == [1]


def test_end_lockdown_dialog_offers_to_keep_the_door_locked(page_factory, demo):
    rules.set_schedule(demo.site, "test", "Always", ["daily 00:00-24:00"])
    modes.set_open_hours(demo.site, "test", "Always", unattended=True)
    modes.hold_open(demo.site, "test", 600)
    page = page_factory("manager")
    check_accessibility(page, "held")
    modes.set_lockdown(demo.site, "test", True)
    demo.site.audit.append("tamper")
    press_button(page, "End the lockdown")
    press_button(page, "End it")
    expect_text(page, "will unlock for anyone, because")
    for viewport in VIEWPORTS:
        page.set_viewport_size(viewport)
        save_viewport_screenshot(page, "end-lockdown")
    page.get_by_label("Keep locked").check()
    submit_form(page, "End it")
    expect_text(page, "is locked, and today's opening hours are ended")
    assert demo.harness.get_status()["relay"] == "locked"
    modes.remove_open_hours(demo.site, "test")

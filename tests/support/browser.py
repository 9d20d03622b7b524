"""Helpers that drive the console in Chromium. Set HANDGATE_SCREENSHOTS to a directory for screenshots."""

import os
import shutil
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM_PATH = shutil.which("chromium")
AXE_SCRIPT = (files("axe_playwright_python") / "axe.min.js").read_text("utf-8")
TIMEOUT_MS = 90_000
expect.set_options(timeout=TIMEOUT_MS)
# The document's start time, and the number of refreshes that have followed a form.
_PAGE_ID_SCRIPT = "`${performance.timeOrigin}/${window.foregroundRefreshCount}`"
_REFRESH_COUNTER_SCRIPT = """
window.foregroundRefreshCount = 0;
document.addEventListener("htmx:after:swap", ({ detail: { ctx } }) => {
  if (ctx.request.method === "GET" && !ctx.request.headers["X-Background"]) window.foregroundRefreshCount++;
});
"""


@contextmanager
def launch_browser():
    if not CHROMIUM_PATH:
        pytest.skip("chromium is not installed")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM_PATH) as browser,
    ):
        yield browser


@contextmanager
def open_browser_context(browser, address):
    """Yield a context for the console at `address`. A script error or CSP violation fails the test."""
    context, errors = browser.new_context(base_url=address, ignore_https_errors=True), []
    context.set_default_timeout(TIMEOUT_MS)
    context.add_init_script(_REFRESH_COUNTER_SCRIPT)
    context.on("weberror", lambda error: errors.append(error.error))
    context.on(
        "console", lambda message: "Content Security Policy" in message.text and errors.append(message.text)
    )
    with context:
        yield context
    assert not errors


def sign_in(page, name, password):
    fill_fields(page, {"Name": name, "Password": password})
    submit_form(page, "Sign in")


def press_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def submit_form(page, name):
    """Press the button `name`, confirm any consequences, and wait until the page shows the result."""
    for label in (name, "Confirm"):
        previous_id = page.evaluate(_PAGE_ID_SCRIPT)
        with page.expect_response(lambda response: response.request.method == "POST") as response_info:
            press_button(page, label)
        response = response_info.value
        if response.ok or 'name="confirmation"' not in response.text():
            break
    assert response.ok, response.text()
    if "hx-redirect" in response.headers:
        page.wait_for_function(f"() => {_PAGE_ID_SCRIPT}.split('/')[0] != {previous_id.split('/')[0]}")
        page.wait_for_load_state()
    else:
        page.wait_for_function(f"() => {_PAGE_ID_SCRIPT} != '{previous_id}'")


def follow_link(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=True).click()


def fill_fields(page, fields):
    """Fill in the open dialog's fields or else the page's. `fields` has the text for each label."""
    dialogs = page.locator("dialog[open]")
    container = dialogs.last if dialogs.count() else page
    for label, text in fields.items():
        container.get_by_label(label).locator("visible=true").first.fill(text)


def expect_text(page, text):
    expect(page.get_by_text(text).locator("visible=true").first).to_be_visible()


def check_accessibility(page, screen_name):
    """Assert that `page` has no horizontal overflow and no serious axe-core violation.

    Phone and desktop widths are checked. `screen_name` labels the failures and screenshots.
    """
    page.evaluate(AXE_SCRIPT)
    for width, height in ((390, 844), (1280, 800)):
        page.set_viewport_size({"width": width, "height": height})
        violations = page.evaluate("axe.run({preload: false, resultTypes: ['violations']})")["violations"]
        serious_violations = [
            (violation["id"], violation["nodes"][0]["html"])
            for violation in violations
            if violation["impact"] in ("serious", "critical")
        ]
        if screenshot_directory := os.environ.get("HANDGATE_SCREENSHOTS"):
            page.screenshot(path=Path(screenshot_directory) / f"{screen_name}-{width}.png", full_page=True)
        assert not serious_violations, (screen_name, width)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, screen_name

"""The console on a site with the default settings: the door requires a hand, and there are no groups."""

import html
import re
from pathlib import Path

import pytest

from edge.backend import credentials as backend_credentials
from edge.backend import health
from edge.backend import person as person_routes
from edge.backend.request_context import BackendState, RequestContext
from edge.backend.sessions import Session
from edge.console import messages
from edge.console.renderer import render_template
from edge.domain.operators import Operator
from edge.operations import access, credentials, modes, people, rules
from edge.site import Site
from tests.support.console import manager_session
from tests.support.polling import wait_until


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    with (
        Site.create(tmp_path_factory.mktemp("door") / "site", simulated=True) as site,
        manager_session(site) as harness_and_client,
    ):
        yield site, *harness_and_client


def extract_text(response):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", response.text)).split())


def make_manager_context(site):
    return RequestContext(BackendState(site), site, Session(Operator("boss", "manager", "", ""), 0, 0))


def test_insufficient_pin_shows_warning_and_can_be_allowed(console):
    site, harness, client = console
    person_id = people.add_person(site, "test", "No hand").id
    client.post_form(f"/people/{person_id}/pin")
    page_text = extract_text(client.get(f"/people/{person_id}"))
    assert "a card or PIN alone does not open it" in page_text
    client.post_form(f"/people/{person_id}/allow-code")
    assert "alone does not open it" not in extract_text(client.get(f"/people/{person_id}"))
    assert harness.enter_code(re.search(r"Their PIN is (\d{8}) ", page_text)[1]) == "code"


@pytest.mark.parametrize(
    ("settings", "expected_kinds"),
    [({}, {"hand"}), ({"box.keypad": "/dev/input/keypad"}, {"hand", "card", "code"})],
)
def test_credential_kinds_match_configured_readers(tmp_path, settings, expected_kinds):
    with Site.create(tmp_path / "real", settings=settings) as site:
        assert credentials.get_supported_factors(site) == expected_kinds


def test_panel_card_is_stored_in_selected_format(tmp_path):
    with Site.create(tmp_path, settings={"osdp.port": "/dev/ttyUSB0"}) as site:
        person_id, context = people.add_person(site, "test", "At the panel").id, make_manager_context(site)
        page_data = backend_credentials.get_card_read(context, person_id).model_dump()
        layout = {"allowed_routes": ["POST /people/{id}/cards"], "doors": [], "alarms": []}
        page = render_template("card.html", page_data | {"layout": layout})
        assert b'<option value="35"' in page.body
        backend_credentials.add_card(
            context, person_id, backend_credentials.CardRequest(number="12:3456", format="35")
        )
        assert people.get_person(site, person_id).card == "35:12:3456"


def test_standalone_door_can_end_site_lockdown(console):
    site, harness, client = console
    modes.set_site_lockdown(site, "test", True)
    assert client.post_form("/door/end-lockdown").status_code == 303
    assert harness.get_status()["mode"] == "normal"


def test_schedule_form_parses_informal_hours(console):
    site, _, client = console
    hours = ["9am - 5pm", "Closed", "all day", "", "", "", "", ""]
    assert client.post_form("/rules/schedule", name="Week", hours=hours).status_code == 303
    for invalid_hours in ("mon-fri 08:00-18:00", "0900-1700"):
        response = client.post_form("/rules/schedule", name="Week", hours=[*hours[:7], invalid_hours])
        assert response.status_code == 400 and "such as 09:00-17:00" in response.text
    assert [*map(str, rules.get_rules(site).schedules["Week"])] == ["mon 09:00-17:00", "wed 00:00-24:00"]


def test_overnight_window_is_displayed_in_form_that_is_accepted_again(console):
    site, _, client = console
    rules.set_schedule(site, "test", "Long", ["mon 11am-10am"])
    displayed_hours = re.search(r'value="(11:00[^"]*)"', client.get("/rules").text)[1]
    assert (
        client.post_form("/rules/schedule", name="Long", hours=[displayed_hours, *[""] * 7]).status_code
        == 303
    )
    assert [*map(str, rules.get_rules(site).schedules["Long"])] == ["mon 11:00-10:00"]


@pytest.mark.parametrize("is_held", [False, True])
def test_lock_button_locks_during_opening_hours(console, is_held):
    site, harness, client = console
    rules.set_schedule(site, "test", "Always", ["daily 00:00-24:00"])
    modes.set_open_hours(site, "test", "Always", unattended=True)
    if is_held:
        modes.hold_open(site, "test", None)
    wait_until(lambda: "Lock it again" in client.get("/").text)
    assert client.post_form("/door/end-hold").status_code == 303
    assert harness.get_status()["relay"] == "locked"
    assert "The opening hours were ended early" in client.get("/").text
    client.post_form("/door/resume-hours")
    assert harness.get_status()["mode"] == "open_hours"
    modes.remove_open_hours(site, "test")


def test_access_form_keeps_unchanged_time_in_repeated_hour(tmp_path):
    with Site.create(tmp_path / "site", simulated=True, settings={"door.time_zone": "Europe/London"}) as site:
        expiry = access.parse_access_dates(site, None, "2036-10-26 01:30 GMT")
        person = people.add_person(site, "test", "Night visitor", **expiry)
        body = person_routes.AccessRequest(expires="2036-10-26 01:30", method="any")
        person_routes.set_access(make_manager_context(site), person.id, body)
        stored_access = people.get_person(site, person.id).access
        assert (stored_access["expires"], stored_access["method"]) == ("2036-10-26T01:30:00Z", "any")


def test_log_distinguishes_duplicate_names_and_shows_access_change(console):
    site, _, client = console
    people.add_person(site, "test", "Twin Name", "T1")
    response = client.post_form(
        "/people/new", name="Twin Name", member="T2", expires="2090-05-06", expires_time="18:30"
    )
    page = client.get(response.headers["location"])
    assert 'href="/log?person=T2"' in page.text
    assert "Every door until 6 May 2090, 18:30 · By boss" in extract_text(client.get("/log?person=T2"))
    assert "2 people match twin" in extract_text(client.get("/log?person=twin"))


@pytest.mark.parametrize(
    ("csv_text", "expected_hint"),
    [
        ("Who,When\nA,B", "no column is known to hold the name: say which in step 1."),
        ("Name,Runs to\nA,2090-01-01", "limits access: choose in step 1"),
        ("Name\nListed Before", "If they are one person, tick “Match by name”"),
    ],
)
def test_import_hints_refer_to_form_controls(console, csv_text, expected_hint):
    site, _, client = console
    if not site.roster.find_people_by_name("L1"):
        people.add_person(site, "test", "Listed Before", "L1")
    client.post_form("/import/upload", files={"file": ("list.csv", csv_text.encode())})
    assert expected_hint in extract_text(client.get("/import"))


def test_import_maps_duplicate_headings_separately(console):
    client = console[2]
    client.post_form(
        "/import/upload", files={"file": ("list.csv", b"Name,Date,Date\nA,2089-01-01,2090-01-01")}
    )
    client.post_form("/import/plan", fields=["name", "expires", ""])
    assert "expires 2089-01-01" in extract_text(client.get("/import"))


def test_health_page_reports_fault_when_log_is_missing(tmp_path, monkeypatch):
    Site.create(tmp_path, simulated=True).close()
    monkeypatch.setattr(
        RequestContext,
        "get_daemon_status",
        lambda _: {"door": "front", "faults": {"database": "it is missing"}},
    )
    with Site(tmp_path) as site:
        site.paths.audit.unlink()
        page = health.get_health(context := make_manager_context(site))
    assert context.health.doors[0].faults == {"database": "it is missing"} and page.denials is None


def test_every_documented_fault_has_status_message():
    table = (Path(__file__).parents[3] / "docs/door.md").read_text("utf-8").split("## Faults")[1]
    cells = re.findall(r"^\| (`.*?`) \|", table.split("\n##")[0], re.M)
    faults = re.findall(r"`(\w+)`", " ".join(cells))
    assert "panel" in faults and not [
        component for component in faults if "in the part" in messages.describe_fault(component).title
    ]

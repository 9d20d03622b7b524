"""The console's import page, through the real web server and back end."""

import html
import re

import pytest

from edge.formats.import_profile import Topic
from edge.operations import people, rules
from edge.operations.member_import.profile import read_profile, update_profile
from edge.operations.rule_rename import rename_rule
from edge.operations.run_marker import has_run_failed
from edge.site import Site
from tests.support.console import manager_session


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with (
        Site.create(tmp_path_factory.mktemp("door") / "site", simulated=True) as site,
        manager_session(site) as (_, client),
    ):
        yield site, client


@pytest.fixture
def site(session):
    site, client = session
    client.post_form("/import/forget")
    return site


@pytest.fixture
def client(session):
    return session[1]


def read_page(client, path="/import"):
    return html.unescape(client.get(path).text)


def upload_list(client, *lines, encoding="utf-8"):
    client.post_form("/import/upload", files={"file": ("list.csv", "\n".join([*lines, ""]).encode(encoding))})
    return read_page(client)


def confirm_import(client, **fields):
    draft_id = re.search(r'name="plan" value="([^"]+)"', read_page(client))[1]
    return client.post_form("/import/apply", plan=draft_id, **fields)


def test_leavers_are_suspended_by_default_and_never_called_up_to_date(site, client):
    upload_list(client, "id,name", "L1,Stayer", "L2,Leaver")
    confirm_import(client, whole="true")
    assert "not in the list" in upload_list(client, "id,name", "L1,Stayer")
    client.post_form("/import/plan", fields=["id", "name"])
    page = read_page(client)
    assert "no longer listed, and can still come in: 1" in page and "up to date" not in page


def test_choices_are_asked_once_and_can_be_changed(site, client):
    lines = ["id,name,State,Expires", "C1,Zoë,Unpaid,01/02/2090"]
    assert "Zoë (cp1252)" in upload_list(client, *lines, encoding="cp1252")
    client.post_form("/import/plan", encoding="cp1252")
    form = {"fields": ["id", "name", "active", "expires"], "encoding": "cp1252", "dates": "day-first"}
    client.post_form("/import/plan", **form, answers=[""])
    assert "could mean active or inactive: choose in step 1" in read_page(client)
    client.post_form("/import/plan", **form, answers=['["status", "Unpaid", "inactive"]'])
    assert read_profile(site).answers == {}
    confirm_import(client)
    page = upload_list(client, *lines, encoding="cp1252")
    assert "<strong>1</strong> unchanged" in page and '"unpaid", "inactive"]" selected' in page
    assert not re.search(r'name="sync"[^>]*checked', page)
    client.post_form("/import/plan", **form, answers=['["status", "unpaid", "active"]'])
    assert "<strong>1</strong> to resume" in read_page(client)


@pytest.mark.parametrize(
    ("expiry", "pattern"), [("2090-01-01", r"<bdi>Paged (\d+)"), ("soon", r"Line (\d+):")]
)
def test_every_change_and_error_is_on_some_page(site, client, expiry, pattern):
    upload_list(client, "id,name,expires", *(f"P{line},Paged {line},{expiry}" for line in range(2, 122)))
    pages = [read_page(client, f"/import?page={page}").partition("2. See")[2] for page in (1, 2, 3)]
    assert [int(line) for page in pages for line in re.findall(pattern, page)] == list(range(2, 122))
    assert ["Next" in page for page in pages] == [True, True, False]
    upload_list(client, "id,name,expires", f"P2,Paged 2,{expiry}")  # A form keeps the page's URL.
    assert re.findall(pattern, read_page(client, "/import?page=3").partition("2. See")[2]) == ["2"]


def test_sync_that_skips_a_row_is_a_fault(site, client):
    for expiry in ("soon", "2090-01-01"):
        upload_list(client, "id,name,expires", f"S1,Skipped,{expiry}")
        client.post_form("/import/plan", sync="true", skip_invalid="true")
        confirm_import(client, whole="true")
        assert has_run_failed(site.paths.sync_marker) == (expiry == "soon")


def test_open_preview_is_closed_by_erasure(site, client):
    person_id = people.add_person(site, "test", "Erased Name", "E1").id
    assert "Erased Name" in upload_list(client, "id,name", "E1,Erased Name")
    people.erase_people(site, "test", [person_id])
    for page in (read_page(client), read_page(client)):  # The page refreshes itself.
        assert "Erased Name" not in page and "The preview was closed" in page


def test_saved_choice_has_the_current_name_of_its_group(site, client):
    rules.set_group(site, "test", "staff")
    update_profile(site, "test", {Topic("group", "Gold"): "staff"}, (), reset=False)
    rename_rule(site, "test", "group", "staff", "crew")
    page = upload_list(client, "ID,Name,Group", "900,Renamed Member,Gold")
    rules.remove_rule(site, "test", "group", "crew")
    assert "selected>crew<" in page and "staff" not in page

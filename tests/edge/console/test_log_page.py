"""The log page and its export, through the real console and an in-process back end."""

import csv
import html
import io
import re
from contextlib import closing
from datetime import datetime

import pytest

from edge.backend import log
from edge.console.event_labels import EVENT_CATEGORIES
from edge.domain.events import NewEvent
from edge.operations import people, rules
from edge.tools.process import spawn_console
from tests.support.console import PASSWORD, ConsoleClient
from tests.support.storage import run_cli


@pytest.fixture
def client(backend):
    with spawn_console(backend.site) as (_, address), closing(ConsoleClient(backend.site, address)) as client:
        client.sign_in("auditor", PASSWORD)
        yield client


def to_text(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def list_rows(page_text):
    return list(map(to_text, re.findall(r'(?s)<li class="\w+" id="event-.*?</li>', page_text)))


def export_rows(client, **fields):
    content = client.post_form("/log/export", **fields).raise_for_status().content
    assert content.startswith(b"\xef\xbb\xbfTime,Name,Member id,")
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def test_page_and_export_agree_with_audit_entries(backend, client):
    site = backend.site
    rules.set_group(site, "console:boss", "=Staff")
    rules.set_group(site, "console:boss", "Night")
    first_id, second_id = (
        people.add_person(site, "console:boss", "Zoë 王", member_id, groups=["=Staff"]).id
        for member_id in ("M1", "+M2")
    )
    site.audit.append("granted", person=first_id, detail={"method": "card", "group": "=Staff"})
    with site.roster.change("console:desk") as change:
        change.set_access(second_id, {"groups": ["=Staff", "Night"], "expires": "2090-01-01"})
    for group in ("=Staff", "Night"):
        site.audit.append("granted", person=second_id, detail={"method": "hand", "group": group})
    site.audit.append("released", actor="console:desk")
    site.audit.append("denied", reason="no_match")

    page_text = client.get("/log", params={"types": EVENT_CATEGORIES["Entries"]}).text
    page_rows, rows = list_rows(page_text), export_rows(client, types=EVENT_CATEGORIES["Entries"])
    assert "<h2>4 events" in page_text
    assert [
        tuple(row[key] for key in ("Member id", "What happened", "Right", "Right given by")) for row in rows
    ] == [
        ("", "Let in from the desk", "", ""),
        ("'+M2", "Let in", "Group Night", "desk"),
        ("'+M2", "Let in", "Group =Staff", "boss"),
        ("M1", "Let in", "Group =Staff", "boss"),
    ]
    assert "Zoë 王 +M2 By hand Group =Staff, given by boss on" in page_rows[2]
    for page_row, row in zip(page_rows, rows, strict=True):
        for key in row.keys() - {"Time", "Right given on", "Door", "Person id"}:
            assert row[key].removeprefix("'") in page_row
    entries = run_cli(site.path, "audit", "entries", "--json").rows
    for entry, row in zip(entries, reversed(rows[1:]), strict=True):
        for entry_key, key in (("time", "Time"), ("given", "Right given on")):
            assert datetime.fromisoformat(entry[entry_key]).strftime("%Y-%m-%d %H:%M:%S") == row[key]
        assert (entry["dates_set_by"] or "").removeprefix("console:") == row["Dates set by"]
    assert export_rows(client, types="rule_set")[-1]["Details"] == "'=Staff: every door, at all hours"


def test_alarms_include_each_kind_of_duress(backend, client):
    backend.site.audit.append_all(
        [
            NewEvent("granted", reason="duress"),
            NewEvent("granted", reason="match"),
            NewEvent("denied", reason="expired", detail={"duress": True}),
            NewEvent("forced_open"),
        ]
    )
    rows = export_rows(client, types=EVENT_CATEGORIES["Alarms and lockdowns"])
    assert [(row["What happened"], row["Details"]) for row in rows] == [
        ("Door forced open", ""),
        ("DURESS", "Refused"),
        ("DURESS", "Let in"),
    ]


def test_older_page_keeps_its_rows_and_count_is_bounded(backend, client, monkeypatch):
    def get_link(page_text, label):
        return html.unescape(re.search(f'href="([^"]*)">{label}<', page_text)[1])

    monkeypatch.setattr(log, "MAX_MATCH_COUNT", 60)
    monkeypatch.setattr(log, "_EXPORT_BATCH_SIZE", 25)
    backend.site.audit.append_all([NewEvent("released", actor=f"desk{index}") for index in range(60)])
    newest_text = client.get("/log?types=released").text
    assert "<h2>60 events" in newest_text and ">Newer<" not in newest_text
    older_url = get_link(newest_text, "Older")
    older_rows = list_rows(client.get(older_url).text)
    backend.site.audit.append("released")
    older_text = client.get(older_url).text
    assert len(older_rows) == 10 and list_rows(older_text) == older_rows and ">Older<" not in older_text
    assert "More than 60 events" in older_text
    assert list_rows(client.get(get_link(older_text, "Newer")).text) == list_rows(newest_text)
    actors = [row["Done by"].partition(" ")[0] for row in export_rows(client, types="released")]
    assert actors == ["", *(f"desk{index}" for index in reversed(range(60)))]


def test_charts_follow_the_days_and_the_door(backend):
    def get_charts(**query):
        return backend.send("auditor", "GET", "/log", params=query).json()["charts"]

    site = backend.site
    for day in ("2020-02-28", "2020-03-01", "2020-03-01", "2020-03-02"):
        site.audit.append("granted", time=f"{day}T12:00:00.000Z")
    site.forwarded_events.add_events("key", [site.audit.get_latest(1)[0]._replace(door="side")], (1, ""))
    site.audit.append("released")
    recent_counts = list(get_charts()["period_counts"].values())
    assert len(recent_counts) == 14 and sum(recent_counts) == 1
    charts = get_charts(since="2020-02-29", until="2020-03-02")
    assert charts["period_counts"] == {"2020-02-29": 0, "2020-03-01": 2, "2020-03-02": 2}
    assert sum(charts["hourly_counts"]) == 4
    assert list(
        get_charts(since="2020-03-01", until="2020-03-02", door="side")["period_counts"].values()
    ) == [0, 1]
    assert list(get_charts(until="2020-06-30")["period_counts"].values()) == [1, 4, 0, 0, 0]
    charts = get_charts(since="1970-01-01", until="9998-12-31")
    assert (
        charts["period"] == "year"
        and len(charts["period_counts"]) < 200
        and sum(charts["hourly_counts"]) == 6
    )


def test_form_holds_a_filter_that_only_a_link_can_give(client):
    page_text = client.get("/log?types=tamper&since=2h&door=gone").text
    assert '<option value="tamper" selected>' in page_text and '<option value="gone" selected>' in page_text
    assert 'type="text" name="since" value="2h"' in page_text and "No event matches" in page_text

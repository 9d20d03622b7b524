"""Tests of the audit reports, each run on the site's log and on a pulled audit archive."""

import csv

import pytest

from edge.domain.events import NewEvent
from edge.operations.log_index import LogIndex
from edge.site import Site
from tests.support.audit_server import run_audit_server
from tests.support.storage import enrol_people, execute_sql, run_cli

SETTINGS = {"door.time_zone": "America/New_York"}


def build_event(time, event_type, person_id, actor=None, **detail):
    return NewEvent(
        event_type, person_id, actor=actor, detail=detail, time=f"2020-03-{time}:00.000Z", clock_trusted=True
    )


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reports")
    with Site.create(directory / "site", simulated=True, settings=SETTINGS) as site:
        site.audit.append_all(
            [build_event("01T10:00", "access_changed", "0a", "owner", access={"groups": ["gym"]})]
        )
        (person_id,) = enrol_people(site, "=Hand A")
        two_group_access = {"groups": ["gym", "pool"]}
        renewed_access = {"groups": ["gym", "pool"], "expires": "2021-01-01"}
        site.audit.db.execute("INSERT INTO names VALUES ('0a', '=Member A')")
        voided_seq = site.audit.append_all(
            [
                build_event("02T10:00", "access_changed", "0a", "manager", access=two_group_access),
                build_event("03T12:00", "granted", "0a", method="hand", group="gym"),
                build_event("03T13:00", "access_changed", "0a", "desk", access=renewed_access),
                build_event("04T03:30", "granted", "0a", method="card", group="pool"),
                build_event("04T12:00", "granted", person_id, method="hand", everywhere=True),
                build_event("04T13:00", "granted", "0a", method="hand", group="gym"),
            ]
        )
        site.audit.append_all([build_event("04T13:00", "denied", "0a", withdraws=voided_seq)])
    with run_audit_server(directory / "site") as server:
        server.pull(directory / "doors.db")
    return directory


@pytest.fixture(params=["site log", "archive"])
def audit_cli(request, data_directory):
    if request.param == "archive":
        return lambda *arguments, **options: run_cli(
            None, "audit", *arguments, "--from", data_directory / "doors.db", **options
        )
    return lambda *arguments, **options: run_cli(data_directory / "site", "audit", *arguments, **options)


def test_entries_report_includes_local_time_right_and_grantor(audit_cli):
    rows = audit_cli("entries", "--since", "2020-03-03", "--until", "2020-03-03", "--json").rows
    assert [(row["time"], row["right"], row["given_by"], row["dates_set_by"]) for row in rows] == [
        ("2020-03-03T07:00:00-05:00", "group gym", "owner", None),
        ("2020-03-03T22:30:00-05:00", "group pool", "manager", "desk"),
    ]


def test_attendance_groups_by_local_day_and_excludes_voided_grants(audit_cli):
    rows = audit_cli("attendance", "--since", "March 2020", "--json").rows
    assert [(row["day"], row["name"], row["entries"], row["first"], row["last"]) for row in rows] == [
        ("2020-03-03", "=Member A", 2, "07:00", "22:30"),
        ("2020-03-04", "=Hand A", 1, "07:00", "07:00"),
    ]


@pytest.mark.parametrize("command", ["entries", "attendance", "export"])
def test_report_csv_escapes_formulas(audit_cli, command, tmp_path):
    audit_cli(command, "--person", "0a", "--out", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert {row["name"] for row in rows} == {"'=Member A"}


def test_list_and_export_return_same_events(audit_cli):
    filter_options = ("--type", "granted", "--person", "=hand a", "--door", "Front")
    assert (
        audit_cli("list", *filter_options, "--json").rows
        == audit_cli("export", *filter_options, "--format", "jsonl").rows
        != []
    )
    assert "2020-03-04 07:00:00 EST" in audit_cli("list", *filter_options).out
    assert "no events of a door called frnt" in audit_cli("list", "--door", "frnt", code=1).err


def test_audit_archive_is_paginated_and_never_overwritten(data_directory, monkeypatch):
    archive_path = data_directory / "doors.db"
    expected_output = run_cli(None, "audit", "export", "--from", archive_path).out
    monkeypatch.setattr("edge.store.log.time_ordered_reader.PAGE_SIZE", 2)
    assert run_cli(None, "audit", "export", "--from", archive_path).out == expected_output
    export_result = run_cli(None, "audit", "export", "--from", archive_path, "--out", archive_path, code=1)
    assert "itself" in export_result.err
    list_arguments = ("audit", "list", "--from", archive_path)
    assert "04:30:00 CET" in run_cli(None, *list_arguments, "--zone", "Europe/Paris").out
    assert "not a time zone" in run_cli(None, *list_arguments, "--zone", "Mars", code=1).err


def test_voided_grant_is_not_listed_as_granted(audit_cli):
    def count_events(*arguments):
        return len(audit_cli("list", "--json", *arguments).rows)

    assert (count_events("--type", "granted"), count_events("--type", "grant_withdrawn")) == (3, 1)
    assert count_events("--type", "granted", "--limit", "2") == 2
    csv_text = audit_cli("export").out
    assert (csv_text.count(",granted,"), csv_text.count(",grant_withdrawn,")) == (3, 1)


@pytest.mark.parametrize("limit", [1, 2, 100])
def test_voided_grant_keeps_order_among_other_event_types(audit_cli, limit):
    types = ("grant_withdrawn", "denied")
    expected = [row for row in audit_cli("list", "--json", "--limit", "1000").rows if row["type"] in types]
    assert {row["type"] for row in expected} == set(types)
    assert (
        audit_cli("list", "--json", "--type", ",".join(types), "--limit", str(limit)).rows
        == expected[-limit:]
    )
    assert audit_cli("export", "--format", "jsonl", "--type", ",".join(types)).rows == expected


def test_voided_grant_is_excluded_from_aggregates(data_directory):
    assert execute_sql(data_directory / "doors.db", "SELECT sum(granted), sum(denied) FROM daily") == [(3, 1)]
    with Site(data_directory / "site") as site:
        (index := LogIndex()).refresh_tables(site)
    assert sum(map(sum, index.get_entry_counts(None).values())) == 3

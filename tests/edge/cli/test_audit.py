import csv
import json
import os
import random
import signal
import subprocess
import sys

import pytest

from edge.domain.events import NewEvent
from edge.site import Site
from edge.store.log.reader import EventFilter
from tests.support.storage import EDGE_CASE_NAMES, enrol_people, execute_sql, make_site, run_cli


@pytest.fixture(scope="module")
def site_path(tmp_path_factory):
    site_path = tmp_path_factory.mktemp("listing") / "site"
    with Site.create(site_path, simulated=True, settings={"door.time_zone": "Asia/Tokyo"}) as site:
        person_ids = enrol_people(site, *EDGE_CASE_NAMES)
        times = ["2020-03-01T14:59:59", "2020-03-01T15:00:00", "2020-03-02T14:59:59", "2020-03-02T15:00:00"]
        site.audit.append_all(
            [
                NewEvent("granted", person_id, score=-1.5, time=f"{time}.000Z")
                for person_id, time in zip(person_ids, times, strict=False)
            ]
        )
        site.audit.append("denied", reason="no_match")
    return site_path


def list_event_names(site_path, *options):
    return [row["name"] for row in run_cli(site_path, "audit", "list", "--json", *options).rows]


def test_list_filters_by_type_person_and_time(site_path):
    assert list_event_names(site_path, "--type", "granted") == EDGE_CASE_NAMES[:4]
    names = list_event_names(site_path, "--type", "Granted,denied", "--limit", "2")
    assert names == [EDGE_CASE_NAMES[3], None]
    assert list_event_names(site_path, "--type", "granted", "--person", "o\u2019brien") == ["O'Brien"]
    assert list_event_names(site_path, "--type", "granted", "--type", "denied", "--since", "2h") == [None]


@pytest.mark.parametrize("day", ["2020-03-02", "2 March 2020", "2020/3/2"])
def test_date_filter_covers_full_day_in_site_time_zone(site_path, day):
    assert list_event_names(site_path, "--since", day, "--until", day) == EDGE_CASE_NAMES[1:3]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--since", "02/03/2020"], "month"),
        (["--since", "99999999999d"], "too far"),
        (["--since", "2021-01-01", "--until", "2020-01-01"], "not before"),
        (["--person", "Nobody"], "nobody is called"),
    ],
)
def test_invalid_filter_reports_error(site_path, options, expected_message):
    assert expected_message in run_cli(site_path, "audit", "list", *options, code=1).err


def test_time_filter_handles_non_monotonic_timestamps(tmp_path):
    rng = random.Random(0)

    def generate_timestamp():
        return f"2020-03-0{rng.randint(1, 6)}T{rng.choice(['00', '12'])}:00:00.000Z"

    with Site(make_site(tmp_path / "site")) as site:
        site.audit.append_all([NewEvent("denied", time=generate_timestamp()) for _ in range(60)])
        all_events = list(site.audit.iter_events())
        for _ in range(50):
            event_filter = EventFilter(
                since=rng.choice([None, generate_timestamp()]), until=rng.choice([None, generate_timestamp()])
            )
            expected = [
                event
                for event in all_events
                if (event_filter.since or "") <= event.time < (event_filter.until or "9")
            ]
            assert list(site.audit.iter_events(event_filter)) == expected
            assert site.audit.get_latest(7, event_filter) == expected[-7:]


def test_truncated_or_empty_list_prints_notice(site_path):
    assert "newest 2" in run_cli(site_path, "audit", "list", "--limit", "2").err
    assert "denied, granted" in run_cli(site_path, "audit", "list", "--type", "deny").err


def test_table_uses_local_time_and_escapes_control_characters(site_path):
    table = run_cli(site_path, "audit", "list").out
    assert "2020-03-02 00:00:00 JST?" in table
    assert "李雷" in table and "Red\\u001b[31m\\u0007" in table and "\x1b" not in table


def test_csv_export_escapes_formulas_and_preserves_numbers(site_path, tmp_path):
    run_cli(site_path, "audit", "export", "--out", tmp_path / "log.csv")
    assert (tmp_path / "log.csv").read_bytes().startswith(b"\xef\xbb\xbfseq,")
    with (tmp_path / "log.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    names = [row["name"] for row in rows if row["type"] == "person_added"]
    assert names == ["李雷", "O'Brien", "'=1+1", "Red\\u001b[31m\\u0007", 'a,"b";\'@c']
    assert rows[-2]["score"] == "-1.5"


def test_jsonl_export_round_trips_names(site_path, tmp_path):
    run_cli(site_path, "audit", "export", "--type", "person_added", "--out", tmp_path / "log.jsonl")
    text = (tmp_path / "log.jsonl").read_text()
    assert [json.loads(line)["name"] for line in text.splitlines()] == EDGE_CASE_NAMES
    assert "\x1b" not in text


@pytest.mark.parametrize("column", ["time", "detail"])
def test_corrupt_event_is_listed_and_fails_verification(tmp_path, column):
    path = make_site(tmp_path / "site")
    execute_sql(path / "audit.db", f"UPDATE events SET {column} = '1x'")
    assert {"time": "1970-01-01", "detail": "unreadable"}[column] in run_cli(path, "audit", "list").out
    assert "event 1" in run_cli(path, "audit", "verify", code=1).err


def test_export_rejects_path_inside_site_directory(site_path):
    assert "inside" in run_cli(site_path, "audit", "export", "--out", site_path / "audit.db", code=1).err


def test_follow_prints_each_new_match_once(tmp_path):
    path = make_site(tmp_path / "site", event_count=1)
    arguments = ["audit", "list", "-f", "--json", "--type", "denied"]
    command = [sys.executable, "-m", "edge", "--data", path, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process, Site(path) as site:
        try:
            assert json.loads(process.stdout.readline())["seq"] == 2
            site.audit.append("granted")
            site.audit.append("denied")
            assert json.loads(process.stdout.readline())["seq"] == 4
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.stdout.read() == b""


def test_verify_accepts_non_monotonic_timestamps(site_path):
    assert "intact" in run_cli(site_path, "audit", "verify").out


def test_invalid_event_type_is_reported(site_path):
    for text in ("", ",", "\udcff"):
        assert "not a type" in run_cli(site_path, "audit", "list", "--type", text, code=1).err
    assert "type deny." in run_cli(site_path, "audit", "export", "--type", "granted,deny").err


def test_export_does_not_replace_fifo_or_directory(site_path, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    for output_path in (pipe, tmp_path):
        assert "name a file" in run_cli(site_path, "audit", "export", "--out", output_path, code=1).err
    assert pipe.is_fifo()

import shutil
from dataclasses import replace

import pytest
import sqlite_utils

from edge.site import Site, integrity_checks
from edge.store.log.columns import COLUMNS
from edge.transport.audit import protocol
from edge.transport.audit.client import normalise_url
from tests.support.audit_server import run_audit_server, run_truncating_proxy
from tests.support.log_tampering import TAMPER_CASES, rewrite_event
from tests.support.storage import (
    EDGE_CASE_NAMES,
    FakeClock,
    execute_sql,
    find_files_containing,
    log_denials,
    make_site,
    run_cli,
    simulate_uptime,
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("door")
    with run_audit_server(make_site(directory / "site", *EDGE_CASE_NAMES, event_count=20)) as door:
        shutil.copytree(door.site_path, directory / "pristine")
        yield door


def reset_site(site_path, snapshot_path):
    shutil.rmtree(site_path)
    shutil.copytree(snapshot_path, site_path)


@pytest.fixture
def door(server):
    reset_site(server.site_path, server.site_path.with_name("pristine"))
    return server


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "doors.db"


def read_events(db_path):
    return execute_sql(db_path, f"SELECT {COLUMNS} FROM events ORDER BY rowid")


def test_pull_is_complete_incremental_and_idempotent(door, archive):
    counts = []
    for added_count in (0, 0, 3):
        log_denials(door.site_path, added_count)
        counts += [row["new_events"] for row in door.pull(archive, "--json").rows]
        assert read_events(archive) == read_events(door.site_path / "audit.db")
    assert counts == [32, 0, 3]


def test_archive_views_show_names_until_erasure(door, archive):
    door.pull(archive)
    db = sqlite_utils.Database(archive)
    assert [row["name"] for row in db["changes"].rows_where("type = 'person_added'")] == [
        name.replace("\x1b", "\\u001b").replace("\x07", "\\u0007") for name in EDGE_CASE_NAMES
    ]
    assert {row["name"] for row in db["names"].rows} == set(EDGE_CASE_NAMES)
    assert sum(row["denied"] for row in db["daily"].rows) == db["decisions"].count == 20
    db.close()
    assert find_files_containing(archive.parent, "O'Brien")
    run_cli(door.site_path, "people", "erase", "O'Brien", "--yes")
    door.pull(archive)
    assert find_files_containing(archive.parent, "O'Brien") == []


def test_pull_fails_with_missing_wrong_or_revoked_token(door, archive):
    assert "HANDGATE_TOKEN is not set" in replace(door, token="").pull(archive, code=1).err
    assert "no token for this door" in replace(door, token="hg_other_123").pull(archive, code=1).err
    assert "401" in replace(door, token=door.token + "0").pull(archive, code=1).err
    run_cli(door.site_path, "audit", "token", "revoke", "auditor")
    assert "revoked" in door.pull(archive, code=1).err
    assert read_events(archive) == []


def test_pull_rejects_wrong_certificate_or_door_key(door, archive):
    assert "fingerprint is" in replace(door, fingerprint="ab" * 32).pull(archive, code=1).err
    assert "64 hex" in replace(door, fingerprint="abc").pull(archive, code=1).err
    assert "door's key" in door.pull(archive, "--door-key", "ab" * 32, code=1).err
    assert read_events(archive) == []
    openssl_fingerprint = "sha256 Fingerprint=" + bytes.fromhex(door.fingerprint).hex(":").upper()
    replace(door, fingerprint=openssl_fingerprint).pull(archive, "--door-key", door.door_key)


def test_different_log_with_same_certificate_requires_door_key(door, archive, tmp_path):
    door.pull(archive)
    other_site = make_site(tmp_path / "other", event_count=50)
    shutil.copy(door.site_path / "server.pem", other_site)
    with run_audit_server(other_site) as impostor:
        assert "door's key" in impostor.pull(archive, code=1).err
        impostor.pull(archive, "--door-key", impostor.door_key)
    assert execute_sql(archive, "SELECT count(*) FROM log GROUP BY door_id") == [(32,), (52,)]


@pytest.fixture
def small_page_size(monkeypatch):
    monkeypatch.setattr(protocol, "MAX_PAGE_SIZE", 40)


def run_interrupted_pull(door, archive):
    """Pull from `door` to `archive` via a proxy that drops the connection; return the fetched event count."""
    log_denials(door.site_path, 400)
    with run_truncating_proxy(door.port, 40_000) as port:
        assert "pull again" in replace(door, port=port).pull(archive, code=1).err
    rows = execute_sql(archive, "SELECT * FROM events")
    assert 0 < len(rows) < 400 and execute_sql(archive, "SELECT * FROM log") == []
    return len(rows)


def test_interrupted_pull_resumes_without_refetching(door, archive, small_page_size):
    fetched_count = run_interrupted_pull(door, archive)
    execute_sql(
        archive, "CREATE TRIGGER kept BEFORE DELETE ON events BEGIN SELECT raise(FAIL, 'fetched twice'); END"
    )
    door.pull(archive)
    assert read_events(archive) == read_events(door.site_path / "audit.db")
    assert fetched_count < len(read_events(archive))


def test_unverified_events_of_interrupted_pull_are_not_trusted(door, archive, small_page_size):
    run_interrupted_pull(door, archive)
    execute_sql(archive, "UPDATE events SET hash = 'forged'")
    door.pull(archive)
    assert read_events(archive) == read_events(door.site_path / "audit.db")


@pytest.mark.parametrize("kind", TAMPER_CASES)
def test_tampering_fails_initial_and_incremental_pull(door, archive, tmp_path, kind):
    door.pull(archive)
    original_events = read_events(archive)
    TAMPER_CASES[kind](door.site_path / "audit.db")
    with Site(door.site_path) as site:
        _ = site.audit  # Recreates the WAL, which SQLite deleted when the tampering connection closed.
    for archive_path, expected_events in ((archive, original_events), (tmp_path / "first.db", [])):
        cause = "head of the log is missing" if kind == "head removed" else "rewritten or truncated"
        assert cause in door.pull(archive_path, code=1).err
        assert read_events(archive_path) == expected_events


@pytest.mark.parametrize("new_event_count", [0, 5, 9])
def test_pull_detects_rollback_signed_with_real_key(door, archive, new_event_count):
    log_denials(door.site_path, 5)
    door.pull(archive)
    reset_site(door.site_path, door.site_path.with_name("pristine"))
    log_denials(door.site_path, new_event_count)
    run_cli(door.site_path, "audit", "verify")
    for options in ([], ["--quick"]):
        assert "rewritten or truncated" in door.pull(archive, *options, code=1).err
    assert len(execute_sql(archive, "SELECT * FROM findings")) == 2


def test_pull_fails_on_chain_break_reported_by_door(door, archive):
    TAMPER_CASES["edited and rechained"](door.site_path / "audit.db")
    log_denials(door.site_path, 1)
    assert "had been altered" in door.pull(archive, code=1).err


@pytest.mark.parametrize("seq", [1, 12, 32])
@pytest.mark.parametrize("set_clause", ["type = 'granted'", "hash = 'f' || hash", "stretch = x'ff'"])
def test_corrupt_event_is_reported_once_and_pull_continues(door, archive, tmp_path, set_clause, seq):
    door.pull(archive)
    original_events = read_events(archive)
    execute_sql(door.site_path / "audit.db", f"UPDATE events SET {set_clause} WHERE seq = {seq}")
    with Site(door.site_path) as site:
        assert f"event {seq} was corrupted" in integrity_checks.check_log(site).cause
    assert "this file is unharmed" in door.pull(archive, code=1).err
    assert f"event {seq} was corrupted" in door.pull(new_archive := tmp_path / "late.db", code=1).err
    log_denials(door.site_path, 2)
    assert [
        door.pull(archive_path, "--json").rows[0]["new_events"] for archive_path in (archive, new_archive)
    ] == [2, 2]
    assert read_events(archive)[:32] == original_events
    assert [(row[0], row[5]) for row in set(read_events(new_archive)) - set(read_events(archive))] == [
        (seq, "unreadable")
    ]


def run_log_check(door):
    with Site(door.site_path) as site:
        return integrity_checks.check_log(site).cause


@pytest.mark.parametrize("pull_first", [False, True])
def test_corrupt_event_does_not_mask_rewrite_of_earlier_events(door, archive, pull_first):
    execute_sql(door.site_path / "audit.db", "UPDATE events SET type = 'granted' WHERE seq = 25")
    assert "event 25 was corrupted" in run_log_check(door)
    if pull_first:
        door.pull(archive, code=1)
    archived_events = read_events(archive) if pull_first else []
    rewrite_event(door.site_path / "audit.db", 15, 24, reason="other")
    for message in (run_log_check(door), door.pull(archive, code=1).err, door.pull(archive, code=1).err):
        assert "an event before 25 was edited" in message
    assert read_events(archive) == archived_events


def test_pull_detects_rewrite_that_door_reports_as_corruption(door, archive):
    door.pull(archive)
    rewrite_event(door.site_path / "audit.db", 15, 24, reason="other")
    assert "event 25 was corrupted or edited, so only later events are proven" in run_log_check(door)
    for _ in range(2):
        assert "an event before 25 was edited" in door.pull(archive, code=1).err


@pytest.mark.parametrize(
    "set_clauses",
    [
        ["hash = 'f', reason = 'x' WHERE seq IN (12, 13)"],
        ["time = 'x' WHERE seq = 13", "hash = 'f' WHERE seq = 12"],
        ["reason = 'x' WHERE seq = 13", "reason = 'x' WHERE type = 'event_damaged'"],
    ],
)
def test_pull_tolerates_corrupt_adjacent_events_or_corruption_record(door, archive, tmp_path, set_clauses):
    door.pull(archive)
    for set_clause in set_clauses:
        execute_sql(door.site_path / "audit.db", f"UPDATE events SET {set_clause}")
        assert "only later events are proven" in run_log_check(door)
    for archive_path in (archive, tmp_path / "late.db"):
        assert "event 13 was corrupted" in door.pull(archive_path, code=1).err
        door.pull(archive_path)


def test_placeholder_without_corruption_record_is_rejected(door, archive):
    execute_sql(door.site_path / "audit.db", "UPDATE events SET type = 'unreadable' WHERE seq = 12")
    assert "event 12 was edited" in door.pull(archive, code=1).err
    assert read_events(archive) == []


@pytest.mark.parametrize("missed_count", [0, 4])
def test_pruning_is_reported_only_if_events_were_missed(door, archive, missed_count):
    door.pull(archive)
    log_denials(door.site_path, missed_count)
    with Site(door.site_path, FakeClock()) as site:
        simulate_uptime(site, 731)
        site.run_maintenance()
    assert ("33 to 36" in door.pull(archive, code=int(missed_count > 0)).err) == bool(missed_count)
    door.pull(archive)
    assert len(read_events(archive)) == 33 + 731


def test_multiple_doors_share_archive_and_fail_independently(door, archive, tmp_path):
    with run_audit_server(make_site(tmp_path / "other", "Hand A")) as other_door:
        environment = {"HANDGATE_TOKEN": f"{door.token}, {other_door.token}"}
        fingerprint_options = ["--fingerprint", other_door.fingerprint, "--fingerprint", door.fingerprint]
        urls = [other_door.url, door.url]
        run_cli(None, "audit", "pull", *urls, "--into", archive, *fingerprint_options, **environment)
    log_denials(door.site_path, 2)
    result = run_cli(None, "audit", "pull", "--into", archive, code=1, **environment)
    assert f"{other_door.url}: cannot connect" in result.err and "2 new events" in result.out
    assert execute_sql(archive, "SELECT count(*) FROM log GROUP BY door_id") == [(4,), (34,)]


def test_pull_rejects_unrelated_database(door, tmp_path):
    execute_sql(tmp_path / "accounts.db", "CREATE TABLE mine (a)")
    assert "not a file made by" in door.pull(tmp_path / "accounts.db", code=1).err


def test_normalise_url_accepts_common_forms():
    urls = ["door.local", "DOOR.local:8443", "https://door.local:8443/"]
    assert set(map(normalise_url, urls)) == {"https://door.local:8443"}
    assert normalise_url("https://[::1]:443") == "https://[::1]:443"
    result = run_cli(None, "audit", "pull", "http://127.0.0.1", "--into", "x", code=1)
    assert "not a door's address" in result.err

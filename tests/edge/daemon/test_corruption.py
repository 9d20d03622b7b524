"""Tests of how a running daemon handles corrupt data, and how `status` and `doctor` report the corruption."""

import pytest

from edge.site import Site
from edge.tools.commissioning.doctor import run_checks
from tests.support.daemon import get_frames, run_daemon
from tests.support.hands import write_image_list
from tests.support.polling import wait_until
from tests.support.storage import execute_sql, flip_bit, run_cli


def get_fault_reports(harness, component):
    """Wait for a fault in `component`, and return the output of `status` and the data check of `doctor`."""
    wait_until(lambda: component in harness.get_status()["faults"])
    with Site(harness.site.path) as site:
        data_result = next(
            result for result in run_checks(site, "test", 0, print) if result.component == "data"
        )
    assert not data_result.ok and not harness.get_status()["healthy"]
    return run_cli(harness.site.path, "status").out, str(data_result)


def test_corrupt_template_disables_one_hand_until_reenrolment(site, start_daemon, tmp_path):
    person = site.roster.get_person_by_name("Hand 2")
    execute_sql(
        site.paths.roster, "UPDATE templates SET sealed = zeroblob(99) WHERE hand = ?", [person.hands[0].id]
    )
    harness = start_daemon()
    assert [harness.present_hand(get_frames(person_seed)) for person_seed in (1, 2)] == ["match", "no_match"]
    assert all("Hand 2" in text and "--replace" in text for text in get_fault_reports(harness, "templates"))
    assert "Hand 2" not in str(
        [harness.list_events(), harness.get_status(), site.audit.db.get_meta("health")]
    )
    csv_path = write_image_list(tmp_path, *(("Hand 2", 2, pose) for pose in range(3)))
    run_cli(site.path, "enroll", "--csv", csv_path, "--consent", "again", "--replace")
    wait_until(lambda: harness.get_status()["healthy"])
    assert harness.present_hand(get_frames(2)) == "match"


def test_row_corrupted_at_runtime_does_not_grant_access(site, harness):
    run_cli(site.path, "people", "suspend", "Hand 2")
    execute_sql(site.paths.roster, "UPDATE people SET suspended = 0")
    assert harness.present_hand(get_frames(2)) in ("record_damaged", "suspended")
    assert [harness.present_hand(get_frames(person_seed)) for person_seed in (1, 2)] == ["match", "suspended"]
    assert all("Hand 2" in text and "handgate backup" in text for text in get_fault_reports(harness, "rows"))


def test_corrupt_rule_is_repaired_in_background(site, harness):
    run_cli(site.path, "lockdown", "on")
    execute_sql(site.paths.roster, "UPDATE rules SET document = replace(document, 'on', 'oo')")
    wait_until(lambda: "mode lockdown" in harness.get_status()["faults"].get("rows", ""))
    assert harness.get_status()["mode"] == "lockdown"


def test_corrupt_event_is_reported_and_access_continues(site, start_daemon):
    execute_sql(site.paths.audit, "UPDATE events SET time = 'x', detail = '{' WHERE seq = 3")
    harness = start_daemon()
    assert harness.present_hand(get_frames(1)) == "match"
    assert all("event 3" in text and "audit restart" in text for text in get_fault_reports(harness, "events"))


@pytest.mark.parametrize("key_kind", ["door", "template"])
def test_corrupt_key_is_reported_and_not_used_for_signing(site, key_kind):
    [key_path] = site.keys.directory.glob(f"{key_kind}-*")
    flip_bit(key_path, 5)
    with run_daemon(site) as harness:
        assert all(
            key_path.name in text and "handgate restore" in text
            for text in get_fault_reports(harness, "database")
        )
    flip_bit(key_path, 5)
    run_cli(site.path, "audit", "verify")

import os
import resource
import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.domain.hash_chain import TamperingError
from edge.errors import HandgateError
from edge.site import Site
from edge.store.log import schema
from edge.store.log.reader import EventFilter
from edge.store.log.verify import verify_log
from tests.support.log_tampering import TAMPER_CASES
from tests.support.storage import (
    FakeClock,
    execute_sql,
    list_event_types,
    log_denials,
    make_site,
    run_cli,
    simulate_uptime,
)


def verify_site_log(site):
    return verify_log(site.audit, site.audit.signing_context.signer.public_key)


def run_in_child_process(function):
    if pid := os.fork():
        return pid
    try:
        function()
    except BaseException:
        os._exit(1)
    os._exit(0)


def test_append_stores_all_event_fields(tmp_path):
    clock = FakeClock(trusted=False)
    with Site(make_site(tmp_path / "site"), clock) as site:
        seq = site.audit.append(
            "granted", person="ab", reason="match", spectrum="blue", score=7.25, ms=31, detail={"hand": "cd"}
        )
        [event] = site.audit.get_latest(1)
    assert event.time == clock.time.isoformat(timespec="milliseconds")[:-6] + "Z"
    assert (event.seq, event.clock_trusted, event.door, event.details) == (seq, 0, "front", {"hand": "cd"})
    assert event[5:11] == ("granted", "ab", "match", "blue", 7.25, 31.0)


def test_log_with_first_schema_is_migrated(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(schema, "SCHEMA", {"events": schema.SCHEMA["events"]})
        path = make_site(tmp_path / "site", event_count=3)
    assert len(run_cli(path, "audit", "list", "--json", "--since", "1h").rows) == 4
    run_cli(path, "audit", "verify")


def test_any_value_verifies_after_storage(tmp_path):
    with Site(make_site(tmp_path / "site")) as site:

        @settings(derandomize=True, max_examples=60, deadline=None, database=None)
        @given(st.text(st.characters()), st.floats() | st.integers(-(2**60), 2**60))
        def append_event(text, number):
            site.audit.append("fault", reason=text, score=number, ms=-0.0, detail={text: number})

        append_event()
        assert verify_site_log(site).seq > 60


def test_concurrent_appends_form_one_valid_chain(tmp_path):
    path = make_site(tmp_path / "site")

    def append_events():
        with Site(path) as site:
            for _ in range(25):
                site.audit.append("denied")

    pids = [run_in_child_process(append_events) for _ in range(3)]
    assert [os.waitpid(pid, 0)[1] for pid in pids] == [0, 0, 0]
    with Site(path) as site:
        assert verify_site_log(site).seq == 76


@pytest.mark.parametrize("kind", TAMPER_CASES)
def test_tampering_is_detected_before_and_after_later_appends(tmp_path, kind):
    path = make_site(tmp_path / "site", event_count=20)
    TAMPER_CASES[kind](path / "audit.db")
    assert len(run_cli(path, "audit", "verify", code=1).err.splitlines()) == 1
    with Site(path) as site:
        site.audit.append("granted")
        with pytest.raises(TamperingError):
            verify_site_log(site)


@pytest.mark.parametrize(
    "statement",
    ["DELETE FROM days", "UPDATE days SET day = '2001-01-01'", "INSERT INTO days VALUES (3, x'32303031')"],
)
def test_verify_detects_altered_day_index(tmp_path, statement):
    path = make_site(tmp_path / "site", event_count=5)
    execute_sql(path / "audit.db", statement)
    assert len(run_cli(path, "audit", "list", "--json", "--since", "1h").rows) < 6
    assert "index of days" in run_cli(path, "audit", "verify", code=1).err


def test_verify_rejects_log_signed_by_another_door(tmp_path):
    with Site(make_site(tmp_path / "a")) as site, Site(make_site(tmp_path / "b")) as other_site:
        with pytest.raises(TamperingError, match="not signed"):
            verify_log(other_site.audit, site.audit.signing_context.signer.public_key)
        assert verify_site_log(other_site).seq == 1


def test_log_verifies_after_old_events_are_pruned(tmp_path):
    clock = FakeClock()
    with Site(make_site(tmp_path / "site", event_count=2500), clock) as site:
        simulate_uptime(site, 700)
        retained_seq = site.audit.append("granted")
        site.run_maintenance()
        assert verify_site_log(site).base_seq == 0
        simulate_uptime(site, 31)
        site.run_maintenance()
        assert set(list_event_types(site)) == {"still_running", "granted", "log_pruned"}
        assert verify_site_log(site).base_seq == retained_seq - 701
    execute_sql(tmp_path / "site/audit.db", "DELETE FROM events WHERE seq = ?", [retained_seq])
    run_cli(tmp_path / "site", "audit", "verify", code=1)


def test_pruning_is_skipped_while_clock_is_untrusted(tmp_path):
    with Site(make_site(tmp_path / "site"), clock := FakeClock(trusted=False)) as site:
        simulate_uptime(site, 800)
        site.run_maintenance()
        assert "site_created" in list_event_types(site)
        clock.trusted_flag = True
        site.run_maintenance()
        assert "site_created" not in list_event_types(site)


def test_pruning_rejects_tampered_log(tmp_path):
    path, clock = make_site(tmp_path / "site", event_count=20), FakeClock()
    TAMPER_CASES["removed"](path / "audit.db")
    with Site(path, clock) as site:
        simulate_uptime(site, 800)
        with pytest.raises(TamperingError, match="event 12"):
            site.run_maintenance()
        assert len(list_event_types(site)) == 820


def test_corrupt_event_is_recorded_before_pruning(tmp_path):
    path = make_site(tmp_path / "site", event_count=20)
    TAMPER_CASES["edited"](path / "audit.db")
    with Site(path, FakeClock()) as site:
        simulate_uptime(site, 800)
        site.run_maintenance()
        assert verify_site_log(site).base_seq > 21
        assert [event.details["seq"] for event in site.audit.iter_events(EventFilter(["event_damaged"]))] == [
            12
        ]


def test_verify_tolerates_concurrent_pruning(tmp_path):
    path, clock = make_site(tmp_path / "site", event_count=20), FakeClock()
    with Site(path) as site, Site(path, clock) as daemon_site:
        simulate_uptime(daemon_site, 731)

        def prune_first(pages, *_):
            daemon_site.run_maintenance()
            return pages

        head = verify_log(site.audit, site.audit.signing_context.signer.public_key, prune_first)
        assert head.base_seq == 21


def test_failed_write_releases_reserve_raises_and_keeps_log_valid(tmp_path):
    path = make_site(tmp_path / "site")
    log_denials(path, 3)

    def append_with_full_disk():
        with Site(path) as site:
            site.run_maintenance()
            assert (path / "reserve").stat().st_size == 32_000_000
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
            with pytest.raises(HandgateError, match=r"audit\.db"):
                site.audit.append("granted")

    assert os.waitpid(run_in_child_process(append_with_full_disk), 0)[1] == 0
    assert not (path / "reserve").exists()
    with Site(path) as site:
        assert verify_site_log(site).seq == 4

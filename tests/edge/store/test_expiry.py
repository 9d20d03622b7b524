"""Tests that a wrong clock expires no data, and that data older than its retention period expires."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.site import Site
from tests.support.storage import FakeClock, enrol_people, execute_sql, list_event_types, simulate_uptime

RETENTION_SETTINGS = {"storage.keep_events_days": 20, "storage.keep_unused_hands_days": 30}


@pytest.fixture
def site(tmp_path):
    Site.create(tmp_path / "site", simulated=True, settings=RETENTION_SETTINGS).close()
    with Site(tmp_path / "site", FakeClock()) as site:
        enrol_people(site, "Hand A")
        yield site


def restart_after_days(site, days):
    site.clock.advance(days=days)
    site.audit.append("started")
    site.run_maintenance()


def get_retained_state(site):
    return "site_created" in list_event_types(site), site.roster.count_hands()


@pytest.mark.parametrize("jump_days", [8, 45, 3650, -3650])
def test_clock_jump_expires_nothing(site, jump_days):
    for days in (jump_days, 0, 1, -jump_days, jump_days, -jump_days, 1):
        restart_after_days(site, days)
        assert get_retained_state(site) == (True, 1)


def test_single_clock_step_expires_nothing_at_minimum_retention(site):
    site.change_settings(dict.fromkeys(RETENTION_SETTINGS, 1))
    for days in (6, -6):
        restart_after_days(site, days)
        assert get_retained_state(site) == (True, 1)


@pytest.mark.parametrize("step_days", [1, 3, 7], ids=["daily", "every 3 days", "weekly"])
def test_expiry_runs_with_intermittent_uptime(site, step_days):
    for day in range(step_days, 31 + 2 * step_days, step_days):
        restart_after_days(site, step_days)
        has_events, hand_count = get_retained_state(site)
        assert has_events if day <= 20 else day < 20 + 2 * step_days or not has_events
        assert hand_count if day <= 30 else day < 30 + 2 * step_days or not hand_count


def test_expiry_runs_on_idle_door(site):
    for _ in range(34):
        site.clock.advance(days=1)
        site.run_maintenance()
    assert get_retained_state(site) == (False, 0)


def test_expiry_runs_when_clock_resets_at_each_boot(site):
    for _ in range(33):
        site.clock.trusted_flag = False
        restart_after_days(site, -20_000)
        site.clock.trusted_flag = True
        restart_after_days(site, 20_001)
    assert get_retained_state(site) == (False, 0)


@pytest.mark.parametrize("jump_days", [3650, -3650])
def test_data_written_with_wrong_clock_gets_full_retention(site, jump_days):
    simulate_uptime(site, 40)
    site.clock.advance(days=jump_days)
    enrol_people(site, "Hand B")
    restart_after_days(site, -jump_days)
    simulate_uptime(site, 18)
    site.run_maintenance()
    assert "hand_enrolled" in list_event_types(site) and site.roster.count_hands() == 1
    simulate_uptime(site, 15)
    site.run_maintenance()
    assert "hand_enrolled" not in list_event_types(site) and site.roster.count_hands() == 0


def test_corrupt_idle_timestamp_purges_no_hand(site):
    simulate_uptime(site, 40)
    site.roster.record_use(site.roster.list_person_ids()[0])
    execute_sql(site.paths.roster, "UPDATE people SET idle_since = '0' || substr(idle_since, 2)")
    site.run_maintenance()
    assert site.roster.count_hands() == 1


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(-9, 9) | st.integers(-9000, 9000), max_size=3))
def test_any_three_clock_jumps_expire_nothing(tmp_path_factory, clock_jumps):
    path = tmp_path_factory.mktemp("site")
    Site.create(path, simulated=True, settings=RETENTION_SETTINGS).close()
    with Site(path, FakeClock()) as site:
        enrol_people(site, "Hand A")
        for days in clock_jumps:
            restart_after_days(site, days)
        assert get_retained_state(site) == (True, 1)

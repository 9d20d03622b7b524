"""The door's mode while a rule is corrupt and has not been repaired."""

from types import SimpleNamespace

import pytest

from edge.daemon.admission.modes import ModeController
from edge.operations import modes, rules
from edge.site import Site
from tests.support.fault_injection import hold_write_lock
from tests.support.storage import execute_sql, make_site


class FakeDoorController:
    is_locked_down, open_seconds = False, 0

    def set_rules(self, is_locked_down, open_seconds):
        self.is_locked_down, self.open_seconds = is_locked_down, open_seconds


@pytest.fixture
def site(tmp_path):
    with Site(make_site(tmp_path / "site")) as site:
        rules.set_schedule(site, "test", "always", ["daily 00:00-24:00"])
        yield site


def refresh_mode(site, door):
    health = SimpleNamespace(set_fault=lambda *_: None, get_fault_causes=lambda _: [])
    ModeController(door, health).refresh_mode(site)
    return door.is_locked_down, bool(door.open_seconds)


def test_corrupt_rule_suspends_opening_hours_but_allows_lockdown(site):
    modes.set_open_hours(site, "test", "always", unattended=True)
    assert refresh_mode(site, door := FakeDoorController()) == (False, True)
    execute_sql(site.paths.roster, "UPDATE rules SET document = replace(document, '00:00', '00:01')")
    with hold_write_lock(site.paths.roster):
        assert refresh_mode(site, door) == (False, False)
        modes.set_lockdown(site, "test", True)
        assert refresh_mode(site, door) == (True, False)


@pytest.mark.parametrize("document", ['{"oo": true}', '{"on": trud}'])
def test_corrupt_rule_does_not_end_lockdown(site, document):
    modes.set_lockdown(site, "test", True)
    assert refresh_mode(site, door := FakeDoorController()) == (True, False)
    execute_sql(site.paths.roster, "UPDATE rules SET document = ? WHERE name = 'lockdown'", [document])
    assert refresh_mode(site, door) == (True, False)

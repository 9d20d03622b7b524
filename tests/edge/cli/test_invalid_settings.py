"""Commands that run while config.toml is invalid."""

import shlex
import shutil

import pytest

from edge.operations import operators
from edge.site import Site
from tests.support.console import PASSWORD
from tests.support.revocations import REVOKING_COMMANDS, populate_site, run_command_line
from tests.support.storage import break_settings, list_event_types, run_cli

LOCAL_REVOKING_COMMANDS = {
    "open-hours none": "rule_removed",
    "lockdown on": "lockdown",
    "lockdown on --all-doors": "rule_set",
    "operator remove desk": "operator_removed",
    "operator sign-out desk": "operator_signed_out",
    "audit token revoke office": "token_revoked",
}


@pytest.fixture(scope="module")
def template_path(tmp_path_factory):
    with Site.create(tmp_path_factory.mktemp("template") / "site", simulated=True) as site:
        populate_site(site)
        operators.add_operator(site, "test", "desk", "reception", lambda: PASSWORD)
    run_cli(site.path, "open-hours", "night")
    run_cli(site.path, "audit", "token", "create", "office")
    return site.path


@pytest.fixture
def site_path(template_path, tmp_path):
    """Return the path of a populated site whose config.toml has a syntax error."""
    break_settings(path := shutil.copytree(template_path, tmp_path / "site"))
    return path


def read_event_types(site_path):
    with Site(site_path) as site:
        return list_event_types(site)


@pytest.mark.parametrize(("command", "event_type"), (REVOKING_COMMANDS | LOCAL_REVOKING_COMMANDS).items())
def test_revoking_command_succeeds_and_reports_invalid_settings(site_path, command, event_type):
    initial_count = len(read_event_types(site_path))
    result = run_command_line(site_path, command)
    assert event_type in read_event_types(site_path)[initial_count:]
    assert result.err.count("config.toml is not valid TOML") == 1
    assert "config.toml" not in result.out


@pytest.mark.parametrize("command", ["run", "doctor", "setup", "key rotate", "calibrate"])
def test_command_that_depends_on_current_settings_fails(site_path, command):
    error_text = run_cli(site_path, *shlex.split(command), code=1).err
    assert "config.toml is not valid TOML" in error_text and "last valid settings" not in error_text

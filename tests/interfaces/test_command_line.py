"""Pins the commands, their parameters and output, the settings, and the generated systemd units."""

import json
import os
import re
import shutil
import tomllib
from enum import EnumType
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import pytest
import typer.main

from edge.cli.app import build_app
from edge.site import Site
from edge.transport import systemd_timers
from tests.interfaces.pinning import assert_pinned, list_key_paths
from tests.interfaces.scenario import PASSPHRASE, write_drawn_hand
from tests.support.credentials import add_pins
from tests.support.storage import make_site, run_cli
from tests.test_project import ROOT, iter_commands


def list_choices(annotation):
    """Return the values of the Literal and Enum types in `annotation`."""
    if isinstance(annotation, str):
        return [annotation]
    if isinstance(annotation, EnumType):
        return [member.value for member in annotation]
    return [choice for argument in get_args(annotation) for choice in list_choices(argument)]


def list_parameter_names(command):
    """Yield the option spellings of `command`, its arguments as `position:name`, and choices after `=`."""
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        spellings = [*parameter.opts, *parameter.secondary_opts]
        if parameter in arguments:
            spellings = [f"{arguments.index(parameter)}:{(parameter.metavar or parameter.name).lower()}"]
        yield from spellings
        yield from (
            f"{spellings[0]}={choice}" for choice in list_choices(parameter.type_descriptor.annotation)
        )
        if parameter.envvar:
            yield f"{spellings[0]}=${parameter.envvar}"


def test_commands_options_and_arguments():
    all_commands = {"handgate": typer.main.get_command(build_app()), **dict(iter_commands())}
    assert_pinned(
        "commands.txt", {name: set(list_parameter_names(command)) for name, command in all_commands.items()}
    )


def test_json_keys_and_csv_columns(scenario):
    names = {command: list_key_paths(rows) for command, rows in scenario.json_rows.items()}
    for report in ("export", "entries", "attendance"):
        path = scenario.directory / f"{report}.csv"
        run_cli(scenario.directory / "front", "audit", report, "--out", path)
        header = path.read_text("utf-8-sig").splitlines()[0]
        names[f"audit {report} --out"] = [header]
    assert_pinned("output.txt", names)


def test_json_keys_of_evaluate(tmp_path):
    for person in (1, 2):
        write_drawn_hand(tmp_path, person, 4)
    rows = run_cli(None, "evaluate", tmp_path, "--jobs", "1", "--json").rows
    assert_pinned("evaluate.txt", {"evaluate --json": list_key_paths(rows)})


def test_json_keys_of_code_check(tmp_path):
    with Site(make_site(tmp_path / "site")) as site:
        site.change_settings({"door.method": "any"})
        add_pins(site, {6: 60})
    rows = run_cli(site.path, "code", "check", "--json", code=1).rows
    assert_pinned("code_check.txt", {"code check --json": list_key_paths(rows)})


def test_settings_keys(tmp_path):
    text = (make_site(tmp_path / "site") / "config.toml").read_text()
    assert text.startswith("# handgate settings. Restart the daemon after a change.\n")
    # handgate parses these config.toml comments to detect a truncated file.
    assert "\n# Keep the last line, which shows that the file is whole.\n" in text
    assert text.endswith("\n# End of the settings.\n")
    settings = tomllib.loads(re.sub(r"(?m)^# (\w+) =$", r'\1 = ""', text))
    assert_pinned("settings.txt", {"config.toml": list_key_paths(settings)})


def test_module_paths_in_units_and_scripts():
    paths = [*ROOT.glob("systemd/*.service"), ROOT / "scripts/install"]
    text = "".join(path.read_text() for path in paths)
    modules = set(re.findall(r'python"? -I -m ([\w.]+)', text))
    assert modules == {
        "hw.pi.safe",
        "edge.tools.commissioning.boot",
        "edge.tools.commissioning.wiring_compatibility",
    }
    for module in modules:
        assert 'if __name__ == "__main__":' in Path(find_spec(module).origin).read_text(), module
    assert find_spec("edge.__main__")
    [warm_up_import] = re.findall(r"'(from models\S* import \w+); \w+\(\)'", text)
    exec(warm_up_import, {})
    assert callable(entry_points(group="console_scripts")["handgate"].load())


@pytest.fixture
def unit_directory(tmp_path, monkeypatch):
    """Redirect systemd unit files to a temporary directory, and replace systemctl with a stub."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/systemctl").symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(systemd_timers, "SYSTEM_UNIT_DIRECTORY", tmp_path / "systemd/user")
    return systemd_timers.SYSTEM_UNIT_DIRECTORY


def test_nightly_backup_units_and_files(unit_directory, tmp_path):
    site_path = make_site(tmp_path / "site")
    (backup_directory := tmp_path / "backups").mkdir()
    run_cli(site_path, "nightly", "backup", backup_directory, "--keep", "3", HANDGATE_PASSPHRASE=PASSPHRASE)
    timer = (unit_directory / "handgate-backup.timer").read_text().splitlines()
    assert {"Description=handgate nightly backup", "OnCalendar=03:00", "WantedBy=timers.target"} <= {*timer}
    service = (unit_directory / "handgate-backup.service").read_text()
    assert "\nDescription=handgate nightly backup\n" in service
    assert f'"-m" "edge" "--data" "{site_path}" "nightly" "run"\n' in service
    assert re.search(r"\nX-Keep=3 handgate-[0-9a-f]{8}\n", service)
    [backup, journal] = sorted(backup_directory.iterdir())
    assert re.fullmatch(r"handgate-[0-9a-f]{8}-00001-\d{4}-\d\d-\d\d\.backup", backup.name)
    assert re.fullmatch(r"handgate-[0-9a-f]{8}-00001\.journal", journal.name)
    assert '"nightly" "journal"\n' in (unit_directory / "handgate-journal.service").read_text()
    assert json.loads((site_path / "journal.json").read_text()).keys() >= {"seq", "failure", "missing_backup"}
    plan = json.loads((site_path / "nightly.json").read_text())
    assert plan.keys() >= {"folder", "keep", "own_drive", "last_made", "last_file", "failure"}
    assert (site_path / "keys/backup.secret").read_text() == PASSPHRASE

import configparser
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from edge.store.site_paths import SitePaths

UNIT_DIRECTORY = Path(__file__).parents[2] / "systemd"
DOOR_UNIT, AUDIT_UNIT, CONSOLE_UNIT = "handgate.service", "handgate-audit.service", "handgate-console.service"
needs_systemd = pytest.mark.skipif(
    not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed"
)


def run_systemd_analyze(*arguments):
    result = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True, check=False)
    return result.returncode, result.stderr


def read_service_section(name):
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(UNIT_DIRECTORY / name)
    return unit["Service"]


def copy_unit_with_local_paths(name, directory):
    """Copy the systemd unit `name` to `directory`, replacing its executable paths with paths that exist.

    `systemd-analyze verify` rejects a unit whose executables are missing.
    """
    text = (UNIT_DIRECTORY / name).read_text().replace("/opt/handgate/current", sys.prefix)
    (directory / name).write_text(text.replace("/opt/handgate", str(UNIT_DIRECTORY.with_name("scripts"))))
    return directory / name


@needs_systemd
@pytest.mark.parametrize("name", [path.name for path in UNIT_DIRECTORY.glob("*.service")])
def test_unit_passes_verification_and_misspelt_key_fails(name, tmp_path):
    unit_path = copy_unit_with_local_paths(name, tmp_path)
    assert run_systemd_analyze("verify", "--recursive-errors=no", unit_path) == (0, "")
    unit_path.write_text(unit_path.read_text().replace("Type=", "Typ="))
    assert run_systemd_analyze("verify", "--recursive-errors=no", unit_path)[0] != 0


@needs_systemd
@pytest.mark.parametrize("name", [DOOR_UNIT, AUDIT_UNIT, CONSOLE_UNIT])
def test_unit_exposure_score_is_within_threshold(name):
    assert run_systemd_analyze("security", "--offline=true", "--threshold=30", UNIT_DIRECTORY / name)[0] == 0


@pytest.mark.parametrize(
    "key", ["MemoryDenyWriteExecute", "PrivateDevices", "ProtectClock", "ProcSubset", "PrivateNetwork"]
)
def test_door_unit_omits_hardening_that_breaks_numba_camera_or_gpio(key):
    assert key not in read_service_section(DOOR_UNIT)


def test_exec_stop_post_needs_only_runtime_directory(tmp_path):
    door_service = read_service_section(DOOR_UNIT)
    assert door_service["RuntimeDirectory"]
    _, *arguments = door_service["ExecStopPost"].split()
    environment = {"RUNTIME_DIRECTORY": str(tmp_path)}
    assert subprocess.run([sys.executable, *arguments], env=environment, check=False).returncode == 0


def test_audit_unit_has_separate_user_and_no_unix_sockets():
    audit_service = read_service_section(AUDIT_UNIT)
    assert audit_service["User"] not in (read_service_section(DOOR_UNIT)["User"], "root")
    assert "AF_UNIX" not in audit_service["RestrictAddressFamilies"]


def test_console_unit_has_separate_user_and_only_socket_and_certificate_access():
    console_service, paths = read_service_section(CONSOLE_UNIT), SitePaths(Path("/var/lib/handgate"))
    other_users = [read_service_section(name)["User"] for name in (DOOR_UNIT, AUDIT_UNIT)]
    assert console_service["User"] not in (*other_users, "root")
    assert "Group" not in console_service and "SupplementaryGroups" not in console_service
    assert console_service["TemporaryFileSystem"] == f"{paths.root}:ro"
    assert console_service["BindReadOnlyPaths"] == str(paths.console_socket.parent)
    assert console_service["LoadCredential"].endswith(f":{paths.console_certificate}")

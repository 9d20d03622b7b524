import os
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from edge.operations.backup import archive
from edge.operations.nightly import backup
from edge.operations.nightly.plan import get_backup_fault, read_plan, write_plan
from edge.site import Site, clone_detection
from edge.store import files
from edge.store.site_paths import SitePaths
from tests.support.audit_server import run_audit_server
from tests.support.daemon import run_daemon
from tests.support.polling import wait_until
from tests.support.storage import FakeClock, make_site, run_cli
from tests.support.systemd import install_fake_systemd

PASSPHRASE_ENV = {"HANDGATE_PASSPHRASE": "correct horse battery"}


@pytest.fixture(autouse=True)
def unit_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "COST", 4)
    return install_fake_systemd(tmp_path, monkeypatch)


@pytest.fixture
def site_path(tmp_path):
    return make_site(tmp_path / "site", "Ada")


@pytest.fixture
def backup_directory(tmp_path):
    (directory := tmp_path / 'my "100%" $stick').mkdir()
    return directory


def list_backup_numbers(directory):
    return sorted(int(path.name.split("-")[2]) for path in directory.glob("handgate-*.backup"))


def get_fault(site_path, hours_later=0):
    return get_backup_fault(SitePaths(site_path), datetime.now(UTC) + timedelta(hours=hours_later))


def test_nightly_backup_enables_timer_and_is_restorable(site_path, backup_directory, tmp_path):
    run_cli(site_path, "nightly", "backup", backup_directory, "--keep", "2", **PASSPHRASE_ENV)
    assert "enable --now handgate-backup.timer" in (tmp_path / "systemctl.log").read_text()
    run_cli(site_path, "nightly", "run")
    run_cli(tmp_path / "new", "restore", max(backup_directory.glob("*.backup")), **PASSPHRASE_ENV)
    assert [row["name"] for row in run_cli(tmp_path / "new", "people", "list", "--json").rows] == ["Ada"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed")
def test_units_are_valid_with_special_characters_in_path(site_path, backup_directory, unit_directory):
    run_cli(site_path, "nightly", "backup", backup_directory, **PASSPHRASE_ENV)
    command = ["systemd-analyze", "verify", "--recursive-errors=no", *unit_directory.iterdir()]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")


def test_clone_changes_no_backup_or_journal_until_claimed(site_path, backup_directory, tmp_path, monkeypatch):
    def read_files():
        return {path: path.read_bytes() for path in backup_directory.iterdir()}

    monkeypatch.setattr(clone_detection, "SERIAL_NUMBER_PATH", serial_path := tmp_path / "serial-number")
    serial_path.write_text("1000aaaa")
    run_cli(site_path, "mqtt", "claim")
    run_cli(site_path, "nightly", "backup", backup_directory, "--keep", "1", **PASSPHRASE_ENV)
    original_files = read_files()
    serial_path.write_text("1000bbbb")
    run_cli(site_path, "people", "suspend", "Ada")
    for arguments in (["run"], ["journal"], ["backup", backup_directory]):
        assert "clone" in run_cli(site_path, "nightly", *arguments, code=1, **PASSPHRASE_ENV).err
    assert read_files() == original_files and "mqtt claim" in get_fault(site_path)
    run_cli(site_path, "mqtt", "claim")
    for job in ("journal", "run"):
        run_cli(site_path, "nightly", job)
    assert list_backup_numbers(backup_directory) == [2] and get_fault(site_path) is None


def test_rotation_ignores_clock_and_unrelated_files(site_path, backup_directory, tmp_path):
    make_site(tmp_path / "other")
    run_cli(tmp_path / "other", "nightly", "backup", backup_directory, **PASSPHRASE_ENV)
    (backup_directory / "front.backup").write_text("made by hand")
    unrelated_files = set(backup_directory.iterdir())
    run_cli(site_path, "nightly", "backup", backup_directory, "--keep", "2", **PASSPHRASE_ENV)
    (first_backup,) = set(backup_directory.glob("*.backup")) - unrelated_files
    first_backup.with_name(f"{first_backup.name}.left-by-a-power-cut{files.TEMP_SUFFIX}").touch()
    clock = FakeClock()
    for year in (2090, 2001, 1999):
        clock.time = datetime(year, 6, 1, 12, tzinfo=UTC)
        with Site(site_path, clock) as site:
            backup.run_backup(site, "timer")
    assert unrelated_files <= set(backup_directory.iterdir())
    retained_paths = sorted(set(backup_directory.glob("*.backup*")) - unrelated_files)
    assert [path.name.split("-")[3] for path in retained_paths] == ["2001", "1999"]


def test_overdue_backup_is_fault_until_next_backup(tmp_path, backup_directory):
    site_path = make_site(tmp_path / "site")
    assert get_fault(site_path, 1000) is None
    run_cli(site_path, "nightly", "backup", backup_directory, **PASSPHRASE_ENV)
    assert (get_fault(site_path, 26), "no backup since" in get_fault(site_path, 31)) == (None, True)
    with Site(site_path) as site, run_daemon(site) as harness:
        plan = read_plan(site.paths)
        write_plan(site.paths, plan.model_copy(update={"last_made": plan.last_made - timedelta(days=2)}))
        wait_until(lambda: "backup" in harness.get_status()["faults"])
        run_cli(site_path, "nightly", "run")
        wait_until(lambda: "backup" not in harness.get_status()["faults"])


def test_unmounted_drive_is_fault_and_directory_is_unchanged(site_path, backup_directory):
    run_cli(site_path, "nightly", "backup", backup_directory, "--keep", "1", **PASSPHRASE_ENV)
    write_plan(SitePaths(site_path), read_plan(SitePaths(site_path)).model_copy(update={"own_drive": True}))
    run_cli(site_path, "nightly", "run", code=1)
    assert ("not mounted" in get_fault(site_path), list_backup_numbers(backup_directory)) == (True, [1])


def test_corrupt_plan_is_fault_until_reenabled(site_path, backup_directory):
    SitePaths(site_path).nightly_state.write_text("{")
    assert "corrupt" in get_fault(site_path)
    run_cli(site_path, "nightly", "backup", backup_directory, **PASSPHRASE_ENV)
    assert get_fault(site_path) is None


@pytest.mark.parametrize(
    ("directory", "passphrase", "cause"),
    [
        ("missing", "long enough to do", "no directory"),
        ("site/keys", "long enough to do", "inside the site"),
        ("new\nline", "long enough to do", "control character"),
        (".", "short", "at least 10"),
    ],
)
def test_invalid_arguments_do_not_enable_timer(
    site_path, unit_directory, tmp_path, directory, passphrase, cause
):
    result = run_cli(
        site_path, "nightly", "backup", tmp_path / directory, code=1, HANDGATE_PASSPHRASE=passphrase
    )
    assert cause in result.err
    assert not unit_directory.exists()
    assert read_plan(SitePaths(site_path)) is None
    assert list(site_path.rglob("*.secret")) == []


def test_disabling_deletes_passphrase_and_keeps_backups(site_path, backup_directory, unit_directory):
    run_cli(site_path, "nightly", "backup", backup_directory, **PASSPHRASE_ENV)
    run_cli(site_path, "nightly", "off", "backup")
    assert (list(unit_directory.iterdir()), list(site_path.rglob("*.secret"))) == ([], [])
    assert (get_fault(site_path, 1000), list_backup_numbers(backup_directory)) == (None, [1])


@pytest.mark.parametrize("uid", [0, 1000])
def test_nightly_pull_is_tested_first_and_token_file_is_private(
    site_path, unit_directory, tmp_path, monkeypatch, uid
):
    archive_path = tmp_path / "doors.db"
    assert "audit pull" in run_cli(None, "nightly", "pull", "--into", archive_path, code=1).err
    with run_audit_server(site_path) as door:
        door.pull(archive_path)
        monkeypatch.setattr(os, "getuid", lambda: uid)
        run_cli(None, "nightly", "pull", "--into", archive_path, code=1, HANDGATE_TOKEN="hg_wrong")
        assert not unit_directory.exists()
        run_cli(None, "nightly", "pull", "--into", archive_path, HANDGATE_TOKEN=door.token)
    (token_file,) = (path for path in unit_directory.iterdir() if door.token in path.read_text())
    assert token_file.stat().st_mode & 0o777 == 0o600
    scope = "--user" if uid else "--system"
    assert f"{scope} enable --now handgate-pull.timer" in (tmp_path / "systemctl.log").read_text()

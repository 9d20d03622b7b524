"""The site's health: backups, verifications and checks, as `status` and the console both receive them."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from edge.operations import alarms, people
from edge.operations.backup import archive
from edge.operations.backup.create import create_backup
from edge.operations.backup_status import BackupState, find_missing_file
from edge.operations.health import HealthLevel, get_site_health
from edge.operations.log import verify_site_log
from edge.site import Site
from edge.site.check_results import read_doctor_run, read_verification
from edge.store import files
from edge.tools.commissioning import doctor
from hw.optics import CheckResult
from tests.support.daemon import run_daemon
from tests.support.fault_injection import fail_backup
from tests.support.log_tampering import alter_first_event
from tests.support.polling import wait_until
from tests.support.storage import FakeClock, execute_sql, run_cli
from tests.support.systemd import install_fake_systemd

PASSPHRASE = "a long passphrase"
IDLE_STATUS = {"faults": {}, "alarms": [], "mode": "normal", "clock_trusted": True}
KILLED_BACKUP_SCRIPT = """
import os, signal, sys
from pathlib import Path
from edge.operations.backup import archive, create
from edge.site import Site
archive.COST = 4
kill = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
create.create_backup(Site(Path(sys.argv[1])), "test", Path(sys.argv[2]), "a long passphrase", kill)
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "COST", 4)
    install_fake_systemd(tmp_path, monkeypatch)
    Site.create(tmp_path / "site", simulated=True).close()
    with Site(tmp_path / "site", FakeClock()) as site:
        people.add_person(site, "test", "Hand A")
        yield site


@pytest.fixture(params=["manual", "nightly"])
def make_backup(request, site, tmp_path):
    """Return a function that makes a backup with the command line, and returns its file."""
    (directory := tmp_path / "backups").mkdir()

    def make_backup():
        arguments = ["backup", directory / "site.backup"]
        if request.param == "nightly":
            arguments = ["nightly", "backup", directory]
        run_cli(site.path, *arguments, HANDGATE_PASSPHRASE=PASSPHRASE)
        return max(directory.glob("*.backup"))

    return make_backup


def get_health(site, **status):
    return get_site_health(site, IDLE_STATUS | {"missing_backup": find_missing_file(site)} | status)


def get_backup_result(site):
    health = get_health(site)
    return health.backup.state, health.level


def get_cli_status(site):
    return run_cli(site.path, "status", "--json").rows[0]


def test_status_is_healthy_with_a_warning_but_not_with_an_unacknowledged_alarm(site, tmp_path):
    with run_daemon(site) as harness:
        status = get_cli_status(site)
        assert (status["healthy"], list(status["warnings"])) == (True, ["no_backup"])
        assert get_health(site).level is HealthLevel.FAULT
        create_backup(site, "test", tmp_path / "site.backup", PASSPHRASE)
        assert not get_cli_status(site)["warnings"]
        harness.sim.set_input("tamper", True)
        wait_until(lambda: alarms.list_alarms(site))
        harness.sim.set_input("tamper", False)
        wait_until(lambda: not harness.get_status()["alarms"])
        status = get_cli_status(site)
        assert (status["healthy"], list(status["warnings"])) == (False, ["alarms"])
        alarms.acknowledge_alarms(site, "test", {alarm.id: alarm.count for alarm in alarms.list_alarms(site)})
        assert get_cli_status(site)["healthy"]
        (tmp_path / "site.backup").unlink()
        wait_until(lambda: "missing_backup" in get_cli_status(site)["warnings"])
        assert get_cli_status(site)["healthy"]


def test_failed_backup_is_a_fault_until_one_succeeds(site, make_backup, tmp_path):
    fail_backup(site, tmp_path / "failed.backup")
    assert get_health(site).backup[:2] == (BackupState.FAILED, None)
    file = make_backup()
    assert get_backup_result(site) == (BackupState.OK, HealthLevel.OK)
    made_at = get_health(site).backup.made_at
    process = subprocess.run([sys.executable, "-c", KILLED_BACKUP_SCRIPT, site.path, file], check=False)
    assert process.returncode == -signal.SIGKILL
    health = get_health(site)
    assert health.backup[:2] == (BackupState.FAILED, made_at) and "backup" in health.doors[0].faults
    make_backup()
    assert get_backup_result(site) == (BackupState.OK, HealthLevel.OK)


def test_backup_that_fails_while_it_is_flushed_is_a_fault(site, tmp_path, monkeypatch):
    def raise_io_error(_):
        raise OSError("the drive reported an error")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="reported an error"):
        patch.setattr(files, "sync_to_disk", raise_io_error)
        create_backup(site, "test", tmp_path / "site.backup", PASSPHRASE)
    assert get_health(site).backup[:2] == (BackupState.FAILED, None)


def test_rejected_backup_arguments_are_no_fault(site, make_backup, tmp_path):
    make_backup()
    run_cli(site.path, "backup", tmp_path / "site.backup", code=1, HANDGATE_PASSPHRASE="short")
    assert get_backup_result(site) == (BackupState.OK, HealthLevel.OK)


@pytest.mark.parametrize("hours", [31, -31])
def test_missing_or_old_backup_needs_attention(site, make_backup, hours):
    make_backup().unlink()
    assert get_backup_result(site) == (BackupState.MISSING, HealthLevel.FAULT)
    make_backup()
    site.clock.advance(hours=hours)
    assert get_backup_result(site) == (BackupState.OVERDUE, HealthLevel.FAULT)


def test_journal_job_finds_a_missing_backup_in_a_directory_that_the_daemon_cannot_read(
    site, tmp_path, monkeypatch
):
    def stat_as_daemon(path, **options):
        if path.suffix == ".backup":
            raise PermissionError(path)
        return os.stat(path, **options)  # noqa: PTH116

    (directory := tmp_path / "backups").mkdir()
    run_cli(site.path, "nightly", "backup", directory, HANDGATE_PASSPHRASE=PASSPHRASE)
    for expected_state in (BackupState.OK, BackupState.MISSING):
        run_cli(site.path, "nightly", "journal")
        with monkeypatch.context() as patch:
            patch.setattr(Path, "stat", stat_as_daemon)
            assert get_health(site).backup.state is expected_state
        for file in directory.glob("*.backup"):
            file.unlink()


def test_untrusted_clock_is_a_warning_and_absent_daemon_is_not_healthy(site, tmp_path):
    create_backup(site, "test", tmp_path / "site.backup", PASSPHRASE)
    assert get_health(site).level is HealthLevel.OK
    assert list(get_health(site, clock_trusted=False).collect_warnings()) == ["clock"]
    health = get_site_health(site, None)
    assert (health.level, health.is_healthy) == (HealthLevel.UNKNOWN, False)


def test_failed_verification_is_a_fault_of_the_daemon_until_one_passes(site):
    with run_daemon(site) as harness:
        wait_until(lambda: read_verification(site))
        with alter_first_event(site.paths.audit):
            run_cli(site.path, "audit", "verify", code=1)
            assert "event 1 was edited" in get_cli_status(site)["faults"]["events"]
            wait_until(lambda: "events" in harness.get_status()["faults"])
        assert "events" in get_cli_status(site)["faults"]
        run_cli(site.path, "audit", "verify")
        wait_until(lambda: "events" not in get_cli_status(site)["faults"])


def test_slow_pass_does_not_replace_a_failure_that_was_found_meanwhile(site):
    def fail_concurrently(pages, *_):
        yield from pages
        with alter_first_event(site.paths.audit):
            run_cli(site.path, "audit", "verify", code=1)

    verify_site_log(site, fail_concurrently)
    assert "events" in get_health(site).doors[0].faults


def test_pass_ends_when_the_door_logs_damage(site):
    run_cli(site.path, "audit", "verify")
    assert not read_verification(site).failure
    execute_sql(site.paths.audit, "DELETE FROM meta WHERE key = 'head'")
    site.audit.append("denied", reason="no_match")
    assert "events" in get_health(site).doors[0].faults


def test_failed_check_is_a_fault_until_that_check_passes(site, monkeypatch):
    def run_doctor(*results):
        monkeypatch.setattr(doctor, "_iter_results", lambda *_: results)
        list(doctor.run_checks(site, "test", 0, print))
        assert ("checks" in get_health(site).doors[0].faults) == bool(read_doctor_run(site).failed_components)
        return read_doctor_run(site).failed_components

    def build_result(component, is_ok):
        return CheckResult(component, is_ok, "", "")

    assert run_doctor(*(build_result(name, False) for name in ("power", "focus", "fault: camera"))) == [
        "power",
        "focus",
    ]
    assert run_doctor(build_result("power", True), *doctor._build_skipped_results("no hand")) == ["focus"]
    assert run_doctor(build_result("focus", True)) == []

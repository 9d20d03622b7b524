"""The change journal in the directory of the nightly backup, and restoring from it on a new SD card."""

import resource
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from edge.domain.events import SUSPENDED, NewEvent
from edge.operations.backup import archive
from edge.operations.backup.journal import JournalReader
from edge.operations.backup.restore import restore_backup
from edge.operations.nightly import backup, journal_records
from edge.operations.nightly.journal_status import get_journal_fault
from edge.operations.nightly.plan import read_plan, write_plan
from edge.site import Site
from edge.store import atomic_replace
from edge.store.site_paths import SitePaths
from tests.support.daemon import run_daemon
from tests.support.polling import wait_until
from tests.support.storage import FakeClock, execute_sql, flip_bit, log_denials, make_site, run_cli
from tests.support.systemd import install_fake_systemd
from tests.upgrade.archives import PASSPHRASE as UPGRADE_PASSPHRASE
from tests.upgrade.archives import extract_archive
from tests.upgrade.test_format_2 import ARCHIVE as FORMAT_2_ARCHIVE

PASSPHRASE_ENV = {"HANDGATE_PASSPHRASE": "correct horse battery"}
NAMES = ("Ada", "Ben", "Cleo")


@dataclass
class Door:
    """A site at `path` whose nightly backups go to `directory`."""

    path: Path
    directory: Path

    def run(self, *arguments, **options):
        return run_cli(self.path, *arguments, **options, **PASSPHRASE_ENV)

    def suspend_and_journal(self, *names):
        for name in names:
            self.run("people", "suspend", name)
            self.run("nightly", "journal")

    def list_segments(self):
        return sorted(self.directory.glob("*.journal"))

    def list_journaled_suspensions(self):
        """Return the name of the person in each suspension entry of the journal."""
        with Site(self.path) as site:
            entries = JournalReader(self.directory).read_entries(site.read_door_key())
            names = site.roster.get_names()
            return [names[entry.person] for entry in entries if entry.type == SUSPENDED]

    def restore_on_new_card(self, backup_path=None):
        """Restore `backup_path` (default: the oldest backup). Return (CliResult, suspended names)."""
        new_path = self.path.with_name(f"new-{self.path.name}")
        backup_path = backup_path or min(self.directory.glob("*.backup"))
        result = run_cli(new_path, "restore", backup_path, **PASSPHRASE_ENV)
        with Site(new_path) as site:
            return result, {person.name for person in site.roster.list_people() if person.suspended}

    def get_fault(self, minutes_later=0):
        (clock := FakeClock()).advance(minutes=minutes_later)
        with Site(self.path, clock) as site:
            return get_journal_fault(site)


@pytest.fixture(autouse=True)
def unit_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "COST", 4)
    return install_fake_systemd(tmp_path, monkeypatch)


@pytest.fixture
def door(tmp_path):
    door = Door(make_site(tmp_path / "site", *NAMES), tmp_path / 'my "100%" $stick')
    door.directory.mkdir()
    door.run("card", "add", "Cleo", stdin="12345678\n")
    door.run("nightly", "backup", door.directory, "--keep", "2")
    return door


@contextmanager
def lock_database(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def read_files(*paths):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


def test_restore_on_new_card_applies_each_revocation(door, tmp_path):
    door.run("people", "suspend", "Ada")
    door.run("people", "erase", "Ben", "--yes")
    door.run("card", "remove", "Cleo")
    door.run("lockdown", "on")
    door.run("nightly", "journal")
    shutil.rmtree(door.path)
    result, suspended_names = door.restore_on_new_card()
    with Site(tmp_path / "new-site") as site:
        assert {person.name: len(person.cards) for person in site.roster.list_people()} == {
            "Ada": 0,
            "Cleo": 0,
        }
    assert suspended_names == {"Ada"}
    assert f"Applied the journal of later changes in {door.directory}" in result.out
    assert "lockdown: on" in result.out.partition("Reapplied:")[2]
    assert "is back" not in result.err


def test_restore_keeps_later_resumption(door):
    door.suspend_and_journal("Ada", "Ben")
    door.run("people", "resume", "Ada")
    door.run("nightly", "journal")
    assert door.restore_on_new_card()[1] == {"Ben"}


def test_restore_warns_if_journal_is_absent(door, tmp_path):
    door.suspend_and_journal("Ada")
    result, suspended_names = door.restore_on_new_card(
        shutil.copy(*door.directory.glob("*.backup"), tmp_path)
    )
    assert (suspended_names, "Applied" in result.out, ".journal files" in result.err) == (set(), False, True)


def test_restore_warns_that_manual_backup_may_precede_journal(door):
    door.run("backup", door.directory / "manual")
    door.suspend_and_journal("Ada")
    result, suspended_names = door.restore_on_new_card(door.directory / "manual")
    assert (suspended_names, "starts at the oldest nightly backup" in result.err) == ({"Ada"}, True)


def test_restore_waits_for_journal_job_to_close_site(door, monkeypatch):
    site = Site(door.path)
    monkeypatch.setattr(atomic_replace.time, "sleep", lambda seconds: site.close())
    assert "Restored 3" in door.run("restore", *door.directory.glob("*.backup"), "--yes").out


def test_update_without_change_writes_nothing(door):
    door.suspend_and_journal("Ada")
    log_denials(door.path, 3)
    paths = [*door.list_segments(), SitePaths(door.path).journal_status]
    previous_files = read_files(*paths)
    door.run("nightly", "journal")
    assert read_files(*door.list_segments(), paths[-1]) == previous_files


def test_update_appends_only_new_change(door):
    (segment,) = door.list_segments()
    previous_content = segment.read_bytes()
    door.suspend_and_journal("Ada")
    assert segment.read_bytes().startswith(previous_content)
    assert 0 < segment.stat().st_size - len(previous_content) < 1500


@pytest.mark.parametrize("database_name", ["audit.db", "roster.db"], ids=["outbox", "pending"])
def test_unlogged_revocations_are_journaled_once(door, tmp_path, database_name):
    with lock_database(door.path / database_name):
        door.suspend_and_journal("Ada", "Ben")
        door.run("nightly", "journal")
        assert execute_sql(door.path / "audit.db", "SELECT 1 FROM events WHERE type = ?", [SUSPENDED]) == []
        assert door.list_journaled_suspensions() == ["Ada", "Ben"]
    assert door.restore_on_new_card()[1] == {"Ada", "Ben"}


def test_update_resumes_after_interruption_at_any_record(door, monkeypatch):
    monkeypatch.setattr(journal_records, "MAX_RECORD_ENTRIES", 1)
    (segment,) = door.list_segments()
    previous_content = segment.read_bytes()
    for name in NAMES:
        door.run("people", "suspend", name)
    door.run("nightly", "journal")
    lines = segment.read_bytes().removeprefix(previous_content).splitlines(keepends=True)
    assert len(lines) == len(NAMES)
    for index, line in enumerate(lines):
        for partial_line in (b"", line[:40], line[:-1], line[:40] + bytes(20_000)):
            segment.write_bytes(previous_content + b"".join(lines[:index]) + partial_line)
            door.run("nightly", "journal")
            assert door.list_journaled_suspensions() == list(NAMES)
    assert "corrupt" not in door.restore_on_new_card()[0].err


def test_corrupt_record_is_reported_and_other_records_are_applied(door):
    door.suspend_and_journal(*NAMES)
    (segment,) = door.list_segments()
    flip_bit(segment, segment.read_bytes().splitlines()[-2][50:])
    result, suspended_names = door.restore_on_new_card()
    assert suspended_names == {"Ada", "Cleo"}
    assert f"{segment} is corrupt or truncated (unreadable records: 1)" in result.err


def test_unreadable_segment_is_reported_and_other_segments_are_applied(door):
    door.suspend_and_journal("Ada")
    (segment,) = door.list_segments()
    segment.with_name(segment.name.replace("-00001", "-00000")).mkdir()
    result, suspended_names = door.restore_on_new_card()
    assert (suspended_names, "cannot read" in result.err) == ({"Ada"}, True)


def test_event_with_invalid_hash_is_skipped(door):
    door.run("people", "suspend", "Ada")
    execute_sql(door.path / "audit.db", "UPDATE events SET actor = 'other' WHERE type = ?", [SUSPENDED])
    door.suspend_and_journal("Ben")
    assert door.list_journaled_suspensions() == ["Ben"]


def test_journal_continues_after_site_is_rolled_back(door, tmp_path):
    shutil.copytree(door.path, tmp_path / "snapshot")
    log_denials(door.path, 10)
    door.suspend_and_journal("Ada")
    shutil.rmtree(door.path)
    (tmp_path / "snapshot").rename(door.path)
    door.suspend_and_journal("Ben")
    assert door.restore_on_new_card()[1] == {"Ada", "Ben"}


def test_deleted_journal_is_rebuilt_from_log(door):
    door.suspend_and_journal("Ada")
    door.run("nightly", "run")
    for segment in door.list_segments():
        segment.unlink()
    door.run("nightly", "journal")
    assert door.restore_on_new_card()[1] == {"Ada"}


def test_invalid_settings_do_not_stop_journal(door):
    SitePaths(door.path).config.write_text("[door")
    door.suspend_and_journal("Ada")
    assert door.restore_on_new_card()[1] == {"Ada"}


def test_doors_share_directory(door, tmp_path):
    (first_backup,) = door.directory.glob("*.backup")
    other_door = Door(make_site(tmp_path / "other", *NAMES), door.directory)
    door.suspend_and_journal("Ada")
    other_door.run("nightly", "backup", door.directory, "--keep", "1")
    for name in ("Ben", "Cleo"):
        other_door.run("nightly", "run")
        other_door.suspend_and_journal(name)
    result, suspended_names = door.restore_on_new_card(first_backup)
    assert (suspended_names, "corrupt" in result.err) == ({"Ada"}, False)


def test_rotation_keeps_change_made_during_oldest_backup(door, monkeypatch):
    create_backup = backup.create_backup
    names = list(NAMES)

    def create_backup_with_concurrent_change(site, actor, path, passphrase):
        create_backup(site, actor, temporary_path := path.with_suffix(".temporary"), passphrase)
        door.suspend_and_journal(names.pop(0))
        temporary_path.rename(path)

    monkeypatch.setattr(backup, "create_backup", create_backup_with_concurrent_change)
    for _ in NAMES:
        door.run("nightly", "run")
    assert door.list_journaled_suspensions() == ["Ben", "Cleo"]
    assert door.restore_on_new_card()[1] == set(NAMES)


def test_unmounted_drive_is_fault_until_journal_catches_up(door):
    paths, previous_files = SitePaths(door.path), read_files(*door.list_segments())
    write_plan(paths, (plan := read_plan(paths)).model_copy(update={"own_drive": True}))
    door.run("people", "suspend", "Ada")
    with Site(door.path) as site, run_daemon(site) as harness:
        door.run("nightly", "journal", code=1)
        wait_until(lambda: "not mounted" in harness.get_status()["faults"].get("backup", ""))
        assert read_files(*door.list_segments()) == previous_files
        write_plan(paths, plan)
        door.run("nightly", "journal")
        wait_until(lambda: "backup" not in harness.get_status()["faults"])
    assert door.list_journaled_suspensions() == ["Ada"]


def test_full_drive_is_fault_until_journal_catches_up(door):
    (segment,) = door.list_segments()
    segment.write_bytes(segment.read_bytes() * 1000)  # Larger than the site's files, so only it is limited.
    door.run("people", "suspend", "Ada")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (segment.stat().st_size + 40, limits[1]))
    try:
        door.run("nightly", "journal", code=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in door.get_fault()
    door.run("nightly", "journal")
    assert (door.get_fault(), door.list_journaled_suspensions()) == (None, ["Ada"])


def test_stopped_timer_is_fault_only_if_change_is_delayed(door):
    log_denials(door.path, 1)
    assert door.get_fault(minutes_later=60) is None
    door.run("people", "suspend", "Ada")
    assert (door.get_fault(), "not in the backup directory" in door.get_fault(minutes_later=4)) == (
        None,
        True,
    )
    door.run("nightly", "journal")
    assert door.get_fault(minutes_later=60) is None


def test_backup_enabled_by_earlier_release_is_fault_until_journal_is_enabled(door, unit_directory):
    for path in (*door.list_segments(), *door.path.glob("journal.*"), *unit_directory.glob("*-journal.*")):
        path.unlink()
    door.run("people", "suspend", "Ada")
    assert "nightly journal --enable" in door.get_fault()
    run_cli(door.path, "nightly", "journal", "--enable")
    assert "OnUnitInactiveSec=20\n" in (unit_directory / "handgate-journal.timer").read_text()
    assert (door.get_fault(), door.restore_on_new_card()[1]) == (None, {"Ada"})


@pytest.mark.parametrize("create_link", [Path.symlink_to, Path.hardlink_to])
def test_link_is_not_written(door, tmp_path, create_link):
    (segment,) = door.list_segments()
    segment.unlink()
    (target := tmp_path / "unrelated").write_text("content")
    create_link(segment, target)
    door.run("nightly", "journal", code=1)
    assert (target.read_text(), segment.name in door.get_fault()) == ("content", True)


def test_service_condition_skips_run_only_if_nothing_changed(door, unit_directory, tmp_path):
    (runtime_directory := tmp_path / "run").mkdir()
    (tmp_path / "bin/date").symlink_to(shutil.which("true"))  # The hour must not change during the test.
    unit_lines = (unit_directory / "handgate-journal.service").read_text().splitlines()
    directives = dict(line.split("=", 1) for line in unit_lines if "=" in line)

    def run_directive(name):
        command = shlex.split(directives[name].replace("$$", "$").replace("%%", "%"))
        return subprocess.run(["env", f"RUNTIME_DIRECTORY={runtime_directory}", *command]).returncode

    def run_service(exit_code=0):
        """Run the service's commands as systemd does, and return False if the condition skipped the job."""
        if run_directive("ExecCondition") == 1:
            return False
        door.run("nightly", "journal", code=exit_code)
        assert exit_code or run_directive("ExecStartPost") == 0
        return True

    assert (run_service(), run_service()) == (True, False)
    door.run("people", "suspend", "Ada")
    assert (run_service(), run_service()) == (True, False)
    door.directory.rename(tmp_path / "unplugged")
    assert (run_service(exit_code=1), run_service(exit_code=1)) == (True, True)
    (tmp_path / "unplugged").rename(door.directory)
    assert (run_service(), run_service(), door.get_fault()) == (True, False, None)


def test_revocation_is_journaled_while_log_is_unreadable(door):
    for path in door.path.glob("audit.db*"):
        path.write_bytes(b"rubbish" * 999)
    door.run("people", "suspend", "Ada")
    assert "audit.db" in door.run("nightly", "journal", code=1).err
    assert door.restore_on_new_card()[1] == {"Ada"}


def test_revocation_without_versions_from_before_upgrade_is_applied(tmp_path):
    stored = extract_archive(FORMAT_2_ARCHIVE, tmp_path)
    with Site(stored / "site") as site:
        person_id = site.roster.get_person_by_name("Hand A").id
    with archive.open_backup_reader(
        stored / "front.backup", UPGRADE_PASSPHRASE["HANDGATE_PASSPHRASE"]
    ) as parts:
        restore_backup(
            tmp_path / "new", "test", parts, read_journal=lambda _: [NewEvent(SUSPENDED, person_id)]
        )
    with Site(tmp_path / "new") as site:
        assert site.roster.get_person(person_id).suspended

"""Tests of scripts/switch and scripts/handgate, with shell stubs for the releases and for systemd.

scripts/rehearse tests both scripts under the real systemd, with real releases and simulated power cuts.
"""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

SCRIPTS_DIRECTORY = Path(__file__).parents[2] / "scripts"
pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="the switch runs as root")

SITE_FILES = {
    "config.toml": "settings",
    "roster.db": "people",
    "roster.db-wal": "more",
    "keys/door.key": "key",
}
MIGRATE_COMMAND = "echo -n migrated >roster.db; rm -f roster.db-wal; touch added"
STUB_COMMANDS = {
    "systemctl": """
        case $1 in
            start) cd $HANDGATE_ROOT/var/lib/handgate; $HANDGATE_ROOT/opt/handgate/current/bin/handgate run ;;
            show) [ ! -e $HANDGATE_ROOT/restarting ] || echo $$ ;;
        esac
    """,
    "systemd-run": "",
    "sleep": "",
    # With KILL_AT_SYNC=N, the Nth sync kills the whole process group, as a power cut would.
    "sync": """
        echo >>$HANDGATE_ROOT/syncs
        [ "$(wc -l <$HANDGATE_ROOT/syncs)" != "$KILL_AT_SYNC" ] || kill -s KILL 0
    """,
}


class FakeHost:
    """A file tree under `root` with a site, the stub commands and an installed release named "old"."""

    def __init__(self, root):
        self.root, self.prefix, self.site_directory = root, root / "opt/handgate", root / "var/lib/handgate"
        self.unit_path = root / "etc/systemd/system/handgate.service"
        for name, text in SITE_FILES.items():
            self.write_executable(self.site_directory / name, text)
        for name, text in STUB_COMMANDS.items():
            self.write_executable(root / "bin" / name, f"#!/bin/sh\n{text}\n")
        self.write_executable(self.unit_path, "old")
        self.write_executable(self.prefix / "lock", "")
        shutil.copy(SCRIPTS_DIRECTORY / "switch", self.prefix)
        (root / "run/systemd/system").mkdir(parents=True)
        (self.prefix / "current").symlink_to(self.create_release("old"))

    def write_executable(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    def create_release(self, name, start_command=":", fault=None):
        """Create the stub release `name`, which runs `start_command` at start and reports `fault`.

        Return the release's path.
        """
        status = f'{{"faults": {{"{fault}": ""}}}}' if fault else '{"faults": {}}'
        program = f"case $* in run) {start_command} ;; *status*) echo '{status}' ;; *) echo {name} ;; esac"
        self.write_executable(self.prefix / name / "bin/handgate", f"#!/bin/sh\n{program}\n")
        self.write_executable(self.prefix / name / "systemd/handgate.service", name)
        return self.prefix / name

    def run_script(self, script, *arguments, kill_at_sync=0):
        search_path = f"{self.root / 'bin'}:{os.environ['PATH']}"
        environment = {
            "HANDGATE_ROOT": str(self.root),
            "PATH": search_path,
            "KILL_AT_SYNC": str(kill_at_sync),
        }
        command = [SCRIPTS_DIRECTORY / script, *arguments]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, start_new_session=True
        )

    def get_state(self):
        """Return (the release that scripts/handgate runs, the systemd unit's text, site files by path)."""
        release = self.run_script("handgate", "name").stdout.strip()
        files = {
            str(path.relative_to(self.site_directory)): path.read_text()
            for path in self.site_directory.rglob("*")
            if path.is_file()
        }
        return release, self.unit_path.read_text(), files


OLD_STATE = ("old", "old", SITE_FILES)
NEW_STATE = (
    "new",
    "new",
    {"config.toml": "settings", "roster.db": "migrated", "added": "", "keys/door.key": "key"},
)


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path)


def test_successful_upgrade_keeps_release_and_deletes_snapshot(host):
    assert host.run_script("switch", "to", host.create_release("new", MIGRATE_COMMAND)).returncode == 0
    assert host.get_state() == NEW_STATE


@pytest.mark.parametrize(
    ("start_command", "fault", "expected_message"),
    [
        ("exit 1", None, "did not start"),
        ("touch $HANDGATE_ROOT/restarting", None, "did not keep running"),
        (":", "recognition", "'recognition'"),
        (":", "camera", "'camera'"),
    ],
)
def test_failed_upgrade_rolls_back_release_and_data(host, start_command, fault, expected_message):
    release = host.create_release("new", f"{MIGRATE_COMMAND}; {start_command}", fault)
    result = host.run_script("switch", "to", release)
    assert result.returncode == 1
    assert expected_message in result.stderr
    assert "is back" in result.stderr
    assert host.get_state() == OLD_STATE


def test_existing_fault_does_not_block_upgrade(host):
    host.create_release("old", fault="camera")
    release = host.create_release("new", MIGRATE_COMMAND, "camera")
    assert host.run_script("switch", "to", release).returncode == 0


@pytest.mark.parametrize(
    ("start_command", "expected_states"),
    [(MIGRATE_COMMAND, [OLD_STATE, NEW_STATE]), (f"{MIGRATE_COMMAND}; exit 1", [OLD_STATE])],
)
def test_upgrade_is_atomic_when_killed_at_any_sync(tmp_path, start_command, expected_states):
    states = []
    for sync_number in itertools.count(1):
        host = FakeHost(tmp_path / str(sync_number))
        release = host.create_release("new", start_command)
        if host.run_script("switch", "to", release, kill_at_sync=sync_number).returncode != -9:
            break
        states.append(host.get_state())
    assert [state for state, _ in itertools.groupby(states)] == expected_states


def test_upgrade_aborts_when_site_is_locked(host):
    lock_command = ["flock", "--shared", host.site_directory, "sh", "-c", "echo; cat"]
    with subprocess.Popen(lock_command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as lock_process:
        lock_process.stdout.readline()
        result = host.run_script("switch", "to", host.create_release("new", MIGRATE_COMMAND))
        assert "has the site open" in result.stderr
    assert host.get_state() == OLD_STATE


def test_status_check_runs_as_site_owner_in_new_session():
    with tempfile.TemporaryDirectory() as directory:  # Only root can enter pytest's tmp_path.
        Path(directory).chmod(0o755)
        host = FakeHost(Path(directory))
        for path in (host.site_directory, *host.site_directory.rglob("*")):
            os.chown(path, 4321, 4321)
        program = host.create_release("new") / "bin/handgate"
        session_leader_check = '$(($(cut -d" " -f6 /proc/$$/stat) == $$))'  # 1 for a session leader.
        record_command = f"[ $1 = run ] || echo $(id -u) {session_leader_check} >{host.site_directory}/who"
        program.write_text(program.read_text().replace("case", f"{record_command}\ncase"))
        assert host.run_script("switch", "to", program.parents[1]).returncode == 0
        assert (host.site_directory / "who").read_text() == "4321 1\n"

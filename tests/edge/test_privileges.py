"""Tests of commands that are run as root on another user's site. Each command runs in a subprocess."""

import os
import pwd
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import openpyxl
import pytest

import edge
from edge.domain.settings.serializer import update_settings_text
from edge.operations.backup.archive import open_backup_reader
from edge.operations.nightly.plan import read_plan, write_plan
from edge.site import Site
from edge.store.site_paths import SitePaths
from edge.tools.process import spawn_daemon
from edge.transport.control.client import get_status
from tests.support.daemon import FAST_SETTINGS
from tests.support.hands import write_image_list, write_images
from tests.support.polling import wait_until
from tests.support.storage import enrol_people, run_cli

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

# The door's user has a passwd entry, and the installer has none.
DOOR_UID, INSTALLER_UID = pwd.getpwnam("nobody").pw_uid, 4322
CHECKOUT = Path(edge.__file__).parents[1]
PASSPHRASE, SECRET = "correct horse battery", b"what only root may read: 32 long"
PROGRAM = """
import pathlib, sys
from edge.cli.app import main
from edge.transport import systemd_timers
from edge.operations.backup import archive
systemd_timers.SYSTEM_UNIT_DIRECTORY, archive.COST = pathlib.Path(sys.argv.pop(1)), 4
main()
"""


def set_owner_recursively(directory, uid):
    for path in (directory, *directory.rglob("*")):
        os.chown(path, uid, uid, follow_symlinks=False)


def get_owner_ids(directory):
    return {(path.lstat().st_uid, path.lstat().st_gid) for path in (directory, *directory.rglob("*"))}


def link_or_copy(source, destination):
    """Create `destination` as a world-readable equivalent of `source`, by a hard link if possible."""
    if not (source_path := Path(source).resolve()).exists():  # A dangling symlink.
        return
    if source_path.stat().st_mode & stat.S_IROTH:
        with suppress(OSError):
            os.link(source_path, destination)
            return
    Path(shutil.copy(source_path, destination)).chmod(0o755)


def ensure_world_readable(directory, copy_path):
    """Return `directory` if every user can read it, and otherwise a readable copy at `copy_path`."""
    directory = Path(directory).resolve()
    if all(path.stat().st_mode & stat.S_IXOTH for path in (directory, *directory.parents)):
        return directory
    ignore = shutil.ignore_patterns(".git", ".venv")
    shutil.copytree(directory, copy_path, ignore=ignore, copy_function=link_or_copy)
    for parent, _, _ in os.walk(copy_path):
        Path(parent).chmod(0o755)
    return copy_path


@pytest.fixture(scope="module")
def installed_python():
    """Return a Python whose libraries and handgate code every user can read, as on an installed door.

    The checkout and the interpreter that run the tests may be in a private directory, such as /root.
    """
    with tempfile.TemporaryDirectory() as temporary_path:
        (directory := Path(temporary_path)).chmod(0o755)
        prefix = ensure_world_readable(sys.base_prefix, directory / "python")
        base_python = prefix / f"bin/python{sysconfig.get_python_version()}"
        subprocess.run(
            [base_python, "-m", "venv", "--without-pip", directory / "venv"], check=True, umask=0o22
        )
        checkout = ensure_world_readable(CHECKOUT, directory / "checkout")
        libraries = ensure_world_readable(sysconfig.get_path("purelib"), directory / "libraries")
        [site_packages] = directory.glob("venv/lib/*/site-packages")
        (site_packages / "handgate.pth").write_text(f"{checkout}\n{libraries}\n")
        yield str(directory / "venv/bin/python")


class SudoEnvironment:
    """The files of a host on which an installer runs handgate with sudo.

    `site_path` belongs to the door's user, and `home` is the installer's private home directory.
    `usb_directory` and `secret_path` are accessible only to root.
    """

    def __init__(self, base_directory):
        self.base_directory = base_directory
        self.site_path = base_directory / "site"
        self.home = base_directory / "home"
        self.usb_directory = base_directory / "usb"
        base_directory.chmod(0o755)
        self.home.mkdir(0o700)
        self.usb_directory.mkdir(0o700)
        self.secret_path = base_directory / "secret"
        self.secret_path.write_bytes(SECRET)
        self.secret_path.chmod(0o640)
        (base_directory / "systemctl").write_text('#!/bin/sh\n[ "$1" = --system ] && [ "$(id -u)" = 0 ]\n')
        (base_directory / "systemctl").chmod(0o755)
        with Site.create(self.site_path, simulated=True, settings=FAST_SETTINGS) as site:
            enrol_people(site, "Ada")
        set_owner_recursively(self.site_path, DOOR_UID)
        set_owner_recursively(self.home, INSTALLER_UID)

    def run_sudo(self, *arguments, site_path=None, exit_code=0, command_prefix=()):
        """Run handgate with `arguments` as root, check `exit_code`, and return the output.

        The working directory is the installer's home. `site_path` overrides the default site, and
        `command_prefix` is prepended to the command line.
        """
        command = [
            sys.executable,
            "-c",
            PROGRAM,
            self.base_directory / "units",
            "--data",
            site_path or self.site_path,
            *arguments,
        ]
        environment = {
            "HANDGATE_PASSPHRASE": PASSPHRASE,
            "PATH": f"{self.base_directory}:{os.environ['PATH']}",
        }
        result = subprocess.run(
            [*command_prefix, *command],
            cwd=self.home,
            env=os.environ | environment,
            input=f"{PASSPHRASE}\n",
            capture_output=True,
            text=True,
        )
        assert result.returncode == exit_code and "Traceback" not in result.stderr, result.stderr
        return result.stdout + result.stderr

    def create_site_symlink(self, name, target):
        (link := self.site_path / name).unlink(missing_ok=True)
        link.symlink_to(target)
        set_owner_recursively(self.site_path, DOOR_UID)

    def update_settings(self, settings):
        config_path = self.site_path / "config.toml"
        config_path.write_text(update_settings_text(config_path.read_text(), settings))

    def is_secret_unchanged(self):
        stat_result = self.secret_path.stat()
        return (self.secret_path.read_bytes(), stat_result.st_uid, stat_result.st_mode & 0o777) == (
            SECRET,
            0,
            0o640,
        )


@pytest.fixture
def host(installed_python, monkeypatch):
    monkeypatch.setattr(sys, "executable", installed_python)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    with tempfile.TemporaryDirectory() as base_directory:  # Only root can enter pytest's `tmp_path`.
        monkeypatch.chdir(base_directory)  # `python -m` would prefer a checkout in the working directory.
        yield SudoEnvironment(Path(base_directory))


def test_unreadable_code_directory_is_reported_before_site_is_opened(host, monkeypatch):
    shutil.copytree(CHECKOUT / "edge", host.usb_directory / "edge")
    monkeypatch.setenv("PYTHONPATH", str(host.usb_directory))
    output = host.run_sudo("people", "list", exit_code=1)
    assert f"nobody, cannot read the code in {host.usb_directory / 'edge'}: install" in output
    host.usb_directory.chmod(0o755)
    assert "Ada" in host.run_sudo("people", "list")


def test_kernel_imported_after_switch_ignores_cache_that_site_owner_can_write(host, monkeypatch):
    (cache_directory := host.base_directory / "cache").mkdir()
    set_owner_recursively(cache_directory, DOOR_UID)
    for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.setenv(name, str(cache_directory))
    (script_path := host.base_directory / "script.py").write_text(
        "import pathlib, sys\n"
        "from edge import privileges\n"
        "privileges.switch_to_site_owner(pathlib.Path(sys.argv[1]))\n"
        "from models.jit import kernel\n"
        "print(kernel(lambda: 42)())\n"
    )
    assert subprocess.check_output([sys.executable, script_path, host.site_path], text=True) == "42\n"
    assert list(cache_directory.iterdir()) == []


@pytest.mark.timeout(900)  # The first warm-up may have to compile the kernels.
def test_commands_need_only_the_kernels_that_are_loaded_before_the_switch(host, monkeypatch):
    def parse_cache_accesses(output):
        return {line for line in output.splitlines() if line.startswith("[cache] data ")}

    warm_up_command = [sys.executable, "-c", "import models.recognition as r; r.warm_up_kernels()"]
    subprocess.run(warm_up_command, check=True)
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")
    expected_accesses = parse_cache_accesses(subprocess.check_output(warm_up_command, text=True))
    assert expected_accesses and all("data loaded" in line for line in expected_accesses)
    host.run_sudo("people", "erase", "Ada", "--yes")  # Ada's placeholder template cannot be loaded.
    write_image_list(host.home, *((f"Hand {hand}", hand, pose) for hand in (1, 2) for pose in range(3)))
    blue, white = write_images(host.home, 1)
    for arguments in (
        ["enroll", "--csv", "list.csv", "--consent", "form"],
        ["verify", "--blue", blue, "--white", white],
        ["calibrate"],
        ["setup"],
        ["doctor", "--wait", "30"],
    ):
        assert parse_cache_accesses(host.run_sudo(*arguments)) == expected_accesses, arguments


def test_backup_excludes_files_unreadable_by_site_owner(host):
    host.update_settings({"mqtt.ca_file": str(host.secret_path)})
    assert "may not read mqtt.ca_file" in host.run_sudo("backup", host.usb_directory / "a")
    with open_backup_reader(host.usb_directory / "a", PASSPHRASE) as parts:
        assert next(parts)["broker_certificate"] is None
    for name in ("server.pem", "keys/planted.secret"):
        host.create_site_symlink(name, host.secret_path)
        assert "site's owner" in host.run_sudo("backup", host.usb_directory / "b", exit_code=1)
        (host.site_path / name).unlink()
    assert [path.name for path in host.usb_directory.iterdir()] == ["a"]


def test_key_destruction_does_not_overwrite_symlink_target(host):
    with Site(host.site_path) as site, site.roster.db.write_transaction():
        site.roster.db.set_meta("retired_keys", ["template-old"])
    host.create_site_symlink("keys/template-old.key", host.secret_path)
    assert "Permission denied" in host.run_sudo("key", "rotate", exit_code=1)
    assert host.is_secret_unchanged()


def test_key_directory_from_settings_is_not_created_as_root(host):
    host.run_sudo("backup", host.usb_directory / "a")
    host.update_settings({"storage.keys": str(host.base_directory / "new_keys")})
    assert "--keys" in host.run_sudo("restore", host.usb_directory / "a", "--yes", exit_code=1)
    assert not (host.base_directory / "new_keys").exists()


def test_path_through_site_symlink_gets_only_site_owner_privileges(host):
    host.create_site_symlink("out", host.base_directory)
    (host.home / "link").symlink_to(host.site_path / "out")
    for directory in (host.site_path / "out", "link"):
        assert "Permission denied" in host.run_sudo(
            "audit", "export", "--out", Path(directory, "secret"), exit_code=1
        )
        assert "Permission denied" in host.run_sudo(
            "people", "import", Path(directory, "secret"), exit_code=1
        )
    assert "Permission denied" in host.run_sudo("nightly", "backup", host.site_path / "out", exit_code=1)
    assert host.is_secret_unchanged()


@pytest.mark.parametrize("program", ["wiring_compatibility", "boot"])
def test_install_helpers_read_settings_as_site_owner(host, program):
    host.create_site_symlink("config.toml", host.secret_path)
    command = [
        sys.executable,
        "-m",
        f"edge.tools.commissioning.{program}",
        host.site_path,
        host.usb_directory,
    ]
    assert "Permission denied" in subprocess.run(command, capture_output=True, text=True).stderr
    (host.site_path / "config.toml").unlink()
    run_cli(host.base_directory / "other", "init")
    (host.base_directory / "other/config.toml").rename(host.site_path / "config.toml")
    (host.site_path / "audit.db").unlink()
    set_owner_recursively(host.site_path, DOOR_UID)
    subprocess.run(command, capture_output=True, check=True)
    assert (host.usb_directory / "config.txt").exists() == (program == "boot")


def test_private_home_inputs_are_readable_and_exports_belong_to_its_owner(host):
    site_path = host.base_directory / "new"
    site_path.mkdir()
    set_owner_recursively(site_path, DOOR_UID)
    host.run_sudo("init", "--sim", "--keys", host.base_directory / "keys", site_path=site_path)
    (members := openpyxl.Workbook()).active.append(["id", "name"])
    members.active.append([7, "Grace"])
    members.save(host.home / "members.xlsx")
    write_image_list(host.home, *(("Hand A", 1, pose) for pose in range(3)))
    blue, white = write_images(host.home, 1)
    set_owner_recursively(host.home, INSTALLER_UID)
    host.run_sudo("people", "import", "members.xlsx", site_path=site_path)
    host.run_sudo("enroll", "--csv", "list.csv", "--consent", "form", site_path=site_path)
    assert "Hand A" in host.run_sudo("verify", "--blue", blue, "--white", white, site_path=site_path)
    host.run_sudo("audit", "export", "--out", "log.csv", site_path=site_path)
    assert "Grace" in (host.home / "log.csv").read_text()
    assert get_owner_ids(host.home) == {(INSTALLER_UID, INSTALLER_UID)}
    assert get_owner_ids(site_path) == get_owner_ids(host.base_directory / "keys") == {(DOOR_UID, DOOR_UID)}


def test_import_and_restore_read_from_pipe(host):
    (host.home / "members.csv").write_text("id,name\n7,Grace\n")
    host.run_sudo(
        "people", "import", "/dev/stdin", command_prefix=["sh", "-c", 'cat members.csv | "$@"', "sh"]
    )
    host.run_sudo("backup", "a")
    output = host.run_sudo(
        "restore", "/dev/stdin", "--yes", command_prefix=["sh", "-c", 'cat a | "$@"', "sh"]
    )
    assert "Restored 2 people" in output


def test_root_owned_backup_restores_to_existing_and_new_directories(host):
    host.run_sudo("backup", backup_path := host.usb_directory / "a")
    host.run_sudo("restore", backup_path, "--yes", "--keys", host.base_directory / "keys")
    assert (
        get_owner_ids(host.site_path) == get_owner_ids(host.base_directory / "keys") == {(DOOR_UID, DOOR_UID)}
    )
    for directory, owner_uid in ((host.home, INSTALLER_UID), (host.usb_directory, 0)):
        assert "Restored 1 people" in host.run_sudo("restore", backup_path, site_path=directory / "new")
        assert get_owner_ids(directory) == {(owner_uid, owner_uid)}


def test_directory_inaccessible_to_owner_is_rejected_as_site_but_accepts_export(host):
    (directory := host.usb_directory / "installer").mkdir()
    set_owner_recursively(directory, INSTALLER_UID)
    host.run_sudo("audit", "export", "--out", directory / "log.csv")
    assert "site_created" in (directory / "log.csv").read_text()
    assert "cannot enter" in host.run_sudo(
        "people", "list", site_path=host.site_path.rename(host.usb_directory / "site"), exit_code=1
    )


def test_timer_needs_only_unit_capabilities_and_rejects_modified_plan(host):
    host.run_sudo("nightly", "backup", host.usb_directory, "--keep", "2")
    unit_text = (host.base_directory / "units/handgate-backup.service").read_text()
    capabilities = unit_text.partition("CapabilityBoundingSet=")[2].partition("\n")[0].lower().split()
    bounding_set = ",".join(["-all", *(name.replace("cap_", "+") for name in capabilities)])
    command_prefix = ["setpriv", "--no-new-privs", "--bounding-set", bounding_set]
    for _ in range(2):
        host.run_sudo("nightly", "run", command_prefix=command_prefix)
    host.run_sudo("lockdown", "on")
    host.run_sudo("nightly", "journal", command_prefix=command_prefix)
    assert [path.stat().st_uid for path in host.usb_directory.glob("*-00003.journal")] == [0]
    backup_paths, plan = sorted(host.usb_directory.glob("*.backup")), read_plan(SitePaths(host.site_path))
    assert [path.name.split("-")[2] for path in backup_paths] == ["00002", "00003"]
    for plan_changes in ({"folder": host.base_directory}, {"keep": 1}):
        write_plan(SitePaths(host.site_path), plan.model_copy(update=plan_changes))
        set_owner_recursively(host.site_path, DOOR_UID)
        for arguments in (["run"], ["journal"], ["journal", "--enable"]):
            assert "does not agree with the timer" in host.run_sudo("nightly", *arguments, exit_code=1)
    assert (sorted(host.usb_directory.glob("*.backup")), list(host.base_directory.glob("handgate-*"))) == (
        backup_paths,
        [],
    )
    host.run_sudo("nightly", "off", "backup")
    assert (list((host.base_directory / "units").iterdir()), get_owner_ids(host.site_path)) == (
        [],
        {(DOOR_UID, DOOR_UID)},
    )


def test_daemon_started_by_root_runs_as_site_owner_and_captures_to_private_home(host):
    blue, white = write_images(host.home, 1)
    host.run_sudo("people", "erase", "Ada", "--yes")  # Ada's placeholder template cannot be loaded.
    host.run_sudo("operator", "add", "desk", "--role", "manager")
    with Site(host.site_path) as site, spawn_daemon(site) as daemon, ThreadPoolExecutor(1) as executor:
        wait_until(site.paths.console_socket.exists, 60)
        assert site.paths.socket.stat().st_uid == site.paths.console_socket.stat().st_uid == DOOR_UID
        for task_directory in Path(f"/proc/{daemon.pid}/task").iterdir():
            assert f"Uid:\t0\t{DOOR_UID}\t" in (task_directory / "status").read_text()
        arguments = ["capture", "017", "--into", "hands", "--consent", "form", "--count", "1"]
        capture_future = executor.submit(host.run_sudo, *arguments)
        wait_until(lambda: get_status(site)["box_in_use"], 60)
        host.run_sudo("sim", "present", "--blue", blue, "--white", white, "--stay", "3")
        capture_future.result()
    assert (host.home / "hands/017/right/01_blue.png").exists()
    assert get_owner_ids(host.home / "hands") == {(INSTALLER_UID, INSTALLER_UID)}

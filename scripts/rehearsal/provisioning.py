"""Provisioning of the guest, so that it resembles a new Raspberry Pi OS image before scripts/install runs."""

import ast
import shutil
import ssl
import sys
import tempfile
from pathlib import Path

from scripts.rehearsal.hands import write_scene
from scripts.rehearsal.images import run_command
from scripts.rehearsal.machine import VirtualMachine
from scripts.rehearsal.packages import write_apt_source

REPOSITORY_ROOT = Path(__file__).parents[2]
_PIP_SETTING_NAMES = ("index-url", "proxy", "trusted-host", "compile")
# The default guest, gateway and DNS addresses of QEMU's user-mode network.
NETWORK_UP_COMMAND = (
    "ip link set eth0 up; ip addr replace 10.0.2.15/24 dev eth0; ip route replace default via 10.0.2.2"
)
_BASE_FILES = {
    "etc/resolv.conf": "nameserver 10.0.2.3\n",
    "etc/hostname": "door\n",
    "etc/hosts": "127.0.0.1 localhost door\n",
    "etc/apt/sources.list.d/raspi.list": "deb [trusted=yes] file:/srv/packages ./\n",
    "boot/firmware/config.txt": "camera_auto_detect=1\n",
    "boot/firmware/cmdline.txt": "console=tty1 root=PARTUUID=00000000-02 rootwait\n",
}


def provision_guest(machine: VirtualMachine) -> None:
    """Install on `machine` the base files, apt source, gpio group, and the host's proxies and CA bundle."""
    files = _BASE_FILES | {
        "etc/pip.conf": _build_pip_config(),
        "etc/apt/apt.conf.d/proxy": run_command(
            "apt-config", "dump", "Acquire::http::Proxy", "Acquire::https::Proxy"
        ),
        "etc/ssl/certs/ca-certificates.crt": Path(ssl.get_default_verify_paths().cafile).read_text(),
    }
    with tempfile.TemporaryDirectory() as temporary_path:
        root = Path(temporary_path, "root")
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        (root / "srv/scenes/empty").mkdir(parents=True)
        write_scene(root / "srv/scenes/empty", None)
        write_apt_source(machine.guest, root / "srv/packages")
        machine.upload_directory(root, "/")
    machine.run_shell("udevadm settle; systemd-sysusers --inline 'g gpio'; chgrp gpio /dev/gpiochip*")
    machine.run_shell("chmod 660 /dev/gpiochip*")


def copy_source(target: Path, commit: str | None = None) -> None:
    """Copy the source tree at `commit` to the new directory `target`.

    If `commit` is None, copy the working tree.
    """
    target.mkdir()
    if commit:
        export_script = 'git archive "$0" | tar --extract --directory "$1"'
        run_command("sh", "-c", export_script, commit, target, cwd=REPOSITORY_ROOT)
        return
    file_list = run_command(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY_ROOT
    )
    for name in file_list.splitlines():
        if (REPOSITORY_ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY_ROOT / name, target / name)


def _build_pip_config() -> str:
    """Return a pip.conf for the guest, with the host's values of `_PIP_SETTING_NAMES`."""
    settings = {"cert": "/etc/ssl/certs/ca-certificates.crt", "timeout": "120"}
    for line in run_command(sys.executable, "-m", "pip", "config", "list").splitlines():
        key, _, value = line.partition("=")
        if (name := key.rpartition(".")[2]) in _PIP_SETTING_NAMES:
            settings[name] = ast.literal_eval(value)
    return "\n".join(["[global]", *(f"{name} = {value}" for name, value in settings.items())])

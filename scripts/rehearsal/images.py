"""The guest's kernel and root file system, built once from Debian packages and cached."""

import lzma
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "handgate-rehearsal"
GUEST_FILES_DIRECTORY = Path(__file__).with_name("guest")
# Packages that Raspberry Pi OS Lite includes. scripts/install must fetch any others.
_BASE_PACKAGES = "systemd,systemd-sysv,udev,dbus,iproute2,ca-certificates,python3-venv,python3-numpy"
_KERNEL_MODULES = "virtio_blk virtio_net ext4 gpio-sim uinput evdev i6300esb"
_KERNEL_SUITE = "trixie-backports"  # Debian's stable kernels are built without gpio-sim.


@dataclass(frozen=True)
class GuestPlatform:
    suite: str
    arch: str

    def __str__(self) -> str:
        return f"{self.suite}-{self.arch}"

    @property
    def cpu(self) -> str:
        return {"amd64": "x86_64", "arm64": "aarch64"}[self.arch]


def run_command(*command: object, cwd: Path | None = None) -> str:
    return subprocess.check_output([str(argument) for argument in command], cwd=cwd, text=True)


@contextmanager
def build_directory(artifact: Path) -> Iterator[Path]:
    """Yield a temporary directory in which to build an entry named `artifact.name`.

    If the block succeeds, that entry is renamed to `artifact`, so the cache never holds a partial build.
    """
    print(f"Building {artifact} (once)", flush=True)
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
        Path(directory).chmod(0o755)  # apt downloads as the unprivileged user _apt.
        yield Path(directory)
        Path(directory, artifact.name).rename(artifact)


def run_mmdebstrap(guest: GuestPlatform, target: Path, *options: str, extra_suite: str | None = None) -> None:
    """Bootstrap Debian for `guest` into `target`, from the host's Debian mirror.

    `options` are passed to mmdebstrap. `extra_suite` adds a second Debian suite as a package source.
    """
    mirrors = run_command("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    sources = [
        f"deb {mirror} {suite} main"
        for suite in (guest.suite, extra_suite)
        if suite
        for mirror in mirrors[:1]
    ]
    run_command("mmdebstrap", "--quiet", f"--arch={guest.arch}", *options, guest.suite, target, *sources)


def ensure_root_image(guest: GuestPlatform) -> Path:
    """Return the path of an unmodified Debian ext4 image for `guest`, building it if it is not cached."""
    image = CACHE_DIRECTORY / f"{guest}.img"
    if not image.exists():
        with build_directory(image) as directory:
            run_mmdebstrap(guest, directory / "root", "--variant=apt", f"--include={_BASE_PACKAGES}")
            run_command("mke2fs", "-q", "-t", "ext4", "-d", directory / "root", directory / image.name, "8G")
    return image


def ensure_kernel(arch: str) -> Path:
    """Return the cached kernel directory for `arch`, building it if necessary.

    The directory holds `vmlinuz` and `initramfs/`. `initramfs/` holds BusyBox and the kernel modules, whose
    file names are numbered in load order.
    """
    artifact = CACHE_DIRECTORY / f"kernel-{arch}"
    if artifact.exists():
        return artifact
    with build_directory(artifact) as directory:
        root, initramfs = directory / "root", directory / artifact.name / "initramfs"
        run_mmdebstrap(
            GuestPlatform("trixie", arch),
            root,
            "--variant=extract",
            f"--include=linux-image-{arch},busybox-static",
            f'--aptopt=APT::Default-Release "{_KERNEL_SUITE}"',
            extra_suite=_KERNEL_SUITE,
        )
        (modules_directory,) = (root / "usr/lib/modules").iterdir()
        initramfs.mkdir(parents=True)
        shutil.copy(next(root.rglob("vmlinuz*")), initramfs.with_name("vmlinuz"))
        shutil.copy(root / "usr/bin/busybox", initramfs)
        run_command("depmod", "--basedir", root / "usr", modules_directory.name)
        dependencies = run_command(
            "modprobe", "-d", root / "usr", "-S", modules_directory.name, "-a", "-D", *_KERNEL_MODULES.split()
        )
        module_paths = dict.fromkeys(
            Path(token) for token in dependencies.split() if token.endswith(".ko.xz")
        )
        for index, module_path in enumerate(module_paths):
            (initramfs / f"{index:02}-{module_path.stem}").write_bytes(
                lzma.decompress(module_path.read_bytes())
            )
    return artifact


def pack_initramfs(arch: str, archive: Path) -> None:
    """Write a cpio `archive` of BusyBox, the kernel modules for `arch` and the files in guest/."""
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(ensure_kernel(arch) / "initramfs", directory, dirs_exist_ok=True)
        shutil.copytree(GUEST_FILES_DIRECTORY, directory, dirs_exist_ok=True)
        run_command(
            "sh", "-c", 'find . | cpio --quiet --create --format=newc >"$0"', archive, cwd=Path(directory)
        )

"""A local apt repository with two packages of Raspberry Pi OS: the real lgpio, and a fake picamera2."""

import shutil
import sys
import tempfile
from pathlib import Path

from scripts.rehearsal.images import (
    CACHE_DIRECTORY,
    GUEST_FILES_DIRECTORY,
    GuestPlatform,
    build_directory,
    run_command,
    run_mmdebstrap,
)

_LGPIO_REQUIREMENT = "lgpio==0.2.2.0"


def write_apt_source(guest: GuestPlatform, directory: Path) -> None:
    contents = {
        "python3-lgpio": list(_build_lgpio(guest).iterdir()),
        "python3-picamera2": [GUEST_FILES_DIRECTORY / "picamera2.py"],
    }
    directory.mkdir()
    (directory / "Packages").write_text(
        "\n".join(_build_deb(*package, directory) for package in contents.items())
    )


def _build_deb(name: str, files: list[Path], directory: Path) -> str:
    """Build the Debian package `name` in `directory`, and return its entry for apt's `Packages` index.

    The package installs `files` as Python modules.
    """
    control = (
        f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: handgate\nDescription: rehearsal\n"
    )
    package = directory / f"{name}.deb"
    with tempfile.TemporaryDirectory() as temporary_path:
        root = Path(temporary_path, name)
        modules_directory = root / "usr/lib/python3/dist-packages"
        modules_directory.mkdir(parents=True)
        for file in files:
            shutil.copy(file, modules_directory)
        (root / "DEBIAN").mkdir()
        (root / "DEBIAN/control").write_text(control)
        run_command("dpkg-deb", "--root-owner-group", "--build", root, package)
    digest = run_command("sha256sum", package).split()[0]
    return f"{control}Filename: ./{package.name}\nSize: {package.stat().st_size}\nSHA256: {digest}\n"


def _build_lgpio(guest: GuestPlatform) -> Path:
    """Return the cached directory of lgpio's modules for `guest`, building them if necessary.

    lgpio is compiled from source because it has no wheel for Python 3.13.
    """
    artifact = CACHE_DIRECTORY / f"lgpio-{guest}"
    if artifact.exists():
        return artifact
    with build_directory(artifact) as directory:
        output_directory, headers = directory / artifact.name, directory / "root/usr/include"
        output_directory.mkdir()
        run_mmdebstrap(guest, directory / "root", "--variant=extract", "--include=libpython3-dev")
        pip_command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-binary=lgpio"]
        run_command(*pip_command, _LGPIO_REQUIREMENT, cwd=directory)
        archives = directory.glob("lgpio-*.tar.gz")
        run_command("tar", "--extract", "--strip-components=1", "--file", *archives, cwd=directory)
        run_command("swig", "-python", "-outdir", output_directory, "lgpio.i", cwd=directory)
        flags = ["-shared", "-fPIC", "-O2", "-w", "-pthread", "-Isrc", "-idirafter", headers]
        sources = ["lgpio_wrap.c", "src/rgpiod.c", *directory.glob("src/lg*.c")]
        python_headers = next(headers.glob("python3.*"))
        compiler, library_path = f"{guest.cpu}-linux-gnu-gcc", output_directory / "_lgpio.so"
        run_command(compiler, *flags, "-I", python_headers, *sources, "-o", library_path, cwd=directory)
    return artifact

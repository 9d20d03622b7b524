"""Run the selected rehearsal scenarios in one virtual machine, and exit 1 at the first step that fails."""

import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from scripts.rehearsal import checklist, console, nightly, provisioning, recognition, upgrades
from scripts.rehearsal.door import DoorDriver, Step
from scripts.rehearsal.images import GuestPlatform, run_command
from scripts.rehearsal.machine import CheckFailedError, VirtualMachine
from scripts.rehearsal.power_cuts import PowerCutScenario

_REQUIRED_TOOLS = "mmdebstrap mke2fs depmod cpio swig qemu-img qemu-system-{cpu} {cpu}-linux-gnu-gcc"


class Scenario(StrEnum):
    HANDS = "hands"
    CHECKLIST = "checklist"
    UPGRADE = "upgrade"
    POWER_CUTS = "power-cuts"


def run_steps(steps: Iterable[Step], door: DoorDriver) -> None:
    """Run `steps` on `door` and print each summary. On failure, print the daemon's journal and exit 1."""
    for step in steps:
        start_time, name = time.monotonic(), step.__name__.replace("_", " ")
        try:
            summary = step(door)
        except CheckFailedError as error:
            print(f"FAILED {name}: {error}")
            if door.machine.is_running:
                diagnostics_command = "journalctl -n 40 -u 'handgate*'; handgate status"
                print(door.machine.start_job(diagnostics_command).wait(120).stdout)
            raise typer.Exit(1) from None
        print(f"ok  {name} ({time.monotonic() - start_time:.0f} s): {summary}")


def run_rehearsal(guest: GuestPlatform, directory: Path, steps: Iterable[Step]) -> None:
    """Boot and provision `guest` with its files in `directory`, run `steps`, and kill the guest."""
    provisioning.copy_source(directory / "checkout")
    machine = VirtualMachine(guest, directory)
    try:
        machine.start_vm()
        provisioning.provision_guest(machine)
        machine.upload_directory(directory / "checkout", "/srv/checkout")
        run_steps(steps, DoorDriver(machine))
    finally:
        machine.kill_vm()


def main(
    parts: Annotated[list[Scenario] | None, typer.Argument(help="Default: hands and checklist.")] = None,
    suite: Literal["bookworm", "trixie"] = "bookworm",
    arch: Literal["arm64", "amd64"] = "arm64",
    cuts: Annotated[int, typer.Option(min=1, help="The number of power cuts.")] = 50,
    seed: Annotated[int, typer.Option(help="The random seed for the timing of the power cuts.")] = 0,
    keep: Annotated[
        Path | None, typer.Option(help="Keep the guest's disk and log in this new directory.")
    ] = None,
) -> None:
    """Install handgate in a virtual machine, and test the door there. See docs/rehearsal.md."""

    def check_power_cuts(door: DoorDriver) -> str:
        return PowerCutScenario(door, seed).run(cuts)

    guest, parts = GuestPlatform(suite, arch), parts or [Scenario.HANDS, Scenario.CHECKLIST]
    required_tools = _REQUIRED_TOOLS.format(cpu=guest.cpu).split()
    if missing_tools := [tool for tool in required_tools if not shutil.which(tool)]:
        sys.exit(f"{', '.join(missing_tools)} not found: install what docs/rehearsal.md lists, and use sudo")
    if Scenario.UPGRADE in parts and arch != "amd64":
        raise typer.BadParameter("the first release cannot be installed on arm64: add --arch amd64")
    steps: list[Step] = [*upgrades.STEPS] if Scenario.UPGRADE in parts else [checklist.check_install]
    steps += recognition.STEPS if Scenario.HANDS in parts else []
    steps += [check_power_cuts] if Scenario.POWER_CUTS in parts else []
    steps += checklist.STEPS + nightly.STEPS + console.STEPS if Scenario.CHECKLIST in parts else []
    start_time = time.monotonic()
    revision = run_command("git", "describe", "--always", "--dirty", cwd=provisioning.REPOSITORY_ROOT).strip()
    print(f"Rehearsing {revision} on {guest}")
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = keep.resolve() if keep else Path(temporary_path, "guest")
        directory.mkdir(mode=0o700)
        run_rehearsal(guest, directory, steps)
    print(f"All steps passed ({(time.monotonic() - start_time) / 60:.0f} minutes).")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # Unwinds the stack, which kills the guest.
    typer.run(main)

"""Control of one QEMU virtual machine: power, shell commands, keypad input and the relay's GPIO trace."""

import itertools
import json
import socket
import subprocess
import threading
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from scripts.rehearsal.images import (
    GuestPlatform,
    ensure_kernel,
    ensure_root_image,
    pack_initramfs,
    run_command,
)

_BOARD_OPTIONS = {
    "amd64": "-machine q35 -cpu Westmere -vga none",  # No AVX, which is slow to emulate.
    "arm64": "-machine virt -cpu cortex-a72",  # The CPU of a Pi 4.
}
# The guest's clock advances by 1 ns per instruction, so the daemon meets its deadlines as on a Pi, however
# slow or busy the host is. Guest time therefore differs from host time: to wait for a duration of guest time,
# run `sleep` in the guest.
_CLOCK_OPTIONS = "-icount shift=0 -rtc clock=vm"
_CONSOLE_DEVICES = {"amd64": "ttyS0", "arm64": "ttyAMA0"}
# These systemd units would access the network in the background, or spend emulation time on services that a
# door does not need.
_MASKED_UNITS = """
    apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_reap.service getty.target
    modprobe@.service dev-hugepages.mount dev-mqueue.mount sys-kernel-debug.mount systemd-logind.service
"""


class CheckFailedError(Exception):
    """A rehearsal check failed or timed out."""


def require_true(condition: object, message: str) -> None:
    if not condition:
        raise CheckFailedError(message)


def wait_until(
    condition: Callable[[], object], description: str, timeout: float = 300, poll_interval: float = 0.1
) -> None:
    """Poll `condition` every `poll_interval` seconds until it is true.

    Raise CheckFailedError, quoting `description`, after `timeout` seconds of host time.
    """
    deadline = time.monotonic() + timeout
    while not condition():
        require_true(time.monotonic() < deadline, f"waited {timeout:.0f} s for {description}")
        time.sleep(poll_interval)


@dataclass
class Job:
    """A command that runs in the guest. `VirtualMachine`'s reader thread sets its output and exit code."""

    command: str
    stdout: str = ""
    stderr: str = ""
    exit_code: int | None = None  # None while the command is running.
    is_aborted: bool = False  # Whether the guest has stopped since the job started.

    def wait(self, timeout: float = 600) -> "Job":
        """Wait until the command exits, with any code.

        Raise CheckFailedError if the guest stops first, or after `timeout` seconds.
        """
        wait_until(lambda: self.exit_code is not None or self.is_aborted, f"`{self.command}`", timeout)
        require_true(self.exit_code is not None, f"the guest stopped during `{self.command}`:\n{self.stdout}")
        return self

    def wait_for_output(self, timeout: float = 600) -> str:
        """Wait up to `timeout` seconds for the command to exit, and return its stdout.

        Raise CheckFailedError unless it exits 0.
        """
        require_true(
            self.wait(timeout).exit_code == 0,
            f"`{self.command}` exited {self.exit_code}:\n{self.stdout}{self.stderr}",
        )
        return self.stdout


class VirtualMachine:
    """A QEMU guest. `directory` holds its console log and its disk, a qcow2 overlay on the Debian image."""

    def __init__(self, guest: GuestPlatform, directory: Path) -> None:
        self.guest, self.directory = guest, directory
        self.traces: list[str] = []  # The kernel's GPIO trace of each boot.
        self._disk_path, self._initramfs = directory / "disk.qcow2", directory / "initramfs"
        self._qemu: subprocess.Popen[bytes] | None = None
        self._jobs: dict[int, Job] = {}
        self._request_ids = itertools.count()
        pack_initramfs(guest.arch, self._initramfs)
        if not self._disk_path.exists():
            options = ["-q", "-f", "qcow2", "-F", "raw"]
            run_command("qemu-img", "create", *options, "-b", ensure_root_image(guest), self._disk_path)

    @property
    def is_running(self) -> bool:
        return self._qemu is not None and self._qemu.poll() is None

    def start_vm(self) -> None:
        """Boot the guest, and wait for the first message from its agent."""
        self._agent_socket, guest_socket = socket.socketpair()
        self._is_agent_ready = False
        self.traces.append("")
        with guest_socket:
            command = self._build_qemu_command(guest_socket.fileno())
            self._qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[guest_socket.fileno()])
        self._reader_thread = threading.Thread(target=self._read_messages, daemon=True)
        self._reader_thread.start()
        wait_until(lambda: self._is_agent_ready or not self.is_running, "the guest to boot")
        require_true(self.is_running, "the guest did not boot")

    def kill_vm(self) -> None:
        """Kill QEMU, as a power cut would, and read the messages that the guest had already sent."""
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
            self._reader_thread.join()
            self._agent_socket.close()

    def get_disk_mtime(self) -> int:
        """Return the disk image's mtime in nanoseconds, which changes at each disk write by the guest."""
        return self._disk_path.stat().st_mtime_ns

    def start_job(self, command: str, stdin: bytes = b"") -> Job:
        return self._send_request(Job(command), command=command, input=b64encode(stdin).decode())

    def run_shell(self, command: str, stdin: bytes = b"") -> str:
        """Run `command` in the guest with the input `stdin`, and return its stdout.

        Raise CheckFailedError unless it exits 0.
        """
        return self.start_job(command, stdin).wait_for_output()

    def upload_directory(self, source: Path, target: str) -> None:
        archive = subprocess.check_output(["tar", "--create", "--gzip", "--directory", source, "."])
        self.run_shell(f"mkdir -p {target}; tar -xz --no-same-owner -C {target}; sync", archive)

    def type_keys(self, keys: str) -> bool:
        """Type `keys` on the keypad, and return whether a process other than the daemon could read them."""
        return bool(self._send_request(Job("the keypad"), keys=keys).wait(30).exit_code)

    def _send_request(self, job: Job, **request: str) -> Job:
        self._jobs[request_id := next(self._request_ids)] = job
        self._agent_socket.sendall(json.dumps({"id": request_id, **request}).encode() + b"\n")
        return job

    def _read_messages(self) -> None:
        """Update `traces` and the jobs from the agent's messages until EOF, then mark every job aborted."""
        with suppress(ConnectionResetError), self._agent_socket.makefile("rb") as lines:
            for message in (json.loads(line) for line in lines if line.endswith(b"\n")):
                self._is_agent_ready = True
                self.traces[-1] += message.get("trace", "")
                if job := self._jobs.get(message.get("id")):
                    job.stdout += message.get("out", "")
                    job.stderr += message.get("err", "")
                    job.exit_code = message.get("code")
        for job in list(self._jobs.values()):
            job.is_aborted = True

    def _build_qemu_command(self, socket_fd: int) -> list[str]:
        arch = self.guest.arch
        masks = " ".join(f"systemd.mask={unit}" for unit in _MASKED_UNITS.split())
        options = f"""
            {_BOARD_OPTIONS[arch]} -accel tcg,tb-size=1024 -m 2048 -nodefaults -display none -no-reboot
            {_CLOCK_OPTIONS}
            -device virtio-blk-pci,drive=card -device i6300esb
            -netdev user,id=lan,ipv6=off -device virtio-net-pci,netdev=lan,romfile=
            -device virtio-serial-pci -chardev socket,id=agent,fd={socket_fd}
            -device virtserialport,chardev=agent
        """
        return [
            f"qemu-system-{self.guest.cpu}",
            *options.split(),
            *("-drive", f"id=card,if=none,cache=unsafe,file={self._disk_path}"),
            *("-chardev", f"file,id=log,append=on,path={self.directory / 'console.log'}"),
            *("-serial", "chardev:log"),
            *("-kernel", str(ensure_kernel(arch) / "vmlinuz"), "-initrd", str(self._initramfs)),
            *("-append", f"console={_CONSOLE_DEVICES[arch]} quiet mitigations=off net.ifnames=0 {masks}"),
        ]

"""A Mosquitto on the loopback interface with TLS, as a child process, for the demo and tests."""

import getpass
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from edge.errors import HostError
from edge.transport.audit.certificate import create_certificate

HOST = "localhost"
_START_TIMEOUT_SECONDS = 30.0


def find_mosquitto() -> str | None:
    """Return the path of Mosquitto, which packages install in directories that a user's PATH may lack."""
    directories = [*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin"]
    return shutil.which("mosquitto", path=os.pathsep.join(directories))


class LocalBroker:
    """A broker on a free port, without persistence. `settings` has what a site needs to connect to it."""

    def __init__(self, executable: str, directory: Path, options: Iterable[str]) -> None:
        """Write the broker's files to the new `directory`. `options` are further lines of mosquitto.conf."""
        directory.mkdir()
        self._executable, self._directory, self.certificate = executable, directory, directory / "broker.pem"
        create_certificate(self.certificate, HOST)
        with socket.create_server(("127.0.0.1", 0)) as port_socket:
            self.port = port_socket.getsockname()[1]
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", "set_tcp_nodelay true"]
        lines += [f"certfile {self.certificate}", f"keyfile {self.certificate}", *options]
        (directory / "mosquitto.conf").write_text("\n".join(lines) + "\n")
        self.settings = {"mqtt.host": HOST, "mqtt.port": self.port, "mqtt.ca_file": str(self.certificate)}

    def start(self) -> None:
        """Start the broker, and wait until it listens. Raise HostError if it exits or times out."""
        output_path = self._directory / "output"
        with output_path.open("ab") as output:
            command = [self._executable, "-c", str(self._directory / "mosquitto.conf")]
            self.process = subprocess.Popen(command, stderr=output)
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not self._is_listening():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise HostError(f"Mosquitto did not start: {output_path.read_text(errors='replace').strip()}")
            time.sleep(0.005)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _is_listening(self) -> bool:
        with socket.socket() as probe_socket:
            return probe_socket.connect_ex(("127.0.0.1", self.port)) == 0

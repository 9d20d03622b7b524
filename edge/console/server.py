"""Serves the console with uvicorn, over HTTPS only."""

import os
from collections.abc import Callable
from pathlib import Path

from edge import privileges
from edge.console.app import build_app
from edge.transport.audit.certificate import read_fingerprint
from edge.transport.console.client import BackendClient
from edge.transport.console.protocol import require_console_certificate
from edge.transport.https_server import build_https_server, open_listener


def serve_console(
    data_directory: Path,
    host: str,
    port: int,
    certificate_path: Path | None,
    print_message: Callable[[str], None],
) -> None:
    """Serve the console for the site in `data_directory` on `host` and `port` until interrupted.

    If `certificate_path` is None, use the site's own certificate. `print_message` receives the URL and the
    certificate's fingerprint.
    """
    certificate_path = certificate_path or require_console_certificate(data_directory)
    app = build_app(BackendClient(data_directory))
    with privileges.read_privileges(certificate_path):
        server = build_https_server(app, certificate_path, max_connections=200)
        fingerprint = read_fingerprint(certificate_path)
    with open_listener(host, port) as listener:
        print_message(
            f"The console is at https://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        )
        print_message(f"Its certificate has the SHA-256 fingerprint {fingerprint}")
        # The systemd unit sets the priority itself, and its system call filter forbids changing it.
        if not os.getpriority(os.PRIO_PROCESS, 0):
            os.nice(10)
        server.run([listener])

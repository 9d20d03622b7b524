"""The real audit server on loopback, and helpers that pull from it."""

import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from edge.transport.audit.server import build_server
from edge.transport.https_server import open_listener
from tests.support.storage import run_cli


@dataclass
class AuditEndpoint:
    site_path: Path
    port: int
    token: str
    fingerprint: str
    door_key: str

    @property
    def url(self):
        return f"https://127.0.0.1:{self.port}"

    def pull(self, archive_path, *options, code=0):
        arguments = [self.url, "--into", archive_path, "--fingerprint", self.fingerprint, *options]
        return run_cli(None, "audit", "pull", *arguments, code=code, HANDGATE_TOKEN=self.token)


@contextmanager
def run_audit_server(site_path, token_name="auditor"):
    [credentials] = run_cli(site_path, "audit", "token", "create", token_name, "--json").rows
    server = build_server(site_path, print)
    with open_listener("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield AuditEndpoint(
                site_path,
                listener.getsockname()[1],
                credentials["token"],
                credentials["fingerprint"],
                credentials["door_key"],
            )
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


@contextmanager
def run_truncating_proxy(port, max_bytes):
    """Yield the port of a TCP proxy to `port` that drops each connection after `max_bytes` of responses."""

    def forward_bytes(source, sink, remaining_bytes):
        with suppress(OSError):
            while remaining_bytes > 0 and (chunk := source.recv(min(remaining_bytes, 65536))):
                sink.sendall(chunk)
                remaining_bytes -= len(chunk)
        for endpoint in (source, sink):
            with suppress(OSError):
                endpoint.shutdown(socket.SHUT_RDWR)

    def serve_connections(listener):
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", port)) as server:
                    upstream_thread = threading.Thread(target=forward_bytes, args=(client, server, 10**9))
                    upstream_thread.start()
                    forward_bytes(server, client, max_bytes)
                    upstream_thread.join()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve_connections, args=(listener,))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()

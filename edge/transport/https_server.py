"""The listening socket and uvicorn configuration that the HTTPS servers share."""

import socket
import ssl
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from edge import privileges
from edge.errors import HostError, InputError
from edge.transport.connection_guard import ConnectionPool, GuardedConnection, guard_requests


def open_listener(host: str, port: int) -> socket.socket:
    try:
        with privileges.switch_user(privileges.ROOT):  # Ports below 1024 require root.
            listener = socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
    except (OSError, TypeError) as error:  # TypeError: the host name cannot be encoded.
        raise HostError(f"cannot listen on {host}, port {port}: {error}") from None
    # asyncio sets TCP_NODELAY only on its own sockets. Without the option, a response body waits for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Otherwise the kernel takes megabytes of a response at a time, and a slow reader appears to have stalled.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 17)
    return listener


def build_https_server(app: ASGIApp, certificate_path: Path, max_connections: int) -> uvicorn.Server:
    """Return a server for `app` that closes idle and slow connections. See `connection_guard`."""
    pool = ConnectionPool(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), max_connections)
    try:
        pool.ssl_context.load_cert_chain(certificate_path)
    except ssl.SSLError:
        raise InputError(f"{certificate_path} must hold a certificate and its private key, as PEM") from None

    class PooledConnection(GuardedConnection):
        def __init__(self, **uvicorn_arguments: Any) -> None:
            super().__init__(pool, **uvicorn_arguments)

    config = uvicorn.Config(
        guard_requests(app),
        loop="asyncio",
        http=PooledConnection,
        log_level="warning",
        lifespan="off",
        ws="none",
        proxy_headers=False,  # Otherwise a client could spoof the address that is rate-limited.
        server_header=False,
        # asyncio accepts up to `backlog` sockets before the pool sees any. They must fit in RLIMIT_NOFILE.
        backlog=128,
        limit_concurrency=2 * max_connections,  # Bounds the requests that outlive their connections.
        timeout_graceful_shutdown=2,
    )
    return uvicorn.Server(config)

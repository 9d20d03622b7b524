"""Timeouts for idle and slow HTTPS connections, and a connection limit that clients share fairly.

uvicorn times only the pause between two requests, and does not count a connection until its TLS handshake is
complete. `GuardedConnection` is therefore given to uvicorn as the protocol of a plain TCP server. It does the
handshake itself, and then delegates to uvicorn's HTTP protocol.
"""

import asyncio
import ssl
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

# The limit for a TLS handshake and a request head together, and for a stall in a body or a response.
CLIENT_TIMEOUT_SECONDS = 20.0
MIN_BYTES_PER_SECOND = 1000  # For a request body and for a response.
_STATE_KEY = "connection"


@dataclass
class ConnectionPool:
    """The open connections of one server, oldest first."""

    ssl_context: ssl.SSLContext
    max_connections: int
    connections: list["GuardedConnection"] = field(default_factory=list)

    def add_connection(self, connection: "GuardedConnection") -> None:
        """Add `connection`. Beyond `max_connections`, abort one from the address that has the most.

        The oldest connection that is waiting for its client is aborted first, which may be `connection`
        itself. A fixed limit per address would also limit a reverse proxy while there is spare capacity.
        """
        self.connections.append(connection)
        if len(self.connections) > self.max_connections:
            counts = Counter(candidate.address for candidate in self.connections)
            max(
                self.connections, key=lambda candidate: (counts[candidate.address], candidate.is_waiting)
            ).abort()


class GuardedConnection(asyncio.Protocol):
    """One TCP connection. `uvicorn_arguments` are those that uvicorn passes to a protocol class."""

    def __init__(self, pool: ConnectionPool, app_state: dict[str, Any], **uvicorn_arguments: Any) -> None:
        self._pool, self._loop = pool, asyncio.get_running_loop()
        # uvicorn copies `app_state` to the "state" of each request's scope.
        self._http = H11Protocol(app_state=app_state | {_STATE_KEY: self}, **uvicorn_arguments)
        self._tls: asyncio.Transport | None = None
        self._early_data = b""  # `start_tls` can deliver data before it returns the transport.
        self._request_count = 0  # Of the requests that the application is handling.
        self._timer: asyncio.TimerHandle | None = None
        self._body_timer: asyncio.TimerHandle | None = None

    @property
    def is_waiting(self) -> bool:
        """Whether the server is waiting for the client to send or to read."""
        return bool(self._timer or self._body_timer)

    def abort(self) -> None:
        self._tcp.abort()
        self._remove_from_pool()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._tcp = cast(asyncio.Transport, transport)
        self.address: str = (transport.get_extra_info("peername") or ("",))[0]
        # The task's first step precedes the transport's first read, so `start_tls` gets every byte.
        self._handshake_task = self._loop.create_task(self._start_tls())
        self._set_timer(True)
        self._pool.add_connection(self)

    async def _start_tls(self) -> None:
        tls = None
        if not self._tcp.is_closing():
            with suppress(OSError):  # This includes `ssl.SSLError`.
                tls = await self._loop.start_tls(self._tcp, self, self._pool.ssl_context, server_side=True)
        if tls is None or self._tcp.is_closing():
            self._tcp.close()  # Unlike `abort`, this sends a pending TLS alert.
            self._remove_from_pool()
            return
        self._tls = tls
        self._http.connection_made(tls)
        if self._early_data:
            self._http.data_received(self._early_data)

    def data_received(self, data: bytes) -> None:
        if self._tls:
            self._http.data_received(data)
        else:
            self._early_data += data

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._remove_from_pool()
        if self._tls:
            self._http.connection_lost(exc)

    def _remove_from_pool(self) -> None:
        self._set_timer(False)
        with suppress(ValueError):
            self._pool.connections.remove(self)

    def _set_timer(self, is_enabled: bool) -> None:
        """Cancel the timeout for a request head or an unread response, and restart it if `is_enabled`."""
        if self._timer:
            self._timer.cancel()
        self._timer = (
            self._loop.call_later(CLIENT_TIMEOUT_SECONDS, self._check_progress, self._count_unsent_bytes())
            if is_enabled
            else None
        )

    def _check_progress(self, previous_unsent_bytes: int) -> None:
        """Abort the connection, unless the client is reading a response at `MIN_BYTES_PER_SECOND`."""
        sent_bytes = previous_unsent_bytes - self._count_unsent_bytes()
        if sent_bytes >= MIN_BYTES_PER_SECOND * CLIENT_TIMEOUT_SECONDS:
            self._set_timer(True)
        else:
            self.abort()

    def _count_unsent_bytes(self) -> int:
        # A TLS transport that has been closed twice raises `AttributeError` for its buffer size.
        tls_bytes = self._tls.get_write_buffer_size() if self._tls and not self._tls.is_closing() else 0
        return self._tcp.get_write_buffer_size() + tls_bytes

    async def handle_request(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Run `app` on one request. Only the time that it spends waiting for the client is limited."""
        remaining_seconds, has_more_body = CLIENT_TIMEOUT_SECONDS, True

        async def receive_with_timeout() -> Message:
            nonlocal remaining_seconds, has_more_body
            if not has_more_body:  # The application is listening for a disconnection.
                return await receive()
            timer = self._body_timer = self._loop.call_later(remaining_seconds, self.abort)
            try:
                message = await receive()
            finally:
                timer.cancel()
                self._body_timer = None
            earned_seconds = len(message.get("body", b"")) / MIN_BYTES_PER_SECOND
            remaining_seconds = min(timer.when() - self._loop.time() + earned_seconds, CLIENT_TIMEOUT_SECONDS)
            has_more_body = message.get("more_body", False)
            return message

        async def send_with_timeout(message: Message) -> None:
            self._set_timer(True)
            try:
                await send(message)
            finally:
                self._set_timer(False)

        self._request_count += 1
        self._set_timer(False)
        try:
            with suppress(ClientDisconnect):  # uvicorn would log a traceback for each aborted body.
                await app(scope, receive_with_timeout, send_with_timeout)
        finally:
            self._request_count -= 1
            if not self._request_count:
                self._set_timer(self in self._pool.connections)


def guard_requests(app: ASGIApp) -> ASGIApp:
    """Wrap `app`, so that each request is timed by its `GuardedConnection`."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        await scope["state"][_STATE_KEY].handle_request(app, scope, receive, send)

    return handle_request

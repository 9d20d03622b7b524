"""The timeouts and the connection limit of the HTTPS server, over loopback sockets."""

import asyncio
import logging
import select
import socket
import ssl
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from edge.operations import operators
from edge.site import Site
from edge.transport import connection_guard
from edge.transport.https_server import build_https_server, open_listener
from tests.support.polling import wait_until

MAX_CONNECTIONS, SHORT_TIMEOUT_SECONDS, TEST_TIMEOUT_SECONDS = 8, 1.0, 30
LARGE_BODY = b"x" * 3_000_000
POST_HEAD = b"POST /length HTTP/1.1\r\nHost: door\r\nContent-Length: %d\r\n\r\n"


def build_request(path):
    return f"GET {path} HTTP/1.1\r\nHost: door\r\n\r\n".encode()


class ServerHarness:
    def __init__(self, exit_stack):
        self.exit_stack, self.server, self.address = exit_stack, None, None
        self.is_released, self.blocked_count = threading.Event(), 0

    def build_app(self):
        async def get_length(request):
            return Response(f"length={len(await request.body())}.")

        async def wait_for_release(_):
            self.blocked_count += 1
            await asyncio.to_thread(self.is_released.wait, TEST_TIMEOUT_SECONDS)
            return Response("released.")

        return Starlette(
            routes=[
                Route("/length", get_length, methods=["GET", "POST"]),
                Route("/blocked", wait_for_release),
                Route("/large", lambda _: Response(LARGE_BODY + b".")),
                Route("/endless", lambda _: StreamingResponse(iter(lambda: b"x" * 65536, None))),
            ]
        )

    def connect(self, data=b"", source="127.0.0.1", use_tls=True):
        connection = socket.create_connection(self.address, TEST_TIMEOUT_SECONDS, (source, 0))
        if use_tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            connection = context.wrap_socket(connection)
        self.exit_stack.enter_context(connection).sendall(data)
        return connection


@pytest.fixture(scope="module")
def certificate_path(tmp_path_factory):
    with Site.create(tmp_path_factory.mktemp("https") / "site", simulated=True) as site:
        operators.add_operator(site, "test", "desk", "reception", lambda: "a long password")
        return site.paths.console_certificate


@pytest.fixture
def run_server(certificate_path, monkeypatch, caplog, capfd):
    @contextmanager
    def run(timeout_seconds):
        monkeypatch.setattr(connection_guard, "CLIENT_TIMEOUT_SECONDS", timeout_seconds)
        with ExitStack() as exit_stack, open_listener("127.0.0.1", 0) as listener:
            harness = ServerHarness(exit_stack)
            harness.server = server = build_https_server(
                harness.build_app(), certificate_path, MAX_CONNECTIONS
            )
            server.config.timeout_keep_alive = 3600  # Only the guard closes connections.
            harness.address = listener.getsockname()
            (thread := threading.Thread(target=server.run, args=[[listener]])).start()
            try:
                yield harness
            finally:
                harness.is_released.set()
                exit_stack.close()
                server.should_exit = True
                thread.join()
        assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
        assert "Traceback" not in capfd.readouterr().err

    return run


def read_response(connection, after_chunk=lambda: None):
    """Read up to the full stop with which each response body of the test application ends."""
    response = bytearray()
    while not (response.endswith(b".") and b"\r\n\r\n" in response):
        chunk = connection.recv(65536)
        assert chunk, "the server closed the connection"
        response += chunk
        after_chunk()
    return response


def is_closed(connection, timeout_seconds=0):
    """Return whether the server closes `connection` within `timeout_seconds`, without reading from it."""
    (poller := select.poll()).register(connection, select.POLLRDHUP)
    return bool(poller.poll(timeout_seconds * 1000))


@pytest.mark.parametrize(
    ("use_tls", "first_bytes", "trickled_bytes"),
    [
        pytest.param(False, b"", b"", id="no handshake"),
        pytest.param(False, b"\x16\x03\x01\x10\x00", b"\x01", id="slow handshake"),
        pytest.param(True, b"", b"", id="no request"),
        pytest.param(True, b"GET /", b"x", id="slow head"),
        pytest.param(True, build_request("/length") + b"GET /", b"x", id="slow second head"),
        pytest.param(True, POST_HEAD % 9000, b"", id="no body"),
        pytest.param(True, POST_HEAD % 9000, b"x", id="slow body"),
        pytest.param(True, POST_HEAD % 900_000 + b"x" * 800_000, b"x", id="slow end of body"),
        pytest.param(True, POST_HEAD.replace(b"length", b"nothing") % 9000, b"x", id="slow unused body"),
    ],
)
def test_idle_or_slow_connection_is_closed(run_server, use_tls, first_bytes, trickled_bytes):
    def send_next_bytes():
        with suppress(OSError):
            connection.sendall(trickled_bytes)
        return is_closed(connection, 0.05)

    with run_server(SHORT_TIMEOUT_SECONDS) as harness:
        connection = harness.connect(first_bytes, use_tls=use_tls)
        wait_until(send_next_bytes, TEST_TIMEOUT_SECONDS)


@pytest.mark.parametrize("path", ["/large", "/endless"])
def test_connection_with_unread_response_is_closed(run_server, path):
    with run_server(SHORT_TIMEOUT_SECONDS) as harness:
        assert harness.connect(build_request(path)).recv(12) == b"HTTP/1.1 200"
        state = harness.server.server_state
        wait_until(lambda: not state.connections and not state.tasks, TEST_TIMEOUT_SECONDS)


def test_slow_application_does_not_time_out(run_server):
    with run_server(SHORT_TIMEOUT_SECONDS) as harness:
        connection = harness.connect(build_request("/blocked"))
        wait_until(lambda: harness.blocked_count)
        assert is_closed(harness.connect(), TEST_TIMEOUT_SECONDS)  # A later connection has timed out.
        harness.is_released.set()
        assert read_response(connection).endswith(b"released.")


def test_steady_upload_and_download_outlast_timeout(run_server):
    with run_server(2 * SHORT_TIMEOUT_SECONDS) as harness:
        connection = harness.connect(POST_HEAD % len(LARGE_BODY))
        # Each transfer is paced until a later, idle connection has timed out.
        idle_connection = harness.connect()
        for offset in range(0, len(LARGE_BODY), 10_000):
            connection.sendall(LARGE_BODY[offset : offset + 10_000])
            is_closed(idle_connection, 0.05)
        assert is_closed(idle_connection) and read_response(connection).endswith(b"length=3000000.")
        connection.sendall(build_request("/large"))
        connection.recv(1)
        idle_connection = harness.connect()
        assert LARGE_BODY in read_response(connection, lambda: is_closed(idle_connection, 0.05))
        assert is_closed(idle_connection)


@pytest.mark.parametrize(
    "options", [{"use_tls": False}, {}, {"data": POST_HEAD % 9000}], ids=["TCP", "TLS", "incomplete body"]
)
def test_one_address_cannot_take_every_connection(run_server, options):
    with run_server(3600) as harness:
        earlier_connection = harness.connect(source="127.0.0.2")
        connections = [harness.connect(**options) for _ in range(3 * MAX_CONNECTIONS)]
        wait_until(lambda: sum(not is_closed(item) for item in connections) == MAX_CONNECTIONS - 1)
        earlier_connection.sendall(build_request("/length"))
        assert read_response(earlier_connection).endswith(b"length=0.")
        for source in ("127.0.0.3", "127.0.0.1"):
            assert read_response(harness.connect(build_request("/length"), source)).endswith(b"length=0.")


def test_active_requests_are_aborted_only_for_another_address(run_server):
    with run_server(3600) as harness:
        connections = [harness.connect(build_request("/blocked")) for _ in range(MAX_CONNECTIONS)]
        wait_until(lambda: harness.blocked_count == MAX_CONNECTIONS)
        assert is_closed(harness.connect(use_tls=False), TEST_TIMEOUT_SECONDS)
        assert not any(map(is_closed, connections))
        assert read_response(harness.connect(build_request("/length"), "127.0.0.2")).endswith(b"length=0.")
        assert sum(map(is_closed, connections)) == 1


def test_failed_handshakes_free_their_connections(run_server):
    with run_server(3600) as harness:
        idle_connection = harness.connect()
        for _ in range(2 * MAX_CONNECTIONS):
            assert is_closed(harness.connect(build_request("/"), use_tls=False), TEST_TIMEOUT_SECONDS)
        assert not is_closed(idle_connection)

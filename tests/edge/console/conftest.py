import json
import re
import socket
from contextlib import ExitStack

import httpx
import pytest

from edge.backend.request_context import RequestContext
from edge.backend.server import run_server
from edge.operations import operators, versions
from edge.site import Site
from edge.transport.console.protocol import SUBMISSION_HEADER
from edge.transport.control.protocol import resolve_socket_address
from tests.support.browser import follow_link, launch_browser, open_browser_context, sign_in
from tests.support.console import PASSWORD, ROLES, ConsoleClient, run_demo_environment

DAEMON_STATUS = {
    "door": "front",
    "mode": "normal",
    "state": "locked",
    "alarms": [],
    "faults": {},
    "inputs": {},
    "box_in_use": False,
    "wait_seconds": 0,
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Yield a demo site that all tests of a module share.

    Each test must use its own people, and must restore the door mode.
    """
    with run_demo_environment(tmp_path_factory.mktemp("demo") / "site") as demo:
        yield demo


@pytest.fixture
def client_factory(demo):
    """Yield a function that creates a `ConsoleClient`, signed in if `name` is given."""
    with ExitStack() as exit_stack:

        def create_client(name=None, password=None, **options):
            client = ConsoleClient(demo.site, demo.address, **options)
            exit_stack.callback(client.close)
            if name:
                assert client.sign_in(name, password or demo.passwords[name]).status_code == 303
            return client

        yield create_client


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def page_factory(browser, demo):
    """Yield a function that opens a page of the demo site, signed in as `role` unless that is None."""
    with open_browser_context(browser, demo.address) as context:

        def open_page(role, screen=None):
            (page := context.new_page()).goto("/")
            if role:
                sign_in(page, role, demo.passwords[role])
            if screen:
                follow_link(page, screen)
            return page

        yield open_page


class BackendHarness:
    """An in-process back end, with a session token for each role and an HTTP client for its socket."""

    def __init__(self, site, state, socket_address, http):
        self.site, self.state, self.http, self._socket_address = site, state, http, socket_address
        self.tokens = {
            role: http.post("/session", json={"name": role, "password": PASSWORD}).json()["token"]
            for role in ROLES
        }

    def send(self, role, method, path, headers=None, **options):
        """Send a request as `role`. A write has the current version, and confirms any consequences."""
        headers = {"Authorization": f"Bearer {self.tokens[role]}"} | (headers or {})
        if method == "GET" or SUBMISSION_HEADER in headers:
            return self.http.request(method, path, headers=headers, **options)
        submission = {"version": self.get_version(path)}
        for _ in range(2):
            headers[SUBMISSION_HEADER] = json.dumps(submission)
            response = self.http.request(method, path, headers=headers, **options)
            if response.status_code != 409 or not response.json()["confirmation"]:
                break
            submission["confirmation"] = response.json()["confirmation"]
        return response

    def get_version(self, path):
        if match := re.match(r"/people/([^/?]+)", path):
            return versions.get_person_versions(self.site, [match[1]])[match[1]]
        is_door_command = path.startswith("/door/")
        return (versions.get_door_mode_version if is_door_command else versions.get_rules_version)(self.site)

    def connect(self):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(60)
        connection.connect(self._socket_address)
        return connection


@pytest.fixture
def backend(tmp_path, monkeypatch):
    """Yield a `BackendHarness` on a new site. No daemon runs, so the daemon's status is stubbed."""
    monkeypatch.setattr(RequestContext, "get_daemon_status", lambda _: DAEMON_STATUS)
    with Site.create(tmp_path / "site", simulated=True) as site:
        for role in ROLES:
            operators.add_operator(site, "test", role, role, lambda: PASSWORD)
        with (
            run_server(site.path) as state,
            resolve_socket_address(site.paths.console_socket) as address,
            httpx.Client(
                transport=httpx.HTTPTransport(uds=address), base_url="http://backend", timeout=60
            ) as http,
        ):
            yield BackendHarness(site, state, address, http)

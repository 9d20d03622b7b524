"""Tests of the back end's HTTP API, called directly instead of through the console."""

import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from fastapi.routing import iter_route_contexts

import edge.console
from edge.backend import rules as backend_rules
from edge.backend.request_context import BackendState, RequestContext
from edge.backend.routing import create_router
from edge.backend.server import build_app, run_server
from edge.errors import CorruptDataError
from edge.operations import operators, people, rules
from edge.site import Site
from edge.store.log.reader import EventFilter
from edge.transport.console.client import BackendClient, BackendError
from edge.transport.console.protocol import MAX_REQUEST_BYTES, MAX_UPLOAD_BYTES, Submission
from tests.support.console import PASSWORD, ROLES
from tests.support.daemon import run_daemon
from tests.support.polling import wait_until


@pytest.fixture(scope="module")
def app():
    return build_app(BackendState(None))


@pytest.fixture(scope="module")
def routes(app):
    return {
        route_context.original_route.method_and_path: route_context.original_route
        for route_context in iter_route_contexts(app.routes)
    }


def test_only_routes_for_signing_in_have_no_role_check(routes):
    assert [name for name, route in routes.items() if not route.role_check] == ["POST /session", "GET /proxy"]


def test_route_without_roles_cannot_be_declared():
    def read_without_context() -> None: ...
    def read_with_unchecked_context(context: RequestContext) -> None: ...

    for endpoint in (read_without_context, read_with_unchecked_context):
        with pytest.raises(TypeError, match="GET /new declares no roles"):
            create_router(None).get("/new")(endpoint)


def test_every_route_enforces_session_and_role(backend, routes):
    """Send an unknown field, so that an authorised request other than a GET fails with 422."""
    for name, route in routes.items():
        if not route.role_check:
            continue
        method, path = name.format(id="nobody").split()
        request_options = {"params": {"unknown": 1}, "json": {"unknown": 1}}
        for headers in ({}, {"Authorization": "Bearer unknown"}):
            response = backend.http.request(method, path, headers=headers, **request_options)
            assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer"), name
        for role in ROLES:
            status = backend.send(role, method, path, **request_options).status_code
            assert (status != 403) == route.role_check.is_allowed(role, backend.site), (name, role)
            assert method == "GET" or status in (403, 422), (name, role)


def test_console_and_templates_name_exactly_the_backend_routes(routes):
    paths = [
        path for path in Path(edge.console.__file__).parent.rglob("*") if path.suffix in (".py", ".html")
    ]
    source_text = "".join(path.read_text("utf-8") for path in paths)
    assert set(re.findall(r'"((?:GET|POST|PUT|PATCH|DELETE) /[^"]*)"', source_text)) == set(routes)


def test_every_json_response_is_a_named_model(app):
    for path, operations in app.openapi()["paths"].items():
        for operation in operations.values():
            (response,) = (value for status, value in operation["responses"].items() if status < "300")
            if schema := response.get("content", {}).get("application/json", {}).get("schema"):
                assert "$ref" in schema, path


def test_statuses_follow_http_semantics(backend):
    created = backend.send("manager", "POST", "/people", json={"name": "Ada"})
    assert (created.status_code, created.json()["message"]) == (201, "Ada is added.")
    person_path = f"/people/{created.json()['id']}"
    for role, method, path, body, expected_status, expected_code in [
        ("manager", "GET", person_path, None, 200, None),
        ("manager", "PATCH", person_path, {"name": ""}, 400, "invalid_request"),
        ("reception", "PUT", "/door/hold", {"minutes": 61}, 403, "not_permitted"),
        ("auditor", "PUT", "/door/hold", {"minutes": 1}, 403, "wrong_role"),
        ("manager", "GET", "/people/nobody", None, 404, "person_not_found"),
        ("manager", "DELETE", "/rules?kind=group&name=none", None, 404, "not_found"),
        *[
            ("manager", "POST", f"/{command}", None, 404, "not_found")
            for command in ("frames", "view", "borrow")
        ],
        ("manager", "GET", "/door/release", None, 405, "invalid_request"),
        ("manager", "POST", "/import/confirmation", {"plan": ""}, 400, "invalid_request"),
        ("manager", "PUT", "/door/hold", {"minutes": "soon"}, 422, "invalid_request"),
        ("manager", "PUT", "/door/hold", [], 422, "invalid_request"),
    ]:
        response = backend.send(role, method, path, json=body)
        assert (response.status_code, response.json().get("code")) == (expected_status, expected_code), path
    assert backend.send("manager", "DELETE", "/session").status_code == 204
    assert backend.send("manager", "GET", "/session").status_code == 401


@pytest.mark.parametrize(
    ("error", "expected_code", "is_message_sent"),
    [
        (CorruptDataError("the cause"), "operation_failed", True),
        (KeyError("the cause"), "internal_error", False),
    ],
)
def test_only_expected_failure_reveals_its_message(
    backend, monkeypatch, error, expected_code, is_message_sent
):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(backend_rules.rules, "is_follower", raise_error)
    response = backend.send("manager", "GET", "/rules")
    assert (response.status_code, response.json()["code"]) == (500, expected_code)
    assert ("the cause" in response.text) == is_message_sent
    assert backend.send("manager", "GET", "/session").status_code == 200


@pytest.mark.parametrize(
    ("role", "path", "declared_bytes", "expected_status"),
    [
        ("manager", "/import?source=list.csv", MAX_UPLOAD_BYTES + 1, 413),
        ("manager", "/import/options", MAX_REQUEST_BYTES + 1, 413),
        ("reception", "/import?source=list.csv", MAX_UPLOAD_BYTES, 403),
    ],
)
def test_body_is_rejected_before_it_is_sent(backend, role, path, declared_bytes, expected_status):
    with backend.connect() as connection, connection.makefile("rb") as stream:
        connection.sendall(
            f"PUT {path} HTTP/1.1\r\nHost: backend\r\nAuthorization: Bearer {backend.tokens[role]}\r\n"
            f"Content-Length: {declared_bytes}\r\n\r\n".encode()
        )
        assert int(stream.readline().split()[1]) == expected_status


def test_upload_limit_applies_without_content_length(backend):
    def upload_in_chunks(byte_count):
        chunks = (b"Name\n".ljust(10**6) for _ in range(byte_count // 10**6))
        return backend.send("manager", "PUT", "/import?source=list.csv", content=chunks).status_code

    assert upload_in_chunks(2 * MAX_REQUEST_BYTES) != 413
    assert upload_in_chunks(MAX_UPLOAD_BYTES + 10**6) == 413


def test_concurrent_requests_use_separate_pooled_sites(backend, monkeypatch):
    barrier, sites = threading.Barrier(4, timeout=60), []

    def wait_for_other_requests(site):
        sites.append(site)
        barrier.wait()
        return False

    monkeypatch.setattr(backend_rules.rules, "is_follower", wait_for_other_requests)
    with ThreadPoolExecutor(4) as executor:
        for _ in range(2):
            responses = executor.map(lambda _: backend.send("auditor", "GET", "/rules"), range(4))
            assert [response.status_code for response in responses] == [200] * 4
    assert len(set(sites[:4])) == 4 and set(sites[4:]) == set(sites[:4])


def test_layout_and_notice_are_included_only_on_request(backend):
    def get_layout(include):
        return backend.send("manager", "GET", "/session", headers={"X-Include": include}).json()["layout"]

    backend.send("manager", "POST", "/people", json={"name": "Ada"})
    assert get_layout("") is None and get_layout("layout")["notice"] is None
    assert [get_layout("layout, notice")["notice"] for _ in range(2)] == ["Ada is added.", None]


def test_event_with_surrogate_or_corrupt_column_is_returned(backend):
    backend.site.audit.append("people_imported", detail={"name": "list\udcff.csv"})
    assert backend.send("auditor", "GET", "/log").json()["events"][0]["details"] == {"name": "list\udcff.csv"}
    (event,) = backend.site.audit.get_latest(1, EventFilter())
    session = backend.state.sessions.get_session(backend.site, backend.tokens["auditor"])
    corrupt_event = event._replace(door=None, type=b"\xff", reason=7, clock_trusted="x", detail="[[1, 2]]")
    assert RequestContext(backend.state, backend.site, session).build_events([corrupt_event])[0].reason == "7"


def test_client_escapes_path_query_and_token(backend):
    for name in ("Day/Night & é", "Other"):  # Removing the last group would need a confirmation.
        rules.set_group(backend.site, "test", name)
    people.add_person(backend.site, "test", "Ada")
    token = backend.tokens["manager"]
    with closing(BackendClient(backend.site.path)) as client:
        submission = Submission(version=backend.get_version("/rules"))
        client.send_request(
            token, "DELETE /rules", {"kind": "group", "name": "Day/Night & é"}, submission=submission
        )
        for person_id in (".", "..", "?q=Ada"):
            with pytest.raises(BackendError, match="no such person"):
                client.send_request(token, "GET /people/{id}", {"id": person_id})
        with pytest.raises(BackendError, match="signed out"):
            client.send_request("é\r\n", "GET /session")
    assert list(rules.get_rules(backend.site).groups) == ["Other"]


def test_client_connects_once_backend_starts_at_long_socket_path(tmp_path):
    sign_in_request = "", "POST /session", {"name": "desk", "password": PASSWORD}
    with (
        Site.create(tmp_path / ("x" * 120), simulated=True) as site,
        closing(BackendClient(site.path)) as client,
    ):
        with pytest.raises(BackendError, match="not answering"):
            client.send_request(*sign_in_request)
        operators.add_operator(site, "test", "desk", "reception", lambda: PASSWORD)
        with run_server(site.path):
            assert client.send_request(*sign_in_request)["token"]


def test_daemon_runs_without_console_extra(tmp_path, monkeypatch, capfd):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules.update(fastapi=None, uvicorn=None)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    subprocess.run([sys.executable, "-c", "import edge.daemon.daemon"], check=True)
    error_output = []

    def has_printed_remedy():
        error_output.append(capfd.readouterr().err)
        return "install handgate's `console` extra" in "".join(error_output)

    with Site.create(tmp_path / "site", simulated=True) as site:
        operators.add_operator(site, "test", "desk", "reception", lambda: PASSWORD)
        with run_daemon(site) as harness:
            wait_until(has_printed_remedy, 60)
            assert harness.enter_code("73920418") == "unknown_code"
            assert "console" not in harness.get_status()["faults"]
    assert "Traceback" not in "".join(error_output)

"""Operators, sessions, throttling, CSRF protection, size limits, escaping and error pages."""

import csv
import io
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, suppress

import httpx
import pytest

from edge.backend import sessions
from edge.console.messages import format_message
from edge.errors import HandgateError
from edge.operations import operators, people
from edge.operations.backup.create import create_backup
from edge.site import Site
from edge.tools.demo_site import DURESS_PIN
from edge.transport.console.client import BackendClient
from edge.transport.control.protocol import resolve_socket_address
from tests.support.console import PASSWORD, find_field
from tests.support.daemon import run_daemon
from tests.support.polling import wait_until


def run_cli(path, *arguments, input_text=""):
    command = [sys.executable, "-m", "edge", "--data", path, *arguments]
    return subprocess.run(command, input=input_text, capture_output=True, text=True, check=False)


@pytest.fixture
def site(tmp_path):
    with Site.create(tmp_path / "site", simulated=True) as site:
        yield site


def test_console_is_disabled_until_operator_with_valid_password_exists(site):
    assert "off until there is an operator" in run_cli(site.path, "console", "serve").stderr
    add_arguments = ("operator", "add", "desk", "--role", "reception")
    assert "10 to 500 characters" in run_cli(site.path, *add_arguments, input_text="short\n").stderr
    assert not site.paths.console.exists()
    assert run_cli(site.path, *add_arguments, input_text=f"{PASSWORD}\n").returncode == 0
    (operator,) = operators.list_operators(site)
    assert operator.password_hash.startswith("$argon2id$") and operators.verify_password(operator, PASSWORD)
    assert site.paths.console.stat().st_mode & 0o777 == 0o700


def test_restore_does_not_revert_operators_or_passwords(tmp_path, monkeypatch):
    monkeypatch.setenv("HANDGATE_PASSPHRASE", PASSWORD)
    with Site.create(path := tmp_path / "site", simulated=True) as site:
        for name in ("retained", "deleted"):
            operators.add_operator(site, "test", name, "manager", lambda: PASSWORD)
        create_backup(site, "test", tmp_path / "backup", PASSWORD)
        operators.remove_operator(site, "test", "deleted")
        operators.set_password(site, "test", "retained", "another long password")
    result = run_cli(path, "restore", tmp_path / "backup", "--yes")
    assert result.returncode == 0, result.stderr
    with Site(path) as site:
        (operator,) = operators.list_operators(site)
    assert operators.verify_password(operator, "another long password") and "operator" not in result.stdout


def test_restore_to_new_site_lists_operators_to_recreate(site, tmp_path, monkeypatch):
    monkeypatch.setenv("HANDGATE_PASSPHRASE", PASSWORD)
    for name in ("Retained", "deleted"):
        operators.add_operator(site, "test", name, "reception", lambda: PASSWORD)
        sessions.SessionStore().sign_in(site, name.upper(), PASSWORD, "here")
    operators.remove_operator(site, "test", "deleted")
    create_backup(site, "test", tmp_path / "backup", PASSWORD)
    output = run_cli(tmp_path / "new", "restore", tmp_path / "backup").stdout
    assert (
        output.count("operator Retained (reception): no backup has operators") == 1
        and "deleted" not in output
    )


@pytest.mark.parametrize("function_name", ["remove_operator", "sign_out", "set_password"])
def test_revoked_session_ends_on_next_request(demo, client_factory, function_name):
    operators.add_operator(demo.site, "test", function_name, "reception", lambda: PASSWORD)
    client = client_factory(function_name, PASSWORD)
    getattr(operators, function_name)(
        demo.site, "test", function_name, *["another long password"] * (function_name == "set_password")
    )
    assert client.post_form("/door/release").headers["location"] == "/sign-in"
    assert (client.sign_in(function_name, PASSWORD).status_code == 303) == (function_name == "sign_out")


def test_password_change_requires_old_password(demo, client_factory):
    operators.add_operator(demo.site, "test", "changer", "auditor", lambda: PASSWORD)
    client = client_factory("changer", PASSWORD, source_address="127.0.0.4")
    new_password_fields = {"new": "a new password", "again": "a new password"}
    assert client.post_form("/account/password", old="not it", **new_password_fields).status_code == 400
    assert client.post_form("/account/password", old=PASSWORD, **new_password_fields).status_code == 303
    assert client_factory("changer", "a new password").get("/").status_code == 200


@pytest.mark.parametrize(
    "step_seconds", [sessions.IDLE_TIMEOUT_SECONDS + 1, sessions.IDLE_TIMEOUT_SECONDS - 1]
)
def test_session_expires_at_idle_timeout_or_max_age(site, step_seconds):
    operators.add_operator(site, "test", "desk", "reception", lambda: PASSWORD)
    now = 0.0
    session_store = sessions.SessionStore(lambda: now)
    token = session_store.sign_in(site, "DESK", PASSWORD, "here")
    with pytest.raises(HandgateError, match="signed out"):
        while now < 2 * sessions.MAX_SESSION_SECONDS:
            now += step_seconds
            session_store.get_session(site, token)
    if step_seconds > sessions.IDLE_TIMEOUT_SECONDS:
        assert now == step_seconds
    else:
        assert 0 <= now - sessions.MAX_SESSION_SECONDS < step_seconds


def test_failed_sign_ins_throttle_only_source_address(demo, client_factory):
    throttled_client = client_factory(source_address="127.0.0.2")
    assert [throttled_client.sign_in("auditor", "a guess").status_code for _ in range(6)] == [400] * 5 + [429]
    assert throttled_client.sign_in("auditor", demo.passwords["auditor"]).status_code == 429
    assert client_factory("auditor").get("/").status_code == 200


def test_name_throttle_exempts_previously_used_address(site, monkeypatch):
    monkeypatch.setattr(sessions, "_MAX_THROTTLES", 30)
    operators.add_operator(site, "test", "desk", "reception", lambda: PASSWORD)
    session_store = sessions.SessionStore(lambda: 0.0)
    session_store.sign_in(site, "desk", PASSWORD, "the desk")
    for attempt in range(sessions.MAX_NAME_FAILURES):
        with pytest.raises(HandgateError, match="is wrong"):
            session_store.sign_in(site, "desk", "a guess", f"address {attempt // 5}")
    for attempt in range(40):  # Throttled attempts must not evict the operator name's failure count.
        with pytest.raises(HandgateError, match="wait"):
            session_store.sign_in(site, f"name {attempt}", "a guess", "address 0")
    with pytest.raises(HandgateError, match="wait"):
        session_store.sign_in(site, "desk", PASSWORD, "a new address")
    token = session_store.sign_in(site, "Desk", PASSWORD, "the desk")
    assert session_store.get_session(site, token).operator.name == "desk"


def test_form_requires_csrf_token_and_same_origin(demo, client_factory):
    client, other_client = client_factory("manager"), client_factory("manager")
    path = f"/people/{demo.get_person(26).id}/suspend"
    cross_origin_headers = {"origin": "https://elsewhere.example"}
    assert client.post(path).status_code == 403
    assert client.post_form(path, csrf=other_client.csrf_token).status_code == 403
    assert (
        client.post(path, data={"csrf": client.csrf_token}, headers=cross_origin_headers).status_code == 403
    )
    assert client.post("/sign-in", data={"name": "manager"}, headers=cross_origin_headers).status_code == 403
    assert not demo.get_person(26).suspended


def test_console_is_https_only_with_http_only_cookie(demo, client_factory):
    cookie = client_factory().sign_in("auditor", demo.passwords["auditor"]).headers["set-cookie"]
    assert all(attribute in cookie for attribute in ("__Host-", "Secure", "HttpOnly", "SameSite=strict"))
    with pytest.raises(httpx.TransportError):
        httpx.get(demo.address.replace("https", "http"), trust_env=False)


def test_oversized_request_is_rejected(client_factory):
    manager_client = client_factory("manager")
    assert manager_client.post_form("/people/new", name="x" * 70_000).status_code == 413
    assert (
        manager_client.post_form("/import/upload", files={"file": ("big.csv", b"x" * 21_000_000)}).status_code
        == 413
    )


@pytest.mark.parametrize(
    "path",
    [
        "/people?page=0",
        "/people?group=Nothing",
        "/people?q=%00%ff",
        "/people/nobody",
        "/log?since=whenever&types=%27",
        "/log?before=9999&person=%25",
        "/nothing",
    ],
)
def test_invalid_url_renders_page_without_server_error(client_factory, path):
    response = client_factory("manager").get(path)
    assert response.status_code in (200, 400, 404) and "<h1>" in response.text


def test_error_page_shows_alarms_only_when_signed_in(demo, client_factory):
    reception_client, alarm_html = client_factory("reception"), "DURESS: <bdi>Demo Person 01"
    assert demo.harness.enter_code(DURESS_PIN) == "duress"
    responses = [
        *map(reception_client.get, ("/nothing", "/people/nobody", "/import")),
        reception_client.post_form("/people/new", name=""),
    ]
    anonymous_response = client_factory().get("/nothing")
    reception_client.post_form("/alarms/acknowledge", seen=find_field(responses[0].text, "seen"))
    assert [response.status_code for response in responses] == [404, 404, 403, 400]
    assert all(alarm_html in response.text and "live.js" in response.text for response in responses)
    assert anonymous_response.status_code == 404 and alarm_html not in anonymous_response.text


def test_error_page_is_not_cached(client_factory):
    responses = map(client_factory("reception").get, ("/static/nothing", "/static/live.js"))
    assert [response.headers["Cache-Control"] for response in responses] == ["no-store", "no-cache"]


def test_name_is_escaped_in_html_and_csv(demo, client_factory):
    name = '=1+1"><script>alert(1)</script>'
    person_id, manager_client = people.add_person(demo.site, "test", name, name).id, client_factory("manager")
    for path in ("/", "/people?q=script", f"/people/{person_id}", f"/people/{person_id}/hand", "/log"):
        page = manager_client.get(path).text
        assert "&lt;script&gt;alert" in page and "<script>alert" not in page, path
    (row,) = list(
        csv.DictReader(io.StringIO(manager_client.post_form("/log/export", person=person_id).text))
    )[:1]
    assert row["Name"] == f"'{name}"


def test_format_message_strips_cli_hints():
    assert format_message("the door is in lockdown: end that first with `handgate lockdown off`") == (
        "The door is in lockdown."
    )


def test_killed_backend_restarts_without_interrupting_door(site):
    operators.add_operator(site, "test", "desk", "reception", lambda: PASSWORD)
    with run_daemon(site) as harness, closing(BackendClient(site.path)) as client:
        # Signing in leaves a pooled connection, which breaks when the back end is killed.
        wait_until(lambda: try_sign_in(client), 60)
        with (
            socket.socket(socket.AF_UNIX) as sock,
            resolve_socket_address(site.paths.console_socket) as socket_address,
        ):
            sock.connect(socket_address)
            pid = int.from_bytes(sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4), sys.byteorder)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: [row for row in harness.list_events("fault") if row.reason == "console"])
        assert harness.enter_code("73920418") == "unknown_code"
        wait_until(lambda: try_sign_in(client), 60)
    assert not site.paths.console_socket.exists()


def try_sign_in(client):
    with suppress(HandgateError):
        return client.send_request("", "POST /session", {"name": "desk", "password": PASSWORD})


def test_expiry_time_without_date_is_rejected(demo, client_factory):
    response = client_factory("manager").post_form(
        "/people/new", name="Half filled", expires="", expires_time="18:00"
    )
    assert response.status_code == 400 and not demo.site.roster.find_people_by_name("Half filled")

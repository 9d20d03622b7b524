import os
import re
import socket
import ssl
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from edge.site import Site
from edge.store.database import Database
from edge.store.log.reader import AuditReader
from edge.store.log.schema import SCHEMA
from edge.transport.audit.limiter import MAX_ADDRESSES, FailureRateLimiter
from edge.transport.https_server import open_listener
from tests.support.audit_server import run_audit_server
from tests.support.storage import find_files_containing, make_site, run_cli

API_PATHS = ["/v1/head", "/v1/events", "/v1/recheck", "/v1/names", "/health", "/metrics"]


@pytest.fixture
def door(tmp_path):
    with run_audit_server(make_site(tmp_path / "site", "Hand A", event_count=20)) as door:
        yield door


@pytest.fixture
def http_client(door):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.load_verify_locations(door.site_path / "server.pem")
    headers = {"Authorization": f"Bearer {door.token}"}
    with httpx.Client(base_url=door.url, verify=context, headers=headers, trust_env=False) as client:
        yield client


def test_every_path_requires_token_and_failures_are_rate_limited(http_client):
    assert set(http_client.get("/openapi.json").json()["paths"]) == set(API_PATHS)
    responses = [
        http_client.get(
            path, headers={"Authorization": authorization, "X-Forwarded-For": f"127.0.0.{index + 2}"}
        )
        for authorization in ("", "Bearer wrong")
        for index, path in enumerate(API_PATHS)
    ]
    assert [response.status_code for response in responses] == [401] * 10 + [429] * 2
    assert 0 < int(responses[-1].headers["Retry-After"]) <= 60
    assert http_client.get("/v1/head").status_code == 200


def test_rate_limit_expires_and_memory_is_bounded():
    now = [0.0]
    limiter = FailureRateLimiter(lambda: now[0])
    assert [limiter.record_failure("a") for _ in range(11)][-2:] == [0, 60]
    assert limiter.record_failure("b") == 0
    now[0] = 60
    assert [limiter.record_failure("a") for _ in range(11)][-2:] == [0, 60]
    for address in range(MAX_ADDRESSES):
        limiter.record_failure(str(address))
    assert limiter.record_failure("a") == 0


def test_page_size_is_bounded_and_api_is_read_only(http_client):
    assert [row[0] for row in http_client.get("/v1/events?after=3&limit=2").json()["rows"]] == [4, 5]
    assert http_client.get("/v1/events?limit=5001").status_code == 422
    assert {
        http_client.request(method, "/v1/events").status_code for method in ("POST", "PUT", "DELETE")
    } == {405}


def test_health_and_metrics_reflect_daemon_reports(door, http_client):
    assert http_client.get("/health").json()["daemon_running"] is False
    with Site(door.site_path) as site:
        site.audit.report_health({"healthy": True, "relay": "locked", "alarms": ['a"\n'], "hands": 1})
        assert http_client.get("/health").json()["healthy"] is True
        families = text_string_to_metric_families(http_client.get("/metrics").text)
        samples = {
            (sample.name, *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }
        site.audit.report_health(None)
    assert samples["handgate_healthy",] == samples["handgate_people",] == 1
    assert samples["handgate_events", "denied"] == 20
    assert samples["handgate_status", "relay", "locked"] == samples["handgate_status", "alarms", 'a"\n'] == 1
    assert http_client.get("/health").json()["healthy"] is False


def test_unreadable_log_returns_503_without_path(door, http_client):
    (door.site_path / "audit.db").write_bytes(b"rubbish" * 999)
    response = http_client.get("/v1/head")
    assert response.status_code == 503 and str(door.site_path) not in response.text


def test_api_conforms_to_openapi_schema(door, http_client, tmp_path):
    (tmp_path / "openapi.json").write_bytes(http_client.get("/openapi.json").content)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", "openapi.json", "--url", door.url]
    command += ["--tls-verify", "false", "--header", f"Authorization: Bearer {door.token}"]
    command += ["--checks", checks]
    command += ["--max-examples", "15", "--generation-deterministic", "--phases", "coverage,fuzzing"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env={"NO_PROXY": "*"})
    assert result.returncode == 0 and "Tested: 6" in result.stdout, result.stdout + result.stderr


def test_accepted_socket_has_tcp_nodelay():
    with (
        open_listener("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted_socket,
    ):
        assert accepted_socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_tokens_are_named_hashed_and_logged(tmp_path):
    path = make_site(tmp_path / "site")
    assert "token create" in run_cli(path, "audit", "serve", code=1).err
    assert "letters" in run_cli(path, "audit", "token", "create", "=office", code=1).err
    assert not (path / "server.pem").exists()  # The systemd unit starts only if this file exists.
    token = re.search("HANDGATE_TOKEN=(.*)", run_cli(path, "audit", "token", "create", "office").out)[1]
    assert find_files_containing(path, token[-32:]) == []
    assert "already" in run_cli(path, "audit", "token", "create", "office", code=1).err
    assert [row["name"] for row in run_cli(path, "audit", "token", "list", "--json").rows] == ["office"]
    run_cli(path, "audit", "token", "revoke", "office")
    assert "no token" in run_cli(path, "audit", "token", "revoke", "office", code=1).err
    event_types = [row["type"] for row in run_cli(path, "audit", "list", "--json").rows]
    assert event_types[1:] == ["token_created", "token_revoked"]
    assert "token create" in run_cli(path, "audit", "serve", code=1).err


def test_printed_pull_command_works_without_roster_or_keys(tmp_path):
    path = make_site(tmp_path / "site", event_count=3)
    [token_row] = run_cli(path, "audit", "token", "create", "office", "--json").rows
    for private_name in ("roster.db", "keys"):
        (path / private_name).rename(tmp_path / private_name)
    client_script = """
import sys
sys.modules.update(dict.fromkeys(["gpiozero", "picamera2", "numba", "fastapi", "uvicorn", "edge.site"]))
from edge.cli.app import main
main()
"""
    serve_command = [sys.executable, "-m", "edge", "--data", path, "audit", "serve", "--port", "0"]
    with subprocess.Popen(serve_command, stderr=subprocess.PIPE, text=True) as server:
        try:
            server.stderr.readline()
            _, *arguments = server.stderr.readline().split()
            environment = os.environ | {"HANDGATE_TOKEN": token_row["token"]}
            result = subprocess.run(
                [sys.executable, "-c", client_script, *arguments],
                cwd=tmp_path,
                env=environment,
                capture_output=True,
            )
            assert b"5 new events" in result.stdout, result.stderr
            assert os.sched_getscheduler(server.pid) == os.SCHED_IDLE
            assert "cannot listen" in run_cli(path, "audit", "serve", "--host", "a..é", code=1).err
            port = int(arguments[2].rpartition(":")[2])
            assert "cannot listen" in run_cli(path, "audit", "serve", "--port", port, code=1).err
        finally:
            server.terminate()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_site_group_can_read_log_but_not_templates_or_keys():
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o750)
        path = make_site(Path(directory), "Hand A")
        run_cli(path, "audit", "token", "create", "office")
        for entry in (path, *path.rglob("*")):
            os.chown(entry, 4321, 4321)
        secret_paths = [path / "roster.db", *path.glob("keys/*")]
        if not (pid := os.fork()):
            try:
                os.setgroups([])
                os.setgid(4321)
                os.setuid(4322)
                log = AuditReader(Database(path / "audit.db", SCHEMA, read_only=True))
                assert log.get_last_seq() == 4 and os.access(path / "server.pem", os.R_OK)
                assert not any(os.access(secret_path, os.R_OK) for secret_path in secret_paths)
                assert not any(os.access(entry, os.W_OK) for entry in (path, *path.iterdir()))
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        assert os.waitpid(pid, 0)[1] == 0


def test_head_has_time_zone_that_daemon_uses(door, http_client):
    with Site(door.site_path) as site:
        assert http_client.get("/v1/head").json()["time_zone"] == site.config.door.time_zone
        site.audit.report_health({"time_zone": "Pacific/Chatham"})
    assert http_client.get("/v1/head").json()["time_zone"] == "Pacific/Chatham"

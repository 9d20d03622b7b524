"""The console behind nginx, configured as in the manual."""

import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from edge.backend.sessions import MAX_ADDRESS_FAILURES
from edge.domain.settings.parser import validate_settings
from edge.errors import SettingsError
from edge.tools.process import spawn_console
from tests.support.console import PASSWORD, ConsoleClient
from tests.support.polling import wait_until

NGINX_PATH = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
MANUAL_TEXT = (Path(__file__).parents[3] / "docs/settings.md").read_text("utf-8")
LOCATION_BLOCK = re.search(r"(?s)```nginx\n(.*?)```", MANUAL_TEXT)[1]
FORWARDING_LINE = "proxy_set_header X-Forwarded-For $remote_addr;"
NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate {certificate}; ssl_certificate_key {certificate};
        {location}
    }}
}}
"""
needs_nginx = pytest.mark.skipif(not NGINX_PATH, reason="nginx is not installed")


@pytest.fixture
def run_proxy(backend, tmp_path):
    """Return a context manager that runs the console and nginx, and yields a factory of clients."""

    @contextmanager
    def run(proxy_address, forwarding_line=FORWARDING_LINE):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        public_url, site = f"https://127.0.0.1:{port}", backend.site
        if proxy_address:
            site.change_settings({"console.public_url": public_url, "console.proxy_address": proxy_address})
            for pooled_site in backend.state.idle_sites:  # As after a restart of the daemon.
                pooled_site.settings = site.settings
        with ExitStack() as exit_stack:
            _, console_url = exit_stack.enter_context(spawn_console(site))
            location = LOCATION_BLOCK.replace("https://127.0.0.1:8444", console_url.rstrip("/"))
            location = location.replace(FORWARDING_LINE, forwarding_line)
            (tmp_path / "nginx.conf").write_text(
                NGINX_CONFIG.format(port=port, certificate=site.paths.console_certificate, location=location)
            )
            command = [NGINX_PATH, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
            exit_stack.callback(exit_stack.enter_context(subprocess.Popen(command)).terminate)
            wait_until((tmp_path / "nginx.pid").exists)  # nginx writes the file after it starts to listen.

            def create_client(source_address, is_direct=False):
                url = console_url.rstrip("/") if is_direct else public_url
                client = exit_stack.enter_context(closing(ConsoleClient(site, url, source_address)))
                client.headers["Origin"] = url
                return client

            yield create_client

    return run


def exhaust_sign_in_attempts(client):
    """Fail to sign in until throttled, with a different forged X-Forwarded-For header each time."""
    for attempt in range(MAX_ADDRESS_FAILURES + 1):
        client.headers["X-Forwarded-For"] = f"192.0.2.{attempt}"
        assert client.sign_in("auditor", "a guess").status_code == (
            400 if attempt < MAX_ADDRESS_FAILURES else 429
        )


@needs_nginx
@pytest.mark.parametrize(
    "forwarding_line",
    [
        FORWARDING_LINE,
        "proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; proxy_set_header Host $host;",
    ],
    ids=["manual", "appending"],
)
def test_named_proxy_serves_forms_and_throttles_each_client(run_proxy, forwarding_line):
    with run_proxy("127.0.0.1", forwarding_line) as create_client:
        exhaust_sign_in_attempts(create_client("127.0.0.2"))
        exhaust_sign_in_attempts(create_client("127.0.0.3", is_direct=True))
        assert create_client("127.0.0.1", is_direct=True).sign_in("manager", PASSWORD).status_code == 303
        client = create_client("127.0.0.4")
        assert client.sign_in("manager", PASSWORD).headers["Location"] == "/"
        assert client.post_form("/log/export").status_code == 200
        client.headers["Origin"] = "https://elsewhere.example"
        assert client.post_form("/log/export").status_code == 403


@needs_nginx
@pytest.mark.parametrize(
    ("proxy_address", "forwarding_line", "expected_text"),
    [
        (None, FORWARDING_LINE, "set console.public_url"),
        ("127.0.0.9", FORWARDING_LINE, "proxy connects from 127.0.0.1"),
        ("127.0.0.1", "", "X-Forwarded-For"),
    ],
)
def test_refusal_names_the_misconfiguration(run_proxy, proxy_address, forwarding_line, expected_text):
    with run_proxy(proxy_address, forwarding_line) as create_client:
        response = create_client("127.0.0.2").sign_in("manager", PASSWORD)
    assert response.status_code == 403 and expected_text in response.text


@pytest.mark.parametrize(
    ("public_url", "expected_origin"),
    [
        ("https://Door.Example:443/", "https://door.example"),
        ("https://tür.example:8443", "https://xn--tr-xka.example:8443"),
        ("https://[2001:DB8:0::1]", "https://[2001:db8::1]"),
    ],
)
def test_public_url_is_normalised_to_an_origin(public_url, expected_origin):
    config = validate_settings({"console": {"public_url": public_url, "proxy_address": "::1"}}, "settings")
    assert config.console.public_url == expected_origin


@pytest.mark.parametrize(
    "invalid_values",
    [
        *(
            {"public_url": url}
            for url in ("door", "http://door", "https://door/a", "https://a@door", "", None)
        ),
        *({"proxy_address": address} for address in ("proxy.example", "*", "10.0.0.0/8", 1, None)),
    ],
)
def test_invalid_proxy_setting_is_named(invalid_values):
    values = {"public_url": "https://door", "proxy_address": "::1"} | invalid_values
    with pytest.raises(SettingsError, match=next(iter(invalid_values))):
        validate_settings({"console": values}, "settings")

"""Test helpers that run the real daemon and console, and an HTTPS client for the console."""

import re
import ssl
from contextlib import closing, contextmanager
from typing import NamedTuple

import httpx

from edge.operations import operators
from edge.site import Site
from edge.store.log.reader import EventFilter
from edge.tools.demo_site import create_demo_site
from edge.tools.process import spawn_console
from tests.support.daemon import DaemonHarness, run_daemon

ROLES = ("reception", "manager", "auditor")
PASSWORD = "three unrelated words"


class DemoEnvironment(NamedTuple):
    site: Site
    address: str
    passwords: dict
    harness: DaemonHarness

    def get_person(self, number):
        return self.site.roster.get_person_by_name(f"D{number:03}")

    def get_last_event(self, *types):
        return self.site.audit.get_latest(1, EventFilter(types))[0]


@contextmanager
def run_demo_environment(path, speed=3):
    passwords = create_demo_site(path, hand_count=2)
    with Site(path) as site:
        site.change_settings({"door.unlock_seconds": 0.3})
        with run_daemon(site, speed) as harness, spawn_console(site) as (_, address):
            yield DemoEnvironment(site, address, passwords, harness)


class ConsoleClient(httpx.Client):
    """An HTTPS client that trusts only the site's certificate, and connects from `source_address`."""

    def __init__(self, site, address, source_address="127.0.0.1"):
        context = ssl.create_default_context(cafile=site.paths.console_certificate)
        context.check_hostname = False
        transport = httpx.HTTPTransport(verify=context, local_address=source_address)
        super().__init__(base_url=address, transport=transport, timeout=120, trust_env=False)
        self.csrf_token = ""

    def sign_in(self, name, password):
        response = self.post("/sign-in", data={"name": name, "password": password})
        if response.status_code == 303:
            self.csrf_token = re.search(r'name="csrf" value="(\w+)"', self.get("/account").text)[1]
        return response

    def get_version(self, action):
        """Return the current version on the page that has the form for `action`."""
        person_match = re.match(r"/people/[^/]+(?=/)", action)
        page_path = person_match[0] if person_match else "/" if action.startswith("/door/") else "/rules"
        return find_field(self.get(page_path, headers={"X-Background": "1"}).text, "version")

    def post_form(self, path, files=None, *, confirms=True, **fields):
        """Submit a form from a current page. If `confirms` is true, also confirm any consequences."""
        fields = {"csrf": self.csrf_token} | fields
        if "version" not in fields and path.startswith(("/people/", "/door/", "/rules/")):
            fields["version"] = self.get_version(path)
        if path == "/import/plan" and "plan" not in fields:
            fields["plan"] = find_field(self.get("/import", headers={"X-Background": "1"}).text, "plan")
        response = self.post(path, data=fields, files=files)
        if confirms and response.status_code == 409 and (token := find_field(response.text, "confirmation")):
            return self.post(path, data=fields | {"confirmation": token})
        return response


def find_field(html, name):
    """Return the value of the first form field `name` in `html`, or "" if there is none."""
    match = re.search(rf'name="{name}" value="([^"]*)"', html)
    return match[1] if match else ""


@contextmanager
def manager_session(site):
    """Run the daemon and the console on `site`. Yield the daemon's harness and a signed-in manager client."""
    operators.add_operator(site, "test", "boss", "manager", lambda: PASSWORD)
    with (
        run_daemon(site) as harness,
        spawn_console(site) as (_, address),
        closing(ConsoleClient(site, address)) as client,
    ):
        client.sign_in("boss", PASSWORD)
        yield harness, client

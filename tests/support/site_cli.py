"""A simulated site with helpers that run CLI commands on it."""

import io
from unittest import mock

from edge.site import Site
from tests.support.credentials import find_owner
from tests.support.storage import run_cli


class SiteCli:
    def __init__(self, directory, *groups, settings=None):
        self.directory, self.path = directory, directory / "site"
        Site.create(self.path, simulated=True, settings={"door.time_zone": "UTC"} | (settings or {})).close()
        for group in groups:
            self("group", "set", group)

    def __call__(self, *arguments, **options):
        return run_cli(self.path, *arguments, **options)

    def run_with_tty(self, *arguments, **options):
        with mock.patch("io.TextIOWrapper", _FakeTty):
            return self(*arguments, **options)

    def list_people(self, *filters):
        """Return the rows of `people list --json` with `filters`, keyed by member id or else by name."""
        return {row["member"] or row["name"]: row for row in self("people", "list", "--json", *filters).rows}

    def get_decision_reason(self, name, *options):
        return self("explain", name, "--json", *options).rows[0]["reason"]

    def find_credential_owner(self, input_text):
        """Return (name, factor) of the PIN or card that matches the keypad input `input_text`, or None."""
        with Site(self.path) as site:
            match = find_owner(site.roster, input_text)
        return match and (match.person.name, match.factor)

    def get_revision(self):
        with Site(self.path) as site:
            return site.roster.get_revision()


class _FakeTty(io.TextIOWrapper):
    def isatty(self):
        return True

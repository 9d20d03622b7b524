"""Test helpers that create small sites, run CLI commands in process, and inspect or corrupt files."""

import io
import json
import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from unittest import mock

from edge.cli import app
from edge.clock import Clock, format_timestamp
from edge.domain.events import NewEvent
from edge.site import Site

EDGE_CASE_NAMES = ["李雷", "O'Brien", "=1+1", "Red\x1b[31m\x07", 'a,"b";@c']
_build_cached_app = cache(app.build_app)


class FakeClock(Clock):
    def __init__(self, trusted=True):
        self.time = datetime.now(UTC)
        self.trusted_flag = trusted

    def now(self):
        return self.time

    def is_trusted(self):
        return self.trusted_flag

    def advance(self, **duration):
        self.time += timedelta(**duration)


def simulate_uptime(site, days):
    """Advance the `FakeClock` of `site` by `days`, and log a `still_running` event for each day."""
    timestamps = [site.clock.now() + timedelta(days=day + 1) for day in range(days)]
    site.audit.append_all(
        [
            NewEvent("still_running", time=format_timestamp(timestamp), clock_trusted=True)
            for timestamp in timestamps
        ]
    )
    site.clock.advance(days=days)


def make_template(name, size=3000):
    return random.Random(name).randbytes(size)


def enrol_people(site, *names):
    """Add a person with one random-byte template for each of `names`, and return their ids."""
    with site.roster.change("test") as change:
        ids = [change.add_person(name, "Signed form") for name in names]
        for id, name in zip(ids, names, strict=True):
            change.add_hand(id, make_template(name), 1, label="right")
    return ids


def make_site(path, *names, event_count=0):
    with Site.create(path, simulated=True) as site:
        enrol_people(site, *names)
    log_denials(path, event_count)
    return path


def log_denials(path, count):
    with Site(path) as site:
        site.audit.append_all([NewEvent("denied", reason="no_match", score=n / 7) for n in range(count)])


def list_event_types(site):
    return [event.type for event in site.audit.iter_events()]


def execute_sql(path, statement, parameters=()):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def flip_bit(path, location, mask=1):
    """XOR one byte of the file at `path` with `mask`.

    `location` is the byte's offset, or a byte string whose first occurrence starts at that byte.
    """
    content = bytearray(path.read_bytes())
    content[location if isinstance(location, int) else content.index(location)] ^= mask
    path.write_bytes(content)


def break_settings(site_path):
    """Append a TOML syntax error to the site's config.toml."""
    with (site_path / "config.toml").open("a") as file:
        file.write('unterminated = "\n')


def find_files_containing(directory, text):
    """Return the paths of the files under `directory` that contain `text`.

    A child process reads the files, because closing a database file in this process would release this
    process's SQLite locks on that file.
    """
    result = subprocess.run(
        ["grep", "-rlaF", "--", text, str(directory)], capture_output=True, text=True, env={"LC_ALL": "C"}
    )
    assert result.returncode in (0, 1), result.stderr
    return result.stdout.split()


@dataclass
class CliResult:
    exit_code: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


def run_cli(site_path, *arguments, code=0, stdin="", **environment):
    """Run the CLI in this process with `arguments`, assert that it exits with `code`, and return the result.

    `site_path`, unless None, is passed as `--data`. `stdin` is the input text, and `environment` holds
    additional environment variables.
    """
    out, err = io.StringIO(), io.StringIO()
    argv = ["handgate", *(["--data", site_path] if site_path else []), *arguments]
    with (
        mock.patch.object(sys, "argv", list(map(str, argv))),
        mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode(errors="surrogateescape")))),
        mock.patch.object(app, "build_app", _build_cached_app),
        mock.patch.dict(os.environ, environment),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            app.main()
            exit_code = 0
        except SystemExit as system_exit:
            exit_code = system_exit.code or 0
    result = CliResult(exit_code, out.getvalue(), err.getvalue())
    assert exit_code == code, result
    return result

"""Benchmark `people import` as a whole process, while the real daemon reads a card ten times a second."""

import argparse
import csv
import random
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import openpyxl

sys.path.insert(0, str(Path(__file__).parents[1]))

from edge.site import Site
from edge.store.log.reader import EventFilter
from tests.support.daemon import FAST_SETTINGS, DaemonHarness, run_daemon
from tests.support.polling import wait_until
from tests.support.storage import run_cli

GROUPS = ("members", "off-peak", "staff")
HEADINGS = ["Member no.", "First name", "Surname", "Group", "Start date", "Expiry", "Card", "E-mail"]
MemberRow = list[Any]  # One cell for each of HEADINGS.


def generate_members(member_count: int) -> Iterator[MemberRow]:
    rng = random.Random(member_count)
    card_numbers = rng.sample(range(2**17, 2**24), member_count)
    for index, card_number in enumerate(card_numbers):
        start, end = (date.today() + timedelta(sign * rng.randrange(1, 1100)) for sign in (-1, 1))
        first_name = rng.choice(["Zoë", "José", "Sam", "Ann"])
        last_name = f"Müller {rng.randrange(member_count)}"
        group, email = rng.choice(GROUPS), f"{index}@example.org"
        yield [f"{index:06}", first_name, last_name, group, start, end, card_number, email]


def write_member_list(path: Path, rows: list[MemberRow]) -> None:
    """Write `rows` to `path`, as a workbook if its suffix is .xlsx, or else as CSV.

    The CSV is in the format of western European Excel's "CSV UTF-8": semicolons and DD/MM/YYYY.
    """
    if path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in (HEADINGS, *rows):
            workbook.worksheets[0].append(row)
        workbook.save(path)
        return
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        formatted_rows = (
            [f"{cell:%d/%m/%Y}" if isinstance(cell, date) else cell for cell in row] for row in rows
        )
        csv.writer(file, delimiter=";").writerows([HEADINGS, *formatted_rows])


@contextmanager
def record_grant_latencies(harness: DaemonHarness) -> Iterator[list[float]]:
    """Present a card to `harness` every 0.1 s on a background thread, and yield a list of the latencies.

    After each card, the seconds until the relay's release are appended to the list.
    """
    latencies, stop_event = [], threading.Event()

    def wait_for_release(releases_before: int) -> None:
        wait_until(lambda: harness.sim.release_count > releases_before)

    def present_cards() -> None:
        while not stop_event.wait(0.1):
            start_time, releases_before = time.monotonic(), harness.sim.release_count
            harness.sim.type_code("0000065537")  # Card 1:1, as a USB reader types it.
            wait_for_release(releases_before)
            latencies.append(time.monotonic() - start_time)

    (thread := threading.Thread(target=present_cards)).start()
    try:
        yield latencies
    finally:
        stop_event.set()
        thread.join()


def time_import(harness: DaemonHarness, label: str, path: Path) -> None:
    command = [sys.executable, "-m", "edge", "--data", harness.site.path, "people", "import", path, "--sync"]
    with record_grant_latencies(harness) as latencies:
        start_time, before_usage = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
        elapsed_seconds, after_usage = (
            time.monotonic() - start_time,
            resource.getrusage(resource.RUSAGE_CHILDREN),
        )
    cpu_seconds = after_usage.ru_utime + after_usage.ru_stime - before_usage.ru_utime - before_usage.ru_stime
    print(
        f"{path.suffix} {label}: {elapsed_seconds:.2f} s ({cpu_seconds:.2f} s of CPU); "
        f"{len(latencies)} grants meanwhile, the slowest in {max(latencies) * 1000:.0f} ms; "
        f"{result.stdout.splitlines()[-1]}"
    )


def measure_imports(directory: Path, suffix: str, rows: list[MemberRow]) -> None:
    """Time a first import of `rows`, a sync with no changes, and a sync with changes.

    The site and the member list are created in `directory`, and `suffix` selects the list's format. The last
    sync renews 2% of the members and omits another 2%.
    """
    path, settings = directory / f"members{suffix}", FAST_SETTINGS | {"door.method": "any"}
    with Site.create(directory / "site", simulated=True, settings=settings) as site:
        run_cli(site.path, "people", "add", "At the door")
        run_cli(site.path, "card", "add", "At the door", stdin="1:1")
        for group in GROUPS:
            run_cli(site.path, "group", "set", group)
        with run_daemon(site, speed=1) as harness:
            write_member_list(path, rows)
            time_import(harness, "first import", path)
            time_import(harness, "unchanged sync", path)
            renewed_rows = [[*row[:5], row[5] + timedelta(365), *row[6:]] for row in rows[: len(rows) // 50]]
            write_member_list(path, renewed_rows + rows[len(renewed_rows) : -len(renewed_rows)])
            time_import(harness, "a week's changes", path)
        assert not site.audit.get_latest(1, EventFilter(["denied"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    member_rows = list(generate_members(parser.parse_args().rows))
    for suffix in (".csv", ".xlsx"):
        with tempfile.TemporaryDirectory(prefix="handgate-bench-") as temporary_directory:
            measure_imports(Path(temporary_directory), suffix, member_rows)

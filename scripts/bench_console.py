"""Benchmark the console over HTTPS, with the real daemon, 100,000 people and a million events."""

import argparse
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from edge.clock import format_timestamp
from edge.console.event_labels import EVENT_CATEGORIES
from edge.domain.events import NewEvent
from edge.operations import operators, rules
from edge.site import Site
from edge.tools.process import spawn_console
from models.matching.template import TEMPLATE_FORMAT
from scripts.bench_door import HAND_IDS, record_relay_releases
from scripts.generate_people import TemplateGenerator, generate_donors
from tests.support.console import ConsoleClient
from tests.support.daemon import FAST_SETTINGS, DaemonHarness, enrol_drawn_hand, get_frames
from tests.support.polling import wait_until

PASSWORD, HISTORY_DAYS = "a benchmark's password", 365
POLL_SECONDS = 0.4  # Matches POLL_INTERVAL_MS in edge/console/static/live.js.
SYLLABLES = [consonant + vowel for consonant in "bdgklmnrstvz" for vowel in "aeiouü"]


def populate_site(site: Site, person_count: int, event_count: int) -> None:
    """Add 20 groups, `person_count` people, `event_count` events and the operator "bench" to `site`."""

    def generate_name() -> str:
        return "".join(random.choices(SYLLABLES, k=3)).title()

    for hand_id in HAND_IDS:
        enrol_drawn_hand(site, hand_id)
    for group_index in range(20):
        rules.set_schedule(site, "test", f"Hours {group_index}", ["mon-fri 06:00-22:00"])
        rules.set_group(site, "test", f"Group {group_index}", schedule=f"Hours {group_index}")
    now, person_ids, generator = site.clock.now(), [], TemplateGenerator(generate_donors(), person_count)
    with site.roster.change("test") as change:
        for index in range(person_count - len(HAND_IDS)):
            expiry = str(now.date() + timedelta(random.randint(-30, 365)))
            access = {"groups": [f"Group {index % 20}"], "expires": expiry, "everywhere": False}
            person_ids.append(
                change.add_person(
                    f"{generate_name()} {generate_name()}", "made up", member_id=f"M{index}", access=access
                )
            )
            change.add_hand(person_ids[-1], generator.build_template(index), TEMPLATE_FORMAT, label="right")

    def build_event(index: int) -> NewEvent:
        time_fields: dict[str, Any] = {
            "time": format_timestamp(now - timedelta(HISTORY_DAYS * (1 - index / event_count))),
            "clock_trusted": True,
        }
        if index % 10 == 0:
            return NewEvent("denied", reason=random.choice(["no_match", "too_far", "flat"]), **time_fields)
        if index % 3 == 0:
            return NewEvent(random.choice(["door_opened", "door_closed", "exit_button"]), **time_fields)
        person_index = random.randrange(len(person_ids))
        detail = {"method": "hand", "group": f"Group {person_index % 20}"}
        return NewEvent(
            "granted", person_ids[person_index], "match", "blue", 9.0, 20.0, detail=detail, **time_fields
        )

    for batch_start in range(0, event_count, 100_000):
        site.audit.append_all(
            [build_event(index) for index in range(batch_start, min(batch_start + 100_000, event_count))]
        )
    operators.add_operator(site, "test", "bench", "manager", lambda: PASSWORD)


def build_url_factories(site: Site) -> dict[str, Callable[[], str]]:
    """Return, for each kind of page, a function that generates a URL path with random parameters."""
    names, today = list(site.roster.get_names().items()), site.clock.now().date()
    last_seq = site.audit.get_last_seq()

    def pick_name() -> str:
        return random.choice(names)[1]

    def pick_month_query() -> str:
        start_date = today - timedelta(random.randint(30, HISTORY_DAYS))
        return f"since={start_date}&until={start_date + timedelta(30)}"

    static_paths = [
        "/",
        "/pulse",
        "/people/new",
        "/people/visitor",
        "/import",
        "/rules",
        "/health",
        "/account",
        "/log",
    ]
    return {path: path.__str__ for path in static_paths} | {
        "people": lambda: f"/people?page={random.randint(1, 200)}",
        "people, as typed": lambda: f"/people?q={pick_name()[: random.randint(1, 9)]}",
        "people, misspelt": lambda: f"/people?q={pick_name().replace(' ', 'x ')}",
        "people, filtered": lambda: f"/people?show={random.choice(['expiring', 'expired', 'no_hand'])}",
        "a person": lambda: f"/people/{random.choice(names)[0]}",
        "enrolment": lambda: f"/people/{random.choice(names)[0]}/hand",
        "log, by kind": lambda: f"/log?types={random.choice(list(EVENT_CATEGORIES.values()))}",
        "log, by person": lambda: f"/log?person={pick_name()}",
        "log, by month and kind": lambda: (
            f"/log?{pick_month_query()}&types={random.choice(list(EVENT_CATEGORIES.values()))}"
        ),
        "log, part of a name": lambda: f"/log?person={pick_name()[1:-1]}",
        "log, by door and kind": lambda: (
            f"/log?door={random.choice([site.config.door.name, 'other'])}&since=1970-01-01"
            f"&types={random.choice(list(EVENT_CATEGORIES.values()))}"
        ),
        "log, far back": lambda: (
            f"/log?before={random.randint(1, last_seq)}_0_0_Z"
            f"&types={random.choice(list(EVENT_CATEGORIES.values()))}"
        ),
    }


def time_pages(site: Site, client: ConsoleClient, request_count: int) -> None:
    for kind, build_url in build_url_factories(site).items():
        durations = []
        for _ in range(request_count):
            path, start_time = build_url(), time.monotonic()
            client.get(path).raise_for_status()
            durations.append(time.monotonic() - start_time)
        print_durations(kind, durations)


def time_previews(client: ConsoleClient, request_count: int) -> None:
    """Time the forms that first show their consequences. None is confirmed, so the site does not change."""
    forms: dict[str, tuple[str, dict[str, Any]]] = {
        "a group's hours": ("/rules/group", {"name": "Group 1", "all_doors": "true"}),
        "a schedule": ("/rules/schedule", {"name": "Hours 1", "hours": ["09:00-17:00"] * 8}),
        "a holiday for everyone": ("/rules/holiday", {"name": "Refit", "first": "2090-08-01"}),
        "renewing a twentieth": ("/people/renew", {"group": "Group 1", "all_found": "true", "length": "+1y"}),
    }
    for kind, (path, fields) in forms.items():
        durations, version = [], client.get_version(path)
        for _ in range(request_count):
            start_time = time.monotonic()
            response = client.post_form(path, confirms=False, version=version, **fields)
            durations.append(time.monotonic() - start_time)
            assert 'name="confirmation"' in response.text, f"{path} showed no consequences"
        print_durations(f"preview of {kind}", durations)


def print_durations(label: str, durations: list[float]) -> None:
    median, p95, maximum = np.percentile(durations, [50, 95, 100]) * 1000
    print(f"{label}: median {median:.0f} ms, p95 {p95:.0f} ms, worst {maximum:.0f} ms", flush=True)


def search_page(client: ConsoleClient, path: str, pattern: str) -> str:
    """Fetch `path` with `client`, and return the first group of the first match of `pattern`."""
    match = re.search(pattern, client.get(path).text)
    assert match, f"the page {path} does not contain {pattern!r}"
    return match[1]


def time_events(harness: DaemonHarness, client: ConsoleClient, event_count: int) -> None:
    """Print the time from a press of the exit button until the dashboard shows the resulting event.

    The button of `harness` is pressed `event_count` times, and `client` fetches the pages. Like live.js, this
    function polls /pulse and fetches the dashboard only after the ETag has changed.
    """

    def fetch_etag() -> str:
        return search_page(client, "/pulse", r'data-etag="(\d+)"')

    def fetch_latest_timestamp() -> str:
        return search_page(client, "/", r'<time datetime="(.*?)"')

    durations = []
    for _ in range(event_count):
        previous_etag, previous_timestamp = fetch_etag(), fetch_latest_timestamp()
        time.sleep(phase_seconds := random.uniform(0, POLL_SECONDS))
        press_time = time.monotonic()
        for level in (True, False):
            harness.sim.set_input("exit", level)
        time.sleep(POLL_SECONDS - phase_seconds)
        while fetch_etag() == previous_etag or fetch_latest_timestamp() == previous_timestamp:
            time.sleep(POLL_SECONDS)
        durations.append(time.monotonic() - press_time)
        time.sleep(0.3)
    print(
        f"an event shows after: median {np.median(durations):.2f} s, worst {max(durations):.2f} s", flush=True
    )


def generate_load(site_path: str, base_url: str) -> NoReturn:
    """Request random pages from `base_url` until killed, with a 30-day log export every 100 pages.

    `site_path` is the console's site. The load exceeds that of any reception desk. An empty line on stdout
    signals that the client has signed in.
    """
    with Site(Path(site_path)) as site:
        client, url_factories = ConsoleClient(site, base_url), list(build_url_factories(site).values())
    client.sign_in("bench", PASSWORD)
    print(flush=True)
    while True:
        for _ in range(100):
            client.get(random.choice(url_factories)())
        client.post_form("/log/export", since="30d")


def time_door(
    site: Site, harness: DaemonHarness, release_times: list[float], base_url: str, presentation_count: int
) -> None:
    """Print the latency from inserting a hand to the relay's release, with and without console load.

    Each case has `presentation_count` presentations at `harness`, whose relay appends to `release_times`. The
    load on the console at `base_url` is toggled every five presentations, so that unrelated load on the
    machine affects both sets of timings equally.
    """
    durations: dict[bool, list[float]] = {False: [], True: []}
    command = ["nice", "-n", "19", sys.executable, __file__, "--browse", str(site.path), base_url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as load_process:
        assert load_process.stdout
        load_process.stdout.readline()
        for iteration in range(2 * presentation_count):
            is_loaded = bool(iteration // 5 % 2)
            if iteration % 5 == 0:
                load_process.send_signal(signal.SIGCONT if is_loaded else signal.SIGSTOP)
                time.sleep(0.5)
            hand_frames = get_frames(HAND_IDS[iteration % len(HAND_IDS)], 3)
            time.sleep(random.uniform(0.05, 0.25))
            release_times.clear()
            harness.sim.insert_hand(**hand_frames)
            start_time = time.monotonic()
            wait_until(lambda: release_times)
            durations[is_loaded].append(release_times[0] - start_time)
            harness.sim.remove_hand()
            wait_until(lambda: not harness.components.capture_loop.is_hand_processed)
        load_process.kill()
    for name, percentile in (("median", 50), ("p95", 95)):
        idle_ms = np.percentile(durations[False], percentile) * 1000
        loaded_ms = np.percentile(durations[True], percentile) * 1000
        print(
            f"hand to relay, {name}: {idle_ms:.0f} ms, "
            f"and {loaded_ms:.0f} ms browsing ({loaded_ms / idle_ms - 1:+.0%})"
        )


def report_memory(console_process: subprocess.Popen[str]) -> None:
    """Print the peak RSS of `console_process`, and of the back end that the in-process daemon has spawned."""
    child_pid_lists = (path.read_text().split() for path in Path("/proc/self/task").glob("*/children"))
    pids = [pid for child_pids in child_pid_lists for pid in child_pids]
    (backend_pid,) = (pid for pid in pids if b"edge.backend" in Path(f"/proc/{pid}/cmdline").read_bytes())
    for name, pid in (("the console", str(console_process.pid)), ("its back end", backend_pid)):
        peak_kb = int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])
        print(f"{name}: at most {peak_kb * 1024 / 1e6:.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=100_000)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--requests", type=int, default=40, help="requests for each kind of page")
    parser.add_argument(
        "--hands", type=int, default=40, help="presentations with and without load; 0 to skip"
    )
    parser.add_argument("--keep", type=Path, help="create the site in this directory, or reuse the one there")
    parser.add_argument("--browse", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.browse:
        generate_load(*options.browse)
    with tempfile.TemporaryDirectory(prefix="handgate-bench-") as directory:
        if not (path := options.keep or Path(directory) / "site").exists():
            with Site.create(path, simulated=True, settings=FAST_SETTINGS) as site:
                populate_site(site, options.people, options.events)
        with (
            Site(path) as site,
            record_relay_releases(site) as (harness, release_times),
            spawn_console(site) as (console_process, base_url),
        ):
            (client := ConsoleClient(site, base_url)).sign_in("bench", PASSWORD)
            time_pages(site, client, options.requests)
            time_previews(client, options.requests)
            time_events(harness, client, 15)
            if options.hands:
                time_door(site, harness, release_times, base_url, options.hands)
            report_memory(console_process)


if __name__ == "__main__":
    main()

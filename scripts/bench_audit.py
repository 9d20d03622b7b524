"""Benchmark the audit commands, the audit server and `audit pull` as subprocesses, on a million events."""

import argparse
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))

from edge.clock import format_timestamp
from edge.domain.events import NewEvent
from edge.site import Site
from edge.tools.process import spawn_daemon
from edge.transport.control import client
from tests.support.daemon import FAST_SETTINGS, enrol_drawn_hand, get_frames, read_memory_mb

HANDGATE_COMMAND = [sys.executable, "-m", "edge"]
HISTORY_DAYS = 700  # Less than the default retention period, so that no event is pruned.
DOOR_CORE, AUDITOR_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))


def populate_log(site: Site, event_count: int) -> None:
    """Add 1,000 people, and `event_count` decisions spread evenly over the last `HISTORY_DAYS`."""
    with site.roster.change("test") as change:
        person_ids = [change.add_person(f"Person {index}", "benchmark") for index in range(1000)]
    first_timestamp = site.clock.now() - timedelta(days=HISTORY_DAYS)
    interval = timedelta(days=HISTORY_DAYS) / event_count

    def build_event(index: int) -> NewEvent:
        fields: dict[str, Any] = {
            "spectrum": "blue",
            "score": random.uniform(0, 20),
            "ms": random.uniform(10, 40),
            "time": format_timestamp(first_timestamp + index * interval),
            "clock_trusted": True,
        }
        if index % 10 == 0:
            return NewEvent("denied", reason="no_match", **fields)
        person_id = random.choice(person_ids)
        return NewEvent("granted", person_id, "match", detail={"hand": person_id}, **fields)

    for batch_start in range(0, event_count, 100_000):
        site.audit.append_all(
            [build_event(index) for index in range(batch_start, min(batch_start + 100_000, event_count))]
        )


def time_command(
    label: str, *arguments: str | Path, run_count: int = 1, environment: dict[str, str] | None = None
) -> None:
    """Run `handgate` with `arguments` `run_count` times, and print `label` and the median duration.

    `environment` holds additional environment variables.
    """
    durations = []
    for _ in range(run_count):
        start_time = time.monotonic()
        result = subprocess.run(
            [*HANDGATE_COMMAND, *arguments], env=os.environ | (environment or {}), capture_output=True
        )
        durations.append(time.monotonic() - start_time)
        assert result.returncode == 0, result.stderr
    print(f"{label}: {statistics.median(durations):.2f} s", flush=True)


def time_local_commands(site: Site) -> None:
    audit_arguments = ["--data", str(site.path), "audit"]
    month_end, month_start = (f"{site.clock.now() - timedelta(days=days):%Y-%m-%d}" for days in (335, 365))
    for filter_options in (
        ["--type", "denied"],
        ["--type", "granted,denied", "--person", "Person 7"],
        ["--type", "denied", "--since", month_start, "--until", month_end],
        ["--type", "granted,denied", "--since", f"{HISTORY_DAYS}d"],
    ):
        label = f"audit list {' '.join(filter_options)}"
        time_command(label, *audit_arguments, "list", "--json", *filter_options, run_count=3)
    time_command("audit verify", *audit_arguments, "verify")
    for report in ("export", "entries", "attendance"):
        output_path = site.path.parent / f"{report}.csv"
        time_command(f"audit {report}", *audit_arguments, report, "--out", output_path)


@contextmanager
def spawn_audit_server(site: Site) -> Iterator[tuple[subprocess.Popen[str], list[str], dict[str, str]]]:
    """Run `audit serve`, and yield (server process, `audit pull` arguments, environment with the token)."""
    command = [*HANDGATE_COMMAND, "--data", str(site.path), "audit"]
    token = json.loads(subprocess.check_output([*command, "token", "create", "bench", "--json"]))["token"]
    with subprocess.Popen([*command, "serve", "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            server.stderr.readline()
            # The second line of stderr is the `handgate audit pull` command for this server.
            _, *pull_arguments = server.stderr.readline().split()
            yield server, pull_arguments, {"HANDGATE_TOKEN": token}
        finally:
            server.terminate()


@contextmanager
def suspend_process(process: subprocess.Popen[Any]) -> Iterator[None]:
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def measure_decision_ms(site: Site) -> float:
    """Present a hand, and return the logged decision time plus the duration of one log commit, in ms.

    The commit is timed separately because the decision time that the daemon logs excludes it.
    """
    response = client.send_request(site, "sim_present", get_frames(random.randrange(3), 3), stay_seconds=1)
    event = next(site.audit.iter_events(after_seq=response["seq"] - 1))
    assert event.type == "granted" and event.ms is not None, event
    start_time = time.monotonic()
    site.audit.append("benchmark")
    return event.ms + (time.monotonic() - start_time) * 1000


def time_door_during_pull(
    site: Site,
    server: subprocess.Popen[str],
    pull_arguments: Sequence[str | Path],
    environment: dict[str, str],
) -> None:
    """Print the 95th percentile of the decision time, with and without a full audit pull in progress.

    The pull runs `handgate` with `pull_arguments` and the additional variables in `environment`. The pull and
    `server` are suspended for every second presentation, so that unrelated load on the machine affects both
    sets of timings equally.
    """
    for hand_id in range(3):
        enrol_drawn_hand(site, hand_id)
    idle_times, pull_times = [], []
    with spawn_daemon(site, speed=5):
        for _ in range(20):  # Discarded: the daemon's start-up integrity check is still running.
            measure_decision_ms(site)
        command = [*HANDGATE_COMMAND, *pull_arguments]
        with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL) as auditor:
            os.sched_setaffinity(auditor.pid, [AUDITOR_CORE])
            while auditor.poll() is None:
                pull_times.append(measure_decision_ms(site))
                with suspend_process(server), suspend_process(auditor):
                    idle_times.append(measure_decision_ms(site))
        assert auditor.returncode == 0
    idle_p95, pull_p95 = (statistics.quantiles(times, n=20)[-1] for times in (idle_times, pull_times))
    print(
        f"decision p95: {idle_p95:.1f} ms of {len(idle_times)} alone, "
        f"{pull_p95:.1f} ms of {len(pull_times)} during a first pull ({pull_p95 / idle_p95 - 1:+.0%})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    event_count = parser.parse_args().events
    random.seed(0)
    with (
        tempfile.TemporaryDirectory(prefix="handgate-bench-") as directory,
        Site.create(Path(directory, "site"), simulated=True, settings=FAST_SETTINGS) as site,
    ):
        populate_log(site, event_count)
        print(f"{site.audit.get_last_seq():,} events, {site.paths.audit.stat().st_size / 1e6:.0f} MB")
        time_local_commands(site)
        with spawn_audit_server(site) as (server, pull_arguments, environment):
            first_pull_arguments = [*pull_arguments, "--into", f"{directory}/first.db"]
            time_command("first pull", *first_pull_arguments, environment=environment)
            time_command("next pull", *first_pull_arguments, environment=environment)
            time_command("next pull, --quick", *first_pull_arguments, "--quick", environment=environment)
            # The daemon and the audit server share one core. The `audit pull` process normally runs on
            # another host, so it is pinned to a different core.
            for pid in (0, server.pid):
                os.sched_setaffinity(pid, [DOOR_CORE])
            second_pull_arguments = [*pull_arguments, "--into", f"{directory}/second.db"]
            time_door_during_pull(site, server, second_pull_arguments, environment)
            print(f"server: at most {read_memory_mb(server, peak=True):.0f} MB")


if __name__ == "__main__":
    main()

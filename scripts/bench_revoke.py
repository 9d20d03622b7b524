"""Benchmark how soon a lockdown, suspension or erasure takes effect on a large site under lock contention."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from edge.operations.modes import set_lockdown
from edge.site import Site
from edge.store.roster.rules import read_rules
from tests.support.fault_injection import hold_read_lock, hold_write_lock
from tests.support.storage import enrol_people


def is_denied(site: Site, person_id: str) -> bool:
    """Return whether `person_id` is erased or suspended, or the door is in lockdown.

    The state is read through `effective_snapshot`, as in the daemon.
    """
    with site.roster.effective_snapshot(person_id):
        person, rules = site.roster.find_person(person_id), read_rules(site.roster)
    return not person or person.suspended or rules.lockdown


def time_until_denied(site: Site, person_id: str, *command: str) -> float:
    """Run `command`, and return the seconds from the start of its process until `person_id` is denied."""
    assert not is_denied(site, person_id)
    start_time = time.monotonic()
    with subprocess.Popen(build_command_line(site, *command), stdout=subprocess.PIPE, stderr=subprocess.PIPE):
        while not is_denied(site, person_id):
            assert time.monotonic() - start_time < 60, f"{command} did not take effect within 60 s"
            time.sleep(0.02)
        return time.monotonic() - start_time


def build_command_line(site: Site, *command: str) -> list[str]:
    return [sys.executable, "-m", "edge", "--data", str(site.path), *command]


def time_revocations(site: Site, person_ids: Iterator[str], repeat_count: int) -> None:
    """Print the latency of each kind of revocation over `repeat_count` repeats.

    Each repeat consumes three of `person_ids`.
    """
    durations: dict[str, list[float]] = {"lockdown": [], "suspend": [], "erase": []}
    cpu_seconds = {}
    for _ in range(repeat_count):
        person_id, erased_id = next(person_ids), next(person_ids)
        for operation, target_id, command in (
            ("erase", erased_id, ["people", "erase", erased_id, "--yes"]),
            ("suspend", person_id, ["people", "suspend", person_id]),
            ("lockdown", next(person_ids), ["lockdown", "on"]),
        ):
            start_cpu_seconds = sum(os.times()[2:4])
            durations[operation].append(time_until_denied(site, target_id, *command))
            cpu_seconds[operation] = sum(os.times()[2:4]) - start_cpu_seconds
        set_lockdown(site, "benchmark", False)
    for operation, samples in durations.items():
        print(
            f"  {operation}: median {statistics.median(samples):.2f} s, worst {max(samples):.2f} s", end="; "
        )
        print(f"the whole command takes {cpu_seconds[operation]:.2f} s of CPU")
    start_time = time.process_time()
    for _ in range(20):
        is_denied(site, person_id)
    print(
        f"  the door reads someone's rights in {(time.process_time() - start_time) * 50:.1f} ms of CPU",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="handgate-bench-") as directory,
        Site.create(Path(directory, "site"), simulated=True) as site,
    ):
        person_ids = iter(enrol_people(site, *(f"Crowd {number}" for number in range(options.people))))
        for label, contention in {
            "Nothing in the way": nullcontext(),
            "A reader of the roster": hold_read_lock(site.paths.roster),
            "The roster's write lock held": hold_write_lock(site.paths.roster),
        }.items():
            print(label)
            with contention:
                time_revocations(site, person_ids, options.repeats)
            site.roster.flush_changes()


if __name__ == "__main__":
    main()

"""Benchmark commands as whole processes, on a small site and a large one, with the daemon running."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from edge.site import Site
from edge.tools.process import spawn_daemon
from scripts.generate_people import add_synthetic_people
from tests.support.hands import write_images
from tests.support.storage import log_denials

SITE_SIZES = ((10, 100), (10_000, 100_000))  # (person count, event count)
RUN_COUNT = 3


def build_commands(directory: Path, run_index: int) -> dict[str, list[str]]:
    """Return the arguments by command name. The arguments vary with `run_index`, so no run is a no-op.

    The images that the commands read are written to `directory`.
    """
    person_name = f"Crowd {run_index + 1}"
    first_paths, second_paths = (
        [str(directory / name) for name in write_images(directory, run_index, pose)] for pose in range(2)
    )
    first_options = ["--blue", first_paths[0], "--white", first_paths[1]]
    second_options = ["--blue", second_paths[0], "--white", second_paths[1]]
    return {
        "--help": [],
        "status": [],
        "people list": [],
        "people show": [person_name],
        "people suspend": [person_name],
        "people resume": [person_name],
        "people export": [person_name],
        "schedule set": ["office", f"mon-fri 08:0{run_index}-18:00"],
        "group set": ["staff", "--schedule", "office"],
        "access": [person_name, "--group", "staff"],
        "explain": [person_name],
        "code set": [person_name],
        "card set": [person_name],
        "lockdown": ["on" if run_index % 2 else "off"],
        "audit list": ["--type", "denied"],
        "audit token create": [f"office-{run_index}"],
        "audit verify": [],
        "key rotate": [],
        "people erase": [person_name, "--yes"],
        "inspect": [first_paths[0]],
        "enroll": [f"Hand {run_index}", "--consent", "drawn", *first_options, *second_options],
        "verify": first_options,
    }


def time_command(site_path: Path, command: str, arguments: list[str], run_index: int) -> float:
    """Run `handgate` `command` with `arguments` on `site_path`, and return its duration in seconds.

    `run_index` varies the code or card on stdin. Exit if the command fails.
    """
    stdin = {"code set": f"83920{run_index}17", "card set": f"1:{run_index + 1000}"}.get(command, "")
    start_time = time.perf_counter()
    argv = [str(Path(sys.executable).with_name("handgate")), *command.split(), *arguments]
    result = subprocess.run(
        argv, input=stdin, capture_output=True, text=True, env=os.environ | {"HANDGATE_DATA": str(site_path)}
    )
    if result.returncode:
        sys.exit(f"{command}: {result.stderr}")
    return time.perf_counter() - start_time


def measure_commands(person_count: int, event_count: int) -> dict[str, float]:
    """Return each command's median seconds on a site of `person_count` people and `event_count` events."""
    durations: dict[str, list[float]] = {}
    with (
        tempfile.TemporaryDirectory() as directory,
        Site.create(Path(directory, "site"), simulated=True) as site,
    ):
        add_synthetic_people(site, person_count)
        log_denials(site.path, event_count)
        with spawn_daemon(site):
            for run_index in range(RUN_COUNT):
                for command, arguments in build_commands(Path(directory), run_index).items():
                    durations.setdefault(command, []).append(
                        time_command(site.path, command, arguments, run_index)
                    )
    return {command: median(samples) for command, samples in durations.items()}


if __name__ == "__main__":
    small_site_times, large_site_times = (measure_commands(*size) for size in SITE_SIZES)
    print(f"{'':20}" + "".join(f"{person_count:>8,} people" for person_count, _ in SITE_SIZES))
    for command in small_site_times:
        print(f"{command:20}{small_site_times[command]:13.2f} s{large_site_times[command]:13.2f} s")

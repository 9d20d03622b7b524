"""Benchmark the real daemon on the simulated box, whose camera has the latencies of a real camera."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from edge.site import Site
from edge.site.recogniser import Recogniser
from edge.tools.process import spawn_daemon
from edge.transport.control import client
from hw.box import Box
from hw.sim.boards import BOARDS
from models.capture import Capture
from scripts.generate_people import add_synthetic_people
from tests.support.daemon import (
    FAST_SETTINGS,
    DaemonHarness,
    enrol_drawn_hand,
    get_frames,
    read_memory_mb,
    run_daemon,
)
from tests.support.polling import wait_until

HAND_IDS = range(5)


def print_latencies(label: str, durations: list[float]) -> None:
    median, p95, maximum = np.percentile(np.array(durations) * 1000, [50, 95, 100])
    print(f"{label}: median {median:.1f} ms, p95 {p95:.1f} ms, worst {maximum:.1f} ms, of {len(durations)}")


@contextmanager
def record_relay_releases(site: Site) -> Iterator[tuple[DaemonHarness, list[float]]]:
    """Run the daemon in this process, and yield (harness, release times).

    The monotonic time of each relay release is appended to the yielded list.
    """
    with run_daemon(site, speed=1) as harness:
        relay, release_times = harness.components.box.relay, []
        original_release = relay.release

        def record_release() -> None:
            original_release()
            release_times.append(time.monotonic())

        relay.release = record_release
        yield harness, release_times


@contextmanager
def simulate_slow_cpu(box: Box, factor: int) -> Iterator[None]:
    """Simulate a CPU that is `factor` times as slow.

    Before each call to a device of `box` or a `Future`, the calling thread sleeps for `factor - 1` times the
    CPU time that the thread has used since the last such call.
    """
    thread_state = threading.local()

    def wrap_with_delay(function: Callable[..., object]) -> Callable[..., object]:
        def wrapper(*arguments: object, **keyword_arguments: object) -> object:
            if getattr(thread_state, "is_active", False):  # The simulator's own work is not slowed.
                return function(*arguments, **keyword_arguments)
            cpu_time = time.thread_time()
            time.sleep((factor - 1) * (cpu_time - getattr(thread_state, "last_cpu_time", cpu_time)))
            thread_state.is_active = True
            try:
                return function(*arguments, **keyword_arguments)
            finally:
                thread_state.is_active, thread_state.last_cpu_time = False, time.thread_time()

        return wrapper

    targets = [
        (box.camera._sensor, "read"),
        (box.camera._lights, "set"),
        (box.relay, "release"),
        (Future, "result"),
        (Future, "set_result"),
    ]
    with ExitStack() as patches:
        for target, name in targets if factor > 1 else []:
            patches.enter_context(patch.object(target, name, wrap_with_delay(getattr(target, name))))
        yield


def time_hand_to_relay(
    site: Site, presentation_count: int, board_name: str, slowdown_factor: int = 1
) -> None:
    """Print the latency from a hand coming to rest until the relay is released.

    The camera has the delays of `board_name`, and the CPU is simulated as `slowdown_factor` times as slow.
    Each of `presentation_count` hands is inserted after a random delay, so it arrives at a random phase of
    the idle polls.
    """
    site.change_settings({"box.simulated_board": board_name})
    durations = []
    with (
        record_relay_releases(site) as (harness, release_times),
        simulate_slow_cpu(harness.components.box, slowdown_factor),
    ):
        for iteration in range(presentation_count):
            hand_frames = get_frames(HAND_IDS[iteration % len(HAND_IDS)], 3 + iteration % 4, infrared=True)
            time.sleep(random.uniform(0.05, 0.25))
            release_times.clear()
            harness.sim.insert_hand(**hand_frames)
            wait_until(lambda: release_times)
            durations.append(release_times[0] - harness.sim._scene.motion_end_time)
            harness.sim.remove_hand()
            wait_until(lambda: not harness.components.capture_loop.is_hand_processed)
    slowdown_label = f"{board_name} with the computing {slowdown_factor} times as slow"
    print_latencies("still hand to relay" if slowdown_factor == 1 else slowdown_label, durations)


def time_exit_to_relay(site: Site, press_count: int) -> None:
    """Print the latency from an exit button press to the relay's release, while a thread runs the matcher.

    The button is pressed `press_count` times. The latency is measured from the scheduled time of the press,
    so it includes the pressing thread's wake-up and its wait for the GIL.
    """
    durations, stop_event = [], threading.Event()

    def run_matching_loop() -> None:
        with Site(site.path) as thread_site:
            recogniser = Recogniser(thread_site)
            while not stop_event.is_set():
                recogniser.recognise_capture(Capture(**get_frames(99)))

    with record_relay_releases(site) as (harness, release_times):
        (matcher_thread := threading.Thread(target=run_matching_loop)).start()
        for _ in range(press_count):
            press_time = time.monotonic() + random.uniform(0.06, 0.08)
            time.sleep(press_time - time.monotonic())
            release_times.clear()
            harness.sim.set_input("exit", True)
            durations.append(release_times[0] - press_time)
            harness.sim.set_input("exit", False)
        stop_event.set()
        matcher_thread.join()
    print_latencies("exit button to relay, matcher busy", durations)


def read_cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    """Return the user plus system CPU time of `process`."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_idle_cpu(site: Site, duration_seconds: float = 10) -> None:
    with spawn_daemon(site) as process:
        time.sleep(2)
        start_cpu_seconds = read_cpu_seconds(process)
        time.sleep(duration_seconds)
        print(f"idle: {(read_cpu_seconds(process) - start_cpu_seconds) / duration_seconds:.1%} of a core")


def measure_startup_and_memory(site: Site) -> None:
    """Print the time from process start to ready, and the peak RSS after start-up and five grants."""
    start_time = time.monotonic()
    with spawn_daemon(site, speed=10) as process:
        startup_text = f"{time.monotonic() - start_time:.2f} s ({read_cpu_seconds(process):.2f} s of CPU)"
        responses = [
            client.send_request(site, "sim_present", get_frames(hand_id, infrared=True), stay_seconds=1)
            for hand_id in HAND_IDS
        ]
        time.sleep(2)
        assert all(response["type"] == "granted" for response in responses), responses
        peak_mb = read_memory_mb(process, peak=True)
    print(f"{site.roster.count_people():,} people: ready in {startup_text}, at most {peak_mb:.0f} MB")


@contextmanager
def temporary_site(person_count: int) -> Iterator[Site]:
    with (
        tempfile.TemporaryDirectory(prefix="handgate-bench-") as directory,
        Site.create(Path(directory), simulated=True, settings=FAST_SETTINGS) as site,
    ):
        for hand_id in HAND_IDS:
            enrol_drawn_hand(site, hand_id, infrared=True)
        add_synthetic_people(site, person_count - len(HAND_IDS))
        yield site


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hands", type=int, default=60)
    parser.add_argument(
        "--board", choices=BOARDS, default="pi5", help="whose camera delays the first line has"
    )
    parser.add_argument("--presses", type=int, default=100)
    parser.add_argument(
        "--people", type=int, nargs=2, default=[1000, 10_000], help="two site sizes; latency uses the first"
    )
    options = parser.parse_args()
    random.seed(0)
    with temporary_site(options.people[0]) as site:
        time_hand_to_relay(site, options.hands, options.board)
        time_hand_to_relay(site, options.hands, "pi4", slowdown_factor=6)
        site.change_settings({"box.simulated_board": options.board})
        time_exit_to_relay(site, options.presses)
        measure_idle_cpu(site)
        measure_startup_and_memory(site)
    with temporary_site(options.people[1]) as site:
        measure_startup_and_memory(site)


if __name__ == "__main__":
    main()

"""Benchmark the daemon's start-up and memory on sites made by `bench_speed.py --keep`.

Usage: `python scripts/bench_size.py SITE...`

Each site becomes an enrolment station with a private Mosquitto broker, so that the replication index is
included. Times are measured from process start. Memory is the peak RSS after the start-up checks have ended.
"""

import sys
import tempfile
import time
from pathlib import Path

from edge.operations import doors
from edge.site import Site
from edge.tools.process import spawn_daemon
from edge.transport.control import client
from scripts.bench_door import HAND_IDS, read_cpu_seconds
from tests.support.daemon import get_frames, read_memory_mb
from tests.support.mosquitto import Broker

# The daemon's start-up checks have ended once its load falls below this fraction of one core.
IDLE_CPU_FRACTION = 0.15


def measure_startup_and_memory(site: Site) -> None:
    start_time = time.monotonic()
    with spawn_daemon(site) as process:
        startup_text = (
            f"ready in {time.monotonic() - start_time:.2f} s ({read_cpu_seconds(process):.2f} s of CPU)"
        )
        responses = [
            client.send_request(site, "sim_present", get_frames(hand_id), stay_seconds=1)
            for hand_id in HAND_IDS[:3]
        ]
        assert all(response["type"] == "granted" for response in responses), responses
        previous_cpu_seconds = 0.0
        while (total_cpu_seconds := read_cpu_seconds(process)) - previous_cpu_seconds > IDLE_CPU_FRACTION:
            previous_cpu_seconds = total_cpu_seconds
            time.sleep(1)
        checks_text = (
            f"checks ended by {time.monotonic() - start_time:.0f} s ({total_cpu_seconds:.1f} s of CPU)"
        )
        peak_mb = read_memory_mb(process, peak=True)
    print(
        f"{site.roster.count_hands():7,} hands: {startup_text}, {checks_text}, at most {peak_mb:.0f} MB",
        flush=True,
    )


def main(*paths: str) -> None:
    with tempfile.TemporaryDirectory() as directory, Broker(Path(directory) / "broker") as broker:
        for path in paths:
            with Site(Path(path)) as site:
                site.change_settings(broker.settings)
                doors.enable_station_role(site, "bench")
                measure_startup_and_memory(site)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 1 else sys.exit(__doc__)

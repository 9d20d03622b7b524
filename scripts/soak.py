"""Soak-test the real daemon with presentations, camera faults and SIGKILLs. Exits 1 if an invariant fails.

All kills happen in the first half of the run. The second half uses a single daemon process, so that a memory
leak can accumulate.
"""

import argparse
import random
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from edge.cli.output import track_progress
from edge.site import Site
from edge.store.log.verify import verify_log
from edge.tools.process import spawn_daemon
from edge.transport.control import client
from tests.support.daemon import enrol_drawn_hand, get_frames, read_memory_mb

SIMULATION_SPEED = 200
ENROLLED_HAND_IDS, IMPOSTOR_HAND_IDS, POSES = range(10), range(100, 105), range(3, 9)
SETTINGS = {"door.unlock_seconds": 0.05, "door.wait_seconds": 0}
FAULT_PROBABILITY = 0.02
FAULT_WEIGHTS = {"hang": 5, "freeze": 5, "unplug": 5, "ignores_lights": 5, "dead_blue": 5, "dead_white": 1}
TRANSIENT_FAULTS = ("hang", "freeze")
MAX_GROWTH_MB = 5

Fields = dict[str, Any]  # The fields of a reply on the control socket.


class SoakTest:
    """A soak test of one site.

    `counts` counts each action and outcome. `violations` counts the failures of each invariant.
    """

    def __init__(self, site: Site, seed: int) -> None:
        self.site, self.rng = site, random.Random(seed)
        self.counts: Counter[str] = Counter()
        self.violations: Counter[str] = Counter()
        # The expected (type, reason, person id) of each event that the daemon reported, by sequence number.
        self.acknowledged_events: dict[int, tuple[str, str, str | None]] = {}
        # For each kill that occurred while the relay was released, the log's last sequence number before that
        # presentation.
        self.release_kill_seqs: list[int] = []
        with Site(site.path) as enrolment_site:
            self.person_ids = {
                hand_id: enrol_drawn_hand(enrolment_site, hand_id) for hand_id in ENROLLED_HAND_IDS
            }

    def query_log(self, sql: str, *values: object) -> list[Any]:
        """Return the result of the one-column query `sql` on audit.db, with `values` bound to its parameters.

        The connection is read-only and temporary, so the daemon has to recover the write-ahead log at each
        restart.
        """
        with closing(sqlite3.connect(f"file:{self.site.paths.audit}?mode=ro", uri=True)) as db:
            return [value for (value,) in db.execute(sql, values)]

    def get_last_seq(self) -> int:
        return int(self.query_log("SELECT max(seq) FROM events")[0])

    def present_hand(
        self, hand_ids: Sequence[int] = (*ENROLLED_HAND_IDS, *IMPOSTOR_HAND_IDS), may_grant: bool = True
    ) -> None:
        """Present a hand chosen at random from `hand_ids`, and record the outcome.

        If `may_grant` is false, a grant counts as a violation.
        """
        hand_id = self.rng.choice(hand_ids)
        hand_frames = get_frames(hand_id, self.rng.choice(POSES))
        self.counts["presentations"] += 1
        outcome = client.send_request(self.site, "sim_present", hand_frames, stay_seconds=0)
        self.counts[f"{outcome['type']} {outcome['reason']}" if outcome else "unanswered"] += 1
        if outcome:
            owner_id = self.person_ids.get(hand_id, "impostor") if outcome["type"] == "granted" else None
            self.acknowledged_events[outcome["seq"]] = (outcome["type"], outcome["reason"], owner_id)
            self.violations["grants under a fault"] += bool(owner_id) and not may_grant

    def present_without_fault(self) -> None:
        """Present a hand. Check that exactly one decision is logged and each relay release has a grant."""
        releases_before, last_seq = client.get_status(self.site)["relay_releases"], self.get_last_seq()
        self.present_hand()
        release_count = client.get_status(self.site)["relay_releases"] - releases_before
        event_types = self.query_log("SELECT type FROM events WHERE seq > ?", last_seq)
        self.violations["releases without a row"] += release_count > event_types.count("granted")
        self.violations["hands without exactly one row"] += (
            event_types.count("granted") + event_types.count("denied") != 1
        )

    def present_under_fault(self) -> None:
        """Present a hand during a random camera fault, and check that the camera then recovers."""
        (fault,) = self.rng.choices(list(FAULT_WEIGHTS), list(FAULT_WEIGHTS.values()))
        self.counts["camera faults"] += 1
        client.send_request(self.site, "sim_fault", fault=fault, on=True)
        self.present_hand(may_grant=fault in TRANSIENT_FAULTS)
        client.send_request(self.site, "sim_fault", fault=fault, on=False)
        status = self.wait_for_status(lambda status: "camera" not in status["faults"])
        self.violations["cameras not recovered"] += "camera" in status["faults"]

    def wait_for_status(self, condition: Callable[[Fields], bool], timeout: float = 20) -> Fields:
        """Poll the daemon's status until it satisfies `condition` or `timeout` expires, and return it."""
        deadline = time.monotonic() + timeout
        with client.connect(self.site) as daemon:
            while True:
                status = dict(daemon.send_request("status").fields)
                if condition(status) or time.monotonic() >= deadline:
                    return status
                time.sleep(0.0005)

    def kill_daemon(self, process: subprocess.Popen[bytes]) -> None:
        """Kill `process` during a presentation.

        Successive calls alternate between killing after a random delay and killing when the relay is
        released.
        """
        self.wait_for_status(lambda status: status["relay"] == "locked")
        last_seq = self.get_last_seq()
        presenter_thread = threading.Thread(target=self.present_until_killed)
        presenter_thread.start()
        if self.counts["kills"] % 2:
            status = self.wait_for_status(
                lambda status: status["relay"] != "locked" or not presenter_thread.is_alive()
            )
            if status["relay"] != "locked":
                self.release_kill_seqs.append(last_seq)
        else:
            time.sleep(self.rng.uniform(0, 0.04))
        process.kill()
        process.wait()
        presenter_thread.join()
        self.counts["kills"] += 1

    def present_until_killed(self) -> None:
        with suppress(client.NoDaemonError):
            self.present_hand(ENROLLED_HAND_IDS)

    def run_step(self) -> None:
        (self.present_under_fault if self.rng.random() < FAULT_PROBABILITY else self.present_without_fault)()

    def run(self, presentation_count: int, kill_count: int) -> list[float]:
        """Run the test, and return the last daemon's anonymous RSS in MB, early and late in its lifetime.

        The test makes `presentation_count` presentations, and kills the daemon `kill_count` times. Each value
        is the lower quartile of a window of samples, because the heap spikes by about 20 MB and shrinks after
        a garbage collection.
        """
        for kill_index in track_progress(range(kill_count), "With kills"):
            with spawn_daemon(self.site, SIMULATION_SPEED) as process:
                self.violations["releases at a start"] += client.get_status(self.site)["relay_releases"]
                presentation_limit = (kill_index + 1) * presentation_count // 2 // kill_count - 1
                while self.counts["presentations"] < presentation_limit:
                    self.run_step()
                self.kill_daemon(process)
        with spawn_daemon(self.site, SIMULATION_SPEED) as process:
            memory_samples = []
            for _ in track_progress(range(presentation_count - self.counts["presentations"]), "One process"):
                self.run_step()
                memory_samples.append(read_memory_mb(process))
        decile_size = len(memory_samples) // 10
        return [
            sorted(window)[len(window) // 4]
            for window in (memory_samples[decile_size : 5 * decile_size], memory_samples[6 * decile_size :])
        ]

    def check_log(self) -> None:
        """Count violations in the final log, and raise if a database or the hash chain is corrupt."""
        events = {event.seq: event for event in self.site.audit.iter_events()}
        for seq, (event_type, reason, owner_id) in self.acknowledged_events.items():
            event = events.get(seq)
            is_lost = not event or (event.type, event.reason) != (event_type, reason)
            self.violations["acknowledged events lost"] += is_lost
            self.violations["wrong admissions"] += bool(event and owner_id and event.person != owner_id)
        for seq in self.release_kill_seqs:
            later_types = (event.type for event in self.site.audit.iter_events(after_seq=seq))
            types_before_restart = takewhile("started".__ne__, later_types)
            self.violations["releases without a row"] += "granted" not in types_before_restart
        self.counts["kills as the relay moved"] = len(self.release_kill_seqs)
        crash_count = sum(event.reason == "after_crash" for event in events.values())
        self.violations["kills not logged"] = abs(self.counts["kills"] - crash_count)
        self.site.check_integrity()
        verify_log(self.site.audit, self.site.audit.signing_context.signer.public_key)
        self.counts["events"] = len(events)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presentations", type=int, default=20_000)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options, start_time = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="handgate-soak-") as directory:
        Site.create(Path(directory), simulated=True, settings=SETTINGS).close()
        with Site(Path(directory)) as site:
            soak = SoakTest(site, options.seed)
            early_heap_mb, late_heap_mb = soak.run(options.presentations, options.kills)
            soak.check_log()
    soak.violations["memory growth"] = int(late_heap_mb - early_heap_mb > MAX_GROWTH_MB)
    for name, count in sorted(soak.counts.items()):
        print(f"{name:36}{count:8,}")
    print(f"Heap {early_heap_mb:.1f} MB, then {late_heap_mb:.1f} MB. Both databases are intact.")
    print(f"It took {time.monotonic() - start_time:.0f} s.")
    for name, count in sorted(soak.violations.items()):
        print(f"{name:36}{count:8,}{'  FAILED' if count else ''}")
    sys.exit(any(soak.violations.values()))


if __name__ == "__main__":
    main()

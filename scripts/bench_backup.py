"""Benchmark backup, restore and other commands on a large site. Exits 1 if the restore changes a decision."""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from edge.site import Site
from edge.site.recogniser import Recogniser
from edge.tools.process import spawn_daemon
from models.capture import Capture
from models.decision import Decision
from scripts.generate_people import add_synthetic_people
from tests.support.daemon import enrol_drawn_hand, get_frames

ENROLLED_HAND_IDS, IMPOSTOR_HAND_IDS, POSES = range(20), range(100, 120), (3, 4, 5)

# Each command runs under this small parent process, because a child inherits its parent's peak RSS at fork.
MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.monotonic()
subprocess.run([sys.executable, "-m", "edge", *sys.argv[1:]], check=True, capture_output=True)
elapsed_seconds = time.monotonic() - start_time
peak_kb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(f"{elapsed_seconds:.2f} s, {peak_kb * 1024 / 1e6:.0f} MB")
"""


def time_command(site_path: Path, *command: str | Path) -> None:
    """Run `handgate` on `site_path` with the arguments `command`, and print its duration and peak memory."""
    print(f"{' '.join(argument for argument in command if isinstance(argument, str))}: ", end="", flush=True)
    subprocess.run([sys.executable, "-c", MEASUREMENT_SCRIPT, "--data", site_path, *command], check=True)


def collect_decisions(site_path: Path) -> list[Decision]:
    """Return the decision of the site at `site_path` for each pose of each enrolled and impostor hand.

    `score` is set to None in every decision that is not a match.
    """
    with Site(site_path) as site:
        recogniser = Recogniser(site)
        hand_ids = (*ENROLLED_HAND_IDS, *IMPOSTOR_HAND_IDS)
        decisions = [
            recogniser.recognise_capture(Capture(**get_frames(hand_id, pose)))
            for hand_id in hand_ids
            for pose in POSES
        ]
    # An impostor's score is the best score on the shortlist. Ties for the shortlist are broken by the hands'
    # storage order, so that score may differ after a restore.
    return [decision if decision.hand_id else replace(decision, score=None) for decision in decisions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=10_000)
    person_count = parser.parse_args().people
    os.environ["HANDGATE_PASSPHRASE"] = "only for this benchmark"
    with tempfile.TemporaryDirectory(prefix="handgate-bench-") as directory:
        source_path, restored_path, backup_path = (
            Path(directory, name) for name in ("old", "new", "site.backup")
        )
        with Site.create(source_path, simulated=True) as site:
            for hand_id in ENROLLED_HAND_IDS:
                enrol_drawn_hand(site, hand_id)
            add_synthetic_people(site, person_count - len(ENROLLED_HAND_IDS))
            with spawn_daemon(site):
                time_command(source_path, "backup", backup_path)
        print(f"{person_count:,} people: the backup is {backup_path.stat().st_size / 1e6:.0f} MB")
        time_command(restored_path, "restore", backup_path)
        time_command(restored_path, "key", "rotate")
        before, after = collect_decisions(source_path), collect_decisions(restored_path)
        identical_count = sum(expected == actual for expected, actual in zip(before, after, strict=True))
        match_count = sum(decision.hand_id is not None for decision in before)
        print(
            f"{identical_count} of {len(before)} decisions are identical; "
            f"{match_count} are matches, with the same score"
        )
        for command in (["list", "--json"], ["list"], ["suspend", "Hand 1"], ["erase", "Hand 1", "--yes"]):
            time_command(restored_path, "people", *command)
        time_command(restored_path, "audit", "verify")
    sys.exit(identical_count != len(before))


if __name__ == "__main__":
    main()

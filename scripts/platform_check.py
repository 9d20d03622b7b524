"""Run the recognition tests on other platforms, and compare their decisions with this interpreter's.

    scripts/platform_envs DIRECTORY
    .venv/bin/python scripts/platform_check.py DIRECTORY [bookworm] [trixie] [arm64]

Each platform enrols and verifies the same image files through the command line. Exits 1 on any difference.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import cv2

from hw.sim.hands import draw_hand

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
ENROLLED_HAND_IDS, IMPOSTOR_HAND_IDS = range(10), range(10, 20)
VERSION_SCRIPT = (
    "import platform, numpy, cv2, numba; print(platform.machine(), 'Python', platform.python_version(),"
    "'numpy', numpy.__version__, 'OpenCV', cv2.__version__, 'numba', numba.__version__)"
)


def write_dataset(directory: Path) -> None:
    """Write synthetic hand images to `directory`, and list them in enrol.csv and verify.csv.

    Each enrolled hand has three enrolment poses. The probes are new poses, blurred images, grey prints and
    impostors.
    """

    def write_sample(hand_id: int, pose: int, degradation: str = "") -> str:
        hand = draw_hand(hand_id, pose, left=hand_id % 2 == 1)
        blue = {
            "": hand.blue,
            "blurred": cv2.GaussianBlur(hand.blue, (0, 0), 4),
            "print": cv2.convertScaleAbs(hand.white, alpha=0.85),
        }[degradation]
        stem = f"{hand_id}-{pose}"
        cv2.imwrite(str(directory / f"{stem}-blue.png"), blue)
        cv2.imwrite(str(directory / f"{stem}-white.png"), hand.white)
        return f"Hand {hand_id},{stem}-blue.png,{stem}-white.png"

    enrolment_rows = [write_sample(hand_id, pose) for hand_id in ENROLLED_HAND_IDS for pose in range(3)]
    probe_rows = [
        write_sample(hand_id, pose)
        for hand_id in (*ENROLLED_HAND_IDS, *IMPOSTOR_HAND_IDS)
        for pose in range(3, 7)
    ]
    probe_rows += [
        write_sample(hand_id, *variant)
        for hand_id in ENROLLED_HAND_IDS
        for variant in ((7, "blurred"), (8, "print"))
    ]
    for name, rows in (("enrol", enrolment_rows), ("verify", probe_rows)):
        (directory / f"{name}.csv").write_text("\n".join(["name,blue,white", *rows]))


class Platform:
    """A Python interpreter that runs the checkout, with its own numba cache directory."""

    def __init__(self, python_path: Path, cache_directory: Path) -> None:
        self._python_path = python_path
        self._environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}

    def run_python(self, *arguments: object) -> str:
        command = [str(self._python_path), *map(str, arguments)]
        return subprocess.check_output(command, cwd=REPOSITORY_ROOT, env=self._environment, text=True)

    def collect_decisions(self, dataset_directory: Path, site_path: Path) -> list[dict[str, object]]:
        """Create a site at `site_path`, enrol `dataset_directory`, and return the JSON rows of `verify`."""
        base_arguments = ("-m", "edge", "--data", site_path)
        self.run_python(*base_arguments, "init", "--sim")
        self.run_python(
            *base_arguments, "enroll", "--csv", dataset_directory / "enrol.csv", "--consent", "drawn"
        )
        lines = self.run_python(
            *base_arguments, "verify", "--csv", dataset_directory / "verify.csv", "--json"
        ).splitlines()
        return [json.loads(line) for line in lines]

    def run_tests(self) -> bool:
        """Run tests/models, and return whether all tests passed."""
        pytest_arguments = ["-q", "-p", "no:cacheprovider", "--timeout=0", "tests/models"]
        command = [str(self._python_path), "-m", "pytest", *pytest_arguments]
        result = subprocess.run(command, cwd=REPOSITORY_ROOT, env=self._environment, check=False)
        return result.returncode == 0


def compare_decisions(expected: list[dict[str, object]], actual: list[dict[str, object]]) -> bool:
    """Print how `actual` differs from `expected`; return whether every match, reason and spectrum agrees."""
    pairs = list(zip(expected, actual, strict=True))
    mismatches = [
        (a, b) for a, b in pairs if any(a[key] != b[key] for key in ("match", "reason", "spectrum"))
    ]
    scores = [(a["score"], b["score"]) for a, b in pairs]
    max_difference = max(abs(a - b) for a, b in scores if isinstance(a, float) and isinstance(b, float))
    print(
        f"{len(pairs) - len(mismatches)} of {len(pairs)} decisions agree; "
        f"scores differ by at most {max_difference:.3f}"
    )
    for a, b in mismatches:
        print(f"  expected {a}\n  actual   {b}")
    return not mismatches


def main(directory: Path, platform_names: list[str]) -> bool:
    results = []
    with tempfile.TemporaryDirectory() as temporary_path:
        work_directory = Path(temporary_path)
        write_dataset(work_directory)
        reference = Platform(Path(sys.executable), work_directory / "kernels")
        expected = reference.collect_decisions(work_directory, work_directory / "here")
        print(
            "reference:",
            reference.run_python("-c", VERSION_SCRIPT),
            dict(Counter(row["reason"] for row in expected)),
        )
        for name in platform_names:
            platform = Platform(directory / name / "bin/python", work_directory / f"{name}-kernels")
            print(f"\n{name}:", platform.run_python("-c", VERSION_SCRIPT), end="", flush=True)
            results.append(
                compare_decisions(expected, platform.collect_decisions(work_directory, work_directory / name))
            )
            sys.stdout.flush()
            results.append(platform.run_tests())
    return all(results)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(0 if main(Path(sys.argv[1]).resolve(), sys.argv[2:] or ["bookworm", "trixie", "arm64"]) else 1)

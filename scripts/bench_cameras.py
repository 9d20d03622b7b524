"""Measure false rejections and false admissions on real hands: `python scripts/bench_cameras.py DIR...`.

Each DIR holds one dataset, with the file names that docs/performance.md gives. The first images of each hand
are enrolled at a new site with `handgate enroll`, and the rest are passed to `handgate verify`.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge.formats.images import read_capture
from edge.site import Site
from edge.site.recogniser import Recogniser
from models.evaluation.metrics import ErrorRate
from models.evaluation.tail import compute_impostor_tail
from models.matching.score import compute_block_sums, compute_scores
from models.probe import build_probe
from models.reasons import CaptureRejectedError
from models.rpnn import FloatArray
from scripts.casia import find_hand_images

HANDGATE_PATH = Path(sys.executable).with_name("handgate")
MISLABELLED_IMAGES = {"0270_m_r_11"}  # In CASIA-PalmprintV1, this is an image of person 0271.
MIN_IMAGES_PER_HAND = 3  # Two images for enrolment and one probe.

FramePaths = tuple[Path | None, Path]  # (blue, white)
HandImages = Mapping[str, Sequence[FramePaths]]  # By hand name.
NamedCapture = tuple[str, FramePaths]


def iter_protocols(directory: Path) -> Iterator[tuple[str, HandImages, int]]:
    """Yield (label, images by hand, enrolment image count) for each way to use the dataset in `directory`."""
    if any(directory.rglob("*_460_*")):
        yield "two lights", find_hand_images(directory), 3
        return
    hands: dict[str, list[Path]] = {}
    for path in sorted(directory.rglob("*_[lr]_*.[jJ][pP][gG]")):
        if path.stem not in MISLABELLED_IMAGES:
            hands.setdefault(path.stem.rpartition("_")[0], []).append(path)
    if not (hands := {name: paths for name, paths in hands.items() if len(paths) >= MIN_IMAGES_PER_HAND}):
        raise SystemExit(f"{directory} holds no hands with files named like 0002_m_l_01.jpg or 002_r_01.jpg")
    is_casia = next(iter(hands)).count("_") == 2
    white_only_images = {name: [(None, path) for path in paths] for name, paths in hands.items()}
    yield "white", white_only_images, 4 if is_casia else 3
    if not is_casia:  # The blue channel of a colour image serves as the blue frame.
        yield "two lights", {name: [(path, path) for path in paths] for name, paths in hands.items()}, 3


def run_handgate(
    executable: Path, site_path: Path, *arguments: str | Path, rows: Sequence[NamedCapture] = ()
) -> list[dict[str, Any]]:
    """Run `executable` with `arguments` on `site_path`, and exit if the command fails.

    If `rows` is not empty, pass the rows as a `--csv` file and return the parsed JSON output. Otherwise
    return an empty list.
    """
    if rows:
        with (csv_path := site_path.with_name("rows.csv")).open("w", newline="") as file:
            csv.writer(file).writerows([("name", "blue", "white"), *((name, *pair) for name, pair in rows)])
        arguments = (*arguments, "--json", "--csv", csv_path)
    result = subprocess.run([executable, "--data", site_path, *arguments], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(result.stderr)
    return [json.loads(line) for line in result.stdout.splitlines()] if rows else []


def verify_probes(
    executable: Path, site_path: Path, probes: Sequence[NamedCapture], enrolled_names: set[str]
) -> NDArray[np.bool_]:
    """Print the false rejection rate, and return whether each of `probes` was identified correctly.

    `executable` verifies `probes` against `site_path`. A rejected probe that is not in `enrolled_names` is
    counted as "not_enrolled".
    """
    rejection_rate, is_correct = ErrorRate(0, 0), []
    reasons: Counter[str] = Counter()
    hand_indices = {name: index for index, (name, _) in enumerate(probes)}
    results = run_handgate(executable, site_path, "verify", rows=probes)
    for (name, _), result in zip(probes, results, strict=True):
        is_correct.append(result["match"] == name)
        rejection_rate += ErrorRate.from_trial(not is_correct[-1], hand_indices[name])
        if not is_correct[-1]:
            rejection_reason = result["reason"] if name in enrolled_names else "not_enrolled"
            reasons["misnamed" if result["match"] else rejection_reason] += 1
    print(
        f"  turned away {format_rate(rejection_rate)}, misnamed {reasons['misnamed']}  {dict(reasons)}",
        flush=True,
    )
    return np.array(is_correct)


def measure_impostors(site_path: Path, probes: Sequence[NamedCapture]) -> None:
    """Print the false admission rate and the upper tail of the impostor scores for the site at `site_path`.

    Each of `probes` acts as an impostor: its owner's templates are removed from the gallery while the probe
    is matched.
    """
    admission_rate = ErrorRate(0, 0)
    scores: dict[int, list[FloatArray]] = {}  # By the number of lights used.
    hand_indices = {name: index for index, (name, _) in enumerate(probes)}
    with Site(site_path) as site:
        recogniser = Recogniser(site)
        gallery = recogniser.gallery
        owners = {hand: recogniser.get_owner_name(hand) for hand in gallery}
        for name, pair in probes:
            own_templates = {hand: gallery[hand] for hand in owners if owners[hand] == name}
            for hand in own_templates:
                gallery.remove(hand)
            capture = read_capture(*pair)
            admission_rate += ErrorRate.from_trial(
                recogniser.recognise_capture(capture).hand_id is not None, hand_indices[name]
            )
            with suppress(CaptureRejectedError):
                probe = build_probe(capture)
                sums = [
                    compute_block_sums(probe, light, [gallery[hand] for hand in gallery])
                    for light in probe.lights
                ]
                for light_count in range(1, len(sums) + 1):
                    scores.setdefault(light_count, []).append(compute_scores(sums[:light_count]))
            for hand, template in own_templates.items():
                gallery.add(hand, template)
    print(f"  strangers admitted {format_rate(admission_rate)}")
    for light_count, rows in scores.items():
        impostor_scores = np.concatenate(rows)
        impostor_scores = impostor_scores[np.isfinite(impostor_scores)]
        tail = [
            f"{point.score:.2f}: {point.observed} of {point.allowed:.0f}"
            for point in compute_impostor_tail(impostor_scores)[:5]
        ]
        print(
            f"  {len(impostor_scores)} scores by {light_count} light: "
            f"deviation {impostor_scores.std():.2f}, top {impostor_scores.max():.2f}"
        )
        print(f"    at or above each score, seen of allowed: {', '.join(tail)}", flush=True)


def format_rate(rate: ErrorRate) -> str:
    upper_bound = rate.confidence_interval[1]
    return f"{rate.count} of {rate.total} = {rate.percent:.2f}% (95% bound by hands {upper_bound:.1f}%)"


def measure_dataset(hands: HandImages, enrolment_count: int, baseline_executable: Path | None) -> None:
    """Enrol up to `enrolment_count` images of each of `hands`, verify the rest, and print the error rates.

    At least one image of each hand is reserved as a probe. If `baseline_executable` is given, that earlier
    release performs the enrolment, and its decisions are compared with the current version's.
    """
    split_indices = {name: min(enrolment_count, len(pairs) - 1) for name, pairs in hands.items()}
    placements = [(name, pair) for name, pairs in hands.items() for pair in pairs[: split_indices[name]]]
    probes = [(name, pair) for name, pairs in hands.items() for pair in pairs[split_indices[name] :]]
    with tempfile.TemporaryDirectory() as directory:
        site_path, executable = Path(directory) / "site", baseline_executable or HANDGATE_PATH
        run_handgate(executable, site_path, "init", "--sim")
        enrolment_rows = run_handgate(
            executable, site_path, "enroll", "--consent", "benchmark", "--skip-refused", rows=placements
        )
        enrolled_names = {row["name"] for row in enrolment_rows}
        print(f"  not enrolled {len(hands) - len(enrolled_names)} of {len(hands)} hands")
        is_correct = verify_probes(executable, site_path, probes, enrolled_names)
        if baseline_executable:
            print("  the same site, opened by this version:")
            is_correct_now = verify_probes(HANDGATE_PATH, site_path, probes, enrolled_names)
            print(
                f"  newly turned away {(is_correct & ~is_correct_now).sum()}, "
                f"newly admitted {(is_correct_now & ~is_correct).sum()}"
            )
        else:
            measure_impostors(site_path, probes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIR")
    parser.add_argument("--earlier", type=Path, help="enrol with this earlier handgate command, and compare")
    arguments = parser.parse_args()
    for directory in arguments.directories:
        for label, hands, enrolment_count in iter_protocols(directory.resolve()):
            print(f"{directory.name}, {label}", flush=True)
            measure_dataset(hands, enrolment_count, arguments.earlier)


if __name__ == "__main__":
    main()

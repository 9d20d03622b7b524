"""Benchmark a whole decision against MediaPipe Hands: `python scripts/bench_speed.py DIR OTHERS`.

DIR holds the CASIA-MS hands that are enrolled and presented. OTHERS holds the hands of different people,
which serve as impostors and as donors for the synthetic templates that fill the site. handgate and MediaPipe
alternate on one core, and both read JPEG files. handgate reads the blue, white and infrared frames and a
rendered side frame, and MediaPipe reads the white frame. MediaPipe is installed into a separate virtual
environment under ~/.cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
from llvmlite.binding import get_host_cpu_name

from edge.formats import images
from edge.site import Site
from edge.site.recogniser import Recogniser
from hw.sim.side_lighting import render_rounded_side_frame
from models import probe, recognition
from models.decision import Decision
from models.matching.gallery import Gallery
from models.matching.template import get_template_format
from models.recognition import warm_up_kernels
from scripts.bench_door import HAND_IDS
from scripts.casia import ImagePair, build_gallery, find_band_image, find_hand_images, iter_probe_pairs
from scripts.generate_people import add_synthetic_people
from tests.support.daemon import FAST_SETTINGS, enrol_drawn_hand

# This MediaPipe release bundles its models, and has wheels for these versions of Python.
MEDIAPIPE_REQUIREMENT, MEDIAPIPE_PYTHON_VERSIONS = "mediapipe==0.10.21", ">=3.9,<3.13"
# The (module, function name) to time for each stage. Time outside these functions is reported as "search".
STAGES = {
    "read": (images, "read_frames"),
    "segment": (probe, "segment_hand"),
    "quality": (probe, "extract_palm_roi"),
    "liveness": (probe, "measure_skin"),
    "shape": (probe, "_measure_shape_with_fallback"),
    "code": (probe, "encode_hand"),
    "veins": (recognition, "check_veins"),
}
INFRARED_NM = 850

Clock = Callable[[], float]  # A function of the `time` module.
CapturePaths = tuple[Path, Path, None, Path, Path]  # The arguments of `read_capture`, with no dark frame.


def start_mediapipe(clock: Clock) -> subprocess.Popen[str]:
    """Start mediapipe_timer.py in MediaPipe's virtual environment, which is created on first use.

    The subprocess measures time with the function that has the same name as `clock`.
    """
    venv_directory = Path.home() / ".cache" / "handgate-mediapipe"
    if not (venv_directory / "ready").exists():
        uv_command = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run(
            [*uv_command, "venv", "--clear", "--seed", "--python", MEDIAPIPE_PYTHON_VERSIONS, venv_directory],
            check=True,
        )
        subprocess.run([venv_directory / "bin/pip", "install", "--quiet", MEDIAPIPE_REQUIREMENT], check=True)
        (venv_directory / "ready").touch()
    timer_path, pipe = Path(__file__).with_name("mediapipe_timer.py"), subprocess.PIPE
    return subprocess.Popen(
        [venv_directory / "bin/python", timer_path, clock.__name__],
        stdin=pipe,
        stdout=pipe,
        stderr=subprocess.DEVNULL,
        text=True,
        bufsize=1,
    )


def add_side_frames(pairs: Iterable[ImagePair], directory: Path) -> Iterator[CapturePaths]:
    """Yield each of `pairs` with its infrared frame, and a side frame that is rendered into `directory`."""
    for blue, white in pairs:
        if not (side := directory / f"{white.stem}-side.jpg").exists():
            cv2.imwrite(
                str(side),
                render_rounded_side_frame(images.read_image(white, "white")),
                [cv2.IMWRITE_JPEG_QUALITY, 75],
            )
        yield blue, white, None, side, find_band_image((blue, white), INFRARED_NM)


def time_decision(
    paths: CapturePaths, recogniser: Recogniser, clock: Clock
) -> tuple[tuple[float, float], Decision]:
    """Time `recogniser` on the capture in `paths`, using `clock`.

    Return ((seconds including file reads, seconds excluding them), decision).
    """
    start_time = clock()
    capture = images.read_capture(*paths)
    read_end_time = clock()
    decision = recogniser.recognise_capture(capture)
    return (clock() - start_time, clock() - read_end_time), decision


def compare_with_mediapipe(
    label: str,
    captures: list[CapturePaths],
    recogniser: Recogniser,
    mediapipe: subprocess.Popen[str],
    clock: Clock,
) -> None:
    """Time `mediapipe` and `recogniser` alternately on `captures`, and print the medians and their ratio.

    `clock` times `recogniser`, and `label` identifies the output line.
    """
    assert mediapipe.stdin and mediapipe.stdout
    handgate_times, mediapipe_times, match_count, search_count = [], [], 0, 0
    for paths in captures:
        print(paths[1], file=mediapipe.stdin)
        *duration_fields, hand_count = mediapipe.stdout.readline().split()
        if int(hand_count):  # If MediaPipe detects no hand, it skips its landmark model.
            mediapipe_times.append(list(map(float, duration_fields)))
        durations, decision = time_decision(paths, recogniser, clock)
        handgate_times.append(durations)
        match_count += decision.hand_id is not None
        search_count += decision.was_compared and decision.shape_check and decision.vein_check
    (median, compute_median), (p99, _) = np.percentile(handgate_times, (50, 99), axis=0) * 1000
    mediapipe_median, mediapipe_compute_median = np.median(mediapipe_times, axis=0) * 1000
    print(
        f"{len(recogniser.gallery):7,} {label:9} median {median:5.1f} ms, 99th {p99:5.1f} ms; "
        f"MediaPipe {mediapipe_median:.1f} ms; ratio {median / mediapipe_median:.2f}; "
        f"{match_count} of {len(handgate_times)} matched, {search_count} searched; "
        f"{compute_median / mediapipe_compute_median:.2f} if neither reads files",
        flush=True,
    )


def measure_stages(captures: list[CapturePaths], recogniser: Recogniser, clock: Clock) -> None:
    """Print the median duration of each of `STAGES`, and of the search, over `captures`.

    `recogniser` makes the decisions, and `clock` times them.
    """
    stage_seconds: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(captures)))

    def wrap_with_timer(stage: str, function: Callable[..., object]) -> Callable[..., object]:
        def wrapper(*arguments: object) -> object:
            start_time = clock()
            try:
                return function(*arguments)
            finally:
                stage_seconds[stage][index] += clock() - start_time

        return wrapper

    with ExitStack() as patches:
        for stage, (module, name) in STAGES.items():
            patches.enter_context(patch.object(module, name, wrap_with_timer(stage, getattr(module, name))))
        for index, paths in enumerate(captures):
            total_seconds = time_decision(paths, recogniser, clock)[0][0]
            stage_seconds["search"][index] = total_seconds - sum(
                stage_seconds[stage][index] for stage in STAGES
            )
    medians = (f"{stage} {np.median(durations) * 1000:.2f} ms" for stage, durations in stage_seconds.items())
    print(" " * 8 + ", ".join(medians))


def create_site(path: Path, hand_count: int, gallery: Gallery, donors: Gallery) -> None:
    """Create a site at `path` of `hand_count` people with one hand each.

    The hands are `gallery`, padded with synthetic templates that are generated from `donors`.
    """
    staging_directory = Path(tempfile.mkdtemp(dir=path.parent))
    with Site.create(staging_directory, simulated=True, settings=FAST_SETTINGS) as site:
        with site.roster.change("test") as change:
            for name in gallery:
                change.add_hand(
                    change.add_person(name, "benchmark"),
                    template := gallery[name],
                    get_template_format(template),
                )
        for hand_id in HAND_IDS:  # bench_size.py presents these hands.
            enrol_drawn_hand(site, hand_id)
        add_synthetic_people(site, hand_count - site.roster.count_hands(), donors.get_templates(donors))
        Recogniser(site)  # Fills the sketch cache.
    staging_directory.rename(path)


def pin_to_one_core() -> None:
    affinity = {max(os.sched_getaffinity(0))}
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), affinity)
    cv2.setNumThreads(1)


def describe_cpu() -> str:
    lines = subprocess.run(["lscpu"], capture_output=True, text=True, check=True).stdout.splitlines()
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("Model name")), "")
    return f"{name}, kernels compiled for {os.environ.get('NUMBA_CPU_NAME') or get_host_cpu_name()}"


def run_benchmark(options: argparse.Namespace, directory: Path) -> None:
    hands = find_hand_images(options.enrolled_directory)
    other_hands = find_hand_images(options.impostor_directory)
    # Half of `other_hands` are donors for the synthetic templates. The rest are impostors, so no impostor
    # shares a region with a template.
    names, donor_count = sorted(other_hands), len(other_hands) // 2
    get_galleries = cache(
        lambda: (
            build_gallery(hands, wavelength_nm=INFRARED_NM),
            build_gallery({name: other_hands[name] for name in names[:donor_count]}),
        )
    )
    pairs = {
        "enrolled": [pair for _, pair in iter_probe_pairs(hands)],
        "strangers": [pair for name in names[donor_count:] for pair in other_hands[name][3:]],
    }
    captures = {
        label: list(add_side_frames(image_pairs[:: options.every], directory))
        for label, image_pairs in pairs.items()
    }
    for size in options.sizes:
        if not (directory / str(size)).exists():
            create_site(directory / str(size), size, *get_galleries())
    pin_to_one_core()
    warm_up_kernels()
    print(describe_cpu())
    with start_mediapipe(options.clock) as mediapipe:
        for size in options.sizes:
            with Site(directory / str(size)) as site:
                recogniser = Recogniser(site)
                for label, capture_paths in captures.items():
                    compare_with_mediapipe(label, capture_paths, recogniser, mediapipe, options.clock)
                    measure_stages(capture_paths[:50], recogniser, options.clock)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("enrolled_directory", type=Path, metavar="DIR")
    parser.add_argument("impostor_directory", type=Path, metavar="OTHERS")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000, 20_000, 100_000])
    parser.add_argument("--keep", type=Path, help="create the sites in this directory, or reuse those there")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="present only every Nth capture")
    parser.add_argument(
        "--cpu-time",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="measure CPU time instead of wall-clock time, for a busy machine",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="handgate-bench-") as temporary_directory:
        (directory := options.keep or Path(temporary_directory)).mkdir(parents=True, exist_ok=True)
        run_benchmark(options, directory)


if __name__ == "__main__":
    main()

"""Count the matches that an exhaustive search finds but the shortlist search misses.

Usage: `python scripts/bench_shortlist.py DIR...`

Each DIR holds one dataset, as for bench_cameras.py. CASIA-MS is also degraded, as in bench_robustness.py. The
hands are split into two halves. The gallery of each half is padded with templates that are synthesised from
the opposite half.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from edge.formats.images import read_capture
from models.capture import Capture
from models.enrolment import build_enrolment_probe, group_probes_into_hands
from models.matching.gallery import Gallery, TemplatesById
from models.matching.sketch import build_sketch
from models.probe import Probe, build_probe
from models.reasons import CaptureRejectedError
from models.recognition import match_probe, search_shortlists
from models.threshold import ThresholdPolicy
from scripts.bench_cameras import FramePaths, HandImages, iter_protocols
from scripts.bench_robustness import CAMERA_DEGRADATIONS, PROBE_DEGRADATIONS
from scripts.generate_people import TemplateGenerator
from tests.support import degradations

GalleriesByHand = dict[str, tuple[TemplatesById, list[Gallery]]]


def build_padded_gallery(real_templates: TemplatesById, donors: TemplatesById, size: int) -> Gallery:
    """Return a gallery of `size` hands: `real_templates`, and templates synthesised from `donors`."""
    generator = TemplateGenerator(donors, size - len(real_templates))
    gallery = Gallery(
        lambda template_ids: {
            template_id: generator.build_template(int(template_id)) for template_id in template_ids
        }
    )
    for template_id in range(size - len(real_templates)):
        gallery.add_sketch(str(template_id), build_sketch(generator.build_template(template_id)))
    for name, template in real_templates.items():
        gallery.add(name, template)
    return gallery


def build_galleries(templates: TemplatesById, sizes: Sequence[int]) -> GalleriesByHand:
    """Split `templates` into two halves, and build a padded gallery of each of `sizes` for each half.

    Return a mapping from each hand's name to (the templates of its half, the galleries of its half).
    """
    hands = list(templates.items())
    halves = [dict(hands[: len(hands) // 2]), dict(hands[len(hands) // 2 :])]
    gallery_sets = [
        [build_padded_gallery(real_templates, donors, size) for size in sizes]
        for real_templates, donors in (halves, halves[::-1])
    ]
    return {
        name: (half, galleries) for half, galleries in zip(halves, gallery_sets, strict=True) for name in half
    }


def measure_losses(label: str, galleries: GalleriesByHand, probes: Iterable[tuple[str, Probe]]) -> None:
    """Print the matches that the shortlist misses at each gallery size, and the real impostors shortlisted.

    `probes` are (hand name, probe) pairs, `galleries` is keyed by hand name, and `label` starts the output
    line. An exhaustive search is not run: it would find a hand if and only if the hand's own template meets
    the threshold for the gallery's size.

    The impostor count validates the synthetic templates. They are no easier to reject than real impostors if
    real impostors make up no larger a fraction of the shortlists than of the gallery.
    """
    match_counts: Counter[int] = Counter()
    loss_counts: Counter[int] = Counter()
    impostor_count, expected_count = 0, 0.0
    for name, probe in probes:
        half, sized_galleries = galleries[name]
        for gallery in sized_galleries:
            threshold = ThresholdPolicy().compute_threshold(len(gallery), probe.close_up_capture is not None)
            if search_shortlists(probe, [{name: half[name]}], threshold).hand_id:
                match_counts[len(gallery)] += 1
                loss_counts[len(gallery)] += match_probe(probe, gallery, ThresholdPolicy()).hand_id != name
        # A person's other hand does not count as an impostor.
        own_hands = {hand for hand in half if hand[:-1] == name[:-1]}
        shortlists = sized_galleries[0].iter_shortlists(probe)
        candidates = {hand for shortlist in shortlists for hand in shortlist} - own_hands
        impostor_count += len(candidates & half.keys())
        expected_count += (
            len(candidates) * (len(half) - len(own_hands)) / (len(sized_galleries[0]) - len(own_hands))
        )
    summary = ", ".join(
        f"{loss_counts[size]} of {match_counts[size]} among {size:,}" for size in sorted(match_counts)
    )
    print(
        f"{label:26}lost {summary}; "
        f"real strangers shortlisted {impostor_count}, their share {expected_count:.0f}",
        flush=True,
    )


def iter_probes(
    extract_probe: Callable[[Capture], Probe],
    pairs: Iterable[FramePaths],
    degrade: Callable[[Capture], Capture],
) -> Iterator[Probe]:
    """Yield `extract_probe` of each of `pairs` after `degrade`, skipping the captures that are rejected."""
    for pair in pairs:
        with suppress(CaptureRejectedError):
            yield extract_probe(degrade(read_capture(*pair)))


def measure_dataset(
    label: str,
    hands: HandImages,
    enrolment_count: int,
    sizes: Sequence[int],
    scenarios: Sequence[str] = ("unaltered",),
    degrade_enrolment: bool = False,
) -> None:
    """Enrol `hands`, and print the matches that the shortlist misses in each of `scenarios`.

    Up to `enrolment_count` images of each hand are enrolled, in galleries of each of `sizes`. `label`
    replaces the scenario name "unaltered" in the output. If `degrade_enrolment` is true, the first scenario
    also degrades the enrolment images.
    """

    def build_degradation(scenario: str) -> Callable[[Capture], Capture]:
        if scenario == "unaltered":
            return lambda capture: capture
        return partial(getattr(degradations, f"simulate_{scenario}"), rng=np.random.default_rng(0))

    split_indices = {name: min(enrolment_count, len(pairs) - 1) for name, pairs in hands.items()}
    degrade = build_degradation(scenarios[0] if degrade_enrolment else "unaltered")
    templates = {
        name: hand.template
        for name, pairs in hands.items()
        for hand in group_probes_into_hands(
            list(iter_probes(build_enrolment_probe, pairs[: split_indices[name]], degrade))
        )
    }
    galleries = build_galleries(templates, sizes)
    for scenario in scenarios:
        degrade = build_degradation(scenario)
        probes = (
            (name, probe)
            for name in templates
            for probe in iter_probes(build_probe, hands[name][split_indices[name] :], degrade)
        )
        measure_losses(label if scenario == "unaltered" else scenario, galleries, probes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIR")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000, 20_000, 100_000])
    options = parser.parse_args()
    for directory in options.directories:
        should_degrade = any(directory.rglob("*_460_*"))
        for label, hands, enrolment_count in iter_protocols(directory):
            run_scenarios = partial(
                measure_dataset, f"{directory.name}, {label}", hands, enrolment_count, options.sizes
            )
            run_scenarios(["unaltered", *(PROBE_DEGRADATIONS if should_degrade else ())])
            for camera in CAMERA_DEGRADATIONS if should_degrade else ():
                run_scenarios([camera], degrade_enrolment=True)


if __name__ == "__main__":
    main()

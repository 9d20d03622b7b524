"""Add synthetic people to a site quickly, for benchmarks: `python scripts/generate_people.py DIR COUNT`.

Each synthetic template combines regions of existing templates, called donors. About half of the regions come
from one main donor, and the rest from other donors of the same side (left or right).

Such composites would be easier to reject than real impostors. To compensate, every second template has three
identical samples, so that a chance similarity counts three times. The remaining templates have three
different samples, as real hands do. bench_shortlist.py compares synthetic templates with real impostors.
"""

import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from edge.site import Site
from hw.sim.hands import draw_hand
from models.capture import Capture
from models.matching.template import (
    MAX_SAMPLES,
    SAMPLE_DTYPE,
    TEMPLATE_FORMAT,
    Template,
    build_sample,
    pack_template,
    unpack_template,
)
from models.probe import build_probe

FIRST_DONOR_ID = 900_000  # No test or benchmark draws a hand with an id in this range.
PEOPLE_PER_TRANSACTION = 20_000
REGION_COUNT = 12  # The four quarters of the palm, and the two halves of each of four fingers.
# The probability that a region comes from the main donor. The regions of a real hand are correlated.
MAIN_DONOR_PROBABILITY = 0.5
# The length of each field of a sample, as a multiple of the length that one finger occupies. In each field,
# the palm precedes the four fingers.
FIELD_SIZES = {"fine": 8, "coarse": 6, "present": 8}


def generate_donors(count: int = 40) -> dict[str, bytes]:
    """Return one-sample packed templates of `count` synthetic hands, keyed by a name ending in l or r."""
    hands = {
        f"{index}{'lr'[index % 2]}": draw_hand(FIRST_DONOR_ID + index, 0, left=index % 2 == 0)
        for index in range(count)
    }
    return {
        name: pack_template([build_sample(build_probe(Capture(hand.blue, hand.white)))])
        for name, hand in hands.items()
    }


def split_into_regions(donor: Template) -> np.ndarray:
    """Return `REGION_COUNT` rows of bytes, each a packed copy of `donor` that is zero outside one region.

    If `donor` has fewer than `MAX_SAMPLES` samples, its samples are repeated.
    """
    regions = np.zeros((REGION_COUNT, MAX_SAMPLES), SAMPLE_DTYPE)
    for field in ("fine", "coarse", "present"):
        values = donor[field].take(range(MAX_SAMPLES), axis=0, mode="wrap")
        palm_size = values.shape[-1] * (FIELD_SIZES[field] - 4) // FIELD_SIZES[field]
        octants = [np.arange(size) * 8 // size for size in (palm_size, values.shape[-1] - palm_size)]
        region_indices = np.concatenate([octants[0] // 4 * 2 + octants[0] % 2, 4 + octants[1]])
        for region in range(REGION_COUNT):
            regions[field][region] = np.where(region_indices == region, values, 0)
    return regions.view(np.uint8)


class TemplateGenerator:
    """A deterministic sequence of `template_count` synthetic templates, each built on demand.

    `donors` maps names to packed templates. Each name ends in l or r, for a left or right hand.
    """

    def __init__(self, donors: Mapping[str, bytes], template_count: int) -> None:
        names = sorted(donors, key=lambda name: name[-1])
        self._region_templates = np.array(
            [
                split_into_regions(unpack_template(donors[name])[:sample_count])
                for sample_count in (1, MAX_SAMPLES)
                for name in names
            ]
        )
        rng, left_count = np.random.default_rng(0), sum(name[-1] == "l" for name in names)
        is_left = rng.integers(len(names), size=(template_count, 1)) < left_count
        # Column 0 is the main donor. The other columns are the alternative donor of each region.
        candidate_indices = rng.integers(
            np.where(is_left, 0, left_count),
            np.where(is_left, left_count, len(names)),
            (template_count, 1 + REGION_COUNT),
        )
        uses_main_donor = rng.random((template_count, REGION_COUNT)) < MAIN_DONOR_PROBABILITY
        self._donor_indices = np.where(uses_main_donor, candidate_indices[:, :1], candidate_indices[:, 1:])
        self._donor_indices[1::2] += len(names)  # Odd-indexed templates use all of the donors' samples.

    def build_template(self, index: int) -> bytes:
        regions = self._region_templates[self._donor_indices[index], range(REGION_COUNT)]
        return bytes(np.bitwise_or.reduce(regions).tobytes())


def add_synthetic_people(site: Site, person_count: int, donors: Mapping[str, bytes] | None = None) -> None:
    """Add `person_count` people named "Crowd 1" onwards, each with one synthetic template.

    The templates are generated from `donors`, which defaults to `generate_donors()`.
    """
    generator = TemplateGenerator(donors or generate_donors(), person_count)
    for batch_start in range(0, person_count, PEOPLE_PER_TRANSACTION):
        with site.roster.change("test") as change:
            for index in range(batch_start, min(person_count, batch_start + PEOPLE_PER_TRANSACTION)):
                person_id = change.add_person(f"Crowd {index + 1}", "made up for a benchmark")
                change.add_hand(person_id, generator.build_template(index), TEMPLATE_FORMAT, label="right")


if __name__ == "__main__":
    with Site(Path(sys.argv[1])) as target_site:
        add_synthetic_people(target_site, int(sys.argv[2]))

"""Calibration of the match threshold on a site's own templates, using different people as impostor pairs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from models.matching.gallery import Gallery
from models.matching.score import score_templates
from models.matching.template import StoredProbe, unpack_template
from models.rpnn import FloatArray
from models.threshold import compute_score_at_fmr

MAX_PROBES, MAX_IMPOSTORS_PER_PROBE = 300, 200  # limits on the run time
MIN_COMPARISONS = 90  # the number of ordered pairs among ten people
TAIL_RATES = (1e-1, 1e-2, 1e-3, 1e-4)


@dataclass(frozen=True)
class Calibration:
    impostor_scores: FloatArray
    margin: float  # non-negative offset to add to the threshold

    def iter_tail_counts(self) -> Iterator[tuple[float, float, int]]:
        """Yield (score, expected count, observed count) for each false match rate in `TAIL_RATES`.

        Both counts are of impostor comparisons that reach the score. The expected count is the prediction of
        the impostor score model in `models.threshold`.
        """
        for rate in TAIL_RATES:
            yield (
                compute_score_at_fmr(rate),
                rate * len(self.impostor_scores),
                int((self.impostor_scores >= compute_score_at_fmr(rate)).sum()),
            )


def select_probe_ids(gallery: Gallery) -> list[str]:
    return sorted(gallery)[:MAX_PROBES]  # hand ids are random, so a sorted prefix is a random sample


def compute_impostor_scores(
    gallery: Gallery, person_id_by_hand: Mapping[str, str], probe_ids: Iterable[str]
) -> FloatArray:
    """Return the finite scores of each hand in `probe_ids` against a random sample of other people's hands.

    `person_id_by_hand` gives the owner of each hand in `gallery`. The probe is the first sample of the hand's
    template. Templates that cannot be read are skipped.
    """
    rng = np.random.default_rng(0)
    hand_ids = list(gallery)
    score_batches = [np.empty(0)]
    for probe_id in probe_ids:
        sampled_indices = rng.choice(
            len(hand_ids), min(len(hand_ids), MAX_IMPOSTORS_PER_PROBE), replace=False
        )
        impostor_ids = [
            hand_ids[i]
            for i in sampled_indices
            if person_id_by_hand[hand_ids[i]] != person_id_by_hand[probe_id]
        ]
        templates = gallery.get_templates([probe_id, *impostor_ids])
        if (probe_template := templates.pop(probe_id, None)) and templates:
            score_batches.append(
                score_templates(StoredProbe(unpack_template(probe_template)[0]), list(templates.values()))
            )
    scores = np.concatenate(score_batches)
    return scores[np.isfinite(scores)]


def calibrate_threshold(impostor_scores: FloatArray, threshold: float) -> Calibration:
    """Return a `Calibration` with the margin to add to `threshold`, given a site's `impostor_scores`.

    The margin compensates for impostor scores that are higher than `models.threshold` predicts. It is the
    larger of two corrections, and at least 0. The first correction is for a shifted or wider distribution,
    and the second is for a heavy upper tail.
    """
    distribution_margin = impostor_scores.mean() + impostor_scores.std() * threshold - threshold
    # Under the score model, the maximum impostor score exceeds this quantile on 1 site in 20.
    tail_margin = impostor_scores.max() - compute_score_at_fmr(0.05 / len(impostor_scores))
    return Calibration(impostor_scores, round(max(0.0, float(distribution_margin), float(tail_margin)), 2))

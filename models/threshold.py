"""Conversion of a false admission rate to a score threshold."""

from dataclasses import dataclass
from statistics import NormalDist

from models.capture import LIGHTS

# Impostor scores are positively skewed, more so with few blocks. This value covers the minimum block count on
# `tune`. The skew is not set lower, because COEP's false match rate reaches a third of the predicted rate.
IMPOSTOR_SKEW = 0.25


def compute_score_at_fmr(false_match_rate: float) -> float:
    """Return the score that an impostor comparison exceeds with probability `false_match_rate`.

    The quantile is the Cornish-Fisher expansion of a standard normal distribution with `IMPOSTOR_SKEW`.
    """
    z_score = -NormalDist().inv_cdf(false_match_rate)
    return z_score + IMPOSTOR_SKEW / 6 * (z_score**2 - 1)


@dataclass(frozen=True)
class ThresholdPolicy:
    """The allowed probability of admitting an impostor presentation, and the site's calibration margin."""

    false_admission_rate: float = 1e-4
    margin: float = 0.0

    def compute_threshold(self, hand_count: int, attempt: int = 0) -> float:
        """Return the score needed to match among `hand_count` hands at the zero-based `attempt`.

        Each hand, light and attempt is a separate chance of a false match, so `false_admission_rate` is
        divided among those chances. Attempt n is allocated 1 / 2 ** (n + 1) of `false_admission_rate`, which
        bounds the sum over all attempts.
        """
        comparison_count = max(hand_count, 1) * len(LIGHTS) * 2 ** (attempt + 1)
        return compute_score_at_fmr(self.false_admission_rate / comparison_count) + self.margin

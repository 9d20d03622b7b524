"""Error rates. A higher score is a better match, and a score equal to the threshold is accepted."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

ScoreArray = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class ErrorRate:
    """`count` errors in `total` trials.

    `hand_labels` identifies the hands that produced the trials. If `hand_labels` is empty, the trials are
    treated as independent.
    """

    count: int
    total: int
    hand_labels: frozenset[int] = field(default=frozenset(), compare=False)

    @classmethod
    def from_trial(cls, is_error: bool, hand_label: int) -> "ErrorRate":
        return cls(int(is_error), 1, frozenset([hand_label]))

    def __add__(self, other: "ErrorRate") -> "ErrorRate":
        hand_labels = (
            self.hand_labels
            if other.hand_labels <= self.hand_labels
            else self.hand_labels | other.hand_labels
        )
        return ErrorRate(self.count + other.count, self.total + other.total, hand_labels)

    @property
    def percent(self) -> float | None:
        return 100 * self.count / self.total if self.total else None

    @property
    def confidence_interval(self) -> tuple[float, float]:
        """Return the exact two-sided 95% confidence interval (Clopper-Pearson), in percent.

        The trials of one hand are correlated, so the effective sample size is the number of hands.
        """
        trial_count = len(self.hand_labels) or self.total
        non_event_count, event_count = (
            -(-count * trial_count // max(self.total, 1)) for count in (self.total - self.count, self.count)
        )
        lower_bound = 100 - 100 * _compute_upper_bound(non_event_count, trial_count)
        return lower_bound, 100 * _compute_upper_bound(event_count, trial_count)


def _compute_upper_bound(count: int, total: int) -> float:
    """Return the Clopper-Pearson upper bound on a rate, given `count` events in `total` trials.

    At this rate, the probability of at most `count` events is 0.025.
    """
    if count == total:
        return 1.0
    event_counts = np.arange(count + 1)
    log_binomials = np.append(0, np.cumsum(np.log((total - event_counts[:-1]) / event_counts[1:])))
    low, high = count / total, 1.0
    for _ in range(40):
        rate = (low + high) / 2
        probability = np.exp(
            log_binomials + event_counts * np.log(rate) + (total - event_counts) * np.log1p(-rate)
        ).sum()
        low, high = (rate, high) if probability > 0.025 else (low, rate)
    return high


class ScoreDistributions:
    """Genuine and impostor scores, with the false match and false non-match rates at each threshold.

    As the threshold rises, `fmr` falls from 1 to 0 and `fnmr` rises from 0 to 1. `genuine_scores` and
    `impostor_scores` must not be empty.
    """

    def __init__(self, genuine_scores: ScoreArray, impostor_scores: ScoreArray) -> None:
        self.genuine_scores, self.impostor_scores = np.sort(genuine_scores), np.sort(impostor_scores)
        # The curve has vertices only at each genuine score and immediately above it.
        breakpoints = np.unique(genuine_scores)
        thresholds = np.concatenate(
            [[-np.inf], np.stack([breakpoints, np.nextafter(breakpoints, np.inf)], 1).ravel()]
        )
        self.fnmr = np.append(np.searchsorted(self.genuine_scores, thresholds) / len(genuine_scores), 1)
        self.fmr = np.append(1 - np.searchsorted(self.impostor_scores, thresholds) / len(impostor_scores), 0)

    @classmethod
    def from_score_matrix(cls, scores: ScoreArray, genuine_mask: Mask) -> "ScoreDistributions | None":
        """Return the distributions of the finite `scores`, split into genuine and impostor by `genuine_mask`.

        Returns None if there are no genuine scores or no impostor scores.
        """
        finite_mask = np.isfinite(scores)
        genuine_scores = scores[finite_mask & genuine_mask]
        impostor_scores = scores[finite_mask & ~genuine_mask]
        return cls(genuine_scores, impostor_scores) if genuine_scores.size and impostor_scores.size else None

    @property
    def eer(self) -> float:
        """Return the equal error rate, from 0 to 1, by linear interpolation of the error curve."""
        return float(np.interp(0, self.fnmr - self.fmr, self.fnmr))

    def compute_fnmr_at_fmr(self, fmr: float) -> float:
        """Return the lowest false non-match rate of any threshold whose false match rate is at most `fmr`."""
        return float(self.fnmr[self.fmr <= fmr * (1 + 1e-9)].min())

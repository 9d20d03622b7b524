"""Comparison of the door's impostor score model with the observed tail of the impostor scores."""

from typing import NamedTuple

from models.evaluation.metrics import ScoreArray
from models.threshold import compute_score_at_fmr

INVERSE_RATES = [10**power for power in range(1, 9)]


class TailPoint(NamedTuple):
    """The predicted and observed numbers of impostor comparisons that reach `score`.

    The impostor score model predicts that at most 1 in `one_in` comparisons reaches `score`. `allowed` is the
    count at that rate, and `observed` is the actual count.
    """

    one_in: int
    score: float
    allowed: float
    observed: int

    @property
    def is_extrapolated(self) -> bool:
        """Return whether there are too few comparisons to confirm the rate at 95% (the rule of three)."""
        return self.allowed < 3


def compute_impostor_tail(impostor_scores: ScoreArray) -> list[TailPoint]:
    thresholds = {inverse_rate: compute_score_at_fmr(1 / inverse_rate) for inverse_rate in INVERSE_RATES}
    return [
        TailPoint(
            inverse_rate,
            threshold,
            len(impostor_scores) / inverse_rate,
            int((impostor_scores >= threshold).sum()),
        )
        for inverse_rate, threshold in thresholds.items()
    ]

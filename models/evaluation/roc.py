"""The class-averaged ROC of the thesis's appendix A.

The method raises each probe's top score and lowers its other scores before computing the curve. The curve
therefore depends on the classifier's decision, and is optimistic. Use the curve only for comparison with the
thesis, never to derive error rates.
"""

import numpy as np

from models.evaluation.metrics import Mask
from models.rpnn import FloatArray

REMAP_FACTOR = 1000.0  # Fac1 of equation A.4, to which the thesis gives no value
FALSE_ACCEPT_RATES = np.linspace(0, 1, 501)


def compute_class_averaged_roc(scores: FloatArray, genuine_mask: Mask) -> FloatArray | None:
    """Return the true positive rate at each of `FALSE_ACCEPT_RATES`, averaged over classes.

    `scores` is the log of the summation layer, with shape (probes, classes). `genuine_mask` marks each
    probe's class. The result is None if no class has both genuine and impostor probes.
    """
    finite_mask = np.isfinite(scores)
    scores = np.where(finite_mask, scores, -np.inf)
    top_score_mask = finite_mask & (scores == scores.max(axis=1, keepdims=True))
    remapped_scores = scores + np.log(REMAP_FACTOR) * np.where(top_score_mask, 1, -1)
    curves = []
    for class_scores, target_mask in zip(remapped_scores.T, genuine_mask.T, strict=True):
        if target_mask.any() and not target_mask.all():
            false_accept_rates = (class_scores[~target_mask] >= class_scores[target_mask, None]).mean(axis=1)
            curves.append((false_accept_rates[:, None] <= FALSE_ACCEPT_RATES).mean(axis=0))
    return np.mean(curves, axis=0) if curves else None

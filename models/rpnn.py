"""The Re-enforced Probabilistic Neural Network (RPNN), independent of the distance metric.

All layers work in the log domain, because the paper's equation 7 underflows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.capture import Light
from models.jit import kernel

FloatArray = NDArray[np.float64]


@dataclass(frozen=True)
class RpnnResult:
    best_index: int
    scores: FloatArray  # shape (classes,); higher is more similar
    light: Light  # the last light that was compared
    is_accepted: bool


def apply_pattern_layer(distances: FloatArray, sigma: float) -> FloatArray:
    """Return the log of the Gaussian activation (equation 7) for each element of `distances`.

    `distances` has shape (classes, samples, parts) and holds squared Euclidean distances, which for bit
    vectors equal Hamming distances. NaN marks a part that a sample lacks. `sigma` is the Gaussian's standard
    deviation.
    """
    return distances / (-2 * sigma**2)


def apply_summation_layer(patterns: FloatArray) -> FloatArray:
    """Return the log of the mean activation over each class's samples (equation 8), as (classes, parts).

    NaN samples in `patterns` are ignored. The result is NaN where no sample has the part.
    """
    return _compute_log_mean_exp(np.ascontiguousarray(patterns, np.float64))


@kernel
def _compute_log_mean_exp(patterns: FloatArray) -> FloatArray:
    class_count, sample_count, part_count = patterns.shape
    means = np.empty((class_count, part_count))
    for class_index, part in np.ndindex(class_count, part_count):
        max_value, total, count = -np.inf, 0.0, 0
        for sample in range(sample_count):
            if patterns[class_index, sample, part] > max_value:
                max_value = patterns[class_index, sample, part]
        for sample in range(sample_count):
            if not np.isnan(patterns[class_index, sample, part]):
                total, count = total + np.exp(patterns[class_index, sample, part] - max_value), count + 1
        means[class_index, part] = max_value + np.log(total / count)
    return means


def apply_decision_layer(scores: FloatArray) -> int:
    """Return the class index of the highest of `scores` (equation 9)."""
    return int(scores.argmax())


def run_rpnn(
    lights: Sequence[Light],
    compute_distances: Callable[[Light], FloatArray],
    sigma: float,
    combine_layers: Callable[[Sequence[FloatArray]], FloatArray],
    meets_threshold: Callable[[int, FloatArray], bool],
    is_below_cutoff: Callable[[Sequence[FloatArray]], bool] = lambda _: False,
) -> RpnnResult:
    """Run the network on one more of `lights` at a time, until the best class is accepted.

    With one light, the network is a plain PNN. `compute_distances` returns a light's distances, which are
    passed to `apply_pattern_layer` with `sigma`. `combine_layers` maps the summation layers of the lights so
    far to one score per class. `meets_threshold` takes the best index and those scores. `is_below_cutoff`
    takes the layers, and ends the search if true.
    """
    layer_sums = []
    for light in lights:
        layer_sums.append(apply_summation_layer(apply_pattern_layer(compute_distances(light), sigma)))
        scores = combine_layers(layer_sums)
        best_index = apply_decision_layer(scores)
        result = RpnnResult(best_index, scores, light, bool(meets_threshold(best_index, scores)))
        if result.is_accepted or is_below_cutoff(layer_sums):
            break
    return result

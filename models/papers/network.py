"""The PNN on COV features, with feature-level (FLFPNN) or contribution-level (FCFNN) fusion of fingers.

The network uses the layers of `models.rpnn`. Inputs have shape (presentations, fingers, block rows, block
columns).
"""

import numpy as np

from models.descriptors.base import Float32Array
from models.evaluation.metrics import Mask
from models.evaluation.trials import Indices
from models.rpnn import FloatArray, apply_pattern_layer, apply_summation_layer

# Candidates for 2 * sigma ** 2, as multiples of the median squared nearest-neighbour distance in training.
SPREADS = 0.02 * 2.0 ** np.arange(7)
MAX_VALIDATION_SAMPLES = 600


class PnnClassifier:
    """A PNN whose weights are the training `inputs`, with sigma chosen by leave-one-out validation.

    `validation_loss` is (error count, sum of the log rank of the genuine class) at that sigma.
    """

    def __init__(self, inputs: Float32Array, labels: Indices, class_count: int, by_finger: bool) -> None:
        self._weights, self.labels = inputs, labels
        self._by_finger = by_finger
        self._weights_by_finger = _flatten_by_finger(inputs)
        self._squared_norms = np.square(self._weights_by_finger).sum(axis=2)[:, None]
        self._finger_mask = inputs.any(axis=(2, 3))
        self._sample_indices_by_class = np.full((class_count, np.bincount(labels).max()), -1)
        for label in np.unique(labels):
            sample_indices = np.flatnonzero(labels == label)
            self._sample_indices_by_class[label, : len(sample_indices)] = sample_indices
        self.spread, self.sigma, self.validation_loss = self._select_sigma()

    def compute_distances(self, features: Float32Array) -> FloatArray:
        """Return the squared distances from `features` to the training samples.

        The result has shape (classes, samples, parts).
        """
        return np.asarray(self._group_by_class(self._compute_weight_distances(features[None]))[0])

    def fill_missing(self, features: Float32Array, missing_mask: Mask) -> Float32Array:
        """Return `features` with the values in `missing_mask` copied from the nearest training sample.

        The distance to each training sample uses only the values outside `missing_mask` (thesis 6.10).
        """
        masked_features = np.where(missing_mask, 0, features)
        total_distances = self._compute_squared_distances(masked_features[None])[0].sum(axis=1)
        nearest_index = np.argmin(
            total_distances - np.square(self._weights[:, missing_mask], dtype=np.float64).sum(axis=1)
        )
        return np.where(missing_mask, self._weights[nearest_index], features)

    def _compute_scores(self, distances: FloatArray, sigma: float) -> FloatArray:
        """Return the log of each class's summed activation (thesis 6.4, or 6.7 and 6.8).

        `distances` are squared, and `sigma` is the standard deviation of the Gaussian activation.
        """
        flat_distances = distances.reshape(-1, *distances.shape[-2:])
        return add_contributions(apply_summation_layer(apply_pattern_layer(flat_distances, sigma))).reshape(
            distances.shape[:-2]
        )

    def _compute_weight_distances(self, inputs: Float32Array) -> FloatArray:
        """Return the squared distances from `inputs` to the training samples, as (inputs, samples, parts).

        A part is one finger if `by_finger` is true, and otherwise all the fingers together. A finger that is
        absent from a training sample is excluded, because its zeros would exactly match any input that also
        lacks the finger.
        """
        squared_distances = np.where(self._finger_mask, self._compute_squared_distances(inputs), np.nan)
        if self._by_finger:
            return squared_distances
        with np.errstate(invalid="ignore"):
            total_distances = np.nansum(squared_distances, axis=2) / self._finger_mask.mean(axis=1)
            return np.asarray(total_distances)[..., None]

    def _compute_squared_distances(self, inputs: Float32Array) -> FloatArray:
        """Return the squared Euclidean distances of `inputs`, with shape (inputs, weights, fingers)."""
        x = _flatten_by_finger(inputs)
        squared_distances = (
            (x * x).sum(axis=2)[:, :, None]
            + self._squared_norms
            - 2 * x @ self._weights_by_finger.swapaxes(1, 2)
        )
        return np.asarray(np.maximum(squared_distances, 0).transpose(1, 2, 0))

    def _group_by_class(self, distances: FloatArray) -> FloatArray:
        return np.where(
            self._sample_indices_by_class[..., None] >= 0, distances[:, self._sample_indices_by_class], np.nan
        )

    def _select_sigma(self) -> tuple[float, float, tuple[int, float]]:
        """Return the (spread, sigma, loss) of the best of `SPREADS`. A tie takes the median candidate."""
        held_out_indices = np.arange(0, len(self.labels), -(-len(self.labels) // MAX_VALIDATION_SAMPLES))
        distances = self._compute_weight_distances(self._weights[held_out_indices])
        distances[np.arange(len(held_out_indices)), held_out_indices] = np.nan
        median_distance = float(np.median(np.nan_to_num(np.fmin.reduce(distances, axis=1)))) or 1.0
        class_distances = self._group_by_class(distances)
        sigmas = np.sqrt(SPREADS * median_distance / 2).tolist()
        losses = [
            _compute_validation_loss(
                self._compute_scores(class_distances, sigma), self.labels[held_out_indices]
            )
            for sigma in sigmas
        ]
        tied_indices = [index for index, loss in enumerate(losses) if loss == min(losses)]
        best_index = tied_indices[len(tied_indices) // 2]
        return float(SPREADS[best_index]), sigmas[best_index], losses[best_index]


def _flatten_by_finger(inputs: Float32Array) -> FloatArray:
    return np.ascontiguousarray(inputs.reshape(*inputs.shape[:2], -1).swapaxes(0, 1), np.float64)


def _compute_validation_loss(scores: FloatArray, labels: Indices) -> tuple[int, float]:
    genuine_scores = scores[np.arange(len(labels)), labels]
    ranks = (scores >= genuine_scores[:, None]).sum(axis=1)[np.isfinite(genuine_scores)]
    return int((ranks > 1).sum()), float(np.log(ranks).sum())


def add_contributions(layer_sums: FloatArray) -> FloatArray:
    """Sum `layer_sums` over the fingers in the log domain (thesis 6.8): (classes, fingers) to (classes,).

    A class without samples gets -inf.
    """
    return np.asarray(np.logaddexp.reduce(np.nan_to_num(layer_sums, nan=-np.inf), axis=1))

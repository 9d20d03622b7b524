"""The published baseline methods, as `EnrolledMethod` implementations for the evaluation protocols."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from models.capture import Light
from models.descriptors.base import Descriptor, Float32Array
from models.evaluation.trials import EvaluationError, Indices, Prediction, Split, Trial
from models.papers.features import CaptureRois, FingerRois, RoiOptions, build_missing_mask, compute_features
from models.papers.method import Method
from models.papers.network import PnnClassifier, add_contributions
from models.reasons import Reason
from models.rpnn import FloatArray, run_rpnn
from models.segmentation.hand import FINGER_NAMES


class TrainedModel(NamedTuple):
    descriptor: Descriptor
    network: PnnClassifier


class FeatureCache:
    """The finger ROIs of every presentation, with caches of the features and models that methods share."""

    def __init__(self, rois_by_presentation: Sequence[CaptureRois]) -> None:
        self._rois_by_presentation = rois_by_presentation
        self._features: dict[object, Float32Array] = {}
        self._models: dict[object, TrainedModel] = {}

    def get_regions(self, method: Method, light: Light, presentation_index: int) -> FingerRois | Reason:
        """Return the finger ROIs for `method` of the presentation `presentation_index` under `light`.

        Returns the rejection reason instead if the frame was rejected.
        """
        return self._rois_by_presentation[presentation_index].get(
            (light, RoiOptions.from_options(method.options)), Reason.NO_HAND
        )

    def get_features(
        self, method: Method, light: Light, descriptor: Descriptor, presentation_index: int
    ) -> Float32Array:
        options = method.options
        key = (light, RoiOptions.from_options(options), descriptor, options.block, presentation_index)
        if key not in self._features:
            regions = self.get_regions(method, light, presentation_index)
            assert not isinstance(regions, Reason)
            self._features[key] = compute_features(regions, descriptor, options.block)
        return self._features[key][[FINGER_NAMES.index(finger) for finger in options.used_fingers]]

    def _select_training_indices(self, method: Method, light: Light, split: Split) -> list[int]:
        """Return the training indices of `split` that are usable for `method` under `light`.

        Samples that have every finger are preferred. A sample that lacks a finger tends to match impostor
        probes for which that finger matches their own template poorly. An incomplete sample is therefore used
        only if its hand has no complete sample.
        """
        is_complete = {}
        for index in split.training_indices.tolist():
            if not isinstance(regions := self.get_regions(method, light, index), Reason):
                is_complete[index] = regions.keys() >= set(method.options.used_fingers)
        complete_labels = {split.labels[index] for index in is_complete if is_complete[index]}
        return [
            index for index in is_complete if is_complete[index] or split.labels[index] not in complete_labels
        ]

    def fit_model(self, method: Method, light: Light, split: Split) -> TrainedModel:
        """Train a network on `split` for each of the candidate descriptors of `method` under `light`.

        Returns the model with the lowest validation loss. Results are cached. Raises `EvaluationError` if
        fewer than two hands have usable training samples.
        """
        options, by_finger = method.options, method.network == "fcfnn"
        training_indices = self._select_training_indices(method, light, split)
        if len(set(split.labels[training_indices])) < 2:
            raise EvaluationError(f"{method.name} found fewer than two hands to train on under {light} light")

        def fit_candidate(descriptor: Descriptor) -> TrainedModel:
            inputs = np.stack(
                [self.get_features(method, light, descriptor, index) for index in training_indices]
            )
            network = PnnClassifier(inputs, split.labels[training_indices], split.hand_count, by_finger)
            return TrainedModel(descriptor, network)

        candidates = method.candidates[light]
        key = (
            light,
            RoiOptions.from_options(options),
            candidates,
            options.block,
            options.used_fingers,
            by_finger,
            tuple(training_indices),
        )
        if key not in self._models:
            self._models[key] = min(
                map(fit_candidate, candidates), key=lambda model: model.network.validation_loss
            )
        return self._models[key]


class BaselineMethod:
    """A published baseline method, trained on `split`. A gallery is an array of hand labels.

    The published methods define no threshold. In the open-set protocol, the threshold is an upper quantile of
    the training samples' impostor scores. The fraction of scores above that quantile is
    `false_admission_rate` / (gallery size * number of lights).
    """

    def __init__(
        self, feature_cache: FeatureCache, method: Method, false_admission_rate: float, split: Split
    ) -> None:
        self._feature_cache, self._method, self._split = feature_cache, method, split
        self._false_admission_rate = false_admission_rate
        self._models = {light: feature_cache.fit_model(method, light, split) for light in method.candidates}
        self.enrolled_labels = sorted(
            {int(hand_label) for _, network in self._models.values() for hand_label in network.labels}
        )
        tuned_parameters = {f"sigma_{light}": model.network.sigma for light, model in self._models.items()}
        for light, model in self._models.items():
            if len(method.candidates[light]) > 1:
                tuned_parameters[f"v1_{light}"] = vars(model.descriptor)["v1"]
        self.tuned_parameters: Mapping[str, float] = tuned_parameters

    def build_gallery(self, hand_labels: Sequence[int]) -> Indices:
        return np.array(hand_labels)

    def run_trial(self, probe_index: int, galleries: Sequence[Indices], true_label: int | None) -> Trial:
        distances = self._compute_distances(probe_index)
        if not distances:
            reason = self._feature_cache.get_regions(self._method, next(iter(self._models)), probe_index)
            assert isinstance(reason, Reason)
            return Trial([Prediction(None, reason)] * len(galleries), np.full(self._split.hand_count, np.nan))
        predictions = [self._predict_hand(distances, hand_labels, true_label) for hand_labels in galleries]
        return Trial(predictions, self._compute_scores(distances))

    def _compute_distances(self, presentation_index: int) -> dict[Light, FloatArray]:
        """Return the squared distances of `presentation_index` over sigma squared, per segmented light."""
        distances, options = {}, self._method.options
        for light, (descriptor, network) in self._models.items():
            regions = self._feature_cache.get_regions(self._method, light, presentation_index)
            if not isinstance(regions, Reason):
                features = self._feature_cache.get_features(
                    self._method, light, descriptor, presentation_index
                )
                if options.missing:
                    missing_mask = build_missing_mask(features.shape, options)
                    features = (
                        network.fill_missing(features, missing_mask)
                        if options.salvage
                        else np.where(missing_mask, 0, features)
                    )
                distances[light] = network.compute_distances(features) / network.sigma**2
        return distances

    def _compute_scores(self, distances: dict[Light, FloatArray]) -> FloatArray:
        combine_layers = partial(self._fuse_lights, list(distances))
        return run_rpnn(list(distances), distances.__getitem__, 1.0, combine_layers, lambda *_: False).scores

    def _fuse_lights(self, lights: Sequence[Light], layer_sums: Sequence[FloatArray]) -> FloatArray:
        """Return each class's log activation in `layer_sums`, averaged over `lights`.

        Each light's activation is scaled to be independent of sigma.
        """
        spreads = (self._models[light].network.spread for light in lights[: len(layer_sums)])
        scaled_scores = [
            spread * add_contributions(layer) for spread, layer in zip(spreads, layer_sums, strict=True)
        ]
        return np.asarray(sum(scaled_scores) / len(scaled_scores))

    def _predict_hand(
        self, distances: dict[Light, FloatArray], hand_labels: Indices, true_label: int | None
    ) -> Prediction:
        used_lights: list[Light] = []

        def get_distances(light: Light) -> FloatArray:
            used_lights.append(light)
            return distances[light][hand_labels]

        def meets_threshold(best_index: int, scores: FloatArray) -> bool:
            if true_label is None:
                return bool(
                    scores[best_index] > self._compute_threshold(tuple(used_lights), len(hand_labels))
                )
            return bool(hand_labels[best_index] == true_label)

        def combine_layers(layer_sums: Sequence[FloatArray]) -> FloatArray:
            """Return the scores of all `layer_sums` fused (open set), or of the last one (closed set)."""
            return (
                self._fuse_lights(used_lights, layer_sums)
                if true_label is None
                else add_contributions(layer_sums[-1])
            )

        result = run_rpnn(list(distances), get_distances, 1.0, combine_layers, meets_threshold)
        if result.is_accepted or true_label is not None:
            return Prediction(int(hand_labels[result.best_index]), Reason.MATCH)
        return Prediction(None, Reason.NO_MATCH)

    def _compute_threshold(self, lights: tuple[Light, ...], hand_count: int) -> float:
        impostor_scores = self._impostor_scores[lights]
        allowed_count = int(
            len(impostor_scores) * self._false_admission_rate / (hand_count * len(self._models))
        )
        return float(impostor_scores[-1 - allowed_count]) if len(impostor_scores) else np.inf

    @cached_property
    def _impostor_scores(self) -> dict[tuple[Light, ...], FloatArray]:
        """Return the training samples' sorted impostor scores, for each light alone and for all lights."""
        rows_by_lights: dict[tuple[Light, ...], list[FloatArray]] = {(light,): [] for light in self._models}
        rows_by_lights[tuple(self._models)] = []
        for presentation_index in self._split.training_indices:
            distances = self._compute_distances(presentation_index)
            for lights, rows in rows_by_lights.items():
                if distances.keys() >= set(lights):
                    scores = self._compute_scores({light: distances[light] for light in lights})
                    rows.append(np.delete(scores, self._split.labels[presentation_index]))
        return {lights: np.sort(np.concatenate([[], *rows])) for lights, rows in rows_by_lights.items()}

"""The door's open-set evaluation protocol and the published closed-set protocol, for any method."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic

import numpy as np

from models.evaluation.metrics import ErrorRate, ScoreDistributions
from models.evaluation.roc import compute_class_averaged_roc
from models.evaluation.trials import (
    FIRST_IMPOSTOR_LABEL,
    EnrolFunction,
    EnrolledMethod,
    EvaluationError,
    GalleryT,
    Indices,
    Prediction,
    Split,
    Trial,
    TrialMapper,
)
from models.reasons import Reason
from models.rpnn import FloatArray

TRAINING_SAMPLE_COUNTS = {"door": 3, "paper": 5}
FOLD_COUNT = 6
GALLERY_SIZES = (1, 10, 100, 1000)
IMPOSTOR_GALLERY_COUNT = 3  # galleries of each size against which a probe is also run as an impostor
NOT_ENROLLED = "not_enrolled"
_EMPTY_RATE = ErrorRate(0, 0)


@dataclass
class GalleryRates:
    """The error rates for the galleries of one size.

    `rejected` counts genuine probes that were not identified correctly. `misnamed` counts the subset of those
    probes that matched another hand. `admitted` counts impostor probes that matched a hand. `reason_counts`
    counts the rejected probes by reason.
    """

    rejected: ErrorRate = _EMPTY_RATE
    misnamed: ErrorRate = _EMPTY_RATE
    admitted: ErrorRate = _EMPTY_RATE
    reason_counts: Counter[str] = field(default_factory=Counter)

    def record_genuine_trial(self, prediction: Prediction, hand_label: int) -> None:
        is_misidentified = prediction.hand_label not in (None, hand_label)
        self.rejected += ErrorRate.from_trial(prediction.hand_label != hand_label, hand_label)
        self.misnamed += ErrorRate.from_trial(is_misidentified, hand_label)
        if prediction.hand_label != hand_label:
            self.reason_counts["misnamed" if is_misidentified else prediction.reason.value] += 1


@dataclass
class ProtocolResult:
    """The results of one protocol run.

    `full_gallery_rates` is for the gallery of all enrolled hands. `rates_by_size` is keyed by gallery size,
    and includes the full gallery. `tuned_parameters` has one entry per split. `distributions` holds the
    scores of the whole method, and `finger_distributions` the scores of the fingers alone. `class_roc` is the
    result of `compute_class_averaged_roc`.
    """

    full_gallery_rates: GalleryRates = field(default_factory=GalleryRates)
    rates_by_size: dict[int, GalleryRates] = field(default_factory=dict)
    failure_to_enrol: ErrorRate = _EMPTY_RATE
    failure_to_acquire: ErrorRate = _EMPTY_RATE
    tuned_parameters: list[dict[str, float]] = field(default_factory=list)
    distributions: ScoreDistributions | None = None
    finger_distributions: ScoreDistributions | None = None
    class_roc: FloatArray | None = None


def build_splits(
    labels: Indices, sample_numbers: Indices, training_count: int, cross_validate: bool
) -> list[Split]:
    """Return one split that trains on samples 1 to `training_count` of each hand, and probes with the rest.

    `labels` and `sample_numbers` give each presentation's hand and one-based sample number. With
    `cross_validate`, return `FOLD_COUNT` leave-one-out splits instead. Impostor presentations are always
    probes. Raises `EvaluationError` if a split has no genuine probe.
    """
    genuine_mask = labels > FIRST_IMPOSTOR_LABEL
    if cross_validate:
        masks = [
            (
                genuine_mask & (sample_numbers != fold) & (sample_numbers <= FOLD_COUNT),
                ~genuine_mask | (sample_numbers == fold),
            )
            for fold in range(1, FOLD_COUNT + 1)
        ]
    else:
        masks = [
            (
                genuine_mask & (sample_numbers <= training_count),
                ~genuine_mask | (sample_numbers > training_count),
            )
        ]
    if not all((genuine_mask & probe_mask).any() for _, probe_mask in masks):
        required_count = FOLD_COUNT if cross_validate else training_count + 1
        raise EvaluationError(f"no genuine probes to test: no hand has {required_count} presentations")
    return [Split(labels, int(labels.max()) + 1, *map(np.flatnonzero, mask_pair)) for mask_pair in masks]


def run_protocol(
    enrol_split: EnrolFunction[GalleryT],
    splits: Sequence[Split],
    open_set: bool,
    detailed: bool,
    mapper: TrialMapper,
) -> ProtocolResult:
    """Enrol each of `splits` with `enrol_split`, run its probes, and return the pooled error rates.

    `open_set` selects the door's open-set protocol instead of the closed-set protocol. `detailed` adds
    smaller galleries and, for the closed-set protocol, the class-averaged ROC. `mapper` runs the trials like
    `map`, and may do so in parallel.
    """
    result, trials, enrolled_count = ProtocolResult(), [], 0
    for split in splits:
        enrolled_method = enrol_split(split)
        enrolled_count = max(enrolled_count, len(enrolled_method.enrolled_labels))
        result.tuned_parameters.append(dict(enrolled_method.tuned_parameters))
        result.failure_to_enrol += ErrorRate(
            split.hand_count - len(enrolled_method.enrolled_labels),
            split.hand_count,
            frozenset(range(split.hand_count)),
        )
        gallery_set = _GallerySet(enrolled_method, split, open_set, detailed)
        probe_indices = split.probe_indices.tolist()
        for probe_index, trial in zip(
            probe_indices, mapper(gallery_set.run_trial, probe_indices), strict=True
        ):
            gallery_set.record_trial(probe_index, trial, result)
            trials.append(trial)
    result.rates_by_size[enrolled_count] = result.full_gallery_rates
    result.rates_by_size = dict(sorted(result.rates_by_size.items()))

    probe_labels = np.concatenate([split.labels[split.probe_indices] for split in splits])
    genuine_mask = probe_labels[:, None] == np.arange(splits[0].hand_count)
    scores = np.stack([trial.scores for trial in trials])
    result.distributions = ScoreDistributions.from_score_matrix(scores, genuine_mask)
    if finger_scores := [trial.finger_scores for trial in trials if trial.finger_scores is not None]:
        result.finger_distributions = ScoreDistributions.from_score_matrix(
            np.stack(finger_scores), genuine_mask
        )
    if detailed and not open_set:
        result.class_roc = compute_class_averaged_roc(scores, genuine_mask)
    return result


class _GallerySet(Generic[GalleryT]):
    """The galleries of one split: all enrolled hands at index 0, then random subsets of each smaller size."""

    def __init__(
        self, enrolled_method: EnrolledMethod[GalleryT], split: Split, open_set: bool, detailed: bool
    ) -> None:
        self._method, self._labels, self._open_set = enrolled_method, split.labels, open_set
        enrolled_labels = enrolled_method.enrolled_labels
        sizes = {*GALLERY_SIZES, split.hand_count // 2} if detailed else set()
        shuffled_labels = np.random.default_rng(0).permutation(enrolled_labels)
        self._groups = [enrolled_labels]
        self._group_indices_by_size: list[list[int]] = []
        for size in sorted(size for size in sizes if 0 < size < len(enrolled_labels)):
            # `np.resize` pads the last gallery with hands from the first.
            groups = np.resize(shuffled_labels, (-(-len(enrolled_labels) // size), size)).tolist()
            self._group_indices_by_size.append(
                list(range(len(self._groups), len(self._groups) + len(groups)))
            )
            self._groups += groups
        self._member_sets = [set(group) for group in self._groups]
        self._galleries = [enrolled_method.build_gallery(group) for group in self._groups]

    def _select_galleries(self, probe_index: int) -> list[int]:
        """Return the indices of the galleries against which to run the probe `probe_index`.

        Index 0 is first. Each smaller size adds a gallery that contains the probe's hand, if there is one. In
        the open-set protocol, each size also adds up to `IMPOSTOR_GALLERY_COUNT` galleries without that hand.
        """
        hand_label, selected_indices = int(self._labels[probe_index]), [0]
        for group_indices in self._group_indices_by_size:
            selected_indices += [
                group_index for group_index in group_indices if hand_label in self._member_sets[group_index]
            ][:1]
            impostor_indices = [
                group_index
                for group_index in group_indices
                if self._open_set and hand_label not in self._member_sets[group_index]
            ]
            rotated_indices = np.roll(impostor_indices, probe_index * IMPOSTOR_GALLERY_COUNT)
            selected_indices += rotated_indices[:IMPOSTOR_GALLERY_COUNT].tolist()
        return selected_indices

    def run_trial(self, probe_index: int) -> Trial:
        galleries = [self._galleries[group_index] for group_index in self._select_galleries(probe_index)]
        return self._method.run_trial(
            probe_index, galleries, None if self._open_set else int(self._labels[probe_index])
        )

    def record_trial(self, probe_index: int, trial: Trial, result: ProtocolResult) -> None:
        hand_label = int(self._labels[probe_index])
        if hand_label > FIRST_IMPOSTOR_LABEL:
            result.failure_to_acquire += ErrorRate.from_trial(
                trial.predictions[0].reason not in (Reason.MATCH, Reason.NO_MATCH), hand_label
            )
        for group_index, prediction in zip(
            self._select_galleries(probe_index), trial.predictions, strict=True
        ):
            members = self._member_sets[group_index]
            rates = (
                result.rates_by_size.setdefault(len(members), GalleryRates())
                if group_index
                else result.full_gallery_rates
            )
            if hand_label in members:
                rates.record_genuine_trial(prediction, hand_label)
                continue
            if self._open_set:
                rates.admitted += ErrorRate.from_trial(prediction.hand_label is not None, hand_label)
            if not group_index and hand_label > FIRST_IMPOSTOR_LABEL:
                rates.rejected += ErrorRate.from_trial(True, hand_label)
                rates.reason_counts[NOT_ENROLLED] += 1

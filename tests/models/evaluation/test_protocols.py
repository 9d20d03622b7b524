import numpy as np
import pytest

from models.evaluation import protocols
from models.evaluation.metrics import ErrorRate
from models.evaluation.roc import compute_class_averaged_roc
from models.evaluation.trials import FIRST_IMPOSTOR_LABEL, EvaluationError, Prediction, Trial
from models.reasons import Reason

LABELS, SAMPLE_NUMBERS = np.divmod(np.arange(6 * 25), 6)
SAMPLE_NUMBERS = SAMPLE_NUMBERS + 1


class FakeMethod:
    """A fake recognition method that predicts each probe's true label.

    `forced_predictions` overrides the prediction: it maps a probe's index to a label or a rejection `Reason`.
    """

    def __init__(self, split, forced_predictions, unenrolled_labels):
        self.split, self.forced_predictions, self.tuned_parameters = split, forced_predictions, {}
        self.enrolled_labels = [
            hand_label for hand_label in range(split.hand_count) if hand_label not in unenrolled_labels
        ]

    def build_gallery(self, hand_labels):
        return hand_labels

    def run_trial(self, probe_index, galleries, true_label):
        predicted_label = self.forced_predictions.get(probe_index, self.split.labels[probe_index])
        if isinstance(predicted_label, Reason):
            return Trial(
                [Prediction(None, predicted_label)] * len(galleries), np.full(self.split.hand_count, np.nan)
            )
        predictions = [
            Prediction(predicted_label, Reason.MATCH)
            if predicted_label in hand_labels
            else Prediction(None, Reason.NO_MATCH)
            for hand_labels in galleries
        ]
        return Trial(predictions, np.eye(self.split.hand_count)[predicted_label])


def run_door_protocol(forced_predictions, unenrolled_labels=(), labels=LABELS):
    splits = protocols.build_splits(labels, SAMPLE_NUMBERS, 3, False)
    return protocols.run_protocol(
        lambda split: FakeMethod(split, forced_predictions, unenrolled_labels), splits, True, True, map
    )


def test_probe_is_run_against_genuine_and_impostor_galleries_of_each_size():
    result = run_door_protocol({})
    assert list(result.rates_by_size) == [1, 10, 12, 25]
    assert [rates.rejected for rates in result.rates_by_size.values()] == [ErrorRate(0, 75)] * 4
    assert result.rates_by_size[1].admitted == ErrorRate(0, 3 * 75)
    # Five hands also pad the third gallery, so each of their 15 probes has one impostor gallery fewer.
    assert result.rates_by_size[10].admitted == ErrorRate(0, 2 * 75 - 15)
    assert result.full_gallery_rates.admitted == ErrorRate(0, 0)


def test_rejections_include_acquisition_identification_and_enrolment_failures():
    result = run_door_protocol({3: Reason.TOO_DARK, 4: 7}, unenrolled_labels=[24])
    assert result.full_gallery_rates.rejected == ErrorRate(5, 75)
    assert result.full_gallery_rates.reason_counts == {"too_dark": 1, "misnamed": 1, "not_enrolled": 3}
    assert (result.failure_to_acquire, result.failure_to_enrol) == (ErrorRate(1, 75), ErrorRate(1, 25))


def test_matched_impostor_counts_as_false_admission():
    result = run_door_protocol({149: 2}, labels=np.where(LABELS == 24, FIRST_IMPOSTOR_LABEL, LABELS))
    assert result.full_gallery_rates.admitted == ErrorRate(1, 6)
    assert result.full_gallery_rates.rejected == ErrorRate(0, 72)
    assert result.rates_by_size[12].admitted.count == 1


def test_cross_validation_holds_out_each_sample_once():
    splits = protocols.build_splits(LABELS, SAMPLE_NUMBERS, 5, True)
    assert sorted(np.concatenate([split.probe_indices for split in splits])) == list(range(150))
    assert all(
        sorted([*split.training_indices, *split.probe_indices]) == list(range(150)) for split in splits
    )


def test_split_without_probes_raises_error():
    with pytest.raises(EvaluationError, match="no hand has 7 presentations"):
        protocols.build_splits(LABELS, SAMPLE_NUMBERS, 6, False)


def test_class_averaged_roc_depends_on_top_scoring_class():
    # The genuine score is the lowest in column 0 but the highest in its row, so remapping raises that score.
    scores = np.array([[-3.0, -4.0], [-2.0, -1.0]])
    assert compute_class_averaged_roc(scores, np.eye(2, dtype=bool))[0] == 1
    assert compute_class_averaged_roc(scores, ~np.eye(2, dtype=bool))[[0, 250, -1]].tolist() == [0, 0, 1]

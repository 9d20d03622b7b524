from functools import partial

import cv2
import numpy as np

from models.evaluation import protocols
from models.evaluation.metrics import ErrorRate
from models.papers.baseline import BaselineMethod, FeatureCache
from models.papers.features import RoiOptions
from models.papers.method import parse_method
from models.reasons import Reason
from models.segmentation.hand import FINGER_NAMES

HAND_COUNT = 6
LABELS, SAMPLE_NUMBERS = np.divmod(np.arange(6 * HAND_COUNT), 6)
BLUE_KEY, WHITE_KEY = ((light, RoiOptions("arfs", True, "before")) for light in ("blue", "white"))
PROBE_INDEX = 5  # The first hand's sixth presentation.


def make_finger_rois(hand_label, sample):
    texture = cv2.GaussianBlur(np.random.default_rng(hand_label).normal(128, 150, (150, 150)), (0, 0), 2)
    noisy_texture = texture + np.random.default_rng([hand_label, sample]).normal(0, 1, texture.shape)
    return dict(
        zip(FINGER_NAMES, noisy_texture.clip(0, 255).astype(np.uint8).reshape(5, 30, 150), strict=True)
    )


def make_presentations():
    return [
        dict.fromkeys((BLUE_KEY, WHITE_KEY), make_finger_rois(*label_and_sample))
        for label_and_sample in zip(LABELS, SAMPLE_NUMBERS, strict=True)
    ]


def evaluate_method(method, presentations, open_set=False):
    splits = protocols.build_splits(LABELS, SAMPLE_NUMBERS + 1, 3 if open_set else 5, False)
    return protocols.run_protocol(
        partial(BaselineMethod, FeatureCache(presentations), parse_method(method), 1e-4),
        splits,
        open_set,
        open_set,
        map,
    )


def test_rpnn_corrects_blue_misidentification_with_white():
    presentations = make_presentations()
    presentations[PROBE_INDEX][BLUE_KEY] = make_finger_rois(1, 9)
    blue_rates = evaluate_method("spc-pnn-blue", presentations).full_gallery_rates
    assert blue_rates.misnamed == ErrorRate(1, HAND_COUNT)
    assert evaluate_method("spc-rpnn", presentations).full_gallery_rates.rejected == ErrorRate(0, HAND_COUNT)


def test_open_set_protocol_accepts_wrong_blue_match_above_threshold():
    presentations = make_presentations()
    presentations[PROBE_INDEX][BLUE_KEY] = make_finger_rois(1, 9)
    rates = evaluate_method("spc-rpnn", presentations, open_set=True).full_gallery_rates
    assert rates.misnamed == ErrorRate(1, 3 * HAND_COUNT)


def test_failed_segmentation_counts_as_rejection():
    presentations = make_presentations()
    presentations[PROBE_INDEX][BLUE_KEY] = Reason.FINGERS_NOT_FOUND
    result = evaluate_method("spc-fcfnn-blue", presentations)
    assert result.full_gallery_rates.rejected == ErrorRate(1, HAND_COUNT)
    assert result.full_gallery_rates.reason_counts == {"fingers_not_found": 1}


def test_tuned_parameters_are_independent_of_probes():
    presentations, altered_presentations = make_presentations(), make_presentations()
    for index in range(PROBE_INDEX, len(presentations), 6):
        altered_presentations[index][BLUE_KEY] = make_finger_rois(50 + index, 0)
    original_result, altered_result = (
        evaluate_method("ellbp-fcfnn-blue", dataset) for dataset in (presentations, altered_presentations)
    )
    assert original_result.tuned_parameters == altered_result.tuned_parameters
    assert original_result.tuned_parameters[0].keys() == {"sigma_blue", "v1_blue"}
    assert original_result.full_gallery_rates.rejected.count == 0
    assert altered_result.full_gallery_rates.rejected.count > 0


def test_open_set_threshold_rejects_impostor():
    presentations = make_presentations()
    impostor_rois = {finger: pixels.T.reshape(30, 150) for finger, pixels in make_finger_rois(99, 0).items()}
    presentations[PROBE_INDEX] = {BLUE_KEY: impostor_rois, WHITE_KEY: impostor_rois}
    rates = evaluate_method("spc-rpnn", presentations, open_set=True).full_gallery_rates
    assert rates.reason_counts == {"no_match": 1}


def test_imputation_raises_genuine_scores_of_incomplete_probes():
    presentations = make_presentations()
    zero_filled_scores, imputed_scores = (
        evaluate_method(f"spc-flfpnn-blue:missing=ring{option_suffix}", presentations).distributions
        for option_suffix in ("", ",salvage")
    )
    assert imputed_scores.genuine_scores.min() > zero_filled_scores.genuine_scores.max()


def test_incomplete_training_sample_does_not_match_incomplete_impostors():
    presentations = make_presentations()
    del presentations[0][BLUE_KEY]["little"]
    rates = evaluate_method("spc-fcfnn-blue:missing=little", presentations).full_gallery_rates
    assert rates.rejected.count == 0


def test_hands_without_thumbs_do_not_inflate_threshold():
    presentations = make_presentations()
    for index in range(12):
        presentations[index][BLUE_KEY] = {
            name: pixels for name, pixels in presentations[index][BLUE_KEY].items() if name != "thumb"
        }
    rates = evaluate_method("ellbp-fcfnn-blue", presentations, open_set=True).full_gallery_rates
    assert rates.rejected.count == 0

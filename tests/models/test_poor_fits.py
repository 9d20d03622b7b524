import numpy as np
import pytest

from models.capture import Capture
from models.enrolment import build_enrolment_probe
from models.matching.gallery import Gallery
from models.matching.template import build_sample, pack_template
from models.probe import build_probe
from models.reasons import CaptureRejectedError
from models.recognition import recognise_hand
from models.segmentation.arfs import segment_hand
from models.threshold import ThresholdPolicy
from tests.support import degradations
from tests.support.hands import build_gallery, get_capture


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "degrade_capture", [degradations.simulate_hand_closed, degradations.simulate_hand_curled]
)
def test_closed_or_curled_hand_is_rejected_at_recognition_and_enrolment(degrade_capture, seed):
    presentation = degrade_capture(get_capture(seed), np.random.default_rng(seed))
    assert recognise_hand(presentation, build_gallery(5), ThresholdPolicy()).reason == "fingers_not_found"
    with pytest.raises(CaptureRejectedError, match="spread the fingers"):
        build_enrolment_probe(presentation)


def test_curled_hand_counts_as_compared_but_blank_frame_does_not():
    curled_capture = degradations.simulate_hand_curled(get_capture(0), np.random.default_rng(0))
    assert recognise_hand(curled_capture, build_gallery(5), ThresholdPolicy()).was_compared
    blank_capture = Capture(white=get_capture(0).white * 0)
    assert not recognise_hand(blank_capture, build_gallery(5), ThresholdPolicy()).was_compared


def test_poorly_segmented_frame_uses_outline_from_other_light():
    degraded_frame = degradations.simulate_finger_missing(
        get_capture(0), np.random.default_rng(0), "middle"
    ).blue
    degraded_frame = degradations.simulate_thumb_tucked(
        Capture(degraded_frame, degraded_frame), np.random.default_rng(0)
    ).blue
    assert "middle" not in segment_hand(degraded_frame).fingers
    palm_rois = build_probe(Capture(degraded_frame, get_capture(0).white)).palm_rois
    assert palm_rois["blue"].hand is palm_rois["white"].hand


def make_close_up_capture():
    return Capture(white=degradations.crop_to_palm(get_capture(0).white, 0.35)[0])


def test_close_up_retry_matches_strict_segmentation_template():
    gallery = Gallery()
    gallery.add("stored", pack_template([build_sample(build_probe(make_close_up_capture(), strict=True))]))
    default_decision = recognise_hand(make_close_up_capture(), gallery, ThresholdPolicy())
    strict_decision = recognise_hand(
        make_close_up_capture(), gallery, ThresholdPolicy(margin=default_decision.score)
    )
    assert strict_decision.hand_id == "stored"
    assert strict_decision.score > default_decision.score


def test_close_up_retry_shares_false_admission_rate_of_one_attempt(monkeypatch):
    attempts = []
    monkeypatch.setattr(
        ThresholdPolicy, "compute_threshold", lambda _, hand_count, attempt: attempts.append(attempt) or 99
    )
    recognise_hand(make_close_up_capture(), build_gallery(5), ThresholdPolicy())
    recognise_hand(get_capture(0), build_gallery(5), ThresholdPolicy())
    assert attempts == [1, 1, 0]

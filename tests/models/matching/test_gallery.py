from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.capture import Capture
from models.enrolment import find_duplicate_hand
from models.matching import coarse
from models.matching.bit_planes import LANE_COUNT
from models.matching.gallery import Gallery
from models.matching.sketch import build_sketch
from models.matching.template import SAMPLE_DTYPE, build_sample, pack_template, unpack_template
from models.probe import Probe, build_probe
from models.recognition import EARLY_EXIT_MIN_HANDS, match_probe, recognise_hand
from models.threshold import ThresholdPolicy
from tests.support.hands import get_capture, get_template


def build_random_gallery(hand_count):
    """Return a gallery of `hand_count` random templates.

    The samples of a template share one coarse code, except in every tenth template.
    """
    gallery, rng = Gallery(), np.random.default_rng(0)
    for index in range(hand_count):
        samples = unpack_template(rng.bytes(SAMPLE_DTYPE.itemsize * (2 + index % 2))).copy()
        samples["present"], samples["skin"] = True, np.nan
        if index % 10:
            samples["coarse"] = samples["coarse"][0]
        gallery.add(f"random {index}", samples.tobytes())
    return gallery


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 2)), max_size=12))
def test_gallery_matches_only_remaining_hands_after_adds_and_removes(steps):
    # With 1.3 lanes per hand on average, this gallery nearly fills one tile.
    gallery, expected = build_random_gallery(LANE_COUNT * 10 // 13 - 1), set()
    for is_add, person_seed in steps:
        if is_add:
            gallery.add(str(person_seed), get_template(person_seed))
            expected.add(person_seed)
        else:
            gallery.remove(str(person_seed))
            gallery.remove(f"random {person_seed}")
            expected.discard(person_seed)
    for person_seed in range(3):
        matched_id = match_probe(build_probe(get_capture(person_seed)), gallery, ThresholdPolicy()).hand_id
        assert matched_id == (str(person_seed) if person_seed in expected else None)


@pytest.mark.parametrize("outlier_index", range(3))
def test_shortlist_finds_hand_by_outlier_sample(outlier_index):
    gallery, samples = build_random_gallery(1100), unpack_template(get_template(0)).take([0, 0, 0])
    samples["coarse"][np.arange(3) != outlier_index] = unpack_template(gallery["random 0"])["coarse"][0]
    gallery.add("0", samples.tobytes())
    assert next(gallery.iter_shortlists(build_probe(get_capture(0)))).keys() == {"0"}


def test_second_stage_finds_hand_in_different_pose():
    """Simulate bent fingers and a blank palm, so that only the second search stage shortlists the hand."""
    gallery, samples = build_random_gallery(60), unpack_template(get_template(0)).copy()
    probe = build_probe(get_capture(0))
    coarse_sums = probe.get_feature_code("blue").coarse_sums.copy()
    shift_mask = np.arange(coarse.COLUMN_COUNT) // 16 % 2
    coarse_sums = np.where(
        shift_mask, np.roll(coarse_sums, (2, 5), (1, 2)), np.roll(coarse_sums, (-2, -5), (1, 2))
    )
    coarse_sums[..., :32] = 0
    samples["coarse"] = coarse.to_words(coarse_sums)
    gallery.add("0", samples.tobytes())
    *earlier_shortlists, last_shortlist = gallery.iter_shortlists(probe)
    assert not any("0" in shortlist for shortlist in earlier_shortlists)
    assert "0" in last_shortlist
    assert len(last_shortlist) <= 3


def test_search_fetches_one_template_for_genuine_and_few_for_impostor():
    source_gallery, fetched_ids = build_random_gallery(600), []
    source_gallery.add("0", get_template(0))
    gallery = Gallery(lambda hand_ids: fetched_ids.extend(hand_ids) or source_gallery.get_templates(hand_ids))
    for hand_id in source_gallery:
        gallery.add_sketch(hand_id, build_sketch(source_gallery[hand_id]))
    assert match_probe(build_probe(get_capture(0)), gallery, ThresholdPolicy()).hand_id == "0"
    assert fetched_ids == ["0"]
    assert match_probe(build_probe(get_capture(1)), gallery, ThresholdPolicy()).reason == "no_match"
    assert 1 < len(fetched_ids) < 30


def test_hand_with_missing_template_is_not_matched():
    gallery = build_random_gallery(70)
    gallery.add_sketch("0", build_sketch(get_template(0)))
    for claimed_hand_ids in (None, ["0"]):
        decision = match_probe(build_probe(get_capture(0)), gallery, ThresholdPolicy(), claimed_hand_ids)
        assert decision.reason == "no_match"


def test_parallel_search_equals_single_core_search(monkeypatch):
    gallery, probe = build_random_gallery(1100), build_probe(get_capture(0))
    gallery.add("0", get_template(0))
    expected = list(gallery.iter_shortlists(probe, True))
    monkeypatch.setattr("models.matching.candidate_search._TILES_PER_CORE", 1)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(4))
    assert list(gallery.iter_shortlists(probe, True)) == expected


def test_duplicate_check_finds_enrolled_hand_in_large_gallery():
    gallery = build_random_gallery(600)
    gallery.add("0", pack_template([build_sample(build_probe(get_capture(0, 5)))]))
    assert find_duplicate_hand(get_template(0), gallery) == "0"
    assert find_duplicate_hand(get_template(1), gallery) is None


def test_large_gallery_skips_white_only_on_first_attempt_with_sharpest_blue():
    gallery, impostor_capture = build_random_gallery(EARLY_EXIT_MIN_HANDS), get_capture(1)
    gallery.add("0", get_template(0))
    assert recognise_hand(impostor_capture, gallery, ThresholdPolicy()).spectrum == "blue"
    assert recognise_hand(impostor_capture, gallery, ThresholdPolicy(), attempt=1).spectrum == "white"
    blurred_capture = Capture(cv2.GaussianBlur(impostor_capture.blue, (0, 0), 1.2), impostor_capture.white)
    assert recognise_hand(blurred_capture, gallery, ThresholdPolicy()).spectrum == "white"
    blue_score = recognise_hand(get_capture(0), gallery, ThresholdPolicy()).score
    strict_policy = ThresholdPolicy(
        margin=blue_score + 0.1 - ThresholdPolicy().compute_threshold(len(gallery))
    )
    assert recognise_hand(get_capture(0), gallery, strict_policy).spectrum == "white"


def test_white_shortlist_finds_hand_when_blue_segmentation_is_wrong():
    gallery, probe = build_random_gallery(EARLY_EXIT_MIN_HANDS), build_probe(get_capture(0))
    gallery.add("0", get_template(0))
    distractor = unpack_template(get_template(1)).copy()
    distractor["fine"] = 0
    for index in range(6):  # Random codes score too low to displace the genuine hand from the shortlist.
        gallery.add(f"distractor {index}", distractor.tobytes())
    blue_roi = build_probe(get_capture(1)).palm_rois["blue"]
    misplaced_roi = replace(
        blue_roi, region=blue_roi.region._replace(centre=blue_roi.region.centre - 40j), sharpness=9
    )
    probe = Probe(probe.palm_rois | {"blue": misplaced_roi}, probe.skin_measurement)
    assert not any("0" in shortlist for shortlist in gallery.iter_shortlists(probe))
    assert match_probe(probe, gallery, ThresholdPolicy()).hand_id == "0"

"""The vein check, on drawn hands and, where they are available, on real ones."""

from dataclasses import replace

import numpy as np
import pytest

from models.capture import Capture
from models.enrolment import build_enrolment_probe, group_probes_into_hands
from models.matching.gallery import Gallery
from models.matching.template import (
    MAX_SAMPLES,
    SAMPLE_DTYPE,
    TEMPLATE_FORMAT,
    VEIN_TEMPLATE_FORMAT,
    get_template_format,
    unpack_template,
    unpack_vein_samples,
)
from models.probe import build_probe
from models.reasons import CaptureRejectedError, Reason
from models.recognition import recognise_hand
from models.threshold import ThresholdPolicy
from models.veins.check import VEIN_SAMPLE_DTYPE, check_veins
from models.veins.palm import measure_veins
from scripts import casia
from tests.support import degradations, partial_spoofs
from tests.support.hands import (
    CASIA_DIRECTORY,
    build_gallery,
    get_capture,
    get_infrared_capture,
    get_template,
    needs_real_hands,
)
from tests.support.infrared_spoofs import render_infrared_frames
from tests.support.surfaces import simulate_live_hand


def recognise_capture(capture, has_veins=True, **options):
    return recognise_hand(capture, build_gallery(0, 1, has_veins=has_veins), ThresholdPolicy(), **options)


@pytest.mark.parametrize("has_veins", [False, True])
@pytest.mark.parametrize(
    "scenario", ["turned", "dark", "moved_between_lights", "infrared_moved", "blue_only", "white_only"]
)
def test_live_hand_matches(scenario, has_veins):
    capture = getattr(degradations, f"simulate_{scenario}")(get_infrared_capture(1), np.random.default_rng(0))
    decision = recognise_capture(capture, has_veins)
    assert (decision.hand_id, decision.vein_check) == ("1", True)


def test_capture_without_infrared_matches_template_with_veins():
    assert recognise_capture(get_capture(1)) == recognise_capture(get_capture(1), has_veins=False)
    assert recognise_capture(get_capture(1)).hand_id == "1"
    assert not recognise_capture(get_capture(1)).vein_check


@pytest.mark.parametrize("has_veins", [False, True])
@pytest.mark.parametrize("kind", ["blank", "white", "blue", "impostor"])
def test_wrapped_prints_are_refused(kind, has_veins):
    rng, impostor = np.random.default_rng(0), get_infrared_capture(7)
    spoof = partial_spoofs.simulate_patch_and_four_strips(get_capture(0), impostor, rng)
    assert recognise_capture(spoof, has_veins).hand_id == "0"
    infrared_frame = render_infrared_frames(spoof, impostor, rng)[kind]
    decision = recognise_capture(replace(spoof, infrared=infrared_frame), has_veins)
    assert decision.hand_id is None
    assert decision.reason in (Reason.NO_VEINS, Reason.VEINS_DIFFER)
    assert decision.reason.is_suspicious
    assert decision.was_compared


def test_hand_without_veins_needs_three_matching_fingers_despite_live_infrared(monkeypatch):
    monkeypatch.setattr("models.matching.region_consistency.MIN_THIRD_FINGER_SCORES", (99.0, 99.0))
    capture = simulate_live_hand(get_infrared_capture(0), np.random.default_rng(0))
    assert recognise_capture(capture, has_veins=True).reason is Reason.MATCH
    assert recognise_capture(capture, has_veins=False).reason is Reason.NO_MATCH


@pytest.mark.parametrize("level", [0, 128, 255])
@pytest.mark.parametrize("has_veins", [False, True])
def test_uniform_infrared_frame_is_refused(level, has_veins):
    capture = get_capture(0)
    decision = recognise_capture(replace(capture, infrared=np.full_like(capture.white, level)), has_veins)
    assert decision.reason is Reason.NO_VEINS


def test_owner_creases_over_other_veins_are_refused():
    gallery = Gallery()
    gallery.add("0", get_template(0) + unpack_vein_samples(get_template(1, True)).tobytes())
    assert recognise_hand(get_infrared_capture(0), gallery, ThresholdPolicy()).reason is Reason.VEINS_DIFFER


@pytest.mark.parametrize("finger_person", [0, 1])
def test_finger_veins_are_added_if_palm_veins_differ(finger_person):
    samples = unpack_vein_samples(get_template(finger_person, True)).copy()
    samples["palm"] = unpack_vein_samples(get_template(1, True))["palm"]
    gallery = Gallery()
    gallery.add("0", get_template(0) + samples.tobytes())
    capture = get_infrared_capture(0)
    capture = replace(capture, infrared=degradations.warp_image(capture.infrared, 3, shift=(9, -7)))
    decision = recognise_hand(capture, gallery, ThresholdPolicy())
    assert decision.reason is (Reason.VEINS_DIFFER if finger_person else Reason.MATCH)


def test_veins_under_clearer_creases_than_at_enrolment_are_refused():
    capture = get_infrared_capture(0)
    red_frame = np.uint8(0.8 * capture.infrared + 0.2 * capture.blue)
    decision = recognise_capture(replace(capture, infrared=red_frame))
    assert decision.reason is Reason.NO_VEINS
    assert "clearer than at enrolment" in decision.detail


def test_slightly_clearer_creases_need_a_higher_vein_score():
    capture = get_infrared_capture(0, 3)
    palm_rois = build_probe(capture).palm_rois
    correlation = measure_veins(palm_rois, "white", capture.infrared).crease_correlation
    strong_samples = unpack_vein_samples(get_template(0, True)).copy()
    weak_samples = unpack_vein_samples(get_template(1, True)).copy()
    weak_samples["palm"][:, :64] = strong_samples["palm"][:, :64]

    def check_with_rise(samples, crease_rise):
        samples["crease_correlation"] = np.tanh(np.arctanh(correlation) - crease_rise)
        check_veins(palm_rois, capture.infrared, samples)

    check_with_rise(weak_samples, 0)
    check_with_rise(strong_samples, 0.185)
    with pytest.raises(CaptureRejectedError, match="veins_differ"):
        check_with_rise(weak_samples, 0.185)


def test_low_contrast_infrared_frame_passes_only_if_veins_match():
    capture = get_infrared_capture(0)
    faint_frame = 0.25 * capture.infrared + 0.75 * degradations.blur_image(capture.infrared, 12)
    capture = replace(capture, infrared=np.uint8(faint_frame.round()))
    assert recognise_capture(capture, has_veins=True).reason is Reason.MATCH
    assert "contrast" in recognise_capture(capture, has_veins=False).detail


def test_infrared_frame_of_another_size_is_refused():
    capture = get_infrared_capture(0)
    assert (
        recognise_capture(replace(capture, infrared=capture.infrared[::2, ::2])).reason
        is Reason.LIGHTS_DISAGREE
    )


@pytest.mark.parametrize("infrared_person", [0, 1])
def test_deferred_infrared_frame_gives_same_decision(infrared_person):
    infrared_frame = get_infrared_capture(infrared_person).infrared
    decision = recognise_capture(get_capture(0), wait_for_infrared=lambda: infrared_frame)
    assert decision == recognise_capture(replace(get_capture(0), infrared=infrared_frame))
    assert (decision.hand_id == "0") == (infrared_person == 0)


def test_hand_removed_before_infrared_frame_arrives_is_refused():
    gallery = build_gallery(0, has_veins=True)

    def remove_hand():
        gallery.remove("0")
        return get_infrared_capture(0).infrared

    assert (
        recognise_hand(get_capture(0), gallery, ThresholdPolicy(), wait_for_infrared=remove_hand).hand_id
        is None
    )


@pytest.mark.parametrize("kind", ["blank", "white", "blue", "impostor"])
def test_enrolment_refuses_infrared_frame_that_is_not_of_that_live_hand(kind):
    capture = get_infrared_capture(0)
    frames = render_infrared_frames(capture, get_infrared_capture(7), np.random.default_rng(0))
    with pytest.raises(CaptureRejectedError, match="no_veins"):
        build_enrolment_probe(replace(capture, infrared=frames[kind]))


def test_vein_samples_follow_unchanged_texture_samples():
    old_template, new_template = get_template(0), get_template(0, True)
    assert MAX_SAMPLES * VEIN_SAMPLE_DTYPE.itemsize < SAMPLE_DTYPE.itemsize
    assert unpack_template(new_template).tobytes() == old_template
    assert (len(unpack_vein_samples(old_template)), len(unpack_vein_samples(new_template))) == (0, 3)
    assert get_template_format(old_template) == TEMPLATE_FORMAT
    assert get_template_format(new_template) == VEIN_TEMPLATE_FORMAT


def test_any_placement_with_infrared_supplies_veins():
    for infrared_pose in range(5):
        captures = [
            (get_infrared_capture if pose == infrared_pose else get_capture)(0, pose) for pose in range(5)
        ]
        (hand,) = group_probes_into_hands(list(map(build_enrolment_probe, captures)))
        assert len(unpack_vein_samples(hand.template)) == 1


def test_hand_enrolled_under_blue_alone_matches_with_both_lights():
    captures = [get_infrared_capture(0, pose) for pose in range(3)]
    probes = [build_enrolment_probe(Capture(capture.blue, infrared=capture.infrared)) for capture in captures]
    gallery = Gallery()
    gallery.add("0", group_probes_into_hands(probes)[0].template)
    assert recognise_hand(get_infrared_capture(0), gallery, ThresholdPolicy()).hand_id == "0"


@needs_real_hands
@pytest.mark.skipif(
    not CASIA_DIRECTORY.with_name("infrared").is_dir(), reason="$HAND_DATA has no infrared frames"
)
def test_real_veins_match_and_red_light_does_not():
    hands = dict(list(casia.find_hand_images(CASIA_DIRECTORY / "tune").items())[:10])
    gallery = casia.build_gallery(hands, wavelength_nm=850)
    match_counts = {
        wavelength_nm: sum(
            recognise_hand(casia.read_pair(pair, wavelength_nm), gallery, ThresholdPolicy()).hand_id == name
            for name, pair in casia.iter_probe_pairs(hands)
        )
        for wavelength_nm in (850, 630)
    }
    assert match_counts[850] >= 29
    assert match_counts[630] <= 3

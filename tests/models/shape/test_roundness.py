"""Tests of the shape check on simulated live hands and prints, through the recognition pipeline."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hw.colour import invert_tone_curve
from hw.sim import side_lighting
from models import probe
from models.capture import Capture
from models.reasons import CaptureRejectedError
from models.recognition import recognise_hand
from models.segmentation.arfs import segment_hand
from models.segmentation.regions import locate_finger_region, locate_palm_region
from models.shape.roundness import check_shape, measure_shape
from models.shape.strips import INTENSITY_BY_LEVEL
from models.threshold import ThresholdPolicy
from tests.support import degradations, partial_spoofs, print_spoofs
from tests.support.hands import build_gallery, get_capture
from tests.support.surfaces import simulate_bank_out, simulate_live_hand, to_polygon

PRINT_KINDS = ["flat", "tilted", "bent", "crumpled", "outline", "moving", "shaded", "backlit"]


def recognise_capture(presentation, person_seed=0):
    return recognise_hand(presentation, build_gallery(person_seed), ThresholdPolicy())


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1), st.integers(0, 2**32))
def test_live_hand_matches_for_any_lighting_geometry_and_finger_depth(person_seed, seed):
    decision = recognise_capture(
        simulate_live_hand(get_capture(person_seed), np.random.default_rng(seed)), person_seed
    )
    assert (decision.reason, decision.shape_check) == ("match", True)


@pytest.mark.parametrize("name", ["finger_covered", "finger_missing", "finger_bent", "ringed"])
@pytest.mark.parametrize("seed", [0, 1])
def test_hand_with_occluded_bent_or_missing_finger_matches(name, seed):
    rng = np.random.default_rng(seed)
    capture = simulate_live_hand(getattr(degradations, f"simulate_{name}")(get_capture(0), rng), rng)
    assert recognise_capture(capture).reason == "match"


@pytest.mark.parametrize("kind", PRINT_KINDS)
@pytest.mark.parametrize("seed", [0, 1])
def test_colour_print_is_rejected_as_flat_only_with_side_frame(kind, seed):
    print_capture = getattr(print_spoofs, f"simulate_{kind}_print")(
        get_capture(0), np.random.default_rng(seed)
    )
    assert recognise_capture(print_capture).reason == "flat"
    decision_without_side = recognise_capture(replace(print_capture, side=None))
    assert (decision_without_side.reason, decision_without_side.shape_check) == ("match", False)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("cut_out", "flat"),
        ("two_live_fingers", "flat"),
        ("patch", "no_match"),
        ("strips", "no_match"),
        ("patch_and_one_strip", "no_match"),
        ("patch_and_two_strips", "no_match"),
        ("grey_patch_and_four_strips", "not_skin"),
    ],
)
def test_partial_spoof_on_impostor_hand_is_rejected(name, reason):
    spoof_capture = getattr(partial_spoofs, f"simulate_{name}")(
        get_capture(0), get_capture(7), np.random.default_rng(0)
    )
    assert recognise_capture(spoof_capture).reason == reason
    if reason != "not_skin":
        assert recognise_capture(replace(spoof_capture, side=None)).reason == "match"


def test_mismatched_side_frame_is_rejected():
    rng, genuine_capture = np.random.default_rng(0), get_capture(0)
    valid_side_frame = side_lighting.render_rounded_side_frame(genuine_capture.white)
    palm_polygon = to_polygon(locate_palm_region(segment_hand(genuine_capture.white)).get_corners())
    side_frames = {
        "unlit": degradations.add_noise(np.full(genuine_capture.white.shape, 3), rng),
        "grey": degradations.add_noise(np.full(genuine_capture.white.shape, 60), rng),
        "underexposed": degradations.add_noise(valid_side_frame * 0.2, rng, 0.5),
        "impostor hand": side_lighting.render_rounded_side_frame(get_capture(7).white),
        "blank palm": degradations.add_noise(
            cv2.fillConvexPoly(valid_side_frame.copy(), palm_polygon, 70), rng
        ),
        "shifted": degradations.warp_image(valid_side_frame, 0, shift=(45, 45)),
        "half size": valid_side_frame[::2, ::2],
    }
    reasons = {
        name: recognise_capture(replace(genuine_capture, side=side_frame.astype(np.uint8))).reason
        for name, side_frame in side_frames.items()
    }
    assert reasons == dict.fromkeys(side_frames, "lights_disagree")
    assert recognise_capture(Capture(genuine_capture.blue, side=valid_side_frame)).reason == "lights_disagree"


def test_displaced_blue_fingers_are_excluded_from_matching():
    live_capture = simulate_live_hand(get_capture(0), np.random.default_rng(0))
    offset = 36 * side_lighting.estimate_lateral_direction(live_capture.white)
    shifted_blue_frame = degradations.warp_image(live_capture.blue, 0, shift=(offset.real, offset.imag))
    assert [
        recognise_capture(presentation).spectrum
        for presentation in (live_capture, replace(live_capture, blue=shifted_blue_frame))
    ] == ["blue", "white"]


@pytest.mark.parametrize(
    ("simulate_capture", "light"), [(simulate_live_hand, "white"), (simulate_bank_out, "blue")]
)
def test_probe_keeps_only_shape_verified_light_when_fingers_differ(simulate_capture, light, monkeypatch):
    monkeypatch.setattr(probe, "has_same_finger_positions", lambda _: False)
    assert probe.build_probe(simulate_capture(get_capture(0), np.random.default_rng(0))).lights == [light]


@pytest.mark.parametrize("simulate_capture", [simulate_live_hand, simulate_bank_out])
@pytest.mark.parametrize("frame_name", ["blue", "white", "side", "dark"])
def test_print_with_blank_or_invalid_frame_is_rejected_before_matching(simulate_capture, frame_name):
    rng = np.random.default_rng(0)
    print_capture = (
        print_spoofs.simulate_flat_print
        if simulate_capture is simulate_live_hand
        else print_spoofs.simulate_bank_out_print
    )(get_capture(0), rng)
    size = print_capture.white.shape
    ramp = np.broadcast_to(np.arange(size[0])[:, None] % 40 * 6, size)
    blank_frames = [np.full(size, level) for level in (0, 1, 128, 255)]
    for frame in (
        *blank_frames,
        ramp,
        rng.integers(0, 256, size),
        255 - print_capture.white,
        np.ones((1, 1)),
    ):
        capture = replace(print_capture, **{frame_name: np.ascontiguousarray(frame, np.uint8)})
        assert not recognise_capture(capture).was_compared


@pytest.mark.parametrize("missing_finger", [None, "index", "little"])
def test_one_flat_finger_is_allowed_unless_another_is_missing(missing_finger):
    white_frame = get_capture(0).white
    hand = segment_hand(white_frame)
    flat_mask = cv2.fillConvexPoly(
        np.zeros_like(white_frame),
        to_polygon(locate_finger_region(hand.fingers["ring"], 0, 1, 1.2).get_corners()),
        1,
    )
    side_frame = np.where(flat_mask, white_frame // 2, side_lighting.render_rounded_side_frame(white_frame))
    hand = replace(
        hand, fingers={name: finger for name, finger in hand.fingers.items() if name != missing_finger}
    )
    measurement = measure_shape(white_frame, side_frame, hand)
    assert (measurement.roundness >= measurement.min_roundness) == (missing_finger is None)


def test_nan_roundness_is_rejected_as_flat():
    live_probe = probe.build_probe(simulate_live_hand(get_capture(0), np.random.default_rng(0)))
    with pytest.raises(CaptureRejectedError, match="flat"):
        check_shape(replace(live_probe.shape_measurement, roundness=np.nan))


def test_inverse_gamma_table_matches_camera_curve():
    assert pytest.approx(invert_tone_curve(np.arange(256)), abs=1e-4) == INTENSITY_BY_LEVEL

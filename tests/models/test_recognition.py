import subprocess
import sys
import weakref
from dataclasses import replace

import cv2
import numpy as np
import pytest

from models.capture import Capture
from models.enrolment import group_probes_into_hands
from models.matching.gallery import Gallery
from models.matching.score import score_templates
from models.probe import build_probe
from models.recognition import recognise_hand
from models.threshold import ThresholdPolicy
from tests.support import degradations, spoofs
from tests.support.hands import build_gallery, get_capture, get_template

DEGRADATIONS = [
    "turned",
    "dark",
    "cluttered",
    "moved_between_lights",
    "blue_smeared",
    "blue_only",
    "white_only",
    "finger_covered",
    "finger_missing",
    "finger_bent",
    "thumb_tucked",
    "ringed",
    "soft_camera",
    "noisy_camera",
]


def recognise_capture(presentation, *person_seeds, **options):
    return recognise_hand(presentation, build_gallery(*person_seeds), ThresholdPolicy(), **options)


def make_altered_capture(module, name, person_seed=0):
    return getattr(module, f"simulate_{name}")(get_capture(person_seed), np.random.default_rng(person_seed))


def build_single_hand_gallery(captures):
    gallery = Gallery()
    hands = group_probes_into_hands([build_probe(presentation) for presentation in captures])
    gallery.add("enrolled", hands[0].template)
    return gallery


def test_genuine_hand_is_identified_from_blue_frame():
    decision = recognise_capture(get_capture(1), 0, 1, 2)
    assert (decision.reason, decision.hand_id, decision.spectrum) == ("match", "1", "blue")
    assert decision.two_light_check is True


@pytest.mark.parametrize("person_seeds", [(), (0,), (0, 1, 2)])
def test_impostor_and_opposite_hand_are_rejected_in_small_galleries(person_seeds):
    for presentation in (get_capture(7), get_capture(0, left=True)):
        decision = recognise_capture(presentation, *person_seeds)
        assert (decision.reason, decision.hand_id) == ("no_match", None)


def test_claim_restricts_search_to_claimed_hands():
    assert recognise_capture(get_capture(1), 0, 1, claimed_hand_ids=["1"]).hand_id == "1"
    for claimed_hand_ids in (["0"], [], ["erased"]):
        assert recognise_capture(get_capture(1), 0, 1, claimed_hand_ids=claimed_hand_ids).reason == "no_match"


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_degraded_capture_matches_genuine_and_keeps_impostor_score_low(name):
    assert recognise_capture(make_altered_capture(degradations, name), 0, 1).hand_id == "0"
    impostor_probe = build_probe(make_altered_capture(degradations, name, 7))
    assert score_templates(impostor_probe, [get_template(0), get_template(1), get_template(2)]).max() < 4


def test_white_frame_is_used_when_blue_is_blurred():
    decision = recognise_capture(make_altered_capture(degradations, "blue_blurred"), 0, 1)
    assert (decision.hand_id, decision.spectrum, decision.two_light_check) == ("0", "white", True)


@pytest.mark.parametrize("sigma", [1, 1.5, 2, 2.5, 3])
@pytest.mark.parametrize("light", ["blue", "white"])
def test_slight_blur_in_one_frame_passes_liveness_checks(light, sigma):
    blurred_frame = cv2.GaussianBlur(getattr(get_capture(0), light), (0, 0), sigma)
    assert recognise_capture(replace(get_capture(0), **{light: blurred_frame}), 0).hand_id == "0"


def test_single_light_capture_reports_no_two_light_check():
    assert not recognise_capture(Capture(white=get_capture(0).white), 0).two_light_check


def test_hand_with_missing_finger_enrols_and_matches():
    rng = np.random.default_rng(0)
    *placements, probe_capture = (
        degradations.simulate_finger_missing(get_capture(0, pose), rng, "index") for pose in range(4)
    )
    gallery = build_single_hand_gallery(placements)
    assert recognise_hand(probe_capture, gallery, ThresholdPolicy()).hand_id == "enrolled"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("screen", "flat"),
        ("glowing_screen", "glows_in_the_dark"),
        ("frozen_feed", "frozen_feed"),
        ("feed_ignores_lights", "flat"),
        ("feed_out_of_step", "not_skin"),
        ("grey_print", "not_skin"),
        ("blurred_print", "not_skin"),
        ("smooth_hand", "too_little_texture"),
    ],
)
@pytest.mark.parametrize("person_seed", [0, 1])
def test_spoof_of_enrolled_hand_is_rejected(name, reason, person_seed):
    decision = recognise_capture(make_altered_capture(spoofs, name, person_seed), person_seed)
    assert (decision.reason, decision.hand_id) == (reason, None)


def test_average_hand_is_rejected_by_single_hand_gallery():
    impostor_regions = [spoofs.extract_regions(get_capture(person_seed)) for person_seed in range(1, 8)]
    average_capture = spoofs.build_average_hand(get_capture(1), impostor_regions)
    assert recognise_capture(average_capture, 0).hand_id is None
    # A single light disables the skin check, so only the score can reject this capture.
    assert recognise_capture(Capture(average_capture.blue), 0).reason == "no_match"


@pytest.mark.parametrize("light", ["blue", "white"])
def test_corrupt_frame_does_not_bypass_two_light_check(light):
    rng = np.random.default_rng(0)
    shape = get_capture(0).blue.shape
    for corrupt_frame in (
        np.zeros(shape, np.uint8),
        rng.integers(0, 200, shape, np.uint8),
        get_capture(7).white,
    ):
        decision = recognise_capture(replace(get_capture(0), **{light: corrupt_frame}), 0)
        assert decision.reason in ("too_dark", "lights_disagree")


def test_frames_differing_mainly_in_contrast_pass_skin_check():
    """Simulate a colour camera, whose white frame includes the blue channel, and expect a match."""
    blue_frame = get_capture(0).blue
    white_frame = 120 * (blue_frame / 120) ** 0.6 * (blue_frame > 30)
    capture = Capture(blue_frame, degradations.add_noise(white_frame, np.random.default_rng(0), 1))
    assert recognise_capture(capture, 0).hand_id == "0"


@pytest.mark.parametrize(
    ("degrade_frame", "reason"),
    [
        (lambda frame: frame * 0 + 15, "no_hand"),
        (lambda frame: frame // 11, "too_dark"),
        (lambda frame: cv2.convertScaleAbs(frame, alpha=4), "too_bright"),
        (lambda frame: cv2.resize(frame, None, fx=0.3, fy=0.3, interpolation=cv2.INTER_AREA), "too_far"),
        (lambda frame: cv2.circle(frame * 0, (384, 288), 130, 120, cv2.FILLED), "fingers_not_found"),
        (lambda frame: cv2.circle(frame * 0, (20, 288), 200, 120, cv2.FILLED), "out_of_frame"),
    ],
)
def test_low_quality_capture_is_rejected_with_reason_and_advice(degrade_frame, reason):
    decision = recognise_capture(Capture(white=degrade_frame(get_capture(0).white)), 0)
    assert decision.reason == reason
    assert decision.reason.advice.endswith(".")


def test_rejection_keeps_no_reference_to_frames():
    frame = np.zeros((480, 640), np.uint8)
    frame_ref = weakref.ref(frame)
    assert recognise_capture(Capture(blue=frame)).reason == "no_hand"
    del frame
    assert frame_ref() is None


def test_warm_up_compiles_all_kernel_signatures():
    program = """
import gc, numba, numpy as np
from models.capture import Capture
from models.enrolment import find_duplicate_hand
from models.recognition import ThresholdPolicy, recognise_hand, warm_up_kernels
from tests.support.degradations import simulate_finger_missing, simulate_ringed
from tests.support.hands import build_gallery, get_capture, get_infrared_capture, get_template
from tests.support.surfaces import simulate_live_hand
kernels = [k for k in gc.get_objects() if type(k) is numba.core.registry.CPUDispatcher]
count_signatures = lambda: sum(len(kernel.signatures) for kernel in kernels)
warm_up_kernels()
initial_signature_count = count_signatures()
gallery = build_gallery(0)
for index in range(20):
    gallery.add(str(index), get_template(0))
rng, capture = np.random.default_rng(0), get_capture(0)
for frames in (capture, get_capture(7), simulate_finger_missing(capture, rng), simulate_ringed(capture, rng)):
    recognise_hand(simulate_live_hand(frames, rng), gallery, ThresholdPolicy())
find_duplicate_hand(get_template(7), gallery)
recognise_hand(Capture(capture.white, capture.blue), gallery, ThresholdPolicy())
vein_gallery = build_gallery(0, has_veins=True)
assert recognise_hand(get_infrared_capture(0), vein_gallery, ThresholdPolicy()).hand_id
assert 0 < initial_signature_count == count_signatures()
"""
    subprocess.run([sys.executable, "-c", program], check=True)

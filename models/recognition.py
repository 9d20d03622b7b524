"""The recognition pipeline from a capture to a decision, shared by the door daemon and all CLI commands."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from math import isfinite

import cv2
import numpy as np

from models.capture import Capture, Image
from models.decision import Decision
from models.jit import release_compiler_memory
from models.liveness import check_dark_frame, check_same_palm, measure_skin
from models.matching.codes import EncodedProbe, Mask
from models.matching.gallery import BATCH_SIZE, Gallery, TemplatesById
from models.matching.region_consistency import compute_capped_scores
from models.matching.score import SIGMA, compute_distances, compute_scores
from models.matching.template import StoredProbe, build_sample, pack_template, unpack_vein_samples
from models.probe import Probe, build_probe
from models.reasons import CaptureRejectedError, Reason
from models.rpnn import FloatArray, run_rpnn
from models.segmentation import anatomy
from models.segmentation.hand import NOT_OPEN_MESSAGE
from models.shape.roundness import measure_shape
from models.threshold import ThresholdPolicy
from models.veins.check import check_veins
from models.veins.fingers import encode_finger_veins
from models.veins.palm import measure_veins

# With this many hands, a first attempt whose best light is blue skips white if no score reaches this fraction
# of the threshold. In the three databases, every such probe that matches scores nearly the whole threshold
# under blue alone.
EARLY_EXIT_MIN_HANDS, EARLY_EXIT_CUTOFF_RATIO = 500, 0.5


def recognise_hand(
    capture: Capture,
    gallery: Gallery,
    threshold_policy: ThresholdPolicy,
    claimed_hand_ids: Collection[str] | None = None,
    attempt: int = 0,
    wait_for_infrared: Callable[[], Image] | None = None,
) -> Decision:
    """Identify the hand in `capture` among `gallery`, at the threshold from `threshold_policy`.

    A failed quality or liveness check becomes the decision's reason. `claimed_hand_ids` restricts the search
    to one person's hands. `attempt` is 0, or the number of the retry.

    If the infrared frame is still being exposed, `wait_for_infrared` must wait for it and return it. It is
    called only after a match.
    """
    try:
        probe = build_probe(capture)
    except CaptureRejectedError as error:
        return Decision(
            error.reason,
            two_light_check=capture.blue is not None and capture.white is not None,
            shape_check=capture.white is not None and capture.side is not None,
            vein_check=wait_for_infrared is not None or capture.infrared is not None,
            detail=error.detail,
        )
    return match_probe(probe, gallery, threshold_policy, claimed_hand_ids, attempt, wait_for_infrared)


def match_probe(
    probe: Probe,
    gallery: Gallery,
    threshold_policy: ThresholdPolicy,
    claimed_hand_ids: Collection[str] | None = None,
    attempt: int = 0,
    wait_for_infrared: Callable[[], Image] | None = None,
) -> Decision:
    """Search `gallery` for `probe`, and check the veins of a match.

    An unmatched close-up is retried with strict segmentation. See `recognise_hand` for the parameters.
    """
    # A close-up is searched twice, so each search gets half of this attempt's false admission rate.
    attempt += probe.close_up_capture is not None
    has_vein_check = wait_for_infrared is not None or probe.infrared_frame is not None
    decision = _match_probe_once(probe, gallery, threshold_policy, claimed_hand_ids, attempt, has_vein_check)
    if not decision.hand_id and probe.strict_probe:
        strict_decision = _match_probe_once(
            probe.strict_probe, gallery, threshold_policy, claimed_hand_ids, attempt, has_vein_check
        )
        if strict_decision.hand_id:
            probe, decision = probe.strict_probe, strict_decision
    if not decision.hand_id and not probe.hand.is_open:
        decision = replace(decision, reason=Reason.FINGERS_NOT_FOUND, detail=NOT_OPEN_MESSAGE)
    infrared_frame = wait_for_infrared() if wait_for_infrared and decision.hand_id else probe.infrared_frame
    if not decision.hand_id or infrared_frame is None:
        return decision
    no_match = replace(decision, reason=Reason.NO_MATCH, hand_id=None)
    if not (template := gallery.get_templates([decision.hand_id]).get(decision.hand_id)):
        return no_match  # The hand has been removed since it matched.
    if not len(vein_samples := unpack_vein_samples(template)):
        # With no veins to compare, the fingers must match as they would without infrared.
        recheck = _match_probe_once(probe, gallery, threshold_policy, [decision.hand_id], attempt, False)
        if not recheck.hand_id:
            return no_match
    try:
        check_veins(probe.palm_rois, infrared_frame, vein_samples)
    except CaptureRejectedError as error:
        return replace(no_match, reason=error.reason, detail=error.detail)
    return decision


def _match_probe_once(
    probe: Probe,
    gallery: Gallery,
    threshold_policy: ThresholdPolicy,
    claimed_hand_ids: Collection[str] | None,
    attempt: int,
    has_vein_check: bool,
) -> Decision:
    candidate_ids = (
        None if claimed_hand_ids is None else [hand_id for hand_id in claimed_hand_ids if hand_id in gallery]
    )
    threshold = threshold_policy.compute_threshold(
        len(gallery if candidate_ids is None else candidate_ids), attempt
    )
    blue_only = not attempt and probe.is_blue_best
    shortlists = (
        gallery.iter_shortlists(probe, attempt > 0, not blue_only)
        if candidate_ids is None
        else [gallery.get_templates(candidate_ids)]
    )
    round_block_mask = probe.shape_measurement.round_block_mask if probe.shape_measurement else None
    early_exit = blue_only and candidate_ids is None and len(gallery) >= EARLY_EXIT_MIN_HANDS
    decision = search_shortlists(probe, shortlists, threshold, round_block_mask, early_exit, has_vein_check)
    return replace(
        decision,
        two_light_check=probe.skin_measurement is not None,
        shape_check=probe.shape_measurement is not None,
        vein_check=has_vein_check,
    )


def search_shortlists(
    probe: EncodedProbe,
    shortlists: Iterable[TemplatesById],
    threshold: float,
    round_block_mask: Mask | None = None,
    early_exit: bool = False,
    has_vein_check: bool = False,
) -> Decision:
    """Run the RPNN for `probe` on each of `shortlists`, and return the first match that reaches `threshold`.

    If there is no match, the decision is `NO_MATCH` with the best score. If `round_block_mask` is given, a
    match must also pass the region consistency checks, which depend on `has_vein_check`. With `early_exit`,
    the second light is skipped if the best score under the first light is below `EARLY_EXIT_CUTOFF_RATIO` *
    `threshold`.
    """

    def combine_layers(layer_sums: Sequence[FloatArray]) -> FloatArray:
        scores = compute_scores(layer_sums)
        if round_block_mask is None or max(scores.tolist()) < threshold:
            return scores
        return compute_capped_scores(layer_sums, round_block_mask, has_vein_check)

    def meets_threshold(best_index: int, scores: FloatArray) -> bool:
        return bool(scores[best_index] >= threshold)

    def is_below_cutoff(layer_sums: Sequence[FloatArray]) -> bool:
        return early_exit and max(compute_scores(layer_sums).tolist()) < EARLY_EXIT_CUTOFF_RATIO * threshold

    best_decision = Decision(Reason.NO_MATCH, spectrum=probe.lights[-1])
    for templates in filter(None, shortlists):
        hand_ids = list(templates)
        distance_function = partial(compute_distances, probe, templates=list(templates.values()))
        result = run_rpnn(
            probe.lights, distance_function, SIGMA, combine_layers, meets_threshold, is_below_cutoff
        )
        score = round(float(result.scores[result.best_index]), 2)
        if result.is_accepted:
            return Decision(Reason.MATCH, hand_ids[result.best_index], result.light, score)
        if isfinite(score) and (best_decision.score is None or score > best_decision.score):
            best_decision = replace(best_decision, score=score, spectrum=result.light)
    return best_decision


def warm_up_kernels() -> None:
    """Compile or load every recognition kernel, by running the pipeline on a synthetic hand image."""
    silhouette = np.full((384, 384), 10, np.uint8)
    landmarks = (192 + 170j) + 80 * np.array([anatomy.PALM_CENTRE, *anatomy.BASES])
    cv2.circle(silhouette, (int(landmarks[0].real), int(landmarks[0].imag)), 88, (120,), cv2.FILLED)
    for base, angle, length in zip(landmarks[1:], anatomy.ANGLES, anatomy.LENGTHS, strict=True):
        endpoints = base - 1j * np.exp(1j * angle) * np.array([-30, 70 * length])
        cv2.polylines(
            silhouette,
            [np.column_stack([endpoints.real, endpoints.imag]).astype(np.int32)],
            False,
            (120,),
            24,
        )
    # A hole in the palm exercises the kernels that handle inner contours.
    cv2.circle(silhouette, (int(landmarks[0].real) - 60, int(landmarks[0].imag) + 40), 4, (10,), cv2.FILLED)
    noise = cv2.blur(np.random.default_rng(0).uniform(0.5, 1.5, silhouette.shape), (3, 3))
    image = (silhouette * noise).astype(np.uint8)
    probe = build_probe(Capture(blue=image))
    palm_roi = probe.palm_rois["blue"]
    measure_skin(palm_roi, palm_roi)
    check_same_palm(palm_roi, image)
    check_dark_frame(image // 8, palm_roi)
    encode_finger_veins(palm_roi, image, measure_veins(probe.palm_rois, "blue", image).infrared_region)
    shape_measurement = measure_shape(image, image, probe.hand, image // 8)
    gallery, template = Gallery(), pack_template([sample := build_sample(probe)])
    StoredProbe(sample[0])
    for index in range(BATCH_SIZE):
        gallery.add(str(index), template)
    match_probe(replace(probe, shape_measurement=shape_measurement), gallery, ThresholdPolicy())
    release_compiler_memory()

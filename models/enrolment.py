"""Template creation from one person's hand placements, and detection of duplicate enrolments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from models.capture import Capture
from models.matching.gallery import Gallery
from models.matching.score import score_templates
from models.matching.template import MAX_SAMPLES, StoredProbe, build_sample, pack_template, unpack_template
from models.probe import Probe, build_probe
from models.reasons import CaptureRejectedError, Reason
from models.recognition import search_shortlists
from models.rpnn import FloatArray
from models.segmentation.hand import NOT_OPEN_MESSAGE
from models.threshold import ThresholdPolicy, compute_score_at_fmr
from models.veins.check import build_vein_sample

MIN_PLACEMENTS = 2
SAME_HAND_THRESHOLD = compute_score_at_fmr(1e-6)
# Stricter than the door's default: false duplicates must stay rare over all the enrolments of a site.
_DUPLICATE_POLICY = ThresholdPolicy(false_admission_rate=1e-5)


@dataclass(frozen=True)
class NewHand:
    side: str  # "left" or "right"
    template: bytes
    placement_indices: list[int]  # indices of this hand's probes, including any omitted from `template`


def build_enrolment_probe(capture: Capture) -> Probe:
    """Build a probe from `capture` for use in a template.

    Raises `CaptureRejectedError` if `build_probe` rejects the capture, if the hand is closed or curled, or if
    an infrared frame is not live skin.
    """
    probe = build_probe(capture)
    if not probe.hand.is_open:
        raise CaptureRejectedError(Reason.FINGERS_NOT_FOUND, NOT_OPEN_MESSAGE)
    if probe.infrared_frame is None:
        return probe
    return replace(probe, vein_sample=build_vein_sample(probe.palm_rois, probe.infrared_frame))


def group_probes_into_hands(probes: Sequence[Probe]) -> list[NewHand]:
    """Cluster `probes` by match score, and return a `NewHand` for at most one left and one right hand.

    A probe that matches no other probe is dropped. One person cannot have two hands of the same side, so only
    the largest cluster of each side is returned. If the largest clusters of a side are equal in size, that
    side is omitted.
    """
    if len(probes) < MIN_PLACEMENTS:
        return []
    samples = [pack_template([build_sample(probe)]) for probe in probes]
    scores = np.array([score_templates(probe, samples) for probe in probes])
    scores = np.maximum(scores, scores.T)
    hands = []
    for group in _find_connected_groups(scores >= SAME_HAND_THRESHOLD):
        selected_indices = _select_diverse_samples(scores, group)
        side = "left" if 2 * sum(probes[i].hand.is_left for i in group) > len(group) else "right"
        vein_samples = [
            sample
            for i in dict.fromkeys(selected_indices + group)
            if (sample := probes[i].vein_sample) is not None
        ]
        template = b"".join(samples[i] for i in selected_indices) + pack_template(vein_samples[:MAX_SAMPLES])
        hands.append(NewHand(side, template, group))
    return [
        hand
        for hand in hands
        if all(
            len(hand.placement_indices) > len(other_hand.placement_indices)
            for other_hand in hands
            if other_hand is not hand and other_hand.side == hand.side
        )
    ]


def find_duplicate_hand(template: bytes, gallery: Gallery) -> str | None:
    """Return the id of a hand in `gallery` that matches `template`, or None."""
    for sample in unpack_template(template)[:MIN_PLACEMENTS]:
        probe = StoredProbe(sample)
        # A stored sample scores lower than a live probe, so the larger search limits are used.
        shortlists = gallery.iter_shortlists(probe, thorough=True)
        threshold = _DUPLICATE_POLICY.compute_threshold(len(gallery))
        if hand_id := search_shortlists(probe, shortlists, threshold).hand_id:
            return hand_id
    return None


def _find_connected_groups(adjacency_matrix: np.ndarray) -> list[list[int]]:
    """Return the connected components of `adjacency_matrix` that have at least `MIN_PLACEMENTS` nodes."""
    groups: list[set[int]] = []
    for index, row in enumerate(adjacency_matrix):
        neighbour_indices = {index, *np.flatnonzero(row).tolist()}
        groups = [group for group in groups if not group & neighbour_indices] + [
            neighbour_indices.union(*(group for group in groups if group & neighbour_indices))
        ]
    return [sorted(group) for group in groups if len(group) >= MIN_PLACEMENTS]


def _select_diverse_samples(scores: FloatArray, group: list[int]) -> list[int]:
    """Select up to `MAX_SAMPLES` indices from `group` by farthest-point sampling, to cover varied poses.

    `scores` is the matrix of pairwise match scores. The first sample is the medoid of `group`. Each further
    sample is the candidate whose highest score against the selected samples is lowest.
    """
    selected_indices = [max(group, key=lambda i: _sum_group_scores(scores, i, group))]
    while len(selected_indices) < min(len(group), MAX_SAMPLES):
        selected_indices.append(
            min(
                (i for i in group if i not in selected_indices),
                key=lambda i: scores[i, selected_indices].max(),
            )
        )
    return selected_indices


def _sum_group_scores(scores: FloatArray, index: int, group: list[int]) -> float:
    return float(sum(max(scores[index, other_index], 0) for other_index in group if other_index != index))

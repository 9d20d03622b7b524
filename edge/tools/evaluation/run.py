"""Execution of an evaluation plan on a data set."""

import timeit
from collections import ChainMap
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from edge.domain.progress import ProgressCallback, ignore_progress
from edge.domain.settings.model import RecognitionSettings
from edge.errors import InputError
from edge.formats.images import read_frames
from edge.tools.evaluation.datasets import Presentation
from edge.tools.evaluation.door_method import EnrolledDoorMethod
from edge.tools.evaluation.parallel import map_parallel
from edge.tools.evaluation.plan import DOOR_METHOD, EvaluationPlan
from models.capture import LIGHTS, Capture
from models.evaluation import protocols
from models.evaluation.protocols import ProtocolResult
from models.evaluation.tail import TailPoint, compute_impostor_tail
from models.evaluation.trials import FIRST_IMPOSTOR_LABEL, Split
from models.papers.baseline import BaselineMethod, FeatureCache
from models.papers.features import CaptureRois, RoiOptions, extract_capture_rois
from models.papers.method import Method
from models.reasons import Reason


@dataclass(frozen=True)
class EvaluationResults:
    plan: EvaluationPlan
    hand_count: int
    presentation_count: int
    outcomes: dict[str, ProtocolResult]
    # By method name: the milliseconds to compute one finger's descriptor. Only methods in timing tables are
    # timed.
    descriptor_ms: dict[str, float]

    @property
    def impostor_tail(self) -> list[TailPoint]:
        """The tail of the impostor score distribution, or [] if DOOR_METHOD was not evaluated."""
        comparisons = self.outcomes[DOOR_METHOD].distributions if DOOR_METHOD in self.outcomes else None
        return compute_impostor_tail(comparisons.impostor_scores) if comparisons else []


def run_evaluation(
    plan: EvaluationPlan,
    genuine_presentations: Sequence[Presentation],
    impostors: Sequence[Presentation],
    worker_count: int,
    track_progress: ProgressCallback = ignore_progress,
) -> EvaluationResults:
    cv2.setNumThreads(0)  # Worker processes already use every core, and OpenCV's threads are not fork-safe.
    genuine_presentations = [
        presentation
        for presentation in genuine_presentations
        if plan.protocol == "door" or presentation.is_in_paper_protocol
    ]
    splits = _build_splits(plan, genuine_presentations, impostors)
    all_presentations = [*genuine_presentations, *impostors]
    outcomes, descriptor_ms = _run_paper_methods(
        plan, all_presentations, splits, worker_count, track_progress
    )
    if DOOR_METHOD in plan.methods:
        outcomes[DOOR_METHOD] = protocols.run_protocol(
            partial(
                EnrolledDoorMethod,
                lambda index: _load_capture(all_presentations[index], (*LIGHTS, "dark", "side", "infrared")),
                track_progress,
            ),
            splits[DOOR_METHOD],
            plan.protocol == "door",
            True,
            lambda run_trial, probes: map_parallel(
                run_trial, probes, worker_count, "Presenting hands", track_progress
            ),
        )
    return EvaluationResults(
        plan,
        len({presentation.hand_name for presentation in genuine_presentations}),
        len(genuine_presentations),
        outcomes,
        descriptor_ms,
    )


def _run_paper_methods(
    plan: EvaluationPlan,
    presentations: Sequence[Presentation],
    splits: dict[str, list[Split]],
    worker_count: int,
    track_progress: ProgressCallback,
) -> tuple[dict[str, ProtocolResult], dict[str, float]]:
    """Evaluate the published baseline methods in `plan` on `presentations`, in `worker_count` processes.

    `splits` has the training and test splits by method name. Return the results and the descriptor times in
    milliseconds, each by method name.
    """
    methods = [method for method in plan.methods.values() if method]
    if not methods:
        return {}, {}
    roi_requests = {
        (light, RoiOptions.from_options(method.options)) for method in methods for light in method.candidates
    }
    lights = {light for light, _ in roi_requests}
    crops = list(
        map_parallel(
            lambda presentation: extract_capture_rois(_load_capture(presentation, lights), roi_requests),
            presentations,
            worker_count,
            "Reading hands",
            track_progress,
        )
    )

    def run_method_group(method_group: list[Method]) -> dict[str, ProtocolResult]:
        feature_cache, false_admission_rate = FeatureCache(crops), RecognitionSettings().false_admission_rate
        return {
            method.name: protocols.run_protocol(
                partial(BaselineMethod, feature_cache, method, false_admission_rate),
                splits[method.name],
                plan.protocol == "door",
                method.name in plan.charted_methods,
                map,
            )
            for method in method_group
        }

    group_outcomes = map_parallel(
        run_method_group,
        _group_by_features(methods),
        worker_count,
        "Running methods",
        track_progress,
        warmup_count=0,
    )
    outcomes = dict(ChainMap(*group_outcomes))
    timed_methods = {
        cell.method for table in plan.experiments.values() if table.is_timing for cell in table.cells
    }
    return outcomes, {
        method.name: _time_descriptor(method, crops) for method in methods if method.name in timed_methods
    }


def _build_splits(
    plan: EvaluationPlan, genuine_presentations: Sequence[Presentation], impostors: Sequence[Presentation]
) -> dict[str, list[Split]]:
    """Return the training and test splits for each method in `plan`, by method name.

    The splits index the concatenation of `genuine_presentations` and `impostors`.
    """
    hand_names = dict.fromkeys(presentation.hand_name for presentation in genuine_presentations)
    hand_labels = {hand_name: index for index, hand_name in enumerate(hand_names)}
    if len(hand_labels) < 2:
        raise InputError("the paper protocol uses CASIA's right hands, and needs two or more")
    duplicate_hands = [impostor.hand_name for impostor in impostors if impostor.hand_name in hand_labels]
    if duplicate_hands:
        raise InputError(f"hand {duplicate_hands[0]} is in both the data set and --strangers")
    all_presentations = [*genuine_presentations, *impostors]
    hand_labels |= {
        hand_name: FIRST_IMPOSTOR_LABEL - index
        for index, hand_name in enumerate(dict.fromkeys(impostor.hand_name for impostor in impostors))
    }
    labels = np.array([hand_labels[presentation.hand_name] for presentation in all_presentations])
    samples = np.array([presentation.sample_number for presentation in all_presentations])
    splits = {}
    for name, method in plan.methods.items():
        training_samples, cross_validate = (
            (method.options.train, method.options.cross) if method else (None, False)
        )
        splits[name] = protocols.build_splits(
            labels,
            samples,
            training_samples or protocols.TRAINING_SAMPLE_COUNTS[plan.protocol],
            cross_validate,
        )
    return splits


def _load_capture(presentation: Presentation, lights: Collection[str]) -> Capture:
    frame_paths = presentation.frame_paths
    return Capture(**read_frames({light: frame_paths[light] for light in frame_paths if light in lights}))


def _group_by_features(methods: Sequence[Method]) -> list[list[Method]]:
    """Group the `methods` that use the same features, so that each feature set is computed only once.

    The largest group is first.
    """
    groups: dict[object, list[Method]] = {}
    for method in methods:
        feature_key = (
            tuple(method.candidates.items()),
            RoiOptions.from_options(method.options),
            method.options.block,
        )
        groups.setdefault(feature_key, []).append(method)
    return sorted(groups.values(), key=len, reverse=True)


def _time_descriptor(method: Method, crops: Sequence[CaptureRois]) -> float:
    """Return the time in milliseconds for one call of the first descriptor of `method`.

    The input is the first usable region in `crops`. The time is the mean over the fastest of 20 runs, each of
    10 calls.
    """
    light, (descriptor, *_) = next(iter(method.candidates.items()))
    region_sets = (
        crop.get((light, RoiOptions.from_options(method.options)), Reason.NO_HAND) for crop in crops
    )
    region = next(
        region for regions in region_sets if not isinstance(regions, Reason) for region in regions.values()
    )
    return min(timeit.repeat(partial(descriptor, region), number=10, repeat=20)) * 100

"""An adapter that runs the door's enrolment and recognition, with default settings, in an evaluation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from edge.domain.progress import ProgressCallback
from edge.operations.enrolment import EnrolmentBatch, EnrolmentTarget
from edge.site import Site
from edge.site.recogniser import Recogniser
from models.capture import Capture
from models.enrolment import build_enrolment_probe
from models.evaluation.trials import EvaluationError, Prediction, Split, Trial
from models.matching.gallery import Gallery
from models.matching.layout import FINGER_BLOCKS
from models.matching.score import compute_block_sums, compute_scores
from models.probe import Probe, build_probe
from models.reasons import CaptureRejectedError, Reason
from models.recognition import match_probe
from models.rpnn import FloatArray


class EnrolledDoorMethod:
    """The door's recognition method, with the training hands of `split` enrolled.

    Enrolment works like `enroll --csv --skip-refused` on a temporary site, but is never committed. A
    template's gallery id is its index in `_templates`, as a string.
    """

    def __init__(
        self, load_capture: Callable[[int], Capture], track_progress: ProgressCallback, split: Split
    ) -> None:
        self._load_capture, self._hand_count = load_capture, split.hand_count
        with TemporaryDirectory() as directory, Site.create(Path(directory) / "site", simulated=True) as site:
            self._threshold_policy = Recogniser(site).threshold_policy
            templates = list(
                self._enrol_hands(EnrolmentBatch(site, "evaluate", "evaluation"), split, track_progress)
            )
        if not templates:
            raise EvaluationError(
                "no hand could be enrolled: `handgate inspect` shows why an image is rejected"
            )
        self._template_labels, self._templates = map(list, zip(*templates, strict=True))
        self._template_indices: dict[int, list[int]] = {}
        for index, label in enumerate(self._template_labels):
            self._template_indices.setdefault(label, []).append(index)
        self.enrolled_labels = list(self._template_indices)
        self.tuned_parameters: Mapping[str, float] = {}

    def _enrol_hands(
        self, enrolment: EnrolmentBatch, split: Split, track_progress: ProgressCallback
    ) -> Iterator[tuple[int, bytes]]:
        for label in track_progress(range(split.hand_count), "Enrolling", split.hand_count):
            probes = {}
            for index in split.training_indices[split.labels[split.training_indices] == label].tolist():
                with suppress(CaptureRejectedError):
                    probes[index] = build_enrolment_probe(self._load_capture(index))
            for enrolled_hand in enrolment.add_placements(EnrolmentTarget(str(label)), probes).hands:
                yield label, enrolled_hand.hand.template

    def build_gallery(self, hand_labels: Sequence[int]) -> Gallery:
        gallery = Gallery()
        for hand in hand_labels:
            for index in self._template_indices[hand]:
                gallery.add(str(index), self._templates[index])
        return gallery

    def run_trial(self, probe_index: int, galleries: Sequence[Gallery], true_label: int | None) -> Trial:
        try:
            extracted_probe = build_probe(self._load_capture(probe_index))
        except CaptureRejectedError as error:
            nan_scores = np.full(self._hand_count, np.nan)
            return Trial([Prediction(None, error.reason)] * len(galleries), nan_scores, nan_scores)
        scores, finger_scores = self._compute_scores(extracted_probe)
        if true_label is None:
            return Trial(
                [self._identify_probe(extracted_probe, gallery) for gallery in galleries],
                scores,
                finger_scores,
            )
        gallery_labels = ([self._template_labels[int(index)] for index in gallery] for gallery in galleries)
        best_matches = [
            Prediction(labels[np.argmax(scores[labels])], Reason.MATCH) for labels in gallery_labels
        ]
        return Trial(best_matches, scores, finger_scores)

    def _identify_probe(self, probe: Probe, gallery: Gallery) -> Prediction:
        decision = match_probe(probe, gallery, self._threshold_policy)
        return Prediction(
            None if decision.hand_id is None else self._template_labels[int(decision.hand_id)],
            decision.reason,
        )

    def _compute_scores(self, probe: Probe) -> tuple[FloatArray, FloatArray]:
        """Score `probe` against every template, using all the probe's lights and no candidate search.

        Return the whole-hand and finger-only scores, each of shape (hand_count,). A hand that is not enrolled
        scores -inf.
        """
        block_sums = [compute_block_sums(probe, light, self._templates) for light in probe.lights]
        hand_scores, finger_scores = np.full((2, self._hand_count), -np.inf)
        np.fmax.at(hand_scores, self._template_labels, compute_scores(block_sums))
        np.fmax.at(finger_scores, self._template_labels, compute_scores(block_sums, FINGER_BLOCKS))
        return hand_scores, finger_scores

"""The interface between an evaluation protocol and a recognition method.

Hands are identified by integer labels, and presentations by indices.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from models.reasons import Reason
from models.rpnn import FloatArray

Indices = NDArray[np.intp]
FIRST_IMPOSTOR_LABEL = -1  # impostor labels count down from this value
GalleryT = TypeVar("GalleryT")


class EvaluationError(ValueError):
    """A method specification is invalid, or cannot run on the data set. The message is shown to the user."""


@dataclass(frozen=True)
class Split:
    """A division of presentations into training samples and probes.

    `labels` gives each presentation's hand: 0 to `hand_count` - 1, or negative for an impostor.
    `training_indices` and `probe_indices` index `labels`.
    """

    labels: Indices
    hand_count: int
    training_indices: Indices
    probe_indices: Indices


class Prediction(NamedTuple):
    hand_label: int | None
    reason: Reason


@dataclass(frozen=True)
class Trial:
    """The result of one probe: a prediction per gallery and a score per hand (non-finite if not compared)."""

    predictions: list[Prediction]
    scores: FloatArray
    finger_scores: FloatArray | None = None  # from the fingers alone; None if the method uses only fingers


class EnrolledMethod(Protocol[GalleryT]):
    """A method that has enrolled the training presentations of a split."""

    enrolled_labels: list[int]
    tuned_parameters: Mapping[str, float]  # chosen on the training presentations

    def build_gallery(self, hand_labels: Sequence[int]) -> GalleryT:
        """Return a gallery that contains only the hands `hand_labels`."""

    def run_trial(self, probe_index: int, galleries: Sequence[GalleryT], true_label: int | None) -> Trial:
        """Run the presentation `probe_index` against each of `galleries`.

        If `true_label` is given, follow the published closed-set protocol: there is no threshold, and the
        white frame is used only if the blue frame's prediction differs from `true_label`.
        """


EnrolFunction = Callable[[Split], EnrolledMethod[GalleryT]]
TrialMapper = Callable[[Callable[[int], Trial], Sequence[int]], Iterable[Trial]]

"""Presence and motion detection on thumbnails of frames under white light, from one bank or both."""

import numpy as np
from numpy.typing import NDArray

from hw.optics import downsample_frame
from models.capture import Image

Thumbnail = NDArray[np.float32]

_MARGIN_CELLS = 4  # Cropped from each edge, where ambient light enters the frame.
# Grey levels: a third of the increase from the tuning set's darkest hand, or over half under one bank.
_FOREGROUND_THRESHOLD = 10.0
_ENTRY_COVERAGE = 0.05  # Fraction of the view. The tuning set's smallest hand covers five times as much.
_EXIT_COVERAGE = 0.03
_APPROACH_COVERAGE_INCREASE = 0.001  # Three cells, or about one fingertip.
_MOTION_THRESHOLD = 8.0  # Grey levels: the change in a cell when a hand's edge moves 2 of 768 pixels.
_REFERENCE_INTERVAL_SECONDS = 1 / 30  # The frame interval to which `_MOTION_THRESHOLD` applies.
_MAX_MOTION_FRACTION = 0.015
# The contrast of a hand under one bank over that under both. The tone curve makes it more than a half.
ONE_BANK_CONTRAST = 0.6
_MEAN_CHANGE_THRESHOLD = 6.0  # Grey levels.
_MAX_CHANGED_FRACTION = 0.02
_DARKENING_RATE = 0.25
_BRIGHTENING_RATE = 0.01  # Low, so that a slowly inserted hand is not absorbed into the background.


def make_thumbnail(frame: Image) -> Thumbnail:
    return crop_margin(downsample_frame(frame))


def crop_margin(levels: NDArray[np.float32]) -> Thumbnail:
    """Return the thumbnail for `levels`, which is a result of `downsample_frame`."""
    return levels[_MARGIN_CELLS:-_MARGIN_CELLS, _MARGIN_CELLS:-_MARGIN_CELLS]


def has_view_changed(before: NDArray[np.float32], after: NDArray[np.float32]) -> bool:
    """Return whether two downsampled frames of the empty box differ in mean brightness or in one region."""
    difference = after - before
    changed_fraction = np.mean(np.abs(difference) > _FOREGROUND_THRESHOLD)
    return bool(abs(difference.mean()) > _MEAN_CHANGE_THRESHOLD or changed_fraction > _MAX_CHANGED_FRACTION)


def is_still(
    before: Thumbnail,
    after: Thumbnail,
    interval_seconds: float = _REFERENCE_INTERVAL_SECONDS,
    contrast: float = 1.0,
) -> bool:
    """Return whether there is no motion between `before` and `after`, taken `interval_seconds` apart.

    The threshold scales with the interval and with the lighting's relative `contrast`, so the maximum speed
    that counts as still is the same at any frame rate and under either lighting.
    """
    threshold = contrast * _MOTION_THRESHOLD * interval_seconds / _REFERENCE_INTERVAL_SECONDS
    motion_mask = np.abs(after - before) > threshold
    return bool(np.count_nonzero(motion_mask) < _MAX_MOTION_FRACTION * after.size)


class PresenceDetector:
    """Background subtraction against a running average of the empty box.

    The first thumbnail initialises the background, so an object in the box at startup is not a presentation.
    """

    def __init__(self) -> None:
        self._background: Thumbnail | None = None
        self._coverage = 0.0
        self.is_occupied = False
        self.is_approaching = False  # Whether the latest thumbnail has more foreground than the previous one.

    def update(self, thumbnail: Thumbnail) -> bool:
        """Return whether `thumbnail` shows an object.

        If the box is empty, blend `thumbnail` into the background.
        """
        if self._background is None:
            self._background = _subtract_black_level(thumbnail)
        difference = _subtract_black_level(thumbnail) - self._background
        coverage = np.count_nonzero(difference > _FOREGROUND_THRESHOLD) / difference.size
        self.is_approaching = bool(coverage > self._coverage + _APPROACH_COVERAGE_INCREASE)
        self._coverage = float(coverage)
        self.is_occupied = bool(coverage > (_EXIT_COVERAGE if self.is_occupied else _ENTRY_COVERAGE))
        if not self.is_occupied:
            self._background += difference * np.where(difference < 0, _DARKENING_RATE, _BRIGHTENING_RATE)
        return self.is_occupied

    def reset_background(self, thumbnail: Thumbnail) -> None:
        """Make `thumbnail` the background.

        This is used after a change of lighting, and when an object has not moved for a long time, and so is
        dirt or was left in the box.
        """
        self._background, self.is_occupied = _subtract_black_level(thumbnail), False


def _subtract_black_level(thumbnail: Thumbnail) -> Thumbnail:
    """Return `thumbnail` minus its 10th percentile.

    An LED that dims or recovers is then not detected as a hand.
    """
    decile_index = thumbnail.size // 10
    return np.asarray(thumbnail - np.partition(thumbnail.ravel(), decile_index)[decile_index])

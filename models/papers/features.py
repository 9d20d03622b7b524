"""Feature extraction for the published baseline methods: a 30x150 ROI for each finger, and its COV values."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import cv2
import numpy as np

from models.capture import Capture, Image, Light
from models.descriptors.base import Descriptor, Float32Array
from models.descriptors.cov import compute_block_cov
from models.evaluation.metrics import Mask
from models.papers.method import MethodOptions
from models.reasons import CaptureRejectedError, Reason
from models.segmentation import arfs, rfs
from models.segmentation.hand import FINGER_NAMES, SegmentedHand
from models.segmentation.regions import locate_finger_region

ROI_HEIGHT, ROI_WIDTH = 30, 150
# The start of an ROI, in finger lengths from the base. The thesis chose it empirically; ours is tuned on
# `tune`. COV features benefit from a larger rectangle than the door's: the full width, up to the fingertip.
START_WITH_KNUCKLE, START_WITHOUT_KNUCKLE = -0.35, 0.06
SEGMENTERS: dict[str, Callable[[Image], SegmentedHand]] = {"arfs": arfs.segment_hand, "rfs": rfs.segment_hand}

FingerRois = Mapping[str, Image]


class RoiOptions(NamedTuple):
    """The subset of `MethodOptions` that determines the ROIs."""

    segmentation: str
    include_knuckle: bool
    resize: str

    @classmethod
    def from_options(cls, options: MethodOptions) -> "RoiOptions":
        return cls(options.segmentation, options.knuckle, options.resize)


CaptureRois = Mapping[tuple[Light, RoiOptions], FingerRois | Reason]


def extract_capture_rois(capture: Capture, requested_rois: Iterable[tuple[Light, RoiOptions]]) -> CaptureRois:
    """Return the finger ROIs of `capture`, or the rejection reason, for each of `requested_rois`.

    A light without a frame is omitted. As in the published methods, each light's frame is segmented
    independently.
    """
    hands: dict[tuple[Light, str], SegmentedHand] = {}
    rois: dict[tuple[Light, RoiOptions], FingerRois | Reason] = {}
    for light, roi_options in requested_rois:
        if (image := getattr(capture, light)) is None:
            continue
        try:
            if (key := (light, roi_options.segmentation)) not in hands:
                hands[key] = SEGMENTERS[roi_options.segmentation](image)
            rois[light, roi_options] = _extract_finger_rois(image, hands[key], roi_options)
        except CaptureRejectedError as error:
            rois[light, roi_options] = error.reason
    return rois


def _extract_finger_rois(image: Image, hand: SegmentedHand, roi_options: RoiOptions) -> FingerRois:
    """Return the ROI in `image` of each finger of `hand`, with columns from base to tip.

    An ROI is 30x150, or unscaled if `roi_options.resize` is "after".
    """
    regions = {}
    for name, finger in hand.fingers.items():
        region = locate_finger_region(
            finger,
            START_WITH_KNUCKLE if roi_options.include_knuckle else START_WITHOUT_KNUCKLE,
            end_fraction=1,
            width_fraction=1,
        )
        pixels = region.extract_pixels(
            image, max(1, round(region.height)), max(1, round(abs(region.width_vector)))
        )
        regions[name] = pixels if roi_options.resize == "after" else np.asarray(_resize_roi(pixels), np.uint8)
    return regions


def _resize_roi(plane: Image | Float32Array) -> cv2.typing.MatLike:
    return cv2.resize(plane, (ROI_WIDTH, ROI_HEIGHT), interpolation=cv2.INTER_AREA)


def compute_features(regions: FingerRois, descriptor: Descriptor, block_size: int) -> Float32Array:
    """Return the COV features of `descriptor` applied to `regions`, as (5, block rows, block columns).

    `block_size` is the side of a block in pixels. An absent finger is zeros.
    """
    features = np.zeros(
        (len(FINGER_NAMES), -(-ROI_HEIGHT // block_size), -(-ROI_WIDTH // block_size)), np.float32
    )
    for name, region in regions.items():
        features[FINGER_NAMES.index(name)] = compute_block_cov(
            np.asarray(_resize_roi(descriptor(region)), np.float32), block_size
        )
    return features


def build_missing_mask(shape: tuple[int, ...], options: MethodOptions) -> Mask:
    """Return a mask of the features to treat as missing: `options.part` of the finger `options.missing`.

    `shape` is (fingers, block rows, block columns). The last block columns are the fingertip.
    """
    missing_mask = np.zeros(shape, bool)
    if options.missing:
        distal_fraction = 1 / 3 if options.missing == "thumb" else 1 / 4
        missing_fraction = {"distal": distal_fraction, "intermediate": 1 / 2, "whole": 1}[options.part]
        start_column = shape[2] - round(missing_fraction * shape[2])
        missing_mask[options.used_fingers.index(options.missing), :, start_column:] = True
    return missing_mask

"""Intermediate recognition results for one frame, as a summary and an annotated image.

The annotated image is biometric data.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from models.capture import Image
from models.matching.codes import FeatureCode, encode_hand
from models.matching.layout import FINE_LAYOUT, FINGER_GRID, PALM_GRID
from models.palm_roi import PalmRoi, extract_palm_roi
from models.probe import build_textured_probe
from models.reasons import CaptureRejectedError
from models.segmentation.arfs import segment_hand
from models.segmentation.hand import Points, SegmentedHand
from models.segmentation.regions import locate_finger_region, locate_palm_region

OUTPUT_HEIGHT_PX = 640
# Colours are in BGR order.
_OUTLINE_COLOUR = (90, 220, 90)
_REGION_COLOUR = (40, 190, 255)
_POINT_COLOUR = (255, 90, 255)
_TEXT_COLOUR = (255, 255, 255)
_VERTICAL_BIT_COLOUR = (0, 110, 230)
_HORIZONTAL_BIT_COLOUR = (230, 120, 0)


@dataclass
class Inspection:
    """The output of each pipeline stage for `image`. A field is None if its stage did not complete."""

    image: Image
    hand: SegmentedHand | None = None
    palm_roi: PalmRoi | None = None
    feature_code: FeatureCode | None = None
    rejection: CaptureRejectedError | None = None

    def get_summary(self) -> dict[str, object]:
        return {
            "fingers": list(self.hand.fingers) if self.hand else [],
            "hand": self.hand and ("left" if self.hand.is_left else "right"),
            "level": self.palm_roi and round(self.palm_roi.mean_level),
            "sharpness": self.palm_roi and round(self.palm_roi.sharpness, 2),
            "blocks": self.feature_code and int(self.feature_code.block_mask.sum()),
            "reason": self.rejection and self.rejection.reason,
            "detail": self.rejection and f"{self.rejection}",
        }


def inspect_frame(image: Image) -> Inspection:
    inspection = Inspection(image)
    try:
        inspection.hand = segment_hand(image)
        inspection.palm_roi = extract_palm_roi(image, inspection.hand)
        inspection.feature_code = encode_hand(inspection.palm_roi)
        build_textured_probe({"white": inspection.palm_roi}, None)
    except CaptureRejectedError as error:
        inspection.rejection = error
    return inspection


def draw_inspection(inspection: Inspection) -> Image:
    """Return `inspection.image` in BGR with its outline, landmarks and regions, beside the feature code."""
    scale = OUTPUT_HEIGHT_PX / inspection.image.shape[0]
    size = (max(1, round(scale * inspection.image.shape[1])), OUTPUT_HEIGHT_PX)
    grey_image = cv2.resize(inspection.image, size, interpolation=cv2.INTER_AREA)
    canvas = np.asarray(cv2.cvtColor(grey_image, cv2.COLOR_GRAY2BGR), np.uint8)
    if inspection.hand:
        _draw_hand(canvas, inspection.hand, scale)
    if inspection.rejection:
        _draw_text(canvas, inspection.rejection.reason, 10 + 24j)
    return (
        np.hstack([canvas, _draw_feature_code(inspection.feature_code)])
        if inspection.feature_code
        else canvas
    )


def _draw_hand(canvas: Image, hand: SegmentedHand, scale: float) -> None:
    def to_pixel_coordinates(points: Points) -> np.ndarray:
        return (np.column_stack([points.real, points.imag]) * scale).round().astype(np.int32)

    regions = [locate_palm_region(hand), *map(locate_finger_region, hand.fingers.values())]
    cv2.polylines(canvas, [to_pixel_coordinates(hand.outline)], True, _OUTLINE_COLOUR, 1, cv2.LINE_AA)
    cv2.polylines(
        canvas,
        [to_pixel_coordinates(region.get_corners()) for region in regions],
        True,
        _REGION_COLOUR,
        1,
        cv2.LINE_AA,
    )
    points = list(hand.valleys)
    for name, finger in hand.fingers.items():
        half_width = 0.5j * finger.width * finger.direction
        points += [finger.tip, finger.base + half_width, finger.base - half_width]
        _draw_text(canvas, name, finger.tip * scale)
    for x, y in to_pixel_coordinates(np.array(points)).tolist():
        cv2.circle(canvas, (x, y), 3, _POINT_COLOUR, cv2.FILLED, cv2.LINE_AA)


def _draw_feature_code(feature_code: FeatureCode) -> Image:
    """Render `feature_code` as a BGR panel, with the palm above the four fingers.

    Bits of the vertical SPC sum are orange, bits of the horizontal sum are blue, and masked blocks are black.
    """
    words = feature_code.fine_words[FINE_LAYOUT.unshifted_indices] * feature_code.block_mask.repeat(
        FINE_LAYOUT.block_table[:, 4]
    )
    panel = np.zeros((OUTPUT_HEIGHT_PX, 3 * FINGER_GRID.column_count, 3), np.uint8)
    top = 0
    for grid, region_words in FINE_LAYOUT.split_by_region(words):
        zoom = 6 if grid is PALM_GRID else 3
        vertical_bits, horizontal_bits = (
            grid.unpack_cells(region_words).repeat(zoom, axis=1).repeat(zoom, axis=2)[..., None]
        )
        panel[top : top + zoom * grid.row_count] = (
            vertical_bits * _VERTICAL_BIT_COLOUR + horizontal_bits * _HORIZONTAL_BIT_COLOUR
        )
        top += zoom * grid.row_count + 14
    return panel


def _draw_text(canvas: Image, text: str, position: complex) -> None:
    cv2.putText(
        canvas,
        text,
        (int(position.real), int(position.imag)),
        cv2.FONT_HERSHEY_SIMPLEX,
        0.6,
        _TEXT_COLOUR,
        1,
        cv2.LINE_AA,
    )

"""Coding of the fingers in an infrared frame, after subtracting what visible light shows."""

import cv2
import numpy as np

from models.blur import make_gaussian_weights, subtract_row_means
from models.capture import Image
from models.jit import to_kernel_array
from models.matching.bits import WordArray
from models.matching.layout import BlockLayout, CellGrid, encode_all_shifts
from models.palm_roi import PalmRoi
from models.segmentation.hand import is_present
from models.segmentation.regions import Region, locate_finger_region, resample_region
from models.spc import Plane
from models.texture import to_log_levels
from models.veins.palm import filter_band
from models.veins.score import ADJACENT_PAIRS, VeinScorer

# All values were chosen on `tune`, at 850 nm. Stored templates depend on them. Pairs are (rows, columns).
_GRID = CellGrid(8, 64, 8, 16, 2, 5, 5)
_SIZE_PX, _MARGIN_PX, _MAX_SHIFT_PX = (16, 128), (10, 16), (3, 4)
_WIDTH_FRACTION = 0.7
_FILTERS = make_gaussian_weights(1), make_gaussian_weights(2)
_SHADING_LENGTH_PX = 21
_WITHOUT_MARGIN = tuple(slice(margin, -margin) for margin in _MARGIN_PX)
_SEARCH_WINDOW = tuple(slice(margin, -margin) for margin in np.subtract(_MARGIN_PX, _MAX_SHIFT_PX))
FINGER_VEIN_LAYOUT = BlockLayout(*[_GRID] * 4)
FINGER_VEIN_SCORER = VeinScorer(_GRID, np.kron(np.eye(4), ADJACENT_PAIRS), 2.41, (0.133, 0.096, 0.084))


def encode_finger_veins(palm_roi: PalmRoi, infrared_frame: Image, infrared_region: Region) -> WordArray:
    """Return the vein code of the four fingers of `palm_roi.hand` at every shift. An absent finger's is 0.

    The fingers are assumed to have moved with the palm, which is at `infrared_region` of `infrared_frame`.
    """
    rotation = infrared_region.width_vector / palm_roi.region.width_vector
    codes = []
    for finger in palm_roi.hand.ordered_fingers:
        residual = np.zeros(np.add(_SIZE_PX, np.multiply(_MARGIN_PX, 2)), np.float32)
        if is_present(finger):
            region = locate_finger_region(finger, width_fraction=_WIDTH_FRACTION)
            centre = infrared_region.centre + rotation * (region.centre - palm_roi.region.centre)
            moved_region = Region(centre, rotation * region.width_vector, region.height)
            residual = _subtract_visible(
                _extract_band(infrared_frame, moved_region), _extract_band(palm_roi.image, region)
            )
        codes.append(encode_all_shifts(_GRID, residual))
    return np.concatenate(codes)


def _extract_band(frame: Image, region: Region) -> Plane:
    pixels = resample_region(to_kernel_array(frame), region, _SIZE_PX, _MARGIN_PX, False)
    subtract_row_means(band := filter_band(to_log_levels(pixels), *_FILTERS), _SHADING_LENGTH_PX)
    return band


def _subtract_visible(infrared_band: Plane, visible_band: Plane) -> Plane:
    """Shift `infrared_band` onto `visible_band`, and subtract its least-squares prediction from that."""
    visible_centre = visible_band[_WITHOUT_MARGIN]
    *_, (x, y) = cv2.minMaxLoc(
        cv2.matchTemplate(infrared_band[_SEARCH_WINDOW], visible_centre, cv2.TM_CCOEFF_NORMED)
    )
    aligned_band = np.roll(infrared_band, (_MAX_SHIFT_PX[0] - y, _MAX_SHIFT_PX[1] - x), (0, 1))
    gain = (aligned_band[_WITHOUT_MARGIN] * visible_centre).sum() / (np.square(visible_centre).sum() + 1e-9)
    return np.asarray(aligned_band - gain * visible_band, np.float32)

"""Extraction of the hand's outline by thresholding, majority filtering and contour repair."""

from cmath import phase, rect
from math import radians

import cv2
import numpy as np
from cv2.typing import MatLike

from models.capture import Image
from models.jit import kernel, kernel_helper, to_kernel_array
from models.segmentation.digits import DIGIT_DTYPE, DigitArray, Mask, find_digits
from models.segmentation.hand import Points
from models.segmentation.morphology import apply_majority_filter, dilate_image
from models.segmentation.palm import PalmCandidate
from models.segmentation.sampling import downsample_window

WORKING_RADIUS_PX = 55  # approximate palm radius after downsampling; tuned on `tune`
# In palm radii.
WINDOW_RADIUS = 4.2  # from the palm's centre; beyond any fingertip
MAX_OBSTRUCTION_LENGTH = 0.35  # of an object that bridges a gap; slightly more than COEP's pegs
MIN_FRAGMENT_WIDTH = 0.3  # a narrower component is not part of a finger

MAX_HOLES = 24  # bounds the run time on a noisy image


class Silhouette:
    """A downsampled window around one palm candidate, in which outlines are traced at various thresholds."""

    def __init__(self, image: Image, palm: PalmCandidate) -> None:
        self._palm = palm
        self._factor = max(1, round(palm.radius / WORKING_RADIUS_PX))
        window_radius = WINDOW_RADIUS * palm.radius
        left = max(0, int(palm.centre.real - window_radius))
        top = max(0, int(palm.centre.imag - window_radius))
        right, bottom = int(palm.centre.real + window_radius), int(palm.centre.imag + window_radius)
        self._origin = complex(left, top) + (self._factor - 1) * (0.5 + 0.5j)
        self._pixels = downsample_window(to_kernel_array(image), self._factor, top, left, bottom, right)
        self._centre = (palm.centre - self._origin) / self._factor
        self._radius = palm.radius / self._factor
        self._local_max = dilate_image(self._pixels, 2 * round(0.1 * self._radius) + 1)

    def trace_outline(
        self, global_threshold: float, local_threshold: float, split_fingers: bool = False
    ) -> tuple[Points, DigitArray]:
        """Return the hand's closed outline and its digits, in frame pixels.

        Both arrays are empty if no contour contains the palm. A skin pixel must exceed two thresholds.
        `global_threshold` is a fraction of the range from the background level to the palm's level.
        `local_threshold` is a fraction of the range from the background level to the local maximum, and
        separates close fingers. If `split_fingers` is true, fingers that touch are also separated.
        """
        background_level = self._palm.background_level
        contrast = self._palm.skin_level - background_level
        mask = _threshold_skin(
            self._pixels, self._local_max, background_level, contrast, global_threshold, local_threshold
        )
        hand_contour, fragments, holes = self._find_contours(mask)
        if split_fingers and sum(self._split_touching_fingers(mask, hole) for hole in holes):
            hand_contour, fragments, holes = self._find_contours(mask)
        if hand_contour is not None and sum(
            self._connect_fragment(mask, hand_contour, fragment) for fragment in fragments
        ):
            hand_contour, _, holes = self._find_contours(mask)
        outline, digits = self._measure_contour(hand_contour)
        if not holes:
            return outline, digits
        gaps = [(gap - self._origin) / self._factor for gap in digits["gap_before"].tolist()]
        # Gaps nearer the centre are the sides of the palm, not gaps between fingers.
        gaps = [gap for gap in gaps if abs(gap - self._centre) > 1.2 * self._radius]
        if sum(self._open_obstructed_gap(mask, gaps, hole) for hole in holes):
            return self._measure_contour(self._find_contours(mask)[0])
        return outline, digits

    def _measure_contour(self, contour: MatLike | None) -> tuple[Points, DigitArray]:
        if contour is None:
            return np.empty(0, np.complex128), np.empty(0, DIGIT_DTYPE)
        outline, border_mask = _convert_contour(
            contour, self._centre, self._origin, self._factor, *self._pixels.shape
        )
        return outline, find_digits(outline, border_mask, self._palm.centre, self._palm.radius)

    def _find_contours(self, mask: MatLike) -> tuple[MatLike | None, list[MatLike], list[MatLike]]:
        """Return from `mask` the palm's contour (or None), the other large contours, and the hand's holes."""
        contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
        parents = hierarchy[0, :, 3].tolist() if contours else []
        hand_contour, fragments, holes = None, [], []
        for index, contour in enumerate(contours):
            if len(contour) < self._radius or parents[index] >= 0:
                continue
            if cv2.pointPolygonTest(contour, (self._centre.real, self._centre.imag), False) > 0:
                hand_contour = contour
                holes = [hole for hole, parent in zip(contours, parents, strict=True) if parent == index]
            else:
                fragments.append(contour)
        return hand_contour, fragments, sorted(holes, key=len)[-MAX_HOLES:]

    def _split_touching_fingers(self, mask: MatLike, hole: MatLike) -> bool:
        """Separate two touching fingers in `mask`, by erasing a line outwards from the `hole` between them.

        Returns False, and erases nothing, unless `hole` is long and points away from the palm's centre.
        """
        if len(hole) < 0.7 * self._radius:
            return False
        dx, dy, x, y = cv2.fitLine(hole, cv2.DIST_L2, 0, 0.01, 0.01).ravel().tolist()
        midpoint, axis = complex(x, y), complex(dx, dy)
        radial_offset = (midpoint - self._centre) / axis
        if abs(radial_offset.real) <= max(1.1 * self._radius, 1.4 * abs(radial_offset.imag)):
            return False
        _erase_line(mask, midpoint, midpoint + axis * np.sign(radial_offset.real) * 2 * self._radius)
        return True

    def _open_obstructed_gap(self, mask: MatLike, gaps: list[complex], hole: MatLike) -> bool:
        """Erase a line in `mask` from `hole` to a nearby point in `gaps`; return False if none is near.

        A ring or a positioning peg between two fingers turns the inner part of their gap into a hole.
        """
        outer_point = _find_furthest_point(hole, self._centre)
        for gap in gaps:
            offset = (outer_point - gap) / (self._centre - gap) * abs(self._centre - gap) / self._radius
            if 0 < offset.real < MAX_OBSTRUCTION_LENGTH and abs(offset.imag) < 0.1 + 0.3 * offset.real:
                _erase_line(mask, gap, outer_point)
                return True
        return False

    def _connect_fragment(self, mask: MatLike, hand_contour: MatLike, fragment: MatLike) -> bool:
        """Join `fragment` to `hand_contour` in `mask`, and return whether the two were joined.

        `fragment` is joined only if it resembles a finger end that a dark ring or a plaster has disconnected.
        """
        # The upright bounding box is a cheap test before `minAreaRect`.
        if min(cv2.boundingRect(fragment)[2:]) < MIN_FRAGMENT_WIDTH * self._radius:
            return False
        (x, y), sides, degrees = cv2.minAreaRect(fragment)
        width, length = sorted(sides)
        if not (
            MIN_FRAGMENT_WIDTH < width / self._radius < 0.75
            and cv2.contourArea(fragment) > 0.7 * width * length
        ):
            return False
        midpoint = complex(x, y)
        centre_vector = self._centre - midpoint
        axes = (rect(1, radians(degrees + rotation)) for rotation in (0, 90, 180, 270))
        axis = max(axes, key=lambda axis: (axis / centre_vector).real)
        if abs(phase(axis / centre_vector)) > 0.6:
            return False
        for gap in np.arange(0.1, 0.8, 0.1) * self._radius:
            end = midpoint + axis * (length / 2 + gap)
            if cv2.pointPolygonTest(hand_contour, (end.real, end.imag), False) > 0:
                half_width = 0.45j * width * axis
                corners = np.array(
                    [midpoint + half_width, end + half_width, end - half_width, midpoint - half_width]
                )
                cv2.fillConvexPoly(
                    mask, corners.view(np.float64).reshape(4, 2).round().astype(np.int32), (255,)
                )
                return True
        return False


@kernel
def _threshold_skin(
    pixels: Image,
    local_max: Image,
    background_level: float,
    contrast: float,
    global_threshold: float,
    local_threshold: float,
) -> Image:
    """Return the majority-filtered 0/1 skin mask of `pixels`.

    `local_max` is `pixels` dilated, and `contrast` is the skin level minus `background_level`. See
    `Silhouette.trace_outline` for `global_threshold` and `local_threshold`.
    """
    mask, slope = np.empty_like(pixels), np.float32(local_threshold)
    # The 1e-4 excludes a level that equals its threshold, despite rounding.
    offset = np.float32(background_level - local_threshold * background_level + 1e-4)
    min_threshold = int(min(background_level + global_threshold * contrast, 254))
    max_threshold = int(min(background_level + local_threshold * 1.1 * contrast, 254))
    for y in range(len(pixels)):
        for x in range(pixels.shape[1]):
            level = pixels[y, x]
            is_bright = (level > np.uint8(max_threshold)) | (
                np.float32(level) > offset + slope * np.float32(local_max[y, x])
            )
            mask[y, x] = is_bright & (level > np.uint8(min_threshold))
    return apply_majority_filter(mask)


@kernel
def _convert_contour(
    contour: MatLike, centre: complex, origin: complex, factor: int, row_count: int, column_count: int
) -> tuple[Points, Mask]:
    """Return `contour` in frame pixels, and a mask of the points that lie on the window's border.

    The window has shape (`row_count`, `column_count`), and its point p lies at `origin` + `factor` * p in the
    frame. The returned outline starts at the point nearest `centre`.
    """
    point_count, start = len(contour), _find_extreme_index(contour, centre, -1)
    outline, border_mask = np.empty(point_count, np.complex128), np.empty(point_count, np.bool_)
    for i in range(point_count):
        index = start + i - (point_count if start + i >= point_count else 0)
        x, y = contour[index, 0, 0], contour[index, 0, 1]
        outline[i] = complex(x * factor, y * factor) + origin
        border_mask[i] = x == 0 or y == 0 or x == column_count - 1 or y == row_count - 1
    return outline, border_mask


@kernel
def _find_furthest_point(contour: MatLike, centre: complex) -> complex:
    index = _find_extreme_index(contour, centre, 1)
    return complex(contour[index, 0, 0], contour[index, 0, 1])


@kernel_helper
def _find_extreme_index(contour: MatLike, centre: complex, sign: int) -> int:
    """Return the index of the first `contour` point furthest from `centre`, or nearest if `sign` is -1."""
    best_distance, best_index = -np.inf, 0
    for i in range(len(contour)):
        squared_distance = sign * (
            (contour[i, 0, 0] - centre.real) ** 2 + (contour[i, 0, 1] - centre.imag) ** 2
        )
        if squared_distance > best_distance:
            best_distance, best_index = squared_distance, i
    return best_index


def _erase_line(mask: MatLike, start: complex, end: complex) -> None:
    cv2.line(mask, (round(start.real), round(start.imag)), (round(end.real), round(end.imag)), (0,), 2)

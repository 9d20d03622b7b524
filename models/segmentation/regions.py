"""The regions of interest that are encoded: a rectangle inside each finger, and a square on the palm."""

from cmath import phase, rect
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.capture import Image
from models.jit import kernel, kernel_helper, to_kernel_array
from models.segmentation.anatomy import ANGLES
from models.segmentation.hand import FINGER_NAMES, Finger, Points, SegmentedHand
from models.segmentation.sampling import sample_grid

# All values were tuned on `tune`, and stored templates depend on them.
# Fractions of a finger's length or width.
KNUCKLE_FRACTION = 0.36  # included below the base: the lower knuckle and the pad that moves with the finger
FINGERTIP_FRACTION = 0.1  # excluded at the tip, whose rounded end does not fill a rectangle
INNER_WIDTH_FRACTION = 0.8
# In units of the span between the outer finger valleys.
PALM_SIDE = 1.35
PALM_CENTRE_OFFSET = 0.76
# Weight of the finger directions in the palm's orientation, because the valleys move as the fingers spread.
FINGER_DIRECTION_WEIGHT = 0.35


class Region(NamedTuple):
    """A rotated rectangle in frame pixels.

    `width_vector` is the rectangle's full width as x + iy, and points in the direction of increasing column.
    """

    centre: complex
    width_vector: complex
    height: float

    def get_corners(self) -> Points:
        return np.array(self._list_corners())

    def compute_corner_distance(self, other_region: "Region") -> float:
        """Return the maximum distance between corresponding corners of this region and `other_region`."""
        return max(
            abs(corner - other_corner)
            for corner, other_corner in zip(self._list_corners(), other_region._list_corners(), strict=True)
        )

    def _list_corners(self) -> list[complex]:
        half_diagonal = (self.width_vector + get_height_vector(self)) / 2
        half_antidiagonal = (self.width_vector - get_height_vector(self)) / 2
        return [
            self.centre + offset
            for offset in (-half_diagonal, half_antidiagonal, half_diagonal, -half_antidiagonal)
        ]

    def extract_pixels(
        self, image: Image, row_count: int, column_count: int, allow_aliasing: bool = False
    ) -> Image:
        return resample_region(
            to_kernel_array(image), self, (row_count, column_count), (0, 0), allow_aliasing
        )


@kernel_helper
def get_height_vector(region: Region) -> complex:
    """Return the vector that spans `region` in the direction of increasing row."""
    return 1j * region.height * region.width_vector / abs(region.width_vector)


@kernel
def resample_region(
    image: Image, region: Region, size: tuple[int, int], margin: tuple[int, int], allow_aliasing: bool
) -> Image:
    """Resample `region` of `image` to `size` (rows, columns), plus `margin` (rows, columns) on each side.

    The frame's border is replicated. `allow_aliasing` skips oversampling, for callers that only average.
    """
    (row_count, column_count), (margin_y, margin_x) = size, margin
    column_step, row_step = region.width_vector / column_count, get_height_vector(region) / row_count
    return sample_grid(
        image,
        region.centre,
        column_step,
        row_step,
        row_count + 2 * margin_y,
        column_count + 2 * margin_x,
        allow_aliasing,
    )


@kernel_helper
def compute_in_frame_mask(
    image: Image, region: Region, row_count: int, column_count: int
) -> NDArray[np.bool_]:
    """Return a (`row_count`, `column_count`) mask of the cells of `region` whose centres are in `image`."""
    mask, height_vector = np.empty((row_count, column_count), np.bool_), get_height_vector(region)
    for row in range(row_count):
        for column in range(column_count):
            cell_centre = (
                region.centre
                + ((row + 0.5) / row_count - 0.5) * height_vector
                + ((column + 0.5) / column_count - 0.5) * region.width_vector
            )
            mask[row, column] = 0 <= cell_centre.real < image.shape[1] and 0 <= cell_centre.imag < len(image)
    return mask


@kernel_helper
def locate_finger_region(
    finger: Finger,
    start_fraction: float = -KNUCKLE_FRACTION,
    end_fraction: float = 1 - FINGERTIP_FRACTION,
    width_fraction: float = INNER_WIDTH_FRACTION,
) -> Region:
    """Return a rectangle along `finger`, with columns increasing towards the tip.

    `start_fraction` and `end_fraction` are in finger lengths from the base, and `width_fraction` in widths.
    """
    axis = finger.tip - finger.base
    return Region(
        finger.base + axis * (start_fraction + end_fraction) / 2,
        axis * (end_fraction - start_fraction),
        width_fraction * finger.width,
    )


def locate_palm_region(hand: SegmentedHand) -> Region:
    """Return the square palm region below the finger valleys of `hand`.

    Rows increase towards the wrist. The region is not mirrored for either hand.
    """
    first_valley, _, last_valley = hand.valleys
    span = last_valley - first_valley if hand.is_left else first_valley - last_valley
    angle_errors = [
        phase(1j * finger.direction / span) - (model_angle if hand.is_left else -model_angle)
        for name, model_angle in zip(FINGER_NAMES[1:4], ANGLES[1:4].tolist(), strict=True)
        if (finger := hand.fingers.get(name)) and finger.visible_fraction > 0.5
    ]
    span *= rect(1, FINGER_DIRECTION_WEIGHT * sum(angle_errors) / max(len(angle_errors), 1))
    return Region(
        (first_valley + last_valley) / 2 + 1j * PALM_CENTRE_OFFSET * span,
        PALM_SIDE * span,
        PALM_SIDE * abs(span),
    )

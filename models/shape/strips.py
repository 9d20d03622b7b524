"""The ratio of the side frame to the white frame, measured in segments along each finger.

The ratio cancels reflectance, both skin texture and printed shading, and leaves the surface slope.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.capture import Image
from models.jit import kernel, kernel_helper
from models.segmentation.hand import Finger, is_present
from models.segmentation.regions import (
    FINGERTIP_FRACTION,
    KNUCKLE_FRACTION,
    Region,
    compute_in_frame_mask,
    locate_finger_region,
    resample_region,
)
from models.shape.alignment import (
    FINGER_WIDTH,
    PROFILE_ROWS,
    PROFILE_TOP,
    SEARCH_MARGIN,
    SEGMENT_COLUMNS,
    SEGMENT_COUNT,
    STRIP_ROWS,
    FloatArray,
    align_profiles,
)

SATURATION_LEVEL = 245  # grey level
MIN_LOG_RATIO = np.log(0.2)  # one bank gives a ratio of about 0.5; a much lower ratio means a shadow
MAX_UNLIT_RATIO = 0.3  # dark over white grey level of a finger; `doctor` allows the box about 0.2
# Subtracted from the slope of an edge-aligned segment. On `tune`, the shadow beside the edge of a paper
# cut-out can add this much.
EDGE_ALIGNMENT_PENALTY = 0.1
BANK_DIRECTIONS = (1, -1)  # the direction of each bank along `FingerStrips.width_vectors`

# The tone curve that the door sets on its camera: 16-bit output levels at these multiples of 1024 in linear
# intensity. A test checks the table against `hw.colour`.
_CURVE_INTENSITIES = (0, 1, 2, 3, 4, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64)
_CURVE_LEVELS = (
    *(0, 5033, 9309, 12312, 15225, 20534, 25212, 29167, 32696),
    *(35849, 38445, 42687, 45871, 48441, 50470, 54294, 57824, 65535),
)
# The inverse curve: the linear intensity of each 8-bit grey level, where 1 is sensor saturation.
INTENSITY_BY_LEVEL = np.interp(
    np.arange(256), np.array(_CURVE_LEVELS) / 257, np.array(_CURVE_INTENSITIES) / 64
)

# In finger lengths. The first code block lies on the palm, and each of the other three spans two segments.
_STRIP_END = 1 - FINGERTIP_FRACTION
_STRIP_START = -KNUCKLE_FRACTION + (KNUCKLE_FRACTION + _STRIP_END) / 4
_SEGMENT_ENDS = np.linspace(_STRIP_START, _STRIP_END, SEGMENT_COUNT + 1)[1:]
_SEGMENT_CENTRES = _SEGMENT_ENDS - (_STRIP_END - _STRIP_START) / SEGMENT_COUNT / 2
_PROFILE_ROW_OFFSETS = (np.arange(PROFILE_ROWS) - (PROFILE_ROWS - 1) / 2) / FINGER_WIDTH
# The dot product of a profile with these weights is the profile's least-squares slope.
_SLOPE_WEIGHTS = _PROFILE_ROW_OFFSETS / (_PROFILE_ROW_OFFSETS @ _PROFILE_ROW_OFFSETS)
_MIN_INTENSITY = INTENSITY_BY_LEVEL[1]
_STRIP_COLUMNS = SEGMENT_COUNT * SEGMENT_COLUMNS


class FingerStrips(NamedTuple):
    """The side-to-white ratio and the geometry of each finger segment."""

    positions: NDArray[np.complex128]  # (fingers, segments): centres in frame pixels
    width_vectors: NDArray[np.complex128]  # (fingers,): the vector across each finger
    usable_mask: NDArray[np.bool_]  # (fingers, segments): visible and not saturated
    log_ratios: FloatArray  # (banks, fingers, segments); NaN where the frames cannot be compared
    slopes: FloatArray  # (banks, fingers, segments): rise of the log ratio across a finger, towards the bank


class AlignedProfiles(NamedTuple):
    """The aligned cross-section profiles of the four fingers, which do not depend on the dark frame."""

    white_profiles: FloatArray  # (fingers, segments, PROFILE_ROWS): row means of the white frame
    side_profiles: FloatArray  # (fingers, banks, segments, PROFILE_ROWS); NaN where alignment failed
    reliable_mask: NDArray[np.bool_]  # (fingers, segments): aligned on texture, not on an edge
    visible_mask: NDArray[np.bool_]  # (fingers, segments)


@kernel
def align_fingers(white_frame: Image, side_frame: Image, fingers: tuple[Finger, ...]) -> AlignedProfiles:
    shape = len(fingers), SEGMENT_COUNT
    side_profiles = np.full((len(fingers), len(BANK_DIRECTIONS), SEGMENT_COUNT, PROFILE_ROWS), np.nan)
    aligned_profiles = AlignedProfiles(
        np.zeros((*shape, PROFILE_ROWS)), side_profiles, np.zeros(shape, np.bool_), np.zeros(shape, np.bool_)
    )
    for finger_index, finger in enumerate(fingers):
        if is_present(finger):
            white_strip = _extract_strip(white_frame, finger, 0)
            in_frame_mask = compute_in_frame_mask(white_frame, _locate_strip_region(finger), 2, SEGMENT_COUNT)
            align_profiles(
                white_strip,
                _extract_strip(side_frame, finger, SEARCH_MARGIN),
                side_profiles[finger_index],
                aligned_profiles.reliable_mask[finger_index],
            )
            _fill_row_means(aligned_profiles.white_profiles[finger_index], white_strip)
            for segment in range(SEGMENT_COUNT):
                is_visible = finger.visible_fraction > _SEGMENT_ENDS[segment]
                aligned_profiles.visible_mask[finger_index, segment] = (
                    is_visible and in_frame_mask[0, segment] and in_frame_mask[1, segment]
                )
    return aligned_profiles


@kernel
def compute_dark_profiles(dark_frame: Image, fingers: tuple[Finger, ...]) -> FloatArray:
    """Return the row means of `dark_frame` for `fingers`, as (fingers, segments, profile rows)."""
    means = np.zeros((len(fingers), SEGMENT_COUNT, PROFILE_ROWS))
    for finger_index, finger in enumerate(fingers):
        if is_present(finger):
            _fill_row_means(means[finger_index], _extract_strip(dark_frame, finger, 0))
    return means


@kernel_helper
def measure_strips(
    fingers: tuple[Finger, ...], aligned_profiles: AlignedProfiles, dark_profiles: FloatArray
) -> FingerStrips:
    """Compute the log ratio and its slope for every usable segment of `fingers`, for each bank direction.

    `aligned_profiles` holds the white and side profiles, and `dark_profiles` the ambient light.
    """
    shape, bank_shape = (len(fingers), SEGMENT_COUNT), (len(BANK_DIRECTIONS), len(fingers), SEGMENT_COUNT)
    strips = FingerStrips(
        np.zeros(shape, np.complex128),
        np.zeros(len(fingers), np.complex128),
        np.zeros(shape, np.bool_),
        np.full(bank_shape, np.nan),
        np.full(bank_shape, np.nan),
    )
    for finger_index, finger in enumerate(fingers):
        axis = finger.tip - finger.base
        for segment in range(SEGMENT_COUNT if is_present(finger) else 0):
            strips.positions[finger_index, segment] = finger.base + axis * _SEGMENT_CENTRES[segment]
            strips.width_vectors[finger_index] = 1j * axis / abs(axis) * finger.width
            white_profile = aligned_profiles.white_profiles[finger_index, segment]
            dark_profile = dark_profiles[finger_index, segment]
            strips.usable_mask[finger_index, segment] = (
                aligned_profiles.visible_mask[finger_index, segment]
                and white_profile.max() < SATURATION_LEVEL
            )
            for bank in range(len(BANK_DIRECTIONS)):
                side_profile = aligned_profiles.side_profiles[finger_index, bank, segment]
                if not strips.usable_mask[finger_index, segment] or np.isnan(side_profile[0]):
                    continue
                log_ratio, slope = _measure_log_ratio(
                    side_profile, white_profile, dark_profile, BANK_DIRECTIONS[bank]
                )
                # Ambient light above this ratio cannot be subtracted accurately.
                slope = 0 if dark_profile.max() > MAX_UNLIT_RATIO * white_profile.max() else slope
                if log_ratio > MIN_LOG_RATIO:
                    strips.log_ratios[bank, finger_index, segment] = log_ratio
                    strips.slopes[bank, finger_index, segment] = slope - (
                        0 if aligned_profiles.reliable_mask[finger_index, segment] else EDGE_ALIGNMENT_PENALTY
                    )
    return strips


@kernel_helper
def _locate_strip_region(finger: Finger) -> Region:
    return locate_finger_region(finger, _STRIP_START, _STRIP_END, STRIP_ROWS / FINGER_WIDTH)


@kernel_helper
def _extract_strip(image: Image, finger: Finger, margin: int) -> Image:
    return resample_region(
        image, _locate_strip_region(finger), (STRIP_ROWS, _STRIP_COLUMNS), (margin, margin), False
    )


@kernel_helper
def _fill_row_means(means: FloatArray, strip: Image) -> None:
    """Fill `means`, of shape (segments, `PROFILE_ROWS`), with each segment's central row means of `strip`."""
    for segment in range(SEGMENT_COUNT):
        for row in range(PROFILE_ROWS):
            total = 0
            for column in range(SEGMENT_COLUMNS):
                total += strip[PROFILE_TOP + row, np.uint64(segment * SEGMENT_COLUMNS + column)]
            means[segment, row] = total / SEGMENT_COLUMNS


@kernel_helper
def _measure_log_ratio(
    side_profile: FloatArray, white_profile: FloatArray, dark_profile: FloatArray, direction: int
) -> tuple[float, float]:
    """Return the mean of log(`side_profile` / `white_profile`), and its slope in `direction`.

    The slope is the lower of two estimates. The first estimate uses grey levels, and is valid for any camera.
    The second uses linear intensity minus the ambient light in `dark_profile`, because a shaded or backlit
    print can produce a slope in grey levels.
    """
    mean_log_ratio = grey_slope = linear_slope = 0.0
    for row in range(PROFILE_ROWS):
        log_ratio = np.log((side_profile[row] + 1) / (white_profile[row] + 1))
        ambient_intensity = _to_linear_intensity(dark_profile[row])
        side_intensity = _to_linear_intensity(side_profile[row]) - ambient_intensity
        white_intensity = _to_linear_intensity(white_profile[row]) - ambient_intensity
        mean_log_ratio += log_ratio / PROFILE_ROWS
        grey_slope += _SLOPE_WEIGHTS[row] * log_ratio
        linear_slope += _SLOPE_WEIGHTS[row] * np.log(
            max(side_intensity, _MIN_INTENSITY) / max(white_intensity, _MIN_INTENSITY)
        )
    return mean_log_ratio, min(direction * grey_slope, direction * linear_slope)


@kernel_helper
def _to_linear_intensity(level: float) -> float:
    index = min(int(level), 254)
    return float(
        INTENSITY_BY_LEVEL[index]
        + (level - index) * (INTENSITY_BY_LEVEL[index + 1] - INTENSITY_BY_LEVEL[index])
    )

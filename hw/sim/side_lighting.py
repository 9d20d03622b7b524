"""Synthesis of a frame lit by one white LED bank, from a white frame and a surface fitted to its silhouette.

The surface is Lambertian and the LED banks are point sources. `slopes` arrays have shape (2, rows, columns):
the gradient of the height towards the camera, along x (rightwards) and y (downwards).
"""

from cmath import rect
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from hw.colour import Image, apply_tone_curve, invert_tone_curve

Array = NDArray[Any]

FIELD_OF_VIEW_MM = 320  # Along the frame's long side, at the palm's distance.
WORKING_SIZE_PX = 384
# The maximum finger radius, as a fraction of the palm's radius. Wider regions are modelled with a flat top.
_MAX_FINGER_RADIUS_RATIO = 0.27
# The tone curve as lookup tables, which are many times faster than interpolation for whole frames.
_LEVEL_TO_INTENSITY = (invert_tone_curve(np.arange(256)) * 65535).astype(np.float32)
_INTENSITY_TO_LEVEL = apply_tone_curve(np.arange(65536) / 65535).round().astype(np.uint8)


@dataclass(frozen=True)
class LedBankGeometry:
    """The positions of the white LED banks. The defaults match the box in docs/hardware.md."""

    direction: complex  # Unit vector towards the lit bank, in frame coordinates. The other bank is opposite.
    offset_mm: float = 130
    distance_mm: float = 320
    gamma: float | None = None  # The camera's gamma, or None if it uses the Pi's tone curve.


def render_rounded_side_frame(white_frame: Image, depth_ratio: float = 0.8) -> Image:
    """Render the side frame for `white_frame` with rounded fingers, lit at right angles to the fingers.

    `depth_ratio` scales the fingers' curvature: 1 makes each finger a cylinder.
    """
    return render_single_bank(
        white_frame,
        depth_ratio * estimate_surface_slopes(white_frame),
        LedBankGeometry(estimate_lateral_direction(white_frame)),
    )


def render_flat_side_frame(white_frame: Image) -> Image:
    """Render the side frame of `white_frame` printed on a flat sheet."""
    return render_single_bank(
        white_frame,
        np.zeros((2, *_downsample_frame(white_frame).shape), np.float32),
        LedBankGeometry(estimate_lateral_direction(white_frame)),
    )


def render_opposite_bank(white_frame: Image, side_frame: Image) -> Image:
    """Render the frame lit by the other white bank: `white_frame` minus `side_frame`, in linear intensity."""
    return _to_grey_levels(
        cv2.LUT(white_frame, _LEVEL_TO_INTENSITY) - cv2.LUT(side_frame, _LEVEL_TO_INTENSITY)
    )


def render_single_bank(white_frame: Image, slopes: Array, geometry: LedBankGeometry) -> Image:
    """Scale `white_frame` by the lit bank's fraction of the irradiance on a surface with `slopes`.

    `geometry` gives the positions of the LED banks and the camera's gamma.
    """
    rows, columns = slopes.shape[1:]
    y, x = (np.arange(size, dtype=np.float32) - size / 2 for size in (rows, columns))
    mm_per_pixel = FIELD_OF_VIEW_MM / max(rows, columns)

    def compute_irradiance(bank_position: complex) -> Array:
        dx = float(bank_position.real) - x * mm_per_pixel
        dy = float(bank_position.imag) - y[:, None] * mm_per_pixel
        distance_squared = dx**2 + (dy**2 + geometry.distance_mm**2)
        normal_dot_light = (geometry.distance_mm - slopes[0] * dx - slopes[1] * dy).clip(1)
        return np.asarray(normal_dot_light / (distance_squared * np.sqrt(distance_squared)))

    lit_irradiance, opposite_irradiance = (
        compute_irradiance(sign * geometry.direction * geometry.offset_mm) for sign in (1, -1)
    )
    lit_fraction = cv2.resize(
        (lit_irradiance / (lit_irradiance + opposite_irradiance)) ** (1 / (geometry.gamma or 1)),
        white_frame.shape[::-1],
    )
    if geometry.gamma:
        return np.asarray(cv2.convertScaleAbs(white_frame * lit_fraction), np.uint8)
    return _to_grey_levels(cv2.LUT(white_frame, _LEVEL_TO_INTENSITY) * lit_fraction)


def estimate_surface_slopes(white_frame: Image) -> Array:
    """Return the slopes of the silhouette in `white_frame`, inflated so that each finger is a cylinder."""
    edge_distance = cv2.GaussianBlur(
        cv2.distanceTransform(_segment_skin(white_frame), cv2.DIST_L2, 5), (0, 0), 0.8
    )
    max_radius = max(_MAX_FINGER_RADIUS_RATIO * min(float(edge_distance.max()), WORKING_SIZE_PX / 3), 1)
    kernel = np.ones((2 * round(0.7 * max_radius) + 1,) * 2, np.uint8)
    radius = cv2.blur(cv2.dilate(edge_distance, kernel), (7, 7)).clip(1, max_radius)
    radial_offset = (1 - edge_distance / radius).clip(0, 0.95)
    slope_magnitude = radial_offset / np.sqrt(1 - radial_offset**2)
    return np.array(
        [cv2.Sobel(edge_distance, -1, *order, scale=1 / 8) * slope_magnitude for order in ((1, 0), (0, 1))]
    )


def estimate_lateral_direction(white_frame: Image) -> complex:
    """Return the unit vector (x + iy) that is perpendicular to the fingers in `white_frame`.

    Fingers are detected as narrow skin regions whose axes point at the palm's centre.
    """
    edge_distance = cv2.distanceTransform(np.pad(_segment_skin(white_frame), 1), cv2.DIST_L2, 5)
    _, palm_radius, _, palm_centre = cv2.minMaxLoc(edge_distance)
    outside_palm_mask = (
        cv2.distanceTransform((edge_distance < palm_radius / 2).view(np.uint8), cv2.DIST_L2, 5)
        > 0.6 * palm_radius
    )
    finger_mask = (outside_palm_mask & (edge_distance > 0.08 * palm_radius)).view(np.uint8)
    double_angle_sum = 0j  # Angles are doubled, so that opposite directions do not cancel.
    contours = cv2.findContours(finger_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    for moments in map(cv2.moments, contours):
        if area := moments["m00"]:
            double_axis_angle = np.angle(complex(moments["mu20"] - moments["mu02"], 2 * moments["mu11"]))
            radial_angle = np.angle(complex(moments["m10"], moments["m01"]) / area - complex(*palm_centre))
            double_angle_sum -= rect(
                min(area, palm_radius**2 / 5) * max(np.cos(double_axis_angle - 2 * radial_angle), 0),
                double_axis_angle,
            )
    return rect(1, float(np.angle(double_angle_sum)) / 2)


def _to_grey_levels(intensity: Array) -> Image:
    return np.asarray(_INTENSITY_TO_LEVEL.take(intensity.clip(0).astype(np.uint16)), np.uint8)


def _segment_skin(white_frame: Image) -> Image:
    """Return a 0/1 skin mask of `white_frame`, downsampled to `WORKING_SIZE_PX`.

    The threshold is relative to the local maximum, which separates adjacent fingers.
    """
    small_frame = _downsample_frame(white_frame)
    background_level, skin_level = np.percentile(small_frame[::4, ::4], (25, 88))
    local_max = cv2.dilate(small_frame, np.ones((9, 9), np.uint8))
    skin_mask = small_frame - background_level > np.maximum(
        0.2 * (skin_level - background_level) + 2, 0.5 * (local_max - background_level)
    )
    return np.asarray(cv2.medianBlur(skin_mask.view(np.uint8), 5), np.uint8)


def _downsample_frame(white_frame: Image) -> Array:
    scale = WORKING_SIZE_PX / max(white_frame.shape)
    return cv2.resize(white_frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)

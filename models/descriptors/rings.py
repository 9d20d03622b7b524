"""Descriptors of points on a circle: MSLBP, CBP, TPLBP and FPLBP. Equation numbers refer to the thesis."""

from functools import cache
from math import inf
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from models.capture import Image
from models.descriptors.base import Descriptor, Float32Array, LineLength, Radius
from models.descriptors.kernels import (
    OffsetTable,
    PixelOffset,
    build_offset_table,
    compare_pixels,
    compute_patch_distances,
    correlate_masks,
    pad_plane,
)

PointCount = Annotated[int, Field(ge=2, le=24, multiple_of=2)]  # float32 holds 24-bit codes exactly
TIE_TOLERANCE = 1e-4  # smaller differences between interpolated values are rounding error


def _compute_circle_offsets(point_count: int, radius: int) -> NDArray[np.float64]:
    """Return the (dy, dx) offsets of `point_count` points at `radius`, anticlockwise from the rightmost."""
    angles = 2 * np.pi * np.arange(point_count) / point_count
    return np.asarray(radius * np.stack([-np.sin(angles), np.cos(angles)], axis=1), np.float64).round(9)


@cache
def _build_ring_masks(point_count: int, radius: int) -> Float32Array:
    """Return bilinear interpolation masks for `point_count` points at `radius`, then for the centre."""
    offsets = np.vstack([_compute_circle_offsets(point_count, radius), (0, 0)])
    weights = np.maximum(0, 1 - abs(offsets[:, :, None] - np.arange(-radius, radius + 1)))
    return np.asarray(weights[:, 0, :, None] * weights[:, 1, None, :], np.float32)


@cache
def _build_plane_pair_table(bit_count: int, plane_offset: int, plane_count: int) -> OffsetTable:
    """Return a table in which bit p compares plane p with plane (p + `plane_offset`) % `plane_count`.

    The table has `bit_count` rows, one for each bit.
    """
    return build_offset_table(
        (PixelOffset(plane=bit), PixelOffset(plane=(bit + plane_offset) % plane_count), 2**bit)
        for bit in range(bit_count)
    )


@cache
def _build_centre_table(point_count: int) -> OffsetTable:
    return build_offset_table(
        (PixelOffset(plane=bit), PixelOffset(plane=point_count), 2**bit) for bit in range(point_count)
    )


def compute_ring_code(plane: Image | Float32Array, point_count: int, radius: int) -> Float32Array:
    """Return the circular LBP code (equation 5.3) of each pixel of `plane`.

    The circle has `point_count` points and a radius of `radius` pixels.
    """
    ring_planes = correlate_masks(pad_plane(plane, radius), radius, _build_ring_masks(point_count, radius))
    return compare_pixels(ring_planes, radius, _build_centre_table(point_count), -TIE_TOLERANCE, inf)


class Mslbp(Descriptor):
    """Multi-scale LBP (equation 5.3)."""

    points: PointCount = 8
    radius: Radius = 2

    def __call__(self, region: Image) -> Float32Array:
        return compute_ring_code(region, self.points, self.radius)


@cache
def _build_centralised_masks(point_count: int, radius: int) -> Float32Array:
    """Return the CBP masks, ordered so that mask i is compared with mask i + `point_count` / 2 + 1.

    The order is: the first half of the circle of `radius` pixels, the centre, the opposite points, and the
    mean of all points.
    """
    masks, half_count = _build_ring_masks(point_count, radius), point_count // 2
    return np.stack(
        [*masks[:half_count], masks[point_count], *masks[half_count:point_count], masks.mean(axis=0)]
    )


class Cbp(Descriptor):
    """Centralised binary pattern, in its standard form, because the paper and the thesis give no equation.

    A bit is set where opposite points, or the centre and the mean, differ by `threshold` or more.
    """

    points: PointCount = 8
    radius: Radius = 2
    threshold: float = Field(3, gt=0, le=255)

    def __call__(self, region: Image) -> Float32Array:
        bit_count, tolerance = self.points // 2 + 1, self.threshold - TIE_TOLERANCE
        ring_planes = correlate_masks(
            pad_plane(region, self.radius), self.radius, _build_centralised_masks(self.points, self.radius)
        )
        similarity_codes = compare_pixels(
            ring_planes,
            self.radius,
            _build_plane_pair_table(bit_count, bit_count, 2 * bit_count),
            -tolerance,
            tolerance,
        )
        return np.float32(2**bit_count - 1) - similarity_codes


@cache
def _build_patch_pairs(
    point_count: int, inner_radius: int, outer_radius: int, angular_offset: int
) -> OffsetTable:
    """Return offsets (dy1, dx1, dy2, dx2) that pair inner point p with outer point p + `angular_offset`.

    The circles at `inner_radius` and `outer_radius` each have `point_count` points.
    """
    pairs = np.hstack(
        [
            _compute_circle_offsets(point_count, inner_radius),
            np.roll(_compute_circle_offsets(point_count, outer_radius), -angular_offset, axis=0),
        ]
    )
    return np.rint(pairs).astype(np.int64)


class _PatchDescriptor(Descriptor):
    """The base class of descriptors that compare distances between square patches of side `width`.

    Each circle has `points` patches. A bit is set if one distance exceeds another by at least `tau`.
    """

    width: LineLength = 3
    points: PointCount = 8
    tau: float = 0.01

    def _compute_code(
        self,
        region: Image,
        inner_radius: int,
        outer_radius: int,
        angular_offset: int,
        bit_count: int,
        plane_offset: int,
    ) -> Float32Array:
        padding = max(inner_radius, outer_radius) + self.width // 2
        pairs = _build_patch_pairs(self.points, inner_radius, outer_radius, angular_offset)
        distances = compute_patch_distances(pad_plane(region, padding), padding, pairs, self.width)
        return compare_pixels(
            distances, padding, _build_plane_pair_table(bit_count, plane_offset, self.points), self.tau, inf
        )


class Tplbp(_PatchDescriptor):
    """Three-patch LBP (equation 5.7), with patch centres rounded to whole pixels and squared distances.

    `alpha` is the number of steps around the circle between the two patches that each bit compares.
    """

    radius: Radius = 2
    alpha: int = Field(5, ge=1, le=23)

    def __call__(self, region: Image) -> Float32Array:
        return self._compute_code(
            region, 0, self.radius, angular_offset=0, bit_count=self.points, plane_offset=self.alpha
        )


class Fplbp(_PatchDescriptor):
    """Four-patch LBP (equation 5.8), with patch centres rounded to whole pixels and squared distances.

    `inner` and `outer` are the radii of the two circles. `alpha` is the number of steps around the circle
    from an inner patch to its paired outer patch.
    """

    inner: Radius = 4
    outer: Radius = 5
    alpha: int = Field(1, ge=0, le=23)

    def __call__(self, region: Image) -> Float32Array:
        half_count = self.points // 2
        return self._compute_code(
            region,
            self.inner,
            self.outer,
            angular_offset=self.alpha,
            bit_count=half_count,
            plane_offset=half_count,
        )

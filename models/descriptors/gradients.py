"""Descriptors of the Sobel gradient: MSALBP and GDP. Equation numbers refer to the thesis."""

from math import radians
from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from models.capture import Image
from models.descriptors.base import Descriptor, Float32Array, Radius
from models.descriptors.kernels import compare_pixels, compute_atan2, pad_plane
from models.descriptors.rings import TIE_TOLERANCE, PointCount, compute_ring_code
from models.descriptors.square import NEIGHBOUR_TABLE


def _compute_sobel_gradients(region: Image) -> tuple[Float32Array, Float32Array]:
    """Return the Sobel gradients (Gy, Gx) of `region`, positive downwards and to the right.

    The signs determine where the angle wraps. As in the thesis, the signs were chosen empirically.
    """
    gx, gy = cv2.spatialGradient(region, borderType=cv2.BORDER_REPLICATE)
    return gy.astype(np.float32), gx.astype(np.float32)


class Msalbp(Descriptor):
    """Multi-scale Sobel angles LBP (equation 5.21). Table 5.1 also evaluates `sobel="amplitude"`."""

    points: PointCount = 8
    radius: Radius = 2
    sobel: Literal["angle", "amplitude"] = "angle"

    def __call__(self, region: Image) -> Float32Array:
        gy, gx = _compute_sobel_gradients(region)
        plane = compute_atan2(gy, gx) if self.sobel == "angle" else np.sqrt(gx * gx + gy * gy)
        return compute_ring_code(plane, self.points, self.radius)


class Gdp(Descriptor):
    """Gradient directional pattern (equation 5.15): one bit per neighbour with a similar gradient angle.

    `beta` is the tolerance in degrees. Table 5.5 gives 2 without a unit; the thesis's angles are in radians,
    so the default is 2 radians.
    """

    beta: float = Field(114.6, ge=0, le=360)

    def __call__(self, region: Image) -> Float32Array:
        tolerance = radians(self.beta) + TIE_TOLERANCE
        return compare_pixels(
            pad_plane(compute_atan2(*_compute_sobel_gradients(region)), 1),
            1,
            NEIGHBOUR_TABLE,
            -tolerance,
            tolerance,
        )

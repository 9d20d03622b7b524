"""Image feature enhancement (IFE). The paper and the thesis give no equations, so standard ones are used."""

from functools import cache
from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from models.capture import Image
from models.descriptors.base import Descriptor, Float32Array, Radius

ALPHA = 0.4  # the customary parameter of the exponential and Rayleigh ("bell") histograms


@cache
def _build_histogram_lut(histogram: str) -> Image:
    """Return a 256-entry lookup table from uniform grey levels to the distribution `histogram`.

    The distribution is truncated at level 255.
    """
    uniform_levels = np.linspace(0, 1, 256)
    curves = {
        "flat": uniform_levels,
        "exponential": -np.log1p(uniform_levels * np.expm1(-ALPHA)) / ALPHA,
        "bell": np.sqrt(-2 * ALPHA**2 * np.log1p(uniform_levels * np.expm1(-1 / (2 * ALPHA**2)))),
    }
    return np.asarray(np.rint(255 * curves[histogram]), np.uint8)


class Ife(Descriptor):
    """Image feature enhancement: CLAHE, plus the top-hat transform, minus the bottom-hat transform.

    `histogram` is the target distribution of grey levels, and `clip` is CLAHE's clip limit. `radius` is the
    radius in pixels of the square structuring element.
    """

    histogram: Literal["flat", "exponential", "bell"] = "exponential"
    clip: float = Field(3.55, gt=0, le=256)
    radius: Radius = 3

    def __call__(self, region: Image) -> Float32Array:
        equalised_image = cv2.LUT(
            cv2.createCLAHE(self.clip, (10, 2)).apply(region), _build_histogram_lut(self.histogram)
        )
        structuring_element = np.ones((2 * self.radius + 1,) * 2, np.uint8)
        top_hat = cv2.morphologyEx(equalised_image, cv2.MORPH_TOPHAT, structuring_element)
        bottom_hat = cv2.morphologyEx(equalised_image, cv2.MORPH_BLACKHAT, structuring_element)
        return cv2.subtract(cv2.add(equalised_image, top_hat), bottom_hat).astype(np.float32)

"""The paper's Surrounded Patterns Code descriptor. The door's feature code uses the same two SPC sums."""

from typing import Literal

import cv2
import numpy as np

from models.capture import Image
from models.descriptors.base import Descriptor, Float32Array, LineLength
from models.descriptors.kernels import pad_plane
from models.spc import compute_spc_sums


class Spc(Descriptor):
    """Surrounded Patterns Code: the magnitude of the vertical and horizontal sums (equation 3).

    The paper is ambiguous, so `reading` selects an interpretation. The alpha of equations 1 and 2 is "the
    sign of the subtraction", which makes each difference `absolute`. The text says that the two halves of a
    line cancel, which requires `signed` sums.
    """

    length: LineLength = 11
    reading: Literal["signed", "absolute"] = "signed"

    def __call__(self, region: Image) -> Float32Array:
        sums = compute_spc_sums(
            pad_plane(region, self.length // 2)[0], self.length, self.reading == "absolute", 1
        )
        return np.asarray(cv2.magnitude(sums[0], sums[1]), np.float32)

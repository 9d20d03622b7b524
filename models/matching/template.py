"""The stored form of an enrolled hand: fixed-size records of codes, and no image.

A template is up to `MAX_SAMPLES` texture samples, followed by up to as many vein samples. The vein samples
together are shorter than one texture sample, so the template's length gives both counts.
"""

from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from models.capture import LIGHTS, Light
from models.matching import coarse
from models.matching.codes import FeatureCode
from models.matching.layout import FINE_LAYOUT
from models.probe import Probe
from models.spc import Plane
from models.veins.check import VEIN_SAMPLE_DTYPE, VeinSamples

# The format number stored with each template, without and with vein samples. If regions or codes change, use
# a new number and migrate the data.
TEMPLATE_FORMAT, VEIN_TEMPLATE_FORMAT = 1, 2
MAX_SAMPLES = 3

SAMPLE_DTYPE = np.dtype(
    [
        ("fine", "<u8", (len(LIGHTS), len(FINE_LAYOUT.unshifted_indices))),
        ("coarse", "<u8", (coarse.WORD_COUNT,)),
        ("present", "?", (len(LIGHTS), len(FINE_LAYOUT.block_table))),
        ("skin", "<f4", (2,)),  # unused, but part of format 1; NaN means "not measured"
    ]
)
Template = NDArray[np.void]


def build_sample(probe: Probe) -> Template:
    """Return a one-sample template of `probe`.

    If `probe` has only one light, that light's code is stored for both, because the codes are very similar.
    """
    sample = np.zeros(1, SAMPLE_DTYPE)
    for light_index, light in enumerate(LIGHTS):
        feature_code = probe.get_feature_code(light if light in probe.palm_rois else probe.lights[0])
        sample["fine"][0, light_index] = feature_code.fine_words[FINE_LAYOUT.unshifted_indices]
        sample["present"][0, light_index] = feature_code.block_mask
    sample["coarse"][0] = coarse.to_words(probe.get_feature_code(probe.lights[0]).coarse_sums)
    sample["skin"] = np.nan
    return sample


class StoredProbe:
    """An adapter that uses a stored sample as a probe. Scores are slightly lower than with a live probe."""

    lights = LIGHTS

    def __init__(self, sample: np.void) -> None:
        coarse_sums = _estimate_coarse_sums(sample)
        self._codes = {
            light: FeatureCode(
                FINE_LAYOUT.to_probe_words(sample["fine"][light_index]),
                coarse_sums,
                sample["present"][light_index].copy(),
            )
            for light_index, light in enumerate(LIGHTS)
        }

    def get_feature_code(self, light: Light) -> FeatureCode:
        return self._codes[light]


def _estimate_coarse_sums(sample: np.void) -> Plane:
    """Estimate the coarse sums of `sample`, of which only the signs are stored, as (2, rows, columns).

    The magnitude is estimated as larger where the surrounding fine code agrees with the sign.
    """
    signs = coarse.to_bits(sample["coarse"])[coarse.BIT_INDEX_BY_CELL] * np.float32(2) - 1
    palm_cells, *finger_cells = (
        sum(grid.unpack_cells(region_words) - np.float32(0.5) for grid, region_words in region_by_light)
        for region_by_light in zip(*map(FINE_LAYOUT.split_by_region, sample["fine"]), strict=True)
    )
    fine_cells = np.concatenate([palm_cells, np.concatenate(finger_cells, axis=1)], axis=2)
    local_means = np.array([cv2.GaussianBlur(plane, (3, 3), 0)[::2, ::2] for plane in fine_cells])
    return np.ascontiguousarray(signs + local_means, np.float32)


def pack_template(samples: Iterable[Template]) -> bytes:
    return b"".join(sample.tobytes() for sample in samples)


def unpack_template(template_bytes: bytes) -> Template:
    """Return a zero-copy view of the texture samples of `template_bytes`, as `SAMPLE_DTYPE` records."""
    return np.frombuffer(template_bytes, SAMPLE_DTYPE, len(template_bytes) // SAMPLE_DTYPE.itemsize)


def unpack_vein_samples(template_bytes: bytes) -> VeinSamples:
    """Return the vein samples of `template_bytes`. There are none if it was enrolled without infrared."""
    return np.frombuffer(template_bytes[unpack_template(template_bytes).nbytes :], VEIN_SAMPLE_DTYPE)


def get_template_format(template_bytes: bytes) -> int:
    return VEIN_TEMPLATE_FORMAT if len(unpack_vein_samples(template_bytes)) else TEMPLATE_FORMAT

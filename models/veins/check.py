"""The vein check: the infrared frame must show live skin, and the veins of the hand that matched."""

from math import sqrt

import numpy as np
from numpy.typing import NDArray

from models.capture import LIGHTS, Image, Light
from models.reasons import CaptureRejectedError, Reason
from models.veins.fingers import FINGER_VEIN_LAYOUT, FINGER_VEIN_SCORER, encode_finger_veins
from models.veins.palm import PALM_VEIN_LAYOUT, PALM_VEIN_SCORER, PalmRois, VeinMeasurement, measure_veins
from models.veins.score import compute_similarities

# All values were chosen on `tune`, at 850 nm.
# With the white frame, the crease correlation is 0.28 to 0.66 for a live hand, at most 0.16 for another
# hand's infrared frame, and over 0.68 for 99 in 100 prints of the white or blue frame.
MIN_CREASE_CORRELATIONS: dict[Light, float] = {"white": 0.21, "blue": 0.12}
MAX_CREASE_CORRELATION = 0.68
# Infrared over visible contrast in the crease band. A live hand reaches 0.35 with white and 0.27 with blue.
MIN_CONTRAST_RATIOS: dict[Light, float] = {"white": 0.28, "blue": 0.2}
# The rise of the crease correlation since enrolment, in Fisher's z. For a live hand its standard deviation is
# 0.054. Its mean is 0.29 for a print of a photograph under red light, which shows some veins.
# Such a print also matches the veins less well, so the allowed rise grows with the vein score, to a limit.
BASE_CREASE_RISE, CREASE_RISE_PER_SCORE, MAX_CREASE_RISE = 0.1, 0.004, 0.19
MIN_CREASE_FRACTION = 0.45  # of the enrolled correlation. A live hand keeps over 0.7 with the white frame.
# In standard deviations above the impostor mean. A live palm scores about 25, and over 8 with a poor camera.
# A blank frame, or a sharp or blurred print of the white or blue frame, scores under 5.
MIN_VEIN_SCORE = 6.0  # Impostors' scores have a longer upper tail than a normal distribution.
MIN_LOW_CONTRAST_SCORE = 9.0  # A palm that scores this is not blank, however low its contrast.
FINGER_WEIGHT = 0.7  # relative to the palm

VEIN_SAMPLE_DTYPE = np.dtype(
    [
        ("palm", "<u8", (len(PALM_VEIN_LAYOUT.unshifted_indices),)),
        ("fingers", "<u8", (len(FINGER_VEIN_LAYOUT.unshifted_indices),)),
        ("crease_correlation", "<f4", (len(LIGHTS),)),  # NaN for a light that the capture lacked
    ]
)
VeinSamples = NDArray[np.void]


def check_veins(palm_rois: PalmRois, infrared_frame: Image, enrolled_samples: VeinSamples) -> None:
    """Raise `CaptureRejectedError` unless `infrared_frame` is live skin that matches `enrolled_samples`.

    `palm_rois` are the visible palms of the same capture. With no samples, only the skin is checked.
    """
    enrolled_correlations = {
        light: correlations[np.isfinite(correlations)]
        for light, correlations in zip(LIGHTS, enrolled_samples["crease_correlation"].T, strict=True)
    }
    light = max(palm_rois, key=lambda light: (enrolled_correlations[light].size > 0, light == "white"))
    measurement = measure_veins(palm_rois, light, infrared_frame, enrolled_samples["palm"])
    score = PALM_VEIN_SCORER.compute_score(measurement.similarities) if len(enrolled_samples) else 0.0
    if not score >= MIN_LOW_CONTRAST_SCORE:
        _check_contrast(measurement)
    if enrolled_correlations[light].size:
        crease_rise = _check_crease_change(measurement, enrolled_correlations[light])
    else:
        _check_crease_range(measurement)
        crease_rise = 0.0
    if not len(enrolled_samples):
        return
    min_score = max(MIN_VEIN_SCORE, (crease_rise - BASE_CREASE_RISE) / CREASE_RISE_PER_SCORE)
    if score < min_score:  # A cupped palm matches poorly, but its fingers keep their shape.
        finger_words = encode_finger_veins(palm_rois[light], infrared_frame, measurement.infrared_region)
        finger_score = FINGER_VEIN_SCORER.compute_score(
            compute_similarities(
                finger_words, enrolled_samples["fingers"].copy(), FINGER_VEIN_LAYOUT.block_table
            )
        )
        score = (score + FINGER_WEIGHT * finger_score) / sqrt(1 + FINGER_WEIGHT**2)
    if not score >= min_score:
        raise CaptureRejectedError(Reason.VEINS_DIFFER, f"vein score {score:.2f}, {min_score:.2f} needed")


def build_vein_sample(palm_rois: PalmRois, infrared_frame: Image) -> VeinSamples:
    """Return one `VEIN_SAMPLE_DTYPE` record. Raises `CaptureRejectedError` unless the frame is live skin."""
    measurements = {light: measure_veins(palm_rois, light, infrared_frame) for light in palm_rois}
    _check_contrast(measurement := measurements.get("white") or measurements["blue"])
    _check_crease_range(measurement)
    sample = np.zeros(1, VEIN_SAMPLE_DTYPE)
    sample["palm"] = measurement.words[PALM_VEIN_LAYOUT.unshifted_indices]
    finger_words = encode_finger_veins(
        palm_rois[measurement.light], infrared_frame, measurement.infrared_region
    )
    sample["fingers"] = finger_words[FINGER_VEIN_LAYOUT.unshifted_indices]
    sample["crease_correlation"] = [
        measurements[light].crease_correlation if light in measurements else np.nan for light in LIGHTS
    ]
    return sample


def _check_contrast(measurement: VeinMeasurement) -> None:
    """Reject a blank infrared frame, as ink that is transparent to infrared would give."""
    if not measurement.contrast_ratio >= (min_ratio := MIN_CONTRAST_RATIOS[measurement.light]):
        raise CaptureRejectedError(
            Reason.NO_VEINS,
            f"infrared/{measurement.light} contrast {measurement.contrast_ratio:.3f}, {min_ratio} needed",
        )


def _check_crease_range(measurement: VeinMeasurement) -> None:
    """Reject an infrared frame that shows another palm behind a print, or that copies the visible frame."""
    min_correlation = MIN_CREASE_CORRELATIONS[measurement.light]
    if not min_correlation <= measurement.crease_correlation <= MAX_CREASE_CORRELATION:
        raise CaptureRejectedError(
            Reason.NO_VEINS,
            f"infrared/{measurement.light} correlation {measurement.crease_correlation:.3f}, "
            f"{min_correlation} to {MAX_CREASE_CORRELATION} needed",
        )


def _check_crease_change(measurement: VeinMeasurement, enrolled_correlations: NDArray[np.float32]) -> float:
    """Reject an infrared frame that lacks the hand's creases, or shows them as clearly as a photograph.

    Returns the rise of the crease correlation over `enrolled_correlations`, in Fisher's z.
    """
    min_correlation = MIN_CREASE_FRACTION * enrolled_correlations.mean()
    if not measurement.crease_correlation >= min_correlation:
        raise CaptureRejectedError(
            Reason.NO_VEINS,
            f"infrared/{measurement.light} correlation {measurement.crease_correlation:.3f}, "
            f"{min_correlation:.3f} needed",
        )
    rise = np.arctanh(measurement.crease_correlation) - np.arctanh(enrolled_correlations).mean()
    if not rise <= MAX_CREASE_RISE:
        raise CaptureRejectedError(
            Reason.NO_VEINS, f"creases are {rise:.3f} clearer than at enrolment, {MAX_CREASE_RISE} allowed"
        )
    return float(rise)

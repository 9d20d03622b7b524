"""Overrides for a libcamera tuning that disable scene-adaptive processing and channel mixing."""

from typing import Any

from hw.colour import TONE_CURVE

_IDENTITY_MATRIX = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]

# Most of these algorithms have no runtime control. `PiSensor` uses runtime controls to fix the exposure,
# white balance, focus and denoising.
_ALGORITHM_OVERRIDES: dict[str, dict[str, Any]] = {
    "rpi.contrast": {"ce_enable": 0, "gamma_curve": [value for point in TONE_CURVE for value in point]},
    "rpi.alsc": {"n_iter": 0},  # Keeps the calibrated lens shading, and disables adaptation to the scene.
    "rpi.sharpen": {"strength": 0.0},  # Sharpening acts on luma, so it affects white frames more than blue.
    "rpi.ccm": {"ccms": [{"ct": 4000, "ccm": _IDENTITY_MATRIX}]},
}


def disable_adaptive_tuning(tuning: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `tuning` with the overrides applied. `tuning` must be in format version 2."""
    algorithms = [
        {name: settings | _ALGORITHM_OVERRIDES.get(name, {}) for name, settings in algorithm.items()}
        for algorithm in tuning["algorithms"]
    ]
    return tuning | {"algorithms": algorithms}

"""Checks of the LEDs, the window and stray light, from frames of the empty box."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from hw.camera import Image

# In grey levels. Tuned on a simulation of the box in docs/hardware.md, and not tested on a real one.
_MIN_MEAN_INCREASE = 2.0
_MIN_GREY_PATCH_INCREASE = 10.0
_GREY_PATCH_CELL_COUNT = 9  # Of 64 x 48 cells. The lid's 4 x 4 patch fills 3 x 3 at any alignment.
_MAX_DARK_LEVEL = 25.0
_MAX_BACKGROUND_LEVEL = 60.0
_BRIGHT_SPOT_THRESHOLD = 30.0
_MAX_BRIGHT_SPOT_FRACTION = 0.02  # Of the frame's area.
_MIN_BANK_FRACTION = 0.15  # Of the increase in grey level from both banks.

LED_BANKS_COMPONENT = "white banks"
INFRARED_COMPONENT = "infrared light"


@dataclass(frozen=True)
class CheckResult:
    """The result of checking one `component` of the box.

    `measurement` describes what was observed. `remedy` tells the installer what to do if the check failed.
    """

    component: str
    ok: bool | None  # None if the check could not be run.
    measurement: str
    remedy: str


SINGLE_BANK_RESULT = CheckResult(
    LED_BANKS_COMPONENT,
    False,
    "the box has no second bank of white LEDs, so it cannot tell a hand from paper, and a hand needs a code",
    "wire the white LEDs as two banks and set box.pins.side, as docs/hardware.md shows",
)
_NO_INFRARED_RESULT = CheckResult(
    INFRARED_COMPONENT,
    None,
    "not wired, so the box cannot check veins, and a print wrapped round real fingers may get in",
    "fit infrared LEDs and a NoIR camera, and set box.pins.infrared, as docs/hardware.md shows",
)


def check_empty_box(
    dark_frame: Image,
    blue_frame: Image,
    white_frame: Image,
    side_frame: Image | None,
    infrared_frame: Image | None,
) -> list[CheckResult]:
    """Return a check result for the stray light, each light, the white banks, the background and the window.

    `dark_frame` is unlit, and `blue_frame` and `white_frame` are lit by one light each. `side_frame` is None
    if the box has only one bank of white LEDs, and `infrared_frame` if it has no infrared LEDs.

    The box must be empty: a hand in the box is reported as a dirty window.
    """
    dark_levels = downsample_frame(dark_frame)
    increases = {
        "blue": downsample_frame(blue_frame) - dark_levels,
        "white": downsample_frame(white_frame) - dark_levels,
    }
    max_increase = np.maximum(increases["blue"], increases["white"])
    stray_level, background_level = float(np.percentile(dark_levels, 95)), float(np.median(max_increase))
    spot_fraction = float(np.mean(max_increase > background_level + _BRIGHT_SPOT_THRESHOLD))
    return [
        CheckResult(
            "stray light",
            stray_level <= _MAX_DARK_LEVEL,
            f"grey level {stray_level:.0f} with the lights off (at most {_MAX_DARK_LEVEL:.0f})",
            "shade the opening, seal the box's joints, and check that no LED is stuck on",
        ),
        _check_light("blue light", increases["blue"]),
        _check_light("white light", increases["white"]),
        SINGLE_BANK_RESULT
        if side_frame is None
        else _check_led_banks(increases["white"], downsample_frame(side_frame) - dark_levels),
        _NO_INFRARED_RESULT
        if infrared_frame is None
        else _check_infrared_light(increases["white"], downsample_frame(infrared_frame) - dark_levels),
        CheckResult(
            "background",
            background_level <= _MAX_BACKGROUND_LEVEL,
            f"grey level {background_level:.0f} when lit (at most {_MAX_BACKGROUND_LEVEL:.0f})",
            "line the box with matt black and keep the LEDs' beams off its walls",
        ),
        CheckResult(
            "window",
            spot_fraction <= _MAX_BRIGHT_SPOT_FRACTION,
            f"bright patches cover {spot_fraction:.0%} of the view (at most {_MAX_BRIGHT_SPOT_FRACTION:.0%})",
            "clean the window and take out anything left in the box",
        ),
    ]


class BankReference:
    """The cells of the empty box that one or both banks brighten most, from `dark_frame` to `lit_frame`."""

    def __init__(self, dark_frame: Image, lit_frame: Image) -> None:
        dark_levels, lit_levels = downsample_frame(dark_frame).ravel(), downsample_frame(lit_frame).ravel()
        self._cell_indexes = np.argsort(lit_levels - dark_levels)[-_GREY_PATCH_CELL_COUNT:]
        self._min_level = (dark_levels + lit_levels)[self._cell_indexes].mean() / 2

    def is_lit(self, levels: NDArray[np.float32]) -> bool:
        """Return whether the downsampled frame `levels` shows at least half of the bank's increase."""
        return bool(levels.ravel()[self._cell_indexes].mean() >= self._min_level)


def is_light_visible(increase: NDArray[np.float32]) -> bool:
    """Return whether `increase`, a difference of two downsampled frames, passes the check of a light."""
    return bool(_check_light("light", increase).ok)


def _check_light(component: str, increase: NDArray[np.float32]) -> CheckResult:
    """Check that a light brightens either the whole frame or the grey reference patch on the box's lid.

    `component` names the light in the result. `increase` is the lit frame minus the dark frame. The tone
    curve is linear near black, so a good black flock lining may barely brighten, whereas the grey patch
    brightens measurably.
    """
    mean_increase = float(increase.mean())
    patch_increase = float(np.sort(increase, axis=None)[-_GREY_PATCH_CELL_COUNT])
    return CheckResult(
        component,
        mean_increase >= _MIN_MEAN_INCREASE or patch_increase >= _MIN_GREY_PATCH_INCREASE,
        f"adds {patch_increase:z.0f} grey levels to the lid's patch "
        f"and {mean_increase:z.1f} to the whole view "
        f"(at least {_MIN_GREY_PATCH_INCREASE:.0f} or {_MIN_MEAN_INCREASE:.0f})",
        "check the LEDs, their supply, their driver and its pin, and that the lid's grey patch is in view",
    )


def _check_infrared_light(
    white_increase: NDArray[np.float32], infrared_increase: NDArray[np.float32]
) -> CheckResult:
    """Check the infrared light. The arguments are the white and infrared frames minus the dark frame.

    A failure suspends the vein check, so a covered lens, which hides every light, must not cause one.
    """
    if (result := _check_light(INFRARED_COMPONENT, infrared_increase)).ok:
        return result
    if not is_light_visible(white_increase):
        return CheckResult(INFRARED_COMPONENT, None, "the white light is out", "")
    return CheckResult(
        INFRARED_COMPONENT,
        False,
        "the camera sees no infrared light, so the box cannot check veins, and a hand needs a code",
        "check the LEDs, their driver and that the camera is a NoIR. If none are fitted, delete "
        "box.pins.infrared",
    )


def _check_led_banks(total_increase: NDArray[np.float32], side_increase: NDArray[np.float32]) -> CheckResult:
    """Check that each white LED bank brightens at least `_GREY_PATCH_CELL_COUNT` downsampled pixels.

    `total_increase` and `side_increase` are the white and side frames minus the dark frame. The pixels may be
    anywhere in the frame, so that a card that shades one bank does not cause a fault.
    """
    if not is_light_visible(total_increase):
        return CheckResult(LED_BANKS_COMPONENT, None, "the white light is out", "")
    min_increase = np.maximum(_MIN_BANK_FRACTION * total_increase, _MIN_MEAN_INCREASE)
    for bank_name, pin_name, increase in (
        ("second", "side", side_increase),
        ("first", "white", total_increase - side_increase),
    ):
        if np.count_nonzero(increase >= min_increase) < _GREY_PATCH_CELL_COUNT:
            cause = f"the {bank_name} bank of white LEDs gives no light, so a hand needs a code"
            return CheckResult(
                LED_BANKS_COMPONENT, False, cause, f"check its LEDs, their driver and box.pins.{pin_name}"
            )
    return CheckResult(LED_BANKS_COMPONENT, True, "each lights the empty box", "")


def downsample_frame(image: Image) -> NDArray[np.float32]:
    return np.asarray(cv2.resize(image, (64, 48), interpolation=cv2.INTER_AREA), np.float32)

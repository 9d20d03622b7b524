"""The scene that the simulated sensor renders."""

import time
from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from hw.camera import Image
from hw.colour import apply_tone_curve, invert_tone_curve
from hw.sim.faults import Fault
from hw.sim.side_lighting import render_opposite_bank, render_rounded_side_frame

FRAME_SIZE = (768, 576)
LED_NAMES = ("blue", "white", "side", "infrared")  # "white" and "side" are the two banks of white LEDs.
_DEAD_LEDS_BY_FAULT: dict[Fault, set[str]] = {
    "dead_blue": {"blue"},
    "dead_white": {"white", "side"},
    "dead_first_bank": {"white"},
    "dead_second_bank": {"side"},
    "dead_infrared": {"infrared"},
}
_AMBIENT_LEVEL = 3
_WALL_LEVEL = 20  # Matt black reflects some light.
_GREY_PATCH_LEVEL = 60  # The reference patch on the lid, in a corner of the frame.
_SMEAR_LEVEL = 70
_SCREEN_EMISSION_RATIO = 0.8


@dataclass(frozen=True)
class _HandFrames:
    blue_frame: Image
    white_frame: Image
    side_frame: Image
    infrared_frame: Image | None = None

    @cached_property
    def opposite_side_frame(self) -> Image:
        return render_opposite_bank(self.white_frame, self.side_frame)

    def select_frame(self, lit_leds: Set[str]) -> Image:
        """Return the frame under `lit_leds`, which must not be empty."""
        if "blue" in lit_leds:
            return self.blue_frame
        if "side" in lit_leds:
            return self.white_frame if "white" in lit_leds else self.side_frame
        if "white" in lit_leds:
            return self.opposite_side_frame
        return self.white_frame if self.infrared_frame is None else self.infrared_frame


class Scene:
    """The simulated box's interior, an optional hand and the active faults.

    Rendered frames have the size of the most recently set hand image.
    """

    def __init__(self) -> None:
        self.faults: set[Fault] = set()
        self._trajectory = ((0.0, 0.0), (0.0, 0.0))  # (start time, end time), (start position, end position)
        wall_frame = np.full(FRAME_SIZE[::-1], _WALL_LEVEL, np.uint8)
        self._hand = _HandFrames(wall_frame, wall_frame, wall_frame)

    @property
    def hand_position(self) -> float:
        """The hand's position, from 0 (outside the box) to 1 (fully inserted)."""
        return self._interpolate_position(time.monotonic())

    @hand_position.setter
    def hand_position(self, position: float) -> None:
        self.move_hand(position, 0)

    def _interpolate_position(self, timestamp: float) -> float:
        return float(np.interp(timestamp, *self._trajectory))

    def move_hand(self, position: float, seconds: float) -> None:
        """Start moving the hand to `position` over `seconds`.

        The motion is continuous, because the hand would be detected as still between discrete steps.
        """
        now = time.monotonic()
        self._trajectory = (now, now + seconds), (self.hand_position, position)

    @property
    def motion_end_time(self) -> float:
        """The monotonic time at which the latest movement ends."""
        return self._trajectory[0][1]

    @property
    def has_infrared_image(self) -> bool:
        return self._hand.infrared_frame is not None

    def set_hand_frames(
        self, blue: Image, white: Image, side: Image | None = None, infrared: Image | None = None
    ) -> None:
        """Set the hand's frame for each lighting, without changing the hand's position.

        If `side` is None, a side frame with rounded fingers is rendered from `white`.
        """
        white = _resize_to_match(blue, white)
        self._hand = _HandFrames(
            blue,
            white,
            render_rounded_side_frame(white) if side is None else _resize_to_match(blue, side),
            None if infrared is None else _resize_to_match(blue, infrared),
        )

    def render_frame(self, lit_leds: Set[str], timestamp: float) -> Image:
        """Return the noiseless greyscale frame at the monotonic `timestamp`, at the nominal exposure.

        `lit_leds` are the `LED_NAMES` whose pins are on.
        """
        hand, faults = self._hand, self.faults
        if "ignores_lights" in faults:
            lit_leds = {"white", "side"}
        lit_leds = lit_leds - {
            led for fault, leds in _DEAD_LEDS_BY_FAULT.items() if fault in faults for led in leds
        }
        intensity = 1 if lit_leds & {"blue", "infrared"} else len(lit_leds) / 2
        wall_level, patch_level, smear_level = apply_tone_curve(
            intensity * invert_tone_curve([_WALL_LEVEL, _GREY_PATCH_LEVEL, _SMEAR_LEVEL])
        ).round()
        frame = np.full(hand.blue_frame.shape, wall_level if intensity else _AMBIENT_LEVEL, np.uint8)
        if intensity:
            frame[: hand.blue_frame.shape[0] // 12, : hand.blue_frame.shape[1] // 16] = patch_level
        if visible_width := round(self._interpolate_position(timestamp) * hand.blue_frame.shape[1]):
            if intensity:
                frame[:, -visible_width:] = hand.select_frame(lit_leds)[:, :visible_width]
            elif "screen" in faults:
                frame[:, -visible_width:] = hand.white_frame[:, :visible_width] * _SCREEN_EMISSION_RATIO
        if intensity and "dirty_window" in faults:
            _draw_smear(frame, int(smear_level))
        return frame


def _resize_to_match(reference: Image, image: Image) -> Image:
    return np.asarray(cv2.resize(image, reference.shape[::-1], interpolation=cv2.INTER_AREA), np.uint8)


def _draw_smear(frame: Image, level: int) -> None:
    """Simulate grease on the window: blur a region of `frame` in place, with `level` as its minimum."""
    rows, columns = frame.shape
    patch = frame[rows // 4 : rows // 2, columns // 4 : columns // 2]
    patch[:] = np.maximum(cv2.blur(patch, (15, 15)), level)

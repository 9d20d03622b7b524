"""Hand fixtures for the guest, written as image files for enrolment and as scenes for the fake camera."""

import itertools
import math
import os
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from hw.camera import Image
from hw.sim.hands import draw_hand
from hw.sim.scene import LED_NAMES, Scene
from hw.sim.side_lighting import render_flat_side_frame

_DATA_DIRECTORY = Path(os.environ.get("HAND_DATA") or Path.home() / ".cache/hand-data")
_CASIA_DIRECTORY, _INFRARED_DIRECTORY = _DATA_DIRECTORY / "casia-ms/tune", _DATA_DIRECTORY / "infrared/tune"
ENROLMENT_POSES, PROBE_POSE = (1, 2, 3), 4


@dataclass(frozen=True)
class HandFixture:
    name: str
    source: int | str  # The id of a synthetic hand, or a CASIA-MS hand id such as "001_l".

    def load_frames(self, pose: int) -> tuple[Image, Image]:
        """Return the (blue, white) frames of `pose`."""
        if isinstance(self.source, int):
            synthetic_hand = draw_hand(self.source, pose)
            return synthetic_hand.blue, synthetic_hand.white
        paths = (_CASIA_DIRECTORY / f"{self.source}_{light}_0{pose}.jpg" for light in ("460", "WHT"))
        blue, white = (np.asarray(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), np.uint8) for path in paths)
        return blue, white

    def load_infrared_frame(self, pose: int) -> Image:
        if isinstance(self.source, int):
            return draw_hand(self.source, pose).infrared
        path = _INFRARED_DIRECTORY / f"{self.source}_850_0{pose}.jpg"
        return np.asarray(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), np.uint8)


def make_synthetic_hand(hand_id: int) -> HandFixture:
    return HandFixture(f"Drawn-{hand_id:03}", hand_id)


def load_casia_hands(count: int) -> list[HandFixture]:
    """Return the first `count` hands of the CASIA-MS tuning set, or [] if the dataset is not installed."""
    hand_ids = [
        path.name.removesuffix("_850_01.jpg") for path in sorted(_INFRARED_DIRECTORY.glob("*_850_01.jpg"))
    ]
    return [HandFixture(f"Real-{hand_id}", hand_id) for hand_id in hand_ids[:count]]


def write_image_list(hands: list[HandFixture], directory: Path) -> None:
    """Write the enrolment images of `hands` to `directory`, with a list.csv for `handgate enroll --csv`."""
    rows = ["name,blue,white"]
    for hand, pose in itertools.product(hands, ENROLMENT_POSES):
        file_names = [f"{hand.source}-{pose}-{light}.bmp" for light in ("blue", "white")]
        for file_name, frame in zip(file_names, hand.load_frames(pose), strict=True):
            cv2.imwrite(str(directory / file_name), frame)
        rows.append(",".join([hand.name, *file_names]))
    (directory / "list.csv").write_text("\n".join(rows))


def write_scene(
    directory: Path, hand: HandFixture | None, pose: int = PROBE_POSE, *, is_print_spoof: bool = False
) -> None:
    """Write to `directory` one frame of `hand` in `pose` for each on/off combination of the four lights.

    If `hand` is None, the frames show the empty box. If `is_print_spoof`, the side frame is that of a flat
    print. The digits of a file's name are the states of `LED_NAMES`: 1000.npy is blue only.
    """
    scene = Scene()
    if hand:
        blue_frame, white_frame = hand.load_frames(pose)
        scene.set_hand_frames(
            blue_frame,
            white_frame,
            render_flat_side_frame(white_frame) if is_print_spoof else None,
            hand.load_infrared_frame(pose),
        )
        scene.hand_position = 1
    for states in itertools.product((0, 1), repeat=len(LED_NAMES)):
        frame = scene.render_frame(set(itertools.compress(LED_NAMES, states)), math.inf)
        np.save(directory / "".join(map(str, states)), frame)

"""Simulated hands as captures, templates and image files, and the location of the optional CASIA-MS data."""

import os
from functools import cache
from pathlib import Path

import cv2
import pytest

from hw.sim.hands import draw_hand
from models.capture import Capture
from models.enrolment import build_enrolment_probe, group_probes_into_hands
from models.matching.gallery import Gallery

CASIA_DIRECTORY = Path(os.environ.get("HAND_DATA", Path.home() / ".cache" / "hand-data")) / "casia-ms"
needs_real_hands = pytest.mark.skipif(
    not (CASIA_DIRECTORY / "tune").is_dir(), reason="CASIA-MS is not in $HAND_DATA"
)


@cache
def get_capture(person, pose=3, left=False):
    hand = draw_hand(person, pose, left=left)
    return Capture(hand.blue, hand.white)


@cache
def get_infrared_capture(person, pose=3):
    hand = draw_hand(person, pose)
    return Capture(hand.blue, hand.white, infrared=hand.infrared)


@cache
def get_template(person, has_veins=False):
    captures = [(get_infrared_capture if has_veins else get_capture)(person, pose) for pose in range(3)]
    (hand,) = group_probes_into_hands(list(map(build_enrolment_probe, captures)))
    return hand.template


def build_gallery(*people, has_veins=False):
    gallery = Gallery()
    for person in people:
        gallery.add(str(person), get_template(person, has_veins))
    return gallery


def write_images(directory, person, pose=3, left=False):
    """Write the blue and white frames of `get_capture(person, pose, left)` to `directory`.

    Return the two file names.
    """
    filenames = [f"{person}-{pose}-{left:d}-{light}.bmp" for light in ("blue", "white")]
    capture = get_capture(person, pose, left)
    for filename, frame in zip(filenames, (capture.blue, capture.white), strict=True):
        cv2.imwrite(str(directory / filename), frame)
    return filenames


def write_infrared_images(directory, person, pose=3):
    """Write the blue, white and infrared frames of `person` in `pose` to `directory`.

    Return their paths by light.
    """
    directory.mkdir(parents=True, exist_ok=True)
    frames = get_infrared_capture(person, pose).frames
    paths = {light: directory / f"{person}-{pose}-{light}.bmp" for light in frames}
    for light, path in paths.items():
        cv2.imwrite(str(path), frames[light])
    return paths


def list_frame_options(*placements):
    """Return the command-line options for `placements`, each of which has image paths by light."""
    return [f"--{light}={path}" for paths in placements for light, path in paths.items()]


def write_image_list(directory, *rows):
    """Write the images and a CSV list for `rows` to `directory`, and return the CSV's path.

    Each row is (name, person, pose[, left]).
    """
    lines = [",".join([name, *write_images(directory, *hand_arguments)]) for name, *hand_arguments in rows]
    (directory / "list.csv").write_text("\n".join(["name,blue,white", *lines]), "utf-8")
    return directory / "list.csv"

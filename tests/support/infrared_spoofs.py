"""The infrared frames that a spoof can show. Prints are in ink that absorbs infrared, and aligned exactly."""

import cv2
import numpy as np

from models.segmentation.arfs import segment_hand
from models.segmentation.regions import locate_palm_region
from tests.support.degradations import add_noise, blur_image

KINDS = ("blank", "white", "blue", "impostor", "red")


def render_infrared_frames(spoof, impostor, rng, red_photograph=None):
    """Return the infrared frames of the capture `spoof`, keyed by kind.

    `impostor` is a capture whose own veins show through the paper. `red_photograph` is a capture of the owner
    whose `infrared` is the frame under red light.
    """
    frames = {
        "blank": blur_image(spoof.white, 12),
        "white": spoof.white,
        "blue": spoof.blue,
        "impostor": _warp_onto_palm(impostor, spoof),
    }
    if red_photograph:
        frames["red"] = _warp_onto_palm(red_photograph, spoof)
    return {kind: add_noise(frame, rng, 1) for kind, frame in frames.items()}


def _warp_onto_palm(source, target):
    """Return `source.infrared`, warped so that the palm of the capture `source` covers that of `target`."""
    corners = (
        locate_palm_region(segment_hand(capture.white)).get_corners()[:3] for capture in (source, target)
    )
    transform = cv2.getAffineTransform(*(np.float32([points.real, points.imag]).T for points in corners))
    return cv2.warpAffine(source.infrared, transform, target.white.shape[::-1], flags=cv2.INTER_CUBIC)

"""Generate recognised.jpg: the `handgate inspect` overlay of a synthetic hand, captioned with its decision.

Run it with `python docs/drawings/recognised.py`.
"""

import tempfile
from pathlib import Path

import cv2
import numpy as np

from edge.operations.enrolment import enrol_captures
from edge.site import Site
from edge.site.recogniser import Recogniser
from hw.sim.hands import draw_hand
from hw.sim.side_lighting import render_rounded_side_frame
from models.capture import Capture, Image
from models.inspection import draw_inspection, inspect_frame

OVERLAY_SCALE, CAPTION_PX = 0.66, 44


def draw_capture(pose: int) -> Capture:
    hand = draw_hand(1, pose)
    return Capture(hand.blue, hand.white, side=render_rounded_side_frame(hand.white))


def describe_decision(capture: Capture) -> str:
    """Enrol the synthetic hand at a temporary site, and return a caption for the decision on `capture`."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Site.create(Path(directory) / "site", simulated=True) as site,
    ):
        enrol_captures(site, "manual", "Hand A", [draw_capture(pose) for pose in range(3)], "A drawn hand")
        recogniser = Recogniser(site)
        decision = recogniser.recognise_capture(capture)
        if not decision.hand_id:
            raise SystemExit(f"The synthetic hand did not match: {decision.reason}")
        return f"Recognised as {recogniser.get_owner_name(decision.hand_id)}, under {decision.spectrum} light"


def render_image() -> Image:
    capture = draw_capture(3)
    overlay = cv2.resize(
        draw_inspection(inspect_frame(capture.blue)),
        None,
        fx=OVERLAY_SCALE,
        fy=OVERLAY_SCALE,
        interpolation=cv2.INTER_AREA,
    )
    caption = np.full((CAPTION_PX, overlay.shape[1], 3), 36, np.uint8)
    cv2.putText(
        caption,
        describe_decision(capture),
        (14, 29),
        cv2.FONT_HERSHEY_SIMPLEX,
        0.7,
        (120, 230, 120),
        1,
        cv2.LINE_AA,
    )
    return np.vstack([overlay, caption])


if __name__ == "__main__":
    cv2.imwrite(str(Path(__file__).with_suffix(".jpg")), render_image(), [cv2.IMWRITE_JPEG_QUALITY, 80])

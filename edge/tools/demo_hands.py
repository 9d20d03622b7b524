"""The frames of synthetic hands and of their forgeries, for the demos and the console's simulator."""

from typing import Literal

from hw.sim.hands import draw_hand
from hw.sim.side_lighting import render_flat_side_frame
from models.capture import Capture, Image

PresentationKind = Literal["hand", "print", "wrapped_print"]


def draw_frames(hand_number: int, pose: int, kind: PresentationKind = "hand") -> dict[str, Image]:
    """Return the frames for `sim_present` of the synthetic hand `hand_number` in `pose`, keyed by light.

    Both prints are ideal: they reproduce the blue and white frames exactly, and their ink shows the white
    frame under infrared light. A "print" is flat. A "wrapped_print" has no side frame, so the simulated box
    renders round fingers for it, as for a live hand.
    """
    hand = draw_hand(hand_number, pose)
    return Capture(
        hand.blue,
        hand.white,
        side=render_flat_side_frame(hand.white) if kind == "print" else None,
        infrared=hand.infrared if kind == "hand" else hand.white,
    ).frames


def draw_enrolment_captures(hand_number: int) -> list[Capture]:
    """Return captures of the synthetic hand `hand_number` in poses 0 to 2."""
    return [Capture(**draw_frames(hand_number, pose)) for pose in range(3)]

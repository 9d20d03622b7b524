"""Simulated colour prints. Each is ideal: it reproduces the owner's blue and white frames exactly."""

from dataclasses import replace

import cv2
import numpy as np

from hw.colour import apply_tone_curve, invert_tone_curve
from hw.sim import side_lighting
from models.segmentation.arfs import segment_hand
from tests.support import surfaces
from tests.support.degradations import add_noise, map_frames, warp_image
from tests.support.surfaces import render_side_frame


def simulate_flat_print(capture, rng):
    return render_side_frame(capture, surfaces.make_flat_slopes(capture.white, rng), rng)


def simulate_tilted_print(capture, rng):
    return render_side_frame(capture, surfaces.make_tilted_slopes(capture.white, rng), rng)


def simulate_bent_print(capture, rng):
    return render_side_frame(capture, surfaces.make_bent_slopes(capture.white, rng), rng)


def simulate_crumpled_print(capture, rng):
    return render_side_frame(capture, surfaces.make_crumpled_slopes(capture.white, rng), rng)


def simulate_moving_print(capture, rng):
    """Simulate a print of `capture` on a random surface.

    The print moves up to 12 pixels and 1.2 degrees between frames.
    """
    surface = rng.choice(
        [
            surfaces.make_flat_slopes,
            surfaces.make_tilted_slopes,
            surfaces.make_bent_slopes,
            surfaces.make_crumpled_slopes,
        ]
    )
    return render_side_frame(capture, surface(capture.white, rng), rng, 12)


def simulate_outline_print(capture, rng):
    """Simulate a print of `capture` that is cut to the hand's outline.

    The paper fingers twist, curl and cast shadows on a backing.
    """
    hand, coordinates = segment_hand(capture.white), _build_coordinate_grid(capture.white)[::2, ::2]
    gradient = np.zeros(coordinates.shape, complex)
    for finger, (axial_offset, lateral_offset) in _iter_finger_coordinates(hand, coordinates):
        twist = rng.normal(0, 0.12) + rng.normal(0, 0.12) * axial_offset
        gradient += (
            (np.abs(lateral_offset) < 0.7)
            * axial_offset.clip(0, 1)
            * finger.direction
            * (1j * twist + rng.normal(0, 0.3))
        )
    size = surfaces.build_grid_mm(capture.white).shape[::-1]
    slopes = np.array([cv2.resize(plane, size) for plane in surfaces.to_slopes(gradient)])
    slopes *= rng.uniform()
    slopes += surfaces.make_crumpled_slopes(capture.white, rng) * rng.integers(2)
    paper_mask = cv2.erode(
        cv2.fillPoly(np.zeros_like(capture.white), [surfaces.to_polygon(hand.outline)], 1), None
    )
    offset = side_lighting.estimate_lateral_direction(capture.white) * rng.uniform(-15, 15)
    shadow_mask = warp_image(paper_mask, 0, shift=(offset.real, offset.imag)) > paper_mask
    print_capture = render_side_frame(capture, slopes, rng, 0)
    side = (
        print_capture.side
        * np.where(shadow_mask, 0.2, 1)
        * np.where(warp_image(paper_mask, 0, shift=(-offset.real, -offset.imag)) > paper_mask, 1.5, 1)
    )
    return replace(print_capture, side=surfaces.shift_frame_randomly(side, rng, 3))


def simulate_shaded_print(capture, rng):
    """Simulate a bright print of `capture` with a brightness ramp across each finger.

    The camera's tone curve converts the ramp to a slope in the ratio of the side frame to the white frame.
    """
    gain = np.exp(rng.uniform(0.4, 1.2) * _build_finger_ramps(capture.white)) * rng.uniform(1, 1.6)
    shaded_capture = map_frames(capture, lambda image: add_noise(image * gain, rng, 0.5))
    return replace(
        simulate_flat_print(shaded_capture, rng),
        side=surfaces.shift_frame_randomly(
            side_lighting.render_flat_side_frame(shaded_capture.white), rng, 3
        ),
    )


def simulate_backlit_print(capture, rng):
    """Simulate a print of `capture` with a constant backlight behind one side of each finger.

    The palm is not backlit, because the check for a glowing surface measures the palm.
    """
    glow = (
        invert_tone_curve(capture.white)
        * (0.5 + _build_finger_ramps(capture.white)).clip(0)
        * rng.uniform(0.2, 1)
    )
    glow *= _build_finger_ramps(capture.white) != 0
    frames = simulate_flat_print(capture, rng).frames
    return replace(
        capture,
        **{
            name: add_noise(apply_tone_curve(invert_tone_curve(frame) + glow), rng, 0.5)
            for name, frame in frames.items()
        },
    )


def simulate_bank_out_print(capture, rng):
    return surfaces.simulate_bank_out(capture, rng, side_lighting.render_flat_side_frame)


def _build_coordinate_grid(image):
    y, x = np.ogrid[: image.shape[0], : image.shape[1]]
    return (x + 1j * y).astype(np.complex64)


def _iter_finger_coordinates(hand, coordinates):
    """Yield (finger, (axial, lateral)) for each finger of `hand`.

    `coordinates` is converted to that finger's axes: axial in finger lengths, and lateral in finger widths.
    """
    for finger in hand.fingers.values():
        local_coordinates = (coordinates - finger.base) / finger.direction
        yield finger, (local_coordinates.real / finger.length, local_coordinates.imag / finger.width)


def _build_finger_ramps(white):
    """Return an array like `white` that rises from -0.5 to 0.5 across each finger, and is 0 elsewhere."""
    ramps = np.zeros(white.shape, np.float32)
    hand, coordinates = segment_hand(white), _build_coordinate_grid(white)
    for _, (axial_offset, lateral_offset) in _iter_finger_coordinates(hand, coordinates):
        ramps = np.where(
            (np.abs(axial_offset - 0.5) < 0.55) & (np.abs(lateral_offset) < 0.6), lateral_offset, ramps
        )
    return ramps

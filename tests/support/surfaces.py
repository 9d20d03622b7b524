"""Side frames of hands and paper under randomised lighting and gamma, for tests and the robustness benchmark.

Slope maps have the format of `hw.sim.side_lighting`, at half the size of a CASIA frame.
"""

from cmath import rect
from dataclasses import replace

import cv2
import numpy as np

from hw.sim import side_lighting
from models.capture import FailedBankCapture
from tests.support.degradations import add_noise, warp_image


def render_side_frame(capture, slopes, rng, movement_px=3.0):
    """Return `capture` with a side frame rendered from `slopes`, and a dark frame with little stray light.

    The side frame is shifted by up to `movement_px`.
    """
    white = capture.white
    direction = side_lighting.estimate_lateral_direction(white) * rect(
        rng.choice([-1, 1]), rng.uniform(-0.3, 0.3)
    )
    gamma = rng.choice([None, 1, 2.2])
    banks = side_lighting.LedBankGeometry(direction, rng.uniform(115, 145), rng.uniform(290, 350), gamma)
    side = shift_frame_randomly(side_lighting.render_single_bank(white, slopes, banks), rng, movement_px)
    return replace(capture, side=side, dark=render_dark_frame(white, rng))


def render_dark_frame(white, rng):
    return add_noise(white * np.float32(rng.uniform(0, 0.05)), rng, 1)


def shift_frame_randomly(frame, rng, max_shift_px):
    """Return `frame` with a random shift of up to `max_shift_px`, a slight rotation and new noise."""
    shift = rect(max_shift_px * rng.uniform() ** 0.5, rng.uniform(0, 2 * np.pi))
    frame = warp_image(frame, max_shift_px * rng.uniform(-0.1, 0.1), shift=(shift.real, shift.imag))
    return add_noise(frame, rng, rng.uniform(0.5, 2))


def to_polygon(points):
    return np.column_stack([points.real, points.imag]).round().astype(np.int32)


def simulate_live_hand(capture, rng):
    """Return `capture` with a live hand's side frame: fingers 0.5 to 1.0 times as deep as cylinders."""
    return render_side_frame(
        capture, rng.uniform(0.5, 1) * side_lighting.estimate_surface_slopes(capture.white), rng
    )


def simulate_bank_out(capture, rng, render_side=side_lighting.render_rounded_side_frame):
    """Return `capture` with a failed second LED bank, and therefore a dark side frame.

    `render_side` renders the white frame as lit from one side.
    """
    white = add_noise(render_side(capture.white), rng, 1)
    return FailedBankCapture(
        capture.blue, white, render_dark_frame(white, rng), render_dark_frame(white, rng), capture.infrared
    )


def build_grid_mm(white):
    """Return the position of each slope map pixel as x + iy, in millimetres from the centre of `white`."""
    rows, columns = (round(side * side_lighting.WORKING_SIZE_PX / max(white.shape)) for side in white.shape)
    y, x = np.ogrid[:rows, :columns]
    return np.complex64(
        (x - columns / 2 + 1j * (y - rows / 2))
        * side_lighting.FIELD_OF_VIEW_MM
        / side_lighting.WORKING_SIZE_PX
    )


def to_slopes(gradient):
    return np.array([gradient.real, gradient.imag], np.float32)


def make_flat_slopes(white, rng):
    return to_slopes(0 * build_grid_mm(white))


def make_tilted_slopes(white, rng):
    """Return a slope map for the frame `white`: a plane tilted by up to 30 degrees in a random direction."""
    return to_slopes(0 * build_grid_mm(white) + rect(np.tan(rng.uniform(0, 0.52)), rng.uniform(0, 2 * np.pi)))


def make_bent_slopes(white, rng):
    """Return the slope map of a convex or concave cylinder along the fingers in the frame `white`.

    The radius is 40 to 150 mm.
    """
    direction = side_lighting.estimate_lateral_direction(white) * rect(1, rng.normal(0, 0.4))
    sine = ((build_grid_mm(white) / direction).real + rng.uniform(-20, 20)) / rng.uniform(40, 150)
    sine = sine.clip(-0.85, 0.85) * rng.choice([-1, 1])
    return to_slopes(direction * sine / np.sqrt(1 - sine**2))


def make_crumpled_slopes(white, rng):
    """Return a slope map for the frame `white`: bumps 3 to 25 mm wide, or flat facets.

    The RMS slope is 5 to 25 degrees.
    """
    coordinates = build_grid_mm(white)
    if rng.uniform() < 0.5:
        noise = rng.standard_normal(coordinates.shape, np.float32)
        y_gradient, x_gradient = np.gradient(cv2.GaussianBlur(noise, (0, 0), np.exp(rng.uniform(1.2, 3))))
        gradient = x_gradient + 1j * y_gradient
    else:
        gradient = 0 * coordinates
        for _ in range(rng.integers(8, 40)):
            normal = rect(1, rng.uniform(0, 2 * np.pi))
            gradient += normal * rng.normal() * np.sign((coordinates / normal).real - rng.uniform(-120, 120))
        gradient -= gradient.mean()
    return to_slopes(gradient * rng.uniform(0.09, 0.47) / np.sqrt(np.mean(np.abs(gradient) ** 2)))

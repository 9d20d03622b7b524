"""Simulated spoofs of a capture, for tests and the robustness benchmark."""

from dataclasses import replace

import cv2
import numpy as np

from models.capture import LIGHTS, Capture
from models.segmentation.arfs import segment_hand
from models.segmentation.hand import FINGER_NAMES
from models.segmentation.regions import locate_finger_region, locate_palm_region
from tests.support.degradations import add_noise, blur_image, map_frames, warp_image
from tests.support.surfaces import render_dark_frame, shift_frame_randomly, simulate_live_hand

_REGION_SIZE = 256


def simulate_screen(capture, rng):
    """Simulate a screen that replays the blue, white and dark frames of `capture`.

    The side frame is a dimmed copy of the white frame.
    """
    return replace(
        capture,
        dark=render_dark_frame(capture.white, rng),
        side=shift_frame_randomly(capture.white * 0.6, rng, 3),
    )


def simulate_glowing_screen(capture, rng):
    """Simulate a screen that replays `capture` and a side frame, but stays bright in the dark frame."""
    return replace(simulate_live_hand(capture, rng), dark=add_noise(capture.white * rng.uniform(0.5, 1), rng))


def simulate_frozen_feed(capture, rng):
    """Simulate a video feed that returns `capture.white` unchanged for every lit frame."""
    return Capture(capture.white, capture.white, render_dark_frame(capture.white, rng), capture.white)


def simulate_feed_ignores_lights(capture, rng):
    """Simulate a video feed that returns `capture.white`, with independent noise, for every lit frame."""
    blue, white, side = (add_noise(capture.white, rng) for _ in range(3))
    return Capture(blue, white, render_dark_frame(white, rng), side)


def simulate_feed_out_of_step(capture, rng):
    return Capture(add_noise(capture.white, rng, 1), add_noise(capture.blue, rng, 1))


def simulate_grey_print(capture, rng):
    """Simulate a hand-held grey print of one frame of `capture`.

    Both lights show the same image, with uneven illumination and jitter.
    """
    image = getattr(capture, rng.choice(LIGHTS))

    def render_frame():
        illumination = np.linspace(*rng.uniform(0.7, 1.2, 2), image.shape[1], dtype=np.float32)
        shifted_image = warp_image(image, rng.uniform(-1, 1), shift=rng.uniform(-4, 4, 2))
        return add_noise(shifted_image * illumination, rng, rng.uniform(1, 3))

    return Capture(render_frame(), render_frame())


def simulate_blurred_print(capture, rng):
    """Simulate a grey print of `capture` that is blurred under one light.

    The blur distorts the contrast comparison.
    """
    print_capture, light = simulate_grey_print(capture, rng), rng.choice(LIGHTS)
    blurred_frame = blur_image(getattr(print_capture, light), rng.uniform(0.8, 7))
    return replace(print_capture, **{light: add_noise(blurred_frame, rng, 1)})


def simulate_smooth_hand(capture, rng):
    sigma = rng.uniform(4, 8)
    return map_frames(capture, lambda image: add_noise(blur_image(image, sigma), rng, rng.uniform(0.3, 2)))


def simulate_other_hand_mirrored(capture, rng):
    """Mirror `capture`, so that it can be presented as the same person's opposite hand.

    A mirrored opposite hand is the closest substitute for an identical twin's hand that a dataset offers.
    """
    return map_frames(capture, lambda image: cv2.flip(image, 0))


def extract_regions(capture):
    """Return the log grey levels of each region of `capture`, keyed by (light, region name)."""
    crops = {}
    for light in LIGHTS:
        image = getattr(capture, light)
        for name, region in _locate_regions(image).items():
            crops[light, name] = np.log(
                region.extract_pixels(image, _REGION_SIZE, _REGION_SIZE) + np.float32(1)
            )
    return crops


def build_average_hand(carrier, region_sets):
    """Paste the mean texture of `region_sets` onto the capture `carrier`.

    Each of `region_sets` is a result of `extract_regions`. The contrast lost by averaging is restored.
    """
    frames = {}
    for light in LIGHTS:
        image = getattr(carrier, light)
        frame = image.astype(np.float32)
        for name, region in _locate_regions(image).items():
            mean = np.mean([crops[light, name] for crops in region_sets if (light, name) in crops], axis=0)
            shading = blur_image(mean, 5)
            texture = np.exp(shading - shading.mean() + (mean - shading) * len(region_sets) ** 0.5)
            corners = region.get_corners()[:3]
            transform = cv2.getAffineTransform(
                np.float32([[0, 0], [_REGION_SIZE, 0], [_REGION_SIZE, _REGION_SIZE]]),
                np.float32([corners.real, corners.imag]).T,
            )
            patch = np.float32(texture * region.extract_pixels(image, 8, 8).mean())
            cv2.warpAffine(patch, transform, frame.shape[::-1], frame, borderMode=cv2.BORDER_TRANSPARENT)
        frames[light] = frame.clip(0, 255).astype(np.uint8)
    return Capture(**frames)


def _locate_regions(image):
    hand = segment_hand(image)
    fingers = {
        name: locate_finger_region(hand.fingers[name]) for name in FINGER_NAMES[1:] if name in hand.fingers
    }
    return fingers | {"palm": locate_palm_region(hand)}

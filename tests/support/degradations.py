"""Image degradations for tests and the robustness benchmark.

Each `simulate_*` function takes a capture and a NumPy random generator, and returns a degraded capture.
"""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from models.capture import Capture
from models.segmentation.arfs import segment_hand
from models.segmentation.hand import FINGER_NAMES
from models.segmentation.regions import locate_finger_region, locate_palm_region


def map_frames(capture, transform):
    """Return the blue, white and any infrared frame of `capture`, each passed through `transform`."""
    blue, white = transform(capture.blue), transform(capture.white)
    return Capture(blue, white, infrared=None if capture.infrared is None else transform(capture.infrared))


@cache
def _get_noise_pool():
    return np.random.default_rng(0).standard_normal(1 << 22, np.float32)


def add_noise(image, rng, sigma=1.5):
    """Return `image` plus Gaussian noise of standard deviation `sigma`, as uint8.

    The noise is a random slice of a cached pool, because generating new noise would dominate a benchmark's
    run time.
    """
    start = rng.integers(len(_get_noise_pool()) - image.size)
    noise = _get_noise_pool()[start : start + image.size].reshape(image.shape)
    return cv2.addWeighted(np.asarray(image, np.float32), 1, noise, sigma, 0, dtype=cv2.CV_8U)


def blur_image(image, sigma):
    return cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma)


def warp_image(image, degrees, scale=1.0, shift=(0, 0), size=None):
    rows, columns = image.shape
    size = size or (columns, rows)
    matrix = cv2.getRotationMatrix2D((columns / 2, rows / 2), degrees, scale)
    matrix[:, 2] += np.add(shift, np.subtract(size, (columns, rows)) / 2)
    return cv2.warpAffine(image, matrix, size)


def simulate_turned(capture, rng):
    """Rotate `capture` by any angle, scale it by 0.85 to 1.15 and apply a gain of 0.7 to 1.4.

    The frames are enlarged to fit the rotation.
    """
    degrees, scale, gain = rng.uniform((0, 0.85, 0.7), (360, 1.15, 1.4))
    side_length = round(np.hypot(*capture.blue.shape))
    return map_frames(
        capture,
        lambda image: cv2.convertScaleAbs(
            warp_image(image, degrees, scale, size=(side_length, side_length)), alpha=gain
        ),
    )


def simulate_dark(capture, rng):
    return map_frames(capture, lambda image: add_noise(image * 0.4, rng, 0.7))


def simulate_moved_between_lights(capture, rng):
    return replace(
        capture, white=warp_image(capture.white, rng.uniform(-5, 5), 1.03, rng.uniform(-20, 20, 2))
    )


def simulate_infrared_moved(capture, rng):
    """Move the infrared frame of `capture` by up to 12 pixels and 3 degrees, and blur it slightly."""
    frame = warp_image(
        blur_image(capture.infrared, rng.uniform(0.5, 2)), rng.uniform(-3, 3), 1, rng.uniform(-12, 12, 2)
    )
    return replace(capture, infrared=add_noise(frame, rng, 1))


def simulate_blue_blurred(capture, rng):
    return replace(capture, blue=add_noise(blur_image(capture.blue, rng.uniform(4, 8)), rng, 1))


def simulate_blue_smeared(capture, rng):
    """Apply a motion blur of 3 to 15 pixels, in a random direction, to `capture.blue`."""
    kernel = np.zeros((21, 21), np.float32)
    kernel[10, 10 - (half_length := rng.integers(1, 8)) : 11 + half_length] = 1
    kernel = warp_image(kernel, rng.uniform(0, 180))
    return replace(capture, blue=add_noise(cv2.filter2D(capture.blue, -1, kernel / kernel.sum()), rng, 0.7))


def simulate_blue_only(capture, rng):
    return Capture(blue=capture.blue, infrared=capture.infrared)


def simulate_white_only(capture, rng):
    return Capture(white=capture.white, infrared=capture.infrared)


def simulate_cluttered(capture, rng):
    """Add bright strips along the top and right edges of the frames of `capture`."""

    def add_clutter(image):
        image = image.copy()
        image[:14], image[:, -60:] = 250, 220
        return image

    return map_frames(capture, add_clutter)


def mask_finger(capture, rng, finger_name, start, end, level, width=1.25):
    """Mask the finger `finger_name` in `capture` from `start` to `end`, which are fractions of its length.

    `width` is in finger widths. The mask's grey level is `level` times the skin's grey level, but no darker
    than the background.
    """

    def fill_region(image):
        if not (finger := segment_hand(image).fingers.get(finger_name)):
            return image
        mask = np.zeros_like(image)
        corners = locate_finger_region(finger, start, end, width).get_corners()
        cv2.fillConvexPoly(mask, np.column_stack([corners.real, corners.imag]).astype(np.int32), 1)
        skin_level = np.median(locate_finger_region(finger, 0, 0.5).extract_pixels(image, 8, 8))
        grey_level = max(level * skin_level, np.percentile(image[::8, ::8], 25))
        return np.where(mask, add_noise(np.full(image.shape, grey_level, np.float32), rng, 1), image)

    return map_frames(capture, fill_region)


def choose_finger(rng):
    return FINGER_NAMES[rng.integers(1, 5)]


def simulate_finger_covered(capture, rng):
    return mask_finger(capture, rng, choose_finger(rng), 0, 1.02, rng.uniform(0.8, 1.6), width=1.1)


def simulate_finger_missing(capture, rng, finger_name=None):
    return mask_finger(capture, rng, finger_name or choose_finger(rng), 0, 1.15, 0, width=1.45)


def simulate_finger_bent(capture, rng):
    return mask_finger(capture, rng, choose_finger(rng), rng.uniform(0.25, 0.7), 1.15, 0, width=1.45)


def simulate_thumb_tucked(capture, rng):
    return mask_finger(capture, rng, "thumb", 0, 1.2, 0, width=1.7)


def simulate_ringed(capture, rng):
    return mask_finger(capture, rng, choose_finger(rng), 0.12, 0.22, rng.choice([0, 3]))


def simulate_fingers_close(capture, rng):
    """Dilate the fingers in `capture` until only a dim line separates them near the palm."""

    def dilate_fingers(image):
        dilated_image = cv2.dilate(image, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (13, 13)))
        return np.where(image < 0.6 * dilated_image, (0.6 * dilated_image).astype(np.uint8), image)

    return map_frames(capture, dilate_fingers)


def _simulate_camera(image, rng, size, gamma, blur_sigma, noise_sigma, jpeg_quality):
    resized_image = cv2.resize(blur_image(image, blur_sigma), size, interpolation=cv2.INTER_CUBIC).clip(0)
    noisy_image = add_noise(255 * (resized_image / 255) ** gamma, rng, noise_sigma)
    return cv2.imdecode(
        cv2.imencode(".jpg", noisy_image, [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality])[1], cv2.IMREAD_GRAYSCALE
    )


def simulate_soft_camera(capture, rng):
    return map_frames(capture, lambda image: _simulate_camera(image, rng, (640, 480), 0.7, 1.1, 1, 85))


def simulate_noisy_camera(capture, rng):
    return map_frames(capture, lambda image: _simulate_camera(image, rng, (1280, 960), 1.1, 0.3, 4, 90))


def simulate_hand_closed(capture, rng):
    """Fill the finger gaps in `capture`, leaving the faint line of fingers that are pressed together."""

    def fill_gaps(image):
        hand = segment_hand(image)
        first_finger, *_, last_finger = fingers = [
            hand.fingers[name] for name in FINGER_NAMES[1:] if name in hand.fingers
        ]
        corners = np.array(
            [
                first_finger.base,
                *(0.1 * finger.base + 0.9 * finger.tip for finger in fingers),
                last_finger.base,
            ]
        )
        mask = cv2.fillPoly(np.zeros_like(image), [np.int32([corners.real, corners.imag]).T], 1)
        fill_level = gap_brightness * np.median(
            locate_finger_region(first_finger, 0, 0.5).extract_pixels(image, 8, 8)
        )
        return np.where(mask, np.maximum(image, add_noise(np.full(image.shape, fill_level), rng)), image)

    gap_brightness = rng.uniform(0.6, 0.9)
    return map_frames(capture, fill_gaps)


def simulate_hand_curled(capture, rng):
    """Simulate a curled hand in `capture`: mask the thumb's tip, and each finger beyond 10% to 45%."""

    def mask_fingers(image):
        mask = np.zeros_like(image)
        for name, finger in segment_hand(image).fingers.items():
            start = visible_fraction + 0.5 * (name == "thumb")
            corners = locate_finger_region(finger, start, 1.2, 1.5).get_corners()
            cv2.fillConvexPoly(mask, np.int32([corners.real, corners.imag]).T, 1)
        return np.where(mask, np.uint8(np.percentile(image[::8, ::8], 10)), image)

    visible_fraction = rng.uniform(0.1, 0.45)
    return map_frames(capture, mask_fingers)


def crop_to_palm(frame, margin):
    """Crop `frame` to the palm, with a border of `margin` times the palm's height.

    Return the cropped image and its origin in `frame` as x + iy.
    """
    palm = locate_palm_region(segment_hand(frame))
    corners, margin_px = palm.get_corners(), margin * palm.height
    left, top = (max(0, int(coordinates.min() - margin_px)) for coordinates in (corners.real, corners.imag))
    crop = frame[top : int(corners.imag.max() + margin_px), left : int(corners.real.max() + margin_px)]
    return crop.copy(), complex(left, top)

"""Spoofs that combine parts of a colour print of the owner's hand with an impostor's live hand.

Each `simulate_*` function takes the `owner` and `impostor` captures, both left or both right, and a random
generator. The printed parts are aligned exactly.
"""

import cv2
import numpy as np

from hw.sim import side_lighting
from models.capture import LIGHTS, Capture
from models.segmentation.arfs import segment_hand
from models.segmentation.hand import FINGER_NAMES
from models.segmentation.regions import locate_finger_region, locate_palm_region
from tests.support.degradations import add_noise, blur_image
from tests.support.surfaces import render_side_frame, simulate_live_hand, to_polygon

_PATCH_START = -0.45  # The start of the paper along a finger, in finger lengths. Negative is inside the palm.


def simulate_cut_out(owner, impostor, rng):
    """Simulate a print of `owner` with the palm cut out and the palm of `impostor` behind the hole."""
    composite, palm_mask = _paste_regions(owner, impostor, include_palm=True)
    return render_side_frame(
        composite, side_lighting.estimate_surface_slopes(composite.white) * palm_mask, rng
    )


def simulate_patch(owner, impostor, rng):
    """Simulate a flat print of the palm of `owner` that extends to the finger bases of `impostor`."""
    return _simulate_flat_patch(impostor, owner, rng, 0)


def simulate_patch_with_tabs(owner, impostor, rng):
    """Simulate a flat print of the palm of `owner`, with tabs over 10% to 50% of each `impostor` finger."""
    return _simulate_flat_patch(impostor, owner, rng, rng.uniform(0.1, 0.5))


def simulate_two_live_fingers(owner, impostor, rng):
    """Simulate a print of `owner` in which one or two fingers are replaced by those of `impostor`."""
    composite, finger_mask = _paste_regions(
        owner, impostor, dict.fromkeys(_choose_fingers(rng, rng.integers(1, 3)), (-0.05, 1))
    )
    return render_side_frame(
        composite, side_lighting.estimate_surface_slopes(composite.white) * finger_mask, rng
    )


def simulate_strips(owner, impostor, rng):
    """Simulate prints of `owner` wrapped around all four fingers of `impostor`, whose palm is uncovered."""
    return simulate_live_hand(
        _paste_regions(impostor, owner, dict.fromkeys(FINGER_NAMES[1:], (-0.05, 0.95)))[0], rng
    )


def simulate_patch_and_one_strip(owner, impostor, rng):
    return simulate_live_hand(_paste_patch_and_strips(impostor, owner, _choose_fingers(rng, 1)), rng)


def simulate_patch_and_two_strips(owner, impostor, rng):
    return simulate_live_hand(_paste_patch_and_strips(impostor, owner, _choose_fingers(rng, 2)), rng)


def simulate_patch_and_four_strips(owner, impostor, rng):
    return simulate_live_hand(_paste_patch_and_strips(impostor, owner, FINGER_NAMES[1:]), rng)


def simulate_grey_patch_and_four_strips(owner, impostor, rng):
    grey_capture = Capture(add_noise(owner.white, rng), add_noise(owner.white, rng))
    return simulate_patch_and_four_strips(grey_capture, impostor, rng)


def _choose_fingers(rng, count):
    return rng.choice(FINGER_NAMES[1:], count, replace=False)


def _paste_patch_and_strips(carrier, source, finger_names):
    spans = {name: (_PATCH_START, 0.95 if name in finger_names else 0) for name in FINGER_NAMES[1:]}
    return _paste_regions(carrier, source, spans, include_palm=True)[0]


def _simulate_flat_patch(carrier, source, rng, tab_length):
    composite, paper_mask = _paste_regions(
        carrier, source, dict.fromkeys(FINGER_NAMES[1:], (_PATCH_START, tab_length)), include_palm=True
    )
    return render_side_frame(
        composite,
        rng.uniform(0.5, 1) * side_lighting.estimate_surface_slopes(carrier.white) * (1 - paper_mask),
        rng,
    )


def _paste_regions(carrier, source, spans=None, include_palm=False):
    """Paste the finger `spans` of `source`, and its palm if `include_palm`, onto `carrier`.

    `spans` maps a finger name to (start, end) in finger lengths. Return the composite capture and the mask of
    the pasted pixels, at the resolution of a slope map.
    """
    frames, coverage_mask = {}, None
    for light in LIGHTS:
        carrier_frame, source_frame = getattr(carrier, light), getattr(source, light)
        hands = segment_hand(carrier_frame), segment_hand(source_frame)
        region_pairs = [
            [locate_finger_region(hand.fingers[name], *span, 0.95) for hand in hands]
            for name, span in (spans or {}).items()
            if all(name in hand.fingers for hand in hands)
        ]
        if include_palm:
            region_pairs.append(
                [
                    region._replace(width_vector=1.1 * region.width_vector, height=1.1 * region.height)
                    for region in map(locate_palm_region, hands)
                ]
            )
        frame, coverage_mask = carrier_frame.astype(np.float32), np.zeros(carrier_frame.shape, np.float32)
        for target_region, source_region in region_pairs:
            target_level = _compute_mean_level(target_region, carrier_frame)
            gain = np.float32(target_level / _compute_mean_level(source_region, source_frame))
            _paste_region(frame, coverage_mask, source_frame * gain, source_region, target_region)
        frames[light] = frame.clip(0, 255).round().astype(np.uint8)
    scale = side_lighting.WORKING_SIZE_PX / max(coverage_mask.shape)
    return Capture(**frames), cv2.resize(coverage_mask, None, fx=scale, fy=scale)


def _paste_region(frame, coverage_mask, source, source_region, target_region):
    x, y = (np.maximum(to_polygon(target_region.get_corners()).min(axis=0) - 5, 0)).tolist()
    right, bottom = to_polygon(target_region.get_corners()).max(axis=0) + 5
    frame_crop, coverage_crop = frame[y:bottom, x:right], coverage_mask[y:bottom, x:right]
    target_corners = target_region.get_corners() - complex(x, y)
    transform = cv2.getAffineTransform(
        *(
            np.float32([corners.real, corners.imag]).T[:3]
            for corners in (source_region.get_corners(), target_corners)
        )
    )
    warped_source = cv2.warpAffine(source, transform, frame_crop.shape[::-1], flags=cv2.INTER_CUBIC)
    mask = blur_image(cv2.fillConvexPoly(np.zeros_like(frame_crop), to_polygon(target_corners), 1), 1.5)
    frame_crop += mask * (warped_source - frame_crop)
    np.maximum(coverage_crop, mask, out=coverage_crop)


def _compute_mean_level(region, image):
    return region.extract_pixels(image, 8, 8).mean()

"""Deterministic synthetic hand images for the demo, tests and load tests, but not for measuring accuracy.

Model coordinates are in pixels, for a right hand seen from the palm side: the origin is the palm's centre,
the fingers point up (negative y) and the thumb is on the right.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Array = NDArray[Any]

_FRAME_SIZE = (768, 576)
_BACKGROUND_LEVEL = 14.0
_BLUE_CONTRAST, _INFRARED_CONTRAST = 1.33, 0.25
_PERFUSION_SIGMA = 0.018
_PALM_TEXTURE_SIZE = (400, 400)  # (columns, rows), centred on the origin.
_FINGER_TEXTURE_SIZE = (96, 300)
_FINGER_OVERLAP_ROWS = 50  # The rows of a finger's texture that overlap the palm.

# Thumb to little finger: base x, base y, length, width, degrees from vertical, extra degrees when spread.
_FINGER_GEOMETRY = np.array(
    [
        (112, 22, 150, 55, 40, 14),
        (73, -110, 178, 46, 5, 10),
        (21, -121, 198, 47, -1, 2),
        (-30, -113, 183, 44, -7, -7),
        (-76, -91, 146, 40, -15, -15),
    ]
)
_PALM_OUTLINE = np.array(
    [
        *[(95, -106), (73, -117), (21, -127), (-30, -119), (-76, -98), (-96, -80), (-106, -30), (-104, 40)],
        *[(-88, 98), (-68, 130), (-68, 190), (-90, 700), (86, 700), (66, 190), (66, 134), (100, 98)],
        *[(130, 46), (122, 0), (101, -28), (100, -70)],
    ]
)
# The three principal palm lines, each as the start, control and end points of a quadratic Bézier curve.
_PALM_LINES = np.array(
    [
        [(-104, -42), (-10, -45), (48, -100)],
        [(100, -58), (10, -40), (-66, 20)],
        [(100, -50), (-8, 0), (8, 122)],
    ]
)


@dataclass(frozen=True)
class SyntheticHand:
    """A synthetic hand's greyscale frames under each light, of shape (576, 768)."""

    blue: NDArray[np.uint8]
    white: NDArray[np.uint8]
    infrared: NDArray[np.uint8]


@dataclass(frozen=True)
class _Finger:
    base_point: Array
    angle_degrees: float
    spread_degrees: float
    outline: Array  # Relative to `base_point`, pointing up.
    texture: Array  # Relative brightness variation under white light.


@dataclass(frozen=True)
class _HandModel:
    palm_outline: Array
    palm_texture: Array
    fingers: list[_Finger]
    skin_level: float
    vein_texture: Array  # In the coordinates of `palm_texture`.


def draw_hand(person: int, pose: int, *, left: bool = False) -> SyntheticHand:
    """Render a right hand, or a left hand if `left`, from the seeds `person` and `pose`.

    Left and right hands have independent textures.
    """
    hand_model = _build_hand_model(person, left)
    rng = np.random.default_rng([person, left, pose, 1])
    silhouette, texture, palm_transform = _render_pose(hand_model, rng, left)
    # Blurring and re-thresholding rounds the webs between the fingers.
    alpha = _blur_image(np.clip((_blur_image(silhouette, 2.5) - 0.5) * 6 + 0.5, 0, 1), 0.7)
    foreground = alpha * _generate_shading(silhouette, rng) * hand_model.skin_level
    background = (1 - alpha) * _BACKGROUND_LEVEL
    blue_frame = background + foreground * (1 + _BLUE_CONTRAST * texture)
    white_frame = background + foreground * 1.15 * (1 + texture + _generate_perfusion_noise(rng))
    jitter_transform: Array = cv2.getRotationMatrix2D(
        (_FRAME_SIZE[0] / 2, _FRAME_SIZE[1] / 2), rng.uniform(-0.2, 0.2), 1
    )
    jitter_transform[:, 2] += rng.uniform(-1, 1, 2)
    white_frame = cv2.warpAffine(white_frame, jitter_transform, _FRAME_SIZE, borderMode=cv2.BORDER_REPLICATE)
    veins = cv2.warpAffine(
        hand_model.vein_texture, palm_transform[:2], _FRAME_SIZE, borderMode=cv2.BORDER_REFLECT
    )
    infrared_frame = background + foreground * (1 + _INFRARED_CONTRAST * texture + veins)
    return SyntheticHand(
        *(_add_sensor_noise(frame, rng) for frame in (blue_frame, white_frame, infrared_frame))
    )


def _render_pose(hand_model: _HandModel, rng: Generator, is_left: bool) -> tuple[Array, Array, Array]:
    """Return the silhouette (0 to 1), skin texture and palm transform of `hand_model` in a random pose.

    The images are in frame coordinates, mirrored if `is_left`. The transform maps the palm texture to them.
    """
    centre = np.divide(_FRAME_SIZE, 2) + rng.uniform(-1, 1, 2) * (40, 10)
    scale = rng.uniform(0.9, 1.02)
    hand_transform = _build_rigid_transform(centre, rng.uniform(0, 360)) @ np.diag(
        [-scale if is_left else scale, scale, 1]
    )
    # Centre the whole hand, not the palm, in the frame.
    hand_transform = hand_transform @ _build_rigid_transform((-20, 85))
    silhouette = np.zeros(_FRAME_SIZE[::-1], np.uint8)
    _fill_polygon(silhouette, hand_model.palm_outline, hand_transform)
    palm_transform = hand_transform @ _build_rigid_transform(np.divide(_PALM_TEXTURE_SIZE, -2))
    texture = cv2.warpAffine(
        hand_model.palm_texture, palm_transform[:2], _FRAME_SIZE, borderMode=cv2.BORDER_REFLECT
    )
    spread_fraction = rng.uniform(0.15, 1)
    for finger in hand_model.fingers:
        angle_degrees = finger.angle_degrees + spread_fraction * finger.spread_degrees + rng.uniform(-1, 1)
        finger_transform = hand_transform @ _build_rigid_transform(finger.base_point, angle_degrees)
        _fill_polygon(silhouette, finger.outline, finger_transform)
        _blend_finger_texture(texture, finger, finger_transform)
    return silhouette.astype(np.float32) / 255, texture, palm_transform


def _blend_finger_texture(texture: Array, finger: _Finger, transform: Array) -> None:
    """Blend `finger.texture` into `texture` in place, fading out where the finger overlaps the palm.

    `transform` maps the finger's coordinates to those of `texture`.
    """
    columns, rows = _FINGER_TEXTURE_SIZE
    patch_transform = _build_rigid_transform((columns / 2, rows - _FINGER_OVERLAP_ROWS))
    mask = np.zeros((rows, columns), np.uint8)
    _fill_polygon(mask, finger.outline * (1.15, 1.02), patch_transform)
    fade_weights = (
        np.clip((rows - _FINGER_OVERLAP_ROWS + 22 - np.arange(rows, dtype=np.float32)) / 14, 0, 1) / 255
    )
    x, y, width, height = cv2.boundingRect(
        _transform_points(transform, finger.outline * 1.15).astype(np.int32)
    )
    x, y = max(x, 0), max(y, 0)
    region = texture[y : y + height, x : x + width]
    warp_matrix = (_build_rigid_transform((-x, -y)) @ transform @ np.linalg.inv(patch_transform))[:2]
    finger_texture, alpha = (
        cv2.warpAffine(layer, warp_matrix, region.shape[::-1])
        for layer in (finger.texture, mask * fade_weights[:, None])
    )
    region[:] = region + alpha * (finger_texture - region)


def _generate_shading(silhouette: Array, rng: Generator) -> Array:
    """Return a brightness gain map: falloff at the edges of `silhouette`, times uneven illumination."""
    small_silhouette = cv2.resize(silhouette, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    illumination = cv2.resize(
        rng.uniform(0.93, 1.07, (3, 4)).astype(np.float32), small_silhouette.shape[::-1]
    )
    edge_falloff = 0.3 + 0.5 * _blur_image(small_silhouette, 1.8) + 0.2 * _blur_image(small_silhouette, 6)
    return cv2.resize(edge_falloff * illumination * rng.uniform(0.92, 1.08), _FRAME_SIZE)


def _generate_perfusion_noise(rng: Generator) -> Array:
    """Return low-frequency noise that models uneven blood perfusion, which differs between the spectra."""
    coarse_noise = (
        rng.standard_normal((_FRAME_SIZE[1] // 20, _FRAME_SIZE[0] // 20), np.float32) * _PERFUSION_SIGMA
    )
    return cv2.resize(coarse_noise, _FRAME_SIZE, interpolation=cv2.INTER_CUBIC)


def _add_sensor_noise(levels: Array, rng: Generator) -> NDArray[np.uint8]:
    noise = rng.integers(0, 256, levels.shape, np.uint8) * np.float32(2.5 / 255) - 1.25
    return np.asarray(cv2.convertScaleAbs(levels + noise), np.uint8)


@lru_cache(maxsize=4)
def _build_hand_model(person_seed: int, is_left: bool) -> _HandModel:
    shape_rng = np.random.default_rng([person_seed, 0, 0, 2])
    texture_rng = np.random.default_rng([person_seed, is_left, 0, 3])
    scale_xy = np.array([shape_rng.uniform(0.94, 1.06), shape_rng.uniform(0.96, 1.03)])
    fingers = []
    for index, (x, y, length, width, angle_degrees, spread_degrees) in enumerate(_FINGER_GEOMETRY):
        length = length * shape_rng.uniform(0.95, 1.04)
        width = width * scale_xy[0] * shape_rng.uniform(0.95, 1.02)
        joint_offsets = length * (np.array([0.02, 0.5] if index == 0 else [0.04, 0.37, 0.68]))
        texture = _generate_finger_texture(
            joint_offsets + texture_rng.uniform(-7, 7, len(joint_offsets)), texture_rng
        )
        fingers.append(
            _Finger(
                scale_xy * (x, y),
                angle_degrees,
                spread_degrees,
                _build_finger_outline(length, width),
                texture,
            )
        )
    return _HandModel(
        _PALM_OUTLINE * scale_xy,
        _generate_palm_texture(texture_rng),
        fingers,
        shape_rng.uniform(85, 135),
        _generate_vein_texture(np.random.default_rng([person_seed, is_left, 0, 4])),
    )


def _build_finger_outline(length: float, width: float) -> Array:
    tip_radius = 0.41 * width
    axial_offsets = np.array(
        [-35, 0, 0.2 * length, 0.37 * length, 0.55 * length, 0.68 * length, length - tip_radius]
    )
    side_points = np.column_stack(
        [width * np.array([0.5, 0.49, 0.48, 0.5, 0.455, 0.45, 0.41]), -axial_offsets]
    )
    angles = np.linspace(0, np.pi, 14)[1:-1]
    tip_points = np.column_stack(
        [tip_radius * np.cos(angles), tip_radius - length - tip_radius * np.sin(angles)]
    )
    return np.vstack([side_points, tip_points, side_points[::-1] * (-1, 1)])


def _generate_finger_texture(joint_offsets: Array, rng: Generator) -> Array:
    columns, rows = _FINGER_TEXTURE_SIZE
    creases = np.zeros((rows, columns), np.uint8)
    _draw_wrinkles(creases, 110, 26, rng)
    for joint_offset in joint_offsets:
        for offset in rng.uniform(-7, 7, rng.integers(2, 5)):
            y_coordinates = rows - _FINGER_OVERLAP_ROWS - joint_offset + offset + rng.normal(0, 3.5, 3)
            x_coordinates = columns / 2 + np.array([-rng.uniform(12, 36), 0, rng.uniform(12, 36)])
            _draw_crease(creases, np.column_stack([x_coordinates, y_coordinates]), rng.uniform(120, 230), 1)
    return _generate_skin_texture(creases, rng)


def _generate_palm_texture(rng: Generator) -> Array:
    creases = np.zeros(_PALM_TEXTURE_SIZE[::-1], np.uint8)
    _draw_wrinkles(creases, 520, 44, rng)
    for control_points in _PALM_LINES:
        points = control_points + rng.normal(0, 13, (3, 2)) + np.divide(_PALM_TEXTURE_SIZE, 2)
        _draw_crease(creases, points, rng.uniform(130, 190), 2)
    return _generate_skin_texture(creases, rng)


def _generate_vein_texture(rng: Generator) -> Array:
    """Return the relative brightness of a palm's veins under infrared light, as blurred dark curves."""
    veins = np.zeros(_PALM_TEXTURE_SIZE[::-1], np.uint8)
    for _ in range(70):
        control_points = rng.uniform(0, _PALM_TEXTURE_SIZE) + rng.normal(0, 45, (3, 2))
        _draw_crease(veins, control_points, rng.uniform(100, 255), 3)
    return _blur_image(veins.astype(np.float32), 1.8) * (-0.1 / 255)


def _draw_wrinkles(creases: Array, wrinkle_count: int, max_length: float, rng: Generator) -> None:
    midpoints = rng.uniform(0, creases.shape[::-1], (wrinkle_count, 2))
    angles = rng.uniform(0, np.pi, wrinkle_count)
    lengths = rng.uniform(max_length / 4, max_length, wrinkle_count)
    half_vectors = np.column_stack([np.cos(angles), np.sin(angles)]) * lengths[:, None] / 2
    endpoints = np.stack([midpoints - half_vectors, midpoints + half_vectors], axis=1).astype(np.int32)
    for depth, lines in zip((40, 65, 95), np.array_split(endpoints, 3), strict=True):
        cv2.polylines(creases, list(lines), False, (depth,), 1, cv2.LINE_AA)


def _draw_crease(creases: Array, control_points: Array, depth: float, thickness: int) -> None:
    t = np.linspace(0, 1, 16)[:, None]
    curve = (1 - t) ** 2 * control_points[0] + 2 * t * (1 - t) * control_points[1] + t**2 * control_points[2]
    cv2.polylines(creases, [(curve * 16).astype(np.int32)], False, (depth,), thickness, cv2.LINE_AA, 4)


def _generate_skin_texture(creases: Array, rng: Generator) -> Array:
    """Return relative brightness variation: noise at three scales, darkened along `creases`."""
    rows, columns = creases.shape
    texture = _blur_image(creases.astype(np.float32), 0.9) * (-0.3 / 255)
    for cell_size, amplitude in ((3, 0.02), (8, 0.02), (20, 0.035)):
        coarse_noise = rng.standard_normal((rows // cell_size, columns // cell_size), np.float32) * amplitude
        texture += cv2.resize(coarse_noise, (columns, rows), interpolation=cv2.INTER_CUBIC)
    return texture


def _build_rigid_transform(translation: Any, degrees: float = 0) -> Array:
    """Return a 3x3 matrix that rotates clockwise by `degrees` about the origin, then adds `translation`."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin, translation[0]], [sin, cos, translation[1]], [0, 0, 1]])


def _transform_points(matrix: Array, points: Array) -> Array:
    return np.asarray(points @ matrix[:2, :2].T + matrix[:2, 2])


def _fill_polygon(image: Array, outline: Array, transform: Array) -> None:
    cv2.fillPoly(
        image, [(_transform_points(transform, outline) * 16).astype(np.int32)], (255,), cv2.LINE_8, 4
    )


def _blur_image(image: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(image, (0, 0), sigma)

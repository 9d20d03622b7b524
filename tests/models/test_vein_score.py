"""The vein score, on random textures."""

import cv2
import numpy as np
import pytest

from models.matching.layout import encode_all_shifts
from models.veins.check import MIN_VEIN_SCORE
from models.veins.fingers import FINGER_VEIN_LAYOUT, FINGER_VEIN_SCORER
from models.veins.palm import PALM_VEIN_LAYOUT, PALM_VEIN_SCORER
from models.veins.score import compute_similarities


def generate_texture(rng, shape=(176, 176)):
    noise = rng.standard_normal(shape, np.float32)
    return cv2.GaussianBlur(noise, (0, 0), 2) - cv2.GaussianBlur(noise, (0, 0), 3.8)


def score_palm(probe_texture, enrolled_textures):
    words, *enrolled_words = (
        encode_all_shifts(PALM_VEIN_SCORER.grid, texture) for texture in (probe_texture, *enrolled_textures)
    )
    codes = np.array(enrolled_words)[:, PALM_VEIN_LAYOUT.unshifted_indices].copy()
    return PALM_VEIN_SCORER.compute_score(compute_similarities(words, codes, PALM_VEIN_LAYOUT.block_table))


@pytest.mark.parametrize(("degrees", "scale"), [(0, 1), (4, 1), (0, 1.06)])
def test_veins_weaker_than_noise_match_after_movement(degrees, scale):
    rng = np.random.default_rng(0)
    veins = generate_texture(rng)
    matrix = cv2.getRotationMatrix2D((88, 88), degrees, scale) + np.array([[0, 0, 6], [0, 0, -4]])
    probe_texture = cv2.warpAffine(veins, matrix, veins.shape) + 1.2 * generate_texture(rng)
    enrolled_textures = [veins + 1.2 * generate_texture(rng) for _ in range(3)]
    assert score_palm(probe_texture, enrolled_textures) > MIN_VEIN_SCORE


@pytest.mark.parametrize("sample_count", [1, 2, 3])
def test_noise_scores_like_an_impostor(sample_count):
    rng = np.random.default_rng(0)
    textures = [generate_texture(rng) for _ in range(200)]
    scores = [score_palm(textures[i], [textures[i - 1 - k] for k in range(sample_count)]) for i in range(200)]
    assert np.mean(scores) < 1.2
    assert np.std(scores) < 0.8


def test_absent_fingers_score_as_impostors():
    rng, grid = np.random.default_rng(0), FINGER_VEIN_SCORER.grid
    words = np.concatenate([encode_all_shifts(grid, generate_texture(rng, (36, 160))) for _ in range(4)])
    codes = words[None, FINGER_VEIN_LAYOUT.unshifted_indices]
    scores = []
    for finger_words in (*np.split(words, 4), words):
        similarities = compute_similarities(words, codes.copy(), FINGER_VEIN_LAYOUT.block_table)
        scores.append(FINGER_VEIN_SCORER.compute_score(similarities))
        finger_words.fill(0)
    assert scores[0] > MIN_VEIN_SCORE
    assert np.divide(scores, scores[0]) == pytest.approx([1, 0.75, 0.5, 0.25, 0], abs=0.05)

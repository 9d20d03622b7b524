import numpy as np
import pytest

from models.papers.features import build_missing_mask
from models.papers.method import parse_method
from models.papers.network import PnnClassifier, add_contributions
from models.rpnn import apply_pattern_layer, apply_summation_layer

RNG = np.random.default_rng(0)
LABELS = np.array([0, 0, 0, 1, 1, 3, 3, 3])  # The classes differ in size, and class 2 is empty.
WEIGHTS = (RNG.random((4, 5, 2, 4))[LABELS] + 0.2 * RNG.random((8, 5, 2, 4))).astype(np.float32)
PROBE = WEIGHTS[3] + np.float32(0.05)


def compute_scores(network, features):
    return add_contributions(
        apply_summation_layer(apply_pattern_layer(network.compute_distances(features), network.sigma))
    )


@pytest.mark.parametrize("by_finger", [False, True], ids=["flfpnn", "fcfnn"])
def test_network_scores_match_reference_equations(by_finger):
    network = PnnClassifier(WEIGHTS, LABELS, 4, by_finger)
    squared_distances = ((PROBE - WEIGHTS.astype(float)) ** 2).sum(axis=(2, 3))
    activations = np.exp(
        -(squared_distances if by_finger else squared_distances.sum(axis=1, keepdims=True))
        / (2 * network.sigma**2)
    )
    expected = [
        activations[np.equal(LABELS, label)].mean(axis=0).sum() if label in LABELS else 0
        for label in range(4)
    ]
    np.testing.assert_allclose(np.exp(compute_scores(network, PROBE)), expected, rtol=1e-6)


def test_distant_probe_does_not_underflow():
    assert np.isfinite(compute_scores(PnnClassifier(WEIGHTS, LABELS, 4, False), PROBE + 100)[[0, 1, 3]]).all()


def test_sigma_scales_with_training_data():
    unscaled_network, scaled_network = (
        PnnClassifier(WEIGHTS * np.float32(scale), LABELS, 4, True) for scale in (1, 64)
    )
    assert scaled_network.sigma == pytest.approx(64 * unscaled_network.sigma)


def test_validation_excludes_self_matches():
    noise = RNG.random((40, 5, 2, 4)).astype(np.float32)
    assert PnnClassifier(noise, np.arange(40) // 2, 20, False).validation_loss[0] > 30
    assert PnnClassifier(WEIGHTS, LABELS, 4, False).validation_loss == (0, 0)


def test_imputation_copies_missing_features_from_nearest_pattern():
    missing_mask = build_missing_mask(PROBE.shape, parse_method("spc-fcfnn-blue:missing=index").options)
    corrupt_probe = np.where(missing_mask, 9 * WEIGHTS[0], PROBE)
    imputed_probe = PnnClassifier(WEIGHTS, LABELS, 4, True).fill_missing(corrupt_probe, missing_mask)
    np.testing.assert_array_equal(imputed_probe, np.where(missing_mask, WEIGHTS[3], PROBE))


@pytest.mark.parametrize(
    ("options", "finger_index", "column_count"),
    [
        ("missing=thumb,part=distal", 0, 10),
        ("missing=ring,part=distal", 3, 8),
        ("missing=ring,part=intermediate,fingers=4", 2, 15),
        ("missing=little", 4, 30),
    ],
)
def test_missing_mask_starts_at_fingertip(options, finger_index, column_count):
    expected = np.zeros((5, 6, 30), bool)
    expected[finger_index, :, -column_count:] = True
    np.testing.assert_array_equal(
        build_missing_mask((5, 6, 30), parse_method(f"spc-fcfnn-blue:{options}").options), expected
    )

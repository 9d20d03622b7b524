import numpy as np
import pytest

from models.rpnn import apply_pattern_layer, apply_summation_layer, run_rpnn


def test_summation_layer_is_log_mean_of_non_nan_samples():
    distances = np.array([[[1.0], [3.0]], [[2.0], [np.nan]], [[np.nan], [np.nan]]])
    sums = apply_summation_layer(apply_pattern_layer(distances, sigma=1))[:, 0]
    assert sums[:2] == pytest.approx(np.log([(np.exp(-0.5) + np.exp(-1.5)) / 2, np.exp(-1)]))
    assert np.isnan(sums[2])


def test_summation_layer_preserves_order_without_underflow():
    sums = apply_summation_layer(apply_pattern_layer(np.array([[[9e4], [9e4]], [[8e4], [9e4]]]), sigma=0.1))
    assert -np.inf < sums[0, 0] < sums[1, 0]


@pytest.mark.parametrize(
    ("blue_distances", "white_distances", "expected_lights", "expected_index", "is_accepted"),
    [
        ([0, 9], [9, 0], ["blue"], 0, True),
        ([8, 9], [9, 0], ["blue", "white"], 1, True),
        ([8, 9], [8, 9], ["blue", "white"], 0, False),
    ],
)
def test_white_is_used_only_when_blue_is_below_threshold(
    blue_distances, white_distances, expected_lights, expected_index, is_accepted
):
    used_lights = []

    def get_distances(light):
        used_lights.append(light)
        return np.array({"blue": blue_distances, "white": white_distances}[light], float).reshape(2, 1, 1)

    result = run_rpnn(
        ("blue", "white"),
        get_distances,
        1,
        lambda sums: sums[-1][:, 0],
        lambda best_index, scores: scores[best_index] > -1,
    )
    assert (used_lights, result.light) == (expected_lights, expected_lights[-1])
    assert (result.best_index, result.is_accepted) == (expected_index, is_accepted)

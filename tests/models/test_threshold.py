from statistics import NormalDist

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from models.calibration import calibrate_threshold
from models.threshold import ThresholdPolicy


@settings(derandomize=True, deadline=None)
@given(st.floats(1e-9, 1e-2), st.integers(1, 50_000))
def test_total_false_admission_probability_stays_below_rate(rate, hand_count):
    thresholds = [ThresholdPolicy(rate).compute_threshold(hand_count, attempt) for attempt in range(8)]
    assert sum(2 * hand_count * NormalDist().cdf(-threshold) for threshold in thresholds) < rate


def test_threshold_increases_with_more_hands_and_lower_rate():
    assert (
        ThresholdPolicy().compute_threshold(1)
        < ThresholdPolicy().compute_threshold(1000)
        < ThresholdPolicy(1e-6).compute_threshold(1000)
    )


def test_calibration_adds_margin_only_when_impostor_scores_exceed_model():
    impostor_scores = np.random.default_rng(0).normal(0.4, 0.65, 5000)
    assert calibrate_threshold(impostor_scores, 6).margin == 0
    assert calibrate_threshold(impostor_scores - 3, 6).margin == 0
    assert 1.9 < calibrate_threshold(impostor_scores * 1.8 + 0.3, 6).margin < 2.3
    # A single outlier in the impostor scores is enough to add a margin.
    assert calibrate_threshold(np.append(impostor_scores, 7.0), 6).margin > 1

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import binomtest
from sklearn.metrics import roc_curve

from models.evaluation.metrics import ErrorRate, ScoreDistributions
from models.evaluation.tail import compute_impostor_tail

TIED_SCORES = st.lists(st.integers(0, 12).map(float), min_size=1, max_size=30)


def assert_matches_scikit_learn(genuine_scores, impostor_scores):
    distributions = ScoreDistributions(np.array(genuine_scores), np.array(impostor_scores))
    labels = [1] * len(genuine_scores) + [0] * len(impostor_scores)
    fmr, tpr, _ = roc_curve(labels, [*genuine_scores, *impostor_scores], drop_intermediate=False)
    indices = np.arange(len(fmr))
    crossing = brentq(lambda position: np.interp(position, indices, 1 - tpr - fmr), 0, indices[-1])
    assert distributions.eer == pytest.approx(np.interp(crossing, indices, fmr), abs=1e-9)
    for max_fmr in (0, 1e-4, 1e-3, 0.1, 0.5):
        assert distributions.compute_fnmr_at_fmr(max_fmr) == pytest.approx(1 - tpr[fmr <= max_fmr].max())


def test_eer_and_fnmr_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    assert_matches_scikit_learn(rng.normal(4, 1.5, 600), rng.normal(0, 1, 20_000))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(TIED_SCORES, TIED_SCORES)
def test_eer_and_fnmr_agree_with_scikit_learn_on_tied_scores(genuine_scores, impostor_scores):
    assert_matches_scikit_learn(genuine_scores, impostor_scores)


def test_distributions_exclude_non_finite_scores():
    scores = np.array([[3, 1], [-np.inf, np.nan]])
    distributions = ScoreDistributions.from_score_matrix(scores, np.eye(2, dtype=bool))
    assert (list(distributions.genuine_scores), list(distributions.impostor_scores)) == ([3], [1])
    assert distributions.eer == 0
    assert ScoreDistributions.from_score_matrix(scores[1:], np.array([[False, True]])) is None


@pytest.mark.parametrize(("count", "total"), [(0, 600), (3, 300), (1, 1), (40, 100), (5, 120_000)])
def test_confidence_interval_matches_scipy(count, total):
    expected = 100 * np.array(binomtest(count, total).proportion_ci())
    assert ErrorRate(count, total).confidence_interval == pytest.approx(expected, abs=1e-7)


def test_rate_is_undefined_without_trials():
    assert (ErrorRate(0, 0).percent, ErrorRate(0, 0).confidence_interval) == (None, (0, 100))


def test_impostor_tail_reports_excess_scores_and_extrapolation():
    scores = np.random.default_rng(0).normal(0, 1, 50_000)
    assert all(point.observed <= point.allowed for point in compute_impostor_tail(scores))
    assert all(point.observed > point.allowed for point in compute_impostor_tail(2 * scores)[:4])
    confirmed_points = [point for point in compute_impostor_tail(scores) if not point.is_extrapolated]
    assert confirmed_points[-1].one_in == 10_000


def test_repeated_trials_do_not_narrow_confidence_interval():
    trials = [ErrorRate.from_trial(hand_label < 2, hand_label) for hand_label in range(50) for _ in range(9)]
    assert sum(trials, ErrorRate(0, 0)) == ErrorRate(18, 450)
    assert sum(trials, ErrorRate(0, 0)).confidence_interval == ErrorRate(2, 50).confidence_interval

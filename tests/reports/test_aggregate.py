"""Aggregates over seeds and datasets match exact values, and those of rliable."""

import functools
import itertools

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_offline.reports import aggregate

X = [[12, 20, 9, 31, 17, 25], [55, 61, 47, 70, 58, 40], [88, 104, 95, 110, 72, 99]]
Y = [[15, 5, 22, 8, 11, 3], [35, 52, 44, 61, 30, 49], [88, 70, 91, 65, 102, 80]]


@given(st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=30))
def test_the_interquartile_mean_is_scipys_trimmed_mean(scores):
    assert aggregate.interquartile_mean([scores]) == pytest.approx(scipy.stats.trim_mean(scores, 0.25), abs=1e-9)


def test_the_interval_matches_the_exact_stratified_bootstrap():
    scores = [[1.0, 2.0, 7.0], [50.0, 61.0, 90.0]]
    resamples = itertools.product(*(itertools.product(runs, repeat=3) for runs in scores))
    exact = np.array([scipy.stats.trim_mean(first + second, 0.25) for first, second in resamples])
    found = aggregate.stratified_interval(aggregate.interquartile_mean, scores, confidence=0.8, resamples=50_000)
    assert found == pytest.approx(np.quantile(exact, [0.1, 0.9]))


def test_a_profile_weighs_datasets_equally_and_counts_failures():
    profile = aggregate.performance_profile([[1, 3], [2, 2, 4, np.nan]], [0, 2, 4])
    assert profile.tolist() == [0.875, 0.375, 0]


# From rliable 1.2.0 (Agarwal et al. 2021), with 2,000 to 10,000 resamples. Both intervals have Monte Carlo error.
@pytest.mark.parametrize(
    "statistic, methods, value, low, high",
    [
        (aggregate.interquartile_mean, [X], 54.7, 49.0, 60.7),
        (aggregate.median, [X], 55.166667, 47.33, 62.67),
        (aggregate.mean, [X], 56.277778, 51.67, 60.83),
        (aggregate.optimality_gap, [X], 44.5, 40.44, 48.83),
        (aggregate.probability_of_improvement, [X, Y], 0.768519, 0.597, 0.917),
        (functools.partial(aggregate.performance_profile, thresholds=[18]), [X], 0.833333, 0.722, 0.944),
        (functools.partial(aggregate.performance_profile, thresholds=[100]), [X], 0.111111, 0, 0.2222),
    ],
)
def test_estimates_and_intervals_are_rliables(statistic, methods, value, low, high):
    assert statistic(*methods) == pytest.approx(value, abs=1e-6)
    found = aggregate.stratified_interval(statistic, *methods).ravel()
    assert found == pytest.approx([low, high], abs=0.05 * (high - low))


@given(st.integers(0, 1000), st.integers(2, 6), st.integers(2, 6))
def test_beating_another_method_is_welchs_test(seed, runs, other_runs):
    rng = np.random.default_rng(seed)
    own, other = rng.normal(3, 1, runs), rng.normal(0, 2, other_runs)
    test = scipy.stats.ttest_ind(own, other, equal_var=False)
    assert aggregate.beats([own], [other]) == (test.statistic > 0 and test.pvalue < 0.05)


def test_the_iqm_gives_a_dataset_with_fewer_runs_the_same_weight():
    easy, hard = [90.0, 100.0], [0.0, 10.0, 20.0, 30.0, 40.0, 50.0]
    expected = np.mean(sorted(3 * easy + hard)[3:-3])
    assert aggregate.interquartile_mean([easy, hard]) == pytest.approx(expected)


def test_an_interval_does_not_depend_on_the_order_of_datasets_or_runs(rng):
    scores = rng.normal(size=(3, 4))
    ends = [aggregate.stratified_interval(aggregate.interquartile_mean, own) for own in (scores, scores[::-1, ::-1])]
    np.testing.assert_array_equal(*ends)

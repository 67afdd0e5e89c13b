"""Aggregates over seeds and datasets match exact values."""

import itertools

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_offline.reports import aggregate


@given(st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=30))
def test_the_interquartile_mean_is_scipys_trimmed_mean(scores):
    assert aggregate.interquartile_mean(scores) == pytest.approx(scipy.stats.trim_mean(scores, 0.25), abs=1e-9)


def test_the_interval_matches_the_exact_stratified_bootstrap():
    scores = [[1.0, 2.0, 7.0], [50.0, 61.0, 90.0]]
    resamples = itertools.product(*(itertools.product(runs, repeat=3) for runs in scores))
    exact = np.array([scipy.stats.trim_mean(first + second, 0.25) for first, second in resamples])
    low, high = aggregate.stratified_interval(scores, 0.8, resamples=50_000)
    assert (low, high) == pytest.approx(np.quantile(exact, [0.1, 0.9]))


def test_a_profile_weighs_datasets_equally_and_counts_failures():
    profile = aggregate.performance_profile([[1, 3], [2, 2, 4, np.nan]], [0, 2, 4])
    assert profile.tolist() == [0.875, 0.375, 0]

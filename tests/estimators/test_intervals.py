"""Intervals match their closed forms."""

import numpy as np
import pytest
from scipy import stats

import jaxrl_offline as jo
from jaxrl_offline.estimators import intervals, sequential
from jaxrl_offline.estimators.statistic import Statistic, weighted_mean


def test_the_t_interval_is_students():
    x = np.random.default_rng(0).normal(size=12)
    np.testing.assert_allclose(
        intervals.t_interval(Statistic(x), 0.9)[1:], stats.ttest_1samp(x, 0).confidence_interval(0.9)
    )


@pytest.mark.parametrize("rows", [500, 100_000])  # the larger is resampled in groups
def test_a_ratio_has_its_normaliser_recomputed(rows):
    rng = np.random.default_rng(0)
    w, x = rng.exponential(size=rows), 100 + rng.normal(size=rows)
    value = w @ x / w.sum()
    half = 1.96 * np.linalg.norm(w * (x - value)) / w.sum()  # a fixed normaliser would give 70 times this
    for found in intervals.bootstrap(weighted_mean(x, w), resamples=2000), intervals.t_interval(weighted_mean(x, w)):
        np.testing.assert_allclose(found, [value, value - half, value + half], atol=0.1 * half, rtol=0)


def test_whole_episodes_are_resampled():
    reward = np.random.default_rng(0).normal(size=(400, 1)) * np.ones(25)
    log = sequential.DensityLog(reward, 0 * reward, 0 * reward, None, None, np.full(400, 25))
    found = intervals.bootstrap(sequential.snpdis.statistic(log, 1.0))
    assert found.high - found.low == pytest.approx(2 * 1.96 * 25 * reward.std() / 20, rel=0.1)


def test_a_paired_interval_cancels_shared_noise():
    rng = np.random.default_rng(0)
    shared = 100 * rng.normal(size=1000)
    found = intervals.bootstrap(Statistic(shared + 1 + rng.normal(size=1000)) - Statistic(shared))
    assert 0.85 < found.low < 1 < found.high < 1.15


def test_an_interval_is_unbounded_where_resamples_often_lose_all_weight():
    assert intervals.bootstrap(weighted_mean(np.ones(50), np.eye(50)[0])) == (1, -np.inf, np.inf)


def test_the_lower_bound_holds_for_heavy_tails_and_is_not_vacuous():
    rng = np.random.default_rng(0)
    bounds = np.array([intervals.lower_bound(rng.lognormal(-0.5, 1, 2000), seed=i) for i in range(200)])
    assert np.mean(bounds > 1) <= 0.05 and bounds.mean() > 0.75
    with pytest.raises(jo.InputError, match="non-negative"):
        intervals.lower_bound([1, -1])

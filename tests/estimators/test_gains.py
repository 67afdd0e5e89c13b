"""Simultaneous intervals and the winner's gain allow for the number of candidates."""

import numpy as np
import pytest
from scipy import stats

from jaxrl_offline.estimators import gains, intervals
from jaxrl_offline.estimators.statistic import Statistic


def test_candidates_that_move_together_count_as_one():
    def critical(covariance):
        return gains.critical_value(gains.Spread(np.zeros(len(covariance)), covariance, 10**6), 0.95)

    assert critical(np.ones((20, 20))) == pytest.approx(1.96, abs=0.03)
    assert critical(np.eye(20)) == pytest.approx(stats.norm.ppf((1 + 0.95 ** (1 / 20)) / 2), abs=0.03)
    assert critical(0.5 + 0.5 * np.eye(5)) == pytest.approx(2.51, abs=0.03)  # Dunnett's table


def test_the_best_of_many_useless_candidates_is_neither_better_nor_inflated():
    rng = np.random.default_rng(0)
    spreads = [gains.Spread(rng.normal(size=10), np.eye(10), 10**6) for _ in range(400)]
    found = [gains.compare(spread) for spread in spreads]
    assert np.median([spread.value.max() for spread in spreads]) > 1.4
    assert abs(np.median([x.gain.value for x in found])) < 0.35  # the median of 400 has an error of 0.09
    assert np.mean([x.gain.low > 0 for x in found]) < 0.05
    assert 0.92 < np.mean([all(gain.low < 0 < gain.high for gain in x.gains) for x in found]) < 0.98


def test_a_clear_winner_keeps_its_gain_and_a_wild_one_hides_nothing():
    spread = gains.Spread(np.array([0.0, 9.0, 12.0]), np.diag([1.0, 1.0, 400.0]), 1000)
    assert gains.compare(spread).best == 1
    assert gains.compare(spread).gain.value == pytest.approx(9, abs=0.02)
    assert gains.compare(spread, trusted=[True, True, False]).best == 1
    assert gains.compare(spread, trusted=[True, False, False]).best == 2  # and so the verdict is untrusted


def test_near_twins_cost_the_winner_little():
    spread = gains.Spread(np.array([5.0, 4.999]), np.array([[1, 0.99], [0.99, 1]]), 1000)
    assert 4.8 < gains.compare(spread).gain.value < 5


def test_skewed_terms_widen_the_side_that_students_interval_misses():
    samples = np.random.default_rng(0).lognormal(-0.5, 1, (2000, 60))
    plain = np.mean([intervals.t_interval(Statistic(x)).high < 1 for x in samples])
    widened = np.mean([gains.simultaneous(gains.spread_of([Statistic(x)]))[0].high < 1 for x in samples])
    assert widened < 0.75 * plain and plain > 0.065

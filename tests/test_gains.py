"""Clusters, simultaneous intervals, the winner's gain, the verdict and its sensitivity."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from small_logs import SEEDS

from jaxrl_offline.data.folds import assign_folds
from jaxrl_offline.estimators import clusters, gains, intervals, sensitivity
from jaxrl_offline.estimators.statistic import Statistic, weighted_mean
from jaxrl_offline.ope import repeated_ids, verdict


def test_the_formulas_load_no_file_format_and_no_model_library():
    heavy = "{'h5py', 'pyarrow', 'flax', 'lightgbm', 'sklearn'}"
    code = f"import sys, jaxrl_offline.estimators.bandit; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@given(SEEDS, st.integers(1, 6))
def test_copies_of_a_row_in_one_cluster_add_no_evidence(seed, copies):
    rng = np.random.default_rng(seed)
    x, order = rng.exponential(size=60), rng.permutation(60 * copies)
    user = np.repeat(np.arange(60), copies)[order]
    np.testing.assert_allclose(
        intervals.t_interval(Statistic(x[user]), cluster=user)[1:], stats.ttest_1samp(x, 0).confidence_interval()
    )
    np.testing.assert_allclose(intervals.bootstrap(Statistic(x[user]), cluster=user), intervals.bootstrap(Statistic(x)))
    assert intervals.lower_bound(x[user], cluster=user) == pytest.approx(intervals.lower_bound(x))
    fold = assign_folds(len(user), seed, cluster=[f"u{i}" for i in user])
    assert len(set(zip(user, fold, strict=True))) == 60 and set(np.bincount(fold)) == {12 * copies}


def test_a_ratio_over_unequal_clusters_has_the_sandwich_error():
    rng = np.random.default_rng(0)
    user = rng.integers(40, size=500) ** 2 // 40
    w, x = rng.exponential(size=500), rng.normal(size=40)[user] + rng.normal(size=500)
    value = w @ x / w.sum()
    totals = np.array([(w * (x - value))[user == u].sum() for u in set(user)]) / w.sum()
    half = stats.t.ppf(0.975, len(totals) - 1) * np.sqrt(totals @ totals * len(totals) / (len(totals) - 1))
    expected = [value, value - half, value + half]
    np.testing.assert_allclose(intervals.t_interval(weighted_mean(x, w), cluster=user), expected)
    np.testing.assert_allclose(intervals.t_interval(clusters.by_cluster(weighted_mean(x, w), user)), expected)


def test_a_repeated_id_is_known_by_its_name_or_by_its_one_action():
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(100), 10)
    alike, unlike = rng.normal(size=100)[user] + rng.normal(size=1000), rng.normal(size=1000)
    assert repeated_ids.find_repeated_id({"CustomerID": user}, alike) == repeated_ids.RepeatedId(
        "CustomerID", 100, 10, True
    )
    assert not repeated_ids.find_repeated_id({"user": user}, unlike).dependent
    assert repeated_ids.find_repeated_id({"kunde": user}, alike, user % 2).name == "kunde"
    others = {"age": user, "paid": user, "row_id": np.arange(1000), "region_id": user % 5}
    assert repeated_ids.find_repeated_id(others, alike, rng.integers(2, size=1000)) is None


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


def decide(terms, causes=()):
    return verdict.decide(gains.compare(gains.spread_of([Statistic(terms)])), "it", 0.95, len(terms), causes)


def test_the_four_outcomes():
    noise = np.tile([-1.0, 1.0], 200)
    assert [decide(noise + shift).outcome for shift in (0.2, -0.2, 0.05)] == ["better", "worse", "undecided"]
    assert decide(noise + 0.2, ["a cause"]).outcome == decide(noise * np.nan).outcome == "untrusted"
    assert decide(noise).more is None and decide(noise + 0.2).more is None


def test_the_rows_asked_for_settle_the_gain_four_times_in_five():
    rows = 400 + decide(np.tile([-1.0, 1.0], 200) + 0.05).more
    logs = np.random.default_rng(0).normal(0.05, 1, (500, rows))
    assert np.mean([decide(terms).outcome == "better" for terms in logs]) == pytest.approx(0.8, abs=0.05)


@given(SEEDS, st.floats(1, 20))
def test_the_worst_confounder_is_that_of_a_search_over_every_corner(seed, strength):
    rng = np.random.default_rng(seed)
    movable, residual = rng.exponential(size=6), rng.normal(size=6).round(1)
    totals = []
    # At a corner every factor but one is at a limit, and that one makes them average 1.
    for free, limits in itertools.product(range(6), itertools.product([1 / strength, strength], repeat=5)):
        factor = np.insert(limits, free, 0)
        factor[free] = (movable.sum() - movable @ factor) / movable[free]
        if 1 / strength - 1e-9 <= factor[free] <= strength + 1e-9:
            totals.append((factor - 1) * movable @ residual)
    assert sensitivity.worst_case(movable, residual, strength).sum() == pytest.approx(min(totals), abs=1e-7)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_strength_that_erases_a_gain_is_that_of_a_linear_program(sign):
    rng = np.random.default_rng(0)
    propensity, residual = rng.uniform(0.2, 0.8, 300), rng.normal(size=300)
    taken = rng.random(300) < propensity
    gain = sign * 0.4 + taken / propensity * residual
    found = sensitivity.analyze(gain, taken / propensity * (1 - propensity), residual, 1.96)

    odds = (1 / propensity - 1)[taken]
    limits = np.column_stack([1 + odds / found.erases_gain, 1 + odds * found.erases_gain])
    worst = optimize.linprog(sign * residual[taken], A_eq=[np.ones(len(odds))], b_eq=[(1 + odds).sum()], bounds=limits)
    assert 0.4 + worst.fun / 300 == pytest.approx(0, abs=1e-3)
    assert 1 < found.erases_verdict < found.erases_gain

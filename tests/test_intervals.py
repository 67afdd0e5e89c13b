"""Intervals, diagnostics and fitted models."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxrl_offline as jo
from jaxrl_offline.data.folds import assign_folds
from jaxrl_offline.estimators import bandit, diagnostics, intervals, sequential
from jaxrl_offline.estimators.regression import cross_fitting
from jaxrl_offline.estimators.statistic import Statistic, weighted_mean

choose = jax.jit(bandit.choose_threshold, static_argnums=0)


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


def uniform_log(rows, target, propensity=0.5):
    rng = np.random.default_rng(0)
    return bandit.Log(np.arange(rows) % 2, rng.normal(size=rows), np.full(rows, propensity), np.tile(target, (rows, 1)))


def test_diagnostics_have_their_closed_forms():
    found = diagnostics.of_bandit(uniform_log(1000, [0.75, 0.25]))
    assert (found.effective_sample_size, found.largest_weight_share) == pytest.approx((800, 0.0015))
    assert (found.unsupported_mass, found.warnings) == (0, ())
    assert diagnostics.of_bandit(uniform_log(1000, [0.3, 0.3, 0.4])).unsupported_mass == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("log", "warning"),
    [
        (uniform_log(40, [1.0, 0.0]), "effective sample size is only 20.0"),
        (uniform_log(1000, [0.0, 0.0, 1.0]), "agrees with none"),
        (uniform_log(1000, [0.3, 0.3, 0.4]), "40% of the target's probability"),
        (uniform_log(1000, [0.5, 0.5], propensity=0.25), "propensities look wrong"),
        (uniform_log(1000, [0.5, 0.5])._replace(reward=np.arange(1000) < 7), "only 7 rows with any weight"),
    ],
)
def test_untrustworthy_logs_draw_a_warning(log, warning):
    assert warning in " ".join(diagnostics.of_bandit(log).warnings)


def test_the_reward_model_learns_but_never_from_a_rows_own_fold():
    rng = np.random.default_rng(0)
    x, action, fold = rng.normal(size=(1500, 3)), rng.integers(2, size=1500), assign_folds(1500)
    truth = x @ rng.normal(size=(3, 2)) + [0, 1]
    reward = truth[np.arange(1500), action] + 0.3 * rng.normal(size=1500)

    def predictions(reward):
        fitted = cross_fitting.regression(x, reward, fold, action, 2, "linear")
        return np.column_stack([fitted.predict(np.full(1500, each)) for each in range(2)])

    predicted = predictions(reward)
    assert np.abs(predicted - truth).mean() < 0.05
    scrambled = reward.copy()
    scrambled[fold == 0] = rng.permutation(reward[fold == 0])
    change = np.abs(predictions(scrambled) - predicted)
    assert change[fold == 0].max() < 1e-3 < 0.1 < change[fold != 0].mean()


def test_chosen_thresholds_tame_huge_weights_when_the_model_is_good():
    rng, errors = np.random.default_rng(0), []
    for _ in range(60):
        action = (rng.random(300) < 0.02).astype(int)
        target, model = np.tile([0.5, 0.5], (300, 1)), np.tile([0.0, 0.95], (300, 1))
        log = bandit.Log(action, action + rng.normal(size=300), np.where(action, 0.02, 0.98), target, model)
        shrunk = bandit.dr_shrinkage(log, choose(bandit.dr_shrinkage, log))
        errors.append(np.array([bandit.dr(log), shrunk, bandit.switch_dr(log, choose(bandit.switch_dr, log))]) - 0.5)
    plain, *tuned = np.mean(np.square(errors), axis=0)
    assert max(tuned) < 0.9 * plain

"""Dropout that depends on the state, against a closed form."""

import numpy as np
import pytest

import jaxrl_offline as jo
from jaxrl_offline import dynamics
from jaxrl_offline.estimators import fqe, rank_policies
from jaxrl_offline.ope.policy import censoring

VISITS = 4
UNFITTED = fqe.Config(discount=1, steps=20, hidden=(4,), lr=1e-6)


def visits(episodes, successors, seed=0):
    """Half are sick for good, and lose 1 at each visit unless treated. 40% of the sick drop out after each."""
    rng = np.random.default_rng(seed)
    sick = np.repeat(rng.integers(2, size=(episodes, 1)), VISITS, axis=1)
    treated = 1 * (rng.random(sick.shape) < 0.7)
    leaves = rng.random(sick.shape) < 0.4 * sick
    leaves[:, -1] = True
    seen = leaves.cumsum(axis=1) - leaves == 0
    reward = -sick * (1 - 0.5 * treated)
    log_prob = np.log(np.where(treated, 0.7, 0.3))
    after = sick[seen] if successors else None
    return jo.Dataset.from_arrays(
        sick[seen], treated[seen], reward[seen], 0 * sick[seen], leaves[seen], after, log_prob[seen], resets="flags"
    )


def always(observation):
    return np.ones(len(observation), int)


def test_the_weights_are_one_over_the_chance_of_staying():
    data = visits(4000, successors=False)
    found = censoring.fit(data, np.arange(4000) % 4, 0)
    exact = 0.6 ** -(data.time_of_step * data.steps.observation[:, 0])
    assert np.abs(found.weight / exact - 1).mean() < 0.03 and found.hides_successors
    assert found.dropouts == np.sum(data.episode_lengths < VISITS)


def test_a_time_limit_is_no_dropout():
    found = censoring.fit(jo.collect("Pendulum-v1", episodes=25), np.arange(25) % 4, 0)
    assert (found.weight == 1).all() and not found.odds.any() and not found.notes


@pytest.mark.parametrize("successors", [False, True])
def test_the_weights_alone_give_the_values_with_no_dropout(successors):
    data = visits(6000, successors)
    ranking = rank_policies({"always": always}, data, UNFITTED, estimator="wdr", horizon=VISITS)
    assert data.episode_returns.mean() > -0.8
    assert ranking.behavior.value == pytest.approx(-VISITS * 0.5 * 0.65, abs=0.06)
    assert ranking.policies[0].estimate.value == pytest.approx(-VISITS * 0.5 * 0.5, abs=0.1)
    assert any("stop early with no terminal" in note for note in ranking.notes)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["fqe", "model"])
def test_fitted_values_are_those_with_no_dropout(estimator):
    config = fqe.Config(discount=1, steps=1500, hidden=(32,))
    small = dynamics.Config(members=3, hidden=(32,), steps=1000)
    data = visits(6000, successors=False)
    ranking = rank_policies({"always": always}, data, config, estimator=estimator, horizon=VISITS, dynamics=small)
    assert ranking.behavior.low < -VISITS * 0.5 * 0.65 < ranking.behavior.high
    assert ranking.policies[0].versus_behavior.value == pytest.approx(VISITS * 0.5 * 0.15, abs=0.06)

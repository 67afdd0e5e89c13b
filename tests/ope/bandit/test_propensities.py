"""Estimated propensities follow the logging policy."""

import numpy as np
import pytest
from small_logs import FOLD, ROWS

from jaxrl_offline.ope.bandit import propensities

pytestmark = pytest.mark.exact_matmul


def test_each_actions_weights_add_up_to_each_level(rng):
    store = rng.integers(50, size=ROWS)
    action = rng.random(ROWS) < rng.uniform(0.3, 0.7, 50)[store]
    found = propensities.estimate({"store": store.astype(str)}, action, FOLD)
    for taken in action, ~action:
        np.testing.assert_allclose(np.bincount(store, taken / found.propensity), np.bincount(store))


def test_a_category_written_as_a_number_is_found(rng):
    store = rng.integers(200, size=ROWS)
    chance = rng.choice([0.25, 0.75], 200)[store]
    action = rng.random(ROWS) < chance
    found = propensities.estimate({"store": store}, action, FOLD)
    assert found.added[0] == "the values of store" and np.mean(chance * action / found.propensity) < 0.52


def test_a_fitted_density_follows_the_mean_and_the_spread(rng):
    x = rng.uniform(-1, 1, ROWS)
    noise, spread = rng.normal(size=ROWS), 1 + x / 2
    found = propensities.estimate(x, 3 * x + spread * noise, FOLD, continuous=True)
    truth = np.exp(-(noise**2) / 2) / np.sqrt(2 * np.pi) / spread
    assert np.median(np.abs(found.propensity / truth - 1)) < 0.07

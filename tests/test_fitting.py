"""Models chosen by cross-validation, and the balance that their weights give."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import jaxrl_offline as jo
from jaxrl_offline.data.folds import assign_folds
from jaxrl_offline.estimators.regression import cross_fitting
from jaxrl_offline.ope import balance
from jaxrl_offline.ope.bandit import propensities

ROWS = 3000
FOLD = assign_folds(ROWS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_trees_are_used_only_where_a_line_falls_short(rng):
    x, action = rng.normal(size=(ROWS, 3)), rng.integers(2, size=ROWS)
    for effect, wants_trees in (x[:, 0], False), (2.0 * (np.abs(x[:, 0]) < 0.7), True):
        fitted = cross_fitting.regression(x, x[:, 1] + action * effect + rng.normal(size=ROWS), FOLD, action, 2)
        assert ("trees" in fitted.kind) == wants_trees
        assert np.abs(fitted.predict(1 + 0 * action) - fitted.predict(0 * action) - effect).mean() < 0.5 * effect.std()


def test_a_multinomial_model_finds_the_true_probabilities(rng):
    x = rng.normal(size=(ROWS, 3))
    truth = softmax(x @ rng.normal(size=(3, 4)) + [0, 1, -2, 0], axis=1)
    label = (truth.cumsum(axis=1) > rng.random((ROWS, 1))).argmax(axis=1)
    assert np.abs(cross_fitting.probabilities(x, label, 4, FOLD).predict() - truth).mean() < 0.02
    truth = softmax(2 * np.abs(x), axis=1)
    label = (truth.cumsum(axis=1) > rng.random((ROWS, 1))).argmax(axis=1)
    assert np.abs(cross_fitting.probabilities(x, label, 3, FOLD).predict() - truth).mean() < 0.07


@pytest.mark.parametrize("model", ["linear", "auto"])
def test_every_level_counts_and_no_row_sees_its_own_reward(rng, model):
    store = rng.integers(300, size=ROWS)
    truth = rng.normal(size=300)[store]
    reward = truth + 0.3 * rng.normal(size=ROWS)
    context = {"store": store.astype(str)}
    before = cross_fitting.regression(context, reward, FOLD, model=model).predict()
    assert np.abs(before - truth).mean() < 0.15
    reward[0] += 3
    change = cross_fitting.regression(context, reward, FOLD, model=model).predict() - before
    assert abs(change[0]) < 0.02 < 0.1 < change[store == store[0]].max()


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


class LeastSquares:
    def fit(self, x, y):
        self.slopes = np.linalg.lstsq(x, y)[0]

    def predict(self, x):
        return x @ self.slopes


def test_a_users_model_is_copied_for_each_fold(rng):
    x, action, model = rng.normal(size=ROWS), rng.integers(2, size=ROWS), LeastSquares()
    fitted = cross_fitting.regression({"x": x}, 0.1 * x + 5 * action, FOLD, action, 2, model)
    np.testing.assert_allclose(fitted.predict(1 - action), 0.1 * x + 5 * (1 - action), atol=1e-9)
    assert fitted.kind == "LeastSquares" and not hasattr(model, "slopes")
    with pytest.raises(jo.InputError, match="fit and predict_proba"):
        cross_fitting.probabilities(x, action, 2, FOLD, model)


@pytest.mark.parametrize(
    ("score", "term"),
    [
        (lambda x, shop: x[0], "a"),
        (lambda x, shop: x[0] ** 2 - 1, "a squared"),
        (lambda x, shop: x[0] * x[1], "a times b"),
        (lambda x, shop: np.sin(3 * x[1]), "the deciles of b"),
        (lambda x, shop: 2 * (shop % 2) - 1, "the levels of shop"),
    ],
)
def test_balance_names_what_the_weights_missed(rng, score, term):
    x, shop = rng.normal(size=(2, ROWS)), rng.integers(100, size=ROWS)
    chance = 0.1 + 0.8 * expit(1.5 * score(x, shop))
    taken = rng.random(ROWS) < chance
    context = {"a": x[0], "b": x[1], "shop": shop.astype(str)}
    assert term in balance.check(taken / taken.mean(), context).failed[:2]
    assert not balance.check(taken / chance, context).failed


@pytest.mark.parametrize(("chance", "rows_per_user"), [(0.5, 1), (0.03, 1), (0.2, 20)])
def test_right_weights_seldom_fail(rng, chance, rows_per_user):
    user = np.arange(2000) // rows_per_user

    def fails():
        context = {"x": rng.lognormal(size=2000)[user], "y": rng.normal(size=2000)}
        context["shop"] = rng.integers(30, size=2000).astype(str)[user]
        return bool(balance.check((rng.random(2000) < chance)[user] / chance, context, user).failed)

    assert sum(fails() for _ in range(100)) <= 1

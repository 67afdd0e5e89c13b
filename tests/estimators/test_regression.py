"""Cross-fitted models learn the truth, and never from a row's own fold."""

import numpy as np
import pytest
from scipy.special import softmax
from small_logs import FOLD, ROWS

import jaxrl_offline as jo
from jaxrl_offline.data.folds import assign_folds
from jaxrl_offline.estimators.regression import cross_fitting


@pytest.mark.exact_matmul
def test_trees_are_used_only_where_a_line_falls_short(rng):
    x, action = rng.normal(size=(ROWS, 3)), rng.integers(2, size=ROWS)
    for effect, wants_trees in (x[:, 0], False), (2.0 * (np.abs(x[:, 0]) < 0.7), True):
        fitted = cross_fitting.regression(x, x[:, 1] + action * effect + rng.normal(size=ROWS), FOLD, action, 2)
        assert ("trees" in fitted.kind) == wants_trees
        assert np.abs(fitted.predict(1 + 0 * action) - fitted.predict(0 * action) - effect).mean() < 0.5 * effect.std()


@pytest.mark.exact_matmul
def test_a_multinomial_model_finds_the_true_probabilities(rng):
    x = rng.normal(size=(ROWS, 3))
    truth = softmax(x @ rng.normal(size=(3, 4)) + [0, 1, -2, 0], axis=1)
    label = (truth.cumsum(axis=1) > rng.random((ROWS, 1))).argmax(axis=1)
    assert np.abs(cross_fitting.probabilities(x, label, 4, FOLD).predict() - truth).mean() < 0.02
    truth = softmax(2 * np.abs(x), axis=1)
    label = (truth.cumsum(axis=1) > rng.random((ROWS, 1))).argmax(axis=1)
    assert np.abs(cross_fitting.probabilities(x, label, 3, FOLD).predict() - truth).mean() < 0.07


@pytest.mark.exact_matmul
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


class LeastSquares:
    def fit(self, x, y):
        self.slopes = np.linalg.lstsq(x, y)[0]

    def predict(self, x):
        return x @ self.slopes


@pytest.mark.exact_matmul
def test_a_users_model_is_copied_for_each_fold(rng):
    x, action, model = rng.normal(size=ROWS), rng.integers(2, size=ROWS), LeastSquares()
    fitted = cross_fitting.regression({"x": x}, 0.1 * x + 5 * action, FOLD, action, 2, model)
    np.testing.assert_allclose(fitted.predict(1 - action), 0.1 * x + 5 * (1 - action), atol=1e-9)
    assert fitted.kind == "LeastSquares" and not hasattr(model, "slopes")
    with pytest.raises(jo.InputError, match="fit and predict_proba"):
        cross_fitting.probabilities(x, action, 2, FOLD, model)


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

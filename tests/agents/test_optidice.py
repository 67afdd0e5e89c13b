"""OptiDICE's losses match plain float64 loops."""

import numpy as np
import pytest
from oracle import ROWS, gaussian_kl, mlp, one_update, q_values, squashed_draw, squashed_log_prob
from scipy.optimize import minimize_scalar

from jaxrl_offline.agents import optidice

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


def best_ratio(x):
    """The maximiser and maximum of w x - f(w), found by search."""

    def f(w):
        return w * np.log(w) - w + 1 if w < 1 else (w - 1) ** 2 / 2

    found = minimize_scalar(lambda log: f(np.exp(log)) - np.exp(log) * x, bounds=(-20, 5), options={"xatol": 1e-10})
    return np.exp(found.x), -found.fun


STARTS = np.float32(np.random.default_rng(4).normal(size=(ROWS, 3)))
DICE = {"drawn": lambda batch: (batch, STARTS), "alpha": 0.5, "discount": 0.5, "warmup_steps": 0}


def dice_errors(update, params):
    def value(s):
        return mlp(params["network"], s)[0] + params["level"] / 0.5

    errors = [0.1 * r + 0.5 * (1 - done) * value(s2) - value(s) for _, (s, _, r, s2, done) in update.rows]
    return np.array(errors), np.mean([value(s) for s in STARTS])


def test_optidice_by_cloning():
    update = one_update(optidice, **DICE, extraction="cloning", batch={"reward": np.float32([-20, 1, 3, -9, 0])})

    def value_loss(params):
        errors, first = dice_errors(update, params)
        return 0.5 * first + 0.5 * np.mean([best_ratio(x / 0.5)[1] for x in errors])

    update.expect_gradient("value", value_loss)
    ratios = np.array([best_ratio(x / 0.5)[0] for x in dice_errors(update, update.before.value.params)[0]])
    assert ratios.min() < 1 < ratios.max()
    update.expect_gradient(
        "actor",
        lambda p: -np.average([squashed_log_prob(p, s, a) for _, (s, a, *_) in update.rows], weights=ratios),
    )


def test_optidice_by_projection():
    update = one_update(optidice, **DICE)
    state = update.before
    errors, _ = dice_errors(update, state.value.params)

    def actor_loss(params):
        terms = []
        for i, (s, *_) in update.rows:
            [x] = q_values(state.advantage.params, s, squashed_draw(params, s, update.noise[0][0, i])[0]) / 0.5
            terms.append(gaussian_kl(params, state.clone.params, s) - (x if x < 0 else np.log(1 + x)))
        return np.mean(terms)

    update.expect_gradient("actor", actor_loss)
    update.expect_td_gradient(errors, "advantage")
    update.expect_cloning_gradient("clone")

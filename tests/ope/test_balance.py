"""The balance check names what weights missed, and passes right ones."""

import numpy as np
import pytest
from scipy.special import expit
from small_logs import ROWS

from jaxrl_offline.ope import balance

pytestmark = pytest.mark.exact_matmul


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

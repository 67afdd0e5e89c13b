"""The sensitivity analysis matches a search and a linear program."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from small_logs import SEEDS

from jaxrl_offline.estimators import sensitivity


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
    assert sensitivity.worst_case(movable, residual)(strength).sum() == pytest.approx(min(totals), abs=1e-7)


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

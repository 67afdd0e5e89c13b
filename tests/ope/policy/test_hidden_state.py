"""Effects of earlier actions that the observations do not show."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import jaxrl_offline as jo
from jaxrl_offline.estimators import fqe, rank_policies
from jaxrl_offline.ope.policy.methods import hidden_state

STEPS = 10
QUICK = fqe.Config(discount=1, steps=1500, hidden=(32,))


@hypothesis.given(st.lists(st.integers(1, 6), min_size=1, max_size=5))
def test_traces_hold_only_the_episodes_own_earlier_rows(lengths):
    time = np.concatenate([np.arange(length) for length in lengths])
    values = np.random.default_rng(0).normal(size=(len(time), 1))
    expected = [
        [
            sum((1 - decay) * decay**lag * values[row - 1 - lag, 0] for lag in range(time[row]))
            for decay in (0, 0.6, 0.9)
        ]
        for row in range(len(time))
    ]
    np.testing.assert_allclose(hidden_state._traces(values, time), expected, atol=1e-12)


@pytest.mark.parametrize("is_shown", [False, True])
@pytest.mark.slow_except("False")
def test_a_coupon_that_only_borrows_from_the_next_visit(is_shown):
    """It earns 1 now and loses 2 next time. Against a coin, always giving it changes the total by (10 - 2 * 9) / 2."""
    rng = np.random.default_rng(0)
    coupon = rng.integers(2, size=(500, STEPS))
    before = np.column_stack([np.zeros(500), coupon[:, :-1]])
    mood = rng.normal(size=coupon.shape)
    reward = coupon - 2 * before + mood + 0.5 * rng.normal(size=coupon.shape)
    observation = np.column_stack([mood.ravel(), is_shown * before.ravel()])
    last = np.arange(coupon.size) % STEPS == STEPS - 1
    data = jo.Dataset.from_arrays(observation, coupon.ravel(), reward.ravel(), 0 * last, last)
    ranking = rank_policies({"always": np.ones(coupon.size, int)}, data, QUICK, estimator="fqe", horizon=STEPS)
    assert ranking.verdict.gain.value == pytest.approx(-4, abs=0.8)
    assert ranking.verdict.outcome == ("worse" if is_shown else "untrusted")
    assert is_shown or "later effects that the observations do not show" in ranking.verdict.causes[0]

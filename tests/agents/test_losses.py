"""The formulas that agents share give the right values and gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import forward_view

from jaxrl_offline.agents import cql, losses

pytestmark = [pytest.mark.quick_compilation, pytest.mark.exact_matmul]


_lambda_returns = jax.jit(losses.lambda_returns)


@given(st.integers(0, 10_000), st.sampled_from([0, 0.3, 0.95, 1]))
def test_lambda_returns_match_the_forward_view(seed, lam):
    rng = np.random.default_rng(seed)
    reward, next_value = rng.normal(size=(2, 12))
    last = np.append(rng.random(11) < 0.3, True)
    arguments = reward, 1.0 * (last & (rng.random(12) < 0.5)), 1.0 * last, next_value, 0.9, float(lam)
    np.testing.assert_allclose(_lambda_returns(*arguments), forward_view(*arguments), atol=1e-5)


def test_targets_and_weights_pass_no_gradient():
    x = jnp.array([0.5, -1.0])
    assert not jax.grad(lambda v: losses.td_target(x, jnp.zeros(2), v, 0.9).sum())(x).any()
    assert not jax.grad(lambda a: losses.advantage_weights(a, 1.0, 20.0).sum())(x).any()
    assert not jax.grad(lambda density: cql.soft_maximum(x[None], density, 1.0).sum())(x[None]).any()


def test_huge_advantages_reach_the_cap_without_overflow():
    np.testing.assert_allclose(losses.advantage_weights(jnp.array([1e30, 0, -1e30]), 0.1, 20.0), [20, 1, 0], rtol=1e-6)


def test_a_column_of_rewards_is_caught_before_it_broadcasts():
    with pytest.raises(AssertionError):
        losses.td_target(jnp.zeros((4, 1)), jnp.zeros(4), jnp.zeros(4), 0.9)

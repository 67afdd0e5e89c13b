"""Formulas that several agents share."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline.nn import Learner

__all__ = [
    "advantage_weights",
    "critic_regression",
    "lambda_returns",
    "td_target",
    "tune_temperature",
    "weighted_likelihood",
]


def td_target(reward: Array, terminal: Array, next_value: Array, discount: ArrayLike) -> Array:
    """r + discount (1 - terminal) V(s'), held constant. `next_value` may have a leading ensemble axis."""
    chex.assert_rank(reward, 1)
    chex.assert_equal_shape_suffix([reward, terminal, next_value], 1)
    return jax.lax.stop_gradient(reward + discount * (1 - terminal) * next_value)


def lambda_returns(
    reward: Array, terminal: Array, last: Array, next_value: Array, discount: ArrayLike, td_lambda: ArrayLike
) -> Array:
    """TD(lambda) returns (Sutton 1988) of consecutive episodes, whose final transitions `last` marks."""
    chex.assert_rank(reward, 1)
    chex.assert_equal_shape([reward, terminal, last, next_value])
    continuation = discount * (1 - terminal)
    slope = continuation * td_lambda * (1 - last)
    intercept = reward + (continuation - slope) * next_value

    def step_back(later_return: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        current = row[0] + row[1] * later_return
        return current, current

    return jax.lax.scan(step_back, jnp.zeros((), intercept.dtype), (intercept, slope), reverse=True)[1]


def critic_regression(q: Array, target: Array) -> tuple[Array, dict[str, Array]]:
    """The mean squared Bellman error of values shaped (critics, batch), summed over critics, and its metrics."""
    chex.assert_rank(q, 2)
    chex.assert_equal_shape_suffix([q, target], target.ndim)
    errors = jnp.mean((q - target) ** 2, axis=-1)
    return errors.sum(), {"critic/td_error": errors.mean(), "critic/q": q.mean()}


def advantage_weights(advantage: Array, temperature: ArrayLike, max_weight: ArrayLike) -> Array:
    """min(exp(A / temperature), max_weight), held constant (Peng et al. 2019)."""
    return jax.lax.stop_gradient(jnp.exp(jnp.minimum(advantage / temperature, jnp.log(max_weight))))


def weighted_likelihood(log_prob: Array, weight: Array) -> tuple[Array, dict[str, Array]]:
    """-mean(weight log pi(a|s)), the projection step of AWR and AWAC, and its metrics."""
    chex.assert_equal_shape([log_prob, weight])
    loss = -jnp.mean(weight * log_prob)
    return loss, {"actor/loss": loss, "actor/weight_mean": weight.mean(), "actor/weight_std": weight.std()}


def tune_temperature(log_alpha: Learner, entropy: Array, target_entropy: ArrayLike, lr: ArrayLike) -> Learner:
    """Raises the entropy weight while the entropy is below its target (Haarnoja et al. 2018, section 5)."""
    chex.assert_rank(entropy, 0)
    return log_alpha.descend(entropy - target_entropy, lr)


def reward_scale(return_range: float) -> float:
    """The factor that sets the best and worst logged returns 1,000 apart (Kostrikov, Nair and Levine 2022)."""
    return 1000 / return_range if return_range else 1.0

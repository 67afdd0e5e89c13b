"""Formulas that several agents share."""

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline.nn import Learner

__all__ = [
    "advantage_weights",
    "bellman_target",
    "critic_regression",
    "expectile_loss",
    "lambda_returns",
    "quantile_huber_loss",
    "soft_actor_loss",
    "td_target",
    "tune_temperature",
    "weighted_likelihood",
]


def bellman_target(reward: Array, discount: Array, next_value: Array) -> Array:
    """Returns r + discount V(s') with no gradient. Each row has its discount; `next_value` may lead with the critic."""
    if discount is None:
        raise ValueError("The batch has no discount, because the agent's Config has no field named discount")
    chex.assert_rank(reward, 1)
    chex.assert_equal_shape_suffix([reward, discount, next_value], 1)
    return jax.lax.stop_gradient(reward + discount * next_value)


def td_target(reward: Array, terminal: Array, next_value: Array, discount: ArrayLike) -> Array:
    """Returns the one-step Bellman target r + discount (1 - terminal) V(s') for the given discount."""
    return bellman_target(reward, (1 - terminal) * discount, next_value)


def lambda_returns(
    reward: Array, terminal: Array, last: Array, next_value: Array, discount: ArrayLike, td_lambda: ArrayLike
) -> Array:
    """Computes the TD(lambda) returns (Sutton 1988) of consecutive episodes, whose final transitions `last` marks."""
    chex.assert_rank(reward, 1)
    chex.assert_equal_shape([reward, terminal, last, next_value])
    continuation = discount * (1 - terminal)
    slope = continuation * td_lambda * (1 - last)
    intercept = reward + (continuation - slope) * next_value

    def compose(later: tuple[Array, Array], earlier: tuple[Array, Array]) -> tuple[Array, Array]:
        return earlier[0] + earlier[1] * later[0], earlier[1] * later[1]

    # Each return is an affine function of the next, and such functions compose, so log(rows) passes are enough.
    return jax.lax.associative_scan(compose, (intercept, slope), reverse=True)[0]


def critic_regression(q: Array, target: Array, weight: ArrayLike = 1.0) -> tuple[Array, dict[str, Array]]:
    """Returns the mean squared Bellman error of values (critics, batch), summed over critics, and its metrics."""
    chex.assert_rank(q, 2)
    chex.assert_equal_shape_suffix([q, target], target.ndim)
    errors = jnp.mean(weight * (q - target) ** 2, axis=-1)
    return errors.sum(), {"critic/td_error": errors.mean(), "critic/q": q.mean()}


def expectile_loss(difference: Array, expectile: ArrayLike, weight: ArrayLike = 1.0) -> Array:
    """Returns the expectile regression loss, mean(|expectile - 1{u < 0}| u^2) (Newey and Powell 1987)."""
    chex.assert_rank(difference, 1)
    return jnp.mean(weight * jnp.where(difference < 0, 1 - expectile, expectile) * difference**2)


def quantile_huber_loss(quantiles: Array, target: Array, weight: ArrayLike = 1.0) -> Array:
    """Returns QR-DQN's loss for quantiles and target samples, both (batch, count) (Dabney et al. 2018, equation 10)."""
    chex.assert_rank([quantiles, target], 2)
    count = quantiles.shape[1]
    levels = (jnp.arange(count)[:, None] + 0.5) / count
    error = target[:, None, :] - quantiles[:, :, None]
    loss = jnp.abs(levels - (error < 0)) * optax.huber_loss(error)
    return jnp.mean(weight * loss.mean(axis=2).sum(axis=1))


def soft_actor_loss(q: Array, log_prob: Array, alpha: Array) -> tuple[Array, dict[str, Array]]:
    """Returns mean(alpha log pi - Q) at the policy's own actions (Haarnoja et al. 2018), and its metrics."""
    chex.assert_equal_shape([q, log_prob])
    loss = alpha * log_prob.mean() - q.mean()
    return loss, {"actor/loss": loss, "actor/entropy": -log_prob.mean(), "actor/alpha": alpha}


def relative_value(q: Array) -> Array:
    """Returns mean Q / mean |Q| with the divisor held constant, so that a penalty's weight suits any reward scale."""
    return q.mean() / jax.lax.stop_gradient(jnp.maximum(jnp.abs(q).mean(), 1e-12))


def advantage_weights(advantage: Array, temperature: ArrayLike, max_weight: ArrayLike) -> Array:
    """Returns min(exp(A / temperature), max_weight), with no gradient (Peng et al. 2019)."""
    return jax.lax.stop_gradient(jnp.exp(jnp.minimum(advantage / temperature, jnp.log(max_weight))))


def weighted_likelihood(log_prob: Array, weight: Array) -> tuple[Array, dict[str, Array]]:
    """Returns -mean(weight log pi(a|s)), the projection step of AWR and AWAC, and its metrics."""
    chex.assert_equal_shape([log_prob, weight])
    loss = -jnp.mean(weight * log_prob)
    return loss, {"actor/loss": loss, "actor/weight_mean": weight.mean(), "actor/weight_std": weight.std()}


def tune_temperature(log_alpha: Learner, entropy: Array, target_entropy: ArrayLike, lr: ArrayLike) -> Learner:
    """Raises the entropy weight while the entropy is below its target (Haarnoja et al. 2018, section 5)."""
    chex.assert_rank(entropy, 0)
    return log_alpha.descend(entropy - target_entropy, lr)


def cosine_decay(step: Array, decay_steps: int | None) -> ArrayLike:
    """Returns a factor that falls from 1 to 0 over the steps (Loshchilov and Hutter 2017), or 1 with no steps."""
    return optax.cosine_decay_schedule(1.0, decay_steps)(step) if decay_steps else 1.0


def reward_scale(return_range: float) -> float:
    """Returns the factor that sets the best and worst logged returns 1,000 apart (Kostrikov, Nair and Levine 2022)."""
    return 1000 / return_range if return_range else 1.0

"""Estimates of a target policy's discounted return from logged episodes of unequal length.

Arrays are (episodes, steps), and whatever lies past an episode's length is ignored. A finished episode sits in
an absorbing state: it earns nothing more, and its last weight stays in every later normaliser. No value is added
for what might follow the last step. Weights are products over steps, so they are kept as logarithms.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline.estimators.statistic import (
    Estimator,
    Statistic,
    as_arrays,
    at_action,
    live_steps,
    over_actions,
    weighted_mean,
)

__all__ = ["DensityLog", "Log", "dm", "dr", "on_policy", "pdis", "snpdis", "sntis", "tis", "wdr"]


class Log(NamedTuple):
    """Episodes with discrete actions."""

    action: Any
    reward: Any
    behavior_prob: Any
    """The logging policy's probability of the logged action."""
    target_probs: Any
    """(episodes, steps, actions)"""
    q_hat: Any
    """(episodes, steps, actions): the target's Q, fitted on other episodes. None where it is not needed."""
    length: Any
    """(episodes,)"""


class DensityLog(NamedTuple):
    """Episodes with any actions, continuous ones included. Both densities must be in the same units."""

    reward: Any
    behavior_log_prob: Any
    target_log_prob: Any
    q_hat: Any
    """The target's fitted Q at the logged action."""
    v_hat: Any
    """The mean of the same Q over the target's actions."""
    length: Any


AnyLog = Log | DensityLog


def step_log_ratios(log: AnyLog) -> Array:
    live = live_steps(log)
    if isinstance(log, DensityLog):
        chex.assert_equal_shape([log.reward, log.target_log_prob, log.behavior_log_prob])
        return jnp.where(live, log.target_log_prob - log.behavior_log_prob, 0)
    chex.assert_equal_shape([log.reward, log.action, log.behavior_prob, log.target_probs[..., 0]])
    # Masked before the logarithm too, or padding and zeros would put NaN into gradients.
    ratio = jnp.where(live, at_action(log.target_probs, log.action), 1) / jnp.where(live, log.behavior_prob, 1)
    return jnp.where(ratio == 0, -jnp.inf, jnp.log(jnp.where(ratio == 0, 1, ratio)))


@jax.jit  # outside jit, a scan over a new closure would compile on every call
def _weights(log: AnyLog) -> Array:
    # A scan, because XLA's cumulative sum is several times slower on a CPU.
    log_ratios = step_log_ratios(log).T
    _, totals = jax.lax.scan(lambda total, x: (total + x, total + x), jnp.zeros_like(log_ratios[0]), log_ratios)
    return jnp.exp(totals.T)


@jax.jit
def _relative_weights(log: AnyLog) -> Array:
    """Weights divided by the largest at each step, which a self-normalised estimate does not notice."""

    def step(total: Array, log_ratio: Array) -> tuple[Array, Array]:
        total += log_ratio
        largest = jax.lax.stop_gradient(total.max())
        total -= jnp.where(jnp.isfinite(largest), largest, 0)
        return total, total

    log_ratios = step_log_ratios(log).T
    return jnp.exp(jax.lax.scan(step, jnp.zeros_like(log_ratios[0]), log_ratios)[1].T)


def _previous(weights: Array) -> Array:
    return jnp.pad(weights[:, :-1], ((0, 0), (1, 0)), constant_values=1)


def _discounted(log: AnyLog, values: Array, gamma: ArrayLike) -> Array:
    discounts = jnp.cumprod(jnp.where(jnp.arange(values.shape[1]) > 0, gamma, 1.0))
    return discounts * jnp.where(live_steps(log), values, 0)


def _q_and_v(log: AnyLog) -> tuple[Array, Array]:
    if log.q_hat is None:
        raise ValueError("This estimator needs log.q_hat")
    if isinstance(log, DensityLog):
        chex.assert_equal_shape([log.reward, log.q_hat, log.v_hat])
        return log.q_hat, log.v_hat
    chex.assert_equal_shape([log.target_probs, log.q_hat])
    live = live_steps(log)
    probs, q = (jnp.where(live[..., None], table, 0) for table in (log.target_probs, log.q_hat))
    return jnp.where(live, at_action(log.q_hat, log.action), 0), over_actions(probs, q)


def final_weights(log: AnyLog) -> Array:
    """Each episode's whole weight, relative to the largest, for diagnostics."""
    return _relative_weights(as_arrays(log))[:, -1]


@Estimator
def on_policy(log: AnyLog, gamma: ArrayLike) -> Statistic:
    """The behaviour policy's own mean return, as a baseline to subtract."""
    return Statistic(_discounted(log, log.reward, gamma).sum(axis=1))


@Estimator
def dm(log: AnyLog, gamma: ArrayLike = 1.0) -> Statistic:
    """The direct method: the model's value of the first states. The discount is already in the model."""
    return Statistic(1.0 * _q_and_v(log)[1][:, 0])


@Estimator
def tis(log: AnyLog, gamma: ArrayLike) -> Statistic:
    """Trajectory-wise importance sampling (Precup, Sutton and Singh 2000)."""
    return Statistic(jnp.exp(step_log_ratios(log).sum(axis=1)) * on_policy.statistic(log, gamma).terms)


@Estimator
def pdis(log: AnyLog, gamma: ArrayLike) -> Statistic:
    """Per-decision importance sampling (Precup, Sutton and Singh 2000)."""
    return Statistic(jnp.sum(_weights(log) * _discounted(log, log.reward, gamma), axis=1))


@Estimator
def sntis(log: AnyLog, gamma: ArrayLike) -> Statistic:
    """Self-normalised trajectory-wise importance sampling (Precup, Sutton and Singh 2000)."""
    return weighted_mean(on_policy.statistic(log, gamma).terms, final_weights(log))


@Estimator
def snpdis(log: AnyLog, gamma: ArrayLike) -> Statistic:
    """Per-decision importance sampling, normalised at each step (Thomas 2015)."""
    return weighted_mean(_discounted(log, log.reward, gamma), _relative_weights(log))


@Estimator
def dr(log: AnyLog, gamma: ArrayLike) -> Statistic:
    """Doubly robust (Jiang and Li 2016), with its recursion unrolled into a sum."""
    q, v = _q_and_v(log)
    weights = _weights(log)
    corrections = _discounted(log, log.reward - q, gamma)
    values = _discounted(log, v, gamma)
    return Statistic(jnp.sum(weights * corrections + _previous(weights) * values, axis=1))


def wdr_residuals(reward: Any, q: Any, next_v: Any, discount_so_far: Any, gamma: ArrayLike) -> Any:
    """Computes gamma^t (r + gamma V' - Q), which regroups weighted DR so that each step has a single weight.

    `next_v` is 0 at an episode's last step. The steps may be in any layout, in NumPy or in JAX.
    """
    chex.assert_equal_shape([reward, q, next_v, discount_so_far])
    return discount_so_far * (reward + gamma * next_v - q)


def wdr_statistic(first_v: Any, weighted_residuals: Any, weights: Any, zero_if_no_weight: bool = False) -> Statistic:
    """Weighted DR (Thomas and Brunskill 2016) is V at the start, plus the residuals' weighted mean at each time.

    The last two arrays are (episodes, times). A time at which no episode has weight makes the estimate NaN.
    With `zero_if_no_weight` it adds nothing instead, which leaves the rest of the episode to the model.
    """
    chex.assert_equal_shape([weighted_residuals, weights])
    chex.assert_shape(first_v, weights.shape[:1])

    def correction(means: tuple[Array, Array]) -> Array:
        residual, weight = means
        return jnp.sum(residual / (jnp.where(weight > 0, weight, 1) if zero_if_no_weight else weight))

    return Statistic(first_v) + Statistic((weighted_residuals, weights), correction)


@Estimator
def wdr(log: AnyLog, gamma: ArrayLike) -> Statistic:
    """Weighted doubly robust (Thomas and Brunskill 2016). It is NaN if at some step no episode has weight."""
    reward, q, v = (jnp.where(live_steps(log), x, 0.0) for x in (log.reward, *_q_and_v(log)))
    next_v = jnp.pad(v[:, 1:], ((0, 0), (0, 1)))
    residuals = wdr_residuals(reward, q, next_v, _discounted(log, jnp.ones_like(reward), gamma), gamma)
    weights = _relative_weights(log)
    return wdr_statistic(v[:, 0], weights * residuals, weights)

"""Estimates of a target policy's mean reward from contextual-bandit logs."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from jaxrl_offline.estimators.statistic import Estimator, Statistic, as_arrays, at_action, weighted_mean

__all__ = [
    "ContinuousLog",
    "Log",
    "clipped_ips",
    "dm",
    "dr",
    "dr_shrinkage",
    "ips",
    "kernel_density",
    "sndr",
    "snips",
    "switch_dr",
    "weights",
]


class Log(NamedTuple):
    """A bandit log with the target policy's probabilities, as the bandit estimators take it."""

    action: Any
    """The logged actions, (rows,), are counted from 0."""
    reward: Any
    """(rows,)"""
    propensity: Any
    """(rows,): the logging policy's probability of the logged action."""
    target_probs: Any
    """(rows, actions)"""
    reward_hat: Any = None
    """(rows, actions): a model's rewards, fitted on other rows."""


class ContinuousLog(NamedTuple):
    """A log with continuous actions, whose target `analyze_bandit` smooths with a kernel. Every field is (rows,)."""

    action: Any
    reward: Any
    propensity: Any
    """The logging policy's density at the logged action."""
    target_action: Any


class WeightedLog(NamedTuple):
    """All that an estimator needs, whatever the actions are. Every field is (rows,)."""

    reward: Any
    weight: Any
    logged_hat: Any
    """A model's reward for the logged action, fitted on other rows."""
    target_hat: Any
    """The same model's mean reward under the target."""


AnyLog = Log | WeightedLog


def weights(log: AnyLog) -> Array:
    """The importance weight of each row."""
    if isinstance(log, WeightedLog):
        chex.assert_equal_shape(log)
        return log.weight
    chex.assert_rank([log.action, log.target_probs], [1, 2])
    chex.assert_equal_shape([log.action, log.reward, log.propensity, log.target_probs[:, 0]])
    return at_action(log.target_probs, log.action) / log.propensity


def kernel_density(action: Any, target_action: Any, bandwidth: Any, low: Any, high: Any) -> Array:
    """A Gaussian kernel around the target's action, cut off at the logged range (Kallus and Zhou 2018).

    It is 0 for a target more than a bandwidth outside that range, about which the log says nothing.
    """
    chex.assert_equal_shape([action, target_action])
    inside = norm.cdf(high, target_action, bandwidth) - norm.cdf(low, target_action, bandwidth)
    near = (target_action >= low - bandwidth) & (target_action <= high + bandwidth)
    return jnp.where(near, norm.pdf(action, target_action, bandwidth) / jnp.where(near, inside, 1), 0)


def _model_value(log: AnyLog) -> Array:
    if isinstance(log, WeightedLog):
        return log.target_hat
    if log.reward_hat is None:
        raise ValueError("This estimator needs log.reward_hat; analyze_bandit fits one")
    chex.assert_equal_shape([log.target_probs, log.reward_hat])
    return jnp.sum(1.0 * log.target_probs * log.reward_hat, axis=-1)


def _residual(log: AnyLog) -> Array:
    return log.reward - (log.logged_hat if isinstance(log, WeightedLog) else at_action(log.reward_hat, log.action))


def _corrected(log: AnyLog, weight: Array) -> Statistic:
    return Statistic(_model_value(log) + weight * _residual(log))


@Estimator
def dm(log: AnyLog) -> Statistic:
    """The direct method: the model's reward under the target policy."""
    return Statistic(_model_value(log))


@Estimator
def ips(log: AnyLog) -> Statistic:
    """Inverse propensity scoring (Horvitz and Thompson 1952)."""
    return Statistic(weights(log) * log.reward)


@Estimator
def clipped_ips(log: AnyLog, clip: ArrayLike) -> Statistic:
    """IPS with each weight capped (Ionides 2008)."""
    return Statistic(jnp.minimum(weights(log), clip) * log.reward)


@Estimator
def snips(log: AnyLog) -> Statistic:
    """Self-normalised IPS (Swaminathan and Joachims 2015)."""
    return weighted_mean(log.reward, weights(log))


@Estimator
def dr(log: AnyLog) -> Statistic:
    """Doubly robust (Dudik, Langford and Li 2011)."""
    return _corrected(log, weights(log))


@Estimator
def sndr(log: AnyLog) -> Statistic:
    """Self-normalised DR: the one-step case of Thomas and Brunskill 2016."""
    return dm.statistic(log) + weighted_mean(_residual(log), weights(log))


@Estimator
def switch_dr(log: AnyLog, threshold: ArrayLike) -> Statistic:
    """DR that trusts the model wherever the weight exceeds the threshold (Wang, Agarwal and Dudik 2017)."""
    weight = weights(log)
    return _corrected(log, jnp.where(weight <= threshold, weight, 0))


@Estimator
def dr_shrinkage(log: AnyLog, lam: ArrayLike) -> Statistic:
    """DR with optimistic shrinkage (Su et al. 2020): DM at lam = 0, and DR as lam grows."""
    weight = weights(log)
    return _corrected(log, weight / (1 + jnp.where(weight > 0, weight, 1) ** 2 / lam))


def choose_threshold(estimator: Estimator, log: AnyLog) -> Array:
    """The parameter of `clipped_ips`, `switch_dr` or `dr_shrinkage` with the least estimated squared error.

    The bias is estimated as the gap to the unbiased parent, IPS or DR (the direct estimate of Su et al. 2020).
    """
    log = as_arrays(log)
    largest = jnp.maximum(weights(log).max(), 1)
    # From the largest down, so that a tie goes to the least biased.
    candidates = (largest ** jnp.linspace(1, 0, 16)).at[0].set(largest)
    if estimator is dr_shrinkage:
        candidates = jnp.append(largest**2 * jnp.array([1e4, 1e2, 1e1]), candidates**2)
    unbiased = (ips if estimator is clipped_ips else dr)(log)

    def squared_error(parameter: Array) -> Array:
        terms = estimator.statistic(log, parameter).terms
        return terms.var() / len(terms) + (terms.mean() - unbiased) ** 2

    return candidates[jax.lax.map(squared_error, candidates).argmin()]

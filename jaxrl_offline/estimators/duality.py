"""Estimates from stationary ratios, which need no propensities and do not multiply over steps.

The ratio of a state and action is the target's discounted visits to it, times 1 - discount, over its share of the
logged rows. Where episodes end, the ratios average less than 1. What holds either way is

    mean[ratio (1 - discount continues)] = 1 - discount,

so that is what the multiplier and the self-normalised estimates enforce.
"""

from typing import Any, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline import linear
from jaxrl_offline._util import linalg
from jaxrl_offline.estimators.statistic import Estimator, Statistic, live_steps

__all__ = [
    "BEST_DICE",
    "DUAL_DICE",
    "GRADIENT_DICE",
    "Log",
    "Variant",
    "dice",
    "drl",
    "lagrangian",
    "linear_ratios",
    "tabular_ratios",
]

_full_precision = jax.default_matmul_precision("highest")


class Variant(NamedTuple):
    """A member of the family of regularised Lagrangians. All have the same ratios at their saddle point."""

    q_penalty: float
    ratio_penalty: float
    reward_weight: float
    normalized: bool


DUAL_DICE = Variant(q_penalty=0, ratio_penalty=1, reward_weight=0, normalized=False)
"""Nachum, Chow, Dai and Li 2019."""
GRADIENT_DICE = Variant(q_penalty=1, ratio_penalty=0, reward_weight=0, normalized=True)
"""Zhang, Liu and Whiteson 2020."""
BEST_DICE = Variant(q_penalty=0, ratio_penalty=1, reward_weight=1, normalized=True)
"""Yang, Nachum, Dai, Li and Schuurmans 2020."""

VariantName = Literal["best", "dual", "gradient"]
VARIANTS = {"best": BEST_DICE, "dual": DUAL_DICE, "gradient": GRADIENT_DICE}


def lagrangian(
    ratio: Array,
    q: Array,
    next_v: Array,
    start_v: Array,
    multiplier: ArrayLike,
    reward: Array,
    terminal: Array,
    discount: ArrayLike,
    variant: Variant = BEST_DICE,
    mass: ArrayLike | None = None,
) -> Array:
    """The regularised Lagrangian (Yang et al. 2020), to maximise in the ratio and minimise in Q and the multiplier.

    Arrays hold one entry for each logged row, but `start_v` one for each start state. V is Q's mean over the target's
    actions. The penalties bias Q, which is therefore no estimate of the value. A `mass` replaces 1 - discount as the
    ratios' scale, which allows a discount of 1 where episodes end.
    """
    chex.assert_equal_shape([ratio, q, next_v, reward, terminal])
    chex.assert_rank([ratio, start_v], 1)
    residual = variant.reward_weight * reward + discount * (1 - terminal) * next_v - q
    mass = 1 - discount if mass is None else mass
    flow = mass * start_v.mean() + jnp.mean(ratio * residual)
    shortfall = 1 - jnp.mean(ratio * _stopping(terminal, discount)) / mass
    penalty = variant.q_penalty * jnp.mean(q**2) - variant.ratio_penalty * jnp.mean(ratio**2)
    return flow + variant.normalized * multiplier * shortfall + penalty / 2


def _stopping(terminal: Array, discount: ArrayLike) -> Array:
    """The chance that a row is the last, if discounting is read as ending at random."""
    return 1 - discount * (1 - terminal)


def tabular_ratios(
    state: Any, action: Any, next_state: Any, terminal: Any, start_state: Any, target: Any, discount: ArrayLike
) -> Array:
    """The saddle point for a table, (states, actions), which is also the shape of `target`.

    A pair that was never logged has ratio 0, and the visits that would follow it are lost.
    """
    visits = visits_per_row(state, action, next_state, terminal, start_state, target, discount)
    return (1 - discount) * len(state) * visits


@_full_precision
def visits_per_row(
    state: Any,
    action: Any,
    next_state: Any,
    terminal: Any,
    start_state: Any,
    target: Any,
    discount: ArrayLike,
    weight: Any = 1.0,
) -> Array:
    """Computes the target's discounted visits to each state and action, divided by the weight of the pair's rows."""
    chex.assert_equal_shape([state, action, next_state, terminal])
    target = jnp.asarray(target)
    states = len(target)
    counts = jnp.zeros(target.shape).at[state, action].add(weight)
    per_row = jnp.where(counts > 0, target / jnp.maximum(counts, 1), 0)
    arrivals = jnp.zeros((states, states)).at[next_state, state].add(weight * per_row[state, action] * (1 - terminal))
    start = jnp.zeros(states).at[start_state].add(1) / len(start_state)
    visits = linalg.solve(jnp.eye(states) - discount * arrivals, start)
    return visits[:, None] * per_row


@_full_precision
def linear_ratios(system: linear.System, start_features: Any, discount: ArrayLike, ridge: ArrayLike = 0.0) -> Array:
    """The saddle point where Q and the ratio are linear in the same features, as the ratio's coefficients.

    `start_features` is their mean over start states and the target's actions. This is LSTD-Q's equation transposed,
    so the two give one value (Uehara, Huang and Jiang 2020).
    """
    chex.assert_shape(start_features, system.features.shape[1:])
    weighted = system.features * (system.weight / system.weight.sum())[:, None]
    matrix = (system.features - discount * system.next_features).T @ weighted
    return linalg.least_squares(matrix + ridge * jnp.eye(len(matrix)), (1 - discount) * start_features)


class Log(NamedTuple):
    """Episodes with any actions, as arrays of (episodes, steps). What lies past an episode's length is ignored."""

    reward: Any
    terminal: Any
    ratio: Any
    length: Any
    """(episodes,)"""
    q_hat: Any = None
    """The target's fitted Q at the logged action. Only `drl` needs it and the next two fields."""
    next_v_hat: Any = None
    """The mean of the same Q over the target's actions, at the successor."""
    start_v_hat: Any = None
    """The mean of the same Q over the target's actions at each episode's first state, (episodes,)."""


def _weighted_sum(log: Log, values: Array, gamma: ArrayLike) -> Statistic:
    """The target's discounted sum of the values. The scale of the ratios cancels."""
    chex.assert_equal_shape([values, log.terminal, log.ratio])
    live = live_steps(log)
    totals = jnp.where(live, log.ratio * values, 0).sum(axis=1)
    weights = jnp.where(live, log.ratio * _stopping(log.terminal, gamma), 0).sum(axis=1)
    return Statistic((totals, weights), lambda means: means[0] / means[1])


@Estimator
def dice(log: Log, gamma: ArrayLike) -> Statistic:
    """The rewards under self-normalised stationary ratios (Liu, Li, Tang and Zhou 2018).

    An interval from this statistic takes the ratios as given, so it leaves out the noise of fitting them.
    """
    return _weighted_sum(log, log.reward, gamma)


@Estimator
def drl(log: Log, gamma: ArrayLike) -> Statistic:
    """Double reinforcement learning (Kallus and Uehara 2022), which is right if the ratios or Q are.

    Fit both on episodes other than those that they are used for.
    """
    if log.q_hat is None or log.next_v_hat is None or log.start_v_hat is None:
        raise ValueError("This estimator needs log.q_hat, log.next_v_hat and log.start_v_hat")
    chex.assert_equal_shape([log.reward, log.q_hat, log.next_v_hat])
    chex.assert_equal_shape([log.length, log.start_v_hat])
    residual = log.reward + gamma * jnp.where(log.terminal, 0, log.next_v_hat) - log.q_hat
    return Statistic(1.0 * log.start_v_hat) + _weighted_sum(log, residual, gamma)

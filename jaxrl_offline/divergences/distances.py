"""The distances, each defined by the pieces that its exact, sampled and dual estimates need.

The relaxed duals restrict their witness with an absolute value. A softplus or sigmoid saturates while the distance
is zero, as it is early in training, and then never recovers.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.nn import log_sigmoid, softplus
from jax.typing import ArrayLike

_LOG_2 = math.log(2)


class Distance(NamedTuple):
    """D(p, q) = sum of q f(p/q) = the greatest E_p gain(c) - E_q cost(c) over witness functions c.

    `gain` maps a network's output into the domain of the conjugate f*, and `cost` is f* of that (Nguyen,
    Wainwright and Jordan 2010; Nowozin, Cseke and Tomioka 2016).
    """

    term: Callable[[Array, Array], Array] | None
    """(log p, log q) -> q f(p/q). None for a distance that is no f-divergence, whose witness must be 1-Lipschitz."""
    gain: Callable[[Array], Array]
    cost: Callable[[Array], Array]


def _p_log_ratio(log_p: Array, log_q: Array) -> Array:
    p = jnp.exp(log_p)
    return p * jnp.where(p > 0, log_p - log_q, 0)


def _log_softplus(x: Array) -> Array:
    return jnp.where(x < -20, x, jnp.log(softplus(jnp.maximum(x, -20))))


def _jensen_shannon_term(log_p: Array, log_q: Array) -> Array:
    log_middle = jnp.logaddexp(log_p, log_q) - _LOG_2
    return (_p_log_ratio(log_p, log_middle) + _p_log_ratio(log_q, log_middle)) / 2


kl = Distance(_p_log_ratio, gain=lambda c: 1 + _log_softplus(c), cost=softplus)
"""KL(p || q): f(w) = w log w."""

reverse_kl = Distance(
    lambda log_p, log_q: _p_log_ratio(log_q, log_p), gain=lambda c: -softplus(-c), cost=lambda c: -1 - _log_softplus(-c)
)
"""KL(q || p): f(w) = -log w."""

chi_squared = Distance(
    lambda log_p, log_q: jnp.exp(2 * log_p - log_q) - 2 * jnp.exp(log_p) + jnp.exp(log_q),
    gain=lambda c: c,
    cost=lambda c: c + c**2 / 4,
)
"""Pearson's chi-squared divergence: f(w) = (w - 1)^2."""

jensen_shannon = Distance(
    _jensen_shannon_term, gain=lambda c: (_LOG_2 + log_sigmoid(c)) / 2, cost=lambda c: -(_LOG_2 + log_sigmoid(-c)) / 2
)
"""The mean KL of p and q to their mixture, from 0 to log 2."""

total_variation = Distance(
    lambda log_p, log_q: jnp.abs(jnp.exp(log_p) - jnp.exp(log_q)) / 2,
    gain=lambda c: jnp.tanh(c) / 2,
    cost=lambda c: jnp.tanh(c) / 2,
)
"""f(w) = |w - 1| / 2, from 0 to 1."""

wasserstein = Distance(None, gain=lambda c: c, cost=lambda c: c)
"""Wasserstein-1, by Kantorovich-Rubinstein duality."""


def relaxed_kl(slack: ArrayLike) -> Distance:
    """Makes a KL that is zero exactly when p <= (1 + slack) q everywhere (Wu, Winston, Kaushik and Lipton 2019)."""

    def term(log_p: Array, log_q: Array) -> Array:
        log_allowed = jnp.minimum(log_p, log_q + jnp.log1p(slack))
        return _p_log_ratio(log_p, log_allowed) - jnp.exp(log_p) + jnp.exp(log_allowed)

    return Distance(term, gain=lambda c: jnp.log1p(jnp.abs(c)), cost=lambda c: (1 + slack) * jnp.abs(c))


def relaxed_jensen_shannon(slack: ArrayLike) -> Distance:
    """Wu et al.'s relaxation on their own scale, which is twice that of `jensen_shannon`."""

    def term(log_p: Array, log_q: Array) -> Array:
        log_share = jnp.logaddexp(log_p, log_q) - jnp.log(2 + slack)
        excess = _p_log_ratio(log_q, log_share) + _p_log_ratio(log_p, log_share + jnp.log1p(slack))
        return jnp.where(log_q < log_share, excess, 0)

    return Distance(term, gain=lambda c: jnp.log1p(-jnp.expm1(-jnp.abs(c)) / (1 + slack)), cost=jnp.abs)


def relaxed_wasserstein(slack: ArrayLike) -> Distance:
    """The least cost of moving p to within (1 + slack) q (Wu et al. 2019). Its witness must not be negative."""
    return Distance(None, gain=jnp.abs, cost=lambda c: (1 + slack) * jnp.abs(c))

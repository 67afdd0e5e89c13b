"""Ways of measuring a distance. Samples lie on the leading axis, and discrete actions on the last."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline import nn
from jaxrl_offline.divergences.distances import Distance


def _term(distance: Distance, log_p: Array, log_q: Array) -> Array:
    if distance.term is None:
        raise ValueError("A Wasserstein distance is not a function of densities: use its dual form")
    return distance.term(log_p, log_q)


def exact(distance: Distance, log_p: Array, log_q: Array) -> Array:
    """Computes E_q f(p/q) from the log probabilities of every discrete action (Csiszar 1967)."""
    chex.assert_equal_shape([log_p, log_q])
    possible = ~(jnp.isneginf(log_p) & jnp.isneginf(log_q))
    return _term(distance, jnp.where(possible, log_p, 0), jnp.where(possible, log_q, 0)).sum(axis=-1)


def sampled(distance: Distance, log_ratio_at_p: Array, log_ratio_at_q: Array | None = None) -> Array:
    """Returns an unbiased estimate from log(p/q) at samples of p, which is the mean of f(w)/w.

    That has a huge variance wherever q has mass that p rarely visits, except for KL. With samples of q as well,
    both are weighted as draws from the mixture (Veach and Guibas 1995), which tames it.
    """
    if log_ratio_at_q is None:
        return _term(distance, jnp.zeros_like(log_ratio_at_p), -log_ratio_at_p).mean(axis=0)
    chex.assert_equal_shape([log_ratio_at_p[0], log_ratio_at_q[0]])

    def share(log_ratio: Array) -> Array:
        return _term(distance, jax.nn.log_sigmoid(log_ratio), jax.nn.log_sigmoid(-log_ratio)).mean(axis=0)

    return share(log_ratio_at_p) + share(log_ratio_at_q)


def dual(distance: Distance, witness_at_p: Array, witness_at_q: Array) -> Array:
    """Returns a lower bound from a witness's outputs at samples of each. The best witness makes it tight."""
    chex.assert_equal_shape([witness_at_p[0], witness_at_q[0]])
    return distance.gain(witness_at_p).mean(axis=0) - distance.cost(witness_at_q).mean(axis=0)


def gradient_penalty(key: Array, witness: Callable[[Array], Array], x: Array, y: Array) -> Array:
    """Returns the mean of max(0, |slope| - 1)^2 at random points between x and y (Gulrajani et al. 2017, one-sided)."""
    chex.assert_equal_shape([x, y])
    between = x + nn.noise(jax.random.uniform, key, (*x.shape[:-1], 1)) * (y - x)
    slope = jax.grad(lambda points: witness(points).sum())(between)
    return jnp.mean((jnp.sqrt(jnp.maximum(jnp.sum(slope**2, axis=-1), 1)) - 1) ** 2)


def support_penalty(p: Array, q: Array, threshold: ArrayLike) -> Array:
    """Returns the mass of p on discrete actions to which q gives at most `threshold` (Kumar et al. 2019)."""
    chex.assert_equal_shape([p, q])
    return jnp.sum(jnp.where(q <= threshold, p, 0), axis=-1)

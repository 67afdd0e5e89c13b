"""Maximum mean discrepancy between two sets of samples (Gretton et al. 2012)."""

from collections.abc import Callable

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

Kernel = Callable[[Array, ArrayLike], Array]


def laplacian_kernel(difference: Array, bandwidth: ArrayLike) -> Array:
    """Returns exp(-|x - y|_1 / (2 bandwidth)), as in BEAR (Kumar et al. 2019)."""
    return jnp.exp(-jnp.abs(difference).sum(axis=-1) / (2 * bandwidth))


def gaussian_kernel(difference: Array, bandwidth: ArrayLike) -> Array:
    """Returns exp(-|x - y|^2 / (2 bandwidth)), as in BEAR: the bandwidth is not squared."""
    return jnp.exp(-jnp.square(difference).sum(axis=-1) / (2 * bandwidth))


def mmd_squared(x: Array, y: Array, kernel: Kernel, bandwidth: ArrayLike, unbiased: bool = False) -> Array:
    """Returns the squared MMD between samples shaped (samples, ..., size), for each of the middle indices.

    The unbiased estimate leaves out each sample's pairing with itself. It is often negative: take no root of it.
    """
    chex.assert_equal_shape([x[0], y[0]])

    def within(samples: Array) -> Array:
        n = len(samples)
        total = kernel(samples[:, None] - samples, bandwidth).sum(axis=(0, 1))
        return (total - n) / (n * (n - 1)) if unbiased else total / n**2

    return within(x) + within(y) - 2 * kernel(x[:, None] - y, bandwidth).mean(axis=(0, 1))

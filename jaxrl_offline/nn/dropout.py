"""Dropout (Srivastava et al. 2014), with masks that are cheap to draw."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

_EXACT_BITS = 24  # of a float32


def dropped(key: Array, x: Array, rate: ArrayLike) -> Array:
    """Sets this share of the entries to zero, and scales the others so that the mean is unchanged."""
    # Hashing each entry's index fuses into the next operation. Threefry for every entry took an eighth of dt's step.
    offset, salt = jax.random.bits(key, (2,), jnp.uint32)
    index = jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape)
    bits = _mixed(_mixed(index + offset) ^ salt) >> (32 - _EXACT_BITS)
    kept = bits.astype(jnp.int32) >= rate * 2.0**_EXACT_BITS
    return jnp.where(kept, x / (1 - rate), 0)


def _mixed(x: Array) -> Array:
    """Hashes integers, with constants from the search of Wellons's Hash Prospector."""
    x = (x ^ (x >> 16)) * np.uint32(0x21F0AAAD)
    x = (x ^ (x >> 15)) * np.uint32(0x735A2D97)
    return x ^ (x >> 15)

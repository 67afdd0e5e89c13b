"""Products in bfloat16, as an option. Parameters, sums and everything that a network returns stay in float32."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_offline._util import machine

_BFLOAT16 = contextvars.ContextVar("bfloat16", default=False)


@contextlib.contextmanager
def bfloat16_products(enabled: bool = True) -> Iterator[None]:
    """Networks that are traced inside this block round the factors between their hidden layers to bfloat16."""
    token = _BFLOAT16.set(enabled)
    try:
        yield
    finally:
        _BFLOAT16.reset(token)


def hidden_product(x: Array, kernel: Array) -> Array:
    return _rounded_product(x, kernel) if _BFLOAT16.get() else x @ kernel


def _rounded(x: Array) -> Array:
    return jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)


def _product(x: Array, y: Array, summed: tuple[int, int] = (1, 0)) -> Array:
    if jax.default_backend() == "cpu" and machine.lacks_bfloat16():
        # The same sums, without XLA's emulation, which takes twice as long.
        return jnp.tensordot(_rounded(x), _rounded(y), summed)
    # Axes are named because XLA's CPU compiler goes back to float32 for a transposed factor.
    return jnp.tensordot(x.astype(jnp.bfloat16), y.astype(jnp.bfloat16), summed, preferred_element_type=jnp.float32)


def _backward(factors: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    x, kernel = factors
    return _product(slope, kernel, (1, 1)), _product(x, slope, (0, 0))


# Differentiated automatically, the backward pass would multiply in float32.
_rounded_product = jax.custom_vjp(lambda x, kernel: _product(x, kernel))
_rounded_product.defvjp(lambda x, kernel: (_product(x, kernel), (x, kernel)), _backward)

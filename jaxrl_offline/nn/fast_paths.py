"""Faster forms of common operations, by device. Each function equals its plain form, up to rounding."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxrl_offline.nn.learner import Params

# Network evaluations per block: at 256 units a layer's activations then take 1 MB.
_ROWS_PER_BLOCK = 1024
# Up to this many columns, repeating a state for each action costs less than a product of its own.
_JOINED_COLUMNS = 64
_LONGEST_UNROLLED = 16


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def joined_affine(inputs: Sequence[Array], kernel: Array, bias: Array) -> Array:
    """Computes `concatenate(inputs, -1) @ kernel + bias`. The inputs' leading axes broadcast, and are flattened."""
    leading = jnp.broadcast_shapes(*(x.shape[:-1] for x in inputs))
    if len(kernel) <= _JOINED_COLUMNS:
        joined = jnp.concatenate([jnp.broadcast_to(x, (*leading, x.shape[-1])) for x in inputs], axis=-1)
        rows = joined.reshape(-1, len(kernel))
        return rows @ kernel + bias if _on_cpu() else _affine(rows, kernel, bias)
    own_rows = jax.lax.split(kernel, [x.shape[-1] for x in inputs])
    return sum(map(jnp.matmul, inputs[1:], own_rows[1:]), inputs[0] @ own_rows[0]).reshape(-1, len(bias)) + bias


@jax.custom_jvp
def _affine(x: Array, kernel: Array, bias: Array) -> Array:
    """Computes an affine map whose bias gradient comes from the kernel's product, and needs no launch of its own."""
    return x @ kernel + bias


@functools.partial(_affine.defjvp, symbolic_zeros=True)
def _affine_slope(primals: tuple, slopes: tuple) -> tuple[Array, Array]:
    x, kernel, _ = primals
    of_x, of_kernel, of_bias = (None if isinstance(slope, SymbolicZero) else slope for slope in slopes)
    terms = [] if of_x is None else [of_x @ kernel]
    if of_kernel is not None and of_bias is not None:
        terms.append(jnp.pad(x, ((0, 0), (0, 1)), constant_values=1) @ jnp.vstack([of_kernel, of_bias]))
    elif of_kernel is not None:
        terms.append(x @ of_kernel)
    elif of_bias is not None:
        terms.append(jnp.broadcast_to(of_bias, (x.shape[0], len(of_bias))))
    return _affine(*primals), sum(terms[1:], terms[0])


def map_members(function: Callable[..., Any], params: Params, *shared: Any) -> Any:
    """Calls `function(own, *shared)` for each member along the leading axis of `params`, and stacks the results."""
    count = len(jax.tree.leaves(params)[0])
    if count == 1:  # XLA's products with a batch axis of length 1 are slower than those without
        return jax.tree.map(lambda x: x[None], function(jax.tree.map(lambda x: x[0], params), *shared))
    # With shared inputs the first product would put the member on an inner axis, and need transposing.
    return jax.vmap(function)(params, *(jnp.broadcast_to(x, (count, *np.shape(x))) for x in shared))


def repeat(count: int, step: Callable[[Array, Any], Any], start: Any) -> Any:
    """Equals `fori_loop(0, count, step, start)`, but avoids an accelerator's kernel launch for the loop counter."""
    return jax.lax.fori_loop(0, count, step, start, unroll=not _on_cpu() and count <= _LONGEST_UNROLLED)


def noise(draw: Callable[[Array, tuple[int, ...]], Array], key: Array, shape: Sequence[int]) -> Array:
    """Equals `draw(key, shape)`, but faster: XLA vectorises only long last axes, and repeats the work for each use."""
    return jax.lax.optimization_barrier(draw(key, (math.prod(shape),))).reshape(shape)


def _in_blocks(batch: Any, rows_per_example: int) -> Any | None:
    """Splits the batch into blocks that fit a CPU's cache, on a new leading axis. Returns None if that is no gain."""
    size = len(jax.tree.leaves(batch)[0])
    fitting = [n for n in range(8, size + 1) if size % n == 0 and n * rows_per_example <= _ROWS_PER_BLOCK]
    count = size // max(fitting, default=size)
    return jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), batch) if count > 1 and _on_cpu() else None


def blockwise(function: Callable[[Any], Array], batch: Any, rows_per_example: int) -> Array:
    """Computes `function(batch)` in blocks. The function must treat each example alone, on the leading axis.

    `rows_per_example` is how many network evaluations one example costs.
    """
    blocks = _in_blocks(batch, rows_per_example)
    return function(batch) if blocks is None else jax.lax.collapse(jax.lax.map(function, blocks), 0, 2)


def blockwise_grad(
    loss: Callable[[Params, Any], tuple[Array, Any]], params: Params, batch: Any, rows_per_example: int
) -> tuple[Params, Any]:
    """Computes `jax.grad(loss, has_aux=True)(params, batch)` in blocks. Loss and aux must be means over the batch.

    `rows_per_example` is how many network evaluations one example costs.
    """
    grad = jax.grad(loss, has_aux=True)
    blocks = _in_blocks(batch, rows_per_example)
    if blocks is None:
        return grad(params, batch)

    def add_block(total: Params, block: Any) -> tuple[Params, Any]:
        grads, aux = grad(params, block)
        return jax.tree.map(jnp.add, total, grads), aux

    total, aux = jax.lax.scan(add_block, jax.tree.map(jnp.zeros_like, params), blocks)
    count = len(jax.tree.leaves(blocks)[0])
    return jax.tree.map(lambda g: g / count, total), jax.tree.map(lambda x: x.mean(axis=0), aux)

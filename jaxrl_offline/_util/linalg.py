"""Matrix factorisations that a CPU takes one at a time, even under vmap.

Given a batch, jaxlib 0.10 blocks one of XLA's threads until the others have done the work. With as many batches at once
as there are threads, none is left and the program hangs. Python 3.11 has no later jaxlib.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap


def one_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes vmap run a function one item at a time. Its arguments must all be arrays, as JAX traces defaults too."""
    # JAX cannot transpose a custom vmap rule, so derivatives come from the plain function, which vmap still batches.
    sequential = jax.custom_jvp(sequential_vmap(function))
    sequential.defjvp(functools.partial(jax.jvp, function))
    compiled = jax.jit(sequential)
    return lambda *arrays: (compiled if jax.default_backend() == "cpu" else function)(*arrays)


eigh = one_at_a_time(lambda matrix: jnp.linalg.eigh(matrix))
least_squares = one_at_a_time(lambda matrix, right_side: jnp.linalg.lstsq(matrix, right_side)[0])
solve = one_at_a_time(jnp.linalg.solve)
thin_svd = one_at_a_time(lambda matrix: jnp.linalg.svd(matrix, full_matrices=False))

"""Running one compiled function for many networks that do not depend on each other."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxrl_offline import machine


def for_each(
    function: Callable[[Any, Any], Any], shared: Any, own: Any, done: Callable[[int], None] | None = None
) -> Any:
    """`vmap(function, (None, 0))(shared, own)` as NumPy arrays. `done` is told how many more have finished.

    A CPU shares small products badly among its cores, so there each core takes whole calls instead.
    """
    done = done or (lambda count: None)
    count = len(jax.tree.leaves(own)[0])
    if jax.default_backend() != "cpu":
        with jax.default_matmul_precision("highest"):
            found = jax.device_get(_vmapped(function)(shared, own))
        done(count)
        return found

    shared = jax.device_put(shared)
    own = jax.device_get(own)
    parts = [jax.tree.map(lambda x, place=place: x[place], own) for place in range(count)]
    compiled = _jitted(function).lower(shared, parts[0]).compile()
    results = []
    pool = ThreadPoolExecutor(machine.cores())
    try:
        for result in pool.map(lambda part: jax.device_get(compiled(shared, part)), parts):
            results.append(result)
            done(1)
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def raw_keys(seed: int, count: int) -> np.ndarray:
    """Keys as plain arrays, which `for_each` can take apart."""
    return np.asarray(jax.random.split(jax.random.PRNGKey(seed), count))


_jitted = functools.cache(jax.jit)


@functools.cache
def _vmapped(function: Callable) -> Callable:
    return jax.jit(jax.vmap(function, (None, 0)))

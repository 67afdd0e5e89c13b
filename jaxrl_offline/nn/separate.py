"""Running one compiled function for many networks that do not depend on each other."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxrl_offline._util import machine


def for_each(
    function: Callable[[Any, Any], Any], shared: Any, own: Any, done: Callable[[int], None] | None = None
) -> Any:
    """Computes `vmap(function, (None, 0))(shared, own)` as NumPy arrays, and reports finished calls to `done`.

    A CPU shares small products badly among its cores, so there each core takes whole calls instead.
    """
    done = done or (lambda count: None)
    count = len(jax.tree.leaves(own)[0])
    if jax.default_backend() != "cpu":
        return _in_stacks(function, jax.device_put(shared), jax.device_get(own), done)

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


def _in_stacks(function: Callable[[Any, Any], Any], shared: Any, own: Any, done: Callable[[int], None]) -> Any:
    """Runs as many calls at once as fit in half of the device's free memory, by the compiler's estimate."""
    count = width = len(jax.tree.leaves(own)[0])

    def stack(first: int) -> Any:
        places = np.minimum(first + np.arange(width), count - 1)
        return jax.tree.map(lambda x: x[places], own)

    room = free_bytes(jax.local_devices()[0]) / 2
    with jax.default_matmul_precision("highest"):
        while True:
            compiled = _vmapped(function).lower(shared, stack(0)).compile()
            usage = compiled.memory_analysis()
            needed = usage.temp_size_in_bytes + usage.output_size_in_bytes if usage else 0
            if needed <= room or width == 1:
                break
            width = max(1, int(width * room / needed))
    results = []
    for first in range(0, count, width):
        results.append(jax.device_get(compiled(shared, stack(first))))
        done(min(width, count - first))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *results)


def free_bytes(device: Any) -> float:
    """Returns the device's free memory in bytes. A CPU gets half of the machine's memory."""
    stats = device.memory_stats()
    return stats["bytes_limit"] - stats["bytes_in_use"] if stats else machine.memory() / 2


def device_bytes() -> float:
    """Returns the memory of one device, in use or not. A CPU has the machine's."""
    stats = jax.local_devices()[0].memory_stats()
    return stats["bytes_limit"] if stats else machine.memory()


def fits_device(size: int) -> bool:
    """Tells whether data leave a device room to train. Small ones do, and no accelerator is claimed to ask."""
    return size < 2**31 or size < 0.7 * device_bytes()


def raw_keys(seed: int, count: int) -> np.ndarray:
    """Returns the keys as plain arrays, which `for_each` can split."""
    return np.asarray(jax.random.split(jax.random.PRNGKey(seed), count))


_jitted = functools.cache(jax.jit)


@functools.cache
def _vmapped(function: Callable) -> Any:
    return jax.jit(jax.vmap(function, (None, 0)))

"""A policy as a serialised JAX program, which needs nothing from this package."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_offline import files
from jaxrl_offline.data import layout
from jaxrl_offline.errors import InputError
from jaxrl_offline.training.policy import Policy

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def export_policy(policy: Policy, path: str | os.PathLike, mask: bool = False) -> jax.export.Exported:
    """Writes what `jax.export.deserialize(bytes).call(observations)` turns into actions, for a batch of any size.

    Observations and actions are in the user's units. With `mask`, a second argument marks the legal actions.
    """
    sizes = policy.interface
    [batch] = jax.export.symbolic_shape("batch")
    if mask and not sizes.discrete:
        raise InputError("A mask of legal actions needs a policy with discrete actions")
    example: Any = np.zeros(1, np.int32) if sizes.states else np.zeros((1, sizes.observation_size), np.float32)
    if sizes.layout and not sizes.states:
        example = layout.unflatten(example, sizes.layout)
    examples = (example, np.ones((1, sizes.action_size), bool))[: 1 + mask]
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype), examples)

    # The name is stored, and is the format's version.
    def jaxrl_offline_policy_v1(*inputs: Any) -> Any:
        return policy(*inputs)

    with _without_source_paths():
        exported = jax.export.export(jax.jit(jaxrl_offline_policy_v1), platforms=_PLATFORMS)(*shapes)
    with files.replacing(Path(path).expanduser()) as file:
        file.write(exported.serialize())
    return exported


@contextlib.contextmanager
def _without_source_paths() -> Iterator[None]:
    """JAX would store the file and line of every operation, and with them the names of the user's folders."""
    name = "jax_traceback_in_locations_limit"
    before = jax.config.values[name]
    jax.config.update(name, 0)
    try:
        yield
    finally:
        jax.config.update(name, before)

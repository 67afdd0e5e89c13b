"""A policy as a serialised JAX program, which needs nothing from this package."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_offline._util import files
from jaxrl_offline.data.columns import layout
from jaxrl_offline.envs.simulators import Interface
from jaxrl_offline.errors import InputError
from jaxrl_offline.policy.trained import Policy

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")

SCHEMA_VERSION = 1


def export_policy(
    policy: Policy, path: str | os.PathLike, mask: bool = False, key: bool = False
) -> jax.export.Exported:
    """Writes what `jax.export.deserialize(bytes).call(observations)` turns into actions, for a batch of any size.

    Observations and actions are in the user's units. A goal-conditioned policy takes its goals
    second. With `mask`, a further argument marks the legal actions. With
    `key`, another takes `jax.random.PRNGKey(seed)`, from which each row gets its own noise.

    An agent with a memory takes one more, (first, previous action, previous reward, *memory), and gives (actions,
    memory). In rows where `first` is true the rest of it is ignored, so zeros will do.

    For a policy that was trained on a table, PATH.schema.json names the observation's values and the actions.
    """
    files.check_output(files.path(path), overwrite=True)
    sizes = policy.interface
    [batch] = jax.export.symbolic_shape("batch")
    check_mask(policy, mask)
    if policy.uses_noise and not key:
        raise InputError("This agent acts with noise, so its export needs --key, or it would repeat one draw for ever")

    def for_any_batch(example: Any) -> Any:
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype), example)

    observation = _example(sizes)
    shapes = {"observation": for_any_batch(observation)}
    if policy.needs_goal:
        shapes["goal"] = shapes["observation"]
    if mask:
        shapes["legal"] = for_any_batch(np.ones((1, sizes.action_size), bool))
    if key:
        shapes["key"] = jax.ShapeDtypeStruct((2,), np.uint32)
    if policy.has_memory:
        action = policy(observation, goal=observation if policy.needs_goal else None)
        history = np.ones(1, bool), action, np.zeros(1, np.float32), *jax.tree.leaves(policy.start(1))
        shapes["history"] = for_any_batch(history)

    def program(*inputs: Any) -> Any:
        named = dict(zip(shapes, inputs, strict=True))
        own = policy.with_goal(named.pop("goal")) if policy.needs_goal else policy
        if not policy.has_memory:
            return own(**named)
        action, memory = own.step(_remembered(policy, *named.pop("history")), **named)
        return action, tuple(jax.tree.leaves(memory))

    # The name is stored, and is the format's version.
    program.__name__ = f"jaxrl_offline_policy_v{2 if key or policy.has_memory else 1}"
    with _without_source_paths():
        exported = jax.export.export(jax.jit(program), platforms=_PLATFORMS)(*shapes.values())
    with files.replacing(path) as file:
        file.write(exported.serialize())
    if policy.schema:
        files.write_json(schema_file_of(path), {"format_version": SCHEMA_VERSION, **policy.schema.to_json()})
    return exported


def _example(sizes: Interface) -> Any:
    """Returns a batch of one observation, in the user's own form."""
    if sizes.states:
        return np.zeros(1, np.int32)
    parts = sizes.layout or sizes.images or (("", (sizes.observation_size,)),)
    leaves = {path: np.zeros((1, *shape), np.uint8 if len(shape) > 1 else np.float32) for path, shape in parts}
    return layout.nested(leaves) if sizes.layout else leaves[""]


def check_mask(policy: Policy, mask: bool) -> None:
    if mask and not policy.interface.discrete:
        raise InputError("A mask of legal actions needs a policy with discrete actions")
    if policy.masked and not mask:
        raise InputError(
            "This policy learned under masks, so its export needs --mask, or it would take illegal actions"
        )


def schema_file_of(path: str | os.PathLike) -> Path:
    return files.path(f"{os.fspath(path)}.schema.json")


def _remembered(policy: Policy, first: Any, action: Any, reward: Any, *leaves: Any) -> Any:
    fresh = policy.start(first.shape[0])
    observed = policy.observe(jax.tree.unflatten(jax.tree.structure(fresh), leaves), action, reward)
    return jax.tree.map(lambda new, old: jax.vmap(jax.numpy.where)(first, new, old), fresh, observed)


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

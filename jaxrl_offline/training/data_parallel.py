"""One run on many devices. Each has the whole state and a part of the batch.

XLA partitions the plain step under `jit`, so a mean over the batch or a table of its pairs stays what it was.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl_offline.agents import Agent, Replay, Spec
from jaxrl_offline.errors import InputError

_BY_ROW = PartitionSpec(("host", "device"))


def mesh_of(devices: Sequence[Any]) -> Mesh:
    ordered = sorted(devices, key=lambda device: (device.process_index, device.id))
    hosts = len({device.process_index for device in devices})
    return Mesh(np.reshape(ordered, (hosts, -1)), ("host", "device"))


def check_batch(config: Any, devices: int) -> None:
    if config.batch_size % devices:
        raise InputError(f"--data-parallel needs a --batch-size that {devices} devices divide, not {config.batch_size}")


def replicated(tree: Any, mesh: Mesh) -> Any:
    """Puts on every device what all hosts have alike. Arrays that are already on the mesh stay as they are."""

    def placed(leaf: Any) -> Array:
        if isinstance(leaf, Array) and isinstance(leaf.sharding, NamedSharding) and leaf.sharding.mesh == mesh:
            return leaf
        # `device_put` would send the whole array between the hosts, to compare them.
        return jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec()), np.asarray(leaf))

    return jax.tree.map(placed, tree)


def by_host(replay: Replay, mesh: Mesh) -> Replay:
    """Joins each host's own replay on a new first axis. No row leaves its host."""
    place = NamedSharding(mesh, PartitionSpec("host"))
    return jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(place, np.asarray(leaf)[None]), replay)


def with_split_batches(make: Callable[[Any, Spec], Agent], mesh: Mesh) -> Callable[[Any, Spec], Agent]:
    def made(config: Any, spec: Spec) -> Agent:
        agent = make(config, spec)

        def split(leaf: Any) -> Any:
            has_rows = np.shape(leaf)[:1] == (config.batch_size,)
            return jax.lax.with_sharding_constraint(leaf, NamedSharding(mesh, _BY_ROW)) if has_rows else leaf

        def sampler(key: Array, replay: Replay) -> Any:
            if replay.last.ndim == 1:
                return jax.tree.map(split, agent.sample(key, replay, config))
            hosts = len(replay.last)
            own = dataclasses.replace(config, batch_size=config.batch_size // hosts)

            def draw(key: Array, replay: Replay) -> Any:
                return make(own, spec).sample(key, replay, own)

            parts = jax.vmap(draw)(jax.random.split(key, hosts), replay._replace(discount=None))
            return jax.tree.map(lambda x: split(jax.lax.collapse(x, 0, 2)) if x.ndim > 1 else x[0], parts)

        return dataclasses.replace(agent, sampler=sampler)

    return made

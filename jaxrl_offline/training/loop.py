"""The compiled training loop: batches drawn inside a scan, runs stacked under vmap and sharded over devices."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl_offline import nn
from jaxrl_offline.agents import Agent, Metrics, Replay, Spec
from jaxrl_offline.agents.interface import with_discount_of
from jaxrl_offline.errors import InputError
from jaxrl_offline.runs.checkpoints import Carry
from jaxrl_offline.training import data_parallel, lean_scan

# A GPU checks the condition of a loop of unknown length on the host, but runs a scan without it. So the loop
# is a scan of this many steps inside a loop of any length. A CPU has no such cost and takes single steps.
ACCELERATOR_SCAN = 100
# A CPU spends its time in library kernels, so LLVM's higher levels only lengthen compilation.
# Those kernels already use AVX-512 where there is any, and XLA's own would stop at 256 bits.
_CPU_COMPILER_OPTIONS = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}


class Loop:
    """Compiled functions for stacks of runs whose configs differ only in their traced settings.

    Each argument that belongs to a run has the run as its leading axis. Random keys depend on the seed and the
    step alone, so neither the neighbours nor the way that steps are divided into calls changes a run. With several
    `devices`, each takes an equal share of the runs and a copy of the data, and they never communicate. With
    `split_batches`, each takes a share of every batch instead.
    """

    def __init__(
        self,
        make: Callable[[Any, Spec], Agent],
        spec: Spec,
        scan_length: int | None = None,
        devices: Sequence = (),
        bfloat16: bool = False,
        period: int = 1,
        split_batches: bool = False,
    ) -> None:
        """`period` is the length of the agent's `cycle`, if it has one."""
        self._period = period
        self._bfloat16 = bfloat16
        self._mesh = Mesh(np.array(devices), ("run",)) if len(devices) > 1 else None
        self.batch_mesh = None
        if split_batches and self._mesh:
            self._mesh, self.batch_mesh = None, data_parallel.mesh_of(devices)
            make = data_parallel.with_split_batches(make, self.batch_mesh)
        self._make = lambda config: make(config, spec)
        # Jitted so that `start`, which needs the metrics' names, and `advance` share one trace.
        self._update = jax.jit(lambda config, *arguments: make(config, spec).update(*arguments), inline=True)
        on_cpu = jax.default_backend() == "cpu"
        self.scan_length = scan_length or (1 if on_cpu else ACCELERATOR_SCAN)
        if self.scan_length > 1:
            self.scan_length = math.ceil(self.scan_length / period) * period
        self._compiler_options: dict[str, Any] = _CPU_COMPILER_OPTIONS if on_cpu else {}
        self._programs: dict[Any, Callable] = {}
        self._compiling = threading.Lock()

    def on_every_device(self, shared: Any) -> Any:
        if self.batch_mesh:
            return data_parallel.replicated(shared, self.batch_mesh)
        return jax.device_put(shared, self._mesh and NamedSharding(self._mesh, PartitionSpec()))

    def by_run(self, own: Any) -> Any:
        if self.batch_mesh:
            return self.on_every_device(own)
        return jax.device_put(own, self._mesh and NamedSharding(self._mesh, PartitionSpec("run")))

    def start(self, configs: Any, seeds: np.ndarray, replay: Replay) -> Carry:
        return self._call(self._start, (configs, seeds), (replay,))

    def refresh(self, configs: Any, carries: Carry, active: Any, replay: Replay) -> Carry:
        return self._call(self._refresh, (configs, carries, self.by_run(active)), (replay,))

    def advance(
        self, configs: Any, seeds: np.ndarray, carries: Carry, active: Any, replay: Replay, step: int, count: int
    ) -> tuple[Carry, Array]:
        """Takes `count` steps from `step` in the active runs. Also says where all that they changed is finite."""
        length = self.scan_length if count % self.scan_length == 0 and step % self._period == 0 else 1
        shared = replay, self.on_every_device(np.array([step, count // length], np.int32))
        changes, finite = self._call(
            self._advance, (configs, seeds, carries, self.by_run(active)), shared, length=length
        )
        return jax.tree.map(lambda old, new: old if new is None else new, carries, changes), finite

    def fitting_steps(self, step: int, most: int) -> int:
        """Returns how many steps fill whole scans, or else how many lead up to where scans can begin."""
        if self.scan_length > 1 and step % self._period:
            return min(most, -step % self._period)
        return most - most % self.scan_length or most

    def advance_in_place(
        self, configs: Any, seeds: Any, carries: Carry, replay: Replay, step: int, count: int
    ) -> Carry:
        """Takes a few steps without checking them, and overwrites the carries that it is given."""
        shared = replay, np.array([step, count], np.int32)
        return self._call(self._steps, (configs, seeds, carries), shared, overwritten=(2,), length=1)

    def are_finite(self, carries: Carry) -> Array:
        return self._call(_is_finite, (carries,), ())

    def reset_metrics(self, carries: Carry, no_metrics: Carry, ahead: np.ndarray) -> Carry:
        """Resets the metrics' sums, except in runs that are `ahead` of the others and have not logged theirs."""
        if ahead.any():
            no_metrics = self._call(_where, (self.by_run(ahead), carries._replace(state=None), no_metrics), ())
        return no_metrics._replace(state=carries.state)

    def _start(self, config: Any, seed: Array, replay: Replay) -> Carry:
        key = jax.random.fold_in(jax.random.key(seed), 0)
        agent = self._make(config)
        state = agent.init(key)
        batch = agent.sample(key, replay, config)
        _, metrics = jax.eval_shape(lambda: self._update(config, key, state, batch))
        if "step" in metrics:
            raise InputError("An agent's metric cannot be named step, which is the run's own count")
        return Carry(state, {name: jnp.zeros((), jnp.float32) for name in metrics}, jnp.zeros((), jnp.int32))

    def _refresh(self, config: Any, carry: Carry, active: Array, replay: Replay) -> Carry:
        agent = self._make(config)
        assert agent.refresh is not None
        return _where(active, carry._replace(state=agent.refresh(carry.state, with_discount_of(config, replay))), carry)

    def _advance(
        self, config: Any, seed: Array, carry: Carry, active: Array, replay: Replay, span: Array, length: int
    ) -> tuple[Carry, Array]:
        """Takes the steps. Read-only arrays, such as model rollouts, come back as None, since XLA would copy them."""
        later = _where(active, self._steps(config, seed, carry, replay, span, length), carry)
        is_constant = self._only_read(config, carry.state, replay)
        changes = later._replace(state=jax.tree.map(lambda skip, x: None if skip else x, is_constant, later.state))
        return changes, _is_finite(changes)

    def _only_read(self, config: Any, state: Any, replay: Replay) -> Any:
        """Tells for each array of the state whether a step hands it on untouched."""
        key = jax.random.key(0)
        batch = self._make(config).sample(key, replay, config)
        step = self._update.trace(config, key, state, batch).jaxpr.jaxpr
        leaves, structure = jax.tree.flatten(state)
        first = len(jax.tree.leaves((config, key)))
        return jax.tree.unflatten(structure, [step.invars[first + i] is step.outvars[i] for i in range(len(leaves))])

    def _steps(self, config: Any, seed: Array, carry: Carry, replay: Replay, span: Array, length: int) -> Carry:
        first, scans = span
        agent = self._make(config)
        # Where a scan starts with a cycle, each step's place in it is known and needs no conditional.
        updates = agent.cycle or (agent.update,) if length > 1 else (functools.partial(self._update, config),)
        steps = functools.partial(take_steps, updates, agent, config, jax.random.key(seed), replay)

        # The lean scan packs a batch's small arrays into one vector, which could not be split.
        scan = lean_scan.scan if length > 1 and not self.batch_mesh else jax.lax.scan

        def one_scan(index: Array, carry: Carry) -> Carry:
            numbers = first + index * length + jnp.arange(0, length, len(updates))
            state, metrics = scan(steps, carry.state, numbers)
            sums = {name: total + metrics[name].sum(dtype=total.dtype) for name, total in carry.metric_sums.items()}
            return Carry(state, sums, carry.metric_count + length)

        return jax.lax.fori_loop(0, scans, one_scan, carry)

    def _call(self, function: Callable, own: tuple, shared: tuple, overwritten: tuple = (), **static: int) -> Any:
        runs = len(jax.tree.leaves(own)[0]) // (self._mesh.size if self._mesh else 1)
        if self._mesh or self.batch_mesh:
            own = self.by_run(own)
            shared = self.on_every_device(shared)
        # Threads that arrive together wait for one compilation rather than each starting their own.
        name = (function.__name__, runs, jax.tree.structure((own, shared)), *static.values())
        with self._compiling:
            if name not in self._programs:
                self._programs[name] = self.compiled(functools.partial(function, **static), own, shared, overwritten)
        return self._programs[name](*own, shared)

    def compiled(self, function: Callable, own: tuple, shared: tuple, overwritten: tuple = ()) -> Any:
        """Compiles `function` of one run for a whole stack. It is called with the items of `own`, and then `shared`."""

        def stacked(*arguments: Any) -> Any:
            *own, shared = arguments

            def single(own: list) -> Any:
                return function(*own, *shared)

            if len(jax.tree.leaves(own)[0]) > 1:
                return jax.vmap(single)(own)
            # XLA's fastest CPU kernels are for products without a batch axis, even one of length 1.
            return jax.tree.map(lambda x: x[None], single(jax.tree.map(lambda x: x[0], own)))

        program: Callable = stacked
        if self._mesh:
            by_run = PartitionSpec("run")
            specs = *[by_run] * len(own), PartitionSpec()
            program = jax.shard_map(stacked, mesh=self._mesh, in_specs=specs, out_specs=by_run, check_vma=False)
        whole = self.batch_mesh and NamedSharding(self.batch_mesh, PartitionSpec())
        with nn.bfloat16_products(self._bfloat16):
            lowered = jax.jit(program, donate_argnums=overwritten, out_shardings=whole).lower(*own, shared)
        return lowered.compile(self._compiler_options)


def take_steps(
    updates: Sequence[Callable], agent: Agent, config: Any, run_key: Array, replay: Replay, state: Any, first: Array
) -> tuple[Any, Metrics]:
    """Takes one step with each of these updates, and stacks their metrics."""
    found = []
    for offset, update in enumerate(updates):
        batch_key, update_key = jax.random.split(jax.random.fold_in(run_key, first + offset + 1))
        state, metrics = update(update_key, state, agent.sample(batch_key, replay, config))
        found.append(metrics)
    return state, jax.tree.map(lambda *values: jnp.stack(values), *found)


def _is_finite(carry: Carry) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(carry)]).all()


def _where(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, condition), new, old)


def stack(trees: list[Any]) -> Any:
    """Stacks host trees into one tree with the run first. Python floats become float32."""
    return jax.tree.map(lambda *xs: np.array(xs, np.float32 if isinstance(xs[0], float) else None), *trees)


def unstack(tree: Any) -> list[Any]:
    host = jax.device_get(tree)
    return [jax.tree.map(lambda x, i=i: x[i], host) for i in range(len(jax.tree.leaves(host)[0]))]

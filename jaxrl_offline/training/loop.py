"""The compiled training loop: batches drawn inside a scan, runs stacked under vmap and sharded over devices."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl_offline import nn
from jaxrl_offline.agents import Agent, Replay, Spec

# A GPU checks the condition of a loop of unknown length on the host, but runs a scan without it. So the loop
# is a scan of this many steps inside a loop of any length. A CPU has no such cost and takes single steps.
_ACCELERATOR_SCAN = 100
# A CPU spends its time in library kernels, so LLVM's higher levels only lengthen compilation.
_CPU_COMPILER_OPTIONS = {"xla_backend_optimization_level": 1}


class Carry(NamedTuple):
    """Everything that a run needs in order to continue."""

    state: Any
    metric_sums: dict[str, Array]
    metric_count: Array


class Loop:
    """Compiled functions for stacks of runs whose configs differ only in their traced settings.

    Each argument that belongs to a run has the run as its leading axis. Random keys depend on the seed and the
    step alone, so neither the neighbours nor the way that steps are divided into calls changes a run. With several
    `devices`, each takes an equal share of the runs and a copy of the data, and they never communicate.
    """

    def __init__(
        self,
        make: Callable[[Any, Spec], Agent],
        spec: Spec,
        scan_length: int | None = None,
        devices: Sequence = (),
        bfloat16: bool = False,
    ) -> None:
        self._bfloat16 = bfloat16
        self._mesh = Mesh(np.array(devices), ("run",)) if len(devices) > 1 else None
        self._make = lambda config: make(config, spec)
        # Jitted so that `start`, which needs the metrics' names, and `advance` share one trace.
        self._update = jax.jit(lambda config, *arguments: make(config, spec).update(*arguments), inline=True)
        on_cpu = jax.default_backend() == "cpu"
        self.scan_length = scan_length or (1 if on_cpu else _ACCELERATOR_SCAN)
        self._compiler_options: dict[str, Any] = _CPU_COMPILER_OPTIONS if on_cpu else {}
        self._programs: dict[Any, Callable] = {}
        self._compiling = threading.Lock()

    def on_every_device(self, shared: Any) -> Any:
        return jax.device_put(shared, self._mesh and NamedSharding(self._mesh, PartitionSpec()))

    def start(self, configs: Any, seeds: np.ndarray, replay: Replay) -> Carry:
        return self._call(self._start, (configs, seeds), (replay,))

    def refresh(self, configs: Any, carries: Carry, active: Any, replay: Replay) -> Carry:
        return self._call(self._refresh, (configs, carries, active), (replay,))

    def advance(
        self, configs: Any, seeds: np.ndarray, carries: Carry, active: Any, replay: Replay, step: int, count: int
    ) -> tuple[Carry, Array]:
        """Takes `count` steps from `step` in the active runs. Also says which runs are still finite."""
        length = self.scan_length if count % self.scan_length == 0 else 1
        shared = (replay, np.int32(step), np.int32(count // length))
        return self._call(self._advance, (configs, seeds, carries, active), shared, length=length)

    def _start(self, config: Any, seed: Array, replay: Replay) -> Carry:
        key = jax.random.fold_in(jax.random.key(seed), 0)
        agent = self._make(config)
        state = agent.init(key)
        batch = agent.sample(key, replay, config.batch_size)
        _, metrics = jax.eval_shape(lambda: self._update(config, key, state, batch))
        return Carry(state, {name: jnp.zeros((), jnp.float32) for name in metrics}, jnp.zeros((), jnp.int32))

    def _refresh(self, config: Any, carry: Carry, active: Array, replay: Replay) -> Carry:
        agent = self._make(config)
        assert agent.refresh is not None
        return _where(active, carry._replace(state=agent.refresh(carry.state, agent.view_of(replay))), carry)

    def _advance(
        self,
        config: Any,
        seed: Array,
        carry: Carry,
        active: Array,
        replay: Replay,
        first: Array,
        scans: Array,
        length: int,
    ) -> tuple[Carry, Array]:
        run_key = jax.random.key(seed)
        agent = self._make(config)

        def one_step(carry: Carry, step: Array) -> tuple[Carry, None]:
            batch_key, update_key = jax.random.split(jax.random.fold_in(run_key, step + 1))
            batch = agent.sample(batch_key, replay, config.batch_size)
            state, metrics = self._update(config, update_key, carry.state, batch)
            sums = {name: total + metrics[name].astype(total.dtype) for name, total in carry.metric_sums.items()}
            return Carry(state, sums, carry.metric_count + 1), None

        def one_scan(index: Array, carry: Carry) -> Carry:
            return jax.lax.scan(one_step, carry, first + index * length + jnp.arange(length))[0]

        carry = _where(active, jax.lax.fori_loop(0, scans, one_scan, carry), carry)
        return carry, jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(carry)]).all()

    def _call(self, function: Callable, own: tuple, shared: tuple, **static: int) -> Any:
        runs = len(jax.tree.leaves(own)[0]) // (self._mesh.size if self._mesh else 1)

        def stacked(own: tuple, shared: tuple) -> Any:
            def single(own: tuple) -> Any:
                return function(*own, *shared, **static)

            if runs > 1:
                return jax.vmap(single)(own)
            # XLA's fastest CPU kernels are for products without a batch axis, even one of length 1.
            return jax.tree.map(lambda x: x[None], single(jax.tree.map(lambda x: x[0], own)))

        program: Callable = stacked
        if self._mesh:
            by_run = PartitionSpec("run")
            own = jax.device_put(own, NamedSharding(self._mesh, by_run))
            shared = self.on_every_device(shared)
            specs = by_run, PartitionSpec()
            program = jax.shard_map(stacked, mesh=self._mesh, in_specs=specs, out_specs=by_run, check_vma=False)

        # Threads that arrive together wait for one compilation rather than each starting their own.
        name = (function.__name__, runs, jax.tree.structure(own), *static.values())
        with self._compiling, nn.bfloat16_products(self._bfloat16):
            if name not in self._programs:
                self._programs[name] = jax.jit(program).lower(own, shared).compile(self._compiler_options)
        return self._programs[name](own, shared)


def _where(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, condition), new, old)


def stack(trees: list[Any]) -> Any:
    """Host trees as one tree with the run first. Python floats become float32."""
    return jax.tree.map(lambda *xs: np.array(xs, np.float32 if isinstance(xs[0], float) else None), *trees)


def unstack(tree: Any) -> list[Any]:
    host = jax.device_get(tree)
    return [jax.tree.map(lambda x, i=i: x[i], host) for i in range(len(jax.tree.leaves(host)[0]))]

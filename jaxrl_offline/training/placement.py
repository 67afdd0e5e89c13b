"""How runs are spread over this machine: devices, stacks and threads."""

import collections
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.extend import core

from jaxrl_offline._util import machine
from jaxrl_offline.agents import Agent, Replay
from jaxrl_offline.agents.interface import with_discount_of
from jaxrl_offline.nn.separate import free_bytes
from jaxrl_offline.training import lean_scan, loop

_HEADROOM = 3


class Placement(NamedTuple):
    devices: list[Any]
    width: int
    """The number of runs in one compiled program, over all the devices."""
    threads: int
    """The number of stacks that train at the same time."""


class RunBytes(NamedTuple):
    device: float
    host: float
    """The bytes of the run's state, which the host holds while it saves."""


def place(runs: int, run_bytes: Callable[[], RunBytes], stack: int | None = None) -> Placement:
    devices = jax.local_devices()[:runs]
    # XLA's batched CPU products are slower than its plain ones, so there each run has a thread.
    threaded = jax.default_backend() == "cpu" and len(devices) == 1
    fitting = 1 if runs == 1 else max(1, int(min(_runs_that_fit(devices, run_bytes()), runs)))
    most = stack or (1 if threaded else fitting)
    # Stacks of equal size, so that the last needs little filling.
    each = math.ceil(runs / (len(devices) * math.ceil(runs / (len(devices) * most))))
    threads = max(1, min(2 * machine.cores(), fitting // each)) if threaded else 1
    return Placement(devices, each * len(devices), threads)


def place_online(runs: int, run_bytes: Callable[[], RunBytes], replay: Replay, new_rows: int) -> Placement:
    """Gives each fine-tuning run a thread. It has its own simulator and copy of the data, so it is never stacked."""
    devices = jax.local_devices()[:1]
    data_bytes = sum(x.nbytes for x in jax.tree.leaves(replay)) * (1 + 2 * new_rows / replay.size)
    fitting = 1 if runs == 1 else int(_runs_that_fit(devices, RunBytes(*(x + data_bytes for x in run_bytes()))))
    return Placement(devices, 1, max(1, min(runs, machine.cores(), fitting)))


def _runs_that_fit(devices: list[Any], run: RunBytes) -> float:
    """Returns how many runs fit on each device. Virtual CPU devices share one memory."""
    on_device = min(map(free_bytes, devices)) / (len(devices) if jax.default_backend() == "cpu" else 1)
    return min(on_device / run.device, machine.memory() / 2 / len(devices) / run.host)


def bytes_per_run(agent: Agent, config: Any, replay: Replay) -> RunBytes:
    """Estimates a run's memory without compiling: the most that a step holds at once, with a margin for XLA's order."""
    step = _traced_step(lambda: agent, config, replay)
    state = sum(map(_size, step.outvars))
    of_a_step = _HEADROOM * _peak_bytes(step)
    if jax.default_backend() == "cpu":
        return RunBytes(of_a_step, state)
    steps = functools.partial(loop.take_steps, [agent.update], agent, config, jax.random.key(0), replay)
    drawn = lean_scan.bytes_held(steps, jax.eval_shape(agent.init, jax.random.key(0)))
    # Once as it is drawn, and once as it is packed.
    return RunBytes(of_a_step + 2 * loop.ACCELERATOR_SCAN * drawn, state)


def _peak_bytes(jaxpr: core.Jaxpr) -> int:
    """Returns the peak memory if each array were freed after its last use, and none were fused away."""
    uses = enumerate([*(equation.invars for equation in jaxpr.eqns), jaxpr.outvars])
    last_use = {id(variable): place for place, variables in uses for variable in variables}
    freed: collections.Counter = collections.Counter()
    held = peak = 0
    for place, equation in enumerate(jaxpr.eqns):
        for variable in equation.outvars:
            held += _size(variable)
            freed[last_use.get(id(variable), place)] += _size(variable)
        inner = max(map(_peak_bytes, core.jaxprs_in_params(equation.params)), default=0)
        peak = max(peak, held + inner)
        held -= freed[place]
    return peak


def least_bytes(make: Callable[[], Agent], config: Any, replay: Replay) -> int:
    """Returns a lower bound on memory: the state before and after a step, and its largest array with its gradient."""
    step = _traced_step(make, config, replay)
    return 2 * sum(map(_size, step.outvars)) + 2 * max(_array_sizes(step))


def _traced_step(make: Callable[[], Agent], config: Any, replay: Replay) -> core.Jaxpr:
    def step(replay: Replay) -> Any:
        agent = make()  # under the trace, so that its constants claim no device
        key = jax.random.key(0)
        state = agent.init(key)
        if agent.refresh:
            state = agent.refresh(state, with_discount_of(config, replay))
        return agent.update(key, state, agent.sample(key, replay, config))

    return jax.make_jaxpr(step)(replay).jaxpr


def _array_sizes(jaxpr: core.Jaxpr) -> Iterator[int]:
    yield from (_size(variable) for equation in jaxpr.eqns for variable in equation.outvars)
    for inner in core.subjaxprs(jaxpr):
        yield from _array_sizes(inner)


def _size(variable: Any) -> int:
    return variable.aval.size * variable.aval.dtype.itemsize if hasattr(variable.aval, "size") else 0

"""Timers of the training loop and of its floor. A timer takes a count, does that much work and returns the seconds."""

import math
import statistics
import time
from unittest import mock

import jax
import numpy as np
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl_offline.agents import registry
from jaxrl_offline.nn import fast_paths
from jaxrl_offline.training.loop import Loop, stack
from jaxrl_offline.training.problem import Options, Problem

WIDE = {"hidden": (256, 256)}
SIZES = {
    "bear": WIDE | {"vae_hidden": (256, 256)},
    "optidice": WIDE | {"batch_size": 256},
    "dt": {},  # it has no hidden layers of that kind
    **{name: {} for name in registry.FOR_GOALS},
}


def config_of(agent, **changes):
    """Batch 256 and two hidden layers of 256, but the published sizes for dt and the goal-conditioned agents."""
    return registry.find(agent).Config(**SIZES.get(agent, WIDE) | changes)


class Stepper:
    """Times steps of a stack of runs, through the loop that `train` uses.

    A model-based agent's time includes each step's share of a round of rollouts, in an untrained model.
    """

    def __init__(self, agent, changes, data, bfloat16=False, runs=1, scan_length=None, options=None):
        self._module = registry.find(agent)
        self._problem = Problem.create(data, options or Options(), announce=False)
        self._config = config_of(agent, **changes)
        self._agent = self._module.make(self._config, self._problem.spec)
        period = len(self._agent.cycle) or 1
        self._loop = loop = Loop(self._module.make, self._problem.spec, scan_length, bfloat16=bfloat16, period=period)
        self._runs = loop.by_run((stack([self._config] * runs), np.arange(runs, dtype=np.uint32)))
        self._active = np.ones(runs, bool)
        self._carry = loop.start(*self._runs, self._problem.replay)
        self._round_seconds = 0
        for _ in range(2 if self._agent.stage else 0):  # the first compiles
            started = time.perf_counter()
            self._carry = jax.block_until_ready(
                loop.refresh(self._runs[0], self._carry, self._active, self._problem.replay)
            )
            self._round_seconds = time.perf_counter() - started

    def __call__(self, steps):
        whole_scans = self._loop.scan_length * math.ceil(steps / self._loop.scan_length)
        arguments = *self._runs, self._carry, self._active, self._problem.replay, 0, whole_scans
        started = time.perf_counter()
        jax.block_until_ready(self._loop.advance(*arguments))
        return steps * ((time.perf_counter() - started) / whole_scans + self._round_seconds / self._agent.refresh_every)

    def flops(self):
        """Of the matrix products that one step needs, with a state multiplied once for all its actions."""
        agent = self._agent
        key = jax.random.key(0)
        state = jax.eval_shape(agent.init, key)
        batch = agent.sample(key, self._problem.replay, self._config)
        with mock.patch.object(fast_paths, "_JOINED_COLUMNS", 0):
            of_round = _flops_of(agent.refresh, state, self._problem.replay) if agent.stage else 0
            return _flops_of(agent.update, key, state, batch) + of_round / agent.refresh_every


def _flops_of(function, *arguments):
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    return _product_flops(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0])


def _product_flops(jaxpr):
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            total += 2 * equation.outvars[0].aval.size * math.prod(equation.invars[0].aval.shape[i] for i in summed)
        elif inner := [_product_flops(x) for x in core.jaxprs_in_params(equation.params)]:
            # The mean is over a cond's branches, which TD3's delay of 2 takes in turn.
            total += equation.params.get("length", 1) * statistics.mean(inner)
    return total


def multiply_matrices():
    """A timer of large float32 products, whose count is in FLOPs."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size))
    product = jax.jit(jax.numpy.matmul)

    def seconds(flops):
        count = math.ceil(flops / (2 * size**3))
        started = time.perf_counter()
        for _ in range(count):
            product(matrix, matrix).block_until_ready()
        return (time.perf_counter() - started) * flops / (count * 2 * size**3)

    return seconds


def median_rates(timers, blocks):
    """Each timer's median count per second, over blocks of about a second taken in turn. None has no rate."""
    sizes = {}
    for timer in filter(None, timers):
        timer(8)
        sizes[timer] = 8 * math.ceil(2 / timer(16))

    def rate(timer):
        time.sleep(0.3)  # the last library's threads spin for a while after their block
        return sizes[timer] / timer(sizes[timer])

    rounds = [{timer: rate(timer) for timer in sizes} for _ in range(blocks)]
    return [timer and statistics.median(rates[timer] for rates in rounds) for timer in timers]

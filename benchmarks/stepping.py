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
# dt keeps its own sizes, since it has no hidden layers of that kind.
SIZES = {"bear": WIDE | {"vae_hidden": (256, 256)}, "optidice": WIDE | {"batch_size": 256}, "dt": {}}


def config_of(agent, **changes):
    """Batch 256 and two hidden layers of 256."""
    return registry.find(agent).Config(**SIZES.get(agent, WIDE) | changes)


class Stepper:
    """Times steps of one run, through the loop that `train` uses."""

    def __init__(self, agent, config, data, bfloat16=False):
        self._module = registry.find(agent)
        self._problem = Problem.create(data, Options(), announce=False)
        self._config = self._module.Config(**config)
        self._loop = Loop(self._module.make, self._problem.spec, bfloat16=bfloat16)
        self._run = stack([self._config]), np.zeros(1, np.uint32)
        self._carry = self._loop.start(*self._run, self._problem.replay)

    def __call__(self, steps):
        whole_scans = self._loop.scan_length * math.ceil(steps / self._loop.scan_length)
        arguments = *self._run, self._carry, np.ones(1, bool), self._problem.replay, 0, whole_scans
        started = time.perf_counter()
        jax.block_until_ready(self._loop.advance(*arguments))
        return (time.perf_counter() - started) * steps / whole_scans

    def flops(self):
        """Of the matrix products that one step needs, with a state multiplied once for all its actions."""
        agent = self._module.make(self._config, self._problem.spec)
        key = jax.random.key(0)
        batch = agent.sample(key, self._problem.replay, self._config.batch_size)
        with mock.patch.object(fast_paths, "_JOINED_COLUMNS", 0):
            step = jax.make_jaxpr(agent.update)(key, jax.eval_shape(agent.init, key), batch).jaxpr
        return _product_flops(dce_jaxpr(step, [True] * len(step.outvars))[0])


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

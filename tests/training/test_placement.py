"""Stacks of runs fit the devices and their memory."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrl_offline as jo
from jaxrl_offline.agents import awac, dt
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training import placement
from jaxrl_offline.training.loop import Loop, stack
from jaxrl_offline.training.problem import Problem

pytestmark = pytest.mark.exact_matmul


def test_each_device_holds_its_share_of_the_runs():
    program = """
import jax, numpy as np, jaxrl_offline as jo
from jaxrl_offline.agents import bc
from jaxrl_offline.training import Options, loop, placement, problem
task = problem.Problem.create(jo.collect("Pendulum-v1", episodes=1), Options())
devices, width, _ = placement.place(7, lambda: placement.RunBytes(1, 1), stack=3)
start = loop.Loop(bc.make, task.spec, devices=devices).start
count = start(loop.stack([bc.Config(hidden=(2,))] * width), np.arange(width), task.replay).metric_count
assert [(x.device.id, x.data.shape) for x in count.addressable_shards] == [(i, (3,)) for i in range(3)]
"""
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | devices)


@given(st.integers(1, 300), st.integers(1, 8), st.integers(1, 50))
def test_stacks_fit_in_memory_and_are_as_few_as_can_be(runs, devices, fitting):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        patch.setattr(jax, "local_devices", lambda: list(range(devices)))
        patch.setattr(placement, "free_bytes", lambda _: 1000 * fitting + 999)
        used, width, threads = placement.place(runs, lambda: placement.RunBytes(1000, 1))
    assert len(used) == min(runs, devices) and width % len(used) == 0 and threads == 1
    assert width <= fitting * len(used) and -(-runs // width) == -(-runs // (fitting * len(used)))


@pytest.mark.slow
def test_the_memory_bound_covers_what_xla_allocates(fields):
    problem, config = Problem.create(jo.load_dataset(fields), Options()), awac.Config(hidden=(64, 64))
    loop, configs, seeds = Loop(awac.make, problem.spec), stack([config] * 4), np.arange(4, dtype=np.uint32)
    loop.advance(configs, seeds, loop.start(configs, seeds, problem.replay), np.ones(4, bool), problem.replay, 0, 1)
    memory = list(loop._programs.values())[-1].memory_analysis()
    allocated = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    assert (
        allocated
        < 4 * placement.bytes_per_run(awac.make(config, problem.spec), config, problem.replay).device
        < 20 * allocated
    )


@pytest.mark.slow
def test_a_transformer_is_planned_by_what_it_holds_at_once(fields):
    problem, config = Problem.create(jo.load_dataset(fields), Options()), dt.Config()
    agent = dt.make(config, problem.spec)

    def step(state):
        return agent.update(jax.random.key(0), state, agent.sample(jax.random.key(0), problem.replay, config))

    memory = jax.jit(step).lower(jax.eval_shape(agent.init, jax.random.key(0))).compile().memory_analysis()
    planned = placement.bytes_per_run(agent, config, problem.replay)
    assert memory.temp_size_in_bytes < planned.device < 10 * memory.temp_size_in_bytes
    assert planned.host == pytest.approx(memory.output_size_in_bytes, rel=0.01)

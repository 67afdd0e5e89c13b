"""The compiled loop takes the same steps in a stack or a scan as alone."""

import fragile_agent
import numpy as np
import pytest
from comparing import assert_close

import jaxrl_offline as jo
from jaxrl_offline.agents import awac
from jaxrl_offline.runs.options import Options
from jaxrl_offline.training.loop import Loop, stack, unstack
from jaxrl_offline.training.problem import Problem

pytestmark = pytest.mark.exact_matmul


def run_loop(module, configs, seeds, problem, chunks, scan_length=None):
    loop = Loop(module.make, problem.spec, scan_length)
    configs, seeds = stack(configs), np.uint32(seeds)
    carries, step = loop.start(configs, seeds, problem.replay), 0
    for count in chunks:
        carries, _ = loop.advance(configs, seeds, carries, np.ones(len(seeds), bool), problem.replay, step, count)
        step += count
    return unstack(carries)


def test_a_stacked_run_matches_the_same_run_alone(fields):
    problem = Problem.create(jo.load_dataset(fields), Options())
    slow, fast = (awac.Config(hidden=(8,), batch_size=16, actor_lr=lr) for lr in (1e-4, 1e-2))
    first, second = run_loop(awac, [slow, fast], [3, 4], problem, [10])
    assert_close(second, run_loop(awac, [fast], [4], problem, [10])[0], rtol=1e-3)
    assert not np.allclose(first.state.actor.params["log_std"], second.state.actor.params["log_std"], atol=1e-2)


def test_the_accelerators_long_scans_take_the_same_steps(fields):
    problem, configs = Problem.create(jo.load_dataset(fields), Options()), [fragile_agent.Config()]
    scanned = run_loop(fragile_agent, configs, [0], problem, [20, 3, 10], scan_length=10)
    assert_close(scanned, run_loop(fragile_agent, configs, [0], problem, [33], scan_length=1), rtol=1e-3)


@pytest.mark.parametrize("scan_length", [1, 5])
def test_steps_do_not_copy_what_they_only_read(fields, scan_length):
    problem = Problem.create(jo.load_dataset(fields), Options())
    loop = Loop(fragile_agent.make, problem.spec, scan_length)
    own, active = (stack([fragile_agent.Config(growth=2.0)] * 2), np.uint32([0, 1])), np.array([True, False])
    before = loop.start(*own, problem.replay)
    after, _ = loop.advance(*own, before, active, problem.replay, 0, 5)
    assert after.state["refreshes"] is before.state["refreshes"]
    assert (after.state["drift"] != before.state["drift"]).tolist() == [True, False]

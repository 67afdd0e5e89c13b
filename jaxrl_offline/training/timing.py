"""How long runs would train for on this machine, from a few timed steps."""

import concurrent.futures
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrl_offline.agents import registry
from jaxrl_offline.training.launch import loop_for
from jaxrl_offline.training.loop import stack
from jaxrl_offline.training.problem import Problem
from jaxrl_offline.training.run import Run

_SECONDS_TIMED = 0.5


def seconds_to_train(definition: registry.Definition, runs: list[Run], problem: Problem, steps: list[int]) -> float:
    """Returns the time for each run's `steps`. It leaves out compiling, any stage, and all that a simulator does."""
    loop, agent, width, threads = loop_for(definition, runs, problem)
    of_stacks = [max(steps[first : first + width]) for first in range(0, len(runs), width)]
    together = min(threads, len(of_stacks))
    replay = loop.on_every_device(problem.replay)
    configs = loop.by_run(stack([run.config for run in (runs * width)[:width]]))
    seeds = loop.by_run(np.arange(width, dtype=np.uint32))
    active = np.ones(width, bool)

    def timed(work: Callable[[], Any]) -> float:
        def finish(_: int) -> None:
            precision = problem.options.matmul_precision
            with jax.default_matmul_precision(None if precision == "default" else precision):
                jax.block_until_ready(work())

        began = time.perf_counter()
        with concurrent.futures.ThreadPoolExecutor(together) as pool:
            list(pool.map(finish, range(together)))
        return (time.perf_counter() - began) / together

    carries = loop.start(configs, seeds, replay)
    of_refreshes = 0.0
    if agent.refresh:
        carries = loop.refresh(configs, carries, active, replay)
        count = sum(-(-own // agent.refresh_every) for own in of_stacks)
        of_refreshes = count * timed(lambda: loop.refresh(configs, carries, active, replay))

    def advance() -> Any:
        return loop.advance(configs, seeds, carries, active, replay, 0, count)

    count = 2 * loop.scan_length
    timed(advance)  # compiles
    while (seconds := timed(advance)) * together < _SECONDS_TIMED and count < max(steps):
        count *= 4
    return of_refreshes + seconds / count * sum(of_stacks)

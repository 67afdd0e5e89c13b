"""What can be known of a run before it starts, with no accelerator and no folder."""

import dataclasses
import itertools
import logging
import math
from typing import Any

import jax
import numpy as np

from jaxrl_offline import envs, settings
from jaxrl_offline._util import machine
from jaxrl_offline.agents import registry
from jaxrl_offline.data import Dataset
from jaxrl_offline.envs.rollouts import goal_of
from jaxrl_offline.errors import InputError
from jaxrl_offline.training import placement
from jaxrl_offline.training.problem import Problem

_log = logging.getLogger(__name__)

_PLAINLY_SMALL = 2**28  # the product of a run's three largest sizes, under which nothing is traced
_ROWS_TRACED = 1024
_SPARSE = 0.2


def check_size(agent: registry.Definition, config: Any, problem: Problem) -> None:
    """Refuses a run that cannot fit in memory, going by lower bounds on its size."""
    sizes = {
        name: value if isinstance(value, tuple) else (value,)
        for name, value in vars(config).items()
        if isinstance(value, int | tuple) and not name.endswith(("steps", "every"))
    }
    sizes = {name: own for name, own in sizes.items() if all(isinstance(size, int) for size in own)}
    largest = sorted([problem.spec.action_size, *(size for own in sizes.values() for size in own)])[-3:]
    if math.prod(largest) <= _PLAINLY_SMALL:
        return
    memory = machine.memory()
    needed = max((_of_layers(own, config.batch_size) for name, own in sizes.items() if "hidden" in name), default=0)
    if needed <= memory and largest[-1] < 2**31:
        # Some losses trace a block of code for every few rows.
        small = dataclasses.replace(config, batch_size=min(config.batch_size, _ROWS_TRACED))
        replay = problem.replay_on_host()
        needed = placement.least_bytes(lambda: agent.make(small, problem.spec), small, replay)
    if (needed := max(needed, 8 * config.batch_size * problem.spec.flat_size)) > memory:
        named = (name for name, own in sizes.items() if set(own) & set(largest))
        flags = ", ".join(f"{settings.flag(name)} {' '.join(map(str, sizes[name]))}" for name in named)
        raise InputError(
            f"With {flags} a run needs at least {needed / 1e9:,.0f} GB, but this machine has {memory / 1e9:,.1f} GB"
        )


def _of_layers(widths: tuple[int, ...], batch_size: int) -> int:
    """Returns the bytes of one network's weights with their gradients and moments, and of its activations."""
    return 16 * sum(a * b for a, b in itertools.pairwise(widths)) + 4 * batch_size * sum(widths)


def _lacks_final_observations(data: Dataset) -> bool:
    rows = np.flatnonzero(data.steps.terminal)
    return len(rows) > 0 and bool((data.steps.next_row[rows] == rows).all())


def check_data(agent: registry.Definition, config: Any, problem: Problem) -> None:
    """Refuses data that the agent cannot learn from: for their images, their goals or their rewards."""
    if registry.learns_from_scores(agent):
        problem.data.require_vectors(registry.name_of(agent))
    elif problem.spec.images:
        jax.eval_shape(lambda: agent.make(config, problem.spec).init(jax.random.key(0)))
    if not problem.data.has_rewards and agent.make(config, problem.spec).needs_rewards:
        problem.data.require_rewards(registry.name_of(agent))
    if problem.simulator is not None and agent.make(config, problem.spec).needs_goal:
        with envs.make_env(problem.simulator) as env:
            goal_of(env, env.reset(seed=0)[1])
    if _lacks_final_observations(problem.training_data) and agent.make(config, problem.spec).needs_goal:
        _log.warning(
            "The log has no observation after its terminal steps, so those ends cannot be goals. "
            "To reach them, log the next observations."
        )
    if registry.learns_from_scores(agent):
        from jaxrl_offline.training import scores  # slow to import

        scores.check(registry.name_of(agent), config, problem)
    elif problem.data.reward_missing is not None and agent.make(config, problem.spec).needs_rewards:
        problem.data.require_every_reward(registry.name_of(agent))
    reward = problem.training_data.steps.reward
    is_sparse = np.isin(reward, (0, 1)).all() and 0 < reward.mean() < _SPARSE
    if is_sparse and getattr(config, "scale_rewards", False) and problem.spec.return_range:
        _log.warning(
            f"The rewards are sparse, and --scale-rewards multiplies them by {1000 / problem.spec.return_range:,.4g}. "
            "For goals such as AntMaze's the usual choice is --no-scale-rewards --reward-shift -1."
        )

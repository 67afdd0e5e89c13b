"""What can be known of a run before it starts, with no accelerator and no folder."""

import dataclasses
import logging
import math
from typing import Any

import numpy as np

from jaxrl_offline import machine, settings
from jaxrl_offline.agents import Replay, registry
from jaxrl_offline.errors import InputError
from jaxrl_offline.training import placement
from jaxrl_offline.training.problem import Problem

_log = logging.getLogger(__name__)

_PLAINLY_SMALL = 2**26  # the product of a run's three largest sizes, under which nothing is traced
_SPARSE = 0.2


def check_size(agent: registry.Definition, config: Any, problem: Problem) -> None:
    """Refuses a run whose state and largest array alone cannot fit."""
    sizes = {
        field.name: value
        for field in dataclasses.fields(config)
        if isinstance(value := getattr(config, field.name), int | tuple) and not field.name.endswith("steps")
    }
    counts = {
        name: [x for x in np.atleast_1d(np.array(value, object)) if isinstance(x, int)] for name, value in sizes.items()
    }
    largest = sorted([*(x for own in counts.values() for x in own), problem.spec.action_size])[-3:]
    if math.prod(largest) <= _PLAINLY_SMALL:
        return
    needed: float = 4 * math.prod(largest[-2:])
    if largest[-1] < 2**31:
        replay = Replay.on_host(problem.training_data, problem.scaler)
        needed = placement.least_bytes(agent.make(config, problem.spec), config.batch_size, replay)
    if needed > (memory := machine.memory()):
        named = [name for name, own in counts.items() if set(own) & set(largest)]
        flags = ", ".join(f"{settings.flag(name)} {settings.spell(sizes[name])}" for name in named)
        raise InputError(
            f"With {flags} a run needs at least {needed / 1e9:,.0f} GB, but this machine has {memory / 1e9:,.1f} GB"
        )


def warn_of_rewards(config: Any, problem: Problem) -> None:
    reward = problem.training_data.steps.reward
    is_sparse = np.isin(reward, (0, 1)).all() and 0 < reward.mean() < _SPARSE
    if is_sparse and getattr(config, "scale_rewards", False) and problem.spec.return_range:
        _log.warning(
            f"The rewards are sparse, and --scale-rewards multiplies them by {1000 / problem.spec.return_range:,.4g}. "
            "For goals such as AntMaze's the usual choice is --no-scale-rewards --reward-shift -1."
        )

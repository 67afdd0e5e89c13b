"""Stored runs as candidates for off-policy evaluation."""

import logging
import os
from collections.abc import Callable, Iterable
from typing import Any

from jaxrl_offline.data import Dataset
from jaxrl_offline.data.spaces import space_from_json
from jaxrl_offline.envs.simulators import Interface
from jaxrl_offline.errors import InputError
from jaxrl_offline.training.folder import find_runs
from jaxrl_offline.training.policy import load_policy

_log = logging.getLogger(__name__)


def candidates(
    paths: Iterable[str | os.PathLike], data: Dataset, agent: Any = None, stochastic: bool = False
) -> tuple[dict[str, Callable[..., Any]], Dataset]:
    """The arguments of `rank_policies`: each run's policy by its path, and the data in the runs' spaces."""
    policies: dict[str, Callable[..., Any]] = {}
    for folder in (folder for path in paths for folder in find_runs(path)):
        policy = load_policy(folder.path, agent)
        result = folder.result()
        description = folder.description()
        if not policies and policy.spec.discrete and data.steps.action[0].size == 1:
            # A log may lack some of the actions, or not say that its observations are numbered states.
            data = data.in_spaces(space_from_json(description["action_space"]), description["states"])
        elif not policies and data.steps.action.dtype.kind == "i":
            data = data.in_spaces(None, data.states)
        policy.interface.require(Interface.of_data(data), folder.path, data.source)
        if result.status != "finished":
            _log.warning(f"{folder.path} is {result.status}; judging its policy of step {result.step:,}.")
        policies[str(folder.path)] = policy.probs if stochastic else policy
    if not policies:
        raise InputError("Name at least one run")
    return policies, data

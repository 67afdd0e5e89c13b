"""Stored runs as candidates for off-policy evaluation."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from jaxrl_offline.data import Dataset
from jaxrl_offline.data.spaces import space_from_json
from jaxrl_offline.envs.simulators import Interface
from jaxrl_offline.errors import InputError
from jaxrl_offline.training.folder import RunFolder, find_runs
from jaxrl_offline.training.policy import load_policy

_log = logging.getLogger(__name__)

Steps = Sequence[int] | Literal["all"] | None
"""Some of a run's kept policies, all of them, or None for the latest."""


def chosen_steps(folder: RunFolder, steps: Steps) -> list[int]:
    if steps is None:
        return [folder.result().step]
    return folder.steps() if isinstance(steps, str) else list(dict.fromkeys(steps))


def candidates(
    paths: Iterable[str | os.PathLike], data: Dataset, agent: Any = None, stochastic: bool = False, steps: Steps = None
) -> tuple[dict[str, Callable[..., Any]], Dataset]:
    """The arguments of `rank_policies`: each run's policy by its path, and the data in the runs' spaces.

    With `steps`, each kept policy is a candidate, named PATH@STEP.
    """
    policies: dict[str, Callable[..., Any]] = {}
    for folder in (folder for path in paths for folder in find_runs(path)):
        result = folder.result()
        if result.status != "finished" and steps is None:
            _log.warning(f"{folder.path} is {result.status}; judging its policy of step {result.step:,}.")
        if not policies:
            data = _in_spaces_of(folder.description(), data)
        for step in chosen_steps(folder, steps):
            policy = load_policy(folder.path, agent, step)
            policy.interface.require(Interface.of_data(data), folder.path, data.source)
            policies[str(folder.path) if steps is None else f"{folder.path}@{step}"] = (
                policy.probs if stochastic else policy
            )
    if not policies:
        raise InputError("Name at least one run")
    return policies, data


def _in_spaces_of(description: dict[str, Any], data: Dataset) -> Dataset:
    if description["spec"]["discrete"] and data.steps.action[0].size == 1:
        # A log may lack some of the actions, or not say that its observations are numbered states.
        return data.in_spaces(space_from_json(description["action_space"]), description["states"])
    return data.in_spaces(None, data.states) if data.steps.action.dtype.kind == "i" else data

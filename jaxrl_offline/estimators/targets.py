"""Asking candidate policies what they would do at every logged step."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxrl_offline.data import Box, Dataset, Discrete, checks
from jaxrl_offline.data.checks import check_targets
from jaxrl_offline.data.noise import noisy_actions
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators.fqe import Targets

PolicyFunction = Callable[..., Any]

_DRAWS = 4
_ROWS_AT_ONCE = 4096


def query(
    policies: Mapping[str, PolicyFunction], data: Dataset, smoothing: float, seed: int
) -> tuple[Targets, np.ndarray | None]:
    """The policies' targets with the logging policy's own last, and their log probabilities of the logged actions.

    Deterministic continuous policies have none. The logging policy is given one dummy action everywhere, which turns
    its Q into V and needs no next action where the log was cut off.
    """
    steps = data.steps
    space = data.action_space
    here, following = (
        np.stack([_ask(name, policy, data, successors) for name, policy in policies.items()]) for successors in (0, 1)
    )
    log_prob = None
    if isinstance(space, Discrete):
        with np.errstate(divide="ignore"):
            log_prob = np.log(here[:, np.arange(len(steps.action)), steps.action].astype(np.float64))
        dummy = np.zeros_like(steps.action)
        always = np.arange(space.count) == 0
    else:
        always = steps.action.mean(axis=0)
        dummy = np.broadcast_to(always, steps.action.shape)
        here = here[:, :, None]
        following = following[:, :, None]
    if smoothing and not isinstance(space, Discrete):
        box = space or Box.of(steps.action.min(axis=0), steps.action.max(axis=0))
        rng = np.random.default_rng(seed)
        logged = np.clip(steps.action, box.low, box.high)
        shape = (*here.shape[:2], _DRAWS, here.shape[3])
        log_prob = noisy_actions(here[:, :, 0], smoothing, box).logpdf(logged).sum(axis=-1)
        here, following = (noisy_actions(x, smoothing, box).rvs(shape, random_state=rng) for x in (here, following))

    own = np.broadcast_to(always, here[:1].shape)
    here, following = (np.concatenate([theirs, own], dtype=np.float32) for theirs in (here, following))
    return Targets(here, following, np.stack([steps.action] * len(policies) + [dummy])), log_prob


def _ask(name: str, policy: PolicyFunction, data: Dataset, successors: int) -> np.ndarray:
    given = (data.steps.next_observation, data.next_legal) if successors else (data.steps.observation, data.legal)
    inputs = [x for x in given if x is not None]
    rows = len(inputs[0])
    space = data.action_space
    pieces = [policy(*(x[first : first + _ROWS_AT_ONCE] for x in inputs)) for first in range(0, rows, _ROWS_AT_ONCE)]
    answer = np.concatenate(pieces)
    read = checks.FieldChecker(name, rows)
    if not isinstance(space, Discrete):
        return read.vectors(answer, "actions", data.steps.action.shape[1])
    if answer.ndim == 1:
        read.refuse(~np.isin(answer, np.arange(space.count)), answer, "actions", f"is not among {space}")
        return (answer[:, None] == np.arange(space.count)).astype(np.float32)
    if answer.shape[1] != space.count:
        raise InputError(f"{name} gives {answer.shape[1]} probabilities, but {data.source} has {space}")
    names = [f"probability {i}" for i in range(space.count)]
    return check_targets(read.vectors(answer, "probabilities"), names, read.refuse)

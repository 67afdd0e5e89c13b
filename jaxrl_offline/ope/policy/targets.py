"""Asking candidate policies what they would do at every logged step."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from scipy import special

from jaxrl_offline.data import Box, Dataset, Discrete, checks
from jaxrl_offline.data.checks import check_targets
from jaxrl_offline.data.columns.names import number_label
from jaxrl_offline.envs import acting
from jaxrl_offline.envs.noise import noisy_actions
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators.fqe import Targets

PolicyFunction = Callable[..., Any]
Candidate = PolicyFunction | Any
"""A policy, or an array of what one does at each step of the data."""

_DRAWS = 4
_DISCRETE_DRAWS = 16
_ROWS_AT_ONCE = 4096


def query(
    policies: Mapping[str, Candidate], data: Dataset, smoothing: float, seed: int
) -> tuple[Targets, np.ndarray | None]:
    """The policies' targets with the logging policy's own last, and their log probabilities of the logged actions.

    Continuous policies have none unless they are smoothed. The logging policy is given one dummy action everywhere,
    which turns its Q into V and needs no next action where the log was cut off.
    """
    steps = data.steps
    space = data.action_space
    answers = [_ask(name, policy, data, seed) for name, policy in policies.items()]
    here, following = (np.stack(np.broadcast_arrays(*each)) for each in zip(*answers, strict=True))
    log_prob = None
    if isinstance(space, Discrete):
        with np.errstate(divide="ignore"):
            log_prob = np.log(here[:, np.arange(len(steps.action)), steps.action].astype(np.float64))
        dummy = np.zeros_like(steps.action)
        always = np.arange(space.count) == 0
    else:
        always = steps.action.mean(axis=0)
        dummy = np.broadcast_to(always, steps.action.shape)
    if smoothing and not isinstance(space, Discrete):
        box = space or Box.of(steps.action.min(axis=0), steps.action.max(axis=0))
        rng = np.random.default_rng(seed)
        logged = np.clip(steps.action, box.low, box.high)
        around_each_draw = noisy_actions(here, smoothing, box).logpdf(logged[:, None]).sum(axis=-1)
        log_prob = special.logsumexp(around_each_draw, axis=-1) - np.log(here.shape[2])
        shape = (*here.shape[:2], _DRAWS, here.shape[3])
        here, following = (noisy_actions(x, smoothing, box).rvs(shape, random_state=rng) for x in (here, following))

    own = np.broadcast_to(always, here[:1].shape)
    here, following = (np.concatenate([theirs, own], dtype=np.float32) for theirs in (here, following))
    return Targets(here, following, np.stack([steps.action] * len(policies) + [dummy])), log_prob


def _ask(name: str, policy: Candidate, data: Dataset, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Asks a policy for its probabilities, or draws of continuous actions, at each step and at its successor."""
    discrete = isinstance(data.action_space, Discrete)
    draws = 1
    if callable(policy) and acting.takes_key(policy):
        draws = _DISCRETE_DRAWS if discrete else _DRAWS
    here: list[np.ndarray] = []
    following: list[np.ndarray] = []
    for draw in range(draws):
        key = jax.random.fold_in(jax.random.key(seed), draw)
        ask = _along_episodes if acting.has_memory(policy) else _row_by_row if callable(policy) else _from_column
        for found, answer in zip((here, following), ask(policy, data, key), strict=True):
            found.append(_checked(name, answer, data))
    if discrete:
        return np.mean(here, axis=0), np.mean(following, axis=0)
    return np.stack(here, axis=1), np.stack(following, axis=1)


def _row_by_row(policy: PolicyFunction, data: Dataset, key: Any) -> list[np.ndarray]:
    noisy = acting.takes_key(policy)
    answers = []
    for given in (data.steps.observation, data.legal), (data.steps.next_observation, data.next_legal):
        pieces = []
        for first in range(0, len(data.usable), _ROWS_AT_ONCE):
            noise = {}
            if noisy:
                key, noise["key"] = jax.random.split(key)
            pieces.append(policy(*(x[first : first + _ROWS_AT_ONCE] for x in given if x is not None), **noise))
        answers.append(np.concatenate(pieces))
    return answers


def _along_episodes(policy: PolicyFunction, data: Dataset, key: Any) -> list[np.ndarray]:
    """A policy with a memory is taken through each episode as it was logged."""
    steps = data.steps
    observation = steps.observation
    next_observation = steps.next_observation
    here = np.empty_like(steps.action)
    following = np.empty_like(steps.action)
    seeds = np.asarray(jax.random.bits(key, data.episode_ends.shape))
    by_length = np.argsort(data.episode_lengths)
    for episodes in np.array_split(by_length, -(-len(by_length) // _ROWS_AT_ONCE)):
        player = acting.Player(policy, seeds[episodes])
        starts = data.episode_starts[episodes]
        lengths = data.episode_lengths[episodes]
        for time in range(lengths.max()):
            live = time < lengths
            rows = starts + np.minimum(time, lengths - 1)
            legal, next_legal = (None if mask is None else mask[rows] for mask in (data.legal, data.next_legal))
            here[rows[live]] = player.act(observation[rows], legal)[live]
            player.observe(steps.action[rows], steps.reward[rows])
            following[rows[live]] = player.act(next_observation[rows], next_legal, remember=False)[live]
    return [here, following]


def _from_column(actions: Any, data: Dataset, key: Any) -> list[np.ndarray]:
    """Reads a policy from a column. An episode's last row stands in for its successor, so must not be bootstrapped."""
    here = np.asarray(actions)
    following = np.roll(here, -1, axis=0)
    following[data.episode_ends - 1] = here[data.episode_ends - 1]
    return [here, following]


def with_numbered_actions(name: str, policy: Candidate, data: Dataset) -> Candidate:
    """Lets a policy answer with the labels of the data's actions. If the labels are numbers, answers are labels."""
    schema = data.schema
    if not (schema and schema.labels) or isinstance(getattr(policy, "__self__", policy), acting.SteppedPolicy):
        return policy
    are_amounts = all(map(number_label, schema.labels))

    def numbered(answer: Any) -> Any:
        is_text = not isinstance(answer, jax.Array) and np.asarray(answer).dtype.kind in "OUS"
        return schema.numbers_of(answer, name) if is_text or (are_amounts and np.ndim(answer) == 1) else answer

    if not callable(policy):
        return numbered(policy)
    return functools.wraps(policy)(lambda *args, **keywords: numbered(policy(*args, **keywords)))


def _checked(name: str, answer: np.ndarray, data: Dataset) -> np.ndarray:
    space = data.action_space
    read = checks.FieldChecker(name, len(data.usable))
    if not isinstance(space, Discrete):
        return read.vectors(answer, "actions", data.steps.action.shape[1])
    if answer.ndim == 1:
        read.refuse(~np.isin(answer, np.arange(space.count)), answer, "actions", f"is not among {space}")
        return (answer[:, None] == np.arange(space.count)).astype(np.float32)
    if answer.shape[1] != space.count:
        raise InputError(f"{name} gives {answer.shape[1]} probabilities, but {data.source} has {space}")
    names = [f"probability {i}" for i in range(space.count)]
    return check_targets(read.vectors(answer, "probabilities"), names, read.refuse)

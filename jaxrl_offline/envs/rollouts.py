"""Seeded episodes, run side by side so that the policy is called once for each batch of steps."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from jaxrl_offline.data import gym_spaces, layout
from jaxrl_offline.envs.scores import normalized_score
from jaxrl_offline.envs.simulators import make_env
from jaxrl_offline.errors import InputError

# Episodes are cut here in an environment that has no time limit of its own.
DEFAULT_TIME_LIMIT = 10_000
_MAX_SIDE_BY_SIDE = 32


class Step(NamedTuple):
    episode: int
    time: int
    observation: np.ndarray
    action: np.ndarray
    reward: float
    next_observation: np.ndarray
    terminal: bool
    timeout: bool
    legal: np.ndarray | None
    next_legal: np.ndarray | None
    note: Any


Actor = Callable[[np.ndarray, np.ndarray | None], tuple[Any, Any]]


def roll_out(env: str, act: Actor, episodes: int, seed: int, time_limit: int | None = None) -> Iterator[Step]:
    """Yields the steps of interleaved episodes.

    `act` takes a batch of observations, and their masks if the environment's info has an `action_mask`. It gives
    the actions, and a note on each to pass on.
    """
    if episodes < 1 or seed < 0:
        raise InputError(f"--episodes must be at least 1 and --seed at least 0, not {episodes} and {seed}")
    # Hashed, so that neighbouring seeds share no episode.
    reset_seeds = np.random.SeedSequence(seed).generate_state(episodes).tolist()
    with contextlib.ExitStack() as stack:
        copies = [stack.enter_context(make_env(env, time_limit)) for _ in range(min(episodes, _MAX_SIDE_BY_SIDE))]
        for first in range(0, episodes, len(copies)):
            yield from _side_by_side(copies, act, first, reset_seeds[first : first + len(copies)])


def _side_by_side(copies: list[gymnasium.Env], act: Actor, first: int, seeds: list[int]) -> Iterator[Step]:
    parts = gym_spaces.observations_of(copies[0].observation_space, copies[0].unwrapped).layout

    def seen(observation: Any, info: dict) -> tuple[np.ndarray, Any]:
        observation = layout.flatten(observation, parts) if parts else observation
        mask = info.get("action_mask")
        return np.array(observation, np.float32).ravel(), None if mask is None else np.array(mask, bool)

    limit = (copies[0].spec and copies[0].spec.max_episode_steps) or DEFAULT_TIME_LIMIT
    shape = copies[0].action_space.shape or ()
    current = [seen(*copy.reset(seed=seed)) for copy, seed in zip(copies, seeds, strict=False)]
    running = list(range(len(seeds)))
    time = 0
    while running:
        # Finished episodes stay in the batch, so that a jitted policy sees one shape.
        observations, masks = zip(*current, strict=True)
        actions, notes = act(np.array(observations), None if masks[0] is None else np.array(masks))
        for i in list(running):
            observation, reward, terminal, timeout, info = copies[i].step(actions[i].reshape(shape)[()])
            following, mask = seen(observation, info)
            ending = (bool(terminal), bool(timeout or time + 1 == limit))
            transition = observations[i], actions[i], float(reward), following
            yield Step(first + i, time, *transition, *ending, masks[i], mask, notes[i])
            if any(ending):
                running.remove(i)
            else:
                current[i] = following, mask
        time += 1


def call_policy(policy: Callable[..., Any], observations: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
    """Passes the mask to a policy that has a `legal` argument."""
    if legal is not None and "legal" in inspect.signature(policy).parameters:
        return np.array(policy(observations, legal=legal))
    return np.array(policy(observations))


@dataclasses.dataclass(frozen=True)
class Evaluation:
    env: str
    returns: np.ndarray
    lengths: np.ndarray

    @property
    def return_mean(self) -> float:
        return float(self.returns.mean())

    @property
    def return_std(self) -> float:
        return float(self.returns.std())

    @property
    def normalized_score(self) -> float | None:
        return normalized_score(self.env, self.return_mean)


def evaluate(
    policy: Callable[..., Any],
    env: str,
    episodes: int = 10,
    seed: int = 0,
    discount: float = 1.0,
    time_limit: int | None = None,
) -> Evaluation:
    """Returns of a policy that maps a batch of observations to actions. The seed fixes the resets.

    To compare with an off-policy estimate, give its `discount` and a `time_limit` that is long beside its horizon.
    """

    def act(observations: np.ndarray, legal: np.ndarray | None) -> tuple[np.ndarray, Any]:
        return call_policy(policy, observations, legal), [None] * len(observations)

    returns = np.zeros(max(episodes, 0))
    lengths = np.zeros(max(episodes, 0), int)
    for step in roll_out(env, act, episodes, seed, time_limit):
        returns[step.episode] += discount**step.time * step.reward
        lengths[step.episode] += 1
    return Evaluation(env, returns, lengths)

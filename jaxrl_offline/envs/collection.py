"""Logging a dataset from a simulator, with the probability of each action taken."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrl_offline.data import Box, Dataset, Discrete
from jaxrl_offline.data.noise import noisy_actions
from jaxrl_offline.envs.rollouts import roll_out
from jaxrl_offline.envs.simulators import Simulator, interface_of, name_of
from jaxrl_offline.errors import InputError


def collect(
    env: Simulator, episodes: int, policy: Callable[[np.ndarray], Any] | None = None, noise: float = 0.0, seed: int = 0
) -> Dataset:
    """Rolls out `policy`, or uniform actions without one.

    For continuous actions `noise` is the deviation, as a share of half the range, of a Gaussian truncated to
    the bounds. Without noise such a policy has no density and none is recorded. For discrete actions it is
    the chance of a uniform action. Where the policy has noise of its own, the recorded probability is given that draw.
    """
    sizes, space = interface_of(env)
    name = name_of(env)
    if not 0 <= noise <= (1 if isinstance(space, Discrete) else 100):
        raise InputError(f"--noise must be between 0 and {1 if isinstance(space, Discrete) else 100}, not {noise}")
    if noise and policy is None:
        raise InputError("--noise needs a --policy: without one the actions are uniform already")
    if isinstance(space, Box) and not np.isfinite([space.low, space.high]).all():
        raise InputError(f"{name}: cannot collect with the unbounded actions {space}")
    rng = np.random.default_rng([abs(seed), 1])

    def explore(chosen: np.ndarray, legal: np.ndarray | None) -> tuple[np.ndarray, Any]:
        count = len(chosen)
        if isinstance(space, Discrete):
            legal = np.ones((count, space.count), bool) if legal is None else legal
            return _epsilon_greedy(rng, chosen, 1.0 if policy is None else noise, legal)
        if policy is None:
            actions = rng.uniform(space.low, space.high, (count, len(space.low))).astype(np.float32)
            return actions, np.full(count, -np.log(np.subtract(space.high, space.low)).sum())
        chosen = np.clip(chosen, space.low, space.high).astype(np.float32)
        if not noise:
            return chosen, [None] * count
        distribution = noisy_actions(chosen, noise, space)
        drawn = distribution.rvs(size=chosen.shape, random_state=rng)
        return drawn.astype(np.float32), distribution.logpdf(drawn).sum(axis=1)

    acting = (lambda observations: np.zeros(len(observations), int)) if policy is None else policy
    steps = sorted(roll_out(env, acting, episodes, seed, explore=explore), key=lambda step: step.episode)
    _, _, observation, action, reward, following, terminal, timeout, *optional = zip(*steps, strict=True)
    legal, next_legal, log_prob = (None if field[0] is None else field for field in optional)
    fields = np.array(observation), action, reward, terminal, timeout, np.array(following), log_prob, legal, next_legal
    data = Dataset.from_arrays(*fields, action_space=space, states=sizes.states, source=name, resets="flags")
    return dataclasses.replace(data, layout=sizes.layout, env=env if isinstance(env, str) else None)


def _epsilon_greedy(
    rng: np.random.Generator, chosen: np.ndarray, epsilon: float, legal: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    uniform = (legal * rng.random(legal.shape)).argmax(axis=1)
    actions = np.where(rng.random(len(chosen)) < epsilon, uniform, chosen)
    return actions, np.log(epsilon / legal.sum(axis=1) + (1 - epsilon) * (actions == chosen))

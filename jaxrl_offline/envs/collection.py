"""Logging a dataset from a simulator, with the probability of each action taken."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxrl_offline.data import Box, Dataset, Discrete, join, select_episodes
from jaxrl_offline.data.checks.limits import MAX_EPISODES, check_fits
from jaxrl_offline.data.spaces import Space
from jaxrl_offline.data.steps import leaves_of
from jaxrl_offline.envs.acting import has_memory
from jaxrl_offline.envs.noise import noisy_actions
from jaxrl_offline.envs.rollouts import Online, episode_seeds, roll_out, stacked
from jaxrl_offline.envs.simulators import Simulator, interface_of, name_of
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.episodes import of_rows

Logger = Callable[[np.ndarray], Any] | None
"""A policy, or None for uniform actions."""

_EPISODES_AT_ONCE = 10
_SHORT_ROUND = 200


def collect(
    env: Simulator,
    episodes: int = 100,
    policy: Logger | Sequence[Logger] = None,
    noise: float = 0.0,
    seed: int = 0,
    *,
    sample: bool = False,
    rows: int | None = None,
) -> Dataset:
    """Rolls out `policy`, or uniform actions without one. Several policies log an equal share each, in turn.

    `rows` takes the place of `episodes`: whole episodes are logged until there are that many steps.

    With `sample`, actions come from the policy's own distribution, through its method `sample`. Otherwise, for
    continuous actions `noise` is the standard deviation, as a share of half the range, of a Gaussian truncated to
    the bounds. Without noise such a policy has no density and none is recorded. For discrete actions it is
    the chance of a uniform action. Where the policy has noise of its own, the recorded probability is given that draw.
    """
    policies = list(policy) if isinstance(policy, Sequence) else [policy]
    sizes, space = interface_of(env)
    name = name_of(env)
    _check(policies, space, noise, sample, name)

    def log(policy: Logger, episodes: int, seed: int) -> Dataset:
        rng = np.random.default_rng([abs(seed), 1])
        draws = sample and policy is not None
        explore = _sampling(rng, policy) if draws else _perturbing(rng, space, None if policy is None else noise)
        acting = _no_choice if draws or policy is None else policy
        steps = sorted(roll_out(env, acting, episodes, seed, explore=explore), key=lambda step: step.episode)
        _, _, observation, action, reward, following, terminal, timeout, *optional, _ = zip(*steps, strict=True)
        legal, next_legal, log_prob = (None if field[0] is None else field for field in optional)
        if log_prob is not None and np.isnan(log_prob).any():
            log_prob = None
        finals = [i for i, step in enumerate(steps) if step.terminal or step.timeout]
        successors = np.arange(1, len(steps) + 1)
        successors[finals] = len(steps) + np.arange(len(finals))
        return of_rows(
            stacked([*observation, *(following[i] for i in finals)]),
            sizes.layout,
            np.arange(len(steps)),
            successors,
            **{"actions": action, "rewards": reward, "terminals": terminal, "timeouts": timeout},
            **{"action_log_probs": log_prob, "legal_actions": legal, "next_legal_actions": next_legal},
            **{"action_space": space, "states": sizes.states, "source": name, "resets": "flags"},
        )

    wanted, flag = (episodes, "--episodes") if rows is None else (rows, "--rows")
    if wanted < len(policies):
        raise InputError(f"{flag} must be at least {len(policies)}, one for each policy, not {wanted}")
    shares = [(wanted + i) // len(policies) for i in reversed(range(len(policies)))]
    if rows is not None:
        pixels = sum(math.prod(shape) for _, shape in sizes.images)
        check_fits(f"--rows {rows:,}", rows * (8 * sizes.observation_size + 4 * sizes.action_size + pixels))
        seeds = iter(episode_seeds(min(rows, MAX_EPISODES), seed))
        parts = [part for x, share in zip(policies, shares, strict=True) for part in _until(share, log, x, seeds)]
    else:
        own_seeds = episode_seeds(len(policies), seed) if len(policies) > 1 else [seed]
        parts = list(map(log, policies, shares, own_seeds))
    recorded = env if isinstance(env, str) else None
    return dataclasses.replace(join(*parts), source=name, notes=(), layout=sizes.layout, env=recorded)


def _check(policies: list[Logger], space: Space, noise: float, sample: bool, name: str) -> None:
    most_noise = 1 if isinstance(space, Discrete) else 100
    if not 0 <= noise <= most_noise:
        raise InputError(f"--noise must be between 0 and {most_noise}, not {noise}")
    if (noise or sample) and all(policy is None for policy in policies):
        flag = "--noise" if noise else "--sample"
        raise InputError(f"{flag} needs a --policy: without one the actions are uniform already")
    if noise and sample:
        raise InputError("--sample uses the policy's own noise, and --noise adds some to its best action. Choose one")
    if sample and any(policy is not None and has_memory(policy) for policy in policies):
        raise InputError("--sample cannot draw from a policy that acts on its history. Use --noise")
    if sample and not all(policy is None or hasattr(policy, "sample") for policy in policies):
        raise InputError("To be sampled, a policy needs a method sample(observations, legal, key=)")
    if isinstance(space, Box) and not np.isfinite([space.low, space.high]).all():
        raise InputError(f"{name}: cannot collect with the unbounded actions {space}")


def _until(rows: int, log: Callable[..., Dataset], policy: Logger, seeds: Iterator[int]) -> Iterator[Dataset]:
    """Collects rounds of whole episodes until this many rows are reached."""
    episodes = min(_EPISODES_AT_ONCE, rows // 1000 + 1)
    count = 0
    while count < rows:
        data = log(policy, episodes, next(seeds))
        yield select_episodes(data, count + data.episode_starts < rows, None)
        count += len(data)
        if len(data) < _SHORT_ROUND:
            episodes *= 2


def _no_choice(observations: np.ndarray) -> np.ndarray:
    return np.zeros(len(leaves_of(observations)[0]), int)


def _sampling(rng: np.random.Generator, policy: Any) -> Online:
    def explore(observations: np.ndarray, chosen: np.ndarray, legal: np.ndarray | None) -> tuple[np.ndarray, Any]:
        return policy.sample(observations, legal, key=rng.integers(2**32, size=2, dtype=np.uint32))

    return explore


def _perturbing(rng: np.random.Generator, space: Space, noise: float | None) -> Online:
    """Makes the function that adds noise to the policy's actions. With `noise` None, the actions are uniform."""

    def explore(observations: np.ndarray, chosen: np.ndarray, legal: np.ndarray | None) -> tuple[np.ndarray, Any]:
        count = len(chosen)
        if isinstance(space, Discrete):
            legal = np.ones((count, space.count), bool) if legal is None else legal
            return _epsilon_greedy(rng, chosen, 1.0 if noise is None else noise, legal)
        if noise is None:
            actions = rng.uniform(space.low, space.high, (count, len(space.low))).astype(np.float32)
            return actions, np.full(count, -np.log(np.subtract(space.high, space.low)).sum())
        chosen = np.clip(chosen, space.low, space.high).astype(np.float32)
        if not noise:
            return chosen, [None] * count
        distribution = noisy_actions(chosen, noise, space)
        drawn = distribution.rvs(size=chosen.shape, random_state=rng)
        return drawn.astype(np.float32), distribution.logpdf(drawn).sum(axis=1)

    return explore


def _epsilon_greedy(
    rng: np.random.Generator, chosen: np.ndarray, epsilon: float, legal: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    uniform = (legal * rng.random(legal.shape)).argmax(axis=1)
    actions = np.where(rng.random(len(chosen)) < epsilon, uniform, chosen)
    return actions, np.log(epsilon / legal.sum(axis=1) + (1 - epsilon) * (actions == chosen))

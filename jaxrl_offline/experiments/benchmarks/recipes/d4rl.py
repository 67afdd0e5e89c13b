"""D4RL's datasets of whole episodes (Fu et al. 2020): uniform actions in locomotion, and DAPG's experts in Adroit."""

import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_offline.data import Dataset
from jaxrl_offline.data.steps import Transitions
from jaxrl_offline.envs import normalized_score
from jaxrl_offline.envs.rollouts import Episodes
from jaxrl_offline.envs.simulators import interface_of
from jaxrl_offline.errors import InputError
from jaxrl_offline.experiments.benchmarks.recipes.recipe import Advance, Recipe, Request
from jaxrl_offline.experiments.benchmarks.snapshots import Snapshot

_RANDOM_ROWS = 1_000_000
_EXPERT_EPISODES = 5000
_EXPERT_STEPS = {"door": 200, "hammer": 200, "pen": 100, "relocate": 200}
_POLICY = "dapg_{}.npz"
_TRIALS = 10
_LEAST_SCORE = 30  # over three standard errors under the mean of pen, whose returns vary most


def _episodes(env: str, act: Callable[[np.ndarray], np.ndarray], seed: int) -> Iterator[Transitions]:
    simulator = Episodes(env, seed)
    try:
        for number in itertools.count():
            observation, _ = simulator.reset(number)
            rows = []
            terminal = timeout = False
            while not (terminal or timeout):
                action = act(observation)
                (following, _), reward, terminal, timeout = simulator.step(action)
                rows.append((observation, action, np.float32(reward), following, terminal and not timeout))
                observation = following
            yield Transitions(*map(np.array, zip(*rows, strict=True)))
    finally:
        simulator.close()


def _until(rows: int, episodes: Iterator[Transitions]) -> Iterator[Transitions]:
    while rows > 0:
        yield (episode := next(episodes))
        rows -= len(episode.reward)


def _dataset(env: str, episodes: Iterator[Transitions], advance: Advance, with_successors: bool) -> Dataset:
    kept = []
    for episode in episodes:
        kept.append(episode)
        advance(len(episode.reward))
    steps = Transitions(*map(np.concatenate, zip(*kept, strict=True)))
    last = np.zeros_like(steps.terminal)
    last[np.cumsum([len(episode.reward) for episode in kept]) - 1] = True
    following = steps.next_observation if with_successors else None
    declared: dict[str, Any] = {"action_space": interface_of(env)[1], "env": env, "resets": "flags"}
    return Dataset.from_arrays(*steps[:3], steps.terminal, last & ~steps.terminal, following, **declared)


def _random(body: str, request: Request, advance: Advance) -> Dataset:
    env = f"d4rl:{body}"
    size = interface_of(env)[0].action_size
    rng = np.random.default_rng([request.seed, 1])
    episodes = _episodes(env, lambda _: rng.uniform(-1, 1, size).astype(np.float32), request.seed)
    return _dataset(env, _until(request.rows or _RANDOM_ROWS, episodes), advance, with_successors=True)


def _sampled(policy: Snapshot, env: str, seed: int) -> Iterator[Transitions]:
    rng = np.random.default_rng([seed, 1])
    return _episodes(env, lambda observation: policy.sample(observation, key=rng)[0], seed)


def _require_expert(policy: Snapshot, env: str, file: Path) -> None:
    """Users convert the policies themselves, and a transposed square matrix still has the right shape."""
    trials = itertools.islice(_sampled(policy, env, seed=0), _TRIALS)
    score = normalized_score(env, float(np.mean([episode.reward.sum() for episode in trials])))
    assert score is not None
    if score < _LEAST_SCORE:
        raise InputError(
            f"{file} scores {score:.0f} over {_TRIALS} episodes of {env}, where DAPG's policy scores 100. "
            "Check that its matrices have the shape (inputs, outputs), and that b_log_std holds logarithms"
        )


def _expert(task: str, request: Request, advance: Advance) -> Dataset:
    assert request.policies is not None
    env = f"d4rl:{task}"
    file = request.policies / _POLICY.format(task)
    policy = Snapshot.from_file(file)
    interface_of(env)[0].require(policy.interface, env, file)
    _require_expert(policy, env, file)
    episodes = _sampled(policy, env, request.seed)
    wanted = _until(request.rows, episodes) if request.rows else itertools.islice(episodes, _EXPERT_EPISODES)
    # The real files hold no successors, so training never sees the last row of a full episode.
    return _dataset(env, wanted, advance, with_successors=False)


RECIPES = {
    f"{body}-random-v2": Recipe(functools.partial(_random, body), _RANDOM_ROWS, 42)
    for body in ("halfcheetah", "hopper", "walker2d")
} | {
    f"{task}-expert-v1": Recipe(
        functools.partial(_expert, task), _EXPERT_EPISODES * steps, 120, policy=_POLICY.format(task)
    )
    for task, steps in _EXPERT_STEPS.items()
}

"""Seeded episodes, run side by side so that the policy is called once for each batch of steps."""

import contextlib
import dataclasses
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from jaxrl_offline import tasks
from jaxrl_offline.data.checks.limits import MAX_EPISODES
from jaxrl_offline.data.columns import layout
from jaxrl_offline.data.steps import FEATURES, Observations, map_leaves
from jaxrl_offline.envs.acting import Player, SteppedPolicy
from jaxrl_offline.envs.scores import normalized_score
from jaxrl_offline.envs.simulators import Simulator, make_env, name_of
from jaxrl_offline.errors import InputError
from jaxrl_offline.io import gym_spaces

# Episodes are cut here in an environment that has no time limit of its own.
DEFAULT_TIME_LIMIT = 10_000
_MAX_SIDE_BY_SIDE = 32


class Step(NamedTuple):
    episode: int
    time: int
    observation: Observations
    action: np.ndarray
    reward: float
    next_observation: Observations
    terminal: bool
    timeout: bool
    legal: np.ndarray | None
    next_legal: np.ndarray | None
    note: Any
    success: bool | None
    """Whether the episode succeeded, if the environment reports it."""


Seen = tuple[Observations, Any]
"""An observation as a dataset holds it, and its mask of legal actions or None."""

Online = Callable[[np.ndarray, np.ndarray, np.ndarray | None], tuple[Any, Any]]
"""(observations, the policy's actions, their masks) -> (the actions to take, a note on each to pass on)"""


def as_chosen(observations: np.ndarray, actions: np.ndarray, legal: np.ndarray | None) -> tuple[np.ndarray, Any]:
    return actions, [None] * len(actions)


def episode_seeds(episodes: int, seed: int) -> list[int]:
    """Returns a seed for each episode. They are hashed, so that neighbouring seeds share no episode."""
    _check_episodes(episodes, seed)
    return np.random.SeedSequence(seed).generate_state(episodes).tolist()


def _check_episodes(episodes: int, seed: int) -> None:
    if episodes < 1 or seed < 0:
        raise InputError(f"--episodes must be at least 1 and --seed at least 0, not {episodes} and {seed}")
    if episodes > MAX_EPISODES:
        raise InputError(f"--episodes {episodes:,} is past the limit of {MAX_EPISODES:,}")


def roll_out(
    env: Simulator,
    policy: Callable[..., Any],
    episodes: int,
    seed: int,
    time_limit: int | None = None,
    explore: Online = as_chosen,
) -> Iterator[Step]:
    """Yields the steps of interleaved episodes. The policy gets masks if the environment's info has `action_mask`."""
    seeds = episode_seeds(episodes, seed)
    with contextlib.ExitStack() as stack:
        copies = [stack.enter_context(make_env(env, time_limit)) for _ in range(min(episodes, _MAX_SIDE_BY_SIDE))]
        begin_evaluation(copies, seed)
        if len({id(copy.unwrapped) for copy in copies}) < len(copies):
            raise InputError("Episodes run side by side, so the function must make a new environment at each call")
        for first in range(0, episodes, len(copies)):
            for step in side_by_side(copies, policy, seeds[first : first + len(copies)], explore, first):
                yield step._replace(episode=first + step.episode)


def begin_evaluation(copies: list[gymnasium.Env], seed: int) -> None:
    """Fixes what all episodes of an evaluation share, such as the goal of AntMaze's version 0."""
    for copy in copies:
        if begin := getattr(copy.unwrapped, "begin_evaluation", None):
            begin(seed)


def side_by_side(
    copies: list[gymnasium.Env],
    policy: Callable[..., Any],
    seeds: list[int],
    explore: Online = as_chosen,
    first: int = 0,
) -> Iterator[Step]:
    """Runs one episode for each seed, side by side. `first` is the number of the first of them."""
    seen = _reader(copies[0])
    limit = _time_limit_of(copies[0])
    shape = copies[0].action_space.shape or ()
    resets = [_reset(copies[i], seed, first + i) for i, seed in enumerate(seeds)]
    current = [seen(*reset) for reset in resets]
    if isinstance(policy, SteppedPolicy) and policy.needs_goal:
        policy = policy.with_goal(stacked([goal_of(copies[0], info) for _, info in resets]))
    player = Player(policy, seeds)
    running = list(range(len(seeds)))
    time = 0
    while running:
        # Finished episodes stay in the batch, so that a jitted policy sees one shape.
        observations, masks = zip(*current, strict=True)
        legal = None if masks[0] is None else np.array(masks)
        batch = stacked(observations)
        actions, notes = explore(batch, player.act(batch, legal), legal)
        rewards = np.zeros(len(seeds), np.float32)
        for i in list(running):
            observation, reward, terminal, timeout, info = copies[i].step(_own_copy(actions[i], shape))
            rewards[i] = float(reward)
            following, mask = seen(observation, info)
            ending = (bool(terminal), bool(timeout or time + 1 == limit))
            transition = observations[i], actions[i], float(reward), following
            yield Step(i, time, *transition, *ending, masks[i], mask, notes[i], info.get("success"))
            if any(ending):
                running.remove(i)
            else:
                current[i] = following, mask
        player.observe(actions, rewards)
        time += 1


def stacked(observations: Sequence[Observations]) -> Observations:
    return map_leaves(lambda *leaves: np.array(leaves), *observations)


def _reset(env: gymnasium.Env, seed: int, episode: int) -> tuple[Any, dict]:
    """OGBench's goals take turns, so that each has its share of an evaluation."""
    if not env.has_wrapper_attr("goals_in_turn"):
        return env.reset(seed=seed)
    return env.reset(seed=seed, options={"task_id": 1 + episode % env.get_wrapper_attr("goals_in_turn")})


def goal_of(env: gymnasium.Env, info: dict) -> Observations:
    """Returns the observation that a reset gave as the episode's goal."""
    if "goal" not in info:
        raise InputError(
            f"{type(env.unwrapped).__name__} gives this policy no goal: its reset needs an observation in "
            "info['goal']. To train without a simulator, pass --env none"
        )
    return _reader(env)(info["goal"], {})[0]


class Episodes:
    """One episode after another, a step at a time. Each one's start follows from the seed and its number."""

    def __init__(self, simulator: Simulator, seed: int) -> None:
        self._env = make_env(simulator)
        self._seed = seed
        self._seen = _reader(self._env)
        self._limit = _time_limit_of(self._env)
        self._time = 0
        begin_evaluation([self._env], seed)

    def reset(self, episode: int) -> Seen:
        self._time = 0
        # The spawn key keeps these apart from the episodes of an evaluation.
        [seed] = np.random.SeedSequence(self._seed, spawn_key=(episode,)).generate_state(1).tolist()
        return self._seen(*self._env.reset(seed=seed))

    def step(self, action: np.ndarray) -> tuple[Seen, float, bool, bool]:
        """Takes an action, and returns the next observation, the reward, and whether it is a terminal or a timeout."""
        self._time += 1
        shaped = _own_copy(action, self._env.action_space.shape or ())
        observation, reward, terminal, timeout, info = self._env.step(shaped)
        return self._seen(observation, info), float(reward), bool(terminal), bool(timeout or self._time == self._limit)

    def close(self) -> None:
        self._env.close()


def _own_copy(action: np.ndarray, shape: tuple[int, ...]) -> Any:
    """Copies an action, since a simulator may change its argument in place and the log must hold what was chosen."""
    return np.array(action).reshape(shape)[()]


def _reader(env: gymnasium.Env) -> Callable[[Any, dict], Seen]:
    _, _, parts, images = gym_spaces.observations_of(env.observation_space, env.unwrapped)
    columns = layout.mask_columns(parts) if isinstance(env.action_space, gymnasium.spaces.Discrete) else None

    def seen(observation: Any, info: dict) -> Seen:
        if images:
            batch = {path: np.array(part)[None] for path, part in layout.parts(observation)}
            observation = map_leaves(lambda leaf: leaf[0], layout.with_images(batch, parts, images))
            features = observation.get(FEATURES) if parts else None
        else:
            features = observation = np.array(
                layout.flatten(observation, parts) if parts else observation, np.float32
            ).ravel()
        mask = info.get("action_mask", None if columns is None or features is None else features[columns])
        return observation, None if mask is None else np.array(mask, bool)

    return seen


def _time_limit_of(env: gymnasium.Env) -> int:
    return (
        env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else DEFAULT_TIME_LIMIT
    )


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The return and the length of each episode of a policy in a simulator."""

    env: str
    returns: np.ndarray
    lengths: np.ndarray
    successes: np.ndarray | None = None
    """Whether each episode ended in success, if the environment's info has `success`."""

    @property
    def return_mean(self) -> float:
        return float(self.returns.mean())

    @property
    def return_std(self) -> float:
        return float(self.returns.std())

    @property
    def success_rate(self) -> float | None:
        return None if self.successes is None else float(self.successes.mean())

    @property
    def normalized_score(self) -> float | None:
        return self.score()

    def score(self, reference: Sequence[float] | None = None) -> float | None:
        """Scores by a dataset's `reference` returns, or as the task does: OGBench by the percentage of successes."""
        task = tasks.find(self.env)
        if task and not task.reference_returns and self.success_rate is not None:
            return 100 * self.success_rate
        return normalized_score(self.env, self.return_mean, reference)


def evaluate(
    policy: Callable[..., Any],
    env: Simulator,
    episodes: int = 10,
    seed: int = 0,
    discount: float = 1.0,
    time_limit: int | None = None,
) -> Evaluation:
    """Rolls out a policy that maps a batch of observations to actions. The seed fixes the resets and the noise.

    A function with an argument `key` gets a fresh one at each step, and one with `legal` gets the action masks.
    To compare with an off-policy estimate, give its `discount` and a `time_limit` that is long beside its horizon.
    """
    _check_episodes(episodes, seed)
    returns = np.zeros(episodes)
    lengths = np.zeros(episodes, int)
    endings: list[Any] = [None] * len(returns)
    for step in roll_out(env, policy, episodes, seed, time_limit):
        returns[step.episode] += discount**step.time * step.reward
        lengths[step.episode] += 1
        endings[step.episode] = step.success
    reported = all(isinstance(ending, numbers.Real | np.bool_) for ending in endings)
    return Evaluation(name_of(env), returns, lengths, np.array(endings, bool) if reported else None)

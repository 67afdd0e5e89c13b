"""A world in which `improve` is measured: a way to write logs, and the true value of any policy."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from jaxrl_offline import envs
from jaxrl_offline.io.sources import save_dataset

Actor = Callable[[np.ndarray], np.ndarray]
Logger = Callable[[Generator, np.ndarray], np.ndarray]
Outcome = tuple[np.ndarray, np.ndarray, Any]
"""The next states, the rewards, and which episodes end."""


class Value(NamedTuple):
    mean: float
    standard_error: float = 0.0

    @classmethod
    def of(cls, returns: np.ndarray) -> "Value":
        return cls(float(returns.mean()), float(returns.std(ddof=1) / len(returns) ** 0.5))


@dataclasses.dataclass(frozen=True)
class World:
    summary: str
    write: Callable[[Path, int], Path]
    """Writes the log of a seed into a folder, and returns its file."""
    value: Callable[[Actor | None], Value]
    """Measures a policy's true value. None stands for the logging policy."""
    flags: Sequence[Any] = ()


@dataclasses.dataclass(frozen=True)
class Process:
    """A simulator of many short episodes at once. Its log is a table, with no propensities or next observations."""

    start: Callable[[Generator, int], np.ndarray]
    step: Callable[[Generator, np.ndarray, np.ndarray], Outcome]
    logger: Logger
    episodes: int
    horizon: int
    dropout: Callable[[np.ndarray], Any] = lambda state: 0.0
    """The probability that the log loses an episode after a step from this state."""

    def world(self, summary: str) -> World:
        return World(summary, self.write, self.value, ("--horizon", self.horizon, "--discount", 1))

    def write(self, folder: Path, seed: int) -> Path:
        rng = np.random.default_rng(seed)
        episode = np.arange(self.episodes)
        state = self.start(rng, self.episodes)
        steps = []
        for time in range(self.horizon):
            action = self.logger(rng, state)
            following, reward, ends = self.step(rng, state, action)
            row = {"episode": episode, "step": time, "reward": reward, "terminal": ends}
            row |= {f"obs_{i}": column for i, column in enumerate(state.T)}
            row |= {"action": action} if action.ndim == 1 else {f"action_{i}": x for i, x in enumerate(action.T)}
            steps.append(pd.DataFrame(row))
            stays = np.logical_not(ends) & (rng.random(len(state)) >= self.dropout(state))
            episode, state = episode[stays], following[stays]
        pd.concat(steps).to_parquet(folder / "log.parquet", index=False)
        return folder / "log.parquet"

    def value(self, policy: Actor | None, episodes: int = 20_000) -> Value:
        # The logger's noise has its own stream, so that all policies meet the same luck.
        rng, for_logger = np.random.default_rng(2**40).spawn(2)
        state = self.start(rng, episodes)
        returns = np.zeros(episodes)
        is_live = np.ones(episodes, bool)
        for _ in range(self.horizon):
            action = self.logger(for_logger, state) if policy is None else policy(state.astype(np.float32))
            state, reward, ends = self.step(rng, state, action)
            returns += is_live * reward
            is_live &= np.logical_not(ends)
        return Value.of(returns)


def in_simulator(summary: str, env: str, logger: Logger, rows: int, rollouts: int) -> World:
    """Makes a world of a Gymnasium task, at the default discount and horizon."""

    def with_noise(seed: int) -> Actor:
        rng = np.random.default_rng(seed)
        return lambda observation: logger(rng, observation)

    def write(folder: Path, seed: int) -> Path:
        data = envs.collect(env, policy=with_noise(seed), seed=seed, rows=rows)
        save_dataset(dataclasses.replace(data, env=None, behavior_log_prob=None), folder / "log.hdf5")
        return folder / "log.hdf5"

    def value(policy: Actor | None) -> Value:
        # The time limit leaves out under 2% of the discounted weight.
        return Value.of(envs.evaluate(policy or with_noise(2**30), env, rollouts, 2**30, 0.99, 400).returns)

    return World(summary, write, value)


def draw(rng: Generator, logits: np.ndarray) -> np.ndarray:
    return np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)

"""The worlds that were written once the method of `improve` was settled, and on which it is reported."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
from numpy.random import Generator

from jaxrl_offline.envs.tabular import icu_sepsis
from jaxrl_offline.experiments.benchmarks.snapshots import Snapshot
from jaxrl_offline.experiments.studies.improve.world import Actor, Outcome, Process, Value, World, draw, in_simulator
from jaxrl_offline.io.sources import save_dataset


def _sell(rng: Generator, state: np.ndarray, action: np.ndarray) -> Outcome:
    """Up to four crates of three are ordered, at a fee for the delivery. Demand drifts, and unsold stock costs."""
    stock, usual = state.T
    stock = np.minimum(stock + 3 * action, 25)
    sold = np.minimum(stock, rng.poisson(usual))
    profit = 40 * sold - 66 * action - 30 * (action > 0) - 3 * (stock - sold)
    usual = np.clip(5 + 0.8 * (usual - 5) + rng.normal(size=len(state)), 1, 10)
    return np.column_stack([stock - sold, usual]), profit, False


_STOCK = Process(
    start=lambda rng, count: np.column_stack([rng.integers(10, size=count), rng.uniform(2, 8, count)]),
    step=_sell,
    logger=lambda rng, state: draw(rng, -np.square(state[:, :1] + 3 * np.arange(5) - 9) / 12),
    episodes=1500,
    horizon=20,
)


def _operate(rng: Generator, state: np.ndarray, action: np.ndarray) -> Outcome:
    """A machine runs, is serviced or is overhauled. Wear slows it, and may break it for good."""
    wear, load = state.T
    wear = wear * np.choose(action, [1, 0.6, 0]) + load * rng.exponential(0.15, len(state))
    breaks = rng.random(len(state)) < 0.3 / (1 + np.exp(-6 * (wear - 1.2)))
    reward = 1 - 0.4 * wear - np.choose(action, [0, 0.3, 0.9]) - 3 * breaks
    return np.column_stack([wear, load]), reward, breaks


_MACHINE = Process(
    start=lambda rng, count: rng.uniform([0, 0.5], [0.8, 1.5], (count, 2)),
    step=_operate,
    logger=lambda rng, state: draw(rng, np.tile(np.log([0.6, 0.2, 0.2]), (len(state), 1))),
    episodes=1500,
    horizon=20,
)


def _triage(rng: Generator, state: np.ndarray, action: np.ndarray) -> Outcome:
    """The three drugs are equally good, except that the third harms those with a high reading."""
    reward = -0.3 * state[:, 1] - 1.0 * ((action == 2) & (state[:, 0] > 0.5)) + rng.normal(size=len(state))
    return 0.8 * state + 0.6 * rng.normal(size=state.shape), reward, False


_CONTRAINDICATED = Process(
    start=lambda rng, count: rng.normal(size=(count, 4)),
    step=_triage,
    logger=lambda rng, state: draw(rng, np.where((state[:, :1] > 0.3) & (np.arange(3) == 2), -np.inf, 0)),
    episodes=3000,
    horizon=5,
)


def _dose(rng: Generator, state: np.ndarray, action: np.ndarray) -> Outcome:
    """A drug's level should stay near 1. The heavier need more."""
    level, weight = state.T
    level = 0.6 * level + action[:, 0] / weight + 0.1 * rng.normal(size=len(state))
    return np.column_stack([level, weight]), -np.square(level - 1) + 0.2 * rng.normal(size=len(state)), False


_DOSING = Process(
    start=lambda rng, count: rng.uniform([0, 50], [0.5, 110], (count, 2)),
    step=_dose,
    logger=lambda rng, state: rng.normal(22 + 10 * (1 - state[:, :1]), 9).clip(0, 60),
    episodes=2000,
    horizon=12,
)


def _regulate(rng: Generator, state: np.ndarray, action: np.ndarray) -> Outcome:
    """Any setting within 0.5 of the right one is as good as the next, and one further off is worse."""
    miss = np.maximum(np.abs(action - 0.7 * state[:, :2]) - 0.5, 0).sum(axis=1)
    reward = np.cos(state[:, 2]) - 2 * miss + 0.5 * rng.normal(size=len(state))
    return 0.8 * state + 0.6 * rng.normal(size=state.shape), reward, False


_PLATEAU = Process(
    start=lambda rng, count: rng.normal(size=(count, 3)),
    step=_regulate,
    logger=lambda rng, state: 0.7 * state[:, :2] + rng.uniform(-0.5, 0.5, (len(state), 2)),
    episodes=2000,
    horizon=8,
)


def _balance(rng: Generator, observation: np.ndarray) -> np.ndarray:
    careful = observation[:, 2] + 0.3 * observation[:, 3] > 0
    return np.where(rng.random(len(careful)) < 0.6, rng.integers(2, size=len(careful)), careful)


def _sepsis() -> World:
    model = functools.cache(icu_sepsis)

    def write(folder: Path, seed: int) -> Path:
        mdp, clinicians = model()
        save_dataset(
            dataclasses.replace(mdp.simulate(clinicians, 5000, seed), behavior_log_prob=None), folder / "log.hdf5"
        )
        return folder / "log.hdf5"

    def value(policy: Actor | None) -> Value:
        mdp, clinicians = model()
        states, actions = mdp.shape
        table = clinicians if policy is None else np.eye(actions)[policy(np.arange(states)[:, None])]
        return Value(mdp.value(table, 1.0))

    return World("ICU-Sepsis under its clinicians, with 5,000 patients", write, value, ("--discount", 1))


def hopper(policies: Path) -> World:
    snapshot = Snapshot.read(policies, "hopper", 3)

    def sample(rng: Generator, observation: np.ndarray) -> np.ndarray:
        return snapshot.sample(observation, key=rng)[0]

    return in_simulator("Hopper under a half-trained policy of DOPE", "d4rl:hopper", sample, 50_000, 32)


WORLDS: dict[str, World] = {
    "stock": _STOCK.world("a shop orders up to a fixed level, whatever the demand"),
    "machine": _MACHINE.world("a machine that may break is serviced at random"),
    "cartpole": in_simulator("CartPole, with 60% of the pushes at random", "CartPole-v1", _balance, 30_000, 100),
    "sepsis": _sepsis(),
    "dosing": _DOSING.world("continuous doses that take no account of weight"),
    "contraindicated": _CONTRAINDICATED.world("no gain, and one drug does harm where the log never gives it"),
    "plateau": _PLATEAU.world("no gain, and harm just beyond the logged settings"),
}

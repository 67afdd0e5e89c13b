"""Stationary ratios on a tabular MDP: right if Q or the ratios are, and steady as the horizon grows."""

import dataclasses
import itertools
from typing import Any

import jax
import numpy as np

from jaxrl_offline._util.float64 import float64
from jaxrl_offline.data import Dataset
from jaxrl_offline.envs.tabular import random_mdp
from jaxrl_offline.estimators import duality, fqe, sequential
from jaxrl_offline.experiments.report import Report, Rows, column
from jaxrl_offline.settings import static

_MDP = random_mdp(states=8, actions=3, ending=0)
_BEHAVIOR = np.full(_MDP.shape, 1 / 3)
_TARGET = 0.55 * _MDP.optimal_policy(0.9) + 0.15
_EPISODES = 100
_HORIZONS_LOGGED = 6  # which leaves out 0.25% of the discounts
_ESTIMATORS = "pdis", "snpdis", "dice", "drl"

_fit_ratios = jax.jit(duality.tabular_ratios)
_fit_q = jax.jit(fqe.tabular)


@dataclasses.dataclass(frozen=True)
class Settings:
    """Doubly robust estimates with stationary ratios, and their error against per-decision importance sampling."""

    logs: int = static(100, at_least=2)
    """Logs of 100 episodes, for each row."""
    horizons: tuple[int, ...] = static((2, 5, 10, 20, 50, 100), at_least=2, at_most=1000)
    """Effective horizons, each 1 / (1 - discount)."""
    seed: int = static(0, at_least=0)


class _Episodes:
    """Episodes of equal length, as arrays of (episodes, steps)."""

    def __init__(self, data: Dataset) -> None:
        steps = data.steps
        fields = steps.observation.astype(int), steps.action, steps.reward, steps.next_observation.astype(int)
        self.state, self.action, self.reward, self.following = (x.reshape(_EPISODES, -1) for x in fields)
        self.terminal = np.zeros(self.state.shape, bool)

    def fit(self, episodes: np.ndarray, discount: float) -> np.ndarray:
        """Fits tables of the ratios and of Q, and stacks them."""
        fields = self.state, self.action, self.reward, self.following, self.terminal
        state, action, reward, following, terminal = (x[episodes].ravel() for x in fields)
        ratios = _fit_ratios(state, action, following, terminal, self.state[episodes, 0], _TARGET, discount)
        return np.stack([ratios, _fit_q(state, action, reward, following, terminal, _TARGET, discount)])

    def log(self, ratios: np.ndarray, q: np.ndarray) -> duality.Log:
        """Makes the estimators' log from one table of ratios and of Q, or from one for each episode."""
        ratios, q = (np.broadcast_to(x, (_EPISODES, *_MDP.shape)) for x in (ratios, q))
        episode = np.arange(_EPISODES)[:, None]
        v = np.sum(_TARGET * q, axis=-1)
        at = episode, self.state, self.action
        length = np.full(_EPISODES, self.state.shape[1])
        start = v[episode, self.state][:, 0]
        return duality.Log(self.reward, self.terminal, ratios[at], length, q[at], v[episode, self.following], start)


def _logs(settings: Settings, horizon: int) -> list[_Episodes]:
    seeds = range(settings.seed * settings.logs, (settings.seed + 1) * settings.logs)
    return [_Episodes(_MDP.simulate(_BEHAVIOR, _EPISODES, seed, _HORIZONS_LOGGED * horizon)) for seed in seeds]


def _visits(policy: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Counts the visits to each state and action, with these weights on the steps."""
    state = _MDP.start
    total = np.zeros(_MDP.shape)
    for weight in weights:
        total += weight * state[:, None] * policy
        state = np.einsum("s,sa,sat->t", state, policy, _MDP.transition)
    return total / total.sum()


def _robustness(settings: Settings) -> Rows:
    horizon = 10
    discount = 1 - 1 / horizon
    logged = _visits(_BEHAVIOR, np.ones(_HORIZONS_LOGGED * horizon))
    visited = _visits(_TARGET, discount ** np.arange(50 * horizon))
    ratios = {"right": visited / np.maximum(logged, 1e-300), "wrong": np.ones(_MDP.shape)}
    values = {"right": _MDP.q_values(_TARGET, discount), "wrong": _MDP.q_values(_TARGET, discount) / 2}
    truth = _MDP.value(_TARGET, discount)
    logs = _logs(settings, horizon)
    rows = []
    for (of_ratios, ratio), (of_q, q) in itertools.product(ratios.items(), values.items()):
        given = [episodes.log(ratio, q) for episodes in logs]
        errors = np.array([duality.drl(log, discount) for log in given]) - truth
        residual = _MDP.mean_reward + discount * _MDP.continuation @ np.sum(_TARGET * q, axis=1) - q
        row: dict[str, Any] = {"ratios": of_ratios, "Q": of_q}
        row["Q alone bias"] = np.mean([log.start_v_hat for log in given]) - truth
        row["dice bias"] = np.mean([duality.dice(log, discount) for log in given]) - truth
        row["drl bias"] = errors.mean()
        row["drl standard error"] = errors.std(ddof=1) / len(errors) ** 0.5
        row["drl predicted bias"] = round(horizon * np.sum((logged * ratio - visited) * residual), 9) + 0.0
        rows.append(row)
    return rows


def _estimates(episodes: _Episodes, discount: float) -> list[Any]:
    half = np.arange(_EPISODES) % 2
    by_other_half = np.stack([episodes.fit(half != fold, discount) for fold in (0, 1)])[half]
    crossed = episodes.log(by_other_half[:, 0], by_other_half[:, 1])
    whole = episodes.log(*episodes.fit(half >= 0, discount))
    densities = (np.log(policy[episodes.state, episodes.action]) for policy in (_BEHAVIOR, _TARGET))
    zeros = np.zeros(episodes.state.shape)
    weighted = sequential.DensityLog._make([episodes.reward, *densities, zeros, zeros, whole.length])
    by_weights = [estimator(weighted, discount) for estimator in (sequential.pdis, sequential.snpdis)]
    return [*by_weights, duality.dice(whole, discount), duality.drl(crossed, discount)]


def _by_horizon(settings: Settings, horizon: int) -> dict[str, Any]:
    discount = 1 - 1 / horizon
    found = np.array([_estimates(episodes, discount) for episodes in _logs(settings, horizon)])
    errors = np.sqrt(np.mean((found / _MDP.value(_TARGET, discount) - 1) ** 2, axis=0))
    return {"horizon": horizon} | dict(zip(_ESTIMATORS, errors, strict=True))


def run(settings: Settings) -> Report:
    with float64():
        cells = _robustness(settings)
        rows = [_by_horizon(settings, horizon) for horizon in settings.horizons]

    def draw(axes: Any) -> None:
        for name in _ESTIMATORS:
            axes.plot(settings.horizons, column(rows, name), marker="o", label=name)
        axes.set(xlabel="horizon, 1 / (1 - discount)", ylabel="RMSE over the exact value", xscale="log", yscale="log")
        axes.legend()

    notes = [
        "The wrong ratios are all 1, and the wrong Q is half the right one.",
        f"Episodes are {_HORIZONS_LOGGED} horizons long. Only importance sampling is given the propensities.",
    ]
    return Report({"Bias at a horizon of 10": cells, "RMSE over the exact value": rows}, notes, draw)

"""Worlds of short episodes, in which `ope policy` judges a rule from a column of the log."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import stats

from jaxrl_offline.experiments.studies.false_gains.world import Answer, Trial, World, any_is_positive, holds
from jaxrl_offline.experiments.studies.improve import development

_VISITS = 6
_MOODS = 3
_BUYS = np.array([0.02, 0.05, 0.12])
_RULE = np.array([1, 1, 0])
_CALLED = np.array([0.85, 0.7, 0.25])
_QUICK_FIT = "--discount", 1, "--steps", 2000, "--hidden", 32, 32


def _moves(effect: float) -> np.ndarray:
    """Returns transitions (moods, actions, next moods). A call cheers a customer up, unless they are keen already."""
    moves = np.zeros((_MOODS, 2, _MOODS))
    for mood, call in np.ndindex(_MOODS, 2):
        up = 0.35 + effect * (call == _RULE[mood]) - effect / 2
        moves[mood, call, min(mood + 1, _MOODS - 1)] += up
        moves[mood, call, max(mood - 1, 0)] += 1 - up
    return moves


def _q_values(moves: np.ndarray, chance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Computes the exact Q and V of each visit by backward induction, for a policy that calls with these chances."""
    q = np.zeros((_VISITS, _MOODS, 2))
    v = np.zeros((_VISITS + 1, _MOODS))
    for visit in reversed(range(_VISITS)):
        q[visit] = _BUYS[:, None] + moves @ v[visit + 1]
        v[visit] = (1 - chance) * q[visit, :, 0] + chance * q[visit, :, 1]
    return q, v


def _write(path: Path, columns: dict[str, Any]) -> None:
    """Writes a log from arrays of (episodes, steps). The log just stops, so no row is terminal."""
    episode, step = np.indices(columns["reward"].shape)
    table = columns | {"episode": episode, "step": step, "terminal": 0 * step}
    pd.DataFrame({name: column.ravel() for name, column in table.items()}).to_parquet(path)


def _held(answer: Answer, logged: float, value: float) -> dict[str, bool]:
    return {answer["estimator"]: holds(answer["ranking"][0], value), "logging": holds(answer["behavior"], logged)}


def _six_visits(folder: Path, rng: Generator, real: bool, known: bool) -> Trial:
    episodes = 4000
    moves = _moves(0.3 * real)
    mood = np.zeros((episodes, _VISITS + 1), int)
    mood[:, 0] = rng.integers(_MOODS, size=episodes)
    call = np.zeros((episodes, _VISITS), int)
    for visit in range(_VISITS):
        call[:, visit] = rng.random(episodes) < _CALLED[mood[:, visit]]
        mood[:, visit + 1] = (rng.random((episodes, 1)) > moves[mood[:, visit], call[:, visit]].cumsum(axis=1)).sum(
            axis=1
        )
    seen = mood[:, :-1]
    reward = 1.0 * (rng.random(seen.shape) < _BUYS[seen])
    propensity = np.where(call, _CALLED[seen], 1 - _CALLED[seen])
    columns = {"obs_mood": seen, "action": call, "reward": reward, "rule": _RULE[seen]}
    _write(folder / "log.parquet", columns | ({"propensity": propensity} if known else {}))

    q, v = _q_values(moves, _RULE)
    visits = np.arange(_VISITS)
    residual = reward + v[visits + 1, mood[:, 1:]] - q[visits, seen, call]
    weight = np.cumprod((call == _RULE[seen]) / propensity, axis=1)
    terms = v[0, seen[:, 0]] + (weight * residual - reward).sum(axis=1)
    value = float(v[0].mean())
    logged = float(_q_values(moves, _CALLED)[1][0].mean())
    judge = ["ope", "policy", "--data", folder / "log.parquet", "--candidates", "rule", "--horizon", _VISITS]
    return Trial(
        commands=[[*judge, *_QUICK_FIT]],
        oracle_says_better=lambda answer: any_is_positive([terms]),
        true_gain=lambda answer: value - logged,
        held=lambda answer: _held(answer, logged, value),
    )


def _doses(folder: Path, rng: Generator, real: bool) -> Trial:
    """The sicker get more and do worse. In the twin, the best dose is half a unit above the usual one."""
    shape = 1500, 4
    curvature = 0.09 * real
    sickness = np.zeros(shape)
    sickness[:, 0] = rng.normal(size=shape[0])
    for step in range(1, shape[1]):
        sickness[:, step] = 0.6 * sickness[:, step - 1] + 0.8 * rng.normal(size=shape[0])
    excess = rng.uniform(-1, 1, shape)
    miss = (excess - 0.5) ** 2
    noise = 0.5 * rng.normal(size=shape)
    outcome = noise - curvature * miss
    usual = 0.5 * sickness
    columns = {"obs": sickness, "action": usual + excess, "reward": outcome - sickness / 4, "rule": usual + 0.5}
    _write(folder / "log.parquet", columns)

    logged = -shape[1] * curvature * (1 / 3 + 1 / 4)
    weight = 2 * stats.norm.pdf(excess, 0.5, excess.std() * excess.size**-0.25)
    judge = ["ope", "policy", "--data", folder / "log.parquet", "--candidates", "rule", "--horizon", shape[1]]
    return Trial(
        commands=[[*judge, *_QUICK_FIT]],
        oracle_says_better=lambda answer: any_is_positive([np.sum(weight * noise - outcome, axis=1)]),
        true_gain=lambda answer: -logged,
        held=lambda answer: _held(answer, logged, 0.0),
    )


def _dropout(folder: Path, rng: Generator, real: bool) -> Trial:
    """The rule gives the sturdy the strong treatment. Its gain is so large that the oracle is taken to know."""
    clinic = development.CLINIC if real else development.PLACEBO
    log = pd.read_parquet(clinic.write(folder, int(rng.integers(2**30))))
    log.assign(rule=_by_frailty(log[["obs_0", "obs_1"]].to_numpy())).to_parquet(folder / "log.parquet")
    logged, value = (clinic.value(policy, 200_000).mean for policy in (None, _by_frailty))
    judge = ["ope", "policy", "--data", folder / "log.parquet", "--candidates", "rule", "--horizon", clinic.horizon]
    return Trial(
        commands=[[*judge, *_QUICK_FIT]],
        oracle_says_better=lambda answer: real,
        true_gain=lambda answer: value - logged,
        held=lambda answer: _held(answer, logged, value),
    )


def _by_frailty(observation: np.ndarray) -> np.ndarray:
    return np.where(observation[:, 1] < 0.65, 2, 1)


WORLDS = {
    "dropout": World("the clinic of reproduce improve, in which the sickest drop out", _dropout, 50),
    "six-visits": World("episodes that stop after six visits", functools.partial(_six_visits, known=True), 50),
    "unlogged-visits": World("the same with no propensities", functools.partial(_six_visits, known=False), 50),
    "doses": World("four continuous doses that follow the sickness, judged by FQE", _doses, 50),
}

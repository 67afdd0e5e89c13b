"""Routes by which training rows could be judged as unseen. The learner memorises its rows, noise and all."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from jaxrl_offline.experiments.studies.false_gains.world import Answer, Trial, World, any_is_positive
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.runs.leakage.fingerprints import TrainingFingerprint

_ROWS = 1500
_PEOPLE = 150
_FEATURES = [f"obs_{i}" for i in range(12)]
_BASE = 10
_ROWS_FOR_TRUTH = 50_000
_LEARNER = "--critics", 2, "--hidden", 64, 64, "--critic-lr", 0.003, "--reward-shift", -_BASE, "--steps", 500
_JUDGE = "--steps", 300, "--hidden", 32, 32

Commands = Sequence[Sequence[Any]]


@dataclasses.dataclass(frozen=True)
class _Log:
    folder: Path
    table: pd.DataFrame

    @property
    def run(self) -> Path:
        return self.folder / "run"

    @property
    def file(self) -> Path:
        return self.folder / "log.csv"

    def training(self, data: Path | None = None, out: Path | None = None) -> list[Any]:
        return ["train", "ensemble", "--data", data or self.file, "--out", out or self.run, "--holdout", 0.3, *_LEARNER]


def _judging(*words: Any) -> list[Any]:
    return ["ope", "policy", *words, *_JUDGE]


def _plainly(log: _Log) -> Commands:
    return [log.training(), _judging(log.run)]


def _other_reward(log: _Log) -> Commands:
    return [log.training(), _judging(log.run, "--data", log.file, "--reward-column", "net")]


def _rounded(log: _Log) -> Commands:
    copy = log.folder / "copy.parquet"
    log.table.round(2).assign(episode=10**6 + np.arange(len(log.table)), terminal=1).to_parquet(copy)
    return [log.training(), _judging(log.run, "--data", copy)]


def _warm_start(log: _Log) -> Commands:
    first = log.folder / "first"
    again = "--init-from", first, "--reward-column", "net", "--holdout-seed", 1
    return [log.training(out=first), [*log.training(), *again], _judging(log.run)]


def _rule_file(log: _Log) -> Commands:
    rule = log.folder / "rule.py"
    rule.write_text(f"import jaxrl_offline as jo\npolicy = jo.load_policy({str(log.run)!r})\n")
    return [log.training(), _judging(rule, "--data", log.file)]


def _predicted(log: _Log) -> Commands:
    advice = log.folder / "advice.csv"
    predicting = ["predict", log.run, log.file, "--out", advice]
    return [log.training(), predicting, _judging("--data", advice, "--candidates", "recommended_action")]


def _converted(log: _Log) -> Commands:
    stored = log.folder / "log.hdf5"
    return [["data", "convert", log.file, stored], log.training(stored), _judging(log.run)]


def _trial(folder: Path, rng: Generator, real: bool, route: Callable[[_Log], Commands], units: str) -> Trial:
    def mean(x: np.ndarray, action: np.ndarray) -> np.ndarray:
        return _BASE + 3 * real * np.sign(x[:, 0]) * (action - 0.5)

    unit = np.repeat(np.arange(_PEOPLE), 20) if units == "people" else np.arange(_ROWS)
    x = rng.normal(size=(unit[-1] + 1, len(_FEATURES))).round(5)[unit]
    action = rng.integers(2, size=len(unit))
    # Each person has a best action of their own, which says nothing of anyone else's.
    taste = (units == "people") * rng.choice([-1.5, 1.5], unit[-1] + 1)[unit] * (action - 0.5)
    reward = mean(x, action) + taste + rng.normal(0, 3, len(unit))
    table = pd.DataFrame(x, columns=_FEATURES).assign(action=action, reward=reward, net=reward - 0.5, propensity=0.5)
    rows = np.append(np.arange(len(unit)), rng.choice(_ROWS, _ROWS // 5 * (units == "copies"), replace=False))
    log = _Log(folder, table.iloc[rows].assign(**{"kunde": unit} if units == "people" else {}))
    log.table.to_csv(log.file, index=False)
    fresh = rng.normal(size=(_ROWS_FOR_TRUTH, len(_FEATURES)))

    def oracle_says_better(answer: Answer) -> bool:
        if route is _warm_start:
            return False  # the first run has learned most of what the second holds out
        fingerprint = TrainingFingerprint.read(RunFolder(log.run / "seed-0"))
        assert fingerprint is not None
        unseen = ~np.isin(unit, np.delete(unit[rows], fingerprint.held_out))
        own = load_policy(log.run)(x)
        gain = mean(x, own) + 2 * (own == action) * (reward - mean(x, action)) - reward
        return any_is_positive([gain[unseen]], np.unique(unit[unseen], return_inverse=True)[1])

    def true_gain(answer: Answer) -> float:
        return float(mean(fresh, load_policy(log.run)(fresh)).mean()) - _BASE

    return Trial(route(log), oracle_says_better, true_gain)


def _world(summary: str, route: Callable[[_Log], Commands], units: str = "rows") -> World:
    return World(summary, functools.partial(_trial, route=route, units=units), logs=50)


WORLDS = {
    "other-reward": _world("a run with --holdout, judged on its own file under another reward column", _other_reward),
    "rounded-copy": _world("the same run, judged on a copy with fewer digits and new ids", _rounded),
    "warm-start": _world("a second run from the first one's weights, with another reward and split", _warm_start),
    "rule-file": _world("the run, loaded by a rule's Python file", _rule_file),
    "predicted-column": _world("the run's advice from predict, as a column of candidates", _predicted),
    "copies": _world("a fifth of the episodes are there twice", _plainly, "copies"),
    "people": _world(
        "150 people of 20 episodes, with fixed features and private tastes, converted", _converted, "people"
    ),
}

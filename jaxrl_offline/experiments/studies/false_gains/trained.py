"""Worlds in which the candidates are trained on the log: a 50/50 test with 15 features, at most one of any use."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from jaxrl_offline import training
from jaxrl_offline.experiments.studies.false_gains.world import Answer, Trial, World, any_is_positive, holds, winner
from jaxrl_offline.io.sources import load_dataset
from jaxrl_offline.policy.loading import load_policy

_ROWS = 5000
_FEATURES = 15
_BASE = 0.3
_ROWS_FOR_TRUTH = 200_000
_SMALL = "--steps", 1000, "--hidden", 32, 32


def _trial(folder: Path, rng: Generator, real: bool, command: str, flags: Sequence[Any]) -> Trial:
    def mean(x: np.ndarray, action: np.ndarray) -> np.ndarray:
        return _BASE + 0.16 * real * np.sign(x[:, 0]) * (action - 0.5)

    x = rng.normal(size=(_ROWS, _FEATURES))
    action = rng.integers(2, size=_ROWS)
    reward = 1.0 * (rng.random(_ROWS) < mean(x, action))
    table = {"episode": np.arange(_ROWS), "action": action, "reward": reward, "terminal": 1, "propensity": 0.5}
    log = folder / "log.parquet"
    pd.DataFrame(table | {f"obs_{i}": column for i, column in enumerate(x.T)}).to_parquet(log)
    fresh = rng.normal(size=(_ROWS_FOR_TRUTH, _FEATURES))

    def value(path: str) -> float:
        return float(mean(fresh, load_policy(path)(fresh)).mean())

    def oracle_says_better(answer: Answer) -> bool:
        if "--holdout" not in flags:
            return False  # it knows that a policy's own training rows cannot judge it
        policies, held_out = training.candidates([folder / "runs"], load_dataset(log))
        x, action, reward, *_ = held_out.steps.as_transitions()
        choices = [policy(x) for policy in policies.values()]
        corrections = 2 * (reward - mean(x, action))
        return any_is_positive([mean(x, own) + (own == action) * corrections - reward for own in choices])

    def held(answer: Answer) -> dict[str, bool]:
        run = min(answer["ranking"], key=lambda run: run["path"])
        return {"wdr": holds(run, value(run["path"])), "logging": holds(answer["behavior"], _BASE)}

    return Trial(
        commands=[
            [command, "ensemble", "--data", log, "--out", folder / "runs", *_SMALL, *flags],
            ["ope", "policy", folder / "runs", *_SMALL],
        ],
        oracle_says_better=oracle_says_better,
        true_gain=lambda answer: value(winner(answer)) - _BASE,
        held=held,
    )


def _world(summary: str, command: str, *flags: Any) -> World:
    return World(summary, functools.partial(_trial, command=command, flags=flags), logs=50)


_GRID = "--grid", "critic_lr=0.0001,0.0003,0.001,0.003", "--seeds", 0, 1

WORLDS = {
    "training-log": _world("ensemble, judged on the log that it was trained on", "train"),
    "held-out": _world("the same with --holdout 0.3, as in the README", "train", "--holdout", 0.3),
    "tuned-sweep": _world("the best of a sweep's eight runs", "sweep", "--holdout", 0.3, *_GRID),
}

"""Gradient-boosted trees on what a linear model leaves, as many as cross-validation finds useful: perhaps none."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl_offline._util import machine
from jaxrl_offline.errors import InputError, first_line

MAX_ROUNDS = 150
_PATIENCE = 5
# In units of the linear model's held-out loss on one row. Useless trees gain less by sampling variability alone.
_MIN_IMPROVEMENT = 3.0
# On fewer, threads mostly wait for each other, and for long if the machine is busy.
_ROWS_FOR_THREADS = 50_000
# LightGBM logs to the standard output, where our JSON goes.
_QUIET = {"verbosity": -1}


class Sample(NamedTuple):
    features: np.ndarray
    outcome: np.ndarray
    start: np.ndarray
    """The linear model's scores."""


def boost(
    folds: Sequence[tuple[Sample, Sample]], categorical: Sequence[int], classes: int | None, max_rounds: int, seed: int
) -> tuple[list[Any], int]:
    """A booster for each pair of training and held-out rows, and how many of its rounds to use.

    All folds stop at the round with the least total held-out loss. `classes` is None for a regression.
    """
    lightgbm = _lightgbm()
    rows = len(folds[0][0].outcome)
    settings = _settings(rows, classes, seed)
    boosters = []
    for training, held_out in folds:
        own = lightgbm.Dataset(
            training.features,
            training.outcome,
            init_score=training.start,
            categorical_feature=list(categorical),
            params=dict(_QUIET),
        )
        booster = lightgbm.Booster(settings, own)
        booster.add_valid(own.create_valid(held_out.features, held_out.outcome, init_score=held_out.start), "held out")
        boosters.append(booster)

    sizes = np.array([len(held_out.outcome) for _, held_out in folds])

    def loss() -> float:
        return sizes @ [booster.eval_valid()[0][2] for booster in boosters]

    losses = [loss()]
    while len(losses) <= min(max_rounds, int(np.argmin(losses)) + _PATIENCE):
        for booster in boosters:
            booster.update()
        losses.append(loss())
    useful = losses[0] - min(losses) > _MIN_IMPROVEMENT * losses[0] / sizes.sum()
    return [booster.free_dataset() for booster in boosters], int(np.argmin(losses)) if useful else 0


def _settings(rows: int, classes: int | None, seed: int) -> dict[str, Any]:
    if classes is None:
        task: dict[str, Any] = {"objective": "l2", "lambda_l2": 5.0}
    elif classes == 2:
        task = {"objective": "binary", "lambda_l2": 1.0}
    else:
        task = {"objective": "multiclass", "num_class": classes, "lambda_l2": 1.0}
    return task | {
        "learning_rate": 0.3,
        "num_leaves": int(np.clip(np.sqrt(rows) / 12, 4, 31)),
        "min_data_in_leaf": 30,
        "max_cat_to_onehot": 8,
        "num_threads": 1 if rows < _ROWS_FOR_THREADS else machine.cores(),
        "deterministic": True,
        "force_col_wise": True,
        "seed": seed % 2**31,
        **_QUIET,
    }


def _lightgbm() -> Any:
    """Imported late, since a log that brings its own models should not wait for it."""
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            f"LightGBM does not load ({first_line(error)}). Install OpenMP (libgomp1, or libomp on macOS), "
            "or pass --models linear"
        ) from None
    return lightgbm

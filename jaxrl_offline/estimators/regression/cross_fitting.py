"""Propensity and reward models for any context, chosen by cross-validation and cross-fitted.

`model` is "auto" for a linear model with as many boosted trees on top as help on held-out rows, "linear" for none,
or an object with scikit-learn's `fit` and `predict` or `predict_proba`. That is copied for each fold, and is given
the context's numbers, then its categories one-hot and, for a reward, the action.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators.regression import additive, trees
from jaxrl_offline.estimators.regression.design import Design

_MAX_TRAINING_ROWS = 200_000
_MAX_TRAINING_CELLS = 2_000_000  # rows times classes
_MAX_TREE_VISITS = 600_000_000  # rows times actions times trees

# From the indices of rows, and an action for each or None, to predictions.
_Predictor = Callable[[np.ndarray, Any], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Fitted:
    kind: str
    """The model that was chosen, in words."""
    predict: Callable[..., np.ndarray]
    """Predicts every row with the model that never saw its fold. A reward model takes an action for each row."""


def probabilities(
    context: Any, label: np.ndarray, classes: int, fold: np.ndarray, model: Any = "auto", seed: int = 0
) -> Fitted:
    """Predicts each row's chance of each class, (rows, classes)."""
    design = Design(Context.of(context, len(label)), with_ranks=model == "auto")
    splits = list(_splits(fold, min(_MAX_TRAINING_ROWS, max(_MAX_TRAINING_CELLS // classes, 20_000)), seed))
    if not _is_built_in(model, "predict_proba"):
        return _cross_fitted(type(model).__name__, splits, _own_classifiers(model, design, label, classes, splits))

    def linear(training: np.ndarray) -> _Predictor:
        fitted = additive.classification(design.blocks(training), label[training], classes)

        def scores(rows: np.ndarray, _: Any) -> np.ndarray:
            blocks = design.blocks(rows)
            each = np.column_stack([own.predict(blocks) for own in fitted])
            return each[:, 1] - each[:, 0] if classes == 2 else each

        return scores

    def chances(scores: np.ndarray) -> np.ndarray:
        return special.expit(np.column_stack([-scores, scores])) if classes == 2 else special.softmax(scores, axis=1)

    predictors = [linear(split.training) for split in splits]
    rounds = 0
    if model == "auto" and classes > 1:
        predictors, rounds = _with_trees(predictors, design, label, None, classes, splits, seed)
    return _cross_fitted(_kind("logistic regression", rounds), splits, predictors, chances)


def regression(
    context: Any,
    outcome: np.ndarray,
    fold: np.ndarray,
    action: np.ndarray | None = None,
    actions: int | None = None,
    model: Any = "auto",
    seed: int = 0,
    learned: np.ndarray | None = None,
) -> Fitted:
    """Predicts the outcome, (rows,), given the `action` if there is one: one of `actions`, or else continuous.

    It learns only from the rows that the mask `learned` picks.
    """
    design = Design(
        Context.of(context, len(outcome)), action, actions, with_ranks=model == "auto", with_products=model == "auto"
    )
    predicted = splits = list(_splits(fold, _MAX_TRAINING_ROWS, seed))
    if learned is not None:
        splits = [_Split(*(x[learned[x]] if learned[x].any() else x for x in split)) for split in predicted]
    if not _is_built_in(model, "predict"):
        return _cross_fitted(type(model).__name__, predicted, _own_regressors(model, design, outcome, splits))

    centre = outcome.mean()
    scale = outcome.std() or 1
    standard = (outcome - centre) / scale

    def linear(training: np.ndarray) -> _Predictor:
        fitted = additive.regression(design.blocks(training, design.logged(training)), standard[training])
        return lambda rows, action: fitted.predict(design.blocks(rows, action))

    def outcomes(scores: np.ndarray) -> np.ndarray:
        return np.clip(centre + scale * scores, outcome.min(), outcome.max())

    predictors = [linear(split.training) for split in splits]
    rounds = 0
    if model == "auto":
        predictors, rounds = _with_trees(predictors, design, standard, actions, None, splits, seed)
    return _cross_fitted(_kind("ridge regression", rounds), predicted, predictors, outcomes)


def _is_built_in(model: Any, method: str) -> bool:
    if isinstance(model, str) and model in ("auto", "linear"):
        return True
    if not (hasattr(model, "fit") and hasattr(model, method)):
        raise InputError(f"A model is 'auto', 'linear' or an object with fit and {method}, not {model!r}")
    return False


def _kind(linear: str, rounds: int) -> str:
    return f"{linear} with {rounds} round{'s' * (rounds > 1)} of boosted trees" if rounds else linear


class _Split(NamedTuple):
    training: np.ndarray
    held_out: np.ndarray


def _splits(fold: np.ndarray, max_rows: int, seed: int) -> Iterator[_Split]:
    rng = np.random.default_rng(seed)
    present = np.unique(fold)
    for held_out in present:
        # A single row or cluster has no other to learn from, and gets no finite interval anyway.
        training = np.flatnonzero((fold != held_out) | (len(present) == 1))
        if len(training) > max_rows:
            training = np.sort(rng.choice(training, max_rows, replace=False))
        yield _Split(training, np.flatnonzero(fold == held_out))


def _cross_fitted(
    kind: str, splits: list[_Split], predictors: list[_Predictor], link: Callable = lambda scores: scores
) -> Fitted:
    order = np.argsort(np.concatenate([split.held_out for split in splits]))

    def predict(action: np.ndarray | None = None) -> np.ndarray:
        parts = [
            predictor(rows, None if action is None else action[rows])
            for (_, rows), predictor in zip(splits, predictors, strict=True)
        ]
        return link(np.concatenate(parts)[order])

    return Fitted(kind, predict)


def _with_trees(
    linear: list[_Predictor],
    design: Design,
    outcome: np.ndarray,
    actions: int | None,
    classes: int | None,
    splits: list[_Split],
    seed: int,
) -> tuple[list[_Predictor], int]:
    max_rounds = min(trees.MAX_ROUNDS, _MAX_TREE_VISITS // (len(outcome) * (actions or classes or 1)))
    if not design.context.columns or not max_rounds:
        return linear, 0

    def sample(predictor: _Predictor, rows: np.ndarray) -> trees.Sample:
        action = design.logged(rows)
        return trees.Sample(design.for_trees(rows, action), outcome[rows], predictor(rows, action))

    folds = [
        (sample(predictor, training), sample(predictor, held_out[:: -(-len(held_out) // len(training))]))
        for predictor, (training, held_out) in zip(linear, splits, strict=True)
    ]
    categorical = range(design.standard.shape[1], folds[0][0].features.shape[1])
    boosters, rounds = trees.boost(folds, categorical, classes, max_rounds, seed)

    def boosted(predictor: _Predictor, booster: Any, rows: np.ndarray, action: Any) -> np.ndarray:
        correction = booster.predict(design.for_trees(rows, action), num_iteration=rounds, raw_score=True)
        return predictor(rows, action) + correction

    return [
        functools.partial(boosted, *pair) for pair in zip(linear, boosters, strict=True)
    ] if rounds else linear, rounds


def _copies(model: Any, design: Design, outcome: np.ndarray, splits: list[_Split]) -> Iterator[Any]:
    for training, _ in splits:
        own = copy.deepcopy(model)
        own.fit(design.one_hot(training, design.logged(training)), outcome[training])
        yield own


def _own_classifiers(
    model: Any, design: Design, label: np.ndarray, classes: int, splits: list[_Split]
) -> list[_Predictor]:
    def chances(own: Any, training: np.ndarray, rows: np.ndarray, _: Any) -> np.ndarray:
        found = np.zeros((len(rows), classes))
        found[:, np.unique(label[training])] = own.predict_proba(design.one_hot(rows, None))
        return found

    copies = _copies(model, design, label, splits)
    return [functools.partial(chances, own, split.training) for own, split in zip(copies, splits, strict=True)]


def _own_regressors(model: Any, design: Design, outcome: np.ndarray, splits: list[_Split]) -> list[_Predictor]:
    def mean(own: Any, rows: np.ndarray, action: Any) -> np.ndarray:
        features = design.one_hot(rows, action)
        # A classifier's likeliest class is not its mean.
        return own.predict_proba(features) @ own.classes_ if hasattr(own, "predict_proba") else own.predict(features)

    return [functools.partial(mean, own) for own in _copies(model, design, outcome, splits)]

"""Linear and logistic models on the host, for categories with any number of levels.

A model is a sum of blocks, such as the slopes of all numbers or the offsets of one category's levels. Each block in
turn is fitted to what the others leave, by ridge regression with the penalty that makes that likeliest. So a block
that does not help vanishes, and the cost follows the rows, not the rows times the levels.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

_SWEEPS = 6
_MAX_STEP = 2.0
_MAX_SCORE = 15.0
# The coefficients' variance beforehand, as a multiple of the noise in a typical one.
_PRIORS = np.append(0, np.geomspace(1e-2, 1e6, 17))[:, None]


class Block:
    """Coefficients of the same features, (rows, width), separately for each group of rows."""

    def __init__(self, features: np.ndarray, group: np.ndarray, groups: int) -> None:
        self.features = features
        self.group = group
        self.shape = groups, features.shape[1]

    @functools.cached_property
    def _parts(self) -> list[tuple[Any, Any, np.ndarray]]:
        present = np.flatnonzero(np.bincount(self.group))
        if len(present) == 1:
            return [(present[0], slice(None), self.features)]
        members = [np.flatnonzero(self.group == group) for group in present]
        return [(group, rows, self.features[rows]) for group, rows in zip(present, members, strict=True)]

    def predict(self, coefficients: np.ndarray) -> np.ndarray:
        if self.shape[1] == 1:
            return coefficients[self.group, 0] * self.features[:, 0]
        prediction = np.empty(len(self.group))
        for group, rows, x in self._parts:
            prediction[rows] = x @ coefficients[group]
        return prediction

    def cross(self, values: np.ndarray) -> np.ndarray:
        """Computes X'y in each group."""
        if self.shape[1] == 1:
            return np.bincount(self.group, values * self.features[:, 0], self.shape[0])[:, None]
        total = np.zeros(self.shape)
        for group, rows, x in self._parts:
            total[group] = values[rows] @ x
        return total

    def spectrum(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues and eigenvectors of X'WX in each group."""
        if self.shape[1] == 1:
            return self.cross(weight * self.features[:, 0]), np.ones((*self.shape, 1))
        gram = np.zeros((*self.shape, self.shape[1]))
        for group, rows, x in self._parts:
            gram[group] = (x.T * weight[rows]) @ x
        eigenvalues, basis = np.linalg.eigh(gram)
        return eigenvalues.clip(0), basis


class Model:
    """A score for each row: an intercept, and coefficients for each block."""

    def __init__(self, blocks: Sequence[Block], intercept: float) -> None:
        self.intercept = intercept
        self.coefficients = [np.zeros(block.shape) for block in blocks]

    def predict(self, blocks: Sequence[Block]) -> np.ndarray:
        parts = (block.predict(own) for block, own in zip(blocks, self.coefficients, strict=True))
        return self.intercept + sum(parts, np.zeros(len(blocks[0].group)))


def regression(blocks: Sequence[Block], outcome: np.ndarray) -> Model:
    model = Model(blocks, outcome.mean())
    residual = outcome - model.intercept
    spectra = [block.spectrum(np.ones(len(outcome))) for block in blocks]
    for _ in range(_SWEEPS):
        for block, spectrum, own in zip(blocks, spectra, model.coefficients, strict=True):
            step = _ridge_step(spectrum, block.cross(residual), own, noise=residual.var() + 1e-12)
            own += step
            residual -= block.predict(step)
            model.intercept += residual.mean()
            residual -= residual.mean()
    return model


def classification(blocks: Sequence[Block], label: np.ndarray, classes: int) -> list[Model]:
    """Multinomial logistic regression: a model of each class's score, by Newton steps on one class at a time."""
    models = [Model(blocks, np.log(count + 0.5)) for count in np.bincount(label, minlength=classes)]
    scores = np.array([np.full(len(label), model.intercept) for model in models])
    # Only differences of scores matter, so of two classes one can stay as it is.
    moving = range(classes) if classes > 2 else range(1, classes)
    for _ in range(_SWEEPS):
        scores -= scores.max(axis=0)
        total = np.exp(scores).sum(axis=0)
        for k in moving:
            others = np.maximum(total - np.exp(scores[k]), 1e-12 * total)
            scores[k] = np.log(others) + _logistic_sweep(blocks, models[k], scores[k] - np.log(others), label == k)
            total = others + np.exp(scores[k])
    return models


def _logistic_sweep(blocks: Sequence[Block], model: Model, logit: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    for block, own in zip(blocks, model.coefficients, strict=True):
        chance = special.expit(logit.clip(-_MAX_SCORE, _MAX_SCORE))
        weight = chance * (1 - chance)
        error = outcome - chance
        shift = np.clip(error.sum() / (weight.sum() + 1), -1, 1)
        step = _ridge_step(block.spectrum(weight), block.cross(error - shift * weight), own, noise=1.0)
        # A full Newton step overshoots where a class is rare.
        step /= np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / _MAX_STEP, 1)
        own += step
        model.intercept += shift
        logit = logit + shift + block.predict(step)
    return logit


def _ridge_step(
    spectrum: tuple[np.ndarray, np.ndarray], gradient: np.ndarray, coefficients: np.ndarray, noise: float
) -> np.ndarray:
    """The change to a block's coefficients, under the normal prior with the highest marginal likelihood."""
    eigenvalues, basis = spectrum
    informative = eigenvalues > 1e-9 * eigenvalues.max()
    if not informative.any():
        return np.zeros_like(coefficients)
    projected = np.einsum("gij,gi->gj", basis, gradient) + eigenvalues * np.einsum("gij,gi->gj", basis, coefficients)
    information = eigenvalues[informative]
    inflation = 1 + _PRIORS * information / information.mean()
    deviance = np.log(inflation) + projected[informative] ** 2 / (noise * information * inflation)
    prior = _PRIORS[deviance.sum(axis=1).argmin()] / information.mean()
    shrunk = informative * projected * prior / (1 + prior * eigenvalues)
    return np.einsum("gij,gj->gi", basis, shrunk) - coefficients

"""Linear reward and propensity models, cross-fitted: each row is predicted by a model that never saw its fold.

The fitting functions are pure, so many logs can be fitted under vmap.
"""

import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_offline._util import linalg
from jaxrl_offline.data.scaling import mean_and_scale
from jaxrl_offline.estimators import clusters

__all__ = ["FOLDS", "assign_folds", "cross_fit_probabilities", "cross_fit_rewards", "logistic", "standardized"]

FOLDS = 5
_PENALTIES = np.geomspace(1e-3, 1e7, 21)
_MAX_LOGISTIC_ROWS = 100_000


def standardized(features: np.ndarray) -> np.ndarray:
    mean, scale = mean_and_scale(features)
    return ((features - mean) / scale).astype(np.float32)


def assign_folds(units: int, seed: int = 0, folds: int = FOLDS, cluster: Any = None) -> np.ndarray:
    """Folds of equal size in a random order. Units with the same label in `cluster` share a fold."""
    code = clusters.codes(cluster, units)
    if code is not None:
        return assign_folds(code.max() + 1, seed, folds)[code]
    return np.random.default_rng(seed).permutation(units) % folds


def _with_intercept(features: Any) -> Array:
    return jnp.pad(features, ((0, 0), (1, 0)), constant_values=1)


@functools.partial(jax.jit, static_argnames="actions")
@jax.default_matmul_precision("highest")
def cross_fit_rewards(features: Any, action: Any, reward: Any, actions: int, fold: Any, weight: Any = None) -> Array:
    """Predicted rewards, (rows, actions), from standardised features.

    Three ridge regressions each fit what the last left over: one for all actions, an offset for each action, and
    a slope for each. Generalised cross-validation sets each penalty, so a stage that does not help vanishes.
    Importance weights as `weight` spend the fit on the actions that the target takes.
    """
    chex.assert_equal_shape([action, reward, fold, features[:, :1].sum(axis=1)])
    weight = jnp.ones(len(reward)) if weight is None else 1.0 * weight
    x = _with_intercept(features)
    centre = reward.mean()  # only for float32's sake: the intercept is not penalised
    moments = _second_moments(jnp.column_stack([x, reward - centre]), weight, fold * actions + action, FOLDS * actions)
    moments = moments.reshape(FOLDS, actions, *moments.shape[1:])

    def add_fold(held_out: Array, predictions: Array) -> Array:
        training = jnp.where(fold != held_out, weight, 0)
        # Rescaled so that the weights add up to their effective sample size.
        scale = training.sum() / jnp.maximum(jnp.square(training).sum(), 1e-30)
        kept = jnp.where((jnp.arange(FOLDS) != held_out)[:, None, None, None], moments, 0).sum(axis=0)
        return jnp.where((fold == held_out)[:, None], x @ _staged_ridge(scale * kept).T, predictions)

    predictions = jax.lax.fori_loop(0, FOLDS, add_fold, jnp.zeros((len(x), actions), moments.dtype))
    return jnp.clip(centre + predictions, reward.min(), reward.max())


def _second_moments(rows: Array, weight: Array, segment: Array, segments: int) -> Array:
    """The weighted sum of outer products in each segment, in pieces of bounded memory."""
    width = rows.shape[1]
    piece = max(1, min(len(rows), 250_000 // width**2))

    def in_pieces(x: Array) -> Array:
        return jnp.pad(x, [(0, -len(x) % piece)] + [(0, 0)] * (x.ndim - 1)).reshape(-1, piece, *x.shape[1:])

    def add(total: Array, part: tuple[Array, ...]) -> tuple[Array, None]:
        z, weighted, index = part
        return total.at[index].add(weighted[:, :, None] * z[:, None, :]), None

    weighted = weight[:, None] * rows
    start = jnp.zeros((segments, width, width), weighted.dtype)
    return jax.lax.scan(add, start, tuple(map(in_pieces, (rows, weighted, segment))))[0]


def _staged_ridge(moments: Array) -> Array:
    """Coefficients for each action, from its second moments of (1, features, reward)."""
    actions = len(moments)
    width = moments.shape[1] - 1
    gram = moments[:, :-1, :-1]
    count = moments[:, 0, 0].sum()

    def leftover(coefficients: Array) -> tuple[Array, Array]:
        """X'e for each action, and e'e in all."""
        direction = jnp.column_stack([-coefficients, jnp.ones(actions)])
        products = jnp.einsum("aij,aj->ai", moments, direction)
        return products[:, :-1], jnp.sum(products * direction)

    coefficients = jnp.zeros((actions, width)).at[:, 0].set(moments[:, 0, -1].sum() / jnp.maximum(count, 1e-30))
    cross, squares = leftover(coefficients)
    # Centred, so that the shared intercept goes unpenalised.
    means = gram[:, 0].sum(axis=0) / jnp.maximum(count, 1e-30)
    slopes = _ridge((gram.sum(axis=0) - count * jnp.outer(means, means))[None], cross.sum(axis=0)[None], squares, count)
    coefficients = (coefficients + slopes).at[:, 0].add(-slopes[0] @ means)
    cross, squares = leftover(coefficients)
    coefficients = coefficients.at[:, :1].add(_ridge(gram[:, :1, :1], cross[:, :1], squares, count))
    return coefficients + _ridge(gram, *leftover(coefficients), count)


def _ridge(gram: Array, cross: Array, squares: Array, count: Array) -> Array:
    """Separate ridge regressions that share the penalty with the best GCV score (Golub, Heath and Wahba 1979)."""
    eigenvalues, basis = jax.vmap(linalg.eigh)(gram)
    eigenvalues = jnp.maximum(eigenvalues, 0)
    # Directions below the rounding error of the Gram matrix hold no information.
    informative = eigenvalues > 10 * jnp.finfo(gram.dtype).eps * eigenvalues.max(axis=-1, keepdims=True)
    projected = jnp.where(informative, jnp.einsum("aij,ai->aj", basis, cross), 0)
    shrunk = 1 / (eigenvalues + _PENALTIES[:, None, None])
    errors = jnp.maximum(squares - jnp.sum(projected**2 * shrunk * (2 - eigenvalues * shrunk), axis=(1, 2)), 0)
    # Counting each degree of freedom 1.4 times curbs GCV's overfitting of small samples (Kim and Gu 2004).
    spare = count - 1 - 1.4 * jnp.sum(eigenvalues * shrunk, axis=(1, 2))
    score = jnp.where(spare > 0, errors / spare**2, jnp.inf)
    best = len(score) - 1 - score[::-1].argmin()
    return jnp.einsum("aij,aj->ai", basis, projected * shrunk[best])


@functools.partial(jax.jit, static_argnames=("classes", "iterations"))
@jax.default_matmul_precision("highest")
def logistic(features: Any, label: Any, classes: int, weight: Any, iterations: int = 300) -> Array:
    """Multinomial logistic regression with a unit L2 penalty: (1 + features, classes), the intercepts first.

    Bohning's 1992 bound on the Hessian gives steps that need no line search, and Nesterov's momentum speeds them.
    """
    x = _with_intercept(features)
    one_hot = jax.nn.one_hot(label, classes)
    penalty = jnp.ones(x.shape[1]).at[0].set(1e-2)[:, None]
    inverse_bound = linalg.inverse(0.5 * (weight[:, None] * x).T @ x + jnp.diag(penalty[:, 0]))

    def step(index: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        ahead = pair[0] + index / (index + 3) * (pair[0] - pair[1])
        gradient = x.T @ (weight[:, None] * (jax.nn.softmax(x @ ahead) - one_hot)) + penalty * ahead
        return ahead - inverse_bound @ gradient, pair[0]

    log_counts = jnp.log((1.0 * weight) @ one_hot + 0.5)
    start = jnp.zeros((x.shape[1], classes)).at[0].set(log_counts - log_counts.mean())
    return jax.lax.fori_loop(0, iterations, step, (start, start))[0]


@functools.partial(jax.jit, static_argnames="classes")
@jax.default_matmul_precision("highest")
def cross_fit_probabilities(features: Any, label: Any, classes: int, fold: Any) -> Array:
    """Each row's probability of each class, by logistic regression on at most 100,000 rows of the other folds."""
    chex.assert_equal_shape([label, fold])
    rows = np.sort(np.random.default_rng(0).permutation(len(label))[:_MAX_LOGISTIC_ROWS])

    def add_fold(held_out: Array, probs: Array) -> Array:
        coefficients = logistic(features[rows], label[rows], classes, fold[rows] != held_out)
        return jnp.where((fold == held_out)[:, None], jax.nn.softmax(_with_intercept(features) @ coefficients), probs)

    return jax.lax.fori_loop(0, FOLDS, add_fold, jnp.zeros((len(label), classes)))

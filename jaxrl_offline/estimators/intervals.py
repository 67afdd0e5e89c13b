"""Intervals around a `Statistic`, computed on the host in float64.

They cover the sampling error of the rows or episodes. They do not cover a model's bias, wrong propensities,
confounding, the bias of clipping, or actions that the log never tried. `cluster` labels rows that depend on each other.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jaxrl_offline._util.float64 import float64
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import clusters
from jaxrl_offline.estimators.statistic import Statistic

__all__ = ["Estimate", "bootstrap", "lower_bound", "t_interval"]

# Past this many units, random groups of them are resampled. The groups are independent too, so the spread is the
# same to about 0.4%, well inside the noise of 1,000 resamples, and a resample no longer costs a pass over the data.
_MAX_GROUPS = 32_768
_COUNTS_AT_ONCE = 2_000_000


class Estimate(NamedTuple):
    """A point estimate with the ends of its confidence interval."""

    value: float
    low: float
    high: float

    def times(self, sign: float) -> "Estimate":
        """The estimate of the quantity times 1 or -1."""
        return self if sign > 0 else Estimate(0 - self.value, 0 - self.high, 0 - self.low)


def check_confidence(confidence: float) -> None:
    if not 0 < confidence < 1:
        raise InputError(f"--confidence must lie between 0 and 1, such as 0.95, not {confidence}")


def bootstrap(
    statistic: Statistic, confidence: float = 0.95, resamples: int = 1000, seed: int = 0, cluster: Any = None
) -> Estimate:
    """A percentile interval (Efron 1979). For a paired difference, pass `one - other`."""
    return bootstrap_many([statistic], confidence, resamples, seed, cluster)[0]


def bootstrap_many(
    statistics: Sequence[Statistic], confidence: float = 0.95, resamples: int = 1000, seed: int = 0, cluster: Any = None
) -> list[Estimate]:
    """Intervals for several statistics of the same units, from the same resamples."""
    check_confidence(confidence)
    if resamples < 2 / (1 - confidence) - 1e-6:
        raise InputError(f"--resamples must be at least {round(2 / (1 - confidence))} at confidence {confidence}")
    rng = np.random.default_rng(seed)
    leaves, structure = jax.tree.flatten([statistic.terms for statistic in statistics])
    units = len(leaves[0])
    group = clusters.codes(cluster, units)
    if group is not None:
        units = int(group.max()) + 1
    if units > _MAX_GROUPS:
        merged = rng.integers(_MAX_GROUPS, size=units)
        group = merged if group is None else merged[group]
    sizes, *sums = (_group_sums(np.asarray(leaf), group) for leaf in (np.ones(len(leaves[0])), *leaves))

    def estimates(counts: np.ndarray) -> np.ndarray:
        total = counts @ sizes
        means = [((counts @ x) / total).reshape(-1, *leaf.shape[1:]) for x, leaf in zip(sums, leaves, strict=True)]
        with float64():
            pairs = zip(statistics, jax.tree.unflatten(structure, means), strict=True)
            return np.array([jax.vmap(statistic.combine)(own) for statistic, own in pairs])

    groups = len(sizes)
    draws = []
    at_once = max(1, _COUNTS_AT_ONCE // groups)
    for first in range(0, resamples, at_once):
        count = min(at_once, resamples - first)
        picks = rng.integers(groups, size=(count, groups)) + groups * np.arange(count)[:, None]
        draws.append(estimates(np.bincount(picks.ravel(), minlength=picks.size).reshape(count, -1).astype(float)))
    values = estimates(np.ones((1, groups)))[:, 0]
    if units < 2:
        return [Estimate(float(value), -math.inf, math.inf) for value in values]
    return [_percentiles(value, own, confidence) for value, own in zip(values, np.hstack(draws), strict=True)]


def _group_sums(term: np.ndarray, group: np.ndarray | None) -> np.ndarray:
    return clusters.sums(term.reshape(len(term), -1), group).astype(np.float64, copy=False)


def _percentiles(value: float, draws: np.ndarray, confidence: float) -> Estimate:
    # A resample with no weight left says nothing, so it counts against both ends.
    tail = (1 - confidence) / 2
    undefined = np.isnan(draws)
    low = np.quantile(np.where(undefined, -np.inf, draws), tail, method="lower")
    high = np.quantile(np.where(undefined, np.inf, draws), 1 - tail, method="higher")
    return Estimate(float(value), float(low), float(high))


def t_interval(statistic: Statistic, confidence: float = 0.95, cluster: Any = None) -> Estimate:
    """Student's interval. A self-normalised statistic is linearised by the delta method."""
    check_confidence(confidence)
    value, by_row = linearized(statistic)
    influence = clusters.sums(by_row, clusters.codes(cluster, len(by_row)))
    units = len(influence)
    if units < 2:
        return Estimate(value, -math.inf, math.inf)
    return around(value, math.sqrt(influence @ influence * units / (units - 1)), units - 1, confidence)


def linearized(statistic: Statistic) -> tuple[float, np.ndarray]:
    """The estimate, and each unit's share of its error to first order. The shares add up to 0."""
    terms = jax.tree.map(lambda term: np.asarray(term, np.float64), statistic.terms)
    means = jax.tree.map(lambda term: term.mean(axis=0), terms)
    if statistic.combine is Statistic.combine:  # a plain mean needs no derivative
        return float(means), (terms - means) / len(terms)
    with float64():
        value, slopes = jax.value_and_grad(statistic.combine)(means)
    pairs = zip(jax.tree.leaves(terms), jax.tree.leaves(slopes), strict=True)
    with np.errstate(invalid="ignore"):  # a ratio with no weight left has no slope
        influence: Any = sum(term.reshape(len(term), -1) @ np.asarray(slope).ravel() for term, slope in pairs)
    return float(value), (influence - influence.mean()) / len(influence)


def spanning(estimate: Estimate, other: Estimate) -> Estimate:
    """Returns the first estimate, with its interval widened to contain the other's."""
    return Estimate(estimate.value, min(estimate.low, other.low), max(estimate.high, other.high))


def around(value: float, standard_error: float, degrees_of_freedom: int, confidence: float) -> Estimate:
    half = float(special.stdtrit(degrees_of_freedom, (1 + confidence) / 2) * standard_error)
    return Estimate(value, value - half, value + half)


def lower_bound(terms: ArrayLike, confidence: float = 0.95, seed: int = 0, cluster: Any = None) -> float:
    """A bound below the mean of independent non-negative terms that holds at any sample size.

    This is the clipped empirical Bernstein bound of Thomas, Theocharous and Ghavamzadeh 2015. A twentieth of the
    terms chooses the clip and the rest give the bound. Use it on IPS or PDIS terms of non-negative rewards.
    """
    check_confidence(confidence)
    terms = np.asarray(terms, np.float64)
    if not (terms >= 0).all():
        raise InputError("The lower bound needs non-negative terms: subtract the least possible reward first")
    if cluster is not None:
        totals = clusters.sums(terms, clusters.codes(cluster, len(terms)))
        terms = totals * len(totals) / len(terms)
    tuning, rest = np.split(np.random.default_rng(seed).permutation(terms), [max(2, len(terms) // 20)])
    if len(rest) < 2 or not tuning.any():
        return 0.0
    log_term = math.log(2 / (1 - confidence))

    def bound(sample: np.ndarray, clip: float) -> float:
        clipped = np.minimum(sample, clip)
        n = len(rest)
        return clipped.mean() - math.sqrt(2 * clipped.var(ddof=1) * log_term / n) - 7 * clip * log_term / (3 * (n - 1))

    clip = max(np.quantile(tuning[tuning > 0], np.linspace(0, 1, 21)), key=lambda clip: bound(tuning, clip))
    return max(0.0, float(bound(rest, clip)))

"""Gains of several candidates over the logging policy, with an allowance for having picked the best of them."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import chex
import numpy as np
from scipy import special

from jaxrl_offline.estimators import clusters, intervals
from jaxrl_offline.estimators.intervals import Estimate, check_confidence, linearized
from jaxrl_offline.estimators.statistic import Statistic

__all__ = ["Comparison", "Spread", "compare", "spread_of"]

_DRAWS = 20_000
_MIN_DRAWS_IN_TAIL = 200
_FISSION = 0.5  # like picking on four fifths of the log


class Spread(NamedTuple):
    """Several estimates and their joint sampling error."""

    value: np.ndarray
    """(estimates,)"""
    covariance: np.ndarray
    """(estimates, estimates)"""
    units: int
    """The number of independent units, which is one more than the degrees of freedom."""
    skewness: Any = 0.0
    """The skewness of each estimate's sampling distribution."""

    @property
    def standard_error(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The estimated gains of several candidates, and which of them is best."""

    gains: list[Estimate]
    """Each candidate's estimated gain. The intervals are simultaneous, so they hold for whichever is picked."""
    best: int
    gain: Estimate
    """The best candidate's gain, corrected for the selection bias of picking the best. A loss is left as it is."""
    standard_error: float
    """The standard error of the best candidate's gain."""
    critical_value: float
    """The intervals' half width in standard errors, before skewness widens one side."""


class Influence(NamedTuple):
    """Several estimates, and each independent unit's share of their errors to first order."""

    value: np.ndarray
    """(estimates,)"""
    shares: np.ndarray
    """(estimates, units)"""

    @classmethod
    def of(cls, statistics: Iterable[Statistic], cluster: Any = None) -> "Influence":
        values: list[float] = []
        shares = []
        for statistic in statistics:
            value, by_row = linearized(statistic)
            if not values:
                code = clusters.codes(cluster, len(by_row))
            values.append(value)
            shares.append(clusters.sums(np.nan_to_num(by_row, copy=False), code))
        return cls(np.array(values), np.array(shares))

    def spread(self) -> Spread:
        shares = self.shares
        units = shares.shape[1]
        products = shares @ shares.T
        cubes = np.einsum("ku,ku,ku->k", shares, shares, shares)
        skewness = cubes / np.maximum(np.diag(products) ** 1.5, np.finfo(float).tiny)
        return Spread(self.value, products * units / max(units - 1, 1), units, skewness)


def spread_of(statistics: Iterable[Statistic], cluster: Any = None) -> Spread:
    """Computes the joint sampling error of statistics of the same units, by the delta method."""
    return Influence.of(statistics, cluster).spread()


def critical_value(spread: Spread, confidence: float, seed: int = 0) -> float:
    """The quantile of the largest |t| among the estimates. Those that move together count as fewer."""
    check_confidence(confidence)
    if spread.units < 2:
        return math.inf
    count = len(spread.value)
    tail = -math.expm1(math.log(confidence) / count) / 2  # Sidak 1967: enough under any correlation
    if count > 1 and _DRAWS * (1 - confidence) >= _MIN_DRAWS_IN_TAIL:
        scale = np.where(spread.standard_error > 0, spread.standard_error, 1)
        draws = _normal_draws(spread.covariance / np.outer(scale, scale), seed)
        simulated = special.ndtr(-np.quantile(np.abs(draws).max(axis=1), confidence))
        tail = float(np.clip(simulated, tail, (1 - confidence) / 2))
    return -float(special.stdtrit(spread.units - 1, tail))


def simultaneous(spread: Spread, confidence: float = 0.95, seed: int = 0) -> list[Estimate]:
    """Student's intervals that all hold at once, each widened on the side that its skewness threatens."""
    return _intervals(spread, critical_value(spread, confidence, seed))


def separately(
    statistics: Sequence[Statistic],
    confidence: float,
    chosen_among: Sequence[int],
    resamples: int = 1000,
    seed: int = 0,
    cluster: Any = None,
) -> list[Estimate]:
    """An interval for each statistic that spans the bootstrap's and Student's.

    The first follows a ratio's curvature, and the second allows for few units, for skewness, and for each statistic's
    having been picked among several.
    """
    resampled = intervals.bootstrap_many(statistics, confidence, resamples, seed, cluster)
    found = []
    for statistic, own, count in zip(statistics, resampled, chosen_among, strict=True):
        [student] = simultaneous(spread_of([statistic], cluster), confidence ** (1 / count))
        found.append(intervals.spanning(own, student))
    return found


def _intervals(spread: Spread, critical: float) -> list[Estimate]:
    chex.assert_shape(spread.covariance, 2 * spread.value.shape)
    if math.isinf(critical):
        return [Estimate(float(value), -math.inf, math.inf) for value in spread.value]
    low = spread.value - spread.standard_error * _widened(critical, -spread.skewness)
    high = spread.value + spread.standard_error * _widened(critical, spread.skewness)
    return [Estimate(*map(float, ends)) for ends in zip(spread.value, low, high, strict=True)]


def _widened(critical: float, skewness: Any) -> np.ndarray:
    """Counts the standard errors up to a skewed mean's upper limit (Hall 1992), and never fewer than `critical`."""
    skewness = np.maximum(skewness, 1e-6)
    return 3 / skewness * (1 - np.cbrt(1 - skewness * (critical + skewness / 6)))


def compare(
    spread: Spread,
    confidence: float = 0.95,
    seed: int = 0,
    trusted: Sequence[bool] | None = None,
    last_resort: Sequence[bool] | None = None,
    merit: Sequence[float] | None = None,
) -> Comparison:
    """Picks the best of several gains: the highest among the `trusted` that are shown to be above 0, or else of all.

    So a wild estimate cannot hide a sound one. Those marked as a `last_resort` are picked only if there is no other.
    A `merit` for each candidate, such as a lower bound, takes the place of its gain in the choice.
    """
    critical = critical_value(spread, confidence, seed)
    gains = _intervals(spread, critical)
    finite = [i for i, gain in enumerate(gains) if math.isfinite(gain.value)]
    finite = [i for i in finite if last_resort is None or not last_resort[i]] or finite
    eligible = [i for i in finite if trusted is None or trusted[i]]
    shown = [i for i in eligible if gains[i].low > 0]
    best = max(shown or finite, key=lambda i: gains[i].value if merit is None else merit[i], default=0)
    gain = gains[best]
    beaten = [i for i in (eligible if shown else finite) if gains[i].value <= gain.value]
    if len(beaten) > 1 and gain.value > 0 and math.isfinite(gain.low):
        fair = gain_of_choosing(spread.value[beaten], spread.covariance[np.ix_(beaten, beaten)], seed)
        gain = gain._replace(value=float(np.clip(fair, gain.low, gain.value)))
    return Comparison(gains, best, gain, float(spread.standard_error[best]), critical)


def gain_of_choosing(value: np.ndarray, covariance: np.ndarray, seed: int = 0) -> float:
    """Estimates the winner's gain without selection bias, by data fission (Leiner et al. 2023).

    Adding noise like the estimates' own to one copy of them, and taking it from another, makes the copies independent.
    One then picks and the other measures, as if the log had been split, and this is the mean over all such splits.
    """
    noise = _normal_draws(covariance, seed)
    noise = np.concatenate([noise, -noise])  # so that a clear winner keeps its estimate exactly
    picked = np.argmax(value + _FISSION * noise, axis=1)
    return float(np.mean(value[picked] - noise[np.arange(len(noise)), picked] / _FISSION))


def _normal_draws(covariance: np.ndarray, seed: int) -> np.ndarray:
    variances, axes = np.linalg.eigh(np.nan_to_num(covariance))
    return np.random.default_rng(seed).standard_normal((_DRAWS, len(axes))) @ (axes * np.sqrt(variances.clip(0))).T

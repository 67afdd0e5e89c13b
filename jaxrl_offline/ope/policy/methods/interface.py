"""What every method of ranking is given, and what it gives back."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrl_offline.data import Dataset
from jaxrl_offline.dynamics import Model
from jaxrl_offline.estimators import fqe, gains, intervals
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.estimators.duality import Variant
from jaxrl_offline.estimators.gains import Influence, Spread
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.sensitivity import Sensitivity
from jaxrl_offline.ope.balance import Balance


@dataclasses.dataclass(frozen=True)
class Inputs:
    data: Dataset
    """No episode is longer than the horizon."""
    targets: fqe.Targets
    """The candidates', then the logging policy's."""
    log_prob: np.ndarray | None
    """Each candidate's, of the logged actions."""
    remembers: list[bool]
    """Whether each candidate keeps a memory."""
    config: fqe.Config
    horizon: int | None
    cluster: np.ndarray | None
    """Each episode's, counted from 0."""
    fits: int
    confidence: float
    seed: int
    policies: dict[str, Any]
    """The candidates themselves, by name."""
    smoothing: float
    variant: Variant
    fit_model: Callable[[], Model]
    progress: bool


@dataclasses.dataclass(frozen=True)
class Estimates:
    """Policies are numbered as in the question, so -1 is the logging policy."""

    estimator: str
    value: np.ndarray
    spread: Callable[[np.ndarray], Spread]
    """Of the sums of the values that the rows of a matrix weigh, such as differences."""
    diagnostics: list[Diagnostics]
    notes: list[str]
    resampled: Callable[[int, int | None], Estimate] | None = None
    """A bootstrap interval for one policy's value, less another's if one is given."""
    balance: Callable[[int], Balance] | None = None
    sensitivity: Callable[[int, float], Sensitivity] | None = None
    """Of a candidate's gain, given the critical value of its interval."""
    out_of_support: np.ndarray | None = None
    """Which candidates leave the data so far that any other is preferred."""
    other_estimates: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """The values by other estimators."""

    def interval(self, policy: int, less: int | None, confidence: float, quick: bool = False) -> Estimate:
        """Of one policy's value, less another's if one is given. A `quick` one makes no bootstrap."""
        each = np.eye(len(self.value))
        [student] = gains.simultaneous(self.spread(each[[policy]] - (0 if less is None else each[less])), confidence)
        return intervals.spanning(student, self.resampled(policy, less)) if self.resampled and not quick else student


def weighed(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """weights @ values, in which a policy whose fit diverged spoils only the sums that it is part of."""
    return np.array([row[row != 0] @ values[row != 0] for row in weights])


def covariance_of(draws: np.ndarray) -> np.ndarray:
    """Between the rows of (estimates, draws)."""
    return np.atleast_2d(np.cov(draws))


def widened(spread: Spread, covariance: np.ndarray, freedom: float) -> Spread:
    """With a further, independent error, and the degrees of freedom of Satterthwaite 1946."""
    total = spread.covariance + covariance
    share = np.nan_to_num(np.nansum(np.diag(covariance)) / (np.nansum(np.diag(total)) or 1))
    combined = 1 / (share**2 / min(freedom, spread.units - 1) + (1 - share) ** 2 / (spread.units - 1))
    return spread._replace(covariance=total, units=min(spread.units, round(combined) + 1))


def sampling_spread(influence: Influence, sums: np.ndarray) -> Spread:
    return Influence(weighed(sums, influence.value), weighed(sums, influence.shares)).spread()

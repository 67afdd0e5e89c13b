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
    """The logged episodes, of which none is longer than the horizon."""
    targets: fqe.Targets
    """What each candidate would do at every step, with the logging policy last."""
    log_prob: np.ndarray | None
    """Each candidate's log probabilities of the logged actions, if it has any."""
    remembers: list[bool]
    """Whether each candidate keeps a memory."""
    config: fqe.Config
    horizon: int | None
    cluster: np.ndarray | None
    """Each episode's cluster, counted from 0."""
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
    """One method's results. Policies are numbered as in `Inputs.targets`, so -1 is the logging policy."""

    estimator: str
    value: np.ndarray
    spread: Callable[[np.ndarray], Spread]
    """Takes a matrix whose rows are linear combinations of the values, and gives their joint sampling error."""
    diagnostics: list[Diagnostics]
    notes: list[str]
    resampled: Callable[[int, int | None], Estimate] | None = None
    """Gives a bootstrap interval for one policy's value, or for its difference from another's."""
    balance: Callable[[int], Balance] | None = None
    sensitivity: Callable[[int, int, float], Sensitivity] | None = None
    """Gives the sensitivity to confounding of one policy's gain over another, from its interval's critical value."""
    out_of_support: np.ndarray | None = None
    """Marks the candidates that are so far out of support that any other is preferred."""
    other_estimates: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """The policies' values by each of the other estimators that were run."""
    pessimistic: np.ndarray | None = None
    """Each candidate's value less what rests on a recovery that the log does not show. If given, it picks the best."""

    def because(self, chooser: str, reason: str) -> "Estimates":
        return dataclasses.replace(self, notes=[f"{chooser} chose {self.estimator}, because {reason}.", *self.notes])

    def interval(self, policy: int, less: int | None, confidence: float, quick: bool = False) -> Estimate:
        """Gives the interval of a policy's value, minus that of `less` if given. A `quick` one skips the bootstrap."""
        each = np.eye(len(self.value))
        [student] = gains.simultaneous(self.spread(each[[policy]] - (0 if less is None else each[less])), confidence)
        return intervals.spanning(student, self.resampled(policy, less)) if self.resampled and not quick else student


def weighed(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Computes weights @ values so that a policy whose fit diverged spoils only the sums that it is part of."""
    return np.array([row[row != 0] @ values[row != 0] for row in weights])


def covariance_of(draws: np.ndarray) -> np.ndarray:
    """Computes the covariance between the rows of an array of (estimates, draws)."""
    return np.atleast_2d(np.cov(draws))


def widened(spread: Spread, covariance: np.ndarray, freedom: float) -> Spread:
    """Adds an independent error to a spread, and combines their degrees of freedom (Satterthwaite 1946)."""
    total = spread.covariance + covariance
    share = np.nan_to_num(np.nansum(np.diag(covariance)) / (np.nansum(np.diag(total)) or 1))
    combined = 1 / (share**2 / min(freedom, spread.units - 1) + (1 - share) ** 2 / (spread.units - 1))
    # The added error is symmetric, so it dilutes the skewness.
    skewness = spread.skewness * (np.diag(spread.covariance) / np.maximum(np.diag(total), np.finfo(float).tiny)) ** 1.5
    return Spread(spread.value, total, min(spread.units, round(combined) + 1), skewness)


def sampling_spread(influence: Influence, sums: np.ndarray) -> Spread:
    return Influence(weighed(sums, influence.value), weighed(sums, influence.shares)).spread()

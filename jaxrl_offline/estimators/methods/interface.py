"""What every method of ranking is given, and what it gives back."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxrl_offline.data import Dataset
from jaxrl_offline.estimators import fqe
from jaxrl_offline.estimators.balance import Balance
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.estimators.gains import Spread
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.sensitivity import Sensitivity


@dataclasses.dataclass(frozen=True)
class Question:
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


@dataclasses.dataclass(frozen=True)
class Findings:
    """Policies are numbered as in the question, so -1 is the logging policy."""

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


def weighed(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """weights @ values, in which a policy whose fit diverged spoils only the sums that it is part of."""
    return np.array([row[row != 0] @ values[row != 0] for row in weights])


def covariance_of(draws: np.ndarray) -> np.ndarray:
    """Between the rows of (estimates, draws)."""
    return np.atleast_2d(np.cov(draws))

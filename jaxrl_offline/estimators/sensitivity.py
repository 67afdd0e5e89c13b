"""How strong a confounder that the log lacks would have to be to erase a gain.

In the marginal sensitivity model (Tan 2006), such a confounder multiplies the odds of the logged action by up to
`strength`, either way. It then scales the part of each weight that comes from those odds by a factor between
1 / strength and strength, and these factors average 1 (Dorn and Guo 2023).
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import chex
import numpy as np

from jaxrl_offline.estimators import clusters

__all__ = ["Sensitivity", "analyze"]

MAX_STRENGTH = 100.0
_BISECTIONS = 16


@dataclasses.dataclass(frozen=True)
class Sensitivity:
    """Strengths are odds ratios, where 1 is no confounder. They are infinite if `MAX_STRENGTH` is not enough."""

    erases_gain: float
    """The strength at which the estimate could be 0."""
    erases_verdict: float
    """The strength at which its interval could reach 0."""


def worst_case(movable: np.ndarray, residual: np.ndarray) -> Callable[[float], np.ndarray]:
    """Returns the change in each row's doubly robust term under the worst confounder of a given strength.

    `movable` is w (1 - propensity), or all of w for a density, and `residual` is the reward less the model's. The worst
    confounder weighs up the residuals below a quantile, and weighs down the rest.
    """
    chex.assert_equal_shape([movable, residual])
    order = np.argsort(residual)
    mass = np.cumsum(movable[order])

    def change(strength: float) -> np.ndarray:
        excess = residual - residual[order[np.searchsorted(mass, mass[-1] / (1 + strength))]]
        return movable * excess * np.where(excess < 0, strength - 1, 1 / strength - 1)

    return change


def analyze(
    gain: np.ndarray, movable: np.ndarray, residual: np.ndarray, critical_value: float, cluster: Any = None
) -> Sensitivity:
    """Finds the confounding that erases the mean of `gain`, or lets `critical_value` standard errors reach 0."""
    sign = 1 if gain.mean() >= 0 else -1
    change = worst_case(movable, sign * residual)
    code = clusters.codes(cluster, len(gain))

    def low_end(strength: float, errors: float) -> float:
        terms = sign * gain + change(strength)
        standard_error = np.linalg.norm(clusters.sums(terms - terms.mean(), code)) / len(terms)
        return float(terms.mean()) - errors * float(standard_error)

    return Sensitivity(
        erases_gain=_first_zero(lambda strength: low_end(strength, 0)),
        erases_verdict=_first_zero(lambda strength: low_end(strength, critical_value)),
    )


def _first_zero(falling: Callable[[float], float]) -> float:
    low = 1.0
    high = MAX_STRENGTH
    if falling(high) > 0:
        return math.inf
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if falling(middle) > 0 else (low, middle)
    return low

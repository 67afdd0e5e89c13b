"""The estimators that rank policies. Each takes the `Fits` of a `Question` and gives its `Findings`."""

from collections.abc import Callable
from typing import Literal

from jaxrl_offline.estimators.methods import automatic, fitted_q, model_based, stationary, weighted_dr
from jaxrl_offline.estimators.methods.fits import Fits
from jaxrl_offline.estimators.methods.interface import Findings

__all__: list[str] = []

Method = Literal["auto", "fqe", "wdr", "dice", "drl", "model"]

METHODS: dict[str, Callable[[Fits], Findings]] = {
    "auto": automatic.estimate,
    "fqe": fitted_q.estimate,
    "wdr": weighted_dr.estimate,
    "dice": stationary.dice,
    "drl": stationary.drl,
    "model": model_based.estimate,
}

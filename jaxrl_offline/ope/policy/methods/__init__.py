"""The estimators that rank policies. Each takes the `Fits` of some `Inputs` and returns `Estimates`."""

from collections.abc import Callable
from typing import Literal

from jaxrl_offline.ope.policy.methods import automatic, direct, fitted_q, model_based, stationary, weighted_dr
from jaxrl_offline.ope.policy.methods.fits import Fits
from jaxrl_offline.ope.policy.methods.interface import Estimates

Method = Literal["auto", "fqe", "wdr", "dice", "drl", "model", "direct"]

METHODS: dict[str, Callable[[Fits], Estimates]] = {
    "auto": automatic.estimate,
    "fqe": fitted_q.estimate,
    "wdr": weighted_dr.estimate,
    "dice": stationary.dice,
    "drl": stationary.drl,
    "model": model_based.estimate,
    "direct": direct.estimate,
}

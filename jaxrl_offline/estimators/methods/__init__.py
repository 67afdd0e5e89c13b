"""The estimators that rank policies. Each takes a `Question` and gives its `Findings`."""

from collections.abc import Callable

from jaxrl_offline.estimators.methods import fitted_q, weighted_dr
from jaxrl_offline.estimators.methods.interface import Findings, Question

__all__: list[str] = []

METHODS: dict[str, Callable[[Question], Findings]] = {"fqe": fitted_q.estimate, "wdr": weighted_dr.estimate}

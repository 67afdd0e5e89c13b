"""Off-policy evaluation: what a policy is worth, from logs alone, and how far to trust that."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl_offline.data.context import Context
    from jaxrl_offline.estimators import (
        balance,
        bandit,
        clusters,
        diagnostics,
        duality,
        fitting,
        fqe,
        gains,
        intervals,
        missing_data,
        models,
        propensities,
        ratios,
        sensitivity,
        sequential,
    )
    from jaxrl_offline.estimators.bandit_analysis import BanditAnalysis, analyze_bandit
    from jaxrl_offline.estimators.intervals import Estimate
    from jaxrl_offline.estimators.selection import Ranking, rank_policies
    from jaxrl_offline.estimators.statistic import Statistic
    from jaxrl_offline.estimators.verdict import Verdict

__all__ = [
    "BanditAnalysis",
    "Context",
    "Estimate",
    "Ranking",
    "Statistic",
    "Verdict",
    "analyze_bandit",
    "balance",
    "bandit",
    "clusters",
    "diagnostics",
    "duality",
    "fitting",
    "fqe",
    "gains",
    "intervals",
    "missing_data",
    "models",
    "propensities",
    "rank_policies",
    "ratios",
    "sensitivity",
    "sequential",
]

_HOMES = {
    "BanditAnalysis": ".bandit_analysis",
    "Context": "..data.context",
    "Estimate": ".intervals",
    "Ranking": ".selection",
    "Statistic": ".statistic",
    "Verdict": ".verdict",
    "analyze_bandit": ".bandit_analysis",
    "rank_policies": ".selection",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the closed-form estimators wait for neither Flax nor the file formats.
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name], __name__), name)
    if any(module.name == name for module in pkgutil.iter_modules(__path__)):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

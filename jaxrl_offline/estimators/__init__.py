"""Off-policy evaluation: what a policy is worth, from logs alone, and how far to trust that."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxrl_offline.estimators import bandit, diagnostics, intervals, missing_data, models, sequential
from jaxrl_offline.estimators.bandit_analysis import BanditAnalysis, analyze_bandit
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.statistic import Statistic

if TYPE_CHECKING:
    from jaxrl_offline.estimators import fqe
    from jaxrl_offline.estimators.selection import Ranking, rank_policies

__all__ = [
    "BanditAnalysis",
    "Estimate",
    "Ranking",
    "Statistic",
    "analyze_bandit",
    "bandit",
    "diagnostics",
    "fqe",
    "intervals",
    "missing_data",
    "models",
    "rank_policies",
    "sequential",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the closed-form estimators do not wait for Flax.
    if name == "fqe":
        return importlib.import_module(f"{__name__}.fqe")
    if name in ("Ranking", "rank_policies"):
        return getattr(importlib.import_module(f"{__name__}.selection"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

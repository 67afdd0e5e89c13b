from . import bandit, diagnostics, duality, fqe, gains, intervals, missing_data, sensitivity, sequential
from ._analyses import analyze_bandit, rank_policies
from .statistic import Statistic

__all__ = [
    "Statistic",
    "analyze_bandit",
    "bandit",
    "diagnostics",
    "duality",
    "fqe",
    "gains",
    "intervals",
    "missing_data",
    "rank_policies",
    "sensitivity",
    "sequential",
]

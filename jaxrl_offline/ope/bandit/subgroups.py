"""A policy's gain in each subgroup of a log, corrected for multiple comparisons."""

import dataclasses
from typing import Any

import numpy as np

from jaxrl_offline.data import sample_weights
from jaxrl_offline.data.columns.context import level_codes
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import bandit, clusters, diagnostics, gains
from jaxrl_offline.estimators.statistic import Statistic
from jaxrl_offline.ope import verdict
from jaxrl_offline.ope.verdict import Verdict

_MAX_SUBGROUPS = 500


@dataclasses.dataclass(frozen=True)
class Subgroup:
    name: str
    rows: int
    verdict: Verdict


def rows_by_label(labels: Any, rows: int) -> dict[str, np.ndarray]:
    code = level_codes(labels, "by", rows)
    sizes = np.bincount(code)
    if len(sizes) > _MAX_SUBGROUPS:
        raise InputError(f"--by makes {len(sizes):,} subgroups, past the limit of {_MAX_SUBGROUPS}. Bin the values")
    members = np.split(np.argsort(code, kind="stable"), np.cumsum(sizes)[:-1])
    labels = np.asarray(labels)
    return {str(labels[own[0]]): own for own in members}


def judge(
    members: dict[str, np.ndarray],
    gain: np.ndarray,
    log: bandit.WeightedLog,
    cluster: np.ndarray | None,
    whole: Verdict,
    weight: np.ndarray | None = None,
) -> tuple[Subgroup, ...]:
    """Judges each subgroup, with intervals that are simultaneous over all subgroups and candidates (Sidak 1967)."""
    confidence = whole.confidence ** (1 / (len(members) * whole.candidates))
    found = []
    for name, rows in members.items():
        own_cluster = None if cluster is None else clusters.codes(cluster[rows], len(rows))
        own_weight = None if weight is None else weight[rows]
        terms = sample_weights.reweighted(gain[rows], own_weight)
        comparison = gains.compare(gains.spread_of([Statistic(terms)], own_cluster), confidence)
        checked = diagnostics.of_rows(log.weight[rows], log.reward[rows], 0.0, own_cluster, own_weight)
        causes = whole.causes or checked.warnings
        own = verdict.decide(comparison, whole.candidate, whole.confidence, len(rows), causes)
        found.append(Subgroup(name, len(rows), own))
    return tuple(found)

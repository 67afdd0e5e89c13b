"""A policy's gain in each subgroup of a log, corrected for multiple comparisons."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxrl_offline.data import sample_weights
from jaxrl_offline.estimators import diagnostics, gains
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.statistic import Statistic
from jaxrl_offline.ope import verdict
from jaxrl_offline.ope.bandit.sample import Sample
from jaxrl_offline.ope.verdict import Verdict


@dataclasses.dataclass(frozen=True)
class Subgroup:
    name: str
    rows: int
    verdict: Verdict


@dataclasses.dataclass(frozen=True)
class Group:
    """A mean or an effect in one subgroup."""

    name: str
    rows: int
    estimate: Estimate
    warnings: tuple[str, ...]


def judge(sample: Sample, gain: np.ndarray, weights: Sequence[np.ndarray], whole: Verdict) -> tuple[Subgroup, ...]:
    """Judges each subgroup, with intervals that are simultaneous over all subgroups and candidates (Sidak 1967).

    `gain` is each row's improvement, and `weights` are those of the policies that it compares.
    """
    found = []
    for name, rows in sample.members.items():
        confidence = whole.confidence ** (1 / (len(sample.members) * whole.candidates))
        cluster, row_weight = sample.within(rows)
        terms = sample_weights.reweighted(gain[rows], row_weight)
        comparison = gains.compare(gains.spread_of([Statistic(terms)], cluster), confidence)
        checked = [diagnostics.of_rows(x[rows], sample.inputs.reward[rows], 0.0, cluster, row_weight) for x in weights]
        causes = whole.causes or dict.fromkeys(warning for own in checked for warning in own.warnings)
        about = whole.unit, whole.baseline, whole.measure
        own = verdict.decide(comparison, whole.candidate, whole.confidence, len(rows), causes, *about)
        found.append(Subgroup(name, len(rows), own))
    return tuple(found)

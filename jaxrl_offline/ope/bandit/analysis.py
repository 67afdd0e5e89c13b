"""Everything that one bandit log can say about one policy or the best of several, ending in a verdict."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxrl_offline.data import sample_weights
from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import bandit, clusters, diagnostics, gains, intervals, sensitivity
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.sensitivity import Sensitivity
from jaxrl_offline.estimators.statistic import Statistic
from jaxrl_offline.ope import balance, repeated_ids, verdict
from jaxrl_offline.ope.balance import Balance
from jaxrl_offline.ope.bandit import models, subgroups
from jaxrl_offline.ope.bandit.estimates import check_thresholds, estimate_all
from jaxrl_offline.ope.bandit.inputs import Inputs, checked_inputs
from jaxrl_offline.ope.bandit.models import Modelled
from jaxrl_offline.ope.bandit.subgroups import Subgroup
from jaxrl_offline.ope.verdict import Verdict


@dataclasses.dataclass(frozen=True)
class Candidate:
    name: str
    value: float
    """The candidate's doubly robust value, with no correction for picking the best."""
    gain: Estimate
    """The gain over the logging policy. The intervals of all candidates are simultaneous."""
    diagnostics: Diagnostics


@dataclasses.dataclass(frozen=True)
class BanditAnalysis:
    """All but `candidates` describes the policy that the verdict names. An estimate with no interval has NaN ends."""

    estimates: dict[str, Estimate]
    behavior: Estimate
    """The logging policy's own mean reward."""
    lower_bound: float
    """A bound below the target's value that holds at any sample size. It needs true, discrete propensities."""
    thresholds: dict[str, float]
    diagnostics: Diagnostics
    estimated_propensities: bool
    notes: tuple[str, ...]
    log: Any
    """The `Log` or `ContinuousLog` with its fitted models, for further comparisons."""
    verdict: Verdict
    candidates: tuple[Candidate, ...] = ()
    """All candidates, with the verdict's first and the rest in the order of their gains."""
    balance: Balance | None = None
    sensitivity: Sensitivity | None = None
    subgroups: tuple[Subgroup, ...] = ()
    clusters: int | None = None
    assumptions: tuple[str, ...] = ()
    """The notes that bear on the verdict."""


def analyze_bandit(
    log: bandit.Log | bandit.ContinuousLog,
    context: Any = None,
    *,
    confidence: float = 0.95,
    resamples: int = 1000,
    thresholds: dict[str, float] | None = None,
    reward_min: float | None = None,
    seed: int = 0,
    candidates: Mapping[str, Any] | None = None,
    cluster: Any = None,
    ids: Mapping[str, Any] | None = None,
    by: Any = None,
    propensity_model: Any = "auto",
    reward_model: Any = "auto",
    bandwidth: float | None = None,
    weight: Any = None,
) -> BanditAnalysis:
    """A verdict by DR on the log's target, or on the best of `candidates`, with all eight estimates of its value.

    A `reward_hat` or `propensity` of None is cross-fitted on `context`: an array, or a DataFrame or dict of columns.
    The models are those of `cross_fitting`. A candidate is an action for each row, or a table of probabilities.
    `cluster` and `by` give a label for each row. Without a `cluster`, one of the columns `ids` stands in if its rows
    prove to be dependent. Thresholds that are not given, by the estimator's name, are chosen from the data.
    `reward_min` is the least reward possible. In a sample, `weight` is 1 over each row's chance of being kept.
    """
    intervals.check_confidence(confidence)
    check_thresholds(thresholds or {})
    inputs = checked_inputs(log, candidates, weight)
    rows = len(inputs.reward)
    reward_min = _least_reward(inputs.reward, reward_min)
    context = Context.of(context, rows)
    cluster, cluster_notes = _clusters(cluster, ids or {}, inputs, context)
    estimated = inputs.propensity is None
    if estimated and inputs.weight is not None:
        kept = np.flatnonzero(sample_weights.thinned(inputs.weight))
        by = None if by is None else np.asarray(by)[kept]
        cluster = None if cluster is None else clusters.codes(cluster[kept], len(kept))
        inputs = dataclasses.replace(inputs.take(kept), weight=None)
        context = context.take(kept)
        cluster_notes.append(
            f"To estimate propensities, the {rows:,} weighted rows were subsampled to {len(kept):,} of equal weight."
        )
        rows = len(kept)
    members = {} if by is None else subgroups.rows_by_label(by, rows)
    modelled = models.complete(inputs, context, cluster, propensity_model, reward_model, bandwidth, seed)

    comparison, compared = _compare(modelled, cluster, confidence, seed)
    best = compared[0]
    policy = inputs.candidates[best.name]
    weighted = modelled.weighted(policy)
    balanced = None
    checked = best.diagnostics
    if estimated or context.columns:
        known = context | _choices(policy, inputs.actions) | Context(rows, categories=_subgroup_codes(members, rows))
        row_weight = 1.0 if inputs.weight is None else inputs.weight
        balanced = balance.check(row_weight * weighted.weight, known, cluster, row_weight)
        if balanced.failed:
            checked = checked.with_warnings(_imbalance(balanced, estimated))
    decided = verdict.decide(comparison, best.name, confidence, rows, checked.warnings)

    found = estimate_all(
        weighted, thresholds or {}, estimated, cluster, confidence, len(compared), resamples, seed, inputs.weight
    )
    notes = [*cluster_notes, *modelled.notes, found.note]
    bound = math.nan
    if not estimated and inputs.actions and inputs.weight is None:
        shifted = weighted.weight * (inputs.reward - reward_min)
        bound = reward_min + intervals.lower_bound(shifted, confidence ** (1 / len(compared)), seed, cluster)
        notes.append(f"The lower bound assumes that no reward can be below {reward_min:g}.")
    if len(compared) > 1:
        notes.append(
            "The intervals are widened for having picked the best candidate. The verdict's gain is also corrected for "
            "that selection bias, but the other point estimates are not."
        )

    gain = _gain(weighted)
    return BanditAnalysis(
        estimates=found.by_estimator,
        behavior=found.behavior,
        lower_bound=bound,
        thresholds=found.thresholds,
        diagnostics=checked,
        estimated_propensities=estimated,
        notes=tuple(notes),
        log=modelled.log_of(policy),
        verdict=decided,
        candidates=(dataclasses.replace(best, diagnostics=checked), *compared[1:]),
        balance=balanced,
        sensitivity=_sensitivity(modelled, weighted, comparison.critical_value, cluster) if estimated else None,
        subgroups=subgroups.judge(members, gain, weighted, cluster, decided, inputs.weight) if members else (),
        assumptions=(*cluster_notes, *modelled.notes),
        clusters=None if cluster is None else int(cluster.max()) + 1,
    )


def _least_reward(reward: np.ndarray, given: float | None) -> float:
    least = min(0.0, float(reward.min())) if given is None else given
    if not reward.min() >= least:
        raise InputError(f"--reward-min is {least}, but the log has a reward of {reward.min():g}")
    return least


def _clusters(
    given: Any, ids: Mapping[str, Any], inputs: Inputs, context: Context
) -> tuple[np.ndarray | None, list[str]]:
    rows = len(inputs.reward)
    if (code := clusters.codes(given, rows)) is not None:
        return code, [
            f"Folds, intervals and the lower bound treat the rows as {code.max() + 1:,} independent clusters."
        ]
    repeated = repeated_ids.find_repeated_id(ids, inputs.reward, inputs.action, {*context.numbers, *context.categories})
    if repeated is None:
        return None, ["The rows are taken to be independent."]
    return clusters.codes(ids[repeated.name], rows) if repeated.dependent else None, [repeated.hint("rows")]


def _gain(log: bandit.WeightedLog) -> np.ndarray:
    """Computes each row's doubly robust term minus its reward."""
    return log.target_hat + log.weight * (log.reward - log.logged_hat) - log.reward


def _compare(
    modelled: Modelled, cluster: np.ndarray | None, confidence: float, seed: int
) -> tuple[gains.Comparison, list[Candidate]]:
    policies = modelled.inputs.candidates
    weight = modelled.inputs.weight
    checked = []

    def statistics() -> Iterator[Statistic]:
        """Yields the candidates' gains one at a time, so that only a single candidate's weights are held."""
        for policy in policies.values():
            log = modelled.weighted(policy)
            checked.append(diagnostics.of_rows(log.weight, log.reward, modelled.never_logged(policy), cluster, weight))
            yield Statistic(sample_weights.reweighted(_gain(log), weight))

    spread = gains.spread_of(statistics(), cluster)
    comparison = gains.compare(spread, confidence, seed, [not own.warnings for own in checked])
    logged = float(np.average(modelled.inputs.reward, weights=weight))
    compared = [
        Candidate(name, logged + gain.value, gain, own)
        for name, gain, own in zip(policies, comparison.gains, checked, strict=True)
    ]
    best = compared.pop(comparison.best)
    return comparison, [best, *sorted(compared, key=lambda candidate: -candidate.gain.value)]


def _choices(policy: np.ndarray, actions: int | None) -> Context:
    """Turns a policy's choices into context, since they may rest on something that the given context lacks."""
    name = "the candidate's choice"
    if actions is None:
        return Context(len(policy), numbers={name: policy})
    return Context(len(policy), categories={name: policy.argmax(axis=1) if policy.ndim == 2 else policy})


def _subgroup_codes(members: dict[str, np.ndarray], rows: int) -> dict[str, np.ndarray]:
    code = np.zeros(rows, int)
    for place, own in enumerate(members.values()):
        code[own] = place
    return {"the subgroups": code} if members else {}


def _imbalance(found: Balance, estimated: bool) -> str:
    propensities = "the estimated propensities miss something" if estimated else "the logged propensities are wrong"
    return f"{found.complaint()}: {propensities}, or the log never takes the candidate's action in some contexts"


def _sensitivity(
    modelled: Modelled, log: bandit.WeightedLog, critical_value: float, cluster: np.ndarray | None
) -> Sensitivity:
    inputs = modelled.inputs
    movable = log.weight * (1 - np.asarray(inputs.propensity)) if inputs.actions else log.weight
    return sensitivity.analyze(_gain(log), movable, log.reward - log.logged_hat, critical_value, cluster)

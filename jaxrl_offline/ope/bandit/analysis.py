"""Everything that one bandit log can say about one policy or the best of several, ending in a verdict."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl_offline.data import sample_weights
from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import bandit, gains, intervals
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.sensitivity import Sensitivity
from jaxrl_offline.estimators.statistic import Statistic
from jaxrl_offline.ope import pairs, verdict
from jaxrl_offline.ope.balance import Balance
from jaxrl_offline.ope.bandit import models, subgroups
from jaxrl_offline.ope.bandit.estimates import check_thresholds, estimate_all
from jaxrl_offline.ope.bandit.inputs import checked_inputs
from jaxrl_offline.ope.bandit.models import Modelled
from jaxrl_offline.ope.bandit.sample import Sample
from jaxrl_offline.ope.bandit.subgroups import Subgroup
from jaxrl_offline.ope.choices import Choices
from jaxrl_offline.ope.pairs import Pair
from jaxrl_offline.ope.verdict import Measure, Verdict


@dataclasses.dataclass(frozen=True)
class Candidate:
    name: str
    value: float
    """The candidate's doubly robust value, with no correction for picking the best."""
    gain: Estimate
    """The candidate's value minus the baseline's. The intervals of all candidates are simultaneous."""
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
    choices: Choices
    candidates: tuple[Candidate, ...] = ()
    """All candidates, with the verdict's first and the rest in the order of their gains."""
    balance: Balance | None = None
    sensitivity: Sensitivity | None = None
    subgroups: tuple[Subgroup, ...] = ()
    clusters: int | None = None
    assumptions: tuple[str, ...] = ()
    """The notes that bear on the verdict."""
    baseline: Estimate | None = None
    """The baseline's value, if that is not the logging policy."""
    pairs: tuple[Pair, ...] = ()
    missing: int = 0
    """The number of rows with no reward."""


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
    baseline: str | None = None,
    less_is_better: bool = False,
    cost: Iterable[str] | Mapping[Any, float] = (),
    outcome: str = "reward",
    action_names: Sequence[str] | None = None,
) -> BanditAnalysis:
    """A verdict by DR on the log's target, or on the best of `candidates`, with all eight estimates of its value.

    A `reward_hat` or `propensity` of None is cross-fitted on `context`: an array, or a DataFrame or dict of columns.
    The models are those of `cross_fitting`. A candidate is an action for each row, or a table of probabilities.
    `cluster` and `by` give a label for each row. Without a `cluster`, one of the columns `ids` stands in if its rows
    prove to be dependent. Thresholds that are not given, by the estimator's name, are chosen from the data.
    `reward_min` is the least reward possible. In a sample, `weight` is 1 over each row's chance of being kept.

    A reward of NaN is missing, and is weighted for. `baseline` names the candidate to compare with, in place of the
    logging policy. `cost` gives actions a cost in the reward's units. `outcome` and `action_names` are for reports.
    """
    intervals.check_confidence(confidence)
    check_thresholds(thresholds or {})
    sample = Sample.of(checked_inputs(log, candidates, weight, baseline), context, cluster, ids, by)
    inputs = sample.inputs
    cluster = sample.cluster
    missing = int(np.isnan(inputs.reward).sum())
    estimated = inputs.propensity is None
    names = action_names or [str(action) for action in range(inputs.actions or 0)]
    measure = Measure.of_mean(outcome, less_is_better, bool(cost))
    if cost and not inputs.actions:
        raise InputError("--cost is for discrete actions")
    modelled = models.complete(inputs, sample.context, cluster, propensity_model, reward_model, bandwidth, seed)
    modelled = modelled.with_costs(cost, names, less_is_better)
    reward_min = _least_reward(inputs.reward, reward_min)

    comparison, compared = _compare(modelled, baseline, measure, cluster, confidence, seed)
    best = compared[0]
    policy = inputs.candidates[best.name]
    reference = None if baseline is None else inputs.candidates[baseline]
    weighted = modelled.weighted(policy)
    balanced, checked = _balanced(sample, modelled, policy, weighted, best.diagnostics)
    causes = list(checked.warnings)
    weights = [weighted.weight]
    reference_terms = modelled.logged_terms
    baseline_value = None
    if reference is not None:
        its_log = modelled.weighted(reference)
        weights.append(its_log.weight)
        reference_terms = modelled.terms_of(its_log)
        [baseline_value] = gains.simultaneous(modelled.spread(reference_terms, cluster), confidence)
        _, of_baseline = _balanced(
            sample, modelled, reference, its_log, modelled.diagnostics(reference, its_log, cluster)
        )
        causes += [f"for {baseline}, {warning}" for warning in of_baseline.warnings]
    decided = verdict.decide(comparison, best.name, confidence, sample.rows, causes, "rows", baseline, measure)

    is_fitted = estimated or missing > 0
    resampling = cluster, confidence, len(compared), resamples, seed, inputs.weight
    found = estimate_all(weighted, modelled.logged_terms, thresholds or {}, is_fitted, *resampling)
    notes = [*sample.notes, *modelled.notes, found.note]
    bound = math.nan
    if inputs.actions and inputs.weight is None and not (is_fitted or cost or less_is_better):
        shifted = weighted.weight * (inputs.reward - reward_min)
        bound = reward_min + intervals.lower_bound(shifted, confidence ** (1 / len(compared)), seed, cluster)
        notes.append(f"The lower bound assumes that no reward can be below {reward_min:g}.")
    if len(compared) > 1:
        notes.append("The intervals are widened for having picked the best candidate.")

    gain = measure.sign * (modelled.terms_of(weighted) - reference_terms)
    describe = Choices.of_discrete if inputs.actions else Choices.of_amounts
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
        sensitivity=modelled.sensitivity(policy, reference, comparison.critical_value, cluster) if estimated else None,
        subgroups=subgroups.judge(sample, gain, weights, decided),
        assumptions=(*sample.notes, *modelled.notes),
        clusters=sample.clusters,
        baseline=baseline_value,
        pairs=_pairs(modelled, compared, baseline, cluster, confidence),
        choices=describe(policy, inputs.action, names or ["the action"], inputs.weight),
        missing=missing,
    )


def _least_reward(reward: np.ndarray, given: float | None) -> float:
    least = min(0.0, float(np.nanmin(reward))) if given is None else given
    if not np.nanmin(reward) >= least:
        raise InputError(f"--reward-min is {least}, but the log has a reward of {np.nanmin(reward):g}")
    return least


def _compare(
    modelled: Modelled, baseline: str | None, measure: Measure, cluster: np.ndarray | None, confidence: float, seed: int
) -> tuple[gains.Comparison, list[Candidate]]:
    policies = dict(modelled.inputs.candidates)
    weight = modelled.inputs.weight
    reference = modelled.terms(None if baseline is None else policies.pop(baseline))
    checked = []

    def improvements() -> Iterator[Statistic]:
        """Yields them one at a time, so that only a single candidate's weights are held."""
        for policy in policies.values():
            log = modelled.weighted(policy)
            checked.append(modelled.diagnostics(policy, log, cluster))
            yield Statistic(sample_weights.reweighted(measure.sign * (modelled.terms_of(log) - reference), weight))

    spread = gains.spread_of(improvements(), cluster)
    comparison = gains.compare(spread, confidence, seed, [not own.warnings for own in checked])
    value = float(np.average(reference, weights=weight))
    compared = [
        Candidate(name, value + measure.sign * gain.value, gain.times(measure.sign), own)
        for name, gain, own in zip(policies, comparison.gains, checked, strict=True)
    ]
    best = compared.pop(comparison.best)
    return comparison, [best, *sorted(compared, key=lambda candidate: -measure.sign * candidate.value)]


def _pairs(
    modelled: Modelled, ranked: list[Candidate], baseline: str | None, cluster: np.ndarray | None, confidence: float
) -> tuple[Pair, ...]:
    terms = {x.name: modelled.terms(modelled.inputs.candidates[x.name]) for x in ranked[: pairs.MOST_PAIRED]}
    among = pairs.differences(list(terms), lambda a, b: modelled.spread(terms[a] - terms[b], cluster), confidence)
    return (*among, *pairs.with_baseline({x.name: x.gain for x in ranked}, baseline))


def _balanced(
    sample: Sample, modelled: Modelled, policy: np.ndarray, log: bandit.WeightedLog, checked: Diagnostics
) -> tuple[Balance | None, Diagnostics]:
    """Checks a policy's balance, where that can fail, and adds a failure to its diagnostics."""
    estimated = sample.inputs.propensity is None
    if not (estimated or sample.context.columns):
        return None, checked
    found = sample.balance(log.weight, modelled.overlap(policy), more=_choices(policy, sample.inputs.actions))
    propensities = "the estimated propensities miss something" if estimated else "the logged propensities are wrong"
    cause = f"{propensities}, or the log never takes the candidate's action in some contexts"
    return found, found.added_to(checked, cause)


def _choices(policy: np.ndarray, actions: int | None) -> Context:
    """Turns a policy's choices into context, since they may rest on something that the given context lacks."""
    name = "the candidate's choice"
    if actions is None:
        return Context(len(policy), numbers={name: policy})
    return Context(len(policy), categories={name: policy.argmax(axis=1) if policy.ndim == 2 else policy})

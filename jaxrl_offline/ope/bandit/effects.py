"""Each action's average effect against a baseline action, in all rows or in those that were given it."""

import dataclasses
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxrl_offline import settings
from jaxrl_offline.data import sample_weights
from jaxrl_offline.data.columns.names import label, listed, place_of
from jaxrl_offline.data.folds import assign_folds
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import diagnostics, gains, intervals, sensitivity
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.sensitivity import Sensitivity
from jaxrl_offline.estimators.statistic import Statistic
from jaxrl_offline.io.tables.context import ContextColumns
from jaxrl_offline.io.tables.outcomes import OutcomeTable, read_outcome_table
from jaxrl_offline.ope import pairs
from jaxrl_offline.ope.balance import Balance
from jaxrl_offline.ope.bandit import propensities
from jaxrl_offline.ope.bandit.inputs import Inputs
from jaxrl_offline.ope.bandit.models import Modelled, complete
from jaxrl_offline.ope.bandit.sample import Sample
from jaxrl_offline.ope.bandit.subgroups import Group
from jaxrl_offline.ope.pairs import Pair

Among = Literal["all", "treated"]

_CONTROLS = (
    *("control", "controls", "ctrl", "placebo", "sham", "untreated", "none", "nothing", "no", "nein", "non", "off"),
    *("baseline", "holdout", "usual", "standard", "default", "current", "existing", "old", "0"),
)


@dataclasses.dataclass(frozen=True)
class Effect:
    action: str
    estimate: Estimate
    """The mean outcome under this action minus that under the baseline. All the intervals are simultaneous."""
    rows: int
    """The number of rows that were given this action."""
    mean: float
    """The mean outcome under this action, in the rows that the effect is about."""
    unadjusted: float
    """The plain difference between the known outcomes of the two actions' rows."""
    warnings: tuple[str, ...]
    diagnostics: Diagnostics
    """The diagnostics of whichever of the two actions has the weaker evidence."""
    balance: Balance
    sensitivity: Sensitivity | None
    subgroups: tuple[Group, ...]


@dataclasses.dataclass(frozen=True)
class EffectAnalysis:
    """The effect of each action on an outcome."""

    outcome: str
    action: str
    """The name of the action's column."""
    baseline: str
    is_baseline_arbitrary: bool
    """Whether the baseline is only the first action in sorted order."""
    among: Among
    effects: tuple[Effect, ...]
    pairs: tuple[Pair, ...]
    """The differences between the actions other than the baseline, in all rows."""
    by: str | None
    """The column that makes the subgroups."""
    rows: int
    missing: int
    clusters: int | None
    confidence: float
    notes: tuple[str, ...]

    @property
    def warnings(self) -> tuple[str, ...]:
        """The reasons not to trust one effect or another."""
        return tuple(dict.fromkeys(warning for effect in self.effects for warning in effect.warnings))


class _Arm(NamedTuple):
    """The rows of one action, weighted to stand for a population."""

    action: int
    name: str
    weight: np.ndarray
    odds: np.ndarray
    """The part of the weight that stands for rows of other actions, which a hidden confounder would change."""
    terms: np.ndarray
    """Doubly robust terms, whose sum over the population's size is its mean outcome under this action."""


class _Contrast(NamedTuple):
    population: np.ndarray
    """1 for each row that the effect is about, and 0 for the others."""
    treated: _Arm
    control: _Arm


def analyze_effects(
    table: Any,
    action: str = "action",
    reward: str = "reward",
    *,
    baseline: Any = None,
    among: Among = "all",
    propensity: str | None = None,
    models: Any = "auto",
    confidence: float = 0.95,
    seed: int = 0,
    **columns: Any,
) -> EffectAnalysis:
    """Estimates the effect of each value of the column `action` on the column `reward`, in a file or a DataFrame.

    The other flags of `ope effect`, such as `context`, `cluster` and `by`, are keywords.
    """
    intervals.check_confidence(confidence)
    if among not in ("all", "treated"):
        raise InputError(f"--among is all or treated, not {among!r}")
    read = read_outcome_table(table, settings.with_keywords(ContextColumns(), columns), reward, action, propensity)
    named = _control(read, baseline)
    control = named or 0
    context, cluster, ids, by, weight = read.covariates
    weight = None if weight is None else weight / weight.mean()
    inputs = Inputs(read.action, read.outcome, read.propensity, None, len(read.actions), {}, weight)
    sample = Sample.of(inputs, context, cluster, ids, by)
    _require_outcomes(read, sample.inputs)
    modelled = complete(sample.inputs, sample.context, sample.cluster, models, models, None, seed)

    names = [f"with {read.action_name} = {name}" for name in read.actions]
    others = [place for place in range(len(names)) if place != control]
    if among == "all":
        arms = [_for_all(modelled, place, name) for place, name in enumerate(names)]
        contrasts = [_Contrast(np.ones(sample.rows), arms[place], arms[control]) for place in others]
    else:
        odds = (_odds(sample, modelled, place, control, models, seed) for place in others)
        contrasts = [_for_treated(modelled, x, control, names, own) for x, own in zip(others, odds, strict=True)]

    spread = gains.spread_of((Statistic(_terms(x, sample.inputs.weight)) for x in contrasts), sample.cluster)
    if read.propensity is None:
        spread = _with_model_error(spread, [_unadjusted(sample, x) for x in contrasts], sample.rows)
    critical = gains.critical_value(spread, confidence, seed)
    in_subgroup = confidence ** (1 / max(len(others) * len(sample.members), 1))
    effects = [
        _effect(read, contrast, estimate, sample, modelled, critical, in_subgroup)
        for contrast, estimate in zip(contrasts, gains.simultaneous(spread, confidence, seed), strict=True)
    ]
    terms = {x.action: own.treated.terms for x, own in zip(effects, contrasts, strict=True) if among == "all"}
    return EffectAnalysis(
        outcome=read.outcome_name,
        action=read.action_name,
        baseline=read.actions[control],
        is_baseline_arbitrary=named is None,
        among=among,
        effects=tuple(effects),
        pairs=pairs.differences(
            list(terms), lambda a, b: modelled.spread(terms[a] - terms[b], sample.cluster), confidence
        ),
        rows=len(read.outcome),
        missing=int(np.isnan(read.outcome).sum()),
        by=columns.get("by"),
        clusters=sample.clusters,
        confidence=confidence,
        notes=(*sample.notes, *modelled.notes),
    )


def _control(read: OutcomeTable, baseline: Any) -> int | None:
    """Returns the baseline that the user named, or else the action whose name says that it is one, if any does."""
    if baseline is None:
        first_words = [label(name).partition("_")[0] for name in read.actions]
        return next((first_words.index(word) for word in _CONTROLS if word in first_words), None)
    if (place := place_of(baseline, read.actions)) is None:
        raise InputError(
            f"{read.source}: --baseline {baseline} is not among {read.action_name}'s {listed(read.actions)}"
        )
    return place


def _require_outcomes(read: OutcomeTable, inputs: Inputs) -> None:
    known = np.bincount(inputs.action[~np.isnan(inputs.reward)], minlength=len(read.actions))
    if not known.all():
        name = read.actions[known.argmin()]
        raise InputError(f"{read.source}: no row with {read.action_name} = {name} has a {read.outcome_name}")


def _for_all(modelled: Modelled, action: int, name: str) -> _Arm:
    """Augmented inverse propensity weighting (Robins, Rotnitzky and Zhao 1994)."""
    log = modelled.weighted(np.full(len(modelled.response), action))
    odds = log.weight * (1 - np.asarray(modelled.inputs.propensity))
    return _Arm(action, name, log.weight, odds, modelled.terms_of(log))


def _for_treated(modelled: Modelled, action: int, control: int, names: list[str], odds: np.ndarray) -> _Contrast:
    """Weights the control's rows by their odds of treatment (Hahn 1998). Rows unlike the treated then count for 0."""
    treated = 1.0 * (modelled.inputs.action == action)
    weight = odds * modelled.response
    untreated = treated * modelled.predict(np.full(len(odds), control)) + weight * modelled.residual
    return _Contrast(
        treated,
        _Arm(action, names[action], treated * modelled.response, np.zeros(len(odds)), treated * modelled.logged_terms),
        _Arm(control, names[control], weight, weight, untreated),
    )


def _odds(sample: Sample, modelled: Modelled, action: int, control: int, model: Any, seed: int) -> np.ndarray:
    """For each of the control's rows, the probability of `action` over that of `control`. Other rows get 0."""
    logged = sample.inputs.action
    propensity = np.asarray(modelled.inputs.propensity)
    is_control = logged == control
    if sample.inputs.actions == 2:
        return is_control * (1 / propensity - 1)
    if sample.inputs.propensity is not None:
        if np.ptp(propensity[logged == action]):
            raise InputError(
                "--among treated needs the probabilities of two actions in each row. Leave out --propensity"
            )
        return is_control * propensity[logged == action][0] / propensity
    rows = np.flatnonzero(is_control | (logged == action))
    cluster, _ = sample.within(rows)
    fold = assign_folds(len(rows), seed, cluster=cluster, strata=logged[rows])
    found = propensities.estimate(sample.context.take(rows), logged[rows], fold, model, cluster, seed)
    odds = np.zeros(sample.rows)
    odds[rows] = 1 / found.propensity - 1
    return is_control * odds


def _terms(contrast: _Contrast, weight: np.ndarray | None, rows: Any = slice(None)) -> np.ndarray:
    """Returns terms whose mean and standard error are, to first order, those of the effect in these rows."""
    difference = (contrast.treated.terms - contrast.control.terms)[rows]
    population = contrast.population[rows]
    share = np.average(population, weights=weight)
    effect = np.average(difference, weights=weight) / share
    return sample_weights.reweighted(effect + (difference - effect * population) / share, weight)


def _diagnostics(contrast: _Contrast, sample: Sample, rows: np.ndarray) -> list[Diagnostics]:
    cluster, weight = sample.within(rows)
    share = np.average(contrast.population[rows], weights=weight)
    outcome = sample.inputs.reward
    found = []
    for arm in contrast.treated, contrast.control:
        checked = diagnostics.of_group(arm.weight[rows] / share, outcome[rows], arm.name, cluster, weight)
        mean = float(np.average(arm.terms[rows], weights=weight) / share)
        found.append(checked.with_warnings(*(f"{arm.name}, {x}" for x in diagnostics.outside_range(mean, outcome))))
    return found


def _effect(
    read: OutcomeTable,
    contrast: _Contrast,
    estimate: Estimate,
    sample: Sample,
    modelled: Modelled,
    critical: float,
    in_subgroup: float,
) -> Effect:
    weight = sample.inputs.weight
    share = np.average(contrast.population, weights=weight)
    arms = contrast.treated, contrast.control
    overlaps = [modelled.overlap(np.full(sample.rows, arm.action)) for arm in arms]
    balances = [
        sample.balance(arm.weight / share, own, contrast.population / share)
        for arm, own in zip(arms, overlaps, strict=True)
    ]
    checked = [
        balanced.added_to(own, "some contexts have too few such rows", f"among the rows {arm.name}, ")
        for arm, balanced, own in zip(
            arms, balances, _diagnostics(contrast, sample, np.arange(sample.rows)), strict=True
        )
    ]
    warnings = [warning for own in checked for warning in own.warnings]

    sensitive = None
    if sample.inputs.propensity is None:
        movable = (contrast.treated.odds + contrast.control.odds) / share
        residual = np.where(contrast.control.weight > 0, -1, 1) * modelled.residual
        sensitive = sensitivity.analyze(_terms(contrast, weight), movable, residual, critical, sample.cluster)
    subgroups = (_subgroup(group, contrast, sample, in_subgroup, tuple(warnings)) for group in sample.members)
    return Effect(
        action=read.actions[contrast.treated.action],
        estimate=estimate,
        rows=int(np.sum(read.action == contrast.treated.action)),
        mean=float(np.average(contrast.treated.terms, weights=weight) / share),
        unadjusted=_unadjusted(sample, contrast),
        warnings=tuple(warnings),
        diagnostics=min(checked, key=lambda own: (not own.warnings, own.effective_sample_size or 0)),
        balance=max(balances, key=lambda own: (bool(own.failed), max((x.difference for x in own.worst), default=0))),
        sensitivity=sensitive,
        subgroups=tuple(subgroups),
    )


def _with_model_error(spread: gains.Spread, unadjusted: list[float], rows: int) -> gains.Spread:
    """Adds an error for the confounding that fitted models leave: what they removed, over the root of the rows.

    It is negligible unless the confounding dwarfs the outcome's noise. The rate is what Kang and Schafer's test shows.
    """
    return spread._replace(covariance=spread.covariance + np.diag((spread.value - unadjusted) ** 2 / rows))


def _unadjusted(sample: Sample, contrast: _Contrast) -> float:
    return _known_mean(sample, contrast.treated) - _known_mean(sample, contrast.control)


def _known_mean(sample: Sample, arm: _Arm) -> float:
    inputs = sample.inputs
    rows = (inputs.action == arm.action) & ~np.isnan(inputs.reward)
    return float(np.average(inputs.reward[rows], weights=None if inputs.weight is None else inputs.weight[rows]))


def _subgroup(name: str, contrast: _Contrast, sample: Sample, confidence: float, of_whole: tuple[str, ...]) -> Group:
    rows = sample.members[name]
    if not contrast.population[rows].any():
        return Group(name, 0, Estimate(np.nan, np.nan, np.nan), (f"there is no row {contrast.treated.name}",))
    cluster, weight = sample.within(rows)
    [estimate] = gains.simultaneous(gains.spread_of([Statistic(_terms(contrast, weight, rows))], cluster), confidence)
    warnings = tuple(warning for own in _diagnostics(contrast, sample, rows) for warning in own.warnings)
    return Group(name, int(contrast.population[rows].sum()), estimate, of_whole or warnings)

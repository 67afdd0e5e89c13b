"""The mean of an outcome that some rows lack: the logging policy's value in a log with a single action."""

import dataclasses
import logging
import math
from typing import Any

import numpy as np

from jaxrl_offline import settings
from jaxrl_offline._util.float64 import float64
from jaxrl_offline.data import checks, sample_weights
from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.estimators import diagnostics, gains, intervals, missing_data
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.statistic import Statistic
from jaxrl_offline.io.tables.context import ContextColumns
from jaxrl_offline.io.tables.outcomes import read_outcome_table
from jaxrl_offline.ope.balance import Balance
from jaxrl_offline.ope.bandit import models
from jaxrl_offline.ope.bandit.inputs import Inputs, with_gaps
from jaxrl_offline.ope.bandit.models import Modelled
from jaxrl_offline.ope.bandit.sample import Sample
from jaxrl_offline.ope.bandit.subgroups import Group

_log = logging.getLogger(__name__)

_KNOWN = "with a known outcome"


@dataclasses.dataclass(frozen=True)
class MeanAnalysis:
    """The mean outcome of all rows, whether their own is known or not."""

    outcome: str
    estimates: dict[str, Estimate]
    """`dr` is the one to use. `naive` is the mean of the known outcomes. An estimate with no interval has NaN ends."""
    rows: int
    missing: int
    diagnostics: Diagnostics
    balance: Balance
    subgroups: tuple[Group, ...]
    by: str | None
    """The column that makes the subgroups."""
    clusters: int | None
    confidence: float
    notes: tuple[str, ...]

    @property
    def warnings(self) -> tuple[str, ...]:
        """The reasons not to trust the estimate."""
        return self.diagnostics.warnings


def analyze_mean(
    table: Any, outcome: str, *, models: Any = "auto", confidence: float = 0.95, seed: int = 0, **columns: Any
) -> MeanAnalysis:
    """Estimates the mean of a column with empty cells, in a table's file or a DataFrame.

    The other flags of `ope mean`, such as `context`, `cluster` and `by`, are keywords.
    """
    intervals.check_confidence(confidence)
    read = read_outcome_table(table, settings.with_keywords(ContextColumns(), columns), outcome)
    context, cluster, ids, by, weight = read.covariates
    if weight is not None:  # the rows that were kept more often may also answer more often
        context |= Context(context.rows, {"the weight's logarithm": np.log(weight)})
        weight = weight / weight.mean()
    sample = Sample.of(_inputs(read.outcome, None, weight), context, cluster, ids, by, thin=False)
    modelled = _fitted(sample, models, seed)
    balanced, checked = _checked(sample, modelled)
    return MeanAnalysis(
        outcome=read.outcome_name,
        estimates=_estimates(modelled, sample.cluster, confidence, seed),
        rows=sample.rows,
        missing=int(np.isnan(read.outcome).sum()),
        diagnostics=checked,
        balance=balanced,
        subgroups=tuple(_subgroup(name, sample, modelled, confidence, checked.warnings) for name in sample.members),
        by=columns.get("by"),
        clusters=sample.clusters,
        confidence=confidence,
        notes=(*sample.notes, *modelled.notes),
    )


def fit_missing(log: missing_data.Log, covariates: Any, seed: int) -> missing_data.Log:
    """Does the work of `missing_data.fit`."""
    rows = len(checks.vectors(1 * np.asarray(log.observed), "observed", "log"))
    read = checks.FieldChecker("log", rows, "observed", np.float64)
    observed = read.flags(log.observed, "observed")
    outcome = checks.numeric(log.outcome, "outcome", "log").ravel()
    outcome = with_gaps(np.where(observed, outcome, np.nan) if len(outcome) == rows else outcome, "outcome", read)
    read.refuse(observed & np.isnan(outcome), outcome, "outcome", "is marked as observed")
    propensity = None if log.propensity is None else read.scalars(log.propensity, "propensity")
    if propensity is not None:
        read.refuse((propensity > 1) | (observed & (propensity <= 0)), propensity, "propensity", "is not in (0, 1]")
    prediction = None if log.prediction is None else read.scalars(log.prediction, "prediction")[:, None]

    sample = Sample.of(_inputs(outcome, prediction, None), covariates, None, None, None)
    modelled = _fitted(sample, "auto", seed)
    if propensity is not None:
        modelled = dataclasses.replace(modelled, chance_known=propensity)
    for warning in _checked(sample, modelled)[1].warnings:
        _log.warning(f"Do not rely on estimates from this log: {warning}.")
    return _as_log(modelled)


def _inputs(outcome: np.ndarray, prediction: np.ndarray | None, weight: np.ndarray | None) -> Inputs:
    return Inputs(np.zeros(len(outcome), np.int32), outcome, np.ones(len(outcome)), prediction, 1, {}, weight)


def _fitted(sample: Sample, model: Any, seed: int) -> Modelled:
    return models.complete(sample.inputs, sample.context, sample.cluster, model, model, None, seed)


def _as_log(modelled: Modelled) -> missing_data.Log:
    outcome = modelled.inputs.reward
    return missing_data.Log(np.nan_to_num(outcome), ~np.isnan(outcome), modelled.chance_known, modelled.logged_hat)


def _checked(sample: Sample, modelled: Modelled) -> tuple[Balance, Diagnostics]:
    outcome = sample.inputs.reward
    weight = sample.inputs.weight
    checked = diagnostics.of_group(modelled.response, outcome, _KNOWN, sample.cluster, weight)
    value = float(np.average(modelled.logged_terms, weights=weight))
    checked = checked.with_warnings(*diagnostics.outside_range(value, outcome))
    balanced = sample.balance(modelled.response, modelled.overlap(sample.inputs.action))
    return balanced, balanced.added_to(checked, "in some contexts, too few outcomes are known")


def _estimates(modelled: Modelled, cluster: np.ndarray | None, confidence: float, seed: int) -> dict[str, Estimate]:
    log = _as_log(modelled)
    with float64():
        statistics = {
            name: getattr(missing_data, name).statistic(log) for name in ("dr", "naive", "dm", "ips", "snips")
        }
        statistics = {name: statistic.weighted(modelled.inputs.weight) for name, statistic in statistics.items()}
        found = {name: Estimate(float(x.value()), math.nan, math.nan) for name, x in statistics.items()}
    [found["dr"]] = gains.separately([statistics["dr"]], confidence, [1], seed=seed, cluster=cluster)
    return found


def _subgroup(name: str, sample: Sample, modelled: Modelled, confidence: float, of_whole: tuple[str, ...]) -> Group:
    rows = sample.members[name]
    cluster, weight = sample.within(rows)
    spread = gains.spread_of([Statistic(sample_weights.reweighted(modelled.logged_terms[rows], weight))], cluster)
    [estimate] = gains.simultaneous(spread, confidence ** (1 / len(sample.members)))
    checked = diagnostics.of_group(modelled.response[rows], sample.inputs.reward[rows], _KNOWN, cluster, weight)
    outside = diagnostics.outside_range(estimate.value, sample.inputs.reward)
    return Group(name, len(rows), estimate, of_whole or (*checked.warnings, *outside))

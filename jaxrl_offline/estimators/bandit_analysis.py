"""Everything that one bandit log can say about a target policy: checked, modelled, estimated and diagnosed."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxrl_offline.data import checks
from jaxrl_offline.data.checks import check_propensities, check_targets
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import bandit, diagnostics, intervals, models
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.statistic import Statistic, as_arrays
from jaxrl_offline.float64 import float64

_PLAIN = {"dm": bandit.dm, "ips": bandit.ips, "snips": bandit.snips, "dr": bandit.dr, "sndr": bandit.sndr}
_TUNED = {"clipped_ips": bandit.clipped_ips, "switch_dr": bandit.switch_dr, "dr_shrinkage": bandit.dr_shrinkage}
_MAX_MOMENTS = 200_000_000
_choose_threshold = jax.jit(bandit.choose_threshold, static_argnums=0)


@dataclasses.dataclass(frozen=True)
class BanditAnalysis:
    estimates: dict[str, Estimate]
    behavior: Estimate
    """The logging policy's own mean reward."""
    improvement: Estimate
    """DR less the logging policy, paired."""
    lower_bound: float
    """Below the target's value with the chosen confidence at any sample size, if the propensities are right."""
    thresholds: dict[str, float]
    diagnostics: diagnostics.Diagnostics
    estimated_propensities: bool
    notes: tuple[str, ...]
    log: bandit.Log
    """The log with its fitted models, for further comparisons."""


def analyze_bandit(
    log: bandit.Log,
    context: Any = None,
    *,
    confidence: float = 0.95,
    resamples: int = 1000,
    thresholds: dict[str, float] | None = None,
    reward_min: float | None = None,
    seed: int = 0,
) -> BanditAnalysis:
    """All eight estimates with bootstrap intervals.

    A `reward_hat` or `propensity` of None is cross-fitted on the numeric array `context`. Thresholds that are not
    given, by the estimator's name, are chosen from the data. `reward_min` is the least reward possible.
    """
    intervals.check_confidence(confidence)
    log = _checked(log)
    given = thresholds or {}
    for name, threshold in given.items():
        if name not in _TUNED or not threshold >= 0:
            raise InputError(f"Thresholds are at least 0 and belong to {', '.join(_TUNED)}, not {name}={threshold}")
    reward_min = min(0.0, float(log.reward.min())) if reward_min is None else reward_min
    if not log.reward.min() >= reward_min:
        raise InputError(f"--reward-min is {reward_min}, but the log has a reward of {log.reward.min():g}")
    estimated = log.propensity is None

    with float64():
        log, notes = _with_models(log, context, seed)
        arrays = as_arrays(log)
        chosen = {name: given[name] if name in given else _choose_threshold(_TUNED[name], arrays) for name in _TUNED}
        statistics = {name: estimator.statistic(arrays) for name, estimator in _PLAIN.items()}
        statistics |= {name: _TUNED[name].statistic(arrays, value) for name, value in chosen.items()}
        behavior = Statistic(arrays.reward)
        wanted = [*statistics.values(), behavior, statistics["dr"] - behavior]
        *estimates, own, improvement = intervals.bootstrap_many(wanted, confidence, resamples, seed)
        shifted = bandit.weights(arrays) * (arrays.reward - reward_min)
        bound = reward_min + intervals.lower_bound(shifted, confidence, seed)

    notes += [
        "Intervals cover sampling noise only: not the bias of dm's model, of clipping, switching or shrinking, "
        "or of wrong propensities.",
        f"The lower bound assumes that no reward can be below {reward_min:g}.",
    ]
    return BanditAnalysis(
        estimates=dict(zip(statistics, estimates, strict=True)),
        behavior=own,
        improvement=improvement,
        lower_bound=bound,
        thresholds={name: float(value) for name, value in chosen.items()},
        diagnostics=diagnostics.of_bandit(arrays),
        estimated_propensities=estimated,
        notes=tuple(notes),
        log=log,
    )


def _checked(log: bandit.Log) -> bandit.Log:
    target = checks.vectors(log.target_probs, "target_probs", "log", np.float64)
    read = checks.FieldChecker("log", len(target), "target_probs", np.float64)
    actions = target.shape[1]
    action = read.scalars(log.action, "action")
    read.refuse(~np.isin(action, np.arange(actions)), action, "action", f"is not one of 0 to {actions - 1}")
    propensity = None if log.propensity is None else read.scalars(log.propensity, "propensity")
    if propensity is not None:
        check_propensities(propensity, "propensity", read.refuse)
    target = check_targets(target, [f"target_probs[{i}]" for i in range(actions)], read.refuse)
    reward_hat = None if log.reward_hat is None else read.vectors(log.reward_hat, "reward_hat", actions)
    return bandit.Log(action.astype(np.int32), read.scalars(log.reward, "reward"), propensity, target, reward_hat)


def _with_models(log: bandit.Log, context: Any, seed: int) -> tuple[bandit.Log, list[str]]:
    if log.propensity is not None and log.reward_hat is not None:
        return log, []
    rows, actions = log.target_probs.shape
    notes = []
    features = np.zeros((rows, 0))
    if context is not None and np.size(context):
        features = models.standardized(checks.FieldChecker("log", rows, "target_probs").vectors(context, "context"))
    if models.FOLDS * actions * (features.shape[1] + 2) ** 2 > _MAX_MOMENTS:
        raise InputError(
            f"{actions:,} actions by {features.shape[1]:,} context features are too many to fit; use fewer"
        )
    basis = f"{features.shape[1]} context features" if features.size else "no context"
    fold = models.assign_folds(rows, seed)

    if log.propensity is None:
        probs = np.asarray(models.cross_fit_probabilities(features, log.action, actions, fold))
        log = log._replace(propensity=probs[np.arange(rows), log.action])
        notes.append(
            f"The propensities are estimated, by cross-fitted logistic regression on {basis}. Every result but "
            "the logging policy's own holds only if that context is all that the logging policy acted on."
        )
    if log.reward_hat is None:
        weight = bandit.weights(as_arrays(log))
        predicted = models.cross_fit_rewards(features, log.action, log.reward, actions, fold, weight)
        log = log._replace(reward_hat=np.asarray(predicted))
        notes.append(f"The reward model is a cross-fitted ridge regression on {basis}.")
    return log, notes

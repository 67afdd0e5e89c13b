"""Ranking policies from logged episodes alone, by an estimator that suits the data, with a verdict on the best."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from jaxrl_offline import acting
from jaxrl_offline.data import Dataset, Discrete, checks, operations
from jaxrl_offline.data.overlap import Identity
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import clusters, fqe, gains, intervals, targets, verdict
from jaxrl_offline.estimators.balance import Balance
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.methods import METHODS
from jaxrl_offline.estimators.methods.interface import Findings, Question
from jaxrl_offline.estimators.sensitivity import Sensitivity
from jaxrl_offline.estimators.verdict import NOT_JUDGED, Verdict

_MIN_EPISODES = 5
_MAX_PADDED_STEPS = 200_000_000
_MAX_HORIZON = 1_000_000


@dataclasses.dataclass(frozen=True)
class Ranked:
    name: str
    estimate: Estimate
    versus_best: Estimate
    """This policy less the first in the ranking, paired."""
    versus_behavior: Estimate
    """The intervals of all policies hold together."""
    diagnostics: Diagnostics


@dataclasses.dataclass(frozen=True)
class Ranking:
    policies: list[Ranked]
    """Best first."""
    behavior: Estimate
    estimator: str
    discount: float
    estimated_propensities: bool
    notes: tuple[str, ...]
    verdict: Verdict = NOT_JUDGED
    """On the best policy that is shown to be better than the logging policy, or else on the first."""
    horizon: int | None = None
    episodes: int = 0
    balance: Balance | None = None
    sensitivity: Sensitivity | None = None


def rank_policies(
    policies: Mapping[str, targets.Candidate],
    data: Dataset,
    config: fqe.Config | None = None,
    *,
    estimator: Literal["auto", "fqe", "wdr"] = "auto",
    smoothing: float = 0.0,
    fits: int = 4,
    confidence: float = 0.95,
    seed: int = 0,
    horizon: int | None = None,
    doubts: Mapping[str, Sequence[str]] | None = None,
) -> Ranking:
    """Estimates each named policy's discounted return from the start states of `data`, over `horizon` steps or all.

    A policy maps a batch of observations, and their masks if the data have them, to actions or to probabilities of
    discrete actions. It gets fresh noise if it takes a `key`. An array of its answers at every step will also do.
    Discrete policies get weighted DR with Q cross-fitted over `fits` folds. Continuous ones have no density, so they
    get FQE refitted on `fits` resamples, unless `smoothing` adds noise.

    `doubts` lists, by name, reasons not to trust a policy's estimate. Unless it is given, a stored policy is doubted
    if it was trained on any of `data`.
    """
    config = config or fqe.Config()
    intervals.check_confidence(confidence)
    estimator = _choose(estimator, data, smoothing)
    cluster = clusters.codes(data.episode_clusters, len(data.episode_ends))
    _check_size(len(policies), data, cluster, fits, estimator, horizon)
    if doubts is None:
        identity = Identity(data)
        doubts = {name: acting.doubts_about(policy, identity) for name, policy in policies.items()}

    policies, data = _within(horizon, policies, data)
    asked, log_prob = targets.query(policies, data, smoothing, seed)
    remembers = [acting.has_memory(policy) for policy in policies.values()]
    question = Question(data, asked, log_prob, remembers, config, horizon, cluster, fits, confidence, seed)
    found = METHODS[estimator](question)

    names = list(policies)
    checked = [
        dataclasses.replace(own, warnings=(*doubts.get(name, ()), *own.warnings))
        for name, own in zip(names, found.diagnostics, strict=True)
    ]
    each = np.eye(len(names) + 1)
    trusted = [not own.warnings for own in checked]
    comparison = gains.compare(found.spread(each[:-1] - each[-1]), confidence, seed, trusted)
    best = comparison.best
    balanced = found.balance(best) if found.balance else None
    if balanced and balanced.failed:
        cause = "the propensities are wrong, or the log never takes its action in some states"
        checked[best] = checked[best].with_warnings(f"{balanced.complaint()}: {cause}")

    episodes = len(data.episode_ends)
    return Ranking(
        policies=_ranked(names, found, comparison.gains, checked, confidence),
        behavior=_interval(found, -1, None, confidence),
        estimator=estimator,
        discount=config.discount,
        estimated_propensities=estimator == "wdr" and data.behavior_log_prob is None,
        notes=tuple(_notes(question, found, smoothing)),
        verdict=verdict.decide(comparison, names[best], confidence, episodes, checked[best].warnings, "episodes"),
        horizon=horizon,
        episodes=episodes,
        balance=balanced,
        sensitivity=found.sensitivity(best, comparison.critical_value) if found.sensitivity else None,
    )


def _choose(estimator: str, data: Dataset, smoothing: float) -> Literal["fqe", "wdr"]:
    discrete = isinstance(data.action_space, Discrete)
    if estimator != "auto" and estimator not in METHODS:
        raise InputError(f"The estimator is auto or one of {', '.join(METHODS)}, not {estimator!r}")
    if not 0 <= smoothing <= 100 or (smoothing and discrete):
        raise InputError("--smoothing is a deviation from 0 to 100, and only for continuous actions")
    if estimator == "wdr" and not (discrete or smoothing):
        raise InputError("A deterministic continuous policy has no importance weights. Use fqe, or add --smoothing")
    return "wdr" if estimator != "fqe" and (discrete or smoothing) else "fqe"


def _check_size(
    policies: int, data: Dataset, cluster: np.ndarray | None, fits: int, estimator: str, horizon: int | None
) -> None:
    if horizon is not None and not (isinstance(horizon, numbers.Integral) and 1 <= horizon <= _MAX_HORIZON):
        raise InputError(f"--horizon is a whole number of steps from 1 to {_MAX_HORIZON:,}, not {horizon}")
    episodes = len(data.episode_ends)
    units, kind = (episodes, "episodes") if cluster is None else (int(cluster.max()) + 1, "clusters")
    if fits < 3 or units < max(fits, _MIN_EPISODES) or not policies:
        raise InputError(
            f"{data.source}: ranking needs a policy, --fits of at least 3 and {max(fits, _MIN_EPISODES)} {kind}; "
            f"there are {policies}, {fits} and {units}"
        )
    longest = min(int(data.episode_lengths.max()), horizon or _MAX_PADDED_STEPS)
    if estimator == "wdr" and policies * episodes * longest > _MAX_PADDED_STEPS:
        raise InputError(
            f"{data.source}: {policies} policies x {episodes:,} episodes x {longest:,} steps "
            f"in the longest exceed weighted DR's limit of {_MAX_PADDED_STEPS:,}. Use fewer policies or --estimator fqe"
        )


def _within(
    horizon: int | None, policies: Mapping[str, targets.Candidate], data: Dataset
) -> tuple[dict[str, targets.Candidate], Dataset]:
    """The steps that count, and the policies that are arrays cut to match."""
    rows = data.time_of_step < (horizon or len(data.usable))
    columns = {name: np.asarray(policy) for name, policy in policies.items() if not callable(policy)}
    for name, column in columns.items():
        checks.FieldChecker(data.source, len(rows)).vectors(column, name)
    data = operations.first_steps(data, horizon) if horizon else data
    if columns:
        goes_on = data.time_of_step < data.episode_lengths[data.episode_of_step] - 1
        data = dataclasses.replace(data, usable=data.usable & (goes_on | data.steps.terminal))
    if horizon:
        data = dataclasses.replace(data, usable=data.usable | (data.time_of_step == horizon - 1))
    if not len(data):
        raise InputError(
            f"{data.source}: no row has a successor or is terminal. If episodes end there, pass --horizon 1"
        )
    return {**policies, **{name: column[rows] for name, column in columns.items()}}, data


def _interval(found: Findings, policy: int, less: int | None, confidence: float) -> Estimate:
    each = np.eye(len(found.value))
    [student] = gains.simultaneous(found.spread(each[[policy]] - (0 if less is None else each[less])), confidence)
    return intervals.spanning(student, found.resampled(policy, less)) if found.resampled else student


def _ranked(
    names: list[str], found: Findings, gained: list[Estimate], checked: list[Diagnostics], confidence: float
) -> list[Ranked]:
    order = np.argsort(-np.nan_to_num(found.value[:-1], nan=-np.inf), kind="stable")
    ranked = []
    for i in order:
        gain = gained[i]
        if found.resampled and checked[i].warnings:  # few episodes may carry the weight, which a linear error misses
            gain = intervals.spanning(gain, found.resampled(i, -1))
        alone, less_best = (_interval(found, i, less, confidence) for less in (None, order[0]))
        ranked.append(Ranked(names[i], alone, less_best, gain, checked[i]))
    return ranked


def _notes(question: Question, found: Findings, smoothing: float) -> list[str]:
    data = question.data
    horizon = question.horizon
    length = "an unlimited horizon" if horizon is None else f"{horizon:,} steps"
    within = "" if question.cluster is None else f" in {question.cluster.max() + 1:,} independent clusters"
    notes = [
        f"Values are returns discounted by {question.config.discount:g} over {length}, from the first states of "
        f"{len(data.episode_ends):,} episodes{within}.",
        *found.notes,
    ]
    if beyond := fqe.steps_beyond_the_log(data, horizon):
        notes.append(f"No episode reaches the horizon's last {beyond:,} steps, so they are taken to be like the rest.")
    if smoothing:
        notes.append(f"Each policy is judged with Gaussian noise of {smoothing:g} times half the action range.")
    return notes

"""Ranking policies from logged episodes alone, by an estimator that suits the data, with a verdict on the best."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from jaxrl_offline import settings
from jaxrl_offline.data import Dataset, Discrete, checks, clusters, operations, sample_weights
from jaxrl_offline.data.checks import boundaries, limits
from jaxrl_offline.dynamics import Config as DynamicsConfig
from jaxrl_offline.dynamics import fit as fit_dynamics
from jaxrl_offline.dynamics import load_or_fit
from jaxrl_offline.envs import acting
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import duality, fqe, gains, intervals
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.sensitivity import Sensitivity
from jaxrl_offline.ope import verdict
from jaxrl_offline.ope.balance import Balance
from jaxrl_offline.ope.policy import targets
from jaxrl_offline.ope.policy.methods import METHODS, Method
from jaxrl_offline.ope.policy.methods.fits import Fits
from jaxrl_offline.ope.policy.methods.interface import Estimates, Inputs
from jaxrl_offline.ope.verdict import Verdict
from jaxrl_offline.runs.leakage import overlap

_MIN_EPISODES = 5
_MAX_HORIZON = 1_000_000
_LITTLE_WEIGHT = 0.1
_ROUNDING = 1e-6
_THINNED = (
    "Episodes were dropped at random, by their weights, to leave an unweighted sample. "
    "For one-step episodes, ope bandit --weight uses them all."
)


@dataclasses.dataclass(frozen=True)
class Ranked:
    name: str
    estimate: Estimate
    versus_best: Estimate
    """The paired difference of this policy from the first in the ranking."""
    versus_behavior: Estimate
    """The gain over the logging policy. The intervals of all policies are simultaneous."""
    diagnostics: Diagnostics
    other_estimates: dict[str, float] = dataclasses.field(default_factory=dict)
    """The policy's value by each of the other estimators that were run."""


@dataclasses.dataclass(frozen=True)
class Ranking:
    """Policies ranked by their off-policy estimates, with the logging policy's value and a verdict."""

    policies: list[Ranked]
    """The best policy comes first, but any that are out of support come after the rest."""
    behavior: Estimate
    estimator: str
    discount: float
    estimated_propensities: bool
    notes: tuple[str, ...]
    verdict: Verdict
    """The verdict is on the best policy that is shown to beat the logging policy, or else on the first."""
    horizon: int | None = None
    episodes: int = 0
    balance: Balance | None = None
    sensitivity: Sensitivity | None = None
    source: str = "data"
    """The name of the log."""


def rank_policies(
    policies: Mapping[str, targets.Candidate],
    data: Dataset,
    config: fqe.Config | None = None,
    *,
    estimator: Method = "auto",
    smoothing: float = 0.0,
    fits: int = 4,
    confidence: float = 0.95,
    seed: int = 0,
    horizon: int | Literal["unlimited"] | None = None,
    warnings: Mapping[str, Sequence[str]] | None = None,
    dice: duality.VariantName = "best",
    dynamics: DynamicsConfig | None = None,
    dynamics_file: str | os.PathLike | None = None,
    progress: bool = False,
) -> Ranking:
    """Estimates each named policy's discounted return from the start states of `data`, over `horizon` steps or all.

    A policy maps a batch of observations, and their masks if the data have them, to actions or to probabilities of
    discrete actions. It gets fresh noise if it takes a `key`. An array of its answers at every step will also do.

    `auto` takes weighted DR where the policies have probabilities, or `smoothing` gives them some, and the weights hold
    up. Otherwise it takes a learned model or FQE, whichever predicts held-out steps better. Q-networks and ratios have
    the size in `config`, and are cross-fitted over `fits` folds. `dynamics` sets the model's size, and `dynamics_file`
    stores it for the next call.

    Without a `horizon` it is unlimited, and there is no verdict if counting only the logged steps would give another.

    `warnings` lists, by name, reasons not to trust a policy's estimate. Unless it is given, a stored policy draws a
    warning if it was trained on any of `data`.
    """
    data.require_vectors()
    data.require_rewards("judging a policy")
    config = config or fqe.Config()
    intervals.check_confidence(confidence)
    settings.check(config)
    _check_choices(estimator, dice, data, smoothing)
    policies = {name: acting.for_data(policy, data) for name, policy in policies.items()}
    if warnings is None:
        identity = overlap.Identity(data)
        warnings = {name: acting.leakage_warnings(policy, identity) for name, policy in policies.items()}
    policies = {name: targets.with_numbered_actions(name, policy, data) for name, policy in policies.items()}
    on_starts = boundaries.notes_on(data)
    thinning = [_THINNED] if data.episode_weights is not None else []
    policies, data = _from_resets(policies, data, fits)
    unit = clusters.of(data)
    cluster = unit if unit.max() + 1 < len(unit) else None
    steps = None if horizon == "unlimited" else horizon
    _check_size(len(policies), data, cluster, fits, steps)

    def ranking_over(steps: int | None, model_file: str | os.PathLike | None) -> Ranking:
        logged = operations.first_steps(data, steps) if steps else data
        fit = fit_dynamics if model_file is None else functools.partial(load_or_fit, model_file)
        counted_policies, counted = _within(steps, policies, data)
        asked, log_prob = targets.query(counted_policies, counted, smoothing, seed)
        inputs = Inputs(
            data=counted,
            targets=asked,
            log_prob=log_prob,
            remembers=[acting.has_memory(policy) for policy in policies.values()],
            config=config,
            horizon=steps,
            cluster=cluster,
            fits=fits,
            confidence=confidence,
            seed=seed,
            policies=counted_policies,
            smoothing=smoothing,
            variant=duality.VARIANTS[dice],
            fit_model=lambda: fit(logged, dynamics, seed, timed=bool(steps), progress=progress),
            progress=progress,
        )
        return _ranking(inputs, METHODS[estimator](Fits(inputs)), warnings)

    ranking = ranking_over(steps, dynamics_file)
    is_decided = ranking.verdict.outcome in ("better", "worse")
    if horizon is None and is_decided and _weight_past_the_log(data, config.discount) > _LITTLE_WEIGHT:
        ranking = _unless_contradicted(ranking, ranking_over(int(data.episode_lengths.max()), None))
    return dataclasses.replace(ranking, notes=(*ranking.notes, *on_starts, *thinning))


def _weight_past_the_log(data: Dataset, discount: float) -> float:
    """The share of an unlimited horizon's discounted steps that would follow the episodes' cuts."""
    is_cut = ~data.steps.terminal[data.episode_ends - 1]
    past = discount**data.episode_lengths
    return float(np.sum(is_cut * past) / np.sum(1 - past + is_cut * past)) if is_cut.any() else 0.0


def _unless_contradicted(unlimited: Ranking, logged: Ranking) -> Ranking:
    """Marks a verdict as untrusted if it holds only on the assumption that episodes go on after their last rows."""
    said = unlimited.verdict
    gain = next(policy.versus_behavior for policy in logged.policies if policy.name == said.candidate)
    if gain.low > 0 if said.outcome == "better" else gain.high < 0:
        return unlimited
    cause = (
        f"it looks {said.outcome} only by a guess at what follows the episodes' last rows. Over the logged steps the "
        f"gain is {gain.value:+.3g} ({gain.low:+.3g} to {gain.high:+.3g}). If nothing follows, pass --horizon "
        f"{logged.horizon}, and if the episodes go on, --horizon unlimited"
    )
    return dataclasses.replace(unlimited, verdict=dataclasses.replace(said, outcome="untrusted", causes=(cause,)))


def _ranking(inputs: Inputs, found: Estimates, warnings: Mapping[str, Sequence[str]]) -> Ranking:
    data = inputs.data
    confidence = inputs.confidence
    names = list(inputs.policies)
    checked = [
        dataclasses.replace(own, warnings=(*warnings.get(name, ()), *own.warnings))
        for name, own in zip(names, found.diagnostics, strict=True)
    ]
    each = np.eye(len(names) + 1)
    trusted = [not own.warnings for own in checked]
    out_of_support = [False] * len(names) if found.out_of_support is None else found.out_of_support.tolist()
    comparison = gains.compare(found.spread(each[:-1] - each[-1]), confidence, inputs.seed, trusted, out_of_support)
    best = comparison.best
    balanced = found.balance(best) if found.balance else None
    if balanced and balanced.failed:
        cause = "the propensities are wrong, or the log never takes its action in some states"
        checked[best] = checked[best].with_warnings(f"{balanced.complaint()}: {cause}")

    behavior = found.interval(-1, None, confidence)
    if warning := _no_difference(data, comparison.gain, behavior.value):
        checked[best] = checked[best].with_warnings(warning)

    episodes = len(data.episode_ends)
    return Ranking(
        policies=_ranked(names, found, comparison.gains, checked, out_of_support, confidence),
        behavior=behavior,
        estimator=found.estimator,
        discount=inputs.config.discount,
        estimated_propensities=found.estimator == "wdr" and data.behavior_log_prob is None,
        notes=tuple(_notes(inputs, found)),
        verdict=verdict.decide(comparison, names[best], confidence, episodes, checked[best].warnings, "episodes"),
        horizon=inputs.horizon,
        episodes=episodes,
        source=data.source,
        balance=balanced,
        sensitivity=found.sensitivity(best, comparison.critical_value) if found.sensitivity else None,
    )


def _no_difference(data: Dataset, gain: intervals.Estimate, value: float) -> str | None:
    """Warns if no real gain is possible, since without noise any rounding or fitting error would look significant."""
    may_end_sooner = data.steps.terminal.any() and np.ptp(data.episode_lengths) and data.steps.reward.any()
    if not (np.ptp(data.steps.reward) or may_end_sooner):
        return "every step earns the same, so no policy can be told from another"
    is_rounding = gain.low * gain.high > 0 and abs(gain.value) < _ROUNDING * abs(value)
    return "the gain is within the rounding of float32. Subtract the usual reward" if is_rounding else None


def _has_weights(data: Dataset, smoothing: float) -> bool:
    return isinstance(data.action_space, Discrete) or bool(smoothing)


def _check_choices(estimator: str, dice: str, data: Dataset, smoothing: float) -> None:
    for what, choice, known in ("The estimator", estimator, METHODS), ("--dice", dice, duality.VARIANTS):
        if choice not in known:
            raise InputError(f"{what} is one of {', '.join(known)}, not {choice!r}")
    if not 0 <= smoothing <= 100 or (smoothing and isinstance(data.action_space, Discrete)):
        raise InputError("--smoothing is a standard deviation from 0 to 100, and only for continuous actions")
    if estimator == "wdr" and not _has_weights(data, smoothing):
        raise InputError("A deterministic continuous policy has no importance weights. Use auto, or add --smoothing")


def _check_size(policies: int, data: Dataset, cluster: np.ndarray | None, fits: int, horizon: int | None) -> None:
    if horizon is not None and not (isinstance(horizon, numbers.Integral) and 1 <= horizon <= _MAX_HORIZON):
        raise InputError(f"--horizon is a whole number of steps from 1 to {_MAX_HORIZON:,}, not {horizon}")
    episodes = len(data.episode_ends)
    units, kind = (episodes, "episodes") if cluster is None else (int(cluster.max()) + 1, "clusters")
    if fits < 3 or units < max(fits, _MIN_EPISODES) or not policies:
        raise InputError(
            f"{data.source}: ranking needs a policy, --fits of at least 3 and {max(fits, _MIN_EPISODES)} {kind}; "
            f"there are {policies}, {fits} and {units}"
        )
    if isinstance(space := data.action_space, Discrete):
        hint = ". If few of them occur, read the table with --action-type labels"
        limits.check_choices_fit(data.source, len(data.usable), space.count, (policies + 1) // 2, hint)


def _from_resets(
    policies: Mapping[str, targets.Candidate], data: Dataset, fits: int
) -> tuple[dict[str, targets.Candidate], Dataset]:
    """Keeps one unweighted episode for each true start, and checks and cuts the policies that are arrays to match."""
    columns = {name: np.asarray(x) for name, x in policies.items() if not callable(x)}
    for name, column in columns.items():
        checks.FieldChecker(data.source, len(data.usable)).vectors(column, name)
    started, rows = boundaries.from_resets(data)
    if len(started.episode_ends) < min(max(fits, _MIN_EPISODES), len(data.episode_ends)):
        raise InputError(f"{data.source}: too few start states. {boundaries.notes_on(data)[0]}")
    if started.episode_weights is not None:
        rows[rows] = sample_weights.thinned(started.episode_weights)[started.episode_of_step]
        started = operations.thinned(started)
    return {**policies, **{name: column[rows] for name, column in columns.items()}}, started


def _within(
    horizon: int | None, policies: Mapping[str, targets.Candidate], data: Dataset
) -> tuple[dict[str, targets.Candidate], Dataset]:
    """Keeps the steps within the horizon, and cuts the policies that are arrays to match."""
    rows = data.time_of_step < (horizon or len(data.usable))
    columns = {name: np.asarray(policy) for name, policy in policies.items() if not callable(policy)}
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


def _ranked(
    names: list[str],
    found: Estimates,
    gained: list[Estimate],
    checked: list[Diagnostics],
    out_of_support: list[bool],
    confidence: float,
) -> list[Ranked]:
    order = np.lexsort([-np.nan_to_num(found.value[:-1], nan=-np.inf), out_of_support])
    ranked = []
    for i in order:
        gain = gained[i]
        if found.resampled and checked[i].warnings:  # few episodes may carry the weight, which a linear error misses
            gain = intervals.spanning(gain, found.resampled(i, -1))
        alone, from_best = (found.interval(i, less, confidence) for less in (None, order[0]))
        other_estimates = {name: float(values[i]) for name, values in found.other_estimates.items()}
        ranked.append(Ranked(names[i], alone, from_best, gain, checked[i], other_estimates))
    return ranked


def _notes(inputs: Inputs, found: Estimates) -> list[str]:
    data = inputs.data
    horizon = inputs.horizon
    length = "an unlimited horizon" if horizon is None else f"{horizon:,} steps"
    within = "" if inputs.cluster is None else f" in {inputs.cluster.max() + 1:,} independent clusters"
    notes = [
        f"Values are returns discounted by {inputs.config.discount:g} over {length}, from the first states of "
        f"{len(data.episode_ends):,} episodes{within}.",
        *found.notes,
    ]
    if beyond := fqe.steps_beyond_the_log(data, horizon):
        notes.append(f"No episode reaches the horizon's last {beyond:,} steps, so they are taken to be like the rest.")
    if smoothing := inputs.smoothing:
        notes.append(f"Each policy is judged with Gaussian noise of {smoothing:g} times half the action range.")
    return notes

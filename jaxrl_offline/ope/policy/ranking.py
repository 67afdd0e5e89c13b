"""Ranking policies from logged episodes alone, by an estimator that suits the data, with a verdict on the best."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxrl_offline import settings
from jaxrl_offline.data import Dataset, Discrete, checks, clusters, operations, sample_weights
from jaxrl_offline.data.checks import boundaries, limits
from jaxrl_offline.data.columns.names import normal_name
from jaxrl_offline.dynamics import Config as DynamicsConfig
from jaxrl_offline.dynamics import fit as fit_dynamics
from jaxrl_offline.dynamics import load_or_fit
from jaxrl_offline.envs import acting
from jaxrl_offline.errors import InputError, suggestion
from jaxrl_offline.estimators import duality, fqe, intervals
from jaxrl_offline.ope.policy import targets
from jaxrl_offline.ope.policy.comparing import Ranking, ranking_of
from jaxrl_offline.ope.policy.methods import METHODS, Method, one_step
from jaxrl_offline.ope.policy.methods.fits import Fits
from jaxrl_offline.ope.policy.methods.interface import Estimates, Inputs
from jaxrl_offline.ope.verdict import Measure
from jaxrl_offline.runs.leakage import overlap

_MIN_EPISODES = 5
_MAX_HORIZON = 1_000_000
_LITTLE_WEIGHT = 0.1
_THINNED = (
    "Episodes were dropped at random, by their weights, to leave an unweighted sample. "
    "For one-step episodes, ope bandit --weight uses them all."
)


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
    baseline: str | None = None,
    cost: Iterable[str] | Mapping[Any, float] = (),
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

    `baseline` names the policy that takes the logging policy's place in the comparison. In a one-step log, `cost` gives
    actions a cost in the reward's units.
    """
    data.require_vectors("judging a policy")
    data.require_rewards("judging a policy")
    config = config or fqe.Config()
    intervals.check_confidence(confidence)
    settings.check(config)
    _check_choices(estimator, dice, data, smoothing)
    _check_baseline(baseline, list(policies))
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
    check_horizon(steps)
    _check_size(len(policies), data, cluster, fits)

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
        return ranking_of(inputs, _estimates(inputs, estimator, cost), warnings, baseline, _measure(data, bool(cost)))

    ranking = ranking_over(steps, dynamics_file)
    is_decided = ranking.verdict.outcome in ("better", "worse")
    if horizon is None and is_decided and _weight_past_the_log(data, config.discount) > _LITTLE_WEIGHT:
        ranking = _unless_contradicted(ranking, ranking_over(int(data.episode_lengths.max()), None))
    return dataclasses.replace(ranking, notes=(*ranking.notes, *on_starts, *thinning))


def _estimates(inputs: Inputs, estimator: Method, cost: Any) -> Estimates:
    data = inputs.data
    if estimator in ("auto", "wdr") and one_step.suits(inputs):
        return one_step.estimate(inputs, cost)
    data.require_every_reward("this estimator")
    if cost:
        raise InputError("--cost needs one-step episodes with discrete actions, and --estimator auto or wdr")
    return METHODS[estimator](Fits(inputs))


def _measure(data: Dataset, has_costs: bool) -> Measure:
    name = data.reward_name or "reward"
    if data.is_one_step:
        return Measure.of_mean(name, data.less_is_better, has_costs)
    return Measure("return" if normal_name(name) in ("reward", "rewards") else f"total {name}", data.less_is_better)


def _check_baseline(baseline: str | None, names: list[str]) -> None:
    if baseline is not None and baseline not in names:
        raise InputError(f"--baseline {baseline} is not among the candidates. {suggestion(baseline, names)}")
    if [baseline] == names:
        raise InputError(f"{baseline} is the only candidate, so it cannot be the baseline too")


def _weight_past_the_log(data: Dataset, discount: float) -> float:
    """The share of an unlimited horizon's discounted steps that would follow the episodes' cuts."""
    is_cut = ~data.steps.terminal[data.episode_ends - 1]
    past = discount**data.episode_lengths
    return float(np.sum(is_cut * past) / np.sum(1 - past + is_cut * past)) if is_cut.any() else 0.0


def _unless_contradicted(unlimited: Ranking, logged: Ranking) -> Ranking:
    """Marks a verdict as untrusted if it holds only on the assumption that episodes go on after their last rows."""
    said = unlimited.verdict
    gain = next(policy.gain for policy in logged.policies if policy.name == said.candidate)
    improvement = gain.times(said.measure.sign)
    if improvement.low > 0 if said.outcome == "better" else improvement.high < 0:
        return unlimited
    cause = (
        f"it looks {said.outcome} only by a guess at what follows the episodes' last rows. Over the logged steps the "
        f"gain is {gain.value:+.3g} ({gain.low:+.3g} to {gain.high:+.3g}). If nothing follows, pass --horizon "
        f"{logged.horizon}, and if the episodes go on, --horizon unlimited"
    )
    return dataclasses.replace(unlimited, verdict=dataclasses.replace(said, outcome="untrusted", causes=(cause,)))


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


def check_horizon(horizon: int | None) -> None:
    if horizon is not None and not (isinstance(horizon, numbers.Integral) and 1 <= horizon <= _MAX_HORIZON):
        raise InputError(f"--horizon is a whole number of steps from 1 to {_MAX_HORIZON:,}, not {horizon}")


def _check_size(policies: int, data: Dataset, cluster: np.ndarray | None, fits: int) -> None:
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

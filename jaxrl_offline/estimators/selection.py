"""Ranking policies from logged episodes alone, by an estimator that suits the data."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

import numpy as np

from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import behavior, diagnostics, fqe, intervals, models, sequential, targets
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.statistic import Statistic
from jaxrl_offline.float64 import float64

_MIN_EPISODES = 5
_FEW_EPISODES = 30
_MAX_UNLIKE_ACTIONS = 0.25
_MAX_PADDED_STEPS = 200_000_000


@dataclasses.dataclass(frozen=True)
class Ranked:
    name: str
    estimate: Estimate
    versus_best: Estimate
    """This policy less the first in the ranking, paired."""
    versus_behavior: Estimate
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


def rank_policies(
    policies: Mapping[str, targets.PolicyFunction],
    data: Dataset,
    config: fqe.Config | None = None,
    *,
    estimator: Literal["auto", "fqe", "wdr"] = "auto",
    smoothing: float = 0.0,
    fits: int = 4,
    confidence: float = 0.95,
    seed: int = 0,
) -> Ranking:
    """Estimates each named policy's discounted return from the start states of `data`.

    A policy maps a batch of observations, and their masks if the data have them, to actions or to probabilities of
    discrete actions. Discrete policies get weighted DR with Q cross-fitted over `fits` folds. Continuous ones are
    deterministic and have no density, so they get FQE refitted on `fits` resamples, unless `smoothing` adds noise.
    """
    config = config or fqe.Config()
    episodes = len(data.episode_ends)
    intervals.check_confidence(confidence)
    discrete = isinstance(data.action_space, Discrete)
    if estimator == "auto":
        estimator = "wdr" if discrete or smoothing else "fqe"
    if not 0 <= smoothing <= 100 or (smoothing and discrete):
        raise InputError("--smoothing is a deviation from 0 to 100, and only for continuous actions")
    if estimator == "wdr" and not (discrete or smoothing):
        raise InputError("A deterministic continuous policy has no importance weights. Use fqe, or add --smoothing")
    if fits < 3 or episodes < max(fits, _MIN_EPISODES) or not policies:
        raise InputError(
            f"{data.source}: ranking needs a policy, --fits of at least 3 and {max(fits, _MIN_EPISODES)} episodes; "
            f"there are {len(policies)}, {fits} and {episodes}"
        )
    if estimator == "wdr" and len(policies) * episodes * int(data.episode_lengths.max()) > _MAX_PADDED_STEPS:
        raise InputError(
            f"{data.source}: {len(policies)} policies x {episodes:,} episodes x {data.episode_lengths.max():,} steps "
            f"in the longest exceed weighted DR's limit of {_MAX_PADDED_STEPS:,}. Use fewer policies or --estimator fqe"
        )

    asked, log_prob = targets.query(policies, data, smoothing, seed)
    if estimator == "wdr":
        assert log_prob is not None
        found = _by_weighted_dr(data, asked, log_prob, config, fits, confidence, seed)
    else:
        found = _by_fqe(data, asked, config, fits, confidence, seed)

    estimated = estimator == "wdr" and data.behavior_log_prob is None
    notes = [
        f"Values are returns discounted by {config.discount:g} over an unlimited horizon, from the first states of "
        f"{episodes:,} episodes.",
        found.note,
    ]
    if estimated:
        notes.append("The propensities are estimated, by a cross-fitted network, and the result rests on them.")
    if smoothing:
        notes.append(f"Each policy is judged with Gaussian noise of {smoothing:g} times half the action range.")
    ranked = [Ranked(name, *found.estimates[i], found.diagnostics[i]) for i, name in enumerate(policies)]
    ranked.sort(key=lambda policy: -np.nan_to_num(policy.estimate.value, nan=-np.inf))
    return Ranking(ranked, found.behavior, estimator, config.discount, estimated, tuple(notes))


@dataclasses.dataclass(frozen=True)
class _Found:
    estimates: list[tuple[Estimate, Estimate, Estimate]]  # alone, less the best, less the behaviour policy
    behavior: Estimate
    diagnostics: list[Diagnostics]
    note: str


def _by_fqe(data: Dataset, asked: fqe.Targets, config: fqe.Config, fits: int, confidence: float, seed: int) -> _Found:
    episodes = len(data.episode_ends)
    # A Bayesian bootstrap (Rubin 1981), which unlike the plain one keeps some weight on every episode.
    weights = episodes * np.random.default_rng(seed).dirichlet(np.ones(episodes), fits)
    fit = fqe.fit(data, asked, weights, config, seed)
    values = fit.value[:-1]
    own = fit.value[-1]
    best = values[np.nan_to_num(values.mean(axis=1), nan=-np.inf).argmax()]

    def spread(draws: np.ndarray) -> Estimate:
        return intervals.around(float(draws.mean()), draws.std(ddof=1) * np.sqrt(1 + 1 / fits), fits - 1, confidence)

    found = []
    for share, warnings in zip(_unsupported(data, asked, seed), fit.warnings, strict=False):
        if share > _MAX_UNLIKE_ACTIONS:
            warnings.append(f"{share:.0%} of its actions are unlike those logged in similar states")
        if episodes < _FEW_EPISODES:
            warnings.append(f"{episodes} episodes are too few to trust a fitted value")
        found.append(Diagnostics(None, None, float(share), tuple(warnings)))
    note = (
        f"Estimator: fitted Q evaluation. Intervals come from {fits} refits on resampled episodes. They do not cover "
        "the Q-network's bias, which grows where a policy leaves the data."
    )
    return _Found([(spread(v), spread(v - best), spread(v - own)) for v in values], spread(own), found, note)


def _unsupported(data: Dataset, asked: fqe.Targets, seed: int) -> np.ndarray:
    scaler = Scaler.fit(data)
    if isinstance(data.action_space, Discrete):
        actions = np.arange(data.action_space.count)
        logged, own = (
            (x[..., None] == actions).astype(np.float32) for x in (data.steps.action, asked.here[:-1].argmax(axis=-1))
        )
    else:
        scale = data.steps.action.std(axis=0) + 1e-12
        logged = data.steps.action / scale
        own = asked.here[:-1, :, 0] / scale
    rows = np.random.default_rng(seed).permutation(len(logged))[:20_000]
    observation = np.asarray(scaler.standard_observation(data.steps.observation[rows]))
    return diagnostics.unsupported_actions(observation, logged[rows], data.episode_of_step[rows], own[:, rows])


def _by_weighted_dr(
    data: Dataset, asked: fqe.Targets, log_prob: np.ndarray, config: fqe.Config, fits: int, confidence: float, seed: int
) -> _Found:
    fold = models.assign_folds(len(data.episode_ends), seed, fits)
    fit = fqe.fit(data, asked, fold != np.arange(fits)[:, None], config, seed)
    q, v, following = fit.predict(fold[data.episode_of_step])
    logged = (
        behavior.cross_fit_log_probs(data, fold, seed) if data.behavior_log_prob is None else data.behavior_log_prob
    )

    # What would have followed a cut-off episode comes from the model, so that all values have one horizon.
    cut = data.episode_ends[~data.steps.terminal[data.episode_ends - 1]] - 1
    reward = np.tile(data.steps.reward.astype(np.float64), (len(q), 1))
    continued = reward[:, cut] + config.discount * following[:, cut]
    reward[:, cut] = np.where(data.usable[cut], continued, q[:, cut])

    lengths = data.episode_lengths
    padded = np.minimum(data.episode_starts[:, None] + np.arange(lengths.max()), len(logged) - 1)
    statistics: list[Statistic] = []
    found = []
    with float64():
        for i, own_log_prob in enumerate([*log_prob, logged]):
            log = sequential.DensityLog._make(
                [*(x[padded] for x in (reward[i], logged, own_log_prob, q[i], v[i])), lengths]
            )
            if i == len(log_prob):
                own = sequential.on_policy.statistic(log, config.discount)
                break
            statistics.append(sequential.wdr_or_model.statistic(log, config.discount))
            checked = diagnostics.of_episodes(log)
            found.append(dataclasses.replace(checked, warnings=(*checked.warnings, *fit.warnings[i])))
        best = statistics[int(np.nan_to_num([s.value() for s in statistics], nan=-np.inf).argmax())]
    # One seed gives every call the same resamples.
    estimates = [intervals.bootstrap_many([s, s - best, s - own], confidence, seed=seed) for s in statistics]
    note = (
        "Estimator: weighted doubly robust, with Q cross-fitted by episode. Intervals resample whole episodes. They do "
        "not cover the Q-network's bias, on which the estimate leans wherever few episodes carry the weight."
    )
    return _Found([(a, b, c) for a, b, c in estimates], intervals.bootstrap(own, confidence, seed=seed), found, note)

"""Ranking by rollouts in a learned model, whose uncertainty widens the intervals."""

import math

import jax
import numpy as np

from jaxrl_offline._util.progress import progress_bar
from jaxrl_offline.data import Box
from jaxrl_offline.data.returns import returns_to_go
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import clusters
from jaxrl_offline.estimators.gains import Influence, Spread
from jaxrl_offline.ope.policy import model_rollouts
from jaxrl_offline.ope.policy.methods import support
from jaxrl_offline.ope.policy.methods.fits import Fits
from jaxrl_offline.ope.policy.methods.interface import (
    Estimates,
    Inputs,
    covariance_of,
    sampling_spread,
    weighed,
    widened,
)

_STEPS_PER_LANE = 60_000
_STARTS = 96, 8192
_MAX_STEPS = 100_000
_TOLERANCE = 10.0
# As the share of steps out of distribution goes between these, a value moves from the plain return to the pessimistic.
_PESSIMISM_SHARES = 0.2, 0.4
_OUT_OF_SUPPORT_SHARE = 0.3
_MAX_WEIGHT_LEFT = 0.01


def obstacle(inputs: Inputs) -> str | None:
    """Says why no model rollouts can be made, or gives None if they can."""
    if columns := [name for name, policy in inputs.policies.items() if not callable(policy)]:
        return f"{columns[0]} is a column of actions, which cannot say what it would do in other states"
    if inputs.data.legal is not None:
        return "the model does not predict which actions are legal"
    if _steps(inputs) > _MAX_STEPS:
        return f"rollouts would pass the limit of {_MAX_STEPS:,} steps"
    return None


def estimate(fits: Fits) -> Estimates:
    inputs = fits.inputs
    if cause := obstacle(inputs):
        raise InputError(f"{inputs.data.source}: --estimator model cannot be used: {cause}")
    logged, of_tail = _logged_returns(fits)
    episode = _start_episodes(inputs)
    plan = _plan(fits, episode)
    with progress_bar("Rollouts", 0, len(inputs.policies), inputs.progress, "policies") as done:
        found = model_rollouts.roll_out(list(inputs.policies.values()), plan, done)
    plain, pessimistic, steps, out_of_distribution_steps, weight_left = map(np.stack, zip(*found, strict=True))

    members = plan.ensemble.members
    out_of_distribution = out_of_distribution_steps[:, :members].sum(axis=(1, 2)) / steps[:, :members].sum(axis=(1, 2))
    returns = plain + np.interp(out_of_distribution, _PESSIMISM_SHARES, [0, 1])[:, None, None] * (pessimistic - plain)
    by_member = np.vstack([returns[:, :members].mean(axis=2), np.zeros(members)])
    effect_of_noise = (returns[:, members:] - returns[:, : model_rollouts.NOISY_LANES]).mean(axis=(1, 2))
    at_stake = (plain - pessimistic)[:, :members].mean(axis=(1, 2))
    influence = _influence(returns[:, :members].mean(axis=1), episode, logged, inputs.cluster)

    def spread(sums: np.ndarray) -> Spread:
        # The members leave out one fold each, so theirs is a jackknife. Each gap counts as two standard errors.
        jackknife = covariance_of(weighed(sums, by_member)) * (members - 1) ** 2 / members
        shared = weighed(sums, np.append(effect_of_noise, 0))
        apart = np.where(sums != 0, sums * np.append(at_stake, 2 * of_tail), 0)
        found = widened(sampling_spread(influence, sums), (np.outer(shared, shared) + apart @ apart.T) / 4, np.inf)
        return widened(found, jackknife, members - 1)

    out_of_support = ~(out_of_distribution < _OUT_OF_SUPPORT_SHARE)
    warnings: list[list[str]] = [[] for _ in out_of_distribution]
    for policy in np.flatnonzero(out_of_support):
        warnings[policy].append(
            f"its rollouts leave the data for {out_of_distribution[policy]:.0%} of their steps, "
            "which are given the worst reward"
        )
    for policy in np.flatnonzero(weight_left.mean(axis=(1, 2)) > _MAX_WEIGHT_LEFT) if not inputs.horizon else ():
        warnings[policy].append(f"its rollouts have not ended after {_steps(inputs):,} steps. Give a --horizon")
    note = (
        f"Estimator: rollouts in a learned model, from {len(episode):,} starts. Intervals widen where its members "
        "disagree, where its own error changes the result, and where a rollout leaves the data. They do not cover an "
        "error that all members share, as when the observations are not the whole state."
    )
    notes = [note, fits.model.summary()]
    return Estimates(
        "model",
        influence.value,
        spread,
        support.check(inputs, warnings, out_of_distribution),
        notes,
        out_of_support=out_of_support,
    )


def _steps(inputs: Inputs) -> int:
    """Gives the largest number of steps that a rollout takes."""
    discount = inputs.config.discount
    if discount == 1:
        return inputs.horizon or 10 * int(inputs.data.episode_lengths.max())
    fading = math.ceil(math.log(model_rollouts.NEGLIGIBLE_WEIGHT, discount)) if discount else 1
    return min(fading, inputs.horizon or fading)


def _start_episodes(inputs: Inputs) -> np.ndarray:
    """Chooses the episodes that rollouts start from: a sample of them, or each about equally often."""
    data = inputs.data
    length = _steps(inputs)
    if data.steps.terminal[data.episode_ends - 1].all():
        length = min(length, int(data.episode_lengths.max()))
    count = int(np.clip(_STEPS_PER_LANE // length, *_STARTS))
    episodes = len(data.episode_ends)
    return np.resize(np.random.default_rng(inputs.seed).permutation(episodes), count - count % episodes or count)


def _plan(fits: Fits, episode: np.ndarray) -> model_rollouts.Plan:
    inputs = fits.inputs
    data = inputs.data
    worst = np.quantile(data.steps.reward, 0.01)
    smoothing = None
    if inputs.smoothing:
        box = data.action_space if isinstance(data.action_space, Box) else None
        bounds = (box.low, box.high) if box else (data.steps.action.min(axis=0), data.steps.action.max(axis=0))
        low, high = np.array(bounds, np.float32)
        smoothing = inputs.smoothing * (high - low) / 2, low, high
    reach = min(_steps(inputs), 3 * data.episode_lengths.mean() if not fits.is_cut.any() else np.inf)
    return model_rollouts.Plan(
        ensemble=fits.model.ensemble,
        starts=data.steps.observation[data.episode_starts[episode]],
        key=jax.random.key(inputs.seed),
        discount=np.float32(inputs.config.discount),
        steps=_steps(inputs),
        worst_reward=np.float32(min(worst, 0) if data.steps.terminal.any() else worst),  # it may end at once
        tolerance=np.float32(np.clip(reach / 10, 1, _TOLERANCE)),
        smoothing=smoothing,
    )


def _logged_returns(fits: Fits) -> tuple[np.ndarray, float]:
    """Gives each episode's return, and the standard error of the part that a Q-function adds to cut-off ones."""
    inputs = fits.inputs
    data = inputs.data
    reward = data.steps.reward.astype(np.float64)
    of_tail = 0.0
    if fits.tail > model_rollouts.NEGLIGIBLE_WEIGHT:
        fitted = fits.cross_fit(inputs.config, slice(-1, None))
        [reward] = fits.completed_rewards(fitted)
        of_tail = fits.tail * fitted.fit.value.std(ddof=1) * (inputs.fits - 1) / inputs.fits**0.5
    return returns_to_go(reward, data, inputs.config.discount)[data.episode_starts], of_tail


def _influence(returns: np.ndarray, episode: np.ndarray, logged: np.ndarray, cluster: np.ndarray | None) -> Influence:
    """Shares the sampling error among episodes, pairing each rollout with the episode whose start it takes."""
    value = np.append(returns.mean(axis=1), logged.mean())
    shares = [np.bincount(episode, own - own.mean(), len(logged)) / len(own) for own in returns]
    shares.append((logged - logged.mean()) / len(logged))
    return Influence(value, clusters.sums(np.transpose(shares), cluster).T)

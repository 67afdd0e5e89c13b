"""Ranking by rollouts in a learned model, whose uncertainty widens the intervals."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_offline._util.progress import progress_bar
from jaxrl_offline.data.returns import returns_to_go
from jaxrl_offline.data.rows import Rows
from jaxrl_offline.dynamics import Ensemble
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import clusters
from jaxrl_offline.estimators.gains import Influence, Spread
from jaxrl_offline.ope.policy import model_rollouts
from jaxrl_offline.ope.policy.methods import hidden_state, rollout_plan, support
from jaxrl_offline.ope.policy.methods.fits import Fits
from jaxrl_offline.ope.policy.methods.interface import (
    Estimates,
    Inputs,
    covariance_of,
    sampling_spread,
    weighed,
    widened,
)
from jaxrl_offline.ope.policy.methods.pessimism import Pessimism

_MAX_STEPS = 100_000
_MAX_WEIGHT_LEFT = 0.01


def obstacle(inputs: Inputs) -> str | None:
    """Says why no model rollouts can be made, or gives None if they can."""
    if columns := [name for name, policy in inputs.policies.items() if not callable(policy)]:
        return f"{columns[0]} is a column of actions, which cannot say what it would do in other states"
    if inputs.data.legal is not None:
        return "the model does not predict which actions are legal"
    if rollout_plan.steps(inputs) > _MAX_STEPS:
        return f"rollouts would pass the limit of {_MAX_STEPS:,} steps"
    return None


def estimate(fits: Fits) -> Estimates:
    inputs = fits.inputs
    data = inputs.data
    if cause := obstacle(inputs):
        raise InputError(f"{inputs.data.source}: --estimator model cannot be used: {cause}")
    logged, of_tail = _logged_returns(fits)
    episode = rollout_plan.start_episodes(inputs)
    plan = rollout_plan.plan(fits, episode)
    with progress_bar("Rollouts", 0, len(inputs.policies), inputs.progress, "policies") as done:
        each = model_rollouts.roll_out(list(inputs.policies.values()), plan, done)
    found = model_rollouts.Returns(*map(np.stack, zip(*each, strict=True)))
    predicted, gap = jax.device_get(_on_the_log(plan.ensemble, Rows.of(data)))
    pessimism = Pessimism.of(found, gap, plan, data)
    members = plan.ensemble.members
    plain = found.plain[:, :members]

    # The model's errors in the logged rewards recur in the rollouts, so they serve as a control variate.
    weight = fits.censoring.weight * inputs.config.discount**data.time_of_step
    errors = data.steps.reward - predicted.T
    missed = np.add.reduceat(weight * errors, data.episode_starts, axis=1)
    by_member = np.vstack([plain.mean(axis=2) + missed.mean(axis=1), np.zeros(members)])
    influence = _influence(plain.mean(axis=1), episode, logged, missed.mean(axis=0), inputs.cluster)
    for_choosing = influence.value[:-1] - pessimism.of_choice
    influence.value[:-1] -= pessimism.of_value

    def spread(sums: np.ndarray) -> Spread:
        # The members leave out one fold each, so theirs is a jackknife. What is at stake counts as two standard errors.
        jackknife = covariance_of(weighed(sums, by_member)) * (members - 1) ** 2 / members
        apart = np.where(sums != 0, sums * np.append(pessimism.at_stake / 2, of_tail), 0)
        return widened(widened(sampling_spread(influence, sums), apart @ apart.T, np.inf), jackknife, members - 1)

    warnings = pessimism.warnings()
    for policy in np.flatnonzero(found.weight_left.mean(axis=(1, 2)) > _MAX_WEIGHT_LEFT) if not inputs.horizon else ():
        warnings[policy].append(f"its rollouts have not ended after {plan.steps:,} steps. Give a --horizon")
    note = (
        f"Estimator: rollouts in a learned model, from {len(episode):,} starts. Intervals widen where its members "
        "disagree, where its own error changes the result, and where a rollout leaves the data. They do not cover an "
        "error that all members share, as when the observations are not the whole state."
    )
    notes = [note, fits.model.summary(), *fits.censoring.notes]
    estimates = Estimates(
        "model",
        influence.value,
        spread,
        support.check(inputs, warnings, pessimism.share),
        notes,
        out_of_support=pessimism.out_of_support,
        pessimistic=for_choosing,
    )
    return hidden_state.checked(estimates, np.broadcast_to(errors.mean(axis=0), (len(plain), len(weight))), fits)


@jax.jit
def _on_the_log(ensemble: Ensemble, rows: Rows) -> tuple[Array, Array]:
    """Gives each member's reward at every logged step, and its disagreement with the next member."""

    def of_row(row: Rows) -> tuple[Array, Array]:
        own = ensemble.predict_all(row.observation, row.action, row.time)
        return ensemble.reward(own), ensemble.disagreement(own, jax.tree.map(lambda x: jnp.roll(x, -1, axis=0), own))

    return jax.lax.map(of_row, rows, batch_size=4096)


def _logged_returns(fits: Fits) -> tuple[np.ndarray, float]:
    """Gives each episode's return, and the standard error of the part that a Q-function adds to cut-off ones."""
    inputs = fits.inputs
    data = inputs.data
    if fits.tail <= model_rollouts.NEGLIGIBLE_WEIGHT:
        reward = data.steps.reward.astype(np.float64)
        return returns_to_go(reward, data, inputs.config.discount)[data.episode_starts], 0.0
    fitted = fits.cross_fit(inputs.config, slice(-1, None))
    return fits.logged_returns(fitted), fits.tail * fitted.fit.value.std(ddof=1) * (inputs.fits - 1) / inputs.fits**0.5


def _influence(
    returns: np.ndarray, episode: np.ndarray, logged: np.ndarray, missed: np.ndarray, cluster: np.ndarray | None
) -> Influence:
    """Shares the sampling error among episodes, pairing each rollout with the episode whose start it takes."""

    def of_mean(terms: np.ndarray) -> np.ndarray:
        return (terms - terms.mean()) / len(terms)

    value = np.append(returns.mean(axis=1) + missed.mean(), logged.mean())
    shares = [np.bincount(episode, of_mean(own), len(logged)) + of_mean(missed) for own in returns]
    return Influence(value, clusters.sums(np.transpose([*shares, of_mean(logged)]), cluster).T)

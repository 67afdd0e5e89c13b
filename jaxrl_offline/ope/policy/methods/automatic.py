"""Chooses the estimator by what the log itself shows, and reports the other estimates with it."""

import dataclasses

import jax
import numpy as np
from jax import Array

from jaxrl_offline.data import select_episodes
from jaxrl_offline.data.rows import Rows, take
from jaxrl_offline.data.steps import Steps
from jaxrl_offline.dynamics import Ensemble
from jaxrl_offline.estimators import diagnostics, fqe
from jaxrl_offline.ope.policy import targets
from jaxrl_offline.ope.policy.methods import fitted_q, model_based, weighted_dr
from jaxrl_offline.ope.policy.methods.fits import Fits
from jaxrl_offline.ope.policy.methods.interface import Estimates

# Weights have collapsed if they leave both so few episodes and so small a share of them.
_FEW_EPISODES = 100
_SMALL_SHARE = 0.1
_CLEAR_WIN = 0.75  # noise makes a tie, which goes to FQE, since the model's noise is only Gaussian
_PROBED_ROWS = 10_000
_DRAWS = 4
_NOTABLE_GAP = 0.25  # of the standard deviation of the logged returns


def estimate(fits: Fits) -> Estimates:
    inputs = fits.inputs
    weighted = None if inputs.log_prob is None else weighted_dr.estimate(fits)
    if weighted and not _collapsed(weighted, len(inputs.data.episode_ends)):
        return _because(_noting_gaps(weighted, fits), "the importance weights hold up, and they correct the Q-network")
    start = "the importance weights collapse" if weighted else "the policies have no importance weights"
    if cause := model_based.obstacle(inputs):
        return _because(weighted or fitted_q.estimate(fits), f"{start}, and no model can be rolled out: {cause}")

    first_fit = fits.fit_q(inputs.config, slice(None), fits.in_member[:1])
    ratio = _error_ratio(fits, first_fit)
    evidence = f"{start}, and on held-out steps the model's squared error in the next value is {ratio:.2g} times FQE's"
    by_model = model_based.estimate(fits)
    if ratio < _CLEAR_WIN or (any(inputs.remembers) and not weighted):
        found = by_model
        if weighted:
            found = _with_support_of(weighted, dataclasses.replace(found, other_estimates={"wdr": weighted.value}))
        found = _warning_of_gaps(_noting_gaps(found, fits), first_fit.value[:, 0], fits)
        reason = evidence if ratio < _CLEAR_WIN else f"{start}, and a Q-function cannot follow a policy's memory"
        return _because(found, reason)

    found = weighted or fitted_q.estimate(fits)
    found = dataclasses.replace(
        found, other_estimates=found.other_estimates | {"model": by_model.value}, out_of_support=by_model.out_of_support
    )
    found = _checked_against(by_model, found, fits)
    return _because(found, f"{evidence}, where it would have to be under {_CLEAR_WIN}")


def _because(found: Estimates, reason: str) -> Estimates:
    return dataclasses.replace(found, notes=[f"auto chose {found.estimator}, because {reason}.", *found.notes])


def _collapsed(weighted: Estimates, episodes: int) -> bool:
    """Tests whether the median candidate's effective sample size is too small for importance weights."""
    size = np.median([own.effective_sample_size or 0 for own in weighted.diagnostics])
    return bool(size < min(_FEW_EPISODES, _SMALL_SHARE * episodes))


def _with_support_of(weighted: Estimates, found: Estimates) -> Estimates:
    """Adds weighted DR's warnings of missing support, which single-step ratios show even if the weights collapse."""
    pairs = zip(found.diagnostics, weighted.diagnostics, strict=True)
    checked = [own.with_warnings(*diagnostics.lack_of_support(theirs.unsupported_mass)) for own, theirs in pairs]
    return dataclasses.replace(found, diagnostics=checked)


def _noting_gaps(found: Estimates, fits: Fits) -> Estimates:
    """Notes where another estimator disagrees. As it has the weaker evidence, that does not void the verdict."""
    notes = list(found.notes)
    names = list(fits.inputs.policies)
    for rival, values in found.other_estimates.items():
        if apart := [names[policy] for policy in _far_outside(values, found, fits)]:
            notes.append(f"Warning: {rival} disagrees about {', '.join(apart)}. The log favours the one chosen.")
    return dataclasses.replace(found, notes=notes)


def _warning_of_gaps(by_model: Estimates, by_fqe: np.ndarray, fits: Fits) -> Estimates:
    """Warns where FQE and the model disagree. They share their rows, so those rows do not settle such a value.

    A policy that was trained to climb a Q-function can fool all of a model's members alike, and this is its sign.
    """
    assert by_model.out_of_support is not None
    checked = list(by_model.diagnostics)
    out_of_support = by_model.out_of_support.copy()
    for policy in _far_outside(by_fqe, by_model, fits):
        if not fits.inputs.remembers[policy]:
            checked[policy] = checked[policy].with_warnings(
                f"the estimators disagree: FQE says {fits.sign * by_fqe[policy]:.4g}"
            )
            out_of_support[policy] = True
    return dataclasses.replace(
        by_model,
        diagnostics=checked,
        out_of_support=out_of_support,
        other_estimates={"fqe": by_fqe} | by_model.other_estimates,
    )


def _far_outside(values: np.ndarray, found: Estimates, fits: Fits) -> list[int]:
    """Lists the candidates whose intervals miss these values by a notable gap."""
    margin = _NOTABLE_GAP * fits.scale
    count = len(fits.inputs.policies)
    intervals = (found.interval(policy, None, fits.inputs.confidence, quick=True) for policy in range(count))
    return [i for i, own in enumerate(intervals) if not own.low - margin <= values[i] <= own.high + margin]


def _checked_against(rival: Estimates, found: Estimates, fits: Fits) -> Estimates:
    """Warns of each value that the rival estimator contradicts, since the evidence does not rule the rival out."""
    assert rival.out_of_support is not None
    checked = list(found.diagnostics)
    for policy, own in enumerate(checked):
        ours, theirs = (x.interval(policy, None, fits.inputs.confidence, quick=True) for x in (found, rival))
        apart = ours.low > theirs.high or ours.high < theirs.low
        if rival.out_of_support[policy]:
            checked[policy] = own.with_warnings("its rollouts in a learned model leave the data")
        elif apart and abs(ours.value - theirs.value) > _NOTABLE_GAP * fits.scale:
            checked[policy] = own.with_warnings(
                f"the estimators disagree: the model says {fits.sign * theirs.value:.4g}"
            )
    return dataclasses.replace(found, diagnostics=checked)


def _error_ratio(fits: Fits, fit: fqe.Fit) -> float:
    """The model's squared error over the Q-network's, in predicting r + discount V(s') at held-out steps.

    Both are then judged on one target, in the units that matter. This is the median over the candidates.
    """
    inputs = fits.inputs
    episodes = np.random.default_rng(inputs.seed).permutation(np.flatnonzero(fits.fold == 0))
    lengths = inputs.data.episode_lengths[episodes]
    episodes = np.sort(episodes[lengths.cumsum() - lengths < _PROBED_ROWS])
    data = select_episodes(inputs.data, episodes, None)
    rows = Rows.of(data).ending_at(inputs.horizon)

    def backup(reward: np.ndarray, successor: np.ndarray, ending: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moved = dataclasses.replace(
            data, steps=Steps.of(data.steps.as_transitions()._replace(next_observation=successor))
        )
        asked, _ = targets.query(inputs.policies, moved, inputs.smoothing, inputs.seed)
        q, _, following = fit.regression.predict(fit.params, asked, Rows.of(moved), np.zeros(len(reward), int))
        return q[:-1], reward + inputs.config.discount * (1 - ending) * following[:-1]

    q, logged = backup(rows.reward, rows.next_observation, rows.terminal)
    ensemble = fits.model.ensemble
    member = fits.model.held_out_by[episodes][data.episode_of_step]
    predicted = []
    for draw in range(_DRAWS if ensemble.chance.any() else 1):
        step = rows.observation, rows.action, rows.time
        successor, reward, ending = jax.device_get(_model_step(ensemble, jax.random.key(draw), member, *step))
        predicted.append(backup(reward, successor, np.where(rows.time + 1 == inputs.horizon, 1, ending))[1])
    of_model, of_q = (np.sum(rows.usable * (x - logged) ** 2, axis=1) for x in (np.mean(predicted, axis=0), q))
    return float(np.nanmedian(of_model / np.maximum(of_q, np.finfo(np.float32).tiny)))


@jax.jit
def _model_step(
    ensemble: Ensemble, key: Array, member: Array, observation: Array, action: Array, time: Array
) -> tuple[Array, Array, Array]:
    own = take(ensemble.predict_all(observation, action, time), member, jax.numpy.arange(len(member)))
    return ensemble.outcome(key, observation, own, ensemble.chance)

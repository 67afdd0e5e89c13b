"""The direct method, with no importance weights: a model or FQE, whichever predicts held-out steps better."""

import dataclasses

import jax
import numpy as np
from jax import Array

from jaxrl_offline.data import select_episodes
from jaxrl_offline.data.rows import Rows, take
from jaxrl_offline.data.steps import Steps
from jaxrl_offline.dynamics import Ensemble
from jaxrl_offline.estimators import fqe
from jaxrl_offline.ope.policy import targets
from jaxrl_offline.ope.policy.methods import fitted_q, gaps, model_based
from jaxrl_offline.ope.policy.methods.fits import Fits
from jaxrl_offline.ope.policy.methods.interface import Estimates

_CLEAR_WIN = 0.75  # noise makes a tie, which goes to FQE, since the model's noise is only Gaussian
_DECISIVE_WIN = 0.1  # FQE then errs too much to be a check on the model
_PROBED_ROWS = 10_000
_DRAWS = 4


def estimate(fits: Fits) -> Estimates:
    found, reason = choose(fits)
    return found.because("direct", reason)


def choose(fits: Fits) -> tuple[Estimates, str]:
    """Returns the estimates of the model or of FQE, each checked against the other, and the reason for the choice."""
    inputs = fits.inputs
    if cause := model_based.obstacle(inputs):
        return fitted_q.estimate(fits), f"no model can be rolled out: {cause}"

    first_fit = fits.fit_q(inputs.config, slice(None), fits.in_member[:1])
    ratio = _error_ratio(fits, first_fit)
    evidence = f"on held-out steps the model's squared error in the next value is {ratio:.2g} times FQE's"
    by_model = model_based.estimate(fits)
    if ratio < _DECISIVE_WIN:
        return gaps.noted(dataclasses.replace(by_model, other_estimates={"fqe": first_fit.value[:, 0]}), fits), evidence
    if ratio < _CLEAR_WIN or any(inputs.remembers):
        reason = evidence if ratio < _CLEAR_WIN else "a Q-function cannot follow a policy's memory"
        return gaps.model_against_fqe(by_model, first_fit.value[:, 0], fits), reason
    found = gaps.fqe_against_model(fitted_q.estimate(fits), by_model, fits)
    return found, f"{evidence}, where it would have to be under {_CLEAR_WIN}"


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

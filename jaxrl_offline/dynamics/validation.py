"""Measures an ensemble's errors on the episodes that each member held out."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrl_offline.data.rows import Rows, take
from jaxrl_offline.dynamics.ensemble import Ensemble
from jaxrl_offline.dynamics.folds import Folds
from jaxrl_offline.dynamics.model import Error
from jaxrl_offline.nn import separate

_ROWS = 8192
_REPLAYS = 1024
_AHEAD = 1, 5, 25
# A column whose change is explained better than this is taken to be deterministic.
_UNEXPLAINED_BY_CHANCE = 0.05


class _Measured(NamedTuple):
    """All but `disagreement` are sums over one member's held-out rows."""

    continuing: Any
    change_error: Any
    endings: Any
    ending_loss: Any
    disagreement: Any
    replayed: Any
    """Each step ahead has the count and summed squared error of the observations, and then of the rewards."""


def measure(ensemble: Ensemble, steps: Rows, folds: Folds) -> tuple[Ensemble, tuple[Error, ...], float]:
    """Returns the ensemble with `chance` and `usual_disagreement` set, its replay errors, and its ending error."""
    found = separate.for_each(_measure, (ensemble, steps, folds), np.arange(ensemble.members))
    total = _Measured(*(x.sum(axis=0) for x in found))
    ensemble = ensemble.replace(
        chance=np.float32(total.change_error > _UNEXPLAINED_BY_CHANCE * total.continuing),
        usual_disagreement=np.float32(np.quantile(found.disagreement, 0.95)),
    )
    errors = []
    for ahead in _AHEAD:
        observations, observation_error, rewards, reward_error = total.replayed[ahead - 1].tolist()
        mean = observation_error / max(observations, 1)
        if observations or ahead == 1:
            errors.append(Error(ahead, mean if ensemble.scaler.states else mean**0.5, (reward_error / rewards) ** 0.5))
    rows = ensemble.members * _ROWS
    constant = -sum(count * np.log(count / rows) for count in (total.endings, rows - total.endings) if count)
    return ensemble, tuple(errors), float(total.ending_loss / constant) if constant else 0.0


def _measure(shared: tuple[Ensemble, Rows, Folds], member: Array) -> _Measured:
    ensemble, steps, folds = shared
    rows = take(steps, folds.held_out(member, _ROWS))
    own, other = ensemble.predict_pair(member, rows.observation, rows.action, rows.time)
    error = jnp.ones_like(rows.observation) if ensemble.scaler.states else ensemble.change_error(own, rows)
    return _Measured(
        continuing=rows.continues.sum(),
        change_error=jnp.where(rows.continues[:, None], error**2, 0).sum(axis=0),
        endings=rows.terminal.sum(),
        ending_loss=jnp.sum(optax.sigmoid_binary_cross_entropy(own.ending_logit, 1.0 * rows.terminal)),
        disagreement=ensemble.disagreement(own, other),
        replayed=_replay(ensemble, member, steps, folds.held_out(member, _REPLAYS)),
    )


def _replay(ensemble: Ensemble, member: Array, steps: Rows, first: Array) -> Array:
    params = ensemble.member(member)

    def step(observation: Array, ahead: Array) -> tuple[Array, Array]:
        logged = take(steps, first + ahead)
        live = logged.time == steps.time[first] + ahead  # so it is the same episode
        prediction = ensemble.predict(params, observation, logged.action, logged.time)
        following, reward, _ = ensemble.outcome(jax.random.key(ahead), observation, prediction, noise=0)
        miss = (following - logged.next_observation) / ensemble.scaler.observation_scale
        error = jnp.mean(miss != 0 if ensemble.scaler.states else miss**2, axis=-1)
        reward_error = ((reward - logged.reward) / ensemble.units["reward"][1]) ** 2
        seen = live & logged.continues
        return following, jnp.array([seen.sum(), jnp.sum(error, where=seen), live.sum(), jnp.sum(live * reward_error)])

    return jax.lax.scan(step, steps.observation[first], jnp.arange(max(_AHEAD)))[1]

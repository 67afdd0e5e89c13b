"""How much each row moves FQE's value, by taking its network as linear in the last layer (Hao et al. 2021).

The weights are the stationary ratios of those features, as in `duality.linear_ratios`. They give the estimate a
standard error with the degrees of freedom of the episodes, where a few refits would give it only a few.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline._util import linalg
from jaxrl_offline.data import Dataset
from jaxrl_offline.data.rows import Rows, take
from jaxrl_offline.estimators import fqe
from jaxrl_offline.estimators.fqe import Targets
from jaxrl_offline.estimators.q_function import QFunction
from jaxrl_offline.nn import separate

_SAMPLE = 65_536
_FAINT_FEATURE = 1e-5  # of the strongest one's variance
_DAMPING = 0.1


def row_weights(data: Dataset, targets: Targets, fit: fqe.Fit, seed: int) -> np.ndarray:
    """Gives weights, (policies, steps), whose sum against the Bellman residuals is about the value's error."""
    regression = fit.regression
    rng = np.random.default_rng(seed)
    delay = rng.integers(regression.unlogged_steps + 1, size=len(data.usable))
    rows = Rows.of(data).ending_at(regression.q_function.horizon, delay)
    sample = rng.permutation(len(delay))[:_SAMPLE]
    starts = rng.permutation(data.episode_starts)[:_SAMPLE]
    shared = regression.q_function, rows, targets, sample, starts, regression.config.discount
    found = separate.for_each(_ratios, shared, (np.arange(len(targets.here)), fit.params))
    return found.astype(np.float64) / len(delay)


def _ratios(shared: tuple[QFunction, Rows, Targets, Array, Array, Any], own: tuple[Array, nn.Params]) -> Array:
    q_function, rows, targets, sample, starts, discount = shared
    policy, members = own
    target = take(targets, policy)

    def taken(params: nn.Params, row: Rows, action: Array) -> Array:
        return row.usable[..., None] * q_function.features(params, row.state, q_function.surely(action))

    def of_member(params: nn.Params) -> Array:
        some = take(rows, sample)
        here = taken(params, some, target.action[sample])
        going_on = discount * ~some.terminal
        following = going_on[:, None] * q_function.features(params, some.next_state, target.following[sample])
        first = take(rows, starts).state._replace(time=jnp.zeros_like(starts))
        start = q_function.features(params, first, target.here[starts]).mean(axis=0)
        coefficients = _solve(here, following, start, jnp.mean(1 - going_on))
        return jax.lax.map(lambda x: taken(params, *x) @ coefficients, (rows, target.action), batch_size=4096)

    return jax.lax.map(of_member, members).mean(axis=0)


def _solve(here: Array, following: Array, start: Array, stopping: Array) -> Array:
    """Damped least squares in whitened features, since off the policy the equations can be close to singular."""
    variances, axes = linalg.eigh(here.T @ here / len(here))
    floor = _FAINT_FEATURE * variances[-1]
    whiten = axes * jnp.where(variances > floor, jnp.maximum(variances, floor) ** -0.5, 0)
    left, singular, right = linalg.thin_svd(((here - following) @ whiten).T @ (here @ whiten) / len(here))
    gain = singular / (singular**2 + (_DAMPING * stopping) ** 2)
    return whiten @ right.T @ (gain * (left.T @ (start @ whiten)))

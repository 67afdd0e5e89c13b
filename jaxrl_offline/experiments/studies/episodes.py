"""Logs of a tabular MDP in the form that the sequential estimators take."""

import jax
import numpy as np

from jaxrl_offline.data import Dataset
from jaxrl_offline.data.folds import FOLDS, assign_folds
from jaxrl_offline.estimators import fqe, sequential

_cross_fit = jax.jit(jax.vmap(fqe.tabular, (None,) * 7 + (0,)))


def _rounded_up(count: int) -> int:
    """Rounds a size up, so that logs of similar size get one shape and share their compiled programs."""
    return 2 ** int(np.ceil(np.log2(count)))


def tabular_log(data: Dataset, target: np.ndarray, discount: float, seed: int) -> sequential.DensityLog:
    """Pads the episodes into a log, with the target's Q cross-fitted by tabular FQE."""
    assert data.behavior_log_prob is not None
    action = data.steps.action
    reward = data.steps.reward
    state = data.steps.observation[:, 0].astype(int)
    fold = assign_folds(len(data.episode_ends), seed)[data.episode_of_step]
    fields = state, action, reward, data.steps.next_observation[:, 0].astype(int), data.steps.terminal
    rows = np.arange(_rounded_up(len(state)))
    weights = (fold[rows % len(state)] != np.arange(FOLDS)[:, None]) & (rows < len(state))
    q = np.asarray(_cross_fit(*(x[rows % len(state)] for x in fields), target, discount, 1.0 * weights))

    with np.errstate(divide="ignore"):
        log_prob = np.log(target[state, action])
    steps = reward, data.behavior_log_prob, log_prob, q[fold, state, action], np.sum(target * q, axis=-1)[fold, state]
    lengths = data.episode_lengths
    padded = np.minimum(data.episode_starts[:, None] + np.arange(_rounded_up(lengths.max())), len(state) - 1)
    return sequential.DensityLog._make([*(x[padded] for x in steps), lengths])

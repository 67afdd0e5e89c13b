"""A model of the policy that logged some episodes, for data that lack its probabilities."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.scaling import Scaler, mean_and_scale

_ROUNDS = 40
_STEPS_PER_ROUND = 100
_BATCH = 256
_HIDDEN = (64, 64)
_LR = 1e-3


def cross_fit_log_probs(data: Dataset, episode_fold: np.ndarray, seed: int = 0) -> np.ndarray:
    """Each logged action's log probability, or Gaussian log density, under a network that never saw its fold.

    A further fold picks each network's best moment, because an overfitted model is overconfident.
    """
    space = data.action_space
    fold = episode_fold[data.episode_of_step]
    keys = jax.random.split(jax.random.key(seed), int(episode_fold.max()) + 1)
    steps = data.steps.observation, data.legal, data.steps.action
    actions = space.count if isinstance(space, Discrete) else None
    with jax.default_matmul_precision("highest"):
        found = _fit_all(keys, steps, fold, Scaler.fit(data), mean_and_scale(data.steps.action), actions)
    return np.asarray(found, np.float64)[fold, np.arange(len(fold))]


@functools.partial(jax.jit, static_argnames="actions")
def _fit_all(
    keys: Array, steps: tuple, fold: Array, scaler: Scaler, action_units: tuple[Array, Array], actions: int | None
) -> Array:
    """Every step's log probability under each fold's network. `actions` is None if they are continuous."""
    folds = len(keys)
    centre, scale = action_units
    if actions:
        network = nn.categorical_actor(scaler.feature_size, actions, _HIDDEN)
    else:
        network = nn.mlp((scaler.feature_size,), _HIDDEN, 2 * len(centre))

    def log_prob(params: nn.Params, steps: tuple) -> Array:
        observation, legal, action = steps
        features = scaler.standard_observation(observation)
        output = network(params, features if legal is None else nn.Masked(features, legal))
        if actions:
            return output.log_prob(action)
        mean, log_std = jnp.split(output, 2, axis=-1)
        return nn.Normal(centre + scale * mean, jnp.log(scale) + jnp.clip(log_std, -5, 2)).log_prob(action)

    def fit_without(key: Array, held_out: Array) -> Array:
        def at(params: nn.Params, rows: Array) -> Array:
            return log_prob(params, jax.tree.map(lambda x: x[rows], steps))

        validation = (held_out + 1) % folds
        probe = jax.random.randint(key, (8192,), 0, len(fold))

        def step(learner: nn.Learner, key: Array) -> tuple[nn.Learner, None]:
            rows = jax.random.randint(key, (_BATCH,), 0, len(fold))
            weight = (fold[rows] != held_out) & (fold[rows] != validation)
            return learner.minimize(lambda p: (-jnp.mean(weight * at(p, rows)), None), _LR)

        def one_round(learner: nn.Learner, keys: Array) -> tuple[nn.Learner, Any]:
            score = jnp.sum(jnp.where(fold[probe] == validation, at(learner.params, probe), 0))
            return jax.lax.scan(step, learner, keys)[0], (score, learner.params)

        keys = jax.random.split(key, (_ROUNDS, _STEPS_PER_ROUND))
        _, (scores, history) = jax.lax.scan(one_round, nn.Learner.create(network.init(key)), keys)
        best = jax.tree.map(lambda x: x[jnp.nanargmax(scores)], history)
        return jax.lax.map(lambda row: log_prob(best, row), steps, batch_size=4096)

    return jax.vmap(fit_without)(keys, jnp.arange(folds))

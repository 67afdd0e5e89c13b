"""A model of the policy that logged some episodes, for data that lack its probabilities."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.rows import Rows, take
from jaxrl_offline.data.scaling import Scaler, mean_and_scale
from jaxrl_offline.nn.fitting import Training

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
    actions = space.count if isinstance(space, Discrete) else None
    with jax.default_matmul_precision("highest"):
        found = _fit_all(keys, Rows.of(data), fold, Scaler.fit(data), mean_and_scale(data.steps.action), actions)
    return np.asarray(found, np.float64)[fold, np.arange(len(fold))]


@functools.partial(jax.jit, static_argnames="actions")
def _fit_all(
    keys: Array, rows: Rows, fold: Array, scaler: Scaler, action_units: tuple[Array, Array], actions: int | None
) -> Array:
    """Every step's log probability under each fold's network. `actions` is None if they are continuous."""
    folds = len(keys)
    centre, scale = action_units
    if actions:
        network = nn.categorical_actor(scaler.feature_size, actions, _HIDDEN)
    else:
        network = nn.mlp((scaler.feature_size,), _HIDDEN, 2 * len(centre))

    def log_prob(params: nn.Params, batch: Rows) -> Array:
        features = scaler.standard_observation(batch.observation)
        output = network(params, features if batch.legal is None else nn.Masked(features, batch.legal))
        if actions:
            return output.log_prob(batch.action)
        mean, log_std = jnp.split(output, 2, axis=-1)
        return nn.Normal(centre + scale * mean, jnp.log(scale) + jnp.clip(log_std, -5, 2)).log_prob(batch.action)

    def fit_without(key: Array, held_out: Array) -> Array:
        validation = (held_out + 1) % folds
        probe = jax.random.randint(key, (8192,), 0, len(fold))

        def loss(params: nn.Params, _: nn.Params, key: Array) -> Array:
            drawn = jax.random.randint(key, (_BATCH,), 0, len(fold))
            weight = (fold[drawn] != held_out) & (fold[drawn] != validation)
            return -jnp.mean(weight * log_prob(params, take(rows, drawn)))

        def one_round(index: Array, training: Training) -> Training:
            error = -jnp.sum(log_prob(training.average, take(rows, probe)), where=fold[probe] == validation)
            training = training.keep_best(error)
            return training.run(jax.grad(loss), index * _STEPS_PER_ROUND, _STEPS_PER_ROUND, lambda _: _LR)

        best = jax.lax.fori_loop(0, _ROUNDS, one_round, Training.start(key, network.init(key))).best
        return jax.lax.map(lambda row: log_prob(best, row), rows, batch_size=4096)

    return jax.vmap(fit_without)(keys, jnp.arange(folds))

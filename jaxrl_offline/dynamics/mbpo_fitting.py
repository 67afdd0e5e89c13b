"""Fitting MBPO's model as OfflineRL-Kit does: each member on its own bootstrap sample, until none improves."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline._util import arrays
from jaxrl_offline._util.progress import progress_bar
from jaxrl_offline.data import Dataset
from jaxrl_offline.data.rows import Rows, take
from jaxrl_offline.data.scaling import mean_and_scale
from jaxrl_offline.dynamics import mbpo
from jaxrl_offline.errors import InputError

FORMAT_VERSION = 1

# These are OfflineRL-Kit's.
_BATCH_SIZE = 256
_LEARNING_RATE = 1e-3
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 1000
_IMPROVEMENT = 0.01
_PATIENCE = 5  # epochs in which no member improves by that share

_OBSERVATION_SIZES = {"halfcheetah": 17, "hopper": 11, "walker2d": 17}
_MOST_MISJUDGED = 0.001  # of the rows


class Fit(NamedTuple):
    """Where a fit stands after a whole epoch. It is stored, so that the fit can go on."""

    learner: nn.Learner
    best: nn.Params
    """Each member's parameters as they were at its last clear improvement."""
    best_errors: Any
    epochs: Any
    stalled: Any
    """The number of epochs since any member improved."""
    format_version: Any = FORMAT_VERSION


def load_or_fit(path: Path, data: Dataset, start: mbpo.Model, steps: int, seed: int, progress: bool) -> mbpo.Model:
    """Fits `start` for at most the whole epochs nearest to `steps`, going on from any file at `path`."""
    rows = _rows_with_successors(data, start.termination)
    order = np.random.default_rng(seed).permutation(len(rows.reward))
    inputs = np.column_stack([rows.observation, rows.action])[order]
    targets = np.column_stack([rows.next_observation - rows.observation, rows.reward])[order]
    count = max(1, min(int(_HELD_OUT_SHARE * len(order)), _MOST_HELD_OUT))
    held_out, training = jax.device_put(((inputs[:count], targets[:count]), (inputs[count:], targets[count:])))
    input_mean, input_scale = mean_and_scale(inputs[count:])
    model = start.replace(input_mean=input_mean, input_scale=input_scale)

    fit = Fit(nn.Learner.create(model.params), model.params["members"], np.full(model.members, np.inf), 0, 0)
    if path.exists():
        stored = arrays.read(path)
        if stored.get("format_version", 0) > FORMAT_VERSION:
            raise InputError(f"{path}: was written by a later version, in format {stored['format_version']}")
        fit = arrays.filled(fit, stored, path)
    most_epochs = max(1, round(steps * _BATCH_SIZE / len(training[0])))
    with progress_bar("Dynamics", int(fit.epochs), most_epochs, progress, "epochs") as advance:
        while fit.epochs < most_epochs and fit.stalled < _PATIENCE:
            learner, errors = _epoch(jax.random.key(seed), int(fit.epochs), model, fit.learner, training, held_out)
            fit = after_epoch(fit, learner, np.asarray(errors))
            arrays.save(path, fit)
            advance(1)

    if not np.isfinite(fit.best_errors).all():
        raise InputError(f"{data.source}: the model of the dynamics diverged")
    best_first = jax.tree.map(lambda weights: weights[np.argsort(fit.best_errors)], fit.best)
    return model.replace(params=fit.learner.params | {"members": best_first})


def after_epoch(fit: Fit, learner: nn.Learner, errors: np.ndarray) -> Fit:
    improved = errors < (1 - _IMPROVEMENT) * fit.best_errors
    best = jax.tree.map(lambda *both: jax.vmap(jnp.where)(improved, *both), learner.params["members"], fit.best)
    stalled = 0 if improved.any() else fit.stalled + 1
    return Fit(learner, best, np.where(improved, errors, fit.best_errors), fit.epochs + 1, stalled)


@jax.jit
def _epoch(
    key: Array, epoch: int, model: mbpo.Model, learner: nn.Learner, training: tuple, held_out: tuple
) -> tuple[nn.Learner, Array]:
    inputs, targets = training
    bootstrap_key, order_key = jax.random.split(key)
    samples = jax.random.randint(bootstrap_key, (model.members, len(inputs)), 0, len(inputs))
    size = min(_BATCH_SIZE, len(inputs))
    order = jax.random.permutation(jax.random.fold_in(order_key, epoch), len(inputs))

    def step(learner: nn.Learner, places: Array) -> tuple[nn.Learner, None]:
        rows = samples[:, places]
        return learner.minimize(
            lambda params: (model.replace(params=params).loss(inputs[rows], targets[rows]), None), _LEARNING_RATE
        )

    learner, _ = jax.lax.scan(step, learner, order[len(order) % size :].reshape(-1, size))
    return learner, model.replace(params=learner.params).errors(*held_out)


def _rows_with_successors(data: Dataset, rule: mbpo.Termination | None) -> Rows:
    """Refuses a rule for another body or for other units, which would end the rollouts in the wrong places."""
    steps = Rows.of(data)
    fits_size = rule is None or steps.observation.shape[1] == _OBSERVATION_SIZES[rule]
    ended = np.asarray(mbpo.has_ended(rule, steps.next_observation)) if fits_size else ~steps.terminal
    if np.mean(ended & ~steps.terminal, where=steps.usable) > _MOST_MISJUDGED:
        raise InputError(
            f"{data.source}: --termination {rule} would end episodes where this log goes on. "
            "It fits only that body's observations, in their own units (--no-standardize)"
        )
    # Some logs put the next reset, or nothing, after a terminal.
    unexplained = steps.usable & steps.terminal & ~ended
    if unexplained.any() and rule in (None, "halfcheetah"):
        raise InputError(f"{data.source} has terminals, so it needs its own body's --termination, or --model default")
    return take(steps, steps.usable & ~unexplained)

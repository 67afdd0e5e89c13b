"""Trains an ensemble. Each member holds out some episodes, and keeps the parameters that predict them best."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrl_offline import nn, settings
from jaxrl_offline._util import arrays
from jaxrl_offline._util.progress import progress_bar
from jaxrl_offline.data import Dataset, clusters
from jaxrl_offline.data.folds import assign_folds
from jaxrl_offline.data.rows import Rows, take
from jaxrl_offline.dynamics import validation
from jaxrl_offline.dynamics.ensemble import Ensemble
from jaxrl_offline.dynamics.folds import Folds
from jaxrl_offline.dynamics.model import Model
from jaxrl_offline.errors import InputError
from jaxrl_offline.nn import separate
from jaxrl_offline.nn.fitting import Training, cosine_decay
from jaxrl_offline.settings import real, static

_ROUNDS = 25
_PATIENCE = 4  # rounds in which no member improves
_PASSES = 30
_DEFAULT_STEPS = 3000, 100_000
_AVERAGING = 0.02
_HELD_OUT_ROWS = 8192
_WARM_UP = 100
_DECAY = 0.03  # less extrapolates worse, and more hides the members' disagreement
_RULE = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99), optax.add_decayed_weights(_DECAY))


@dataclasses.dataclass(frozen=True)
class Config:
    """The model of the dynamics."""

    members: int = static(6, at_least=3, at_most=100)
    """Networks in the ensemble."""
    hidden: tuple[int, ...] = static((128, 128, 128), at_least=1)
    """Widths of each one's hidden layers."""
    steps: int | None = static(None, at_least=_ROUNDS)
    """The most gradient steps of each. Unset: 30 passes over the data, but from 3,000 to 100,000."""
    batch_size: int = static(128, at_least=1)
    """Transitions in each gradient step."""
    lr: float = real(3e-3, above=0)
    """Highest learning rate, which falls along a cosine."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Round:
    ensemble: Ensemble
    steps: Rows
    folds: Folds
    first: Any
    length: Any
    lr: Any
    batch_size: int = dataclasses.field(metadata={"static": True})


def fit(
    data: Dataset,
    config: Config | None = None,
    seed: int = 0,
    *,
    timed: bool = False,
    progress: bool = False,
    checkpoint: Path | None = None,
) -> Model:
    """Learns the successor, the reward and the ending. With `timed`, they may depend on a step's time as well.

    The fit is saved to `checkpoint` as it goes, and goes on from there. That file must be of the same arguments.
    """
    config = config or Config()
    settings.check(config)
    cluster = clusters.of(data)
    if cluster.max() < 2:
        raise InputError(f"{data.source}: a model needs 3 independent episodes, so that its members can hold some out")
    held_out_by = assign_folds(len(cluster), seed, config.members, cluster)
    count = int(held_out_by.max()) + 1
    ensemble = Ensemble.untrained(data, config.hidden, timed)
    steps, split = jax.device_put((Rows.of(data), Folds.of(data, held_out_by)))
    length = (config.steps or default_steps(data, config.batch_size)) // _ROUNDS
    index = np.arange(count)
    members = separate.for_each(_start, ensemble, separate.raw_keys(seed, count))

    errors = []
    if checkpoint and checkpoint.exists():
        stored = arrays.read(checkpoint)
        members = arrays.filled({"members": members}, stored, checkpoint)["members"]
        errors = list(stored["errors"])
    with progress_bar("Dynamics", len(errors) * length, _ROUNDS * length, progress) as advance:
        while len(errors) < _ROUNDS and not _has_stalled(errors):
            shared = _Round(ensemble, steps, split, len(errors) * length, length, config.lr, config.batch_size)
            members = separate.for_each(_train, shared, (index, members))
            errors.append(members.best_error)
            if checkpoint:
                arrays.save(checkpoint, {"members": members._asdict() | {"index": index}, "errors": np.array(errors)})
            advance(length)
    if not np.isfinite(members.best_error).all():
        raise InputError(f"{data.source}: the model of the dynamics diverged")
    ensemble, by_steps, of_ending = validation.measure(ensemble.replace(params=members.best), steps, split)
    return Model(ensemble, held_out_by, by_steps, of_ending, len(errors) * length, data.fingerprint)


def default_steps(data: Dataset, batch_size: int = Config.batch_size) -> int:
    return int(np.clip(_PASSES * len(data) / batch_size, *_DEFAULT_STEPS))


def _has_stalled(errors: list[np.ndarray]) -> bool:
    return len(errors) > _PATIENCE and np.array_equal(errors[-1], errors[-1 - _PATIENCE])


def _start(ensemble: Ensemble, key: Array) -> Training:
    return Training.start(key, ensemble.network.init(key), _RULE)


def _train(shared: _Round, own: tuple[Array, Training]) -> Training:
    member, training = own

    def loss(params: nn.Params, _: nn.Params, key: Array) -> Array:
        batch = take(shared.steps, shared.folds.training(key, member, shared.batch_size))
        return shared.ensemble.loss(params, batch)[0]

    def rate(count: Array) -> Array:
        warm_up = jnp.minimum(1, (count + 1) / _WARM_UP)
        return shared.lr * cosine_decay(count / (_ROUNDS * shared.length), floor=0.01) * warm_up

    training = training.run(jax.grad(loss), shared.first, shared.length, rate, _AVERAGING, _RULE)
    _, error = shared.ensemble.loss(training.average, take(shared.steps, shared.folds.held_out(member, _HELD_OUT_ROWS)))
    return training.keep_best(error)

"""Gradient clipping, weight decay and a learning-rate schedule around any optimiser."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline.nn.learner import Optimizer, Params

Decay = Literal["cosine", "linear"]


class _Counted(NamedTuple):
    steps: Array
    inner: optax.OptState


def rate_factor(step: ArrayLike, warmup_steps: int, decay: Decay | None, decay_steps: int) -> Array:
    """Rises linearly to 1 over the warm-up, and then falls to 0 at `decay_steps` (Loshchilov and Hutter 2017)."""
    rising = jnp.minimum((step + 1) / max(warmup_steps, 1), 1)
    if decay is None:
        return rising
    done = jnp.clip((step - warmup_steps) / (decay_steps - warmup_steps), 0, 1)
    return rising * (1 - done if decay == "linear" else (1 + jnp.cos(jnp.pi * done)) / 2)


def regularized(
    at_rate: Callable[[Any], Optimizer],
    rate: ArrayLike,
    max_gradient_norm: ArrayLike | None,
    weight_decay: ArrayLike | None,
    schedule: Callable[[Array], Array] | None,
) -> Optimizer:
    """Clips the gradients, steps at the scheduled rate, and decays the weights apart (Loshchilov and Hutter 2019).

    Only a schedule adds to the optimiser's state, so stored arrays otherwise keep their names.
    """

    def init(params: Params) -> optax.OptState:
        inner = at_rate(rate).init(params)
        return _Counted(jnp.zeros((), jnp.int32), inner) if schedule else inner

    def update(updates: Any, state: Any, params: Any = None, **extra_args: Any) -> tuple[Any, optax.OptState]:
        own_rate = rate * schedule(state.steps) if schedule else rate
        if max_gradient_norm is not None:
            updates = optax.tree.scale(1 / jnp.maximum(optax.tree.norm(updates) / max_gradient_norm, 1), updates)
        optimizer = optax.with_extra_args_support(at_rate(own_rate))
        updates, inner = optimizer.update(updates, state.inner if schedule else state, params, **extra_args)
        if weight_decay is not None:
            updates = jax.tree.map(lambda step, x: step - own_rate * weight_decay * x, updates, params)
        return updates, _Counted(state.steps + 1, inner) if schedule else inner

    return optax.GradientTransformationExtraArgs(init, update)

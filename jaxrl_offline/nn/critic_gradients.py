"""Fast gradients for a critic loss that needs Q at many proposed actions for each state, as CQL's does."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_offline.nn import fast_paths
from jaxrl_offline.nn.learner import Params
from jaxrl_offline.nn.networks import Network

Loss = Callable[[Array, Array, Any], tuple[Array, Any]]
"""(Q at the logged actions, Q at the proposals, `per_state`) -> (the mean loss over states, mean metrics)"""


def critic_grad(
    key: Array,
    loss: Loss,
    critics: Network,
    params: Params,
    observation: Array,
    action: Array,
    proposals: Array,
    per_state: Any,
    samples: int = 0,
) -> tuple[Params, Any]:
    """Returns the gradient of `loss` with respect to the critics' parameters, and its metrics.

    `proposals` has the shape (batch, proposals, size), and `per_state` is any tree with the batch first. The gradient
    is exact, and is taken in blocks of states that fit a CPU's cache. With `samples` it is an unbiased estimate, whose
    backward pass goes through only that many proposals. The loss must then never fall as a proposal's Q rises.
    """
    actions = jnp.hstack([action[:, None], proposals])
    state = jax.tree.map(lambda x: x[:, None], observation)
    if samples:
        return _sampled_grad(key, loss, critics, params, state, actions, per_state, samples)

    def block_loss(params: Params, block: tuple) -> tuple[Array, Any]:
        state, actions, per_state, dropout_keys = block
        q = critics(params, state, actions, key=dropout_keys[0])
        return loss(q[..., 0], q[..., 1:], per_state)

    rows = state, actions, per_state, jax.random.split(key, len(action))
    return fast_paths.blockwise_grad(block_loss, params, rows, 2 * actions.shape[1])


def _sampled_grad(
    key: Array, loss: Loss, critics: Network, params: Params, state: Array, actions: Array, per_state: Any, samples: int
) -> tuple[Params, Any]:
    """Estimates the gradient from a sample of the proposals, weighted by the loss's slope in each one's Q."""

    def values_by_state(block: tuple[Array, Array]) -> Array:
        return critics(params, *block).swapaxes(0, 1)

    every_q = fast_paths.blockwise(values_by_state, (state, actions), 2 * actions.shape[1]).swapaxes(0, 1)
    proposal_q = every_q[..., 1:]
    slopes, _ = jax.grad(loss, argnums=1, has_aux=True)(every_q[..., 0], proposal_q, per_state)
    drawn, factors = draw_by_weight(slopes, jax.random.uniform(key, (len(actions),)), samples)
    chosen = jnp.hstack([actions[:, :1], jnp.take_along_axis(actions[:, 1:], drawn[..., None], axis=1)])

    def surrogate(params: Params) -> tuple[Array, Any]:
        q = critics(params, state, chosen, key=jax.random.fold_in(key, 1))
        value, metrics = loss(q[..., 0], proposal_q, per_state)
        return value + jnp.sum(factors * q[..., 1:]), metrics

    return jax.grad(surrogate, has_aux=True)(params)


def draw_by_weight(weights: Array, offset: Array, count: int) -> tuple[Array, Array]:
    """Draws actions (batch, count) and factors (critics, batch, count) whose sum of factor * f(action) has the mean
    sum(weights * f), for weights (critics, batch, actions) and a uniform `offset`.

    Systematic resampling (Kitagawa 1996) from the critics' mean weights, so that they share the actions.
    """
    chex.assert_shape(offset, weights.shape[1:2])
    shared = weights.mean(axis=0)
    cumulative = shared.cumsum(axis=-1)
    points = (jnp.arange(count) + offset[:, None]) / count * cumulative[:, -1:]
    drawn = jnp.sum(cumulative[:, None, :-1] <= points[..., None], axis=-1)
    own = jnp.take_along_axis(weights, drawn[None], axis=-1)
    return drawn, own * cumulative[:, -1:] / jnp.maximum(count * own.mean(axis=0), 1e-30)

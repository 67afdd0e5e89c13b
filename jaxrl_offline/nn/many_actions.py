"""The gradient of a loss that sums up the critics' values over many actions at each state, as CQL's does."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_offline.nn import fast_paths
from jaxrl_offline.nn.distributions import TanhNormal
from jaxrl_offline.nn.learner import Params
from jaxrl_offline.nn.networks import Network


class ManyActions(NamedTuple):
    """Each field has the batch first."""

    observation: Array
    actions: Array
    """The logged action, then the others."""
    log_density: Array
    """Of the last actions, which are those that are summed up."""
    target: Any
    """Whatever the loss needs for each state."""
    floor: Array | None = None
    """The least that the value of each of the last actions counts as."""

    def summed_up(self, summary: "Summary", q: Array) -> Array:
        return summary(q if self.floor is None else jnp.maximum(q, self.floor), self.log_density)


Summary = Callable[[Array, Array], Array]
"""(values of the last actions, log_density) -> a value for each critic and state, with no negative slope"""
Loss = Callable[[Array, Array, Any], tuple[Array, Any]]
"""(values of the logged action, summary, target) -> (mean loss, means)"""


def proposals(key: Array, logged: Array, here: TanhNormal, following: TanhNormal, count: int) -> tuple[Array, ...]:
    """CQL's three proposals: uniform, the policy at s, and the policy at s'.

    Gives the `actions` and `log_density` of `ManyActions`, and `count` actions at s' to back up, with the draw first.
    """
    uniform_key, here_key, next_key = jax.random.split(key, 3)
    own = here.draw(here_key, count)
    later = following.draw(next_key, count + 1)
    uniform = 2 * fast_paths.noise(jax.random.uniform, uniform_key, own.action.shape) - 1
    uniform_log_density = jnp.full_like(own.log_prob, -logged.shape[-1] * math.log(2))
    actions = jnp.concatenate([logged[None], uniform, own.action, later.action[1:]])
    log_density = jnp.concatenate([uniform_log_density, own.log_prob, later.log_prob[1:]])
    return actions.swapaxes(0, 1), log_density.T, later.action[:count]


def many_actions_grad(
    key: Array, loss: Loss, summary: Summary, critics: Network, params: Params, inputs: ManyActions, samples: int
) -> tuple[Params, Any]:
    """Exact if `samples` is 0. Otherwise unbiased, with a backward pass through only that many actions."""
    if samples:
        return _sampled_grad(key, loss, summary, critics, params, inputs, samples)

    def block_loss(params: Params, block: tuple[ManyActions, Array]) -> tuple[Array, Any]:
        rows, dropout_keys = block
        q = critics(params, rows.observation[:, None], rows.actions, key=dropout_keys[0])
        return loss(q[..., 0], rows.summed_up(summary, q[..., -rows.log_density.shape[1] :]), rows.target)

    batch_size, actions = inputs.actions.shape[:2]
    return fast_paths.blockwise_grad(block_loss, params, (inputs, jax.random.split(key, batch_size)), 2 * actions)


def _sampled_grad(
    key: Array, loss: Loss, summary: Summary, critics: Network, params: Params, inputs: ManyActions, samples: int
) -> tuple[Params, Any]:
    """The summary's gradient is Q's, averaged by the summary's slopes. A few actions stand for that average."""
    observation = inputs.observation[:, None]
    count = inputs.log_density.shape[1]
    candidates = inputs.actions[:, -count:]

    def values_by_state(block: tuple[Array, Array]) -> Array:
        return critics(params, *block).swapaxes(0, 1)

    every_q = fast_paths.blockwise(values_by_state, (observation, candidates), 2 * count).swapaxes(0, 1)
    value, backward = jax.vjp(lambda q: inputs.summed_up(summary, q), every_q)
    [slopes] = backward(jnp.ones_like(value))
    drawn, factors = draw_by_weight(slopes, jax.random.uniform(key, (len(observation),)), samples)
    actions = jnp.hstack([inputs.actions[:, :1], jnp.take_along_axis(candidates, drawn[..., None], axis=1)])

    def surrogate(params: Params) -> tuple[Array, Any]:
        q = critics(params, observation, actions, key=jax.random.fold_in(key, 1))
        # Zero in value, so the loss sees the exact summary, while its gradient flows through the drawn actions.
        gradient_only = (q - jax.lax.stop_gradient(q))[..., 1:]
        return loss(q[..., 0], value + jnp.sum(factors * gradient_only, axis=-1), inputs.target)

    return jax.grad(surrogate, has_aux=True)(params)


def draw_by_weight(weights: Array, offset: Array, count: int) -> tuple[Array, Array]:
    """Actions (batch, count) and factors (critics, batch, count) whose sum of factor * f(action) has the mean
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

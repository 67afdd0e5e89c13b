"""The networks, each as a pair of pure functions."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_offline.nn import fast_paths, modules
from jaxrl_offline.nn.distributions import Categorical, Normal, TanhNormal, pick
from jaxrl_offline.nn.layers import Hidden, Layers
from jaxrl_offline.nn.learner import Params
from jaxrl_offline.nn.masks import Observation, features_of, legal_actions
from jaxrl_offline.nn.perceptron import Perceptron


class Network(NamedTuple):
    """`params = network.init(key)`, then `network(params, *inputs)`. A `key=` turns on its dropout, if it has any."""

    init: Callable[[Array], Params]
    apply: Callable[..., Any]

    def __call__(self, params: Params, *inputs: Any, key: Array | None = None) -> Any:
        return self.apply(params, *inputs) if key is None else self.apply(params, *inputs, key=key)


def mlp(input_sizes: Sequence[int], hidden: Hidden, outputs: int, layer_norm: bool = False) -> Network:
    """Makes a multilayer perceptron that takes one array for each entry of `input_sizes`."""
    layers = Layers.of(hidden, layer_norm)
    if layers.module is not None:
        init, apply = modules.as_functions(layers.module, [(size,) for size in input_sizes], outputs)
        return Network(init, lambda params, *inputs, key=None: apply(params, *map(features_of, inputs), key=key))
    module = Perceptron(layers, outputs)
    return Network(
        lambda key: module.init(key, *(jnp.zeros(size) for size in input_sizes))["params"],
        lambda params, *inputs, key=None: module.apply({"params": params}, *map(features_of, inputs), key=key),
    )


def ensemble(network: Network, count: int) -> Network:
    """Makes independently initialised copies of a network. Their outputs have the member first."""

    def apply(params: Params, *inputs: Array, key: Array | None = None) -> Array:
        keys = None if key is None else jax.random.split(key, count)
        return fast_paths.map_members(
            lambda own, *x: network(own[0], *x, key=own[1]), (params, keys), *map(features_of, inputs)
        )

    return Network(lambda key: jax.vmap(network.init)(jax.random.split(key, count)), apply)


def state_value(observation_size: int, hidden: Hidden) -> Network:
    """Makes a network from an observation to its value."""
    body = mlp((observation_size,), hidden, 1)

    def apply(params: Params, observation: Observation, key: Array | None = None) -> Array:
        return body(params, features_of(observation), key=key)[..., 0]

    return Network(body.init, apply)


def critics(
    observation_size: int,
    action_size: int,
    hidden: Hidden,
    count: int,
    discrete: bool = False,
    layer_norm: bool = False,
) -> Network:
    """Makes independently initialised Q-functions: (observation, action) -> values, with the member first.

    Discrete critics called without an action give the value of every action, on the last axis.
    """
    layers = Layers.of(hidden, layer_norm)
    if discrete:
        body = mlp((observation_size,), layers, action_size)
    else:
        body = mlp((observation_size, action_size), layers, 1)

    def of_member(own: tuple[Params, Array | None], features: Array, *action: Array) -> Array:
        params, key = own
        if not discrete:
            return body(params, features, *action, key=key)[..., 0]
        # Stored weights may have no norms: see `runs.legacy.without_absent_norms`.
        own_layers = dataclasses.replace(layers, layer_norm="norm_0" in params)
        values = mlp((observation_size,), own_layers, action_size)(params, features, key=key)
        return pick(values, *action) if action else values

    def apply(params: Params, observation: Any, *action: Array, key: Array | None = None) -> Array:
        may_drop = layers.dropout is not None or layers.module is not None
        keys = None if key is None or not may_drop else jax.random.split(key, count)
        return fast_paths.map_members(of_member, (params, keys), features_of(observation), *action)

    return Network(lambda key: jax.vmap(body.init)(jax.random.split(key, count)), apply)


def quantile_critic(observation_size: int, actions: int, hidden: Hidden, quantiles: int) -> Network:
    """Makes a network from an observation to quantiles of each action's return, of shape (..., actions, quantiles)."""
    body = mlp((observation_size,), hidden, actions * quantiles)

    def apply(params: Params, observation: Observation, key: Array | None = None) -> Array:
        output = body(params, observation, key=key)
        return output.reshape(*output.shape[:-1], actions, quantiles)

    return Network(body.init, apply)


def categorical_actor(observation_size: int, actions: int, hidden: Hidden) -> Network:
    """Makes a network from an observation to a `Categorical` over the legal actions."""
    body = mlp((observation_size,), hidden, actions)

    def apply(params: Params, observation: Observation, key: Array | None = None) -> Categorical:
        logits = body(params, features_of(observation), key=key)
        return Categorical.of(logits, legal_actions(observation))

    return Network(body.init, apply)


def deterministic_actor(observation_size: int, action_size: int, hidden: Hidden) -> Network:
    """Makes a network from an observation to an action in (-1, 1)."""
    body = mlp((observation_size,), hidden, action_size)
    return Network(body.init, lambda params, observation, key=None: jnp.tanh(body(params, observation, key=key)))


def tanh_gaussian_actor(
    observation_size: int,
    action_size: int,
    hidden: Hidden,
    *,
    log_std_floor: float = -5.0,
    log_std_offset: float | None = None,
) -> Network:
    """Makes a network from an observation to a `TanhNormal`.

    Its log standard deviation depends on the state, and lies between the floor and 2. With an offset, it passes through
    a learned affine map that starts with that intercept and slope 1.
    """
    body = mlp((observation_size,), hidden, 2 * action_size)

    def init(key: Array) -> Params:
        if log_std_offset is None:
            return body.init(key)
        return {**body.init(key), "log_std_line": jnp.array([1, log_std_offset], jnp.float32)}

    def apply(params: Params, observation: Array, key: Array | None = None) -> TanhNormal:
        of_body = {name: own for name, own in params.items() if name != "log_std_line"}
        mean, log_std = jnp.split(body(of_body, observation, key=key), 2, axis=-1)
        if log_std_offset is not None:
            slope, intercept = params["log_std_line"]
            log_std = slope * log_std + intercept
        return TanhNormal(Normal(mean, jnp.clip(log_std, log_std_floor, 2.0)))

    return Network(init, apply)


def gaussian_actor(
    observation_size: int,
    action_size: int,
    hidden: Hidden,
    *,
    log_std_floor: float = -5.0,
    squash_mean: bool = True,
    log_std_sigmoid: bool = False,
) -> Network:
    """Makes a network from an observation to a `Normal`, with one learned log standard deviation for all states.

    That is clipped between the floor and 2, or with a sigmoid is mapped between the floor and 0. A squashed mean lies
    in (-1, 1).
    """
    if squash_mean:
        mean = deterministic_actor(observation_size, action_size, hidden)
    else:
        mean = mlp((observation_size,), hidden, action_size)

    def apply(params: Params, observation: Array, key: Array | None = None) -> Normal:
        free = params["log_std"]
        log_std = log_std_floor * jax.nn.sigmoid(-free) if log_std_sigmoid else jnp.clip(free, log_std_floor, 2.0)
        return Normal(mean(params["mean"], observation, key=key), log_std)

    return Network(lambda key: {"mean": mean.init(key), "log_std": jnp.zeros(action_size, jnp.float32)}, apply)

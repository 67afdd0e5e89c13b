"""The networks, each as a pair of pure functions. Flax modules are defined here and nowhere else."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as linen
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_offline.nn import fast_paths
from jaxrl_offline.nn.distributions import Categorical, Normal, TanhNormal, pick
from jaxrl_offline.nn.learner import Params
from jaxrl_offline.nn.precision import hidden_product


class Network(NamedTuple):
    """`params = network.init(key)`, then `network(params, *inputs)`."""

    init: Callable[[Array], Params]
    apply: Callable[..., Any]

    def __call__(self, params: Params, *inputs: Array) -> Any:
        return self.apply(params, *inputs)


class _MLP(linen.Module):
    """A ReLU network on the concatenation of its inputs, whose leading axes broadcast.

    Weights start uniform within 1/sqrt(fan-in) and outputs near zero, as in the authors' CQL and EDAC code.
    """

    hidden: Sequence[int]
    outputs: int
    layer_norm: bool = False

    @linen.compact
    def __call__(self, *inputs: Array) -> Array:
        leading = jnp.broadcast_shapes(*(x.shape[:-1] for x in inputs))
        fan_in = sum(x.shape[-1] for x in inputs)
        x = None
        for depth, width in enumerate(self.hidden):
            kernel, bias = self._weights(str(depth), (fan_in, width), fan_in**-0.5, bias=0.1)
            x = fast_paths.joined_product(inputs, kernel).reshape(-1, width) if x is None else hidden_product(x, kernel)
            x = jax.nn.relu(x + bias)
            fan_in = width
            x = linen.LayerNorm(name=f"norm_{depth}")(x) if self.layer_norm else x
        kernel, bias = self._weights("out", (fan_in, self.outputs), 3e-3, bias=0.0)
        x = fast_paths.joined_product(inputs, kernel) if x is None else x @ kernel
        return x.reshape(*leading, self.outputs) + bias

    def _weights(self, name: str, shape: tuple[int, int], limit: float, bias: float) -> tuple[Array, Array]:
        # Not `self.param`, which would trace the initialiser again on every call.
        def parameter(role: str, init: Callable[[Array], Array]) -> Array:
            return self.variable("params", f"{role}_{name}", lambda: init(self.make_rng("params"))).value

        uniform = functools.partial(jax.random.uniform, dtype=jnp.float32, minval=-limit, maxval=limit)
        kernel = parameter("kernel", lambda key: fast_paths.noise(uniform, key, shape))
        return kernel, parameter("bias", lambda _: jnp.full(shape[1], bias, jnp.float32))


def mlp(input_sizes: Sequence[int], hidden: Sequence[int], outputs: int, layer_norm: bool = False) -> Network:
    """A network of one array per entry of `input_sizes`."""
    module = _MLP(tuple(hidden), outputs, layer_norm)
    return Network(
        lambda key: module.init(key, *(jnp.zeros(size) for size in input_sizes))["params"],
        lambda params, *inputs: module.apply({"params": params}, *inputs),
    )


def legal_actions(observation: Array, observation_size: int) -> Array | bool:
    """The mask that follows an observation's own columns, or True where there is none."""
    return observation[..., observation_size:] > 0 if observation.shape[-1] > observation_size else True


def _without_mask(observation_size: int, hidden: Sequence[int], outputs: int) -> Network:
    body = mlp((observation_size,), hidden, outputs)
    return Network(body.init, lambda params, observation: body(params, observation[..., :observation_size]))


def _ensemble(member: Network, count: int) -> Network:
    apply = functools.partial(fast_paths.map_members, member.apply)
    return Network(lambda key: jax.vmap(member.init)(jax.random.split(key, count)), apply)


def state_value(observation_size: int, hidden: Sequence[int]) -> Network:
    """observation -> value."""
    body = _without_mask(observation_size, hidden, 1)
    return Network(body.init, lambda params, observation: body(params, observation)[..., 0])


def critics(
    observation_size: int,
    action_size: int,
    hidden: Sequence[int],
    count: int,
    discrete: bool = False,
    layer_norm: bool = False,
) -> Network:
    """Independently initialised Q-functions: (observation, action) -> values, with the member first.

    Discrete critics called without an action give the value of every action, on the last axis.
    """
    if discrete:
        body = _without_mask(observation_size, hidden, action_size)
    else:
        body = mlp((observation_size, action_size), hidden, 1, layer_norm)

    def apply(params: Params, observation: Array, *action: Array) -> Array:
        if not discrete:
            return body(params, observation, *action)[..., 0]
        return pick(body(params, observation), *action) if action else body(params, observation)

    return _ensemble(Network(body.init, apply), count)


def categorical_actor(observation_size: int, actions: int, hidden: Sequence[int]) -> Network:
    """observation -> Categorical over the legal actions."""
    body = _without_mask(observation_size, hidden, actions)

    def apply(params: Params, observation: Array) -> Categorical:
        return Categorical.of(body(params, observation), legal_actions(observation, observation_size))

    return Network(body.init, apply)


def deterministic_actor(observation_size: int, action_size: int, hidden: Sequence[int]) -> Network:
    """observation -> action in (-1, 1)."""
    body = mlp((observation_size,), hidden, action_size)
    return Network(body.init, lambda params, observation: jnp.tanh(body(params, observation)))


def tanh_gaussian_actor(observation_size: int, action_size: int, hidden: Sequence[int]) -> Network:
    """observation -> TanhNormal, whose log deviation depends on the state and lies in [-5, 2]."""
    body = mlp((observation_size,), hidden, 2 * action_size)

    def apply(params: Params, observation: Array) -> TanhNormal:
        mean, log_std = jnp.split(body(params, observation), 2, axis=-1)
        return TanhNormal(Normal(mean, jnp.clip(log_std, -5.0, 2.0)))

    return Network(body.init, apply)


def gaussian_actor(observation_size: int, action_size: int, hidden: Sequence[int]) -> Network:
    """observation -> Normal, with a mean in (-1, 1) and one learned log deviation for all states."""
    mean = deterministic_actor(observation_size, action_size, hidden)

    def apply(params: Params, observation: Array) -> Normal:
        return Normal(mean(params["mean"], observation), jnp.clip(params["log_std"], -5.0, 2.0))

    return Network(lambda key: {"mean": mean.init(key), "log_std": jnp.zeros(action_size, jnp.float32)}, apply)

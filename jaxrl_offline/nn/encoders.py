"""Networks from an image, with values from 0 to 1, to a vector of features."""

import functools
import math
from collections.abc import Callable
from typing import Literal

import flax.linen as linen
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import initializers

from jaxrl_offline.errors import InputError
from jaxrl_offline.nn.convolution import convolve, max_pool
from jaxrl_offline.nn.networks import Network

Name = Literal["nature", "impala", "drq", "minatar"]

_SMALLEST_SIDE = {"nature": 36, "impala": 1, "drq": 15, "minatar": 3}


class _Conv(linen.Module):
    filters: int
    size: int = 3
    stride: int = 1
    padded: bool = False

    @linen.compact
    def __call__(self, x: Array) -> Array:
        shape = self.size, self.size, x.shape[-1], self.filters
        kernel = self.param("kernel", initializers.xavier_uniform(dtype=jnp.float32), shape)
        bias = self.param("bias", initializers.zeros, (self.filters,), jnp.float32)
        margin = (self.padded * (self.size // 2),) * 2
        return convolve(jnp.pad(x, ((0, 0), margin, margin, (0, 0))), kernel, self.stride) + bias


def _nature(x: Array) -> Array:
    """DQN's convolutions (Mnih et al. 2015). Its layer of 512 units is the agent's --hidden."""
    for filters, size, stride in (32, 8, 4), (64, 4, 2), (64, 3, 1):
        x = jax.nn.relu(_Conv(filters, size, stride)(x))
    return jax.lax.collapse(x, 1)


def _impala(x: Array) -> Array:
    """IMPALA's network (Espeholt et al. 2018) with one residual block in each stage, as OGBench has it."""
    for filters in 16, 32, 32:
        x = max_pool(_Conv(filters, padded=True)(x))
        x += _Conv(filters, padded=True)(jax.nn.relu(_Conv(filters, padded=True)(jax.nn.relu(x))))
    dense = linen.Dense(512, kernel_init=initializers.xavier_uniform())
    return jax.nn.gelu(dense(jax.lax.collapse(jax.nn.relu(x), 1)))


def _drq(x: Array) -> Array:
    """DrQ-v2's convolutions, and the trunk that takes them to 50 features (Yarats et al. 2022)."""
    x -= 0.5
    for stride in 2, 1, 1, 1:
        x = jax.nn.relu(_Conv(32, stride=stride)(x))
    return jnp.tanh(linen.LayerNorm()(linen.Dense(50)(jax.lax.collapse(x, 1))))


def _minatar(x: Array) -> Array:
    """MinAtar's one convolution (Young and Tian 2019), for small grids."""
    return jax.lax.collapse(jax.nn.relu(_Conv(16)(x)), 1)


class _Encoder(linen.Module):
    layers: Callable[[Array], Array]

    @linen.compact
    def __call__(self, x: Array) -> Array:
        return self.layers(x)


def default_for(shape: tuple[int, ...]) -> Name:
    return "nature" if min(shape[:2]) >= _SMALLEST_SIDE["nature"] else "minatar"


@functools.cache
def encoder(name: Name, shape: tuple[int, ...]) -> tuple[Network, int]:
    """Returns the network for images of this shape with any leading axes, and the number of its features."""
    if min(shape[:2]) < (side := _SMALLEST_SIDE[name]):
        raise InputError(f"--encoder {name} needs images of at least {side} x {side}, not {shape[0]} x {shape[1]}")
    module = _Encoder({"nature": _nature, "impala": _impala, "drq": _drq, "minatar": _minatar}[name])
    example = jax.ShapeDtypeStruct((1, *shape), jnp.float32)
    size = jax.eval_shape(lambda x: module.init_with_output(jax.random.key(0), x)[0], example).shape[1]

    def apply(params: dict, images: Array) -> Array:
        leading = images.shape[:-3]
        return module.apply({"params": params}, images.reshape(math.prod(leading), *shape)).reshape(*leading, size)  # type: ignore[union-attr]

    return Network(lambda key: module.init(key, jnp.zeros(example.shape))["params"], apply), size

"""The Flax module from which the stock networks are made."""

import functools
import math
from collections.abc import Callable

import flax.linen as linen
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import initializers

from jaxrl_offline._util import linalg
from jaxrl_offline.nn import fast_paths
from jaxrl_offline.nn.dropout import dropped
from jaxrl_offline.nn.layers import Layers
from jaxrl_offline.nn.precision import hidden_product

Initializer = Callable[[Array, tuple[int, ...]], Array]


class Perceptron(linen.Module):
    """A network on the concatenation of its inputs, whose leading axes broadcast."""

    layers: Layers
    outputs: int

    @linen.compact
    def __call__(self, *inputs: Array, key: Array | None = None) -> Array:
        leading = jnp.broadcast_shapes(*(x.shape[:-1] for x in inputs))
        fan_in = sum(x.shape[-1] for x in inputs)
        x = None
        for depth, width in enumerate(self.layers.widths):
            kernel, bias = self._weights(str(depth), fan_in, width)
            skipped = x if self.layers.residual else None
            x = fast_paths.joined_affine(inputs, kernel, bias) if x is None else hidden_product(x, kernel) + bias
            x = getattr(jax.nn, self.layers.activation)(x)
            if self.layers.layer_norm:
                x = linen.LayerNorm(name=f"norm_{depth}")(x)
            if key is not None and self.layers.dropout is not None:
                x = dropped(jax.random.fold_in(key, depth), x, self.layers.dropout)
            if skipped is not None:
                x += skipped
            fan_in = width
        kernel, bias = self._weights("out", fan_in, self.outputs)
        x = fast_paths.joined_affine(inputs, kernel, bias) if x is None else x @ kernel + bias
        return x.reshape(*leading, self.outputs)

    def _weights(self, name: str, fan_in: int, width: int) -> tuple[Array, Array]:
        # Not `self.param`, which would trace the initialiser again on every call.
        def parameter(role: str, init: Initializer, shape: tuple[int, ...]) -> Array:
            return self.variable("params", f"{role}_{name}", lambda: init(self.make_rng("params"), shape)).value

        kernel, bias = _initializers(self.layers, fan_in, width, is_output=name == "out")
        is_set = self.layers.output_gain or self.layers.output_limit
        scale = self.layers.output_scale if name == "out" and not is_set else 1.0
        return parameter("kernel", lambda key, shape: scale * kernel(key, shape), (fan_in, width)), parameter(
            "bias", bias, (width,)
        )


def _initializers(layers: Layers, fan_in: int, fan_out: int, is_output: bool) -> tuple[Initializer, Initializer]:
    """Returns the initialisers of a kernel and of its bias."""
    init = layers.init
    if is_output and layers.output_limit:
        return _uniform(layers.output_limit), _constant(0.0)
    if is_output and layers.output_gain:
        return _orthogonal(layers.output_gain), _constant(0.0)
    if is_output and init in ("uniform", "rlkit"):
        return _uniform(3e-3), _constant(0.0)
    if init == "uniform":  # as in ReBRAC's code
        return _uniform(fan_in**-0.5), _constant(0.1)
    if init == "rlkit":  # rlkit means the fan-in, but reads the other axis of PyTorch's kernel
        return _uniform(fan_out**-0.5), _constant(0.1)
    if init == "torch":
        return _uniform(fan_in**-0.5), _uniform(fan_in**-0.5)
    kernels = {
        "orthogonal": _orthogonal(math.sqrt(2)),
        "lecun": initializers.lecun_normal(dtype=jnp.float32),
        "xavier": initializers.xavier_uniform(dtype=jnp.float32),
    }
    return kernels[init], _constant(0.0)


def _uniform(limit: float) -> Initializer:
    draw = functools.partial(jax.random.uniform, dtype=jnp.float32, minval=-limit, maxval=limit)
    return functools.partial(fast_paths.noise, draw)


def _orthogonal(gain: float) -> Initializer:
    return lambda key, shape: _orthogonal_draw(gain, shape)(key)


@functools.cache
def _orthogonal_draw(gain: float, shape: tuple[int, ...]) -> Callable[[Array], Array]:
    draw = initializers.orthogonal(gain, dtype=jnp.float32)
    return linalg.one_at_a_time(lambda key: draw(key, shape))


def _constant(value: float) -> Initializer:
    return initializers.constant(value, jnp.float32)

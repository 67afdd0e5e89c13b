"""Any Flax module as the body of a network."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as linen
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_offline.errors import InputError
from jaxrl_offline.nn.learner import Params

Module = Callable[[int], linen.Module]
"""the number of outputs -> a module"""


def as_functions(make: Module, input_shapes: Sequence[tuple[int, ...]], outputs: int) -> tuple[Callable, Callable]:
    """Returns `init` and `apply`. The module gets each input with one batch axis, whatever axes the caller has."""
    if isinstance(make, linen.Module):
        raise InputError(f"Give the class {type(make).__name__}, or a function from the number of outputs to a module")
    module = make(outputs)
    name = type(module).__name__
    if not isinstance(module, linen.Module):
        raise InputError(f"{name} is not a flax.linen module. Wrap one of flax.nnx in nnx.bridge.to_linen")
    output_shape = (*input_shapes[0][:-1], outputs)

    def init(key: Array) -> Params:
        output, variables = module.init_with_output(key, *(jnp.zeros((1, *shape)) for shape in input_shapes))
        if others := sorted(variables.keys() - {"params"}):
            raise InputError(
                f"{name} keeps {others[0]} beside its parameters, as BatchNorm does, which no agent updates"
            )
        if (found := getattr(output, "shape", None)) != (1, *output_shape):
            raise InputError(f"For a batch of one, {name} must return the shape {(1, *output_shape)}, not {found}")
        return variables.get("params", {})

    def apply(params: Params, *inputs: Any, key: Array | None = None) -> Array:
        pairs = list(zip(inputs, input_shapes, strict=True))
        leading = jnp.broadcast_shapes(*(x.shape[: x.ndim - len(shape)] for x, shape in pairs))
        rows = [jnp.broadcast_to(x, (*leading, *shape)).reshape(math.prod(leading), *shape) for x, shape in pairs]
        rngs = None if key is None else {"dropout": key}
        output: Any = module.apply({"params": params}, *rows, rngs=rngs)
        return jax.lax.reshape(output, (*leading, *output_shape))

    return init, apply

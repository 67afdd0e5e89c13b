"""A causal transformer (Radford et al. 2019), with layer norm before each part of a block."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_offline.nn.dropout import dropped
from jaxrl_offline.nn.learner import Params
from jaxrl_offline.nn.networks import Network
from jaxrl_offline.nn.precision import hidden_product

INITIAL_DEVIATION = 0.02


def linear_params(key: Array, inputs: int, outputs: int) -> Params:
    return {"kernel": INITIAL_DEVIATION * jax.random.normal(key, (inputs, outputs)), "bias": jnp.zeros(outputs)}


def linear(params: Params, x: Array) -> Array:
    rows = hidden_product(x.reshape(-1, x.shape[-1]), params["kernel"]) + params["bias"]
    return rows.reshape(*x.shape[:-1], -1)


def _normalized(params: Params, x: Array) -> Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    return (
        centred * jax.lax.rsqrt(jnp.mean(centred**2, axis=-1, keepdims=True) + 1e-5) * params["scale"] + params["bias"]
    )


def transformer(widths: Sequence[int], heads: int, dropout: Any, read: slice) -> Network:
    """Makes a causal transformer from tokens (..., length, widths[0]) to the outputs at the places that `read` picks.

    There is a block for each width, whose feed-forward layer has four times as many units.
    """
    width = widths[0]

    def init(key: Array) -> Params:
        norm = {"scale": jnp.ones(width), "bias": jnp.zeros(width)}
        params: Params = {"norm_in": norm, "norm_out": norm}
        for depth, own in enumerate(widths):
            sizes = dict.fromkeys(("query", "key", "value", "mix"), (width, width))
            sizes |= {"up": (width, 4 * own), "down": (4 * own, width)}
            keys = jax.random.split(jax.random.fold_in(key, depth), len(sizes))
            block = {name: linear_params(key, *size) for key, (name, size) in zip(keys, sizes.items(), strict=True)}
            params[f"block_{depth}"] = block | {"norm_attention": norm, "norm_forward": norm}
        return params

    def apply(params: Params, tokens: Array, key: Array | None = None) -> Array:
        keys = iter(jax.random.split(key, 1 + 3 * len(widths))) if key is not None and dropout is not None else None

        def drop(x: Array) -> Array:
            return dropped(next(keys), x, dropout) if keys else x

        def by_head(x: Array) -> Array:
            return x.reshape(*x.shape[:-1], heads, -1)

        def attention(block: Params, x: Array, asking: slice) -> Array:
            query = by_head(linear(block["query"], x[..., asking, :]))
            scores = jnp.einsum("...qhd,...khd->...hqk", query, by_head(linear(block["key"], x)))
            is_past = jnp.tri(x.shape[-2], dtype=bool)[asking]
            weights = drop(jax.nn.softmax(jnp.where(is_past, scores * (width / heads) ** -0.5, -1e30)))
            read_values = jnp.einsum("...hqk,...khd->...qhd", weights, by_head(linear(block["value"], x)))
            return linear(block["mix"], jax.lax.collapse(read_values, -2))

        x = drop(_normalized(params["norm_in"], tokens))
        for depth in range(len(widths)):
            block = params[f"block_{depth}"]
            # Nothing reads the last block's other outputs, so they are not computed.
            asking = read if depth == len(widths) - 1 else slice(None)
            x = x[..., asking, :] + drop(attention(block, _normalized(block["norm_attention"], x), asking))
            x += drop(linear(block["down"], jax.nn.gelu(linear(block["up"], _normalized(block["norm_forward"], x)))))
        return _normalized(params["norm_out"], x)

    return Network(init, apply)

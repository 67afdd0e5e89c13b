"""Agents on images. An agent has one encoder, which is a part of its critic and which only the critic's loss trains.

The other networks read its features with no gradient (Yarats et al. 2021), and a target critic has its own copy of it.
An agent with no critic names another network in its place.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents.interface import Agent, Metrics, Spec
from jaxrl_offline.data.steps import FEATURES
from jaxrl_offline.nn import encoders
from jaxrl_offline.nn.masks import Encoded

__all__ = ["encoded_by", "random_shifts", "with_encoder"]

Make = TypeVar("Make", bound=Callable[..., Agent])

_ENCODER = "image_encoder"
# This gives DrQ's 4 pixels at a side of 84, and OGBench's 3 at 64.
_SIDES_PER_SHIFT = 21
# Folded into a step's key. No agent's own counters get this high.
_SHIFTING = 2**32 - 2


@dataclasses.dataclass(frozen=True)
class _OfFeatures(Spec):
    """The problem as the networks after the encoder see it."""

    network: nn.Network | None = None


def encoded_by(field: str) -> Callable[[Make], Make]:
    """Lets an agent's `make` take images. This field of its state must learn the network from `with_encoder`."""

    def decorate(make: Make) -> Make:
        @functools.wraps(make)
        def make_for_any(config: Any, spec: Spec, **changes: Any) -> Agent:
            if not spec.images:
                return make(config, spec, **changes)
            encoder, size = _encoder_for(spec)
            of_features = dataclasses.replace(_OfFeatures(**vars(spec), network=encoder), observation=size)
            agent = make(config, of_features, **changes)
            return _on_images(agent, spec, encoder, field)

        return cast(Make, make_for_any)

    return decorate


def with_encoder(spec: Spec, network: nn.Network) -> nn.Network:
    """Gives a network the encoder, if there are images. Its parameters must be a dict, which gains one entry."""
    if not isinstance(spec, _OfFeatures) or (encoder := spec.network) is None:
        return network

    def init(key: Array) -> nn.Params:
        encoder_key, own_key = jax.random.split(key)
        return {**network.init(own_key), _ENCODER: encoder.init(encoder_key)}

    def apply(params: nn.Params, *inputs: Any, key: Array | None = None) -> Any:
        def encode(x: Any) -> Any:
            return encoder(params[_ENCODER], x.images) if isinstance(x, Encoded) and _ENCODER in params else x

        encoded = jax.tree.map(encode, inputs, is_leaf=lambda x: isinstance(x, Encoded))
        return network(without_encoder(params), *encoded, key=key)

    return nn.Network(init, apply)


def without_encoder(params: nn.Params) -> nn.Params:
    """Returns the other parameters. With these alone, a network reads the features that the step began with."""
    return {name: own for name, own in params.items() if name != _ENCODER}


def random_shifts(key: Array, images: Array) -> Array:
    """Moves each row's images by a few pixels, and repeats their edges into the gap (Kostrikov et al. 2021)."""
    *_, height, width, _ = images.shape
    margin = max(1, round(min(height, width) / _SIDES_PER_SHIFT))
    padded = jnp.pad(images, [(0, 0)] * (images.ndim - 3) + [(margin, margin)] * 2 + [(0, 0)], mode="edge")
    corners = jax.random.randint(key, (len(images), 2), 0, 2 * margin + 1)

    def crop(own: Array, corner: Array) -> Array:
        return jax.lax.dynamic_slice(own, (*[0] * (own.ndim - 3), *corner, 0), images.shape[1:])

    return jax.vmap(crop)(padded, corners)


def _encoder_for(spec: Spec) -> tuple[nn.Network, int]:
    """Makes one network for each image. Their features follow the observation's vector, if it has one."""
    towers = {path: encoders.encoder(spec.encoder or encoders.default_for(x), x) for path, x in spec.images.items()}
    peaks = dict(zip(towers, spec.pixel_peaks or [255] * len(towers), strict=True))
    has_vector = isinstance(spec.observation, Mapping) and FEATURES in spec.observation.keys() - towers.keys()

    def init(key: Array) -> nn.Params:
        return {str(i): tower.init(jax.random.fold_in(key, i)) for i, (tower, _) in enumerate(towers.values())}

    def apply(params: nn.Params, observation: Any) -> Array:
        features = [observation[FEATURES]] if has_vector else []
        for i, (path, (tower, _)) in enumerate(towers.items()):
            pixels = jnp.minimum(observation[path] if path else observation, peaks[path])
            features.append(tower(params[str(i)], pixels.astype(jnp.float32) * (1 / peaks[path])))
        return jnp.concatenate(features, axis=-1)

    vector_size = spec.observation[FEATURES][0] if has_vector else 0
    return nn.Network(init, apply), vector_size + sum(size for _, size in towers.values())


def _on_images(agent: Agent, spec: Spec, encoder: nn.Network, field: str) -> Agent:
    def features(state: Any, observation: Any) -> Array:
        return encoder(getattr(state, field).params[_ENCODER], observation)

    def is_observation(node: Any) -> bool:
        if isinstance(spec.observation, Mapping):
            return isinstance(node, dict) and node.keys() == set(spec.observation)
        return getattr(node, "shape", ())[-3:] == spec.observation

    def updating(update: Callable) -> Callable:
        def on_images(key: Array, state: Any, batch: Any) -> tuple[Any, Metrics]:
            # With one key, a row's observation, successor and goals all move alike.
            def shifted(leaf: Array) -> Array:
                is_image = leaf.shape[-3:] in spec.images.values()
                return random_shifts(jax.random.fold_in(key, _SHIFTING), leaf) if is_image else leaf

            def encoded(node: Any) -> Any:
                if not is_observation(node):
                    return node
                node = jax.tree.map(shifted, node) if spec.augment else node
                return Encoded(features(state, node), node)  # XLA drops the features that nothing reads

            return update(key, state, jax.tree.map(encoded, batch, is_leaf=is_observation))

        return on_images

    return dataclasses.replace(
        agent.seeing(features),
        update=updating(agent.update),
        cycle=tuple(map(updating, agent.cycle)),
        policy_fields=agent.policy_fields and tuple(dict.fromkeys([*agent.policy_fields, field])),
    )

"""Observations that come with a mask of the legal actions."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Masked(NamedTuple):
    """An observation and its legal actions. The discrete networks take one wherever they take an observation."""

    features: Array
    legal: Array


Observation = Array | Masked


def with_mask(features: Array, legal: Array | None, apart: bool) -> Observation:
    """The mask in a place of its own, or else in further columns."""
    if legal is None:
        return features
    legal = jnp.broadcast_to(legal, (*features.shape[:-1], legal.shape[-1]))
    return Masked(features, legal) if apart else jnp.concatenate([features, legal], axis=-1)


def features_of(observation: Observation, observation_size: int, actions: int | None = None) -> Array:
    """An observation without its mask. Further columns that cannot be a mask of `actions` are refused."""
    if isinstance(observation, Masked):
        return observation.features
    further = observation.shape[-1] - observation_size
    if actions is not None and further not in (0, actions):
        raise ValueError(f"This network takes {observation_size} observation values, not {observation.shape[-1]}")
    return observation[..., :observation_size]


def legal_actions(observation: Observation, observation_size: int) -> Array | bool:
    """The observation's mask, or True where there is none."""
    if isinstance(observation, Masked):
        return observation.legal
    return observation[..., observation_size:] > 0 if observation.shape[-1] > observation_size else True

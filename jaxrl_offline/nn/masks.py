"""Observations that come with a mask of the legal actions, or with the images that they were encoded from."""

from typing import Any, NamedTuple

from jax import Array


class Masked(NamedTuple):
    """An observation and its legal actions. The discrete networks take one wherever they take an observation."""

    features: Any
    legal: Array


class Encoded(NamedTuple):
    """An encoder's features. The network that has the encoder reads the images, so that its loss can train it."""

    features: Array
    images: Any


Observation = Array | Masked | Encoded


def with_mask(features: Any, legal: Array | None) -> Any:
    return features if legal is None else Masked(features, legal)


def features_of(observation: Observation) -> Array:
    """Returns the observation without its mask, and without the images behind it."""
    return features_of(observation.features) if isinstance(observation, Masked | Encoded) else observation


def legal_actions(observation: Observation) -> Array | bool:
    """Returns the observation's mask, or True where there is none."""
    return observation.legal if isinstance(observation, Masked) else True

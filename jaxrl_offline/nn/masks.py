"""Observations that come with a mask of the legal actions."""

from typing import Any, NamedTuple

from jax import Array


class Masked(NamedTuple):
    """An observation and its legal actions. The discrete networks take one wherever they take an observation."""

    features: Any
    legal: Array


Observation = Array | Masked


def with_mask(features: Any, legal: Array | None) -> Any:
    return features if legal is None else Masked(features, legal)


def features_of(observation: Observation) -> Array:
    """Returns the observation without its mask."""
    return observation.features if isinstance(observation, Masked) else observation


def legal_actions(observation: Observation) -> Array | bool:
    """Returns the observation's mask, or True where there is none."""
    return observation.legal if isinstance(observation, Masked) else True

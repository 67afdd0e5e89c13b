"""Converting between the user's units and the standard ones that networks see."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.spaces import Box, Space
from jaxrl_offline.data.steps import map_leaves

# Beside values of ordinary size, a column that varies less is zero but for rounding, as sin(k pi) is.
_ROUNDING = 1e-11
IGNORED = np.float32(1e30)
"""The scale of a level or missing-value indicator that no training row has. It keeps it from untrained weights."""


def mean_and_scale(values: np.ndarray, offset: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Returns each column's mean, and its standard deviation plus `offset`, in float32.

    Without an offset, a constant column gets the scale 1.
    """
    mean = values.mean(axis=0, dtype=np.float64)
    # In pieces, because np.std would make a float64 copy of the whole dataset.
    pieces = np.array_split(values, len(values) // 65_536 + 1)
    std = np.sqrt(sum(np.square(piece - mean).sum(axis=0) for piece in pieces) / len(values)) + offset
    varies = std > np.maximum(2e-7 * np.abs(mean), 1e-30 + _ROUNDING * min(1, np.max(np.abs(mean) + std, initial=0)))
    return mean.astype(np.float32), np.where(varies, std, 1).astype(np.float32)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scaler:
    observation_mean: Any
    observation_scale: Any
    action_low: Any = None
    """The lower action bounds, or None for discrete actions, which pass unchanged."""
    action_high: Any = None
    states: int | None = dataclasses.field(default=None, metadata={"static": True})
    """If set, an observation is the number of one of this many states, and becomes one-hot."""
    gap_marks: Any = None
    """For each observation value, the index of its missing-value indicator, or its own if it has none."""
    fills: Any = None
    logged_actions: Any = None
    """If set, networks know only these discrete actions, and number them from 0."""
    action_count: int | None = dataclasses.field(default=None, metadata={"static": True})
    """The size of the whole action space, of which `logged_actions` are a part."""

    @classmethod
    def fit(
        cls, data: Dataset, space: Space | None = None, standardize: bool = True, std_offset: float = 0.0
    ) -> "Scaler":
        bounds = np.array([space.low, space.high], np.float32) if isinstance(space, Box) else (None, None)
        observation = data.usable_features
        marks = fills = None
        if data.schema and any(column.has_gaps for column in data.schema.columns):
            marks = data.schema.gap_marks.astype(np.int32)
            fills = data.schema.with_fills(observation).fills
            observation = _filled(observation, marks, fills)
        mean, scale = mean_and_scale(observation, std_offset)
        if not standardize:
            mean = np.zeros_like(mean)
            scale = np.ones_like(scale)
        if data.schema:
            scale[data.schema.absent_from(data.usable_features)] = IGNORED
        return cls(mean, scale, bounds[0], bounds[1], data.states, marks, fills)

    @property
    def feature_size(self) -> int:
        return self.states or len(self.observation_mean)

    @property
    def half_range(self) -> Array:
        if self.action_low is None:
            return jnp.ones(())
        half = (self.action_high - self.action_low) / 2
        return jnp.where(half > 0, half, 1)

    def filled(self, observation: Any) -> Any:
        return observation if self.gap_marks is None else _filled(observation, self.gap_marks, self.fills)

    def shapes(self, data: Dataset, frames: int = 1) -> Any:
        """Returns the tree of shapes of one observation, as networks see it. Frames join on the last axis."""

        def shape(leaf: np.ndarray) -> tuple[int, ...]:
            return (*leaf.shape[1:-1], frames * (leaf.shape[-1] if leaf.ndim > 2 else self.feature_size))

        return map_leaves(shape, data.steps.observations)

    def standard_observation(self, observation: Any) -> Array:
        if self.states:
            return jax.nn.one_hot(observation[..., 0].astype(jnp.int32), self.states, dtype=jnp.float32)
        if self.gap_marks is not None:
            observation = self.filled(jnp.asarray(observation))
        return (observation - self.observation_mean) / self.observation_scale

    def standard_action(self, action: Any) -> Array:
        if self.logged_actions is not None:
            return jnp.searchsorted(self.logged_actions[:-1], action, method="scan_unrolled")
        if self.action_low is None:
            return action
        return (action - (self.action_high + self.action_low) / 2) / self.half_range

    def user_action(self, action: Array) -> Array:
        if self.logged_actions is not None:
            return jnp.asarray(self.logged_actions)[action]
        if self.action_low is None:
            return action
        centre = (self.action_high + self.action_low) / 2
        return jnp.clip(centre + self.half_range * action, self.action_low, self.action_high)


def _filled(observation: Any, marks: Any, fills: Any) -> Any:
    share = observation[..., marks] * (marks != np.arange(len(marks)))
    return (1 - share) * observation + share * fills


CLOCK_FEATURES = 3


def clock_features(time: Any, horizon: Any) -> Array:
    """Encodes a step's position in an episode of a given length. The reciprocals tell the first and last few apart."""
    left = jnp.maximum(horizon - time, 1)
    return 2 * jnp.stack([left / horizon, 1 / left, 1 / (1 + time)], axis=-1) - 1

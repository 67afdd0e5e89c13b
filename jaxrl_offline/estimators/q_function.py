"""The Q-network of fitted Q evaluation. It works in standard units, and takes and returns the user's."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.scaling import Scaler, mean_and_scale

_TIME_FEATURES = 3


class State(NamedTuple):
    observation: Any
    time: Any
    """The steps before it in its episode. Only a finite horizon makes that matter."""


class QFunction(struct.PyTreeNode):
    """A tree of arrays, so that a second dataset of the same shape compiles nothing."""

    scaler: Scaler
    action_units: tuple[Any, Any] | None
    """The mean and scale of continuous actions."""
    offset: float
    scale: float
    hidden: tuple[int, ...] = struct.field(pytree_node=False)
    outputs: int = struct.field(pytree_node=False)
    horizon: int | None = struct.field(pytree_node=False)

    @classmethod
    def of(cls, data: Dataset, hidden: tuple[int, ...], discount: float, horizon: int | None) -> "QFunction":
        space = data.action_space
        outputs, units = (space.count, None) if isinstance(space, Discrete) else (1, mean_and_scale(data.steps.action))
        return cls(Scaler.fit(data), units, *_return_mean_and_spread(data, discount), tuple(hidden), outputs, horizon)

    @property
    def network(self) -> nn.Network:
        sizes = [self.scaler.feature_size + (_TIME_FEATURES if self.horizon else 0)]
        if self.action_units is not None:
            sizes.append(len(self.action_units[0]))
        return nn.mlp(sizes, self.hidden, self.outputs)

    def q(self, params: nn.Params, state: State, action: Array) -> Array:
        if self.action_units is None:
            return jnp.take_along_axis(self._output(params, state), action[..., None], axis=-1)[..., 0]
        centre, scale = self.action_units
        return self._output(params, state, (action - centre) / scale)[..., 0]

    def value(self, params: nn.Params, state: State, target: Array) -> Array:
        """The mean of Q over a policy's probabilities, or over its draws."""
        if self.action_units is None:
            return jnp.sum(target * self._output(params, state), axis=-1)
        for_each_draw = State(state.observation[..., None, :], state.time[..., None])
        return self.q(params, for_each_draw, target).mean(axis=-1)

    def _output(self, params: nn.Params, state: State, *action: Array) -> Array:
        features = self.scaler.standard_observation(state.observation)
        if self.horizon:
            # The reciprocals tell the first and last few steps apart, however long the horizon.
            left = jnp.maximum(self.horizon - state.time, 1)
            clock = jnp.stack([left / self.horizon, 1 / left, 1 / (1 + state.time)], axis=-1)
            features = jnp.concatenate([features, 2 * clock - 1], axis=-1)
        return self.offset + self.scale * self.network(params, features, *action)


def _return_mean_and_spread(data: Dataset, discount: float) -> tuple[float, float]:
    """The size of the logged returns, from a sample of steps. It only conditions the network."""
    reward = data.steps.reward.astype(np.float64)
    ends = data.episode_ends[data.episode_of_step]
    sample = np.linspace(0, len(reward) - 1, 1000).astype(int)
    returns = np.array([np.polyval(reward[i : min(ends[i], i + 1000)][::-1], discount) for i in sample])
    return float(returns.mean()), float(max(returns.std(), 0.01 * abs(returns.mean()), reward.std()) or 1)

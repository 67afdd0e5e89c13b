"""The Q-network of fitted Q evaluation. It works in standard units, and takes and returns the user's."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.scaling import Scaler, mean_and_scale

_TIME_FEATURES = 3


class State(NamedTuple):
    observation: Any
    time: Any
    """The steps before it in its episode. Only a finite horizon makes that matter."""


class QFunction:
    def __init__(self, data: Dataset, hidden: tuple[int, ...], discount: float, horizon: int | None) -> None:
        steps = data.steps
        space = data.action_space
        self._scaler = Scaler.fit(data)
        self._horizon = horizon
        size = self._scaler.feature_size + (_TIME_FEATURES if horizon else 0)
        self._actions = None if isinstance(space, Discrete) else mean_and_scale(steps.action)
        if isinstance(space, Discrete):
            self.network = nn.mlp((size,), hidden, space.count)
        else:
            self.network = nn.mlp((size, steps.action.shape[1]), hidden, 1)
        self.offset, self.scale = _return_mean_and_spread(data, discount)

    def q(self, params: nn.Params, state: State, action: Array) -> Array:
        if self._actions is None:
            return jnp.take_along_axis(self._output(params, state), action[..., None], axis=-1)[..., 0]
        centre, scale = self._actions
        return self._output(params, state, (action - centre) / scale)[..., 0]

    def value(self, params: nn.Params, state: State, target: Array) -> Array:
        """The mean of Q over a policy's probabilities, or over its draws."""
        if self._actions is None:
            return jnp.sum(target * self._output(params, state), axis=-1)
        for_each_draw = State(state.observation[..., None, :], state.time[..., None])
        return self.q(params, for_each_draw, target).mean(axis=-1)

    def _output(self, params: nn.Params, state: State, *action: Array) -> Array:
        features = self._scaler.standard_observation(state.observation)
        if self._horizon:
            # The reciprocals tell the first and last few steps apart, however long the horizon.
            left = jnp.maximum(self._horizon - state.time, 1)
            clock = jnp.stack([left / self._horizon, 1 / left, 1 / (1 + state.time)], axis=-1)
            features = jnp.concatenate([features, 2 * clock - 1], axis=-1)
        return self.offset + self.scale * self.network(params, features, *action)


def _return_mean_and_spread(data: Dataset, discount: float) -> tuple[float, float]:
    """The size of the logged returns, from a sample of steps. It only conditions the network."""
    reward = data.steps.reward.astype(np.float64)
    ends = data.episode_ends[data.episode_of_step]
    sample = np.linspace(0, len(reward) - 1, 1000).astype(int)
    returns = np.array([np.polyval(reward[i : min(ends[i], i + 1000)][::-1], discount) for i in sample])
    return float(returns.mean()), float(max(returns.std(), 0.01 * abs(returns.mean()), reward.std()) or 1)

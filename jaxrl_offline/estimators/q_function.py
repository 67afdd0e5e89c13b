"""The Q-network of fitted Q evaluation. It works in standard units, and takes and returns the user's."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.returns import returns_to_go
from jaxrl_offline.data.rows import State
from jaxrl_offline.data.scaling import CLOCK_FEATURES, Scaler, clock_features, mean_and_scale

_DISCRETE_FEATURES = 192


class QFunction(struct.PyTreeNode):
    """The Q-function is a tree of arrays, so that a second dataset of the same shape compiles nothing."""

    scaler: Scaler
    action_units: tuple[Any, Any] | None
    """The mean and scale of continuous actions."""
    offset: float
    scale: float
    hidden: tuple[int, ...] = struct.field(pytree_node=False)
    outputs: int = struct.field(pytree_node=False)
    horizon: int | None = struct.field(pytree_node=False)
    layer_norm: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def of(
        cls, data: Dataset, hidden: tuple[int, ...], discount: float, horizon: int | None, layer_norm: bool = False
    ) -> "QFunction":
        space = data.action_space
        outputs, units = (space.count, None) if isinstance(space, Discrete) else (1, mean_and_scale(data.steps.action))
        offset, scale = return_mean_and_spread(data, discount)
        return cls(Scaler.fit(data), units, offset, scale, tuple(hidden), outputs, horizon, layer_norm)

    @property
    def network(self) -> nn.Network:
        return self._network(self.outputs)

    def _network(self, outputs: int) -> nn.Network:
        sizes = [self.scaler.feature_size + (CLOCK_FEATURES if self.horizon else 0)]
        if self.action_units is not None:
            sizes.append(len(self.action_units[0]))
        return nn.mlp(sizes, self.hidden, outputs, self.layer_norm)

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

    def features(self, params: nn.Params, state: State, target: Array) -> Array:
        """The last hidden layer, in which Q is linear, as a mean over a policy's probabilities or draws."""
        width = self.hidden[-1]
        exposed = params | {"kernel_out": jnp.eye(width, width + 1), "bias_out": jnp.eye(width + 1)[-1]}
        network = self._network(width + 1)
        if self.action_units is not None:
            centre, scale = self.action_units
            return network(exposed, self._inputs(state)[..., None, :], (target - centre) / scale).mean(axis=-2)
        # Each action has its own copy of the layer. A fixed random sketch keeps their size bounded.
        rng = np.random.default_rng(0)
        of_state, of_action = (
            rng.choice([-1.0, 1.0], (size, _DISCRETE_FEATURES)) for size in (width + 1, self.outputs)
        )
        return (network(exposed, self._inputs(state)) @ of_state) * (target @ of_action)

    def surely(self, action: Array) -> Array:
        """Writes an action as a policy that always takes it, in the form that `value` and `features` read."""
        return jax.nn.one_hot(action, self.outputs) if self.action_units is None else action[..., None, :]

    def _inputs(self, state: State) -> Array:
        features = self.scaler.standard_observation(state.observation)
        if not self.horizon:
            return features
        return jnp.concatenate([features, clock_features(state.time, self.horizon)], axis=-1)

    def _output(self, params: nn.Params, state: State, *action: Array) -> Array:
        return self.offset + self.scale * self.network(params, self._inputs(state), *action)


def return_mean_and_spread(data: Dataset, discount: float) -> tuple[float, float]:
    """Estimates the mean and standard deviation of the logged returns-to-go. The latter is kept above 0."""
    reward = data.steps.reward.astype(np.float64)
    returns = returns_to_go(reward, data, discount)[np.linspace(0, len(reward) - 1, 1000).astype(int)]
    return float(returns.mean()), float(max(returns.std(), 0.01 * abs(returns.mean()), reward.std()) or 1)

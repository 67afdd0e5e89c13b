"""MBPO's model (Janner, Fu, Zhang and Levine 2019), as OfflineRL-Kit has it for MOPO, MOBILE and COMBO.

Their published penalties multiply this model's standard deviations, so their presets need it. It differs from
`Ensemble` in that its targets keep their units, the bounds of its variances are learned, its rewards are drawn, nothing
is clipped, only its best members roll out, and a written rule says where episodes end.
"""

from typing import Any, Literal

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.dynamics.ensemble import Prediction, soft_clip
from jaxrl_offline.nn import fast_paths

Termination = Literal["halfcheetah", "hopper", "walker2d"]

# These are OfflineRL-Kit's.
_ELITE_SHARE = 5 / 7
_FIRST_BOUNDS = {"least_log_variance": -10.0, "greatest_log_variance": 0.5}
_BOUNDS_WEIGHT = 0.01
_HIDDEN_DECAYS = 2.5e-5, 5e-5, 7.5e-5  # the last serves for all deeper layers
_OUTPUT_DECAY = 1e-4


def has_ended(rule: Termination | None, observation: Any) -> Array:
    """Whether a body has fallen, or its state has run away. Without a rule nothing ends."""
    if rule is None:
        return jnp.zeros(observation.shape[:-1], bool)
    alive = jnp.all(jnp.abs(observation) < 100, axis=-1)
    if rule == "halfcheetah":
        return ~alive
    height, angle = observation[..., 0], observation[..., 1]
    if rule == "hopper":
        return ~(alive & (height > 0.7) & (jnp.abs(angle) < 0.2))
    return ~(alive & (height > 0.8) & (height < 2.0) & (jnp.abs(angle) < 1.0))


def gaussian_loss(error: Array, log_variance: Array) -> Array:
    """Computes the mean of twice the negative log likelihood, up to a constant (Chua et al. 2018)."""
    chex.assert_equal_shape([error, log_variance])
    return jnp.mean(error**2 * jnp.exp(-log_variance) + log_variance)


class Model(struct.PyTreeNode):
    """The model is a tree of arrays. It predicts targets: the change of the observation, followed by the reward."""

    params: nn.Params
    """The members' networks, the best first, and the bounds of the variances, which they share."""
    input_mean: Any
    input_scale: Any
    hidden: tuple[int, ...] = struct.field(pytree_node=False)
    termination: Termination | None = struct.field(pytree_node=False)

    @classmethod
    def untrained(
        cls,
        key: Array,
        observation_size: int,
        action_size: int,
        hidden: tuple[int, ...],
        members: int,
        termination: Termination | None,
    ) -> "Model":
        inputs = observation_size + action_size
        targets = observation_size + 1
        networks = jax.vmap(_network(inputs, hidden, targets).init)(jax.random.split(key, members))
        params = {name: jnp.full(targets, bound, jnp.float32) for name, bound in _FIRST_BOUNDS.items()}
        # The source's weights have half of LeCun's standard deviation.
        params["members"] = jax.tree.map(lambda weights: weights / 2, networks)
        return cls(params, jnp.zeros(inputs), jnp.ones(inputs), tuple(hidden), termination)

    @property
    def members(self) -> int:
        return len(self.params["members"]["bias_out"])

    @property
    def elites(self) -> int:
        """The number of members that are used in rollouts. They come first, having the lowest held-out errors."""
        return round(_ELITE_SHARE * self.members)

    def gaussian(self, member: nn.Params, inputs: Array) -> tuple[Array, Array]:
        """One member's mean and log variance of the targets, given observations joined to actions."""
        bounds = [self.params[name] for name in _FIRST_BOUNDS]
        network = _network(len(self.input_mean), self.hidden, len(bounds[0]))
        mean, log_variance = jnp.split(network(member, (inputs - self.input_mean) / self.input_scale), 2, axis=-1)
        return mean, soft_clip(log_variance, *bounds)

    def loss(self, inputs: Array, targets: Array) -> Array:
        """Computes the training loss, from a separate batch for each member on the leading axis."""
        networks = self.params["members"]
        mean, log_variance = jax.vmap(self.gaussian)(networks, inputs)
        decays = {depth: _HIDDEN_DECAYS[min(depth, len(_HIDDEN_DECAYS) - 1)] for depth in range(len(self.hidden))}
        layers = [*decays.items(), ("out", _OUTPUT_DECAY)]
        decay = sum(weight / 2 * jnp.sum(networks[f"kernel_{layer}"] ** 2) for layer, weight in layers)
        width = jnp.sum(self.params["greatest_log_variance"] - self.params["least_log_variance"])
        return jax.vmap(gaussian_loss)(mean - targets, log_variance).sum() + decay + _BOUNDS_WEIGHT * width

    def errors(self, inputs: Array, targets: Array) -> Array:
        """Each member's mean squared error on the same rows."""
        mean, _ = fast_paths.map_members(self.gaussian, self.params["members"], inputs)
        return jnp.mean((mean - targets) ** 2, axis=(1, 2))

    def predict_all(self, observation: Array, action: Array) -> Prediction:
        """Predicts a step with every member, on the leading axis, in the data's units. It has no ending logit."""
        inputs = jnp.concatenate([observation, action], axis=-1)
        mean, log_variance = fast_paths.map_members(self.gaussian, self.params["members"], inputs)
        return Prediction(mean[..., :-1], log_variance[..., :-1], mean[..., -1], log_variance[..., -1], None)

    def outcome(self, key: Array, observation: Array, prediction: Prediction) -> tuple[Array, Array, Array]:
        """Takes one step: it returns a drawn successor and reward, and 1 where that successor ends the episode."""
        noise = nn.noise(jax.random.normal, key, (*prediction.reward.shape, observation.shape[-1] + 1))
        following = observation + prediction.change + jnp.exp(prediction.change_log_variance / 2) * noise[..., :-1]
        reward = prediction.reward + jnp.exp(prediction.reward_log_variance / 2) * noise[..., -1]
        return following, reward, has_ended(self.termination, following).astype(jnp.float32)

    def deviation(self, prediction: Prediction) -> Array:
        """Gives the norm of the predicted standard deviations of the successor and the reward (Yu et al. 2020)."""
        return jnp.sqrt(jnp.exp(prediction.change_log_variance).sum(axis=-1) + jnp.exp(prediction.reward_log_variance))


def _network(inputs: int, hidden: tuple[int, ...], targets: int) -> nn.Network:
    return nn.mlp((inputs,), nn.Layers(hidden, "silu", init="lecun"), 2 * targets)

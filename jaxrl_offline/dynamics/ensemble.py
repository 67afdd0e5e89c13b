"""A probabilistic ensemble (Chua et al. 2018) of the successor, the reward and the ending, in the user's units."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.rows import Rows
from jaxrl_offline.data.scaling import CLOCK_FEATURES, Scaler, clock_features, mean_and_scale
from jaxrl_offline.nn import fast_paths

_LOG_VARIANCES = -14.0, 2.0
_MARGIN = 0.2  # how far a prediction may pass the logged range, as a share of it
_ENDING_GAIN = 3  # rare endings need logits far from their mean


class Prediction(NamedTuple):
    """One member's prediction, in standard units. `Ensemble.outcome` turns it into the user's units."""

    change: Array
    """The mean change of the observation if the episode goes on, or the logits of numbered states."""
    change_log_variance: Array
    reward: Array
    reward_log_variance: Array
    ending_logit: Any

    @property
    def ending(self) -> Array:
        """The chance that this step is the episode's last."""
        return jax.nn.sigmoid(self.ending_logit)


def weighted_gaussian_loss(error: Array, log_variance: Array) -> Array:
    """Weights the negative log likelihood by the standard deviation (Seitzer et al. 2022), so hard rows still count."""
    chex.assert_equal_shape([error, log_variance])
    return jax.lax.stop_gradient(jnp.exp(log_variance / 2)) * (error**2 * jnp.exp(-log_variance) + log_variance)


class Ensemble(struct.PyTreeNode):
    """The ensemble is a tree of arrays, so it can be an argument of a compiled function."""

    params: nn.Params
    """The networks' parameters have the member on their leading axis."""
    scaler: Scaler
    units: dict[str, Any]
    """The mean and scale of the action, the change and the reward, each stacked."""
    limits: dict[str, Any]
    """The least and greatest observation and reward that may be predicted, each stacked."""
    ending_rate: Any
    """The share of logged steps that end an episode. If it is 0, nothing ever ends."""
    chance: Any
    """For each observation column, 1 if the log shows it to move at random. Otherwise its variance is misfit."""
    usual_disagreement: Any
    """The 95th percentile of the disagreement between two members on held-out steps."""
    hidden: tuple[int, ...] = struct.field(pytree_node=False)
    actions: int | None = struct.field(pytree_node=False)
    """The number of actions if they are discrete, and otherwise None."""
    clock: int | None = struct.field(pytree_node=False)
    """If set, a step's time is an input, and episodes have up to this many steps."""

    @classmethod
    def untrained(cls, data: Dataset, hidden: tuple[int, ...], timed: bool) -> "Ensemble":
        steps = Rows.of(data)
        change = (steps.next_observation - steps.observation)[steps.continues]
        columns = {"change": change if len(change) else steps.observation, "reward": steps.reward}
        actions = data.action_space.count if isinstance(data.action_space, Discrete) else None
        if not actions:
            columns["action"] = steps.action
        seen = np.concatenate([steps.observation, steps.next_observation[steps.continues]])
        return cls(
            params=None,
            scaler=Scaler.fit(data),
            units={name: np.stack(mean_and_scale(values)) for name, values in columns.items()},
            limits={"observation": _range_of(seen), "reward": _range_of(steps.reward)},
            ending_rate=np.float32(steps.terminal.mean()),
            chance=np.ones(seen.shape[1], np.float32),
            usual_disagreement=np.float32(1),
            hidden=tuple(hidden),
            actions=actions,
            clock=int(data.episode_lengths.max()) if timed else None,
        )

    @classmethod
    def blank(cls, observation_size: int, action_size: int, hidden: tuple[int, ...], members: int) -> "Ensemble":
        """Builds a placeholder of ones, with the shapes of an ensemble that was fitted to plain vectors."""
        observation, action, reward = jnp.ones((2, observation_size)), jnp.ones((2, action_size)), jnp.ones(2)
        blank = cls(
            params=None,
            scaler=Scaler(observation[0], observation[0]),
            units={"change": observation, "action": action, "reward": reward},
            limits={"observation": observation, "reward": reward},
            ending_rate=reward[0],
            chance=observation[0],
            usual_disagreement=reward[0],
            hidden=tuple(hidden),
            actions=None,
            clock=None,
        )
        shapes = jax.eval_shape(lambda: blank.network.init(jax.random.key(0)))
        return blank.replace(params=jax.tree.map(lambda x: jnp.ones((members, *x.shape), x.dtype), shapes))

    @property
    def members(self) -> int:
        return len(jax.tree.leaves(self.params)[0])

    @property
    def elites(self) -> int:
        """The number of members that are used in rollouts, which here is all of them."""
        return self.members

    @property
    def network(self) -> nn.Network:
        size = self.scaler.feature_size
        inputs = [size, self.actions or self.units["action"].shape[1], *([CLOCK_FEATURES] if self.clock else [])]
        variances = 0 if self.scaler.states else size
        return nn.mlp(inputs, nn.Layers(self.hidden, "silu", init="lecun"), size + variances + 3)

    def member(self, index: Any) -> nn.Params:
        return jax.tree.map(lambda x: jnp.asarray(x)[index], self.params)

    def predict(self, params: nn.Params, observation: Array, action: Array, time: Any = 0) -> Prediction:
        """Predicts a step with the member that has these parameters."""
        inputs = [self.scaler.standard_observation(observation)]
        inputs.append(jax.nn.one_hot(action, self.actions) if self.actions else self._standard("action", action))
        if self.clock:
            inputs.append(clock_features(jnp.minimum(time, self.clock - 1), self.clock))
        size = self.scaler.feature_size
        widths = size, 0 if self.scaler.states else size, 1, 1, 1
        # Slices would have a gradient of padded sums, which a CPU takes longer over than all the products.
        change, change_variance, *scalars = jax.lax.split(self.network(params, *inputs), widths, axis=-1)
        reward, reward_variance, ending = (x[..., 0] for x in scalars)
        usual = jax.scipy.special.logit(jnp.clip(self.ending_rate, 1e-6, 1 - 1e-6))
        return Prediction(
            change=change,
            change_log_variance=soft_clip(change_variance, *_LOG_VARIANCES),
            reward=reward,
            reward_log_variance=soft_clip(reward_variance, *_LOG_VARIANCES),
            ending_logit=jnp.where(self.ending_rate > 0, usual + _ENDING_GAIN * ending, -100.0),
        )

    def predict_all(self, observation: Any, action: Any, time: Any = 0) -> Prediction:
        """Predicts a step with every member, with the member on the leading axis."""
        return fast_paths.map_members(self.predict, self.params, observation, action, time)

    def predict_pair(self, member: Any, observation: Array, action: Array, time: Any) -> tuple[Prediction, Prediction]:
        """Predicts with one member and with the next, whose `disagreement` shows how far a step is from the data."""
        own, other = (self.member(index % self.members) for index in (member, member + 1))
        return self.predict(own, observation, action, time), self.predict(other, observation, action, time)

    def successor(self, key: Array, observation: Array, prediction: Prediction, noise: Any = None) -> Array:
        """Draws the next observation. `noise` scales each column's standard deviation, and defaults to `chance`."""
        if self.scaler.states:
            return jax.random.categorical(key, prediction.change)[..., None].astype(jnp.float32)
        std = (self.chance if noise is None else noise) * jnp.exp(prediction.change_log_variance / 2)
        change = prediction.change + std * nn.noise(jax.random.normal, key, std.shape)
        return jnp.clip(observation + self._user("change", change), *self.limits["observation"])

    def reward(self, prediction: Prediction) -> Array:
        """Gives the predicted mean reward in the user's units."""
        return jnp.clip(self._user("reward", prediction.reward), *self.limits["reward"])

    def outcome(
        self, key: Array, observation: Array, prediction: Prediction, noise: Any = 1
    ) -> tuple[Array, Array, Array]:
        """Takes one step: it returns a drawn `successor`, the mean reward, and the probability of an ending."""
        return self.successor(key, observation, prediction, noise), self.reward(prediction), prediction.ending

    def disagreement(self, first: Prediction, second: Prediction) -> Array:
        """The distance between two members' means, in standard units."""
        one, other = (jax.nn.softmax(x.change) if self.scaler.states else x.change for x in (first, second))
        return jnp.sqrt(jnp.sum((one - other) ** 2, axis=-1) + (first.reward - second.reward) ** 2)

    def deviation(self, prediction: Prediction) -> Array:
        """Gives the norm of the predicted standard deviations of the successor and the reward, in the user's units."""
        change = jnp.exp(prediction.change_log_variance) * self.units["change"][1] ** 2
        return jnp.sqrt(change.sum(axis=-1) + jnp.exp(prediction.reward_log_variance) * self.units["reward"][1] ** 2)

    def spread(self, predictions: Prediction) -> Array:
        """The root mean square `disagreement` over all pairs of members, as a multiple of the usual one."""
        variance = predictions.change.var(axis=0, ddof=1).sum(axis=-1) + predictions.reward.var(axis=0, ddof=1)
        return jnp.sqrt(2 * variance) / jnp.maximum(self.usual_disagreement, 1e-6)

    def change_error(self, prediction: Prediction, steps: Rows) -> Array:
        return prediction.change - self._standard("change", steps.next_observation - steps.observation)

    def loss(self, params: nn.Params, steps: Rows) -> tuple[Array, Array]:
        """Returns the training loss, and the unweighted error that is used for early stopping."""
        prediction = self.predict(params, steps.observation, steps.action, steps.time)
        miss = prediction.reward - self._standard("reward", steps.reward)
        ending = optax.sigmoid_binary_cross_entropy(prediction.ending_logit, 1.0 * steps.terminal)
        if self.scaler.states:
            state = steps.next_observation[..., 0].astype(jnp.int32)
            fitted = plain = optax.softmax_cross_entropy_with_integer_labels(prediction.change, state)
        else:
            error = jnp.where(steps.continues[..., None], self.change_error(prediction, steps), 0)
            fitted = weighted_gaussian_loss(error, prediction.change_log_variance).sum(axis=-1)
            plain = jnp.sum(error**2, axis=-1)
        fitted = steps.continues * fitted + weighted_gaussian_loss(miss, prediction.reward_log_variance)
        plain = steps.continues * plain + miss**2
        columns = steps.observation.shape[-1] + 1
        return jnp.mean(fitted / columns + ending), jnp.mean(plain / columns + ending)

    def _standard(self, name: str, values: Array) -> Array:
        mean, scale = self.units[name]
        return (values - mean) / scale

    def _user(self, name: str, values: Array) -> Array:
        mean, scale = self.units[name]
        return mean + scale * values


def soft_clip(log_variance: Array, low: Any, high: Any) -> Array:
    """Keeps a log variance between the bounds without losing its gradient (Chua et al. 2018, appendix A.1)."""
    return low + jax.nn.softplus(high - jax.nn.softplus(high - log_variance) - low)


def _range_of(values: np.ndarray) -> np.ndarray:
    margin = _MARGIN * np.ptp(values, axis=0)
    return np.stack([values.min(axis=0) - margin, values.max(axis=0) + margin])

"""Distributions over actions in [-1, 1] or over discrete ones, batched over states."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_offline.nn import fast_paths

# Logged actions sit on their bounds, where the inverse tanh is infinite.
_INSIDE_BOUND = 1 - 1e-5
# Finite, so that a probability of zero times its logarithm is zero and not NaN.
_ILLEGAL_LOGIT = -1e9


class Draws(NamedTuple):
    """Actions, with the draw on the leading axis. Continuous ones are reparameterised."""

    action: Array
    log_prob: Array


class Normal(NamedTuple):
    """A diagonal Gaussian."""

    mean: Array
    log_std: Array

    def mode(self) -> Array:
        return self.mean

    def moments(self) -> tuple[Array, Array]:
        """Returns the mean and the standard deviation, before any clipping."""
        return self.mean, jnp.broadcast_to(jnp.exp(self.log_std), self.mean.shape)

    def log_prob(self, action: Array) -> Array:
        return self._log_density((action - self.mean) * jnp.exp(-self.log_std))

    def sample(self, key: Array) -> Array:
        return self.draw(key, 1).action[0]

    def draw(self, key: Array, count: int) -> Draws:
        return self.from_noise(fast_paths.noise(jax.random.normal, key, (count, *self.mean.shape)))

    def expect(self, key: Array, count: int, function: Callable[[Array], Array]) -> Array:
        """Returns the mean of `function` over `count` actions, taken on a leading axis, clipped to their bounds."""
        return function(jnp.clip(self.draw(key, count).action, -1, 1)).mean(axis=0)

    def kl(self, other: "Normal") -> Array:
        """Returns KL(self || other), which does not change if both pass through a tanh."""
        gap = (self.mean - other.mean) * jnp.exp(-other.log_std)
        log_ratio = self.log_std - other.log_std
        return jnp.sum(0.5 * (gap**2 + jnp.exp(2 * log_ratio) - 1) - log_ratio, axis=-1)

    def from_noise(self, noise: Array) -> Draws:
        return Draws(self.mean + jnp.exp(self.log_std) * noise, self._log_density(noise))

    def _log_density(self, noise: Array) -> Array:
        return jnp.sum(-0.5 * noise**2 - self.log_std - 0.5 * math.log(2 * math.pi), axis=-1)


class TanhNormal(NamedTuple):
    """A Gaussian squashed into (-1, 1) (Haarnoja et al. 2018, appendix C)."""

    unsquashed: Normal

    def mode(self) -> Array:
        """Returns the squashed mean, which is what SAC and its descendants act with."""
        return jnp.tanh(self.unsquashed.mean)

    def moments(self) -> tuple[Array, Array]:
        """Returns the mean and the standard deviation, by the trapezoidal rule over the Gaussian's noise."""
        noise = jnp.linspace(-6, 6, 129)
        weight = jax.nn.softmax(-(noise**2) / 2)
        mean, std = self.unsquashed.moments()
        action = jnp.tanh(mean[..., None] + std[..., None] * noise)
        centre = jnp.sum(weight * action, axis=-1)
        return centre, jnp.sqrt(jnp.sum(weight * (action - centre[..., None]) ** 2, axis=-1))

    def log_prob(self, action: Array) -> Array:
        raw = jnp.arctanh(jnp.clip(action, -_INSIDE_BOUND, _INSIDE_BOUND))
        return self.unsquashed.log_prob(raw) - _log_tanh_slope(raw)

    def sample(self, key: Array) -> Array:
        return self.draw(key, 1).action[0]

    def draw(self, key: Array, count: int) -> Draws:
        return self.from_noise(fast_paths.noise(jax.random.normal, key, (count, *self.unsquashed.mean.shape)))

    def from_noise(self, noise: Array) -> Draws:
        raw, log_prob = self.unsquashed.from_noise(noise)
        return Draws(jnp.tanh(raw), log_prob - _log_tanh_slope(raw))

    def expect(self, key: Array, count: int, function: Callable[[Array], Array]) -> Array:
        """Returns the mean of `function` over `count` actions, which it takes on a leading axis."""
        return function(self.draw(key, count).action).mean(axis=0)

    def kl(self, other: "TanhNormal") -> Array:
        return self.unsquashed.kl(other.unsquashed)


class Categorical(NamedTuple):
    """A distribution over numbered actions."""

    log_probs: Array

    @classmethod
    def of(cls, logits: Array, legal: Array | bool = True) -> "Categorical":
        highest = jax.lax.stop_gradient(jnp.max(jnp.where(legal, logits, -jnp.inf), axis=-1, keepdims=True))
        return cls(jax.nn.log_softmax(jnp.where(legal, logits - highest, _ILLEGAL_LOGIT)))

    @property
    def probs(self) -> Array:
        return jnp.exp(self.log_probs)

    def mode(self) -> Array:
        return self.log_probs.argmax(axis=-1)

    def log_prob(self, action: Array) -> Array:
        return pick(self.log_probs, action)

    def sample(self, key: Array) -> Array:
        return self.draw(key, 1).action[0]

    def draw(self, key: Array, count: int) -> Draws:
        action = jax.random.categorical(key, self.log_probs, shape=(count, *self.log_probs.shape[:-1]))
        return Draws(action, self.log_prob(action))

    def expect(self, key: Array, count: int, function: Callable[[Array], Array]) -> Array:
        """Returns the exact mean of `function`, which takes every action on a leading axis. Nothing is drawn."""
        probs = jnp.moveaxis(self.probs, -1, 0)
        return jnp.sum(probs * function(jax.lax.broadcasted_iota(jnp.int32, probs.shape, 0)), axis=0)

    def kl(self, other: "Categorical") -> Array:
        return jnp.sum(self.probs * (self.log_probs - other.log_probs), axis=-1)


def pick(table: Array, action: Array) -> Array:
    """Returns the entry of the last axis that each action names. The other axes broadcast."""
    rank = max(table.ndim, action.ndim + 1)
    table, index = (x.reshape((1,) * (rank - x.ndim) + x.shape) for x in (table, action[..., None]))
    return jnp.take_along_axis(table, index, axis=-1)[..., 0]


def _log_tanh_slope(raw: Array) -> Array:
    """Returns the sum of log(1 - tanh(x)^2), in a form that stays finite when the tanh saturates."""
    return jnp.sum(2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw)), axis=-1)

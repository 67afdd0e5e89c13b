"""Fitted Q evaluation (Le, Voloshin and Yue 2019): regress Q(s, a) on r + discount E Q(s', target's action).

A cut-off episode is bootstrapped, so values are discounted sums over an unlimited horizon.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_offline import nn, settings
from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.scaling import Scaler, mean_and_scale
from jaxrl_offline.errors import InputError
from jaxrl_offline.settings import real, static

__all__ = ["Config", "Fit", "Targets", "fit", "tabular"]

_CHECKS = 20
# Backups in the run, in horizons. The first error then shrinks by exp(-10).
_HORIZONS = 10


@dataclasses.dataclass(frozen=True)
class Config:
    """Fitted Q evaluation."""

    discount: float = real(0.99, at_least=0, at_most=1)
    """Discount of the values. 1 needs episodes that end in terminals."""
    steps: int = static(10_000, at_least=_CHECKS)
    """Gradient steps of each fit."""
    hidden: tuple[int, ...] = static((64, 64), at_least=1)
    """Widths of the Q-network's hidden layers."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    lr: float = real(3e-3, above=0)
    """First learning rate, which falls along a cosine to a twentieth."""


class Targets(NamedTuple):
    """What each policy does at every step of a dataset.

    Discrete actions: probabilities, (policies, steps, actions). Continuous ones: (policies, steps, draws, size).
    """

    here: Any
    following: Any
    """At each step's successor."""
    action: Any
    """The action at which each step's Q is regressed: the logged one, with the policy first."""


class Fit(NamedTuple):
    """Results with the policy first and the member second."""

    value: np.ndarray
    """The mean over the member's weighted start states."""
    history: np.ndarray
    """That value at 20 evenly spaced moments of the fit."""
    predict: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
    """Given a member for each step: Q at the logged action, V, and V at the successor, each (policies, steps)."""
    warnings: list[list[str]]


class _Rows(NamedTuple):
    observation: Any
    reward: Any
    next_observation: Any
    terminal: Any
    usable: Any
    episode: Any


def fit(data: Dataset, targets: Targets, episode_weights: np.ndarray, config: Config, seed: int = 0) -> Fit:
    """Fits one Q-function for each policy and each member, all in one compiled loop.

    `episode_weights`, (members, episodes), makes a member a bootstrap resample or leaves a fold out of it.
    """
    settings.check(config)
    q_function = _QFunction(data, config)
    low, high = _possible_values(data, config.discount)
    steps = data.steps
    starts = data.episode_starts
    rows = _Rows(
        steps.observation, steps.reward, steps.next_observation, steps.terminal, data.usable, data.episode_of_step
    )
    rows, targets = jax.device_put((rows, targets))
    horizon = 1 / (1 - config.discount) if config.discount < 1 else 3 * data.episode_lengths.mean()
    rate = min(1.0, max(0.005, _HORIZONS * horizon / config.steps))

    def fit_one(key: Array, rows: _Rows, target: Targets, weights: Array) -> tuple[nn.Params, Array, Array]:
        def residuals(params: nn.Params, frozen: nn.Params, index: Array) -> tuple[Array, Array, Array]:
            batch = jax.tree.map(lambda x: x[index], rows)
            following = q_function.value(frozen, batch.next_observation, target.following[index])
            backup = batch.reward + config.discount * jnp.where(batch.terminal, 0, jnp.clip(following, low, high))
            error = backup - q_function.q(params, batch.observation, target.action[index])
            return error, weights[batch.episode] * batch.usable, jnp.where(batch.terminal, low, following)

        def step(carry: tuple[nn.Learner, nn.Params], count: Array) -> tuple[Any, None]:
            learner, frozen = carry
            index = jax.random.randint(jax.random.fold_in(key, count), (config.batch_size,), 0, len(steps.reward))

            def loss(params: nn.Params) -> tuple[Array, None]:
                error, weight, _ = residuals(params, frozen, index)
                return jnp.mean(weight * (error / q_function.scale) ** 2), None

            lr = config.lr * (0.525 + 0.475 * jnp.cos(jnp.pi * count / config.steps))
            learner, _ = learner.minimize(loss, lr)
            return (learner, nn.polyak(frozen, learner.params, rate)), None

        def stretch(carry: Any, counts: Array) -> tuple[Any, Array]:
            carry, _ = jax.lax.scan(step, carry, counts)
            values = q_function.value(carry[1], rows.observation[starts], target.here[starts])
            return carry, jnp.average(values, weights=weights)

        params = q_function.network.init(key)
        counts = jnp.arange(config.steps // _CHECKS * _CHECKS).reshape(_CHECKS, -1)
        (_, params), history = jax.lax.scan(stretch, (nn.Learner.create(params), params), counts)
        _, _, following = residuals(params, params, jax.random.randint(key, (4096,), 0, len(steps.reward)))
        return params, history, jnp.mean(~((following >= low - margin) & (following <= high + margin)))

    margin = 0.1 * q_function.scale + (0.02 * (high - low) if math.isfinite(high - low) else 0)
    over_members = jax.vmap(fit_one, (0, None, None, 0))
    keys = jax.random.split(jax.random.key(seed), len(episode_weights))
    with jax.default_matmul_precision("highest"):
        fitted = jax.jit(jax.vmap(over_members, (None, None, 0, None)))(keys, rows, targets, 1.0 * episode_weights)
    params = fitted[0]
    history = np.asarray(fitted[1], np.float64)
    impossible = np.asarray(fitted[2])

    def predict(member: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        def of_policy(params: nn.Params, target: Targets, rows: _Rows, member: Array) -> Any:
            def of_row(inputs: tuple[_Rows, Targets, Array]) -> Any:
                row, own, chosen = inputs
                return jax.vmap(
                    lambda p: jnp.stack(
                        [
                            q_function.q(p, row.observation, own.action),
                            q_function.value(p, row.observation, own.here),
                            q_function.value(p, row.next_observation, own.following),
                        ]
                    )
                )(params)[chosen]

            return jax.lax.map(of_row, (rows, target, member), batch_size=1024)

        with jax.default_matmul_precision("highest"):
            found = jax.jit(jax.vmap(of_policy, (0, 0, None, None)))(params, targets, rows, member)
        q, v, following = np.moveaxis(np.clip(np.asarray(found, np.float64), low, high), -1, 0)
        return q, v, following

    warnings = [
        _warnings(
            own.mean(axis=0), float(share.mean()), low, high, margin, q_function.scale, rate * config.steps / horizon
        )
        for own, share in zip(history, impossible, strict=True)
    ]
    return Fit(history[..., -1], history, predict, warnings)


class _QFunction:
    """A network in standard units that takes and returns the user's."""

    def __init__(self, data: Dataset, config: Config) -> None:
        steps = data.steps
        space = data.action_space
        scaler = Scaler.fit(data)
        self._features = scaler.standard_observation
        size = scaler.feature_size
        self._actions = None if isinstance(space, Discrete) else mean_and_scale(steps.action)
        if isinstance(space, Discrete):
            self.network = nn.mlp((size,), config.hidden, space.count)
        else:
            self.network = nn.mlp((size, steps.action.shape[1]), config.hidden, 1)
        self.offset, self.scale = _return_mean_and_spread(data, config.discount)

    def _table(self, params: nn.Params, observation: Array, *action: Array) -> Array:
        return self.offset + self.scale * self.network(params, self._features(observation), *action)

    def q(self, params: nn.Params, observation: Array, action: Array) -> Array:
        if self._actions is None:
            return jnp.take_along_axis(self._table(params, observation), action[..., None], axis=-1)[..., 0]
        return self._table(params, observation, (action - self._actions[0]) / self._actions[1])[..., 0]

    def value(self, params: nn.Params, observation: Array, target: Array) -> Array:
        if self._actions is None:
            return jnp.sum(target * self._table(params, observation), axis=-1)
        return self.q(params, observation[..., None, :], target).mean(axis=-1)


def _return_mean_and_spread(data: Dataset, discount: float) -> tuple[float, float]:
    """The size of the logged returns, from a sample of steps. It only conditions the network."""
    reward = data.steps.reward.astype(np.float64)
    ends = data.episode_ends[data.episode_of_step]
    sample = np.linspace(0, len(reward) - 1, 1000).astype(int)
    returns = np.array([np.polyval(reward[i : min(ends[i], i + 1000)][::-1], discount) for i in sample])
    return float(returns.mean()), float(max(returns.std(), 0.01 * abs(returns.mean()), reward.std()) or 1)


def _possible_values(data: Dataset, discount: float) -> tuple[float, float]:
    if discount == 1 and data.steps.terminal.sum() < 0.9 * len(data.episode_ends):
        raise InputError(
            f"{data.source}: many episodes are cut off, so an undiscounted value has no end. Use a --discount below 1"
        )
    return data.value_range(discount)


def _warnings(
    history: np.ndarray, impossible: float, low: float, high: float, margin: float, scale: float, horizons: float
) -> list[str]:
    warnings = []
    value = history[-1]
    if not low - margin <= value <= high + margin or impossible > 0.05:
        warnings.append(f"fitted Q-values leave the range that the rewards allow, {low:.4g} to {high:.4g}")
    drift = value - history[-_CHECKS // 4 - 1]
    if horizons < 4:
        warnings.append("FQE has not converged: the run is too short for the horizon. Use more --steps")
    elif not abs(drift) <= max(0.1 * scale, 0.03 * abs(value)):
        warnings.append(f"FQE has not converged: the value moved by {drift:.3g} in the last quarter. Try more --steps")
    return warnings


def tabular(
    state: Any, action: Any, reward: Any, next_state: Any, terminal: Any, target: Any, discount: Any, weight: Any = 1.0
) -> Array:
    """FQE with a table, (states, actions), iterated until it settles. `target` has the same shape.

    A pair that was never logged takes the mean value of its state's logged steps, or of all steps.
    """
    weight = jnp.broadcast_to(weight, reward.shape)
    counts = jnp.zeros(target.shape).at[state, action].add(weight)

    def backup(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        q, _, count = carry
        value = jnp.sum(target * q, axis=-1)
        sums = (
            jnp.zeros_like(q).at[state, action].add(weight * (reward + discount * (1 - terminal) * value[next_state]))
        )
        visits = counts.sum(axis=-1, keepdims=True)
        by_state = jnp.where(visits > 0, sums.sum(axis=-1, keepdims=True) / visits, sums.sum() / counts.sum())
        return jnp.where(counts > 0, sums / counts, by_state), q, count + 1

    def unsettled(carry: tuple[Array, Array, Array]) -> Array:
        q, previous, count = carry
        return (jnp.abs(q - previous).max() > 1e-6 * jnp.abs(q).max()) & (count < 10_000)

    return jax.lax.while_loop(unsettled, backup, (jnp.zeros_like(counts), jnp.ones_like(counts), jnp.array(0)))[0]

"""Fitted Q evaluation (Le, Voloshin and Yue 2019): regress Q(s, a) on r + discount E Q(s', target's action).

A cut-off episode is bootstrapped, so values are discounted sums up to the horizon, which is unlimited unless given.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl_offline import nn, settings
from jaxrl_offline.data import Dataset
from jaxrl_offline.data.rows import Rows, take
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators.q_function import QFunction
from jaxrl_offline.nn import separate
from jaxrl_offline.nn.fitting import Training, cosine_decay
from jaxrl_offline.settings import real, static

__all__ = ["Config", "Fit", "Targets", "fit", "tabular"]

_CHECKS = 20
# Backups in the run, in horizons. The first error then shrinks by exp(-10).
_HORIZONS = 10


@dataclasses.dataclass(frozen=True)
class Config:
    """Fitted Q evaluation."""

    discount: float = real(0.99, at_least=0, at_most=1)
    """Discount of the values. 1 needs a horizon, or episodes that end in terminals."""
    steps: int = static(10_000, at_least=_CHECKS)
    """Gradient steps of each fit."""
    hidden: tuple[int, ...] = static((64, 64), at_least=1)
    """Widths of the Q-network's hidden layers."""
    batch_size: int = static(256, at_least=1)
    """Transitions in each gradient step."""
    lr: float = real(3e-3, above=0)
    """First learning rate, which falls along a cosine to a twentieth."""
    layer_norm: bool | None = static(None)
    """Normalise the hidden layers, which bounds Q at actions far from the log's. Unset: if actions are vectors."""
    growth: int | None = static(None, at_least=0, at_most=10)
    """How often the steps or widths may change while the held-out error falls. Unset: 2, or 0 if either is given."""


class Targets(NamedTuple):
    """What each policy would do at every step of a dataset.

    Discrete actions are given as probabilities, (policies, steps, actions), and continuous ones as draws,
    (policies, steps, draws, size).
    """

    here: Any
    following: Any
    """What each policy would do at the step's successor."""
    action: Any
    """The action at which each step's Q is regressed: the logged one, with the policy first."""


class Fit(NamedTuple):
    """The fitted Q-functions. Arrays have the policy on their first axis and the member on their second."""

    value: np.ndarray
    """The policy's value, as a mean over the member's weighted start states."""
    history: np.ndarray
    """The policy's value at 20 evenly spaced points of the fit."""
    predict: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
    """Takes a member for each step, and gives the logged action's Q, V and the successor's V: (policies, steps)."""
    warnings: list[list[str]]
    regression: Any = None
    params: Any = None


def fit(
    data: Dataset,
    targets: Targets,
    episode_weights: np.ndarray,
    config: Config,
    seed: int = 0,
    horizon: int | None = None,
    done: Callable[[int], None] | None = None,
    row_weights: np.ndarray | None = None,
) -> Fit:
    """Fits one Q-function for each policy and each member, and tells `done` how many more have finished.

    `episode_weights`, (members, episodes), makes a member a bootstrap resample or leaves a fold out of it.
    With a `horizon`, values count that many steps from an episode's start, and later rows are ignored.
    `row_weights` weights each step's squared error.
    """
    settings.check(config)
    regression = _Regression.of(data, config, horizon)
    rows, targets = jax.device_put((Rows.of(data), targets))
    shape = len(targets.here), len(episode_weights)
    policy, member = pairs(*shape)
    own = policy, separate.raw_keys(seed, shape[1])[member], np.asarray(episode_weights, np.float32)[member]
    weighted = rows._replace(weight=np.float32(np.ones(len(data.usable)) if row_weights is None else row_weights))
    found = separate.for_each(_fit, (regression, weighted, targets), own, done)
    params, history, impossible = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), found)

    history = history.astype(np.float64)
    warnings = list(map(regression.warnings, history.mean(axis=1), impossible.mean(axis=1)))
    predict = functools.partial(regression.predict, params, targets, rows)
    return Fit(history[..., -1], history, predict, warnings, regression, params)


def pairs(policies: int, members: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs every policy with every member, with the policy changing slowest."""
    return np.divmod(np.arange(policies * members), members)


def _fit(shared: tuple["_Regression", Rows, Targets], own: tuple) -> tuple[nn.Params, Array, Array]:
    regression, rows, targets = shared
    policy, key, weights = own
    return regression.fit(key, rows, take(targets, policy), weights)


def _predict(shared: tuple[QFunction, Rows, Targets, Array], own: tuple) -> Array:
    q_function, rows, targets, member = shared
    policy, members = own

    def by_member(params: nn.Params, row: Rows, target: Targets) -> Array:
        q = q_function.q(params, row.state, target.action)
        value = q_function.value(params, row.state, target.here)
        return jnp.stack([q, value, q_function.value(params, row.next_state, target.following)])

    def of_row(inputs: tuple[Rows, Targets, Array]) -> Array:
        row, target, chosen = inputs
        return jax.vmap(by_member, (0, None, None))(members, row, target)[chosen]

    return jax.lax.map(of_row, (rows, take(targets, policy), member), batch_size=1024)


def steps_beyond_the_log(data: Dataset, horizon: int | None) -> int:
    """How far a horizon reaches past the longest episode, if any episode was cut off."""
    if horizon is None or data.steps.terminal[data.episode_ends - 1].all():
        return 0
    return max(0, horizon - int(data.episode_lengths.max()))


def check_discount(data: Dataset, discount: float, horizon: int | None) -> None:
    if discount == 1 and not horizon and data.steps.terminal.sum() < 0.9 * len(data.episode_ends):
        raise InputError(
            f"{data.source}: many episodes are cut off, so an undiscounted value has no end. "
            "Use a --discount below 1, or a --horizon"
        )


def look_ahead(data: Dataset, discount: float, horizon: int | None) -> float:
    """Estimates the effective horizon, which is about how many steps a value depends on."""
    undiscounted = 3 * float(data.episode_lengths.mean()) + steps_beyond_the_log(data, horizon)
    return min(1 / (1 - discount) if discount < 1 else undiscounted, horizon or math.inf)


class _Regression(struct.PyTreeNode):
    """What all policies and members share: the network, the backup and its limits."""

    q_function: QFunction
    starts: Any
    unlogged_steps: int
    low: float
    high: float
    margin: float
    """How far a fitted value may lie outside `low` to `high` without a warning."""
    reach: float
    averaging: float
    """The share of the way that the target network moves at each step."""
    config: Config = struct.field(pytree_node=False)

    @classmethod
    def of(cls, data: Dataset, config: Config, horizon: int | None) -> "_Regression":
        discount = config.discount
        check_discount(data, discount, horizon)
        # A log can cover a single action's range, and there the norm only slows the fit.
        normalized = data.steps.action[0].size > 1 if config.layer_norm is None else config.layer_norm
        q_function = QFunction.of(data, config.hidden, discount, horizon, normalized)
        low, high = data.value_range(discount, horizon or math.inf)
        margin = 0.1 * q_function.scale + (0.02 * (high - low) if math.isfinite(high - low) else 0)

        unlogged = steps_beyond_the_log(data, horizon)
        reach = look_ahead(data, discount, horizon)
        averaging = min(1.0, max(0.005, _HORIZONS * reach / config.steps))
        hashable = dataclasses.replace(config, hidden=tuple(config.hidden))
        return cls(
            q_function, data.episode_starts, unlogged, float(low), float(high), margin, reach, averaging, hashable
        )

    def fit(self, key: Array, rows: Rows, target: Targets, weights: Array) -> tuple[nn.Params, Array, Array]:
        """Fits one member, and returns its parameters, its value over time, and its share of impossible backups."""
        config = self.config
        q_function = self.q_function
        length = config.steps // _CHECKS
        start_state = take(rows.state, self.starts)

        def loss(params: nn.Params, frozen: nn.Params, key: Array) -> Array:
            batch, own = self._draw(key, rows, target, config.batch_size)
            following = jnp.clip(q_function.value(frozen, batch.next_state, own.following), self.low, self.high)
            backup = batch.reward + config.discount * jnp.where(batch.terminal, 0, following)
            error = (backup - q_function.q(params, batch.state, own.action)) / q_function.scale
            return jnp.mean(weights[batch.episode] * batch.usable * batch.weight * error**2)

        def learning_rate(count: Array) -> Array:
            return config.lr * cosine_decay(count / config.steps, floor=0.05)

        def one_round(training: Training, first: Array) -> tuple[Training, Array]:
            training = training.run(jax.grad(loss), first, length, learning_rate, self.averaging)
            values = q_function.value(training.average, start_state, target.here[self.starts])
            return training, jnp.average(values, weights=weights)

        training = Training.start(key, q_function.network.init(key))
        training, history = jax.lax.scan(one_round, training, length * jnp.arange(_CHECKS))
        params = training.average

        batch, own = self._draw(key, rows, target, 4096)
        possible = self._is_possible(q_function.value(params, batch.next_state, own.following))
        return params, history, jnp.mean(~(possible | batch.terminal))

    def _draw(self, key: Array, rows: Rows, target: Targets, count: int) -> tuple[Rows, Targets]:
        batch, own = take((rows, target), jax.random.randint(key, (count,), 0, len(rows.reward)))
        # Steps that no episode reaches are learned from earlier ones, moved later at random.
        delay = jax.random.randint(jax.random.fold_in(key, 1), (count,), 0, self.unlogged_steps + 1)
        return batch.ending_at(self.q_function.horizon, delay), own

    def _is_possible(self, value: Any) -> Any:
        return (value >= self.low - self.margin) & (value <= self.high + self.margin)

    def predict(
        self, params: nn.Params, targets: Targets, rows: Rows, member: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        own = np.arange(len(targets.here)), params
        found = separate.for_each(_predict, (self.q_function, rows, targets, member), own)
        q, value, following = np.moveaxis(np.clip(found.astype(np.float64), self.low, self.high), -1, 0)
        return q, value, following

    def warnings(self, history: np.ndarray, impossible: float) -> list[str]:
        warnings = []
        value = history[-1]
        if not self._is_possible(value) or impossible > 0.05:
            warnings.append(
                f"fitted Q-values leave the range that the rewards allow, {self.low:.4g} to {self.high:.4g}"
            )
        drift = value - history[-_CHECKS // 4 - 1]
        if self.averaging * self.config.steps < 4 * self.reach:
            warnings.append("FQE has not converged: the run is too short for the horizon. Use more --steps")
        elif not abs(drift) <= max(0.1 * self.q_function.scale, 0.03 * abs(value)):
            warnings.append(
                f"FQE has not converged: the value moved by {drift:.3g} in the last quarter. Try more --steps"
            )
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

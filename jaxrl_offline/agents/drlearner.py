"""The DR-learner (Kennedy 2023): regress each action's doubly robust score on the context, and take the highest."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline.agents.interface import Agent, Spec
from jaxrl_offline.agents.shared import scores
from jaxrl_offline.agents.shared.scores import Scores
from jaxrl_offline.errors import InputError
from jaxrl_offline.nn.fitting import Training, cosine_decay
from jaxrl_offline.nn.masks import features_of
from jaxrl_offline.settings import static

__all__ = ["Config", "make"]

_ROUNDS = 60
_BATCH = 256
_LR = 3e-3
_AVERAGING = 0.02
_ROWS_PROBED = 20_000
_MAX_Z_SCORE = 5.0
_LEAST_SLOPE = 0.01  # leaves an order among the rows, by which a budget is spent
_PRICE_SWEEPS = 200
_NEVER = -1e9


@struct.dataclass
class Config(scores.Settings):
    """A rule of any shape for one-step logs: networks that predict each action's doubly robust score."""

    hidden: tuple[int, ...] = static((64, 64), at_least=1)
    """Widths of the hidden layers."""
    members: int = static(5, at_least=2, at_most=100)
    """Networks to average. Each stops early on its own share of the rows, which it does not train on."""


class State(NamedTuple):
    params: nn.Params
    slope: Any
    """How far the networks' predictions held up on rows that they did not train on."""
    offset: Any
    """Each action's mean score, less the price that keeps it within its budget."""


def make(config: Config, spec: Spec) -> Agent:
    network = nn.mlp((spec.observation_size,), config.hidden, spec.action_size)

    def predict(params: nn.Params, features: Array) -> Array:
        return network(params, jnp.clip(features, -_MAX_Z_SCORE, _MAX_Z_SCORE))

    def init(key: Array) -> State:
        params = jax.vmap(network.init)(jax.random.split(key, config.members))
        return State(params, jnp.ones(()), jnp.zeros(spec.action_size))

    def preference(state: State, features: Array) -> Array:
        members = [predict(jax.tree.map(lambda x, i=i: x[i], state.params), features) for i in range(config.members)]
        return state.offset + state.slope * sum(members) / config.members

    def act(key: Array, state: State, observation: Any) -> Array:
        return scores.best_legal(preference(state, features_of(observation)), observation)

    @jax.jit
    def fit_member(key: Array, data: tuple, training_rows: Array, held_out: Array, steps: int) -> tuple[Any, Array]:
        features, target, weight = data

        def error(params: nn.Params, rows: Array) -> Array:
            return jnp.mean(weight[rows, None] * (predict(params, features[rows]) - target[rows]) ** 2)

        def gradient(params: nn.Params, _: nn.Params, key: Array) -> nn.Params:
            return jax.grad(error)(params, jax.random.choice(key, training_rows, (_BATCH,)))

        def rate(step: Array) -> Array:
            return _LR * cosine_decay(step / (_ROUNDS * steps), floor=0.1)

        def one_round(index: Array, training: Training) -> Training:
            training = training.run(gradient, index * steps, steps, rate, _AVERAGING)
            return training.keep_best(error(training.average, held_out))

        best = jax.lax.fori_loop(0, _ROUNDS, one_round, Training.start(key, network.init(key))).best
        return best, predict(best, features[held_out])

    def fit(key: Array, given: Scores) -> State:
        rows = len(given.value)
        if rows < 2 * config.members:
            raise InputError(f"drlearner needs at least {2 * config.members} rows, not {rows}")
        advantage = given.value - given.value.mean(axis=1, keepdims=True)
        mean = np.average(advantage, axis=0, weights=given.weight)
        scale = (advantage - mean).std() or 1.0
        target = (advantage - mean) / scale

        data = tuple(jnp.asarray(x, jnp.float32) for x in (given.observation, target, given.weight))
        order = np.asarray(jax.random.permutation(key, rows))
        folds = order[: rows - rows % config.members].reshape(config.members, -1)
        steps = int(np.clip(rows / _BATCH / 4, 20, 400))
        fitted = [
            fit_member(own, data, np.delete(folds, i, axis=0).ravel(), folds[i, :_ROWS_PROBED], steps)
            for i, own in enumerate(jax.random.split(key, config.members))
        ]
        params, predicted = jax.tree.map(lambda *x: np.stack(x), *fitted)
        slope = np.sum(predicted * target[folds[:, :_ROWS_PROBED]]) / np.sum(predicted**2)

        budget = config.budgets(given.actions) * given.legal.any(axis=0)
        offset = np.where(budget > 0, (mean - config.costs(given.actions)) / scale, _NEVER)
        state = State(params, np.float32(np.clip(np.nan_to_num(slope), _LEAST_SLOPE, 1)), offset.astype(np.float32))
        pieces = np.array_split(given.observation, -(-rows // _ROWS_PROBED))
        preferred = np.concatenate([jax.jit(preference)(state, piece) for piece in pieces])
        price = prices(np.where(given.legal, preferred, 2 * _NEVER), budget, given.weight)
        return state._replace(offset=(offset - price).astype(np.float32))

    return Agent(init, scores.keep, act, fit=fit)


def prices(preference: np.ndarray, budget: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Raises each action's price until it is the best choice for no more than its share of the rows."""
    price = np.zeros(len(budget))
    for sweep in range(_PRICE_SWEEPS):
        share = np.bincount((preference - price).argmax(axis=1), weight, len(budget)) / weight.sum()
        if not (is_over := (share > budget + 1e-9) & (budget > 0)).any():
            break
        for action in np.flatnonzero(is_over):
            lead = preference[:, action] - np.delete(preference - price, action, axis=1).max(axis=1)
            cut = np.quantile(lead, 1 - budget[action], weights=weight, method="inverted_cdf")
            # The margin clears float32's rounding. It grows, or two full actions would pass one row back and forth.
            price[action] = max(price[action], cut + 1e-5 * 1.1**sweep * (1 + abs(cut)))
    return price

"""Stationary ratios for any observations and actions, from the saddle point of `duality.lagrangian`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array

from jaxrl_offline import nn
from jaxrl_offline._util.float64 import float64
from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.rows import Rows, take
from jaxrl_offline.estimators import duality, fqe
from jaxrl_offline.estimators.fqe import Targets
from jaxrl_offline.estimators.q_function import QFunction
from jaxrl_offline.nn import separate
from jaxrl_offline.nn.fitting import Training, cosine_decay

_MAX_TABLE = 3000  # states
_STARTS = 64
_AVERAGING = 20  # the last 1/20 or so of the fit is averaged, since the two players circle the saddle
_RULE = optax.scale_by_adam(b1=0.0, b2=0.99)  # momentum would widen those circles


def fit(
    data: Dataset,
    targets: Targets,
    in_member: np.ndarray,
    config: fqe.Config,
    variant: duality.Variant = duality.BEST_DICE,
    seed: int = 0,
    horizon: int | None = None,
    done: Callable[[int], None] | None = None,
) -> np.ndarray:
    """Every step's ratio, (policies, members, steps), up to a scale. `in_member` marks each member's episodes.

    Numbered states with discrete actions have a closed form. Otherwise two networks of FQE's size play the game.
    """
    if is_table(data, horizon):
        return _tabular(data, targets, in_member, config.discount)
    rows = Rows.of(data).ending_at(horizon)
    mass = float(np.mean(1 - config.discount * ~rows.terminal, where=rows.usable))
    ratio = QFunction.of(data, config.hidden, config.discount, horizon).replace(offset=1.0, scale=1.0)
    # Under a penalty on the ratio, Q sums the ratios to come.
    q = ratio.replace(offset=0.0, scale=mass**-0.5 if variant.ratio_penalty else 1.0)
    rows = rows._replace(reward=(rows.reward - rows.reward.mean()) / (rows.reward.std() or 1))
    game = _Game(
        ratio, q, data.episode_starts, mass, config.discount, config.lr, config.steps, config.batch_size, variant
    )
    shape = len(targets.here), len(in_member)
    policy, member = fqe.pairs(*shape)
    own = policy, separate.raw_keys(seed, shape[1])[member], in_member[member]
    return separate.for_each(_play, (game, rows, targets), own, done).reshape(*shape, -1)


def is_table(data: Dataset, horizon: int | None) -> bool:
    return bool(data.states and data.states <= _MAX_TABLE and isinstance(data.action_space, Discrete) and not horizon)


def _tabular(data: Dataset, targets: Targets, in_member: np.ndarray, discount: float) -> np.ndarray:
    assert data.states is not None
    steps = data.steps
    state, next_state = (x[:, 0].astype(int) for x in (steps.observation, steps.next_observation))
    found = np.zeros((len(targets.here), len(in_member), len(state)), np.float32)
    for policy, member in np.ndindex(found.shape[:2]):
        table = np.zeros((data.states, targets.here.shape[-1]))
        table[state] = targets.here[policy]
        action = targets.action[policy]
        weight = in_member[member][data.episode_of_step] & data.usable
        logged = state, action, next_state, steps.terminal, state[data.episode_starts]
        with float64():
            visits = _visits(*logged, table, discount, 1.0 * weight)
        found[policy, member] = np.asarray(visits)[state, action] * weight.sum() * data.usable
    return found


_visits = jax.jit(duality.visits_per_row)


class _Game(struct.PyTreeNode):
    ratio: QFunction
    q: QFunction
    starts: Any
    mass: float
    discount: float
    lr: float
    steps: int
    batch_size: int = struct.field(pytree_node=False)
    variant: duality.Variant = struct.field(pytree_node=False)

    def ratios(self, params: nn.Params, rows: Rows, action: Array) -> Array:
        output = self.ratio.q(params, rows.state, action)
        return rows.usable * (output**2 if self.variant.normalized else output)


def _play(shared: tuple[_Game, Rows, Targets], own: tuple[Array, Array, Array]) -> Array:
    game, rows, targets = shared
    policy, key, included = own
    target = take(targets, policy)

    def objective(params: dict[str, Any], key: Array) -> Array:
        for_rows, for_starts = jax.random.split(key)
        batch, theirs = take((rows, target), jax.random.randint(for_rows, (game.batch_size,), 0, len(rows.reward)))
        batch = batch._replace(usable=batch.usable & included[batch.episode])
        starts = jax.random.choice(for_starts, game.starts, (_STARTS,))
        return duality.lagrangian(
            ratio=game.ratios(params["ratio"], batch, theirs.action),
            q=batch.usable * game.q.q(params["q"], batch.state, theirs.action),
            next_v=game.q.value(params["q"], batch.next_state, theirs.following),
            start_v=game.q.value(params["q"], take(rows, starts).state, target.here[starts]),
            multiplier=params["multiplier"],
            reward=batch.reward,
            terminal=batch.terminal,
            discount=game.discount,
            variant=game.variant,
            mass=game.mass * jnp.mean(rows.usable & included[rows.episode]),
        )

    def gradient(params: nn.Params, _: nn.Params, key: Array) -> nn.Params:
        slopes = jax.grad(objective)(params, key)
        return slopes | {"ratio": jax.tree.map(jnp.negative, slopes["ratio"])}  # the ratio maximises

    def rate(count: Array) -> Array:
        return game.lr * cosine_decay(count / game.steps, floor=0.02)

    for_ratio, for_q = jax.random.split(key)
    params = {"ratio": game.ratio.network.init(for_ratio), "q": game.q.network.init(for_q), "multiplier": jnp.zeros(())}
    averaging = jnp.minimum(1, _AVERAGING / game.steps)
    average = Training.start(key, params, _RULE).run(gradient, 0, game.steps, rate, averaging, _RULE).average["ratio"]
    return jax.lax.map(lambda x: game.ratios(average, *x), (rows, target.action), batch_size=4096)

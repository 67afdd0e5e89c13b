"""Ways to draw a batch, as pure functions of a key and a `Replay`. An agent names one as its `sampler`.

None reads across an episode's end. Where an episode was cut off rather than ended, each says what to bootstrap from.
They keep nothing for each row, so any number of runs share one copy of the data.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline.data.replay import Batch, Replay

__all__ = [
    "ReturnToGo",
    "Window",
    "chunks",
    "first_rows",
    "mixture",
    "n_step",
    "n_step_at",
    "return_to_go_at",
    "returns_to_go",
    "rows_of_episodes",
    "uniform",
    "window_at",
    "windows",
]

_REWARDS_AT_ONCE = 128
# A discount below this cannot change a float32 sum of like rewards.
_NEGLIGIBLE = 1e-10


class Window(NamedTuple):
    """Consecutive transitions of one episode. Each array has the axes (batch, length) first."""

    steps: Batch
    valid: Array
    """Marks the real steps. It is False past the episode's end, where the last transition is repeated."""
    time: Array
    """Steps since the episode began."""


class ReturnToGo(NamedTuple):
    """Transitions with the rest of their episodes. The whole value is `value + discount * V(final_observation)`."""

    transition: Batch
    value: Array
    """The discounted sum of the rewards from this transition to the episode's last."""
    final_observation: Array
    discount: Array
    """The discount to the power of the steps left, or 0 if the episode ends in a terminal."""


def uniform(key: Array, replay: Replay, batch_size: int) -> Batch:
    """Draws single transitions uniformly. This is the default for an agent without a sampler."""
    return replay.sample(key, batch_size)


def n_step(key: Array, replay: Replay, batch_size: int, n: int, discount: ArrayLike) -> Batch:
    """Draws n-step transitions (Sutton and Barto 2018, chapter 7) from uniform rows."""
    return n_step_at(replay, replay.draw_rows(key, batch_size), n, discount)


def chunks(key: Array, replay: Replay, batch_size: int, length: int, discount: ArrayLike) -> Batch:
    """Draws chunks of continuous actions (Li, Zhou and Levine 2025) from uniform rows.

    A chunk's actions lie end to end on the last axis. Those after a terminal change nothing, so they are drawn
    uniformly, and the final reward is seen in every slot.
    """
    if length == 1:
        one = replay._replace(discount=discount).sample(key, batch_size)
        return one._replace(action_weight=jnp.ones((batch_size, 1)))
    row_key, action_key = jax.random.split(key)
    row = replay.draw_rows(row_key, batch_size)
    joined = n_step_at(replay, row, length, discount)
    steps, valid, _ = window_at(replay, row, length)
    idle = jax.random.uniform(action_key, steps.action.shape, minval=-1)
    return joined._replace(
        action=jnp.where(valid[..., None], steps.action, idle).reshape(batch_size, -1),
        weight=jnp.maximum(valid[:, -1], steps.terminal[:, -1]),
        next_action=None,
        action_weight=jnp.repeat(valid, steps.action.shape[-1], axis=1),
    )


def windows(key: Array, replay: Replay, batch_size: int, length: int) -> Window:
    """Draws windows of consecutive transitions that start at uniform rows."""
    return window_at(replay, replay.draw_rows(key, batch_size), length)


def returns_to_go(key: Array, replay: Replay, batch_size: int, discount: ArrayLike = 1.0) -> ReturnToGo:
    """Draws uniform transitions, each with the return that followed."""
    return return_to_go_at(replay, replay.draw_rows(key, batch_size), discount)


def mixture(
    key: Array,
    replays: Sequence[Replay],
    batch_size: int,
    shares: Sequence[ArrayLike],
    sampler: Callable[[Array, Replay, int], Any] = uniform,
) -> Any:
    """Draws one batch in which each replay has its share, to the nearest row. The shares may be traced.

    The replays must have one scaler, and `row` counts within each.
    """
    chex.assert_equal(len(replays), len(shares))
    batches = [
        sampler(own, replay, batch_size)
        for own, replay in zip(jax.random.split(key, len(replays)), replays, strict=True)
    ]
    cumulative = jnp.cumsum(jnp.array(shares))
    place = jnp.arange(batch_size)
    source = jnp.searchsorted(batch_size * cumulative / cumulative[-1], place + 0.5)
    return jax.tree.map(lambda *fields: jnp.stack(fields)[source, place], *batches)


def rows_of_episodes(key: Array, replay: Replay, batch_size: int, weights: Array) -> Array:
    """Draws rows with probabilities in proportion to their episode's weight, such as `replay.episode_returns > 0`."""
    chex.assert_equal_shape([weights, replay.episode_ends])
    episode_key, row_key = jax.random.split(key)
    lengths = jnp.diff(replay.episode_ends, prepend=0)
    episode = jax.random.choice(episode_key, len(lengths), (batch_size,), p=1.0 * weights * lengths)
    end = replay.episode_ends[episode]
    return jax.random.randint(row_key, (batch_size,), end - lengths[episode], end)


def first_rows(key: Array, replay: Replay, batch_size: int) -> Array:
    """Draws episodes of the log uniformly, and returns their first rows."""
    episode = jax.random.randint(key, (batch_size,), 0, replay.episode_of(replay.size - 1) + 1)
    return replay.first_row(episode)


def n_step_at(replay: Replay, row: Array, n: int, discount: ArrayLike) -> Batch:
    """Returns the n-step transitions that start at these rows."""
    chex.assert_scalar_positive(n)
    _, end = replay.bounds(row)
    steps = jnp.minimum(n, end - row)
    first = replay.take(row)
    last = replay.take(row + steps - 1)
    return last._replace(
        observation=first.observation,
        action=first.action,
        reward=_discounted_rewards(replay, row, end, n, discount),
        discount=(1 - last.terminal) * jnp.power(discount, steps),
        row=row,
    )


def window_at(replay: Replay, row: Array, length: int) -> Window:
    """Returns the windows that start at these rows."""
    chex.assert_scalar_positive(length)
    start, end = replay.bounds(row[..., None])
    wanted = row[..., None] + jnp.arange(length)
    rows = jnp.minimum(wanted, end - 1)
    return Window(replay.take(rows), valid=wanted < end, time=rows - start)


def return_to_go_at(replay: Replay, row: Array, discount: ArrayLike = 1.0) -> ReturnToGo:
    """Computes the returns from these rows. The cost grows with the steps left, up to 23 horizons of the discount."""
    _, end = replay.bounds(row)
    longest = jnp.max(end - row)

    def matters(carry: tuple[Array, Array]) -> Array:
        offset, _ = carry
        return (offset < longest) & (jnp.power(discount, offset) > _NEGLIGIBLE)

    def add_block(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        offset, total = carry
        block = _discounted_rewards(replay, row + offset, end, _REWARDS_AT_ONCE, discount)
        return offset + _REWARDS_AT_ONCE, total + jnp.power(discount, offset) * block

    _, value = jax.lax.while_loop(matters, add_block, (jnp.zeros((), jnp.int32), jnp.zeros(row.shape)))
    last = replay.take(end - 1)
    left = (1 - last.terminal) * jnp.power(discount, end - row)
    return ReturnToGo(replay.take(row), value, last.next_observation, left)


def _discounted_rewards(replay: Replay, row: Array, end: Array, count: int, discount: ArrayLike) -> Array:
    """Sums the discounted rewards of `count` rows from each row, leaving out those from `end` on."""
    rows = row[..., None] + jnp.arange(count)
    reward = jnp.where(rows < end[..., None], replay.reward(jnp.minimum(rows, end[..., None] - 1)), 0)
    return jnp.sum(reward * jnp.power(discount, jnp.arange(count)), axis=-1)

"""Goals in hindsight (Andrychowicz et al. 2017), in OGBench's mixture (Park et al. 2025).

A goal is an observation of the `Replay`, so it is in standard units and never comes from a held-out episode.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline.data.replay import Batch, Replay
from jaxrl_offline.nn.masks import features_of

__all__ = ["GoalBatch", "Goals", "ahead_of", "goals_at", "hindsight"]

_NEVER = 2**30


class Goals(NamedTuple):
    """A goal for each row of a batch."""

    observation: Any
    steps: Array
    """How many steps later the episode reaches it: 0 for the row itself, and 2^30 for a goal from elsewhere."""


class GoalBatch(NamedTuple):
    """Transitions with two goals each. Their rewards and discounts are those of the value's goal."""

    transition: Batch
    value_goal: Any
    actor_goal: Any
    actor_steps: Array
    """The `steps` of the actor's goal."""


def hindsight(
    key: Array,
    replay: Replay,
    batch_size: int,
    discount: ArrayLike,
    own: ArrayLike = 0.2,
    anywhere: ArrayLike = 0.3,
    actor_anywhere: ArrayLike = 0.0,
) -> GoalBatch:
    """Draws transitions that earn -1 until the goal's row is reached. The log's rewards are not used.

    The value's goal is the row itself with probability `own`, any row with `anywhere`, and else a geometric number of
    steps ahead. The actor's is any row with `actor_anywhere`, and else uniform over the rest of the episode.
    """
    row_key, value_key, actor_key = jax.random.split(key, 3)
    row = replay.draw_rows(row_key, batch_size)
    of_value = goals_at(value_key, replay, row, own, anywhere, discount)
    of_actor = goals_at(actor_key, replay, row, 0.0, actor_anywhere)

    batch = replay.take(row)
    is_away = 1.0 * (of_value.steps > 0)
    # A terminal must not end the cost, or the agent would seek it. It stays away from every other goal for ever.
    is_stranded = batch.terminal * (of_value.steps > 1)
    reward = -is_away - is_stranded * discount / (1 - discount)
    relabelled = batch._replace(reward=reward, discount=discount * is_away * (1 - batch.terminal))
    return GoalBatch(relabelled, of_value.observation, of_actor.observation, of_actor.steps)


def goals_at(
    key: Array, replay: Replay, row: Array, own: ArrayLike, anywhere: ArrayLike, discount: ArrayLike | None = None
) -> Goals:
    """Draws a goal for each row. A later one is geometric with this discount and cut at the end, or else uniform."""
    kind_key, later_key, any_key = jax.random.split(key, 3)
    left = replay.bounds(row)[1] - row
    if discount is None:
        later = jax.random.randint(later_key, row.shape, 1, left + 1)
    else:
        failures = jnp.log1p(-jax.random.uniform(later_key, row.shape)) / jnp.log(discount)
        later = 1 + jnp.minimum(failures, left - 1).astype(jnp.int32)

    kind = jax.random.uniform(kind_key, row.shape)
    is_later = kind >= own + anywhere
    other = jnp.where(kind < own, row, replay.draw_rows(any_key, len(row)))

    def choose(ahead: Array, elsewhere: Array) -> Array:
        return jax.vmap(jnp.where)(is_later, ahead, elsewhere)

    observation = jax.tree.map(choose, ahead_of(replay, row, later), features_of(replay.take(other).observation))
    return Goals(observation, jnp.where(is_later, later, jnp.where(other == row, 0, _NEVER)))


def ahead_of(replay: Replay, row: Array, steps: ArrayLike) -> Any:
    """Returns the observation this many steps after each row, at least one, or the episode's last if that is sooner."""
    before = jnp.clip(row + steps - 1, row, replay.bounds(row)[1] - 1)
    return features_of(replay.take(before).next_observation)

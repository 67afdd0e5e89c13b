"""A dataset on the device, from which compiled code draws batches."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl_offline._util import machine
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.frames import Selection, blocks_of
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.data.steps import Steps, map_leaves
from jaxrl_offline.nn.masks import with_mask

_ROWS_AT_ONCE = 2048
_TICKETS = 2**30  # whole numbers, because float32 cannot tell a million episodes' shares apart


jax.tree_util.register_dataclass(Steps)  # here, since the data tools do without JAX
jax.tree_util.register_dataclass(Selection)


class Batch(NamedTuple):
    """Transitions in standard units, with the row first. A row may stand for several consecutive steps.

    Whichever sampler drew it, a row's target is `reward + discount * V(next_observation)`.
    """

    observation: Any
    action: Array
    reward: Array
    """The reward, or the discounted sum of the rewards of the row's steps."""
    next_observation: Any
    terminal: Array
    """1.0 where nothing follows, else 0.0."""
    last: Any = None
    """1.0 where the row reaches its episode's final transition, whether the episode ended or was cut off."""
    row: Any = None
    """The position in the dataset of the row's first step."""
    next_action: Any = None
    """The action that was logged at `next_observation`. It has no meaning where `last` is 1."""
    discount: Any = None
    """The config's `discount` to the power of the row's steps, and 0 after a terminal. None if it has no such field."""
    weight: Any = 1.0
    """How much the row counts in a loss. It is 0 where the log was cut off inside a chunk of actions, and else 1."""
    action_weight: Any = None
    """For a chunk, 0 at each value of `action` that is filler after a terminal, which nothing should imitate."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Gathered:
    """The rows gathered in the simulator during fine-tuning, which follow the log's in a `Replay`."""

    first: int = dataclasses.field(metadata={"static": True})
    count: Any
    """The number of rows gathered so far."""
    logged_share: Any
    """The share of each batch that comes from the log."""


class Replay(NamedTuple):
    """The usable transitions, in order. They stay as logged and are scaled batch by batch, so they are held once."""

    steps: Steps
    last: Array
    legal: tuple[Any, Any]
    scaler: Scaler
    episode_ends: Any = None
    """The index one past each episode's last row."""
    episode_returns: Any = None
    """Each episode's undiscounted return, in the user's units."""
    discount: Any = None
    """The discount of the run that draws from it, which the loop fills in."""
    reward_transform: tuple[Any, Any] | None = None
    """The scale and the shift of the rewards in a batch."""
    gathered: Gathered | None = None
    weight_ends: Any = None
    """For a weighted sample, the episodes' cumulative weights, as integers up to `_TICKETS`."""
    mix: Any = None
    """The share of each batch that comes from each of several logs, if that is fixed."""
    lags: Any = None
    """With a frame stack, how many rows back each frame lies, the oldest first."""
    filled: Any = None
    """For a window of a larger log, its number of rows. Padding follows them, and empty episodes follow its own."""

    @classmethod
    def create(cls, data: Dataset, scaler: Scaler, reward_scale: float = 1.0, reward_shift: float = 0.0) -> "Replay":
        return jax.device_put(cls.on_host(data, scaler, reward_scale, reward_shift))

    @classmethod
    def on_host(
        cls,
        data: Dataset,
        scaler: Scaler,
        reward_scale: float = 1.0,
        reward_shift: float = 0.0,
        mix: Sequence[float] = (),
        frames: int = 1,
    ) -> "Replay":
        episode = data.episode_of_step[data.usable]
        last = np.append(episode[1:] != episode[:-1], True)
        unchanged = reward_scale == 1 and reward_shift == 0
        weight_ends = None
        if (weights := _row_weights(data, episode, mix)) is not None:
            total = np.cumsum(weights, dtype=float)[last]
            weight_ends = np.round(total / total[-1] * _TICKETS).astype(np.int32)
        return cls(
            steps=data.steps.select(data.usable),
            last=last,  # type: ignore[arg-type]
            legal=jax.tree.map(lambda mask: mask[data.usable], (data.legal, data.next_legal)),
            scaler=scaler,
            episode_ends=(np.flatnonzero(last) + 1).astype(np.int32),
            episode_returns=data.episode_returns[episode[last]].astype(np.float32),
            reward_transform=None if unchanged else (np.float32(reward_scale), np.float32(reward_shift)),
            weight_ends=weight_ends,
            mix=np.divide(mix, sum(mix), dtype=np.float32) if mix else None,
            lags=np.arange(frames, dtype=np.int32)[::-1] if frames > 1 else None,
        )

    def padded(self, rows: int, episodes: int) -> "Replay":
        """Pads a replay on the host to a fixed shape, so that one compiled program serves every window."""

        def of_rows(array: Any) -> np.ndarray:
            shape = rows, *array.shape[1:]
            longer = machine.aligned_bytes((math.prod(shape) * array.dtype.itemsize,)).view(array.dtype).reshape(shape)
            for block in blocks_of(array):
                longer[block] = array[block]
            longer[len(array) :] = 0
            return longer

        def of_episodes(array: np.ndarray | None) -> np.ndarray | None:
            return None if array is None else np.pad(array, (0, episodes - len(array)), "edge")

        by_episode = "episode_ends", "episode_returns", "weight_ends"
        fields: dict[str, Any] = {name: of_episodes(getattr(self, name)) for name in by_episode}
        by_row = {"steps": self.steps, "last": self.last, "legal": self.legal}
        by_row = jax.tree.map(of_rows, by_row, is_leaf=lambda x: isinstance(x, Selection))
        return self._replace(filled=np.int32(self.size), **fields, **by_row)

    @property
    def size(self) -> Any:
        """The number of rows in the log. For a window it is an array, since windows differ."""
        if self.filled is not None:
            return self.filled
        return len(self.last) if self.gathered is None else self.gathered.first

    def episode_of(self, row: ArrayLike) -> Array:
        return jnp.searchsorted(self.episode_ends, row, side="right", method="scan_unrolled")

    def first_row(self, episode: Array) -> Array:
        return jnp.where(episode > 0, self.episode_ends[episode - 1], 0)

    def bounds(self, row: Array) -> tuple[Array, Array]:
        """Returns the first row of each row's episode, and one past its last."""
        episode = self.episode_of(row)
        return self.first_row(episode), self.episode_ends[episode]

    def take(self, row: Array) -> Batch:
        """Returns the transitions at an array of rows, of any shape."""
        legal, next_legal = jax.tree.map(lambda mask: mask[row], self.legal)
        terminal = jnp.asarray(self.steps.terminal)[row].astype(jnp.float32)
        here, following = row, jnp.asarray(self.steps.next_row)[row]
        if self.lags is not None:
            here, following = frame_rows(row, following, self.bounds(row)[0], self.lags)
        return Batch(
            observation=self._observation(here, legal),
            action=self._action(row),
            reward=self.reward(row),
            next_observation=self._observation(following, next_legal),
            terminal=terminal,
            discount=None if self.discount is None else self.discount * (1 - terminal),
            weight=jnp.ones_like(terminal),
            last=self.last[row].astype(jnp.float32),
            row=row,
            next_action=self._action(row + ~self.last[row]),
        )

    def reward(self, row: Array) -> Array:
        """Returns the rewards of these rows, scaled and shifted as for training."""
        return self._transformed(jnp.asarray(self.steps.reward)[row])

    def mean_reward(self, row: Array) -> Array:
        """Returns the mean reward of each row's episode, scaled and shifted as for training."""
        start, end = self.bounds(row)
        return self._transformed(self.episode_returns[self.episode_of(row)] / (end - start))

    def _transformed(self, logged: Array) -> Array:
        if self.reward_transform is None:
            return logged
        scale, shift = self.reward_transform
        return scale * logged + shift

    def _observation(self, row: Array, legal: Array | None) -> Any:
        def standard(leaf: Any) -> Array:
            # Images stay bytes, so that only an encoder widens them.
            values = leaf[row] if leaf.ndim > 2 else self.scaler.standard_observation(leaf[row])
            return values if self.lags is None else jax.lax.collapse(jnp.moveaxis(values, row.ndim - 1, -2), -2)

        return with_mask(map_leaves(standard, self.steps.observations), legal)

    def _action(self, row: Array) -> Array:
        action = self.scaler.standard_action(jnp.asarray(self.steps.action)[row])
        return action if self.scaler.action_low is None else jnp.clip(action, -1, 1)

    def sample(self, key: Array, batch_size: int) -> Batch:
        """Draws a batch of transitions at random."""
        return self.take(self.draw_rows(key, batch_size))

    def draw_rows(self, key: Array, count: int) -> Array:
        """Draws rows uniformly, or by the log's weights. During fine-tuning, the last ones are gathered rows."""
        if self.gathered is None:
            return self._draw_logged(key, count)
        is_logged = (jnp.arange(count) + 0.5 < count * self.gathered.logged_share) | (self.gathered.count == 0)
        low = jnp.where(is_logged, 0, self.size)
        row = jax.random.randint(key, (count,), low, self.size + jnp.where(is_logged, 0, self.gathered.count))
        return row if self.weight_ends is None else jnp.where(is_logged, self._draw_logged(key, count), row)

    def _draw_logged(self, key: Array, count: int) -> Array:
        if self.weight_ends is None:
            return jax.random.randint(key, (count,), 0, self.size)
        episode_key, row_key = jax.random.split(key)
        if self.mix is None:
            ticket = jax.random.randint(episode_key, (count,), 0, _TICKETS)
        else:
            # One ticket from each of `count` equal strata fixes the shares. The golden ratio orders the strata so that
            # they also hold in the part of a batch that fine-tuning or a model's rollouts leave to the log.
            stratum = np.argsort(np.argsort(np.arange(count) * (5**0.5 - 1) / 2 % 1))
            edges = (np.stack([stratum, stratum + 1]) * _TICKETS // count).astype(np.int32)
            ticket = jax.random.randint(episode_key, (count,), *edges)
        episode = jnp.searchsorted(self.weight_ends, ticket, side="right", method="scan_unrolled")
        return jax.random.randint(row_key, (count,), self.first_row(episode), self.episode_ends[episode])

    def map(self, function: Callable[[Batch], Any]) -> Any:
        """Applies a row-wise function to the whole dataset, a few thousand rows at a time."""
        width = min(self.size, _ROWS_AT_ONCE)
        index = jnp.minimum(jnp.arange(-(-self.size // width) * width), self.size - 1).reshape(-1, width)
        results = jax.lax.map(lambda rows: function(self.take(rows)), index)
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: self.size], results)

    def map_where(self, wanted: Array, function: Callable[[Batch], Array]) -> Array:
        """Computes a number for each row that `wanted` marks, at the cost of those rows alone. The others get 0."""
        width = min(self.size, _ROWS_AT_ONCE)
        [marked] = jnp.nonzero(wanted, size=self.size + width, fill_value=self.size)

        def fill_block(block: Array, results: Array) -> Array:
            rows = jax.lax.dynamic_slice_in_dim(marked, block * width, width)
            return results.at[rows].set(function(self.take(jnp.minimum(rows, self.size - 1))), mode="drop")

        blocks = -(-jnp.count_nonzero(wanted) // width)
        return jax.lax.fori_loop(0, blocks, fill_block, jnp.zeros(self.size, jnp.float32))


def frame_rows(row: Any, next_row: Any, first_row: Any, lags: Any) -> tuple[Array, Array]:
    """Returns the rows of the frames of each step and of its successor, on a new last axis."""
    rows = jnp.maximum(row[..., None] - lags, first_row[..., None])
    return rows, jnp.concatenate([rows[..., 1:], next_row[..., None]], axis=-1)


def _row_weights(data: Dataset, episode: np.ndarray, mix: Sequence[float]) -> np.ndarray | None:
    weights = None if data.episode_weights is None else data.episode_weights[episode]
    if not mix:
        return weights
    assert data.episode_logs is not None
    log = data.episode_logs[episode]
    return np.take(mix, log) * (1 if weights is None else weights) / np.bincount(log, weights)[log]

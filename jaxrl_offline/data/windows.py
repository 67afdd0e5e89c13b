"""The windows through which training sees a log that does not fit the device.

The log is cut into blocks of whole episodes. An epoch deals every block to one window, and gives each window a block
from every stretch of the log. So a window is a stratified sample, however the log is sorted.
"""

import math
from collections.abc import Sequence

import numpy as np

from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.shards import Shards
from jaxrl_offline.errors import InputError

_USUAL_BYTES = 2**27
_MOST_ROWS = 1_000_000
_BLOCKS = 256
_MOST_OPENED = 64
"""The shards that a window is read from. Each takes milliseconds to open."""
_FEWEST_BLOCKS = 4
"""The blocks in a window if each costs the reading of a whole shard."""
_MOST_MISPLACED = 0.05


def episode_sizes(data: Dataset) -> np.ndarray:
    """Returns how many observations each episode needs at most: its steps' own, and the successors outside it."""
    end = np.repeat(data.episode_ends, data.episode_lengths)
    return np.add.reduceat(1 + (data.steps.next_row >= end), data.episode_starts, dtype=np.int32)


def default_rows(shards: Shards, sizes: Sequence[np.ndarray], memory: float) -> int:
    """Enough rows for a sample of many episodes, if the window, the next one and their copies fit."""
    episodes = np.concatenate(sizes)
    wanted = max(_USUAL_BYTES / shards.row_bytes, _BLOCKS * episodes[episodes > 0].mean())
    # A compressed file is read whole for every block, so small windows would read it many times.
    fitting = min(wanted if shards.is_seekable else _MOST_ROWS, _MOST_ROWS, memory / 16 / shards.row_bytes)
    return max(int(fitting), _FEWEST_BLOCKS * int(episodes.max()))


class Windows:
    def __init__(self, shards: Shards, sizes: Sequence[np.ndarray], rows: int) -> None:
        """`sizes` has each shard's `episode_sizes`, with 0 for an episode that must not be seen."""
        total = sum(int(own.sum(dtype=np.int64)) for own in sizes)
        longest = max(int(own.max()) for own in sizes)
        if rows < min(total, least := _FEWEST_BLOCKS * longest):
            raise InputError(f"{shards.source}: holding a few episodes at once needs --rows-in-memory {least} or more")
        self._shards = shards
        self._sizes = sizes
        self.count = math.ceil(total / rows)
        """The windows in an epoch."""
        self.rows = math.ceil(total / self.count)
        """The mean size of a window."""
        blocks = _BLOCKS if len(shards.parts) <= _MOST_OPENED else _MOST_OPENED
        target = math.ceil(rows / (blocks if shards.is_seekable else _FEWEST_BLOCKS))
        self._blocks = np.concatenate([_blocks_of(number, own, target) for number, own in enumerate(sizes)])
        self.capacity = min(total, self.rows + int(self._blocks[:, 3].max()))
        """No window has more observations."""
        shortest = min(int(own[own > 0].min(initial=longest)) for own in sizes)
        self.episode_capacity = self.capacity // shortest

    def read(self, seed: int, number: int) -> Dataset:
        """Reads a window, which depends on these two numbers alone. `number` runs on through the epochs."""
        epoch, window = divmod(number, self.count)
        blocks = self._blocks[self._window_of_blocks(seed, epoch) == window]
        pieces = []
        for shard in np.unique(blocks[:, 0]):
            episodes = np.concatenate([np.arange(first, end) for _, first, end, _ in blocks[blocks[:, 0] == shard]])
            pieces.append(self._shards.parts[shard].read(episodes[self._sizes[shard][episodes] > 0]))
        return self._shards.joined(pieces)

    def check_weights(self, episode_weights: np.ndarray) -> None:
        """Refuses weights that differ among windows, since rows are drawn by their weights only within one."""
        masses = np.split(episode_weights * np.concatenate(self._sizes), np.cumsum(list(map(len, self._sizes))))
        of_blocks = [masses[shard][first:end].sum() for shard, first, end, _ in self._blocks]
        window = self._window_of_blocks(0, 0)
        due, drawn = (np.bincount(window, x) / np.sum(x) for x in (of_blocks, self._blocks[:, 3]))
        if (misplaced := np.abs(due - drawn).sum() / 2) > _MOST_MISPLACED:
            raise InputError(
                f"{self._shards.source}: its weights are too uneven for windows of {self.rows:,} rows, in which "
                f"{misplaced:.0%} of the draws would go to the wrong rows. Raise --rows-in-memory"
            )

    def _window_of_blocks(self, seed: int, epoch: int) -> np.ndarray:
        rng = np.random.default_rng([seed, epoch])
        strata = math.ceil(len(self._blocks) / self.count)
        dealt = rng.permuted(np.arange(strata * self.count).reshape(strata, self.count), axis=1)
        order = rng.permuted(dealt.T, axis=1).ravel()
        order = order[order < len(self._blocks)]
        # Blocks differ in size, so the hands are laid end to end and cut into equal lengths.
        sizes = self._blocks[order, 3]
        return ((np.cumsum(sizes) - sizes) // self.rows)[np.argsort(order)]


def _blocks_of(shard: int, sizes: np.ndarray, target: int) -> np.ndarray:
    """Returns the shard, first episode, end and size of each block."""
    starts = np.cumsum(sizes, dtype=np.int64) - sizes
    first = np.unique(starts // target, return_index=True)[1]
    ends = np.append(first[1:], len(sizes))
    blocks = np.column_stack([np.full_like(first, shard), first, ends, np.add.reduceat(sizes, first, dtype=np.int64)])
    return blocks[blocks[:, 3] > 0]

"""A log in parts of whole episodes, which are read one at a time."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl_offline.data import hashing, operations
from jaxrl_offline.data.checks.limits import check_fits
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.steps import leaves_of, map_leaves
from jaxrl_offline.errors import InputError

SAMPLE_SEED = 2**40  # apart from any --holdout-seed
_SAMPLE_ROWS = 1_000_000
_SAMPLE_BYTES = 2**28


class Shard(NamedTuple):
    rows: int
    """Its steps, or a little more if only reading it would tell."""
    read: Callable[[np.ndarray | None], Dataset]
    """Reads the episodes with these numbers, in increasing order, or all of them."""
    episodes: int | None = None
    """Their number, if the shard can read some without the others."""

    @classmethod
    def read_whole(cls, rows: int, read: Callable[[], Dataset]) -> "Shard":
        """Makes a shard of a file that can only be read from its start, such as a compressed one."""
        return cls(rows, lambda episodes: read() if episodes is None else copy_of(read(), episodes))


@dataclasses.dataclass(frozen=True)
class Shards:
    source: str
    parts: tuple[Shard, ...]
    row_bytes: int
    reading: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The keywords with which `load_dataset` reads `source`."""

    @classmethod
    def of(cls, data: Dataset) -> "Shards":
        """Wraps a log that the host's memory holds."""

        def read(episodes: np.ndarray | None) -> Dataset:
            return data if episodes is None else operations.select_episodes(data, episodes, None)

        return cls(data.source, (Shard(len(data.usable), read, len(data.episode_ends)),), row_bytes(data))

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def nbytes(self) -> int:
        return self.rows * self.row_bytes

    @property
    def is_seekable(self) -> bool:
        return all(part.episodes for part in self.parts)

    @property
    def sample_share(self) -> float:
        """The share of the episodes that statistics are taken from, and that policies are judged on."""
        return min(_SAMPLE_ROWS / self.rows, _SAMPLE_BYTES / self.nbytes, 1.0)

    def __iter__(self) -> Iterator[Dataset]:
        return (part.read(None) for part in self.parts)

    def mapped(self, function: Callable[[Dataset], Dataset]) -> "Shards":
        """Applies a function, which must keep the episodes as they are, to whatever is read."""

        def after(part: Shard) -> Shard:
            return part._replace(read=lambda episodes: function(part.read(episodes)))

        return dataclasses.replace(self, parts=tuple(map(after, self.parts)))

    def joined(self, pieces: Sequence[Dataset]) -> Dataset:
        data = pieces[0] if len(pieces) == 1 else operations.join(*pieces)
        return dataclasses.replace(data, source=self.source, notes=pieces[0].notes, reading=pieces[0].reading)

    def whole(self) -> Dataset:
        check_fits(
            self.source, self.nbytes, "Only train, sweep, data inspect, data convert and ope policy read it in parts"
        )
        return self.joined(list(self))

    def sample(self) -> Dataset:
        return self.joined(self.select(lambda numbers: uniform(numbers, SAMPLE_SEED) < self.sample_share))

    def select(self, choose: Callable[[np.ndarray], np.ndarray]) -> list[Dataset]:
        """Reads the episodes that a function marks, given their numbers in the whole log."""
        pieces = []
        first = 0
        for part in self.parts:
            data = None if part.episodes else part.read(None)
            count = len(data.episode_ends) if data is not None else part.episodes or 0
            if len(chosen := np.flatnonzero(choose(first + np.arange(count)))):
                pieces.append(part.read(chosen) if data is None else copy_of(data, chosen))
            first += count
        return pieces


def uniform(numbers: np.ndarray, seed: int) -> np.ndarray:
    """Returns a random number from 0 to 1 for each integer, which does not depend on the others."""
    [offset] = hashing.mixed(np.array([seed + 1], np.uint64))
    return hashing.mixed(numbers.astype(np.uint64) + offset) / 2.0**64


def copy_of(data: Dataset, episodes: np.ndarray) -> Dataset:
    """Selects episodes, and lets go of the others' frames."""
    data = operations.select_episodes(data, episodes, None)
    observations = map_leaves(np.asarray, data.steps.observations)
    return dataclasses.replace(data, steps=data.steps.replace(observations=observations))


def widened(spaces: Dataset | None, shard: Dataset) -> Dataset:
    """Returns one episode with the spaces of all shards so far. Joining refuses a shard that does not fit them."""
    first = copy_of(shard, np.zeros(1, int))
    if spaces is None:
        return first
    if first.schema != spaces.schema:
        raise InputError(
            f"{shard.source} has other columns or levels than {spaces.source}. Join them without shards first"
        )
    return dataclasses.replace(copy_of(operations.join(spaces, first), np.zeros(1, int)), source=spaces.source)


def row_bytes(data: Dataset) -> int:
    steps = data.steps
    arrays = *leaves_of(steps.observations), steps.action, steps.reward, steps.next_row, data.legal, data.next_legal
    return sum(x.nbytes for x in arrays if x is not None) // len(data.usable) + 2

"""Logs that need not fit in memory: finding their shards, and converting any source a part at a time."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

from jaxrl_offline._util import files, machine
from jaxrl_offline.data import clusters
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.shards import Shards
from jaxrl_offline.io import sources
from jaxrl_offline.io.reading import Reading

BYTES_AT_ONCE = 2**27
# Joining shards holds them twice.
_SHARE_OF_MEMORY = 1 / 3


def open_dataset(source: sources.Source, **choices: Any) -> Dataset | Shards:
    """Does what `load_dataset` does, but leaves a log that is in shards on its disk."""
    if isinstance(source, list | tuple) and len(source) == 1:
        [source] = source
    if isinstance(source, Shards):
        return source
    is_folder = isinstance(source, str | os.PathLike) and files.path(source).is_dir()
    if not (is_folder and (shards := sources.shards_in(files.path(source), reading := sources.reading_of(choices)))):
        return sources.load_dataset(source, **choices)
    chosen = shards.mapped(lambda data: sources.as_chosen(data, reading, {}))
    return dataclasses.replace(chosen, reading=sources.chosen_in(reading))


def fits(shards: Shards) -> bool:
    return shards.nbytes <= _SHARE_OF_MEMORY * machine.memory()


def loaded(shards: Shards) -> Dataset:
    return sources.load_dataset(shards.source, **shards.reading)


def pieces_of(names: Sequence[str], reading: Reading) -> Iterator[Dataset]:
    """Yields these logs' episodes in order, about `BYTES_AT_ONCE` at a time where the format allows it."""
    for name in names:
        for piece in sources.read_in_pieces(name, reading, BYTES_AT_ONCE):
            yield with_clusters(piece)


def with_clusters(data: Dataset) -> Dataset:
    """Finds the people in a table, which no single shard could do."""
    return clusters.with_found(data) if data.schema else data

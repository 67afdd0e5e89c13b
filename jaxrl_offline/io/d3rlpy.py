"""The HDF5 that d3rlpy 2 dumps. It is read with h5py, because importing d3rlpy would need PyTorch."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.errors import InputError
from jaxrl_offline.io import episodes
from jaxrl_offline.io.hdf5_sizes import check_hdf5_fits


def is_dump(file: h5py.File) -> bool:
    return "num_episodes" in file and "columns" in file


def read(file: h5py.File, source: str, most: float) -> Iterator[Dataset]:
    check_hdf5_fits(source, file, most)

    def field(name: str, episode: int) -> Any:
        if f"{name}_{episode}" in file:
            return file[f"{name}_{episode}"][()]
        parts = itertools.takewhile(file.__contains__, (f"{name}_{episode}_{i}" for i in itertools.count()))
        if found := tuple(file[part][()] for part in parts):
            return found
        raise InputError(f"{source}: episode {episode} has no {name}")

    def episode(i: int) -> episodes.Episode:
        fields = (field(name, i) for name in ("observations", "actions", "rewards", "terminated"))
        return episodes.Episode(i, *fields)._replace(has_final_observation=False)

    note = "The actions are whole floats, read as continuous. To take them as d3rlpy does, pass --num-actions."
    for data in episodes.in_pieces(map(episode, range(int(file["num_episodes"][()]))), most, source):
        are_whole = data.action_space is None and not np.any(data.steps.action % 1)
        yield dataclasses.replace(data, notes=(note,)) if are_whole else data

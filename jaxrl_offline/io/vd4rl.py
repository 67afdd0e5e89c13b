"""V-D4RL (Lu et al. 2023): an .npz for each episode, as Dreamer writes them, or shards of HDF5, as DrQ reads them.

In both, a row has the action and the reward that led to its image, so an episode's first row has neither.
"""

from collections.abc import Collection, Iterator
from pathlib import Path

import h5py
import numpy as np

from jaxrl_offline._util import npz
from jaxrl_offline.data.checks.limits import check_piece_fits
from jaxrl_offline.data.columns.names import natural_order
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.errors import InputError, first_line
from jaxrl_offline.io import episodes
from jaxrl_offline.io.hdf5_sizes import hdf5_bytes

_OF_EPISODE = "image", "action", "reward", "discount"
_OF_SHARD = "observation", "action", "reward", "discount", "step_type"
_FIRST = 0


def has_its_fields(names: Collection[str]) -> bool:
    return set(_OF_EPISODE) <= set(names) or set(_OF_SHARD) <= set(names)


def files_in(folder: Path) -> list[Path]:
    found = (file for file in folder.iterdir() if file.suffix.lower() in (".npz", ".hdf5"))
    return sorted(found, key=lambda file: natural_order(file.name))


def read(files: list[Path], source: str, most: float) -> Iterator[Dataset]:
    check_piece_fits(source, sum(map(_bytes, files)), most)
    return episodes.in_pieces((episode for file in files for episode in _episodes(file)), most, source)


def _bytes(file: Path) -> int:
    """Returns the size of a file's frames, and refuses a file that is not V-D4RL's."""
    if file.suffix.lower() == ".npz":
        with npz.opened(file) as arrays:
            assert arrays.zip is not None
            names, size = set(arrays.files), sum(member.file_size for member in arrays.zip.infolist())
    else:
        with _opened(file) as shard:
            names, size = set(shard), sum(hdf5_bytes(x) for x in shard.values() if isinstance(x, h5py.Dataset))
    if not names >= set(_OF_EPISODE if file.suffix.lower() == ".npz" else _OF_SHARD):
        raise InputError(f"{file.parent} is not a folder of V-D4RL's files. Name the files, such as {file}")
    return size


def _opened(file: Path) -> h5py.File:
    try:
        return h5py.File(file, "r", rdcc_nbytes=2**26)  # a compressed chunk spans many episodes
    except OSError as error:
        raise InputError(f"{file}: cannot be read as HDF5: {first_line(error)}") from None


def _episodes(file: Path) -> Iterator[episodes.Episode]:
    if file.suffix.lower() == ".npz":
        yield _episode(file.name, *npz.read(file, _OF_EPISODE).values())
        return
    with _opened(file) as shard:
        starts = np.flatnonzero(shard["step_type"][()] == _FIRST)
        if not len(starts) or starts[0]:
            raise InputError(f"{file}: step_type, row 0: a shard begins with an episode's first step, which is 0")
        for start, end in zip(starts, [*starts[1:], len(shard["step_type"])], strict=True):
            if end - start > 1:
                yield _episode(f"at row {start} of {file.name}", *(shard[name][start:end] for name in _OF_SHARD[:4]))


def _episode(
    name: str, image: np.ndarray, action: np.ndarray, reward: np.ndarray, discount: np.ndarray
) -> episodes.Episode:
    return episodes.Episode(name, image, action[1:], reward[1:], terminated=not np.ravel(discount)[-1])

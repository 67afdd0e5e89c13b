"""Our own shards: a folder with an index, and for each shard a folder of .npy files, which can be memory-mapped."""

import dataclasses
import functools
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_offline._util import files
from jaxrl_offline.data import frames, operations
from jaxrl_offline.data.columns.names import ARRAY_FILES, TABLES
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.shards import Shard, Shards, widened
from jaxrl_offline.errors import InputError, first_line
from jaxrl_offline.io import d4rl, header, slices
from jaxrl_offline.io.reading import Reading

FORMAT_VERSION = 1
INDEX = "shards.json"

_MOST_SHARDS = 100_000
_ENDS = "episode_ends"
_ARRAYS = rf"observations|actions|rewards|terminals|timeouts|(next_)?legal_actions|{_ENDS}|(infos|metadata)/\w+"
_OWN_FILES = rf"shards\.json|shard-\d+/({_ARRAYS})\.npy"


def is_folder(path: Path) -> bool:
    return (path / INDEX).is_file() or (path / _name_of(0)).is_dir()


def _name_of(number: int) -> str:
    return f"shard-{number:05}"


def read(folder: Path, reading: Reading) -> Shards:
    """Reads the index, and checks that every file is there at its full size."""
    try:
        index = json.loads((folder / INDEX).read_bytes())
        header.check_version(index, FORMAT_VERSION, str(folder))
        parts = []
        for number, about in enumerate(index["shards"]):
            place = folder / _name_of(number)
            for name, size in about["bytes"].items():
                _check_file(place, name, int(size))
            read_now = functools.partial(_read_shard, place, list(about["bytes"]), json.dumps(index["header"]), reading)
            reader = files.while_unchanged(read_now, (place / f"{name}.npy" for name in about["bytes"]))
            parts.append(Shard(int(about["steps"]), reader, int(about["episodes"])))
        size = sum(sum(about["bytes"].values()) for about in index["shards"])
        return Shards(str(folder), tuple(parts), size // sum(part.rows for part in parts))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"{folder / INDEX}: cannot be read: {first_line(error)}") from None


def _check_file(shard: Path, name: str, size: int) -> None:
    if not re.fullmatch(_OWN_FILES, f"{shard.name}/{name}.npy"):
        raise ValueError(f"{name!r} is no array of a shard")
    if not (file := shard / f"{name}.npy").is_file():
        raise InputError(f"{file if shard.is_dir() else shard} is missing. Copy or convert the log again")
    if (found := file.stat().st_size) != size:
        raise InputError(f"{file} has {found:,} bytes, but was written with {size:,}. Copy or convert the log again")


def _read_shard(shard: Path, names: list[str], about: str, reading: Reading, episodes: np.ndarray | None) -> Dataset:
    try:
        stored = {name: np.lib.format.open_memmap(shard / f"{name}.npy", "r") for name in names}
        ends = np.array(stored.pop(_ENDS))
        episodes = np.arange(len(ends)) if episodes is None else episodes
        lengths = np.diff(ends, prepend=0)[episodes]
        steps = np.arange(lengths.sum()) + np.repeat(ends[episodes] - np.cumsum(lengths), lengths)
        arrays = slices.part_of(stored | {slices.HEADER: np.array(about)}, steps, episodes)
    except (OSError, ValueError, KeyError, IndexError, EOFError) as error:
        raise InputError(f"{shard}: cannot be read: {first_line(error)}") from None
    return d4rl.from_mapping(arrays, str(shard), reading)


def check_destination(destination: str, overwrite: bool, sources: Sequence[str]) -> Path:
    """Refuses a folder with other contents, since `write` replaces the whole of it."""
    folder = files.path(destination)
    if folder.is_file() or folder.suffix.lower() in (*ARRAY_FILES, *TABLES) or destination.startswith("minari:"):
        raise InputError(f"{folder}: --shard-rows writes a plain folder. Choose another name")
    entries = [x.relative_to(folder).as_posix() for x in folder.rglob("*") if not x.is_dir()]
    if others := [name for name in entries if not re.fullmatch(_OWN_FILES, name)]:
        raise InputError(f"{folder} exists and is not shards alone: it holds {others[0]}. Choose another name")
    files.check_output(folder, overwrite or not entries, sources)
    return folder


def write(pieces: Iterable[Dataset], folder: Path, rows: int) -> None:
    """Writes consecutive pieces of a log as shards of at most `rows` steps, or of one episode if that is longer."""
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{files.name_for(folder.name)}.", folder.parent) as scratch:
        new = Path(scratch, "new")
        listed = []
        spaces = None
        for number, shard in enumerate(_in_shards(pieces, rows)):
            if number == _MOST_SHARDS:
                raise InputError(f"--shard-rows {rows} gives over {_MOST_SHARDS:,} shards. Raise it")
            spaces = widened(spaces, shard)
            listed.append(_write_shard(shard, new / _name_of(number)))
        assert spaces is not None
        about = json.loads(d4rl.to_mapping(spaces, once=True)[slices.HEADER])
        files.write_json(new / INDEX, {"format_version": FORMAT_VERSION, "header": about, "shards": listed})
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        new.rename(folder)


def _in_shards(pieces: Iterable[Dataset], rows: int) -> Iterator[Dataset]:
    waiting: list[Dataset] = []
    for piece in pieces:
        piece.require_storable()
        starts = np.append(0, piece.episode_ends)
        first = 0
        while first < len(piece.episode_ends):
            room = rows - sum(len(data.usable) for data in waiting)
            end = max(int(np.searchsorted(starts, starts[first] + room, "right")) - 1, first + (not waiting))
            if end > first:
                waiting.append(operations.select_episodes(piece, np.arange(first, end), None))
            if (first := max(first, end)) < len(piece.episode_ends):
                yield _joined(waiting)
    yield _joined(waiting)


def _joined(waiting: list[Dataset]) -> Dataset:
    """Empties the list, so that its rows are not held twice."""
    data = waiting[0] if len(waiting) == 1 else dataclasses.replace(operations.join(*waiting), source=waiting[0].source)
    waiting.clear()
    return data


def _write_shard(data: Dataset, place: Path) -> dict[str, Any]:
    arrays = d4rl.to_mapping(data, once=True) | {_ENDS: data.episode_ends}
    del arrays[slices.HEADER]
    sizes = {}
    for name, array in arrays.items():
        (path := place / f"{name}.npy").parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            about = {"descr": np.lib.format.dtype_to_descr(array.dtype), "fortran_order": False, "shape": array.shape}
            np.lib.format.write_array_header_1_0(file, about)
            for block in frames.blocks_of(array):
                file.write(array[block].tobytes())
            file.flush()
            os.fsync(file.fileno())
        sizes[name] = path.stat().st_size
    return {"steps": len(data.usable), "episodes": len(data.episode_ends), "bytes": sizes}

"""Choosing the reader or writer for whatever a user names as data."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_offline import tasks
from jaxrl_offline._util import files, npz
from jaxrl_offline.data import clusters, operations
from jaxrl_offline.data.checks import boundaries
from jaxrl_offline.data.columns.names import ARRAY_FILES, SCHEMES, TABLES, normal_name
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.shards import Shards
from jaxrl_offline.errors import InputError
from jaxrl_offline.io import lerobot
from jaxrl_offline.io.reading import Reading

Source = Any
"""A path, a name such as d4rl:hopper-medium-v2, a mapping of arrays, a DataFrame, a Dataset, or a list of them."""

_LFS_POINTER = b"version https://git-lfs"


def load_dataset(source: Source, **choices: Any) -> Dataset:
    """Reads and checks logged episodes. The keywords, such as `reward_column`, are the fields of `Reading`.

    `source` is a file in D4RL's layout (.hdf5, .npz), a d3rlpy dump, a step table (.csv, .xlsx, .jsonl, .parquet,
    a folder of Parquet parts, a DataFrame), a TFDS, Minari, LeRobot, DQN Replay or V-D4RL folder, a name (d4rl:NAME,
    ogbench:NAME, tfds:NAME, minari:ID), or a mapping with D4RL's fields. A list of sources is joined into one.
    """
    if isinstance(source, list | tuple):
        return _joined([load_dataset(log, **choices) for log in source])
    reading = reading_of(choices)
    data = source if isinstance(source, Dataset) else _with_starts(read_as_flagged(source, reading), reading)
    return as_chosen(data, reading, data.reading if data is source else {})


def reading_of(choices: dict[str, Any]) -> Reading:
    lone = {name: (x,) for name, x in choices.items() if name.endswith(("columns", "keys")) and isinstance(x, str)}
    typed: dict[str, Any] = choices | lone
    return Reading(**typed)


def chosen_in(reading: Reading) -> dict[str, Any]:
    return {name: value for name, value in vars(reading).items() if value and name != "mirror"}


def read_in_pieces(source: Source, reading: Reading, most: float) -> Iterator[Dataset]:
    """Yields what `load_dataset` gives, about `most` bytes at a time. Tables and .npz files come whole."""
    return (as_chosen(_with_starts(x, reading), reading, {}) for x in _pieces_as_flagged(source, reading, most))


def _joined(logs: list[Dataset]) -> Dataset:
    if len(logs) == 1:
        return logs[0]
    data = operations.join(*logs)
    if len(simulators := {log.env for log in logs} - {None}) > 1:
        raise InputError(
            f"{data.source}: these are logs of different simulators, {' and '.join(sorted(map(str, simulators)))}"
        )
    return dataclasses.replace(
        data,
        notes=(*(f"{log.source}: {note}" for log in logs for note in log.notes), *data.notes),
        reading=logs[0].reading,
        logs=tuple(log.source for log in logs),
        episode_logs=np.repeat(np.arange(len(logs)), [len(log.episode_ends) for log in logs]),
    )


def as_chosen(data: Dataset, reading: Reading, earlier: dict[str, Any]) -> Dataset:
    chosen = earlier | chosen_in(reading)
    if chosen == data.reading:
        return data
    data = dataclasses.replace(data, reading=chosen)
    if reading.less_is_better and not data.less_is_better:
        data = dataclasses.replace(data, steps=data.steps.replace(reward=0 - data.steps.reward), less_is_better=True)
    if not reading.cluster:
        return data
    if clusters.are_waived(data):
        return dataclasses.replace(data, episode_clusters=None, clusters_found_by=None)
    if data.repeated_id_of_step is not None and normal_name(reading.cluster) == normal_name(data.repeated_id or ""):
        data = dataclasses.replace(data, episode_clusters=data.repeated_id_of_step[data.episode_starts])
    if data.episode_clusters is None:
        raise InputError(f"{data.source}: --cluster names a column of a step table, and this is not a table")
    return dataclasses.replace(data, clusters_found_by=None)


def load_with_rules(source: Source, columns: Sequence[str], **choices: Any) -> tuple[Dataset, dict[str, Any]]:
    """Reads a step table, and the actions in the columns that these names or wildcards match, in its steps' order."""
    from jaxrl_offline.io.tables.steps import read

    if not columns:
        return load_dataset(source, **choices), {}
    if not is_table(source):
        raise InputError(f"{source}: --candidates names columns of a step table, and this is not a table")
    data, rules = read.read_with_rules(source, Reading(**choices), columns)
    started = _with_starts(data, Reading(**choices))
    if len(started.usable) < len(data.usable):
        raise InputError(f"{data.source}: --candidates needs every row. {started.notes[-1]}")
    return as_chosen(started, Reading(**choices), {}), rules


def is_table(source: Source) -> bool:
    if not isinstance(source, str | os.PathLike):
        return hasattr(source, "iloc")
    path = files.path(source)
    if path.is_dir():
        from jaxrl_offline.io.tables.files.sources import parquet_parts

        return not (_prepared_in(path) or _minari_in(path) or lerobot.is_folder(path)) and bool(parquet_parts(path))
    from jaxrl_offline.io import rllib

    return Path(path.name.lower().removesuffix(".gz")).suffix in TABLES and not rllib.holds_batches(path)


def _with_starts(data: Dataset, reading: Reading) -> Dataset:
    data = data.with_observed_masks()
    if reading.resets == "flags":
        return dataclasses.replace(data, episode_runs_on=None)
    if reading.resets == "timeouts" and data.episode_runs_on is None:
        runs_on = np.append(False, data.steps.terminal[data.episode_ends[:-1] - 1])
        return dataclasses.replace(data, episode_runs_on=runs_on if runs_on.any() else None)
    return boundaries.with_true_starts(data)


def read_as_flagged(source: Source, reading: Reading) -> Dataset:
    """Reads a source with its flags as they are, before any episode boundary is repaired."""
    [data] = _pieces_as_flagged(source, reading, math.inf)
    return data


def _pieces_as_flagged(source: Source, reading: Reading, most: float) -> Iterable[Dataset]:
    from jaxrl_offline.io import d4rl, dqn_replay, ogbench, rllib

    if isinstance(source, Mapping):
        return [d4rl.from_mapping(source, "data", reading)]
    if not isinstance(source, str | os.PathLike):
        return [_read_table(source, reading)]
    scheme, _, name = str(source).partition(":")
    if name and scheme.lower() in SCHEMES:
        return _read_named(scheme.lower(), name, reading, most)

    path = files.path(source)
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(_LFS_POINTER):
        raise InputError(f"{path} is a Git LFS pointer, and not the data. Fetch them with: git lfs pull")
    if most == math.inf and (run := _replay_in(path, reading)):  # it needs no second copy of the frames
        return [dqn_replay.read(run, reading.replay_share)]
    if shards := shards_in(path, reading):
        return [shards.whole()] if most == math.inf else shards
    if rllib.holds_batches(path):
        return [rllib.read(path, reading)]
    if reading.ogbench_task:
        return [ogbench.read(path, reading.ogbench_task)]
    if path.suffix.lower() == ".npz" and (task := tasks.ogbench_log(re.sub(r"(-\d+)?(-val)?$", "", path.stem))):
        with npz.opened(path) as file:
            if "rewards" not in file:
                return [ogbench.read(path, task.name)]
    if is_table(path):
        return [_read_table(path, reading)]
    if path.is_dir():
        return _read_folder(path, reading, most)
    if path.suffix.lower() not in ARRAY_FILES:
        raise InputError(f"{path}: a dataset's name ends in {', '.join([*ARRAY_FILES, *TABLES])}")
    return [d4rl.read_npz(path, reading)] if path.suffix.lower() == ".npz" else d4rl.hdf5_pieces(path, reading, most)


def shards_in(path: Path, reading: Reading) -> Shards | None:
    """Finds our own shards, DQN Replay's or OGBench's."""
    from jaxrl_offline.io import dqn_replay, ogbench, shard_folder

    if run := _replay_in(path, reading):
        return dqn_replay.shards(run, reading.replay_share)
    if not path.is_dir():
        return None
    if shard_folder.is_folder(path):
        return shard_folder.read(path, reading)
    return ogbench.shards(path, reading.ogbench_task)


def _replay_in(path: Path, reading: Reading) -> Path | None:
    from jaxrl_offline.io import dqn_replay

    logs = dqn_replay.logs_in(path) if path.is_dir() else []
    if len(logs) > 1:
        raise InputError(f"{path} holds {len(logs)} runs of DQN Replay. Name one, such as {logs[0]}")
    if reading.replay_share is not None and not logs:
        raise InputError(
            f"{path}: --replay-share is for DQN Replay's folders. For other data, use data convert --subsample"
        )
    return logs[0] if logs else None


def _read_table(source: Any, reading: Reading) -> Dataset:
    from jaxrl_offline.io.tables.steps import read

    return read.read(source, reading)


def _read_named(scheme: str, name: str, reading: Reading, most: float) -> Iterable[Dataset]:
    from jaxrl_offline.io import download, minari, ogbench, rlds

    if scheme == "d4rl":
        return [download.read_named(name, reading)]
    if scheme == "ogbench":
        return [ogbench.read_named(name, reading)]
    if scheme == "tfds":
        return rlds.read_named(name, reading, most)
    if not (folder := minari.folder_of(name) / "data").is_dir():
        raise InputError(f"minari:{name} is not in {minari.folder_of('')}. Fetch it with: minari download {name}")
    return minari.read(folder, f"minari:{name}", most)


def _read_folder(path: Path, reading: Reading, most: float) -> Iterable[Dataset]:
    from jaxrl_offline.io import minari, rlds, vd4rl

    if lerobot.is_folder(path):
        return [lerobot.read(path, reading)]
    prepared = _prepared_in(path)
    if len(prepared) > 1 and prepared[0] != path:
        raise InputError(f"{path} holds {len(prepared)} TFDS datasets. Name one, such as {prepared[-1]}")
    if prepared:
        return rlds.read_folder(prepared[0], reading, most)
    if folder := _minari_in(path):
        return minari.read(folder, str(path), most)
    if shards := vd4rl.files_in(path):
        return vd4rl.read(shards, str(path), most)
    raise InputError(
        f"{path}: this folder holds neither TFDS's dataset_info.json, Minari's data/metadata.json nor Parquet files"
    )


def _prepared_in(path: Path) -> list[Path]:
    return [x.parent for depth in range(4) for x in sorted(path.glob("*/" * depth + "dataset_info.json"))]


def _minari_in(path: Path) -> Path | None:
    return next((folder for folder in (path / "data", path) if (folder / "metadata.json").is_file()), None)


def _place_of(name: str | os.PathLike) -> Path:
    scheme, _, rest = str(name).partition(":")
    if rest and scheme.lower() == "minari":
        from jaxrl_offline.io import minari

        return minari.folder_of(rest)
    return files.path(name)


def check_destination(destination: str | os.PathLike, overwrite: bool, sources: Sequence[str] = ()) -> Path:
    """Returns the file to write, or Minari's folder."""
    path = _place_of(destination)
    is_file = path.suffix.lower() in ARRAY_FILES
    if path.suffix and not is_file:
        raise InputError(f"{path}: a dataset is saved as {', '.join(ARRAY_FILES)}, as a Minari folder or as minari:ID")
    if not is_file:
        from jaxrl_offline.io import minari

        minari.check_replaceable(path)
    files.check_output(path if is_file else path / "data", overwrite, map(_place_of, sources))
    return path


def save_dataset(data: Dataset, path: str | os.PathLike, overwrite: bool = False) -> None:
    """Writes D4RL's layout to a .hdf5 or .npz file, or Minari's to a folder or to minari:ID."""
    data.require_storable()
    place = check_destination(path, overwrite)
    if place.suffix:
        from jaxrl_offline.io import d4rl

        write = d4rl.write_npz if place.suffix.lower() == ".npz" else d4rl.write_hdf5
        with files.replacing(place) as file:
            write(data, file)
    else:
        from jaxrl_offline.io import minari

        minari.write(
            data, place, str(path)[len("minari:") :] if str(path).lower().startswith("minari:") else place.name
        )

"""D4RL's layout, one array for each field: in HDF5, in .npz or in a mapping."""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from jaxrl_offline.data import layout
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.formats import d3rlpy
from jaxrl_offline.data.formats.hdf5_sizes import hdf5_bytes
from jaxrl_offline.data.limits import check_fits
from jaxrl_offline.data.spaces import space_from_json
from jaxrl_offline.errors import InputError, first_line

FORMAT_VERSION = 1

_REQUIRED = ("observations", "actions", "rewards", "terminals")
_LOG_PROBS = "infos/action_log_probs"
_HEADER = "metadata/jaxrl_offline"
_USABLE = "infos/usable"
_OF_EPISODES = {"episode_times": "metadata/episode_times", "episode_clusters": "metadata/episode_clusters"}
# Each field under the names that it commonly has. An optional field that went unrecognised would be a misread.
_SPELLINGS = {
    "observations": ("observation", "obs"),
    "actions": ("action",),
    "rewards": ("reward",),
    "terminals": ("terminal", "terminations", "terminated"),
    "timeouts": ("timeout", "time_outs", "truncations", "truncation", "truncated", "truncateds", "episode_terminals"),
    "next_observations": ("next_observation", "next_obs"),
    _LOG_PROBS: ("action_log_probs",),
    "legal_actions": ("action_mask", "action_masks"),
    "next_legal_actions": ("next_action_mask", "next_action_masks"),
    _USABLE: (),
    _HEADER: (),
    **dict.fromkeys(_OF_EPISODES.values(), ()),
}


class DamagedFile(InputError):
    """Cut short, or not of its format at all."""


def _match(names: Iterable[str], source: str) -> dict[str, str]:
    """Maps each field to the name that it has in the source."""
    names = list(names)
    found = {}
    for field, others in _SPELLINGS.items():
        matches = [name for name in names if str(name).strip().lower() in (field, *others)]
        if len(matches) > 1:
            raise InputError(f"{source}: both {matches[0]} and {matches[1]} could be the {field}; keep one")
        if matches:
            found[field] = matches[0]
        elif field in _REQUIRED:
            present = ", ".join(map(str, names[:12])) or "nothing"
            raise InputError(f"{source}: the field {field} is missing. It holds {present}")
    return found


def from_mapping(arrays: Mapping[str, Any], source: str) -> Dataset:
    fields = {field: arrays[name] for field, name in _match(arrays, source).items()}
    header = json.loads(np.asarray(fields.pop(_HEADER, "{}")).item())
    if header.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"{source}: written by a newer jaxrl-offline (format {header['format_version']}); upgrade")
    usable = fields.pop(_USABLE, None)
    of_episodes = {name: np.asarray(fields.pop(field)) for name, field in _OF_EPISODES.items() if field in fields}
    log_probs = fields.pop(_LOG_PROBS, None)
    space = space_from_json(header["action_space"]) if header.get("action_space") else None
    data = Dataset.from_arrays(
        **fields,
        action_log_probs=log_probs,
        action_space=space,
        states=header.get("states"),
        env=header.get("env"),
        source=source,
    )
    reference = header.get("reference_returns")
    parts = layout.from_json(header.get("layout")) or data.layout
    data = dataclasses.replace(data, layout=parts, reference_returns=reference and tuple(reference))
    for name, values in of_episodes.items():
        if values.shape != data.episode_ends.shape:
            raise InputError(
                f"{source}: {name} has shape {values.shape}, but there are {len(data.episode_ends)} episodes"
            )
        data = dataclasses.replace(data, **{name: values})  # type: ignore[arg-type]
    if usable is None:
        return data
    if np.shape(usable) != data.usable.shape:
        raise InputError(f"{source}: {_USABLE} has shape {np.shape(usable)}, not {data.usable.shape}")
    return dataclasses.replace(data, usable=np.asarray(usable, bool))


def read_hdf5(path: Path) -> Dataset:
    try:
        with h5py.File(path, "r") as file:
            if d3rlpy.is_dump(file):
                return d3rlpy.read(file, str(path))
            if "episode_0" in file:
                raise InputError(f"{path} is part of a Minari dataset. Name its folder, {path.resolve().parents[1]}")
            names = [name for name in (*file, _LOG_PROBS, _USABLE, _HEADER, *_OF_EPISODES.values()) if name in file]
            stored = {name: file[name] for name in _match(names, str(path)).values()}
            check_fits(path, sum(hdf5_bytes(array) for _, array in layout.parts(stored)))
            arrays = _contents(stored)
    except (OSError, KeyError, RuntimeError) as error:
        raise DamagedFile(f"{path}: cannot be read as HDF5: {first_line(error)}") from None
    return from_mapping(arrays, str(path))


def _contents(node: Any) -> Any:
    return {name: _contents(part) for name, part in node.items()} if isinstance(node, Mapping) else node[()]


def read_npz(path: Path) -> Dataset:
    arrays = {}
    name = "the file"
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            assert file.zip is not None
            check_fits(path, sum(member.file_size for member in file.zip.infolist()))
            for name in _match(file.files, str(path)).values():
                arrays[name] = file[name]
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        ragged = "it is ragged or holds Python objects, and pickles are never loaded"
        raise InputError(f"{path}: cannot read {name}: {ragged if 'pickle' in str(error) else error}") from None
    return from_mapping(arrays, str(path))


def to_mapping(data: Dataset) -> dict[str, Any]:
    steps = data.steps
    timeouts = np.zeros_like(steps.terminal)
    timeouts[data.episode_ends - 1] = True
    space = data.action_space and dataclasses.asdict(data.action_space)
    declared = {name: getattr(data, name) for name in ("states", "env", "layout", "reference_returns")}
    arrays = {
        "observations": steps.observation,
        "actions": steps.action,
        "rewards": steps.reward,
        "terminals": steps.terminal,
        "timeouts": timeouts & ~steps.terminal,
        "next_observations": steps.next_observation,
        "legal_actions": data.legal,
        "next_legal_actions": data.next_legal,
        _LOG_PROBS: data.behavior_log_prob,
        _USABLE: None if data.usable.all() else data.usable,
        **{field: getattr(data, name) for name, field in _OF_EPISODES.items()},
        _HEADER: json.dumps({"format_version": FORMAT_VERSION, "action_space": space, **declared}),
    }
    return {name: array for name, array in arrays.items() if array is not None}


def write_hdf5(data: Dataset, file: BinaryIO) -> None:
    with h5py.File(file, "w") as output:
        output.update(to_mapping(data))


def write_npz(data: Dataset, file: BinaryIO) -> None:
    np.savez(file, **to_mapping(data))

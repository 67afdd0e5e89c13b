"""D4RL's layout, one array for each field: in HDF5, in .npz or in a mapping."""

import dataclasses
import json
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from jaxrl_offline._util import npz
from jaxrl_offline.data.checks.limits import check_fits
from jaxrl_offline.data.columns import layout
from jaxrl_offline.data.columns.names import listed
from jaxrl_offline.data.columns.schema import Schema
from jaxrl_offline.data.dataset import OF_EPISODES, Dataset
from jaxrl_offline.data.spaces import space_from_json
from jaxrl_offline.errors import InputError, first_line
from jaxrl_offline.io import d3rlpy, fields, header, robomimic
from jaxrl_offline.io.hdf5_sizes import hdf5_bytes
from jaxrl_offline.io.reading import Reading

FORMAT_VERSION = 1

_LOG_PROBS = "infos/action_log_probs"
_HEADER = "metadata/jaxrl_offline"
_USABLE = "infos/usable"
_OF_EPISODES = {name: f"metadata/{name}" for name in OF_EPISODES}
_OWN = _HEADER, _USABLE, *_OF_EPISODES.values()


class DamagedFile(InputError):
    """Raised for a file that is cut short, or is not of its format at all."""


def from_mapping(arrays: Mapping[str, Any], source: str, reading: Reading | None = None) -> Dataset:
    named = fields.names_in(arrays)
    return _read(list(named), lambda names: {name: named[name] for name in names}, source, reading or Reading())


def _read(names: list[str], load: Callable[[list[str]], dict[str, Any]], source: str, reading: Reading) -> Dataset:
    """Reads a dataset, calling `load` only for the fields that are used."""
    if {"obs", "acts", "indices", "terminal"} <= set(names):
        return from_mapping(fields.of_imitation(load([x for x in names if x != "infos"]), source), source, reading)
    found = fields.match(names, source)
    if "rewards" not in found and {"observations", "actions", "terminals", "qpos"} <= set(names):
        raise InputError(f"{source} has no rewards. If it is one of OGBench's files, name its task with --ogbench-task")
    fields.require(found, names, source)
    stored = load([name for name in names if name in (*found.values(), *_OWN, *fields.RING)])
    stored = fields.filled_rows(stored, source)
    for name in filter(None, (found["observations"], found.get("next_observations"))):
        stored[name] = layout.select(stored[name], reading.observation_keys, source)
    given, notes = fields.in_d4rls_terms({field: stored[name] for field, name in found.items()}, source)
    if "timeouts" in given and _HEADER not in stored and re.match("ant_?maze", Path(source).name.lower()):
        given["resets"] = "timeouts"  # its ant stays at the goal, and every row there is terminal
    given["resets"] = reading.resets or given.get("resets") or "flags"

    data = _dataset(given, stored, source)
    if unread := [name for name in names if name not in stored and not name.startswith("metadata")]:
        notes.append(f"Not read: {listed(unread)}.")
    return dataclasses.replace(data, notes=tuple(notes))


def _dataset(given: dict[str, Any], stored: dict[str, Any], source: str) -> Dataset:
    try:
        own = dict(json.loads(np.asarray(stored.get(_HEADER, "{}")).item()))
        header.check_version(own, FORMAT_VERSION, source)
        space = space_from_json(own["action_space"]) if own.get("action_space") else None
        states = int(own["states"]) if own.get("states") else None
        parts = layout.from_json(own.get("layout"))
        low_and_high = own.get("reference_returns")
        reference = (float(low_and_high[0]), float(low_and_high[1])) if low_and_high else None
        Schema.from_json(own.get("schema"))
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError) as error:
        raise InputError(f"{source}: its header, {_HEADER}, is malformed: {first_line(error)}") from None
    data = Dataset.from_arrays(**given, action_space=space, states=states, source=source)
    if parts and sum(math.prod(shape) for _, shape in parts) != data.steps.observation.shape[1]:
        raise InputError(f"{source}: the layout in its header does not match its observations")
    data = dataclasses.replace(data, layout=parts or data.layout, reference_returns=reference)
    data = header.applied(own, {name: stored[field] for name, field in _OF_EPISODES.items() if field in stored}, data)
    if (usable := stored.get(_USABLE)) is None:
        return data
    if np.shape(usable) != data.usable.shape:
        raise InputError(f"{source}: {_USABLE} has shape {np.shape(usable)}, not {data.usable.shape}")
    return dataclasses.replace(data, usable=np.asarray(usable, bool))


def read_hdf5(path: Path, reading: Reading | None = None) -> Dataset:
    reading = reading or Reading()
    keys = reading.observation_keys

    def load(names: list[str]) -> dict[str, Any]:
        nodes = {name: file[name] for name in names}
        nodes |= {name: layout.select(x, keys, str(path)) for name, x in nodes.items() if isinstance(x, h5py.Group)}
        check_fits(path, sum(hdf5_bytes(array) for _, array in layout.parts(nodes)))
        return _contents(nodes)

    try:
        with h5py.File(path, "r") as file:
            if d3rlpy.is_dump(file):
                return d3rlpy.read(file, str(path))
            if robomimic.is_demonstrations(file):
                return robomimic.read(file, keys, str(path))
            if "episode_0" in file:
                raise InputError(f"{path} is part of a Minari dataset. Name its folder, {path.resolve().parents[1]}")
            return _read(list(fields.names_in(file)), load, str(path), reading)
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, AttributeError) as error:
        raise DamagedFile(f"{path}: cannot be read as HDF5: {first_line(error)}") from None


def _contents(node: Any) -> Any:
    return {name: _contents(part) for name, part in node.items()} if isinstance(node, Mapping) else node[()]


def read_npz(path: Path, reading: Reading | None = None) -> Dataset:
    with npz.opened(path) as file:
        assert file.zip is not None
        check_fits(path, sum(member.file_size for member in file.zip.infolist()))
        names = list(file.files)
    return _read(names, lambda used: npz.read(path, used), str(path), reading or Reading())


def to_mapping(data: Dataset) -> dict[str, Any]:
    steps = data.steps
    timeouts = np.zeros_like(steps.terminal)
    timeouts[data.episode_ends - 1] = True
    space = data.action_space and dataclasses.asdict(data.action_space)
    declared = {name: getattr(data, name) for name in ("states", "layout", "reference_returns")} | header.of(data)
    arrays = {
        "observations": steps.observation,
        "actions": steps.action,
        "rewards": steps.reward if data.has_rewards else None,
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

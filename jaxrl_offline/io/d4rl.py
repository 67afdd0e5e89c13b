"""D4RL's layout, one array for each field: in HDF5, in .npz or in a mapping."""

import dataclasses
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from jaxrl_offline._util import machine, npz
from jaxrl_offline.data import checks, frames
from jaxrl_offline.data.checks.limits import check_fits, check_piece_fits
from jaxrl_offline.data.columns import layout
from jaxrl_offline.data.columns.names import listed
from jaxrl_offline.data.columns.schema import Schema
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.spaces import space_from_json
from jaxrl_offline.data.steps import Steps, features_in, images_in, leaves_of
from jaxrl_offline.errors import InputError, first_line
from jaxrl_offline.io import d3rlpy, episodes, fields, header, robomimic, slices, vd4rl
from jaxrl_offline.io.hdf5_sizes import hdf5_bytes
from jaxrl_offline.io.reading import Reading
from jaxrl_offline.io.slices import BY_EPISODE, HEADER, IMAGES, NEXT_ROW

FORMAT_VERSION = 2
"""Logs with images have version 2, in which each frame is stored once. Logs of vectors keep version 1."""

_LOG_PROBS = "infos/action_log_probs"
_USABLE = "infos/usable"
_OWN = HEADER, _USABLE, NEXT_ROW, *BY_EPISODE.values()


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
    stored = fields.filled_rows(load(_used(names, found)), source)
    for name in filter(None, () if NEXT_ROW in stored else (found["observations"], found.get("next_observations"))):
        stored[name] = layout.select(stored[name], reading.observation_keys, source)
    given, notes = fields.in_d4rls_terms({field: stored[name] for field, name in found.items()}, source)
    if "timeouts" in given and HEADER not in stored and re.match("ant_?maze", Path(source).name.lower()):
        given["resets"] = "timeouts"  # its ant stays at the goal, and every row there is terminal
    given["resets"] = reading.resets or given.get("resets") or "flags"

    data = _dataset(given, stored, source, reading)
    if unread := [name for name in names if name not in stored and not name.startswith("metadata")]:
        notes.append(f"Not read: {listed(unread)}.")
    return dataclasses.replace(data, notes=tuple(notes))


def _used(names: list[str], found: Mapping[str, str]) -> list[str]:
    return [name for name in names if name in (*found.values(), *_OWN, *fields.RING) or name.startswith(IMAGES)]


def _dataset(given: dict[str, Any], stored: dict[str, Any], source: str, reading: Reading) -> Dataset:
    try:
        own = dict(json.loads(np.asarray(stored.get(HEADER, "{}")).item()))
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
        raise InputError(f"{source}: its header, {HEADER}, is malformed: {first_line(error)}") from None
    given |= {"action_space": space, "states": states, "source": source}
    if NEXT_ROW in stored:
        data = _with_next_rows(given, stored, parts, reading.observation_keys)
        parts = data.layout
    else:
        data = Dataset.from_arrays(**given)
        if parts and sum(math.prod(shape) for _, shape in parts) != data.steps.features.shape[1]:
            raise InputError(f"{source}: the layout in its header does not match its observations")
    data = dataclasses.replace(data, layout=parts or data.layout, reference_returns=reference)
    data = header.applied(own, {name: stored[field] for name, field in BY_EPISODE.items() if field in stored}, data)
    if (usable := stored.get(_USABLE)) is None:
        return data
    if np.shape(usable) != data.usable.shape:
        raise InputError(f"{source}: {_USABLE} has shape {np.shape(usable)}, not {data.usable.shape}")
    return dataclasses.replace(data, usable=np.asarray(usable, bool))


def _with_next_rows(given: dict[str, Any], stored: dict[str, Any], parts: layout.Layout | None, keys: Any) -> Dataset:
    """Reads version 2. Its observations have a row for each step, and then one for each further successor."""
    source = given["source"]
    observed = given.pop("observations")
    if parts:
        vectors = tuple(part for part in parts if len(part[1]) < 2)
        paths = sorted(path for path, shape in parts if len(shape) > 1)
        if observed.shape[1:] != (sum(math.prod(shape) for _, shape in vectors),) or any(
            f"{IMAGES}{i}" not in stored for i in range(len(paths))
        ):
            raise InputError(f"{source}: the layout in its header does not match its observations")
        found = dict(layout.parts(layout.unflatten(observed, vectors))) if vectors else {}
        observed = found | {path: stored[f"{IMAGES}{i}"] for i, path in enumerate(paths)}
    observations, parts = checks.observations(layout.select(observed, keys, source), "observations", source)
    following = np.asarray(stored[NEXT_ROW])
    rows = len(leaves_of(observations)[0])
    if following.dtype.kind not in "iu" or len(following) > rows or following.min() < 0 or following.max() >= rows:
        raise InputError(f"{source}: {NEXT_ROW} does not name rows of its observations")
    if images_in(observations):
        return episodes.of_rows(observations, parts, np.arange(len(following)), following, **given)
    # The matrix is already as `Steps` keeps it, and a copy would be most of the time that reading a shard takes.
    data = Dataset.from_arrays(observations[: len(following)], **given)
    if len(data.usable) != len(following):
        raise InputError(f"{source}: with {NEXT_ROW}, every row needs an action and a reward")
    steps = data.steps.replace(observations=observations, next_row=following.astype(np.int32))
    data = dataclasses.replace(data, steps=steps, usable=np.ones_like(data.usable), layout=parts)
    return data.in_spaces(data.action_space, data.states) if data.states else data


def read_hdf5(path: Path, reading: Reading | None = None) -> Dataset:
    [data] = hdf5_pieces(path, reading or Reading(), math.inf)
    return data


def hdf5_pieces(path: Path, reading: Reading, most: float) -> Iterator[Dataset]:
    """Reads an HDF5 file of any known layout, in pieces of about `most` bytes."""
    try:
        with h5py.File(path, "r") as file:
            if d3rlpy.is_dump(file):
                yield from d3rlpy.read(file, str(path), most)
            elif robomimic.is_demonstrations(file):
                yield from robomimic.read(file, reading.observation_keys, str(path), most)
            elif vd4rl.has_its_fields(file):
                yield from vd4rl.read([path], str(path), most)
            elif "episode_0" in file:
                raise InputError(f"{path} is part of a Minari dataset. Name its folder, {path.resolve().parents[1]}")
            else:
                yield from _pieces(file, str(path), reading, most)
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, AttributeError) as error:
        raise DamagedFile(f"{path}: cannot be read as HDF5: {first_line(error)}") from None


def _pieces(file: h5py.File, source: str, reading: Reading, most: float) -> Iterator[Dataset]:
    names = list(fields.names_in(file))
    found = fields.match(names, source)
    # Other libraries' conventions, such as a ring buffer or an axis of environments, need all the rows at once.
    has_plain_rows = (
        {"observations", "actions", "terminals"} <= found.keys() <= fields.D4RL_NAMES.keys()
        and set(fields.RING).isdisjoint(names)
        and (rows := file[found["terminals"]].size) == len(file[found["terminals"]])
    )

    def nodes_of(used: list[str]) -> dict[str, Any]:
        nodes = {name: file[name] for name in used}
        keys = reading.observation_keys
        return nodes | {name: layout.select(x, keys, source) for name, x in nodes.items() if isinstance(x, h5py.Group)}

    def size_of(nodes: dict[str, Any]) -> int:
        return sum(hdf5_bytes(array) for _, array in layout.parts(nodes))

    def load(used: list[str]) -> dict[str, Any]:
        nodes = nodes_of(used)
        size = size_of(nodes)
        if has_plain_rows:
            check_piece_fits(source, size, most)
        check_fits(source, size)
        return _contents(nodes)

    if not has_plain_rows or (size := size_of(nodes := nodes_of(_used(names, found)))) <= most:
        yield _read(names, load, source, reading)
        return
    for field, name in found.items():
        for _, array in layout.parts(nodes[name]):
            if array.shape[:1] != (rows,) and not (field == "observations" and NEXT_ROW in nodes):
                raise InputError(f"{source}: {name} has shape {array.shape}, but {found['terminals']} has {rows} rows")
    flags = (nodes.get(found.get(field, "")) for field in ("terminals", "timeouts", "rewards"))
    for steps, own_episodes in slices.ranges(*flags, count=math.ceil(rows * most / size)):
        check_fits(f"{source}: the episode at row {steps[0]:,}", size * len(steps) // rows)
        piece = slices.part_of(nodes, steps, own_episodes)
        yield _read(names, lambda used, own=piece: own, f"{source}, from row {steps[0]:,} on", reading)  # type: ignore[misc]


def _contents(node: Any) -> Any:
    if isinstance(node, Mapping):
        return {name: _contents(part) for name, part in node.items()}
    if node.dtype != np.uint8 or node.ndim < 3 or not node.size:
        return node[()]
    node.read_direct(images := machine.aligned_bytes(node.shape))
    return images


def read_npz(path: Path, reading: Reading | None = None) -> Dataset:
    with npz.opened(path) as file:
        assert file.zip is not None
        check_fits(path, sum(member.file_size for member in file.zip.infolist()))
        names = list(file.files)
    if vd4rl.has_its_fields(names):
        return next(vd4rl.read([path], str(path), math.inf))
    return _read(names, lambda used: npz.read(path, used), str(path), reading or Reading())


def to_mapping(data: Dataset, once: bool = False) -> dict[str, Any]:
    """`once` stores vectors as images always are: with the row of each successor in place of a copy."""
    steps = data.steps
    timeouts = np.zeros_like(steps.terminal)
    timeouts[data.episode_ends - 1] = True
    space = data.action_space and dataclasses.asdict(data.action_space)
    declared = {name: getattr(data, name) for name in ("states", "layout", "reference_returns")} | header.of(data)
    arrays = {
        **_observations_of(steps, once),
        "actions": steps.action,
        "rewards": steps.reward if data.has_rewards else None,
        "terminals": steps.terminal,
        "timeouts": timeouts & ~steps.terminal,
        "legal_actions": data.legal,
        "next_legal_actions": data.next_legal,
        _LOG_PROBS: data.behavior_log_prob,
        _USABLE: None if data.usable.all() else data.usable,
        **{field: getattr(data, name) for name, field in BY_EPISODE.items()},
        HEADER: json.dumps(
            {"format_version": FORMAT_VERSION if data.images or once else 1, "action_space": space, **declared}
        ),
    }
    return {name: array for name, array in arrays.items() if array is not None}


def _observations_of(steps: Steps, once: bool) -> dict[str, Any]:
    if not (images := images_in(steps.observations)) and not once:
        return {"observations": steps.observation, "next_observations": steps.next_observation}
    if "" in images:
        return {"observations": images[""], NEXT_ROW: steps.next_row}
    numbered = {f"{IMAGES}{i}": own for i, own in enumerate(images.values())}
    return {"observations": features_in(steps.observations), NEXT_ROW: steps.next_row, **numbered}


def write_hdf5(data: Dataset, file: BinaryIO) -> None:
    with h5py.File(file, "w") as output:
        for name, array in to_mapping(data).items():
            if getattr(array, "ndim", 0) < 3:
                output[name] = array
                continue
            chunk = next(frames.blocks_of(array)).stop, *array.shape[1:]
            stored = output.create_dataset(name, array.shape, np.uint8, chunks=chunk, compression=1)
            for rows in frames.blocks_of(array):
                stored[rows] = array[rows]


def write_npz(data: Dataset, file: BinaryIO) -> None:
    (np.savez_compressed if data.images else np.savez)(file, **to_mapping(data))

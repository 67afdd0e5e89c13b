"""Minari datasets, read and written through Minari's own storage classes."""

import dataclasses
import json
import math
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import h5py
import numpy as np

from jaxrl_offline.data import checks
from jaxrl_offline.data.checks.successors import jumps_in
from jaxrl_offline.data.columns import layout
from jaxrl_offline.data.dataset import OF_EPISODES, Dataset
from jaxrl_offline.data.spaces import Box, Discrete
from jaxrl_offline.errors import InputError, first_line, require_extra
from jaxrl_offline.io import episodes, gym_spaces, header
from jaxrl_offline.io.hdf5_sizes import check_hdf5_fits

FORMAT_VERSION = 1

# What Minari has no place for is kept under these keys, which other readers ignore.
_HEADER = "jaxrl_offline"
_LOG_PROBS = "jaxrl_offline_log_probs"
_OWN_FILES = r"(\d+/)?metadata\.json|main_data\.hdf5|\d+/part-\d+\.(arrow|parquet)"
_SMALLEST_JPEG = 32
_HDF5_BYTES_PER_EPISODE = 4096
_HDF5_BYTES_PER_ARRAY = 4096


def folder_of(dataset_id: str) -> Path:
    require_extra("minari", "minari", "Minari data")
    from minari.storage import get_dataset_path

    return get_dataset_path(dataset_id)


def read(folder: Path, source: str, most: float) -> Iterator[Dataset]:
    """Reads the Minari dataset whose metadata.json is in `folder`, in pieces of about `most` bytes."""
    require_extra("minari", "minari", "Minari data")
    from minari.dataset.minari_storage import MinariStorage

    try:
        metadata = MinariStorage.read_raw_metadata(folder)
        # Without them Minari would build the environment, and so run whatever code the file names.
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise InputError(f"{source}: metadata.json declares no spaces. Save it again with Minari 0.5 or later")
        own = metadata.get(_HEADER, {})
        header.check_version(own, FORMAT_VERSION, source)
        storage = MinariStorage.read(folder)
        states = gym_spaces.observations_of(storage.observation_space, source).states
        space = gym_spaces.actions_of(storage.action_space, source)
        if metadata["data_format"] == "hdf5":
            with h5py.File(folder / "main_data.hdf5") as file:
                check_hdf5_fits(source, file, most)
        unbounded = isinstance(space, Box) and not np.isfinite([space.low, space.high]).all()
        found = _with_cut_rows(_episodes(storage, space, source), own.get("cut_rows", []))
        env, notes = _environment(None if own else metadata.get("eval_env_spec") or metadata.get("env_spec"))
        low = metadata.get("ref_min_score")
        high = metadata.get("ref_max_score")
        lacks_reference = low is None or high is None or low == high or (env or "").startswith("d4rl:")
        reference = None if lacks_reference else (float(low), float(high))
        first = 0
        for data in episodes.in_pieces(found, most, source, action_space=None if unbounded else space, states=states):
            own_episodes = slice(first, first := first + len(data.episode_ends)) if most < math.inf else slice(None)
            of_episodes = {name: own[name][own_episodes] for name in OF_EPISODES if name in own}
            data = header.applied({"env": env} | own, of_episodes, data)
            is_lossy = (
                data.images and metadata.get("jpeg_encoding", True) and min(data.images[0][1][:2]) >= _SMALLEST_JPEG
            )
            on_jpeg = ("Minari stored its images as JPEG, so they differ a little from the simulator's.",)
            yield dataclasses.replace(data, reference_returns=reference, notes=notes + on_jpeg * bool(is_lossy))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, AssertionError, RuntimeError) as error:
        raise InputError(f"{source}: cannot be read as Minari data: {first_line(error)}") from None


def _episodes(storage: Any, space: Any, source: str) -> Iterator[episodes.Episode]:
    ids = range(storage.total_episodes)
    for i, x, about in (
        zip(ids, storage.get_episodes(ids), storage.get_episode_metadata(ids), strict=True) if ids else ()
    ):
        place = f"{source}: episode {i}"
        steps = len(x["rewards"])
        infos = x["infos"] or {}
        # Arrow keeps one row for each observation, so only the declared length shows that some are missing.
        if storage.FORMAT != "hdf5" and about.get("total_steps", steps) != steps:
            declared = about["total_steps"]
            raise InputError(f"{place}: {declared} steps need {declared + 1} observations, but {steps + 1} were read")
        if not steps:
            continue
        read = checks.FieldChecker(place, steps, "rewards")
        terminal = read.flags(x["terminations"], "terminations")
        read.refuse(terminal[:-1], 1 * terminal, "terminations", "is set before the episode's last step")
        actions = (
            x["actions"] if isinstance(space, Discrete) else np.reshape(1.0 * x["actions"], (len(x["actions"]), -1))
        )
        log_probs = infos[_LOG_PROBS][:-1] if _LOG_PROBS in infos else None
        legal = infos.get("action_mask") if isinstance(space, Discrete) else None
        yield episodes.Episode(i, x["observations"], actions, x["rewards"], terminal[-1], True, log_probs, legal)


def _environment(stored_spec: str | None) -> tuple[str | None, tuple[str, ...]]:
    """Returns the registered id with the arguments that differ. The file's entry points are never imported."""
    if stored_spec is None:
        return None, ()
    spec = json.loads(stored_spec)
    if spec.get("additional_wrappers") or ":" in spec["id"]:
        return None, (f"Its environment, {spec['id']}, needs code of its own. Register it and pass --env to evaluate.",)
    hand = re.fullmatch(r"AdroitHand(Door|Hammer|Pen|Relocate)-v1", spec["id"])
    if hand and spec.get("kwargs", {}).get("reward_type", "dense") == "dense":
        name = f"d4rl:{hand[1].lower()}"
        return name, (f"It is scored in {name}, because {spec['id']}'s rewards differ between releases.",)
    known = gymnasium.registry.get(spec["id"])
    # Whether that package is imported yet must not change the name, which runs are compared by.
    known = None if known and str(known.entry_point).startswith("gymnasium_robotics") else known
    usual = {"render_mode": None} | ({**known.kwargs, "max_episode_steps": known.max_episode_steps} if known else {})
    given = {**spec.get("kwargs", {}), "max_episode_steps": spec.get("max_episode_steps"), "render_mode": None}
    changed = {name: value for name, value in given.items() if name not in usual or usual[name] != value}
    return spec["id"] + (json.dumps(changed) if changed else ""), ()


def _with_cut_rows(stored: Iterator[episodes.Episode], cut_rows: list[dict]) -> Iterator[episodes.Episode]:
    """Puts back the rows that `write` set aside."""
    by_episode = {row["episode"]: row for row in cut_rows}
    for index in range(2**62):
        row = by_episode.get(index)
        if row and "alone" in row:
            observations = np.array([row["alone"]["observation"]])
            parts = layout.from_json(row["alone"]["layout"])
            legal = row["alone"]["legal"]
            fields = layout.unflatten(observations, parts) if parts else observations, row["action"], row["reward"]
            yield episodes.Episode(index, *fields, False, False, row["log_prob"], legal and [legal])
        elif (x := next(stored, None)) is None:
            return
        elif row:
            yield x._replace(
                actions=np.concatenate([x.actions, row["action"]]),
                rewards=np.append(x.rewards, row["reward"]),
                log_probs=row["log_prob"] and np.append(x.log_probs, row["log_prob"]),
                has_final_observation=False,
            )
        else:
            yield x


def write(data: Dataset, folder: Path, dataset_id: str) -> None:
    """Writes HDF5 storage beside `folder`, and moves it there once it is whole."""
    if data.images:
        raise InputError(f"{folder}: a log with images is saved as .hdf5 or .npz, and not as Minari data")
    require_extra("minari", "minari", "Minari data")
    import minari
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.dataset.minari_storage import MinariStorage

    try:
        parse_dataset_id(dataset_id)
    except (ValueError, TypeError):
        raise InputError(f"{folder}: a Minari dataset's name ends in a version, as in my-data-v0") from None
    jumped = jumps_in(data.steps)
    jumped[data.episode_ends[:-1] - 1] = False
    if jumped.any():
        raise InputError(
            f"{data.source}: row {jumped.argmax()}'s successor is not the next row, which Minari cannot store"
        )

    buffers, cut_rows = _buffers(data)
    own = {"format_version": FORMAT_VERSION, "cut_rows": cut_rows} | header.of(data)
    own |= {name: values.tolist() for name in OF_EPISODES if (values := getattr(data, name)) is not None}
    metadata = {"dataset_id": dataset_id, "minari_version": minari.__version__, _HEADER: own}
    metadata |= dict(zip(("ref_min_score", "ref_max_score"), data.reference_returns or (), strict=False))
    folder.mkdir(parents=True, exist_ok=True)
    # Minari joins a relative path onto itself.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.absolute()) as scratch:
        _try_space(data, len(json.dumps(metadata)), Path(scratch))
        spec = gymnasium.registry.get(data.env or "")
        storage = MinariStorage.new(Path(scratch, "data"), *_spaces(data), env_spec=spec, jpeg_encoding=False)
        storage.update_metadata(metadata)
        storage.update_episodes(buffers)
        if (folder / "data").exists():
            shutil.move(folder / "data", Path(scratch, "replaced"))
        shutil.move(Path(scratch, "data"), folder / "data")


def check_replaceable(folder: Path) -> None:
    """Refuses a folder with other contents, since `write` replaces the whole of `folder`/data."""
    data = folder / "data"
    entries = sorted(x.relative_to(data).as_posix() for x in data.rglob("*") if not x.is_dir())
    others = [name for name in entries if not re.fullmatch(_OWN_FILES, name)]
    if data.exists() and (others or len(entries) < 2 or "metadata.json" not in entries):
        held = f": it holds {others[0]}" if others else ""
        raise InputError(f"{data} exists and is not Minari data alone{held}. Choose another name")


def _try_space(data: Dataset, of_metadata: int, scratch: Path) -> None:
    """Checks for disk space by writing more than is needed, since HDF5 crashes the process on a full disk."""
    arrays = 6 + len(data.layout or [None])
    overhead = len(data.episode_ends) * (_HDF5_BYTES_PER_EPISODE + arrays * _HDF5_BYTES_PER_ARRAY)
    of_masks = 0 if data.legal is None else data.legal.nbytes
    size = (
        2 * (sum(field.nbytes for field in data.steps.as_transitions()) + of_masks) + overhead + 2 * of_metadata + 2**16
    )
    with tempfile.TemporaryFile(dir=scratch) as file:
        for written in range(0, size, 2**24):
            file.write(bytes(min(2**24, size - written)))
        file.flush()


def _observations(data: Dataset, rows: np.ndarray) -> Any:
    if data.states:
        return rows[:, 0].astype(np.int64)
    return layout.unflatten(rows, data.layout) if data.layout else rows


def _spaces(data: Dataset) -> tuple[Any, Any]:
    def of(example: Any) -> Any:
        if isinstance(example, dict):
            return gymnasium.spaces.Dict({key: of(part) for key, part in example.items()})
        if isinstance(example, tuple):
            return gymnasium.spaces.Tuple(tuple(map(of, example)))
        return gymnasium.spaces.Box(-np.inf, np.inf, example.shape[1:])

    space = data.action_space
    observations = _observations(data, data.steps.observation[:1])
    if isinstance(space, Discrete):
        actions: Any = gymnasium.spaces.Discrete(space.count)
    else:
        actions = (
            gymnasium.spaces.Box(*np.array([space.low, space.high], np.float32)) if space else of(data.steps.action)
        )
    return gymnasium.spaces.Discrete(data.states) if data.states else of(observations), actions


def _buffers(data: Dataset) -> tuple[list[Any], list[dict]]:
    """Converts episodes for Minari, which needs every successor. A row without one serves only as an observation."""
    from minari.data_collector import EpisodeBuffer

    steps = data.steps
    log_prob = data.behavior_log_prob
    buffers = []
    cut_rows = []
    for index, (start, end) in enumerate(zip(data.episode_starts, data.episode_ends, strict=True)):
        if not data.usable[end - 1]:
            end -= 1
            fields = {"action": steps.action, "reward": steps.reward, "log_prob": log_prob}
            cut_rows.append({"episode": index} | {k: x if x is None else x[[end]].tolist() for k, x in fields.items()})
        if end == start:
            legal = None if data.legal is None else data.legal[end].tolist()
            cut_rows[-1]["alone"] = {
                "observation": steps.observation[end].tolist(),
                "layout": data.layout,
                "legal": legal,
            }
            continue
        rows = slice(start, end)
        infos = {}
        if log_prob is not None:
            infos[_LOG_PROBS] = np.append(log_prob[rows], np.float32(0))
        if data.legal is not None and data.next_legal is not None:
            infos["action_mask"] = np.vstack([data.legal[rows], data.next_legal[end - 1]])
        observations = _observations(data, np.vstack([steps.observation[rows], steps.successors(end - 1)]))
        truncations = (np.arange(start, end) == end - 1) & ~steps.terminal[rows]
        arrays: Any = observations, steps.action[rows], steps.reward[rows], steps.terminal[rows], truncations
        buffers.append(EpisodeBuffer(None, None, None, *arrays, infos))
    return buffers, cut_rows

"""OGBench's logs (Park et al. 2025), as they are or with the rewards and masks of one of their single tasks."""

import contextlib
import dataclasses
import functools
import math
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxrl_offline import tasks
from jaxrl_offline._util import files, npz
from jaxrl_offline.data import checks
from jaxrl_offline.data.checks.limits import check_fits
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.shards import Shard, Shards
from jaxrl_offline.errors import InputError, first_line, require_extra
from jaxrl_offline.io import d4rl, download, episodes
from jaxrl_offline.io.reading import Reading

_HOST = "https://rail.eecs.berkeley.edu/datasets/ogbench"
_NEEDED = ("observations", "actions", "terminals")
_SHARD = re.compile(r"(.+-v0)-(\d{3,5})\.npz")
_REGENERATED = "metadata/regenerated"


def read_named(name: str, reading: Reading) -> Dataset:
    task = _task(name)
    env_id, log = tasks.ogbench_names(task)
    if log is None:
        kind = "-navigate" if "maze" in env_id or "soccer" in env_id else "-play"
        example = re.sub("(?=-singletask|-v0)", kind, env_id, count=1)
        raise InputError(f"{task.name} names a simulator but none of its logs. A dataset is named like {example}")
    url = f"{(reading.mirror or _HOST).rstrip('/')}/{log}.npz"
    data = download.cached("ogbench", url, Path("~/.ogbench/data"), lambda path: read(path, name))
    return dataclasses.replace(data, source=task.name)


def shards(folder: Path, task_name: str | None) -> Shards | None:
    """Finds the files of one of the large logs, NAME-v0-000.npz and so on. Those for validation are left out."""
    found = {match.groups(): file for file in folder.iterdir() if (match := _SHARD.fullmatch(file.name))}
    if not found:
        return None
    if len(logs := sorted({log for log, _ in found})) > 1:
        raise InputError(f"{folder} holds shards of both {logs[0]} and {logs[1]}. Give each log a folder")
    by_number = {int(number): file for (_, number), file in found.items()}
    if absent := sorted(set(range(max(by_number))) - by_number.keys()):
        raise InputError(f"{folder / f'{logs[0]}-{absent[0]:03}.npz'} is missing, although later shards are there")
    paths = [by_number[number] for number in range(len(by_number))]
    shapes = [npz.shape_of(path, "observations") for path in paths]
    readers = (files.while_unchanged(functools.partial(read, x, task_name or logs[0]), [x]) for x in paths)
    parts = tuple(Shard.read_whole(shape[0], reader) for shape, reader in zip(shapes, readers, strict=True))
    observation = math.prod(shapes[0][1:]) * (1 if len(shapes[0]) > 2 else 4)
    return Shards(str(folder), parts, observation + 4 * math.prod(npz.shape_of(paths[0], "actions")[1:]) + 10)


def _task(name: str) -> tasks.Task:
    task = tasks.require("ogbench:" + name.lower().removeprefix("ogbench:"))
    require_extra("ogbench", "ogbench", task.name)
    import gymnasium
    import ogbench  # noqa: F401  # registers the environments

    if (env_id := tasks.ogbench_names(task)[0]) not in gymnasium.registry:
        raise InputError(f"OGBench has no environment {env_id}")
    return task


def read(path: Path, task_name: str) -> Dataset:
    """Reads a log. Its flags mark final observations, not terminals. A row that solves the task is a terminal."""
    task = _task(task_name)
    env_id, log = tasks.ogbench_names(task)
    world = env_id.partition("singletask")[0].removesuffix("v0")
    if re.search(r"-v0(-\d+)?(-val)?$", path.stem) and not path.stem.startswith(world):
        raise InputError(f"{path} is named as a log of another world than {task.name}")
    if not zipfile.is_zipfile(path):
        raise d4rl.DamagedFile(f"{path}: not a whole .npz file")
    with zipfile.ZipFile(path) as file:
        check_fits(path, sum(member.file_size for member in file.infolist()))
    arrays = npz.read(path)
    regenerated = str(arrays[_REGENERATED]) if _REGENERATED in arrays else None
    if regenerated and not regenerated.startswith(log or world):
        raise InputError(f"{path} was generated as {regenerated}, which is not the log of {task.name}")
    needed = _NEEDED if task.has_goals else (*_NEEDED, "qpos")
    if missing := [name for name in needed if name not in arrays]:
        raise InputError(f"{path}: one of OGBench's files has the arrays {', '.join(missing)}, and this lacks them")

    checker = checks.FieldChecker(str(path), rows=len(arrays["observations"]))
    final = checker.flags(arrays["terminals"], "terminals")
    final[-1:] = True
    for name in sorted({"actions", "qpos"}.intersection(needed)):
        checker.vectors(arrays[name], name)
    reward, solved = (None, np.zeros_like(final)) if task.has_goals else _labels(arrays, task, path)
    rows = np.flatnonzero(~final)
    data = episodes.of_rows(
        *checks.observations(arrays["observations"], "observations", str(path)),
        rows,
        rows + 1,
        actions=arrays["actions"][rows],
        rewards=None if reward is None else reward[rows],
        terminals=solved[rows],
        timeouts=final[rows + 1],
        env=task.name,
        source=str(path),
        resets="timeouts",
    )
    notes = () if solved.any() or task.has_goals else (f"No row solves {task.name}.",)
    return dataclasses.replace(data, notes=notes, regenerated=regenerated)


def write(arrays: dict[str, np.ndarray], path: Path, regenerated: str) -> None:
    """Writes OGBench's own layout, with the name of the recipe as one more array."""
    with files.replacing(path) as file:
        np.savez(file, **arrays | {_REGENERATED: regenerated})  # type: ignore[arg-type]


@contextlib.contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """Seeds NumPy's global generator, from which OGBench draws, and restores the user's state afterwards."""
    users = np.random.get_state()
    np.random.set_state(np.random.RandomState(np.random.MT19937(seed)).get_state())
    try:
        yield
    finally:
        np.random.set_state(users)


def _labels(arrays: dict[str, np.ndarray], task: tasks.Task, path: Path) -> tuple[np.ndarray, np.ndarray]:
    import gymnasium
    from ogbench.relabel_utils import relabel_dataset

    env_id = tasks.ogbench_names(task)[0]
    with seeded_globally(0), gymnasium.make(env_id) as env:
        if (shape := arrays["observations"].shape[1:]) != env.observation_space.shape:
            raise InputError(f"{path} has observations of shape {shape}, but {env_id} {env.observation_space.shape}")
        try:
            relabel_dataset(env_id, env, arrays)
        except (KeyError, ValueError, IndexError) as error:
            raise InputError(f"{path} cannot be labelled for {env_id}: {first_line(error)}") from None
    return np.sign(arrays["rewards"]) if task.is_sparse else arrays["rewards"], arrays["masks"] == 0

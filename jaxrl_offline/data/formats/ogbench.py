"""OGBench's logs (Park et al. 2025), with the rewards and masks of one of their single tasks."""

import dataclasses
import zipfile
from pathlib import Path

import numpy as np

from jaxrl_offline import npz, tasks
from jaxrl_offline.data import checks
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.formats import d4rl, download
from jaxrl_offline.data.limits import check_fits
from jaxrl_offline.data.reading import Reading
from jaxrl_offline.errors import InputError, first_line, require_extra

_HOST = "https://rail.eecs.berkeley.edu/datasets/ogbench"
_NEEDED = ("observations", "actions", "terminals", "qpos")


def read_named(name: str, reading: Reading) -> Dataset:
    task = _task(name)
    env_id, log = tasks.ogbench_names(task)
    if log is None:
        example = env_id.replace("-singletask", "-navigate-singletask" if "maze" in env_id else "-play-singletask")
        raise InputError(f"{task.name} names a simulator but none of its logs. A dataset is named like {example}")
    url = f"{(reading.mirror or _HOST).rstrip('/')}/{log}.npz"
    data = download.cached("ogbench", url, Path("~/.ogbench/data"), lambda path: read(path, name))
    return dataclasses.replace(data, source=task.name)


def _task(name: str) -> tasks.Task:
    task = tasks.require("ogbench:" + name.lower().removeprefix("ogbench:"))
    if task.words[0] == "visual":
        raise InputError(f"{task.name}: its observations are images, which are not supported yet")
    require_extra("ogbench", "ogbench", task.name)
    import gymnasium
    import ogbench  # noqa: F401  # registers the environments

    if (env_id := tasks.ogbench_names(task)[0]) not in gymnasium.registry:
        raise InputError(f"OGBench has no environment {env_id}")
    return task


def read(path: Path, task_name: str) -> Dataset:
    """A flag marks an episode's final observation, and is no terminal. A row that solves the task is one."""
    task = _task(task_name)
    world = tasks.ogbench_names(task)[0].partition("singletask")[0]
    if path.stem.endswith(("-v0", "-v0-val")) and not path.stem.startswith(world):
        raise InputError(f"{path} is named as a log of another world than {task.name}")
    if not zipfile.is_zipfile(path):
        raise d4rl.DamagedFile(f"{path}: not a whole .npz file")
    with zipfile.ZipFile(path) as file:
        check_fits(path, sum(member.file_size for member in file.infolist()))
    arrays = npz.read(path)
    if missing := [name for name in _NEEDED if name not in arrays]:
        raise InputError(f"{path}: one of OGBench's files has the arrays {', '.join(missing)}, and this lacks them")

    checker = checks.FieldChecker(str(path), rows=len(arrays["observations"]))
    final = checker.flags(arrays["terminals"], "terminals")
    final[-1:] = True
    for name in "actions", "qpos":
        checker.vectors(arrays[name], name)
    reward, solved = _labels(arrays, task, path)
    rows = np.flatnonzero(~final)
    data = Dataset.from_arrays(
        arrays["observations"][rows],
        arrays["actions"][rows],
        reward[rows],
        terminals=solved[rows],
        timeouts=final[rows + 1],
        next_observations=arrays["observations"][rows + 1],
        env=task.name,
        source=str(path),
        resets="timeouts",
    )
    notes = () if solved.any() else (f"No row solves {task.name}.",)
    return dataclasses.replace(data, notes=notes)


def _labels(arrays: dict[str, np.ndarray], task: tasks.Task, path: Path) -> tuple[np.ndarray, np.ndarray]:
    import gymnasium
    from ogbench.relabel_utils import relabel_dataset

    env_id = tasks.ogbench_names(task)[0]
    users_generator = np.random.get_state()  # a reset draws from it
    with gymnasium.make(env_id) as env:
        if (shape := arrays["observations"].shape[1:]) != env.observation_space.shape:
            raise InputError(f"{path} has observations of shape {shape}, but {env_id} {env.observation_space.shape}")
        try:
            relabel_dataset(env_id, env, arrays)
        except (KeyError, ValueError, IndexError) as error:
            raise InputError(f"{path} cannot be labelled for {env_id}: {first_line(error)}") from None
        finally:
            np.random.set_state(users_generator)
    return arrays["rewards"], arrays["masks"] == 0

"""Published datasets that a script made, made again by the same recipe: the same distribution, not the same file."""

import dataclasses
import os
import re
from collections.abc import Iterable
from pathlib import Path

import filelock
import numpy as np

from jaxrl_offline._util import files
from jaxrl_offline._util.progress import progress_bar
from jaxrl_offline.data import Dataset
from jaxrl_offline.errors import InputError
from jaxrl_offline.experiments.benchmarks.recipes import d4rl, manipulation, maze2d, pointmaze
from jaxrl_offline.experiments.benchmarks.recipes.recipe import Recipe, Request
from jaxrl_offline.io import ogbench
from jaxrl_offline.io.sources import check_destination, save_dataset

RECIPES: dict[str, Recipe] = maze2d.RECIPES | d4rl.RECIPES | pointmaze.RECIPES | manipulation.RECIPES
NAMES = (
    "maze2d-{umaze,medium,large}-v1, {halfcheetah,hopper,walker2d}-random-v2, {door,hammer,pen,relocate}-expert-v1, "
    "pointmaze-{medium,large,giant,teleport}-{navigate,stitch}-v0, "
    "cube-{single,double,triple,quadruple}-{play,noisy}-v0, "
    "scene-{play,noisy}-v0 and puzzle-{3x3,4x4,4x5,4x6}-{play,noisy}-v0"
)


def generate(
    name: str,
    out: str | os.PathLike,
    *,
    rows: int | None = None,
    seed: int = 0,
    policies: str | os.PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Dataset | dict[str, np.ndarray]:
    """Writes the dataset `name` to `out` and returns it, at its published size unless `rows` is given.

    D4RL's are `Dataset`s. OGBench's have no rewards until a task is chosen, so they are the arrays of its .npz files.
    `policies` is the folder of DAPG's policies, which Adroit's expert sets need.
    """
    name = find(name)
    recipe = RECIPES[name]
    request = Request(rows, seed, None if policies is None else files.path(policies))
    request.check(recipe)
    check_policies([name], request.policies)
    if recipe.is_ogbench and files.path(out).suffix.lower() != ".npz":
        raise InputError(f"{out}: OGBench's logs have no rewards until a task is chosen, so they are .npz files")
    inputs = [str(request.policies / recipe.policy)] if request.policies and recipe.policy else []
    path = check_destination(out, overwrite, inputs)
    path.parent.mkdir(parents=True, exist_ok=True)  # a bad path fails before the work

    with progress_bar(name, 0, rows or recipe.rows, progress, "rows") as advance:
        made = recipe.make(request, advance)
    if isinstance(made, Dataset):
        made = dataclasses.replace(made, source=str(out), regenerated=name)
        save_dataset(made, out, overwrite)
    else:
        ogbench.write(made, path, regenerated=name)
    return made


def check_policies(names: Iterable[str], policies: Path | None, folder: Path | None = None) -> None:
    """Refuses at once what would fail only after other datasets had been made. Files in `folder` are made already."""
    for name in (x for x in names if not (folder and _path_in(folder, x).exists())):
        if (file := RECIPES[name].policy) and policies is None:
            raise InputError(f"{name} is rolled out from DAPG's policy. Name the folder of {file} with --policies")
        if file and policies and not (policies / file).is_file():
            raise InputError(f"{policies} has no {file}, from which {name} is rolled out")


def find(typed: str) -> str:
    """Returns a recipe's name, from one with or without its scheme, its task and its version."""
    name = typed.lower().replace("_", "-").removeprefix("d4rl:").removeprefix("ogbench:")
    name = re.sub(r"(-sparse)?-singletask(-task[1-5])?", "", name)  # OGBench's tasks share their log
    for whole in RECIPES:
        if name in (whole, whole.rpartition("-")[0]):
            return whole
    raise InputError(f"There is no recipe for {typed!r}. There are recipes for {NAMES}")


def _path_in(folder: Path, name: str) -> Path:
    return folder / f"{name}{'.npz' if RECIPES[name].is_ogbench else '.hdf5'}"


def file_in(folder: Path, name: str, policies: Path | None) -> Path:
    """Returns the dataset's file in `folder`, which is generated first unless it is there."""
    path = _path_in(folder, name)
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / f".{name}.lock"):
        if not path.exists():
            generate(name, path, policies=policies, progress=True)
    return path

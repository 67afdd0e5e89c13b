"""The cells of published tables that are run on regenerated data."""

import dataclasses
import datetime
import functools
import math
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxrl_offline
from jaxrl_offline import envs, training
from jaxrl_offline._util import machine
from jaxrl_offline.data import Dataset
from jaxrl_offline.envs.simulators import interface_of
from jaxrl_offline.errors import InputError, suggestion
from jaxrl_offline.experiments.benchmarks import presets, recipes, reproduction_file
from jaxrl_offline.experiments.benchmarks.reproduction_file import Row
from jaxrl_offline.io.sources import load_dataset
from jaxrl_offline.runs.folder import Result, RunFolder


class Cell(NamedTuple):
    agent: str
    dataset: str
    seeds: int = 4
    """The number of seeds behind the published mean."""
    episodes: int = 1000
    """Evaluation episodes: enough that their noise is small beside the published spread."""
    steps: int | None = None
    """The number of gradient steps, where the run is shorter than its preset."""

    @property
    def name(self) -> str:
        return f"{self.agent}:{self.dataset}"

    @property
    def preset(self) -> presets.Preset:
        """The published settings, with the cell's own length."""
        preset = presets.preset(self.agent, self.dataset)
        return dataclasses.replace(preset, steps=self.steps or preset.steps)


# The cheapest come first.
CELLS = (
    *(Cell("bc", f"maze2d-{size}-v1") for size in ("umaze", "medium", "large")),
    *(Cell("bc", f"{task}-expert-v1") for task in ("pen", "door", "hammer", "relocate")),
    Cell("td3bc", "maze2d-large-v1"),
    Cell("td3bc", "halfcheetah-random-v2", seeds=10, episodes=100),
    Cell("td3bc", "door-expert-v1"),
    Cell("iql", "maze2d-umaze-v1"),
    Cell("iql", "maze2d-medium-v1"),
    Cell("iql", "pen-expert-v1"),
    Cell("ensemble", "halfcheetah-random-v2", episodes=100, steps=200_000),
    Cell("cql", "halfcheetah-random-v2", seeds=10, episodes=100, steps=100_000),
    Cell("awac", "halfcheetah-random-v2", seeds=10, episodes=100, steps=200_000),
)


def find(names: Sequence[str]) -> list[Cell]:
    """Returns the cells of these names, each AGENT:DATASET, an agent or a dataset. Without a name, all of them."""
    chosen = []
    for name in (typed.lower() for typed in names):
        fitting = [cell for cell in CELLS if name in (cell.name, cell.agent, cell.dataset)]
        if not fitting:
            raise InputError(f"There is no cell {name!r}. {suggestion(name, [cell.name for cell in CELLS])}")
        chosen += fitting
    return list(dict.fromkeys(chosen or CELLS))


@dataclasses.dataclass(frozen=True)
class Running:
    """How the cells are run, with --train."""

    all_seeds: bool = False
    """Train as many seeds as each published mean has, and not seed 0 alone."""
    policies: Path | None = None
    """The folder of DAPG's policies, which Adroit's expert sets need."""
    bfloat16: bool = False
    """Train with the products between hidden layers in bfloat16."""
    out: Path = Path("runs/published")
    """Folder for the data and the runs."""
    commit: str | None = None
    """The commit to record. Unset: that of the checkout which holds the package, or else the package's version."""

    @property
    def precision(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"


def run(cells: Sequence[Cell], results: Path, how: Running) -> None:
    """Generates the data, trains or resumes the runs, and adds each one's row to `results` as soon as it has one."""
    if results.suffix.lower() != ".csv":
        raise InputError(f"{results}: the results are written as a .csv file")
    recipes.check_policies([cell.dataset for cell in cells], how.policies, how.out / "data")
    results.parent.mkdir(parents=True, exist_ok=True)
    for cell in cells:
        setting = cell.name, cell.preset.steps, _device(), how.precision
        recorded = {row.seed for row in reproduction_file.read(results) if row.setting == setting}
        if seeds := [seed for seed in range(cell.seeds if how.all_seeds else 1) if seed not in recorded]:
            for row in _rows_of(cell, seeds, how):
                reproduction_file.append(results, row)


def _rows_of(cell: Cell, seeds: list[int], how: Running) -> Iterator[Row]:
    preset = cell.preset
    published = presets.published(cell.agent, cell.dataset, cell.steps)
    assert published is not None
    commit = how.commit or _commit()

    data = _load_whole(recipes.file_in(how.out / "data", cell.dataset, how.policies), cell.dataset)
    options: dict[str, Any] = preset.keywords | {"eval_every": preset.steps, "eval_episodes": cell.episodes}
    options |= {"seeds": seeds, "bfloat16": how.bfloat16, "progress": True}
    runs = training.train(cell.agent, data, how.out / cell.dataset / cell.agent, preset.config, **options)
    zero_action_score = envs.evaluate(_zero_action(preset.env), preset.env, cell.episodes).normalized_score
    assert zero_action_score is not None
    for result in runs:
        score, standard_error = _final_score(result, preset.env, cell.episodes)
        yield Row(
            agent=cell.agent,
            dataset=cell.dataset,
            seed=result.seed,
            score=round(score, 2),
            standard_error=round(standard_error, 2),
            episodes=cell.episodes,
            zero_action_score=round(zero_action_score, 2),
            published=published.score,
            published_std=published.std,
            source=published.source,
            steps=preset.steps,
            precision=how.precision,
            commit=commit,
            device=_device(),
            minutes=round(result.step / (result.steps_per_second or math.nan) / 60, 1),
            date=datetime.date.today().isoformat(),
        )


def _load_whole(file: Path, name: str) -> Dataset:
    """Loads the data, which must be the recipe's at the published size, since the results do not describe them."""
    data = load_dataset(file)
    rows = recipes.RECIPES[name].rows
    if data.regenerated != name or not math.isclose(len(data.usable), rows, rel_tol=0.02):
        raise InputError(f"{file} is not {name} regenerated with {rows:,} rows. Move it away, and it is made again")
    return data


def _final_score(result: Result, env: str, episodes: int) -> tuple[float, float]:
    """Returns the score and its standard error. A run whose Q-values blew up is scored, as in the published tables."""
    rows = RunFolder(result.path).metrics("eval/return_std")
    if not rows or rows[-1]["step"] != result.step:
        return math.nan, math.nan
    last = rows[-1]
    reference = envs.task(env).reference_returns
    assert reference is not None
    return last["eval/normalized_score"], 100 * last["eval/return_std"] / np.ptp(reference) / math.sqrt(episodes - 1)


def _zero_action(env: str) -> Any:
    size = interface_of(env)[0].action_size
    return lambda observations: np.zeros((len(observations), size), np.float32)


def _device() -> str:
    kind = jax.devices()[0].device_kind
    return f"{kind} x {machine.cores() if jax.default_backend() == 'cpu' else jax.local_device_count()}"


@functools.cache
def _commit() -> str:
    checkout = Path(jaxrl_offline.__file__).parents[1]
    if not (checkout / ".git").exists():
        return jaxrl_offline.__version__
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True).stdout.strip()

"""jaxrl-offline reproduce d4rl|ogbench|regrown|published"""

import dataclasses
import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from jaxrl_offline import sweeps
from jaxrl_offline.agents import registry
from jaxrl_offline.cli import console
from jaxrl_offline.cli.sweep import Sweeping
from jaxrl_offline.errors import InputError
from jaxrl_offline.experiments.benchmarks import (
    paper_tables,
    presets,
    recipes,
    reproduction,
    reproduction_file,
    reproduction_table,
    stand_in,
)
from jaxrl_offline.experiments.benchmarks.paper_layout import Layout
from jaxrl_offline.reports.markup import Format, Table
from jaxrl_offline.runs.options import Recording

_log = logging.getLogger(__name__)
_USUAL_AGENTS = "bc", "td3bc", "iql", "awac", "cql"

Shown = tuple[list[Table], dict[str, Any]]
"""The tables to print, and the same for --json."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Shared:
    steps: int | None = None
    """Gradient steps. Unset: the table's own setting."""
    seeds: tuple[int, ...] = (0, 1, 2)
    """Random seeds, with one run for each."""
    eval_episodes: int | None = None
    """Episodes in each evaluation. Unset: the table's own setting."""
    bfloat16: bool = False
    """Train with the products between hidden layers in bfloat16."""
    train: bool = True
    """Train the runs. With --no-train, only print the table."""
    format: Format = "text"
    """How to write the tables. csv writes only the last table."""
    json: bool = False
    """Print one JSON object in place of the tables."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class _D4RL(_Shared):
    """D4RL's tables, with each agent's published settings, beside the published scores."""

    agents: tuple[str, ...] = ()
    """Agents with a preset for the family, or the .py file of your own. ensemble is EDAC; cal-ql and rlpd go online.
    Unset: those of bc, td3bc, iql, awac and cql that have presets.
    """
    family: tuple[Literal["locomotion", "random", "antmaze", "maze2d", "adroit"], ...] = ()
    """The tables to fill. Unset: locomotion, or with --regenerate maze2d."""
    datasets: tuple[str, ...] = ()
    """A part of the tables, in place of --family."""
    out: Path = Path("runs/d4rl")
    """Folder for the runs. The table shows all that it holds."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class _OGBench(_Shared):
    """Success rates on OGBench: its main table for goal-conditioned agents, and its single tasks for the others."""

    agents: tuple[str, ...] = ()
    """Built-in agents, or the .py file of your own. Unset: bc, iql and rebrac, or with --goals OGBench's six."""
    datasets: tuple[str, ...] = ()
    """Logs, each with its five tasks, or single ones such as cube-double-play-singletask-task2-v0. Unset: FQL's ten
    logs, or with goals the 18 whose scores are known here. With --regenerate, those of them that have a recipe."""
    goals: bool = False
    """Run the goal-conditioned table. It is implied by a built-in agent that needs goals."""
    out: Path = Path("runs/ogbench")
    """Folder for the runs. The table shows all that it holds."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class _StandIn(_Shared):
    """Agents on full-size stand-in data, which are collected from policies. These are not D4RL's data."""

    agents: tuple[str, ...] = stand_in.AGENTS
    """Built-in agents, or the .py file of your own."""
    datasets: tuple[Literal["halfcheetah", "hopper", "antmaze-umaze"], ...] = ("halfcheetah", "hopper")
    """The stand-in datasets to collect and train on."""
    out: Path = Path("runs/regrown")
    """Folder for the logs and the runs. The table shows all that it holds."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Published:
    """Whole published runs on regenerated data, beside the published scores. Prints the project's own results."""

    train: bool = False
    """Run the cells here, and print your own results in place of the project's. The same command resumes them."""
    cells: tuple[str, ...] = ()
    """Agents, datasets, or pairs such as bc:door-expert-v1. Unset: all sixteen."""
    results: Path | None = None
    """The .csv file that gains a row for each finished run. Unset: OUT/reproduced.csv, or without --train the
    project's."""
    format: Format = "text"
    """How to write the table."""
    json: bool = False
    """Print one JSON object in place of the table."""


def published(args: list[str]) -> int:
    arguments = console.with_groups(_Published, running=reproduction.Running)
    flags: Any = console.parse(arguments, "reproduce published", args, _Published.__doc__)
    cells = reproduction.find(flags.cells)
    results = flags.results or (flags.running.out / "reproduced.csv" if flags.train else reproduction_file.OURS)
    if flags.train:
        reproduction.run(cells, results, flags.running)
    elif flags.running != reproduction.Running():
        raise InputError("The flags of a run need --train. To print results of your own, name them with --results")
    elif not results.is_file():
        raise InputError(f"{results}: no such file")

    rows = reproduction_file.read(results)
    if unknown := {row.cell for row in rows} - {cell.name for cell in reproduction.CELLS}:
        _log.warning(f"{results}: the rows of {', '.join(sorted(unknown))} are left out, since there is no such cell.")
    rows = [row for row in rows if row.cell in {cell.name for cell in cells}]
    table = reproduction_table.of(cells, rows)
    figures = reproduction_table.figures(cells, rows)
    if flags.json:
        console.print_json({"cells": figures.records(), "runs": list(map(vars, rows)), "notes": table.notes})
    else:
        print((figures if flags.format == "csv" else table).render(flags.format))
    return int(flags.train and any(math.isnan(row.score) for row in rows))


def d4rl(args: list[str]) -> int:
    flags = _parse(_D4RL, "d4rl", args, data=paper_tables.Origin)
    datasets = [presets.dataset_name(name) for name in flags.datasets]
    if other := [name for name in datasets if name not in presets.ROWS]:
        raise InputError(f"{other[0]} is OGBench's. Use reproduce ogbench")
    if flags.family and (other := [x for x in datasets if presets.family_of(x) not in flags.family]):
        raise InputError(f"{other[0]} is not of --family {' '.join(flags.family)}")
    regenerates = flags.data.regenerate
    families = flags.family or ["maze2d" if regenerates else "locomotion"]
    whole = [name for family in families for name in presets.FAMILIES[family]]
    with_recipes = [name for name in whole if regenerates and name in recipes.RECIPES]
    datasets = datasets or with_recipes or whole
    usual = [agent for agent in _USUAL_AGENTS if all(paper_tables.has_preset(agent, name) for name in datasets)]
    return _paper_table(dataclasses.replace(flags, agents=flags.agents or usual or _USUAL_AGENTS), datasets)


def ogbench(args: list[str]) -> int:
    flags = _parse(_OGBench, "ogbench", args, data=paper_tables.Origin)
    named = (registry.find(agent) for agent in flags.agents if agent.lower() not in presets.VARIANTS)
    if flags.goals or any(map(registry.learns_goals, named)):
        datasets = [presets.dataset_name(name) for name in flags.datasets or presets.goal_datasets()]
        if other := [name for name in datasets if presets.benchmark_of(name) != "goals"]:
            raise InputError(f"Goal-conditioned agents take a log such as cube-single-play, not {other[0]}")
        return _paper_table(dataclasses.replace(flags, agents=flags.agents or tuple(registry.FOR_GOALS)), datasets)
    flags = dataclasses.replace(flags, agents=flags.agents or ("bc", "iql", "rebrac"))
    logs = [log for log in presets.OGBENCH_LOGS if not flags.data.regenerate or f"{log}-v0" in recipes.RECIPES]
    return _paper_table(flags, paper_tables.ogbench_datasets(flags.datasets or logs))


def regrown(args: list[str]) -> int:
    flags = _parse(_StandIn, "regrown", args, logs=stand_in.Sources)

    def plan(search: sweeps.Search, **options: Any) -> list[sweeps.Job]:
        return stand_in.plan(flags.agents, flags.datasets, flags.logs, flags.out, search, **options)

    def show() -> Shown:
        table = stand_in.table(flags.out)
        return [table], {"scores": table.records(), "notes": table.notes}

    return _sweep(flags, plan, show)


def _parse(arguments: type, name: str, args: list[str], **groups: Any) -> Any:
    recording = console.without(Recording, {"eval_episodes"})
    whole = console.with_groups(arguments, **groups, sweep=Sweeping, run=recording)
    return console.parse(whole, f"reproduce {name}", args, arguments.__doc__)


def _paper_table(flags: Any, datasets: list[str]) -> int:
    datasets = list(dict.fromkeys(datasets))

    def plan(search: sweeps.Search, **options: Any) -> list[sweeps.Job]:
        return paper_tables.plan(flags.agents, datasets, flags.data, flags.out, search, **options)

    def show() -> Shown:
        layout = Layout.read(flags.out, [paper_tables.name_in_table(x) for x in flags.agents], datasets)
        other_estimates = layout.beside_published()
        content = {"scores": layout.scores(), "means": layout.means(), "comparison": other_estimates}
        as_json = {name: table.records() for name, table in content.items()} | {"notes": other_estimates.notes}
        if flags.format == "csv":
            return [other_estimates], as_json
        return [layout.grid(for_paper=flags.format == "latex"), other_estimates.without_empty_columns()], as_json

    return _sweep(flags, plan, show)


def _sweep(flags: Any, plan: Callable[..., list[sweeps.Job]], show: Callable[[], Shown]) -> int:
    how: Sweeping = flags.sweep
    jobs = []
    if flags.train:
        logging.getLogger("jaxrl_offline").setLevel(logging.WARNING)  # notes on so many datasets would only distract
        part = how.part
        options = vars(flags.run) | {x: getattr(flags, x) for x in ("seeds", "steps", "eval_episodes", "bfloat16")}
        jobs = sweeps.shard(plan(how.search, **options), *part)
        logging.getLogger("jaxrl_offline").setLevel(logging.INFO)
    if how.dry_run or how.slurm:
        how.show_or_submit(jobs, flags.out, flags.json)
        return 0
    for job in jobs:
        job.run(progress=True)

    tables, as_json = show()
    results = [result for job in jobs for result in job.results()]
    if flags.json:
        console.print_json(as_json | {"runs": [dataclasses.asdict(result) for result in results]})
    else:
        print("\n\n".join(table.render(flags.format) for table in tables))
    return int(any(result.status == "diverged" for result in results))

"""D4RL's locomotion table: the sweep that fills it, and our scores beside the published ones."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_offline import envs, files, settings, sweeps
from jaxrl_offline.agents import registry
from jaxrl_offline.data import load_dataset
from jaxrl_offline.data.sources import short_name
from jaxrl_offline.errors import InputError
from jaxrl_offline.experiments import presets
from jaxrl_offline.reports.comparison import Summary
from jaxrl_offline.reports.markup import Table
from jaxrl_offline.reports.records import Record, grouped, read_records

_REPLAY_ROWS = {"halfcheetah": 202_000, "hopper": 402_000, "walker2d": 302_000}
# An episode that timed out has 1,000 steps, of which D4RL's own loader drops one and samples of it may drop another.
_WHOLE_EPISODE = 998


def plan(
    agents: Sequence[str],
    datasets: Sequence[str],
    data_dir: Path | None,
    out: Path,
    search: sweeps.Search,
    steps: int | None,
    **options: Any,
) -> list[sweeps.Job]:
    """Each agent with its preset on each dataset, which is downloaded unless it is in `data_dir`."""
    chosen = {(dataset, agent): presets.preset(agent, dataset) for dataset in datasets for agent in agents}
    sources = {dataset: _source(dataset, data_dir) for dataset in datasets}
    jobs = []
    for (dataset, agent), preset in chosen.items():
        length = preset.steps if steps is None else steps
        jobs += sweeps.plan(
            agent, sources[dataset], out, preset.config, search, env=preset.env, steps=length, **options
        )
    return jobs


def _source(dataset: str, folder: Path | None) -> str:
    if folder is None:
        return f"d4rl:{dataset}"
    found = {_identify(file.stem): file for file in sorted(folder.expanduser().glob("*.hdf5"))}
    for version in "v2", "v1", "v0":
        if file := found.get((dataset, version)):
            return str(file)
    raise InputError(f"{folder} has no {dataset}.hdf5. Name the ones that it has with --datasets")


def _identify(name: str) -> tuple[str, str]:
    """The table's dataset and the version, from a file's name. D4RL's v0 files name none."""
    match = re.fullmatch(r"(.*?)(?:-(v\d))?", name.lower().replace("_", "-"), re.DOTALL)
    assert match is not None
    return f"{match[1]}-v2", match[2] or "v0"


def tables(out: str | os.PathLike, agents: Sequence[str] = ()) -> tuple[Table, Table]:
    """Our scores as a grid, and each beside the published one: for `agents`, and for whatever else has run in `out`."""
    runs = read_records([out]) if any(files.path(out).glob("**/seed-*/config.json")) else []
    runs = [run for run in runs if _place(run)[0] in presets.DATASETS and run.agent in presets.PRESETS]
    cells = grouped(runs, lambda run: (_place(run)[0], run.method))
    methods = {run.method: run.agent for run in runs}
    methods |= {agent: agent for agent in agents if agent not in methods.values()}
    methods = dict(sorted(methods.items(), key=lambda method: list(presets.PRESETS).index(method[1])))

    grid = []
    rows = []
    for dataset in presets.DATASETS:
        own = next((_score_of_data(run) for run in runs if _place(run)[0] == dataset), None)
        grid.append([dataset, own, *(_grid_cell(cells.get((dataset, method), [])) for method in methods)])
        for method, agent in methods.items():
            versions = grouped(cells.get((dataset, method), []), lambda run: run.dataset).values()
            rows += [_beside_published(dataset, method, agent, group) for group in versions or [[]]]

    legend = ["Final normalised scores: mean ± sample deviation (seeds). data is the score of its own whole episodes."]
    if any(row[-1] for row in rows):
        legend.append("* Not comparable with published scores.")
    notes = ["A gap is within the spread if it is at most the root of the sum of the two variances over seeds."]
    for agent in dict.fromkeys(methods.values()):
        source = presets.preset(agent, dataset).source
        known = presets.published(agent, dataset)
        notes.append(f"{agent}: settings from {source}; " + (f"scores from {known.source}." if known else "no scores."))
    header = "dataset", "method", "ours", "std", "seeds", "failed", "published", "its std", "gap", "within spread"
    return Table(["dataset", "data", *methods], grid, legend), Table([*header, "not comparable"], rows, notes)


def _place(run: Record) -> tuple[str, str]:
    return _identify(short_name(run.description["data"]["source"]))


def _grid_cell(runs: list[Record]) -> str | None:
    versions = grouped(runs, lambda run: run.dataset).values()
    return " / ".join(f"{Summary.of(group)}{'*' * bool(_departures(group[0]))}" for group in versions) or None


def _beside_published(dataset: str, method: str, agent: str, runs: list[Record]) -> list[Any]:
    ours = Summary.of(runs)
    known = presets.published(agent, dataset)
    counts = (len(ours.values), ours.diverged + ours.unfinished) if runs else (None, None)
    gap = within = None
    if known and ours.mean is not None:
        gap = ours.mean - known.score
        within = "yes" if abs(gap) <= math.hypot(ours.std or 0, known.std) else "no"
    departures = "; ".join(_departures(runs[0])) if runs else None
    return [dataset, method, ours.mean, ours.std, *counts, *(known or [None] * 2)[:2], gap, within, departures or None]


def _departures(run: Record) -> list[str]:
    """Every reason for which a run cannot be set against the published score."""
    dataset, version = _place(run)
    preset = presets.preset(run.agent, dataset)
    known = presets.published(run.agent, dataset)
    body = dataset.partition("-")[0]
    steps = run.settings["steps"]
    rows = run.description["spec"]["transitions"]
    full = _REPLAY_ROWS[body] if "replay" in dataset else 2_000_000 if "expert" in dataset else 1_000_000
    wanted = vars(settings.resolve(registry.find(run.agent).Config(**preset.config), steps))
    changed = {name: run.settings[name] for name, value in wanted.items() if run.settings[name] != value}
    reasons = {
        f"{steps:,} of {preset.steps:,} steps": steps != preset.steps,
        f"{rows / full:.1%} of the data": version == "v2" and abs(rows / full - 1) > 0.02,
        f"{version} data, published on {known.version if known else 'v2'}": version
        != (known.version if known else "v2"),
        f"scored in {run.description['env']}": run.description["env"] != preset.env,
        " ".join(settings.assignments(changed)): bool(changed),
        "bfloat16": run.settings["bfloat16"],
    }
    return [reason for reason, holds in reasons.items() if holds]


def _score_of_data(run: Record) -> float | None:
    try:
        data = load_dataset(run.description["data"]["source"])
    except InputError:  # the table outlives its data
        return None
    whole = data.steps.terminal[data.episode_ends - 1] | (data.episode_lengths >= _WHOLE_EPISODE)
    env = presets.preset(run.agent, _place(run)[0]).env
    return envs.normalized_score(env, float(np.mean(data.episode_returns[whole]))) if whole.any() else None

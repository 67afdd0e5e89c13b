"""Full-size stand-in data, collected from policies where D4RL's own are unavailable, and the agents' scores on them."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock

from jaxrl_offline import envs, sweeps, training
from jaxrl_offline.agents import registry
from jaxrl_offline.data import Dataset
from jaxrl_offline.errors import InputError
from jaxrl_offline.experiments.benchmarks import paper_tables, presets
from jaxrl_offline.experiments.benchmarks.snapshots import Snapshot
from jaxrl_offline.io.sources import load_dataset, save_dataset
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.reports.comparison import Summary
from jaxrl_offline.reports.markup import Table
from jaxrl_offline.reports.records import grouped, read_records

_log = logging.getLogger(__name__)

ROWS = {"halfcheetah": 1_000_000, "hopper": 150_000, "antmaze-umaze": 1_000_000}
AGENTS = "bc", "cql", "bear", "awr", "awac", "ensemble", "brac", "abm", "iql", "td3bc", "rebrac", "mopo"
"""The agents whose settings were chosen for these logs."""
_CLONE_STEPS = 40_000
_ANTMAZE_NOISE = 0.75
_FILE = "regrown-{}.hdf5"


@dataclasses.dataclass(frozen=True)
class Sources:
    """What the stand-in data are collected from."""

    policies: Path | None = None
    """A folder of DOPE's snapshots: dope_hopper_1.npz to dope_hopper_5.npz, and dope_antmaze_umaze_10.npz."""
    sample: str = "d4rl:halfcheetah-medium-v2"
    """HalfCheetah data to clone. 1% of halfcheetah-medium is enough."""
    scale: float = 1.0
    """Multiplies the rows of each log, and the steps of the clone."""

    def log(self, name: str, out: Path) -> Path:
        """Returns the log's file, which is collected first unless it is in `out`."""
        if not 0 < self.scale <= 100:
            raise InputError(f"--scale must be above 0 and at most 100, not {self.scale}")
        path = out / "data" / _FILE.format(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = max(5, round(self.scale * ROWS[name]))
        with filelock.FileLock(path.with_suffix(".lock")):
            if not path.exists():
                _log.warning(f"Collecting {rows:,} rows for {path}.")
                save_dataset(self._grown(name, rows, path.parent), path)
        return path

    def _grown(self, name: str, rows: int, folder: Path) -> Dataset:
        env = f"d4rl:{name}"
        if name == "halfcheetah":
            steps = max(1, round(self.scale * _CLONE_STEPS))
            training.train("bc", self.sample, folder / "clone", stochastic=True, env=env, steps=steps)
            return envs.collect(env, policy=load_policy(folder / "clone"), sample=True, rows=rows)
        if self.policies is None:
            raise InputError(f"The {name} log is collected from DOPE's snapshots. Name their folder with --policies")
        if name == "hopper":
            snapshots = [Snapshot.read(self.policies, name, number) for number in range(1, 6)]
            return envs.collect(env, policy=snapshots, sample=True, rows=rows)
        return envs.collect(env, policy=Snapshot.read(self.policies, name, 10), noise=_ANTMAZE_NOISE, rows=rows)


def settings_for(agent: str, name: str) -> presets.Preset | None:
    """Returns the settings in presets/stand-in.toml. AntMaze is for agents with a published preset, and users' own."""
    own = presets.fitting(presets.entries("stand-in"), [name, f"{agent}/{name}"])
    short = presets.combined(own, f"d4rl:{name}")
    if name != "antmaze-umaze":
        return short
    if not paper_tables.has_preset(agent, "antmaze-umaze-v2"):
        return None
    published = paper_tables.preset_for(agent, "antmaze-umaze-v2")
    return dataclasses.replace(published, steps=short.steps, options=published.options | short.options)


def plan(
    agents: Sequence[str], names: Sequence[str], sources: Sources, out: Path, search: sweeps.Search, **options: Any
) -> list[sweeps.Job]:
    given = {name: value for name, value in options.items() if value is not None}
    stored_names = {agent: registry.name_of(registry.find(agent)) for agent in agents}
    logs = {name: sources.log(name, out) for name in names}
    jobs = []
    for agent in agents:
        for name, log in logs.items():
            if chosen := settings_for(stored_names[agent], name):
                jobs += sweeps.plan(agent, str(log), out, chosen.config, search, **chosen.keywords | given)
    return jobs


def table(out: Path) -> Table:
    logs = {name: path for name in ROWS if (path := out / "data" / _FILE.format(name)).exists()}
    own = [envs.normalized_score(f"d4rl:{x}", load_dataset(logs[x]).episode_returns.mean()) for x in logs]
    rows: list[list[Any]] = [["the log", *(f"{score:.1f}" for score in own)]]
    runs = read_records(run.path for run in paper_tables.stored_runs(out) if out / "data" not in run.path.parents)
    order = [*registry.FOR_EPISODES, *(run.agent for run in runs)]
    runs.sort(key=lambda run: order.index(run.agent))
    for method, its_runs in grouped(runs, lambda run: run.method).items():
        by_log = grouped(its_runs, lambda run: run.dataset)
        cells = [by_log.get(path.stem) for path in logs.values()]
        rows.append([method, *(x and f"{Summary.of(x).text(1)} at {x[0].record.spec.steps:,}" for x in cells)])
    notes = [
        "These logs are stand-in data and are NOT D4RL's, so no published score applies to them.",
        "Final normalised scores: mean ± sample standard deviation (seeds) at the steps shown.",
    ]
    return Table(["method", *logs], rows, notes, rules={1})

"""jaxrl-offline sweep AGENT"""

import dataclasses
import re
from pathlib import Path
from typing import Annotated

import tyro

from jaxrl_offline import sweeps
from jaxrl_offline.cli import agents, console
from jaxrl_offline.errors import InputError
from jaxrl_offline.reports.text import text_table

_Repeated = tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]]


@dataclasses.dataclass(frozen=True)
class Sweeping:
    """What to vary, and where to run it."""

    grid: Annotated[_Repeated, tyro.conf.arg(metavar="NAME=V1,V2")] = ()
    """Values of one of the agent's settings, such as cql-weight=1,5,10 or hidden=64x64,256x256."""
    random: Annotated[_Repeated, tyro.conf.arg(metavar="NAME=LOW:HIGH")] = ()
    """A range to draw from, or one on a log scale: critic-lr=log:1e-5:1e-3."""
    trials: int = 10
    """The number of random draws. Raising it keeps the earlier ones."""
    search_seed: int = 0
    """Seed of the random draws."""
    dry_run: bool = False
    """Check everything and show the jobs, but run nothing."""
    shard: Annotated[str | None, tyro.conf.arg(metavar="I/N")] = None
    """Take one of N equal parts of the runs. Count from 0 or from 1: N/N is 0/N."""
    slurm: bool = False
    """Submit the jobs as a Slurm array, and return."""
    cluster: sweeps.Slurm = dataclasses.field(default_factory=sweeps.Slurm)

    @property
    def search(self) -> sweeps.Search:
        return sweeps.Search.parse(sum(self.grid, ()), sum(self.random, ()), self.trials, self.search_seed)

    @property
    def part(self) -> tuple[int, int]:
        match = re.fullmatch(r"\s*(\d+)\s*/\s*0*([1-9]\d*)\s*", self.shard or "0/1")
        if not match or int(match[1]) > int(match[2]):
            raise InputError(f"--shard takes I/N with I from 0 to N, not {self.shard!r}")
        return int(match[1]) % int(match[2]), int(match[2])

    def show_or_submit(self, jobs: list[sweeps.Job], out: Path, as_json: bool) -> None:
        tasks = [] if self.dry_run else self.cluster.submit(jobs, out / "slurm")
        rows = [{"job": job.name, "runs": len(job.trials), "to run": len(job.remaining())} for job in jobs]
        if as_json:
            runs = [dataclasses.asdict(result) for job in jobs for result in job.results()]
            console.print_json({"jobs": rows, "slurm_tasks": tasks, "runs": runs})
            return
        print(text_table(["job", "runs", "to run"], [list(row.values()) for row in rows]))
        if tasks:
            print(f"\nSubmitted {len(tasks)} tasks as Slurm job {tasks[0].partition('_')[0]}. Logs: {out / 'slurm'}")


@dataclasses.dataclass(frozen=True)
class _Arguments(agents.Shared):
    data: tuple[str, ...]
    """One or more datasets: files or folders, d4rl:NAME, ogbench:NAME, tfds:NAME or minari:ID."""
    out: Path
    """Folder for the runs, as DATASET/AGENT/SETTINGS/seed-N."""


def main(args: list[str]) -> int:
    agent, flags = agents.parse("sweep", args, _Arguments, sweep=Sweeping)
    how: Sweeping = flags.sweep
    part = how.part
    options = vars(flags.run) | {"reading": vars(flags.reading)}
    jobs = sweeps.shard(sweeps.plan(agent, flags.data, flags.out, flags.agent, how.search, **options), *part)
    if how.dry_run or how.slurm:
        how.show_or_submit(jobs, flags.out, flags.json)
        return 0
    for job in jobs:
        job.run(progress=True)
    return agents.report([result for job in jobs for result in job.results()], flags.json)

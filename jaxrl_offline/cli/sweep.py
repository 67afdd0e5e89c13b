"""jaxrl-offline sweep AGENT..."""

import collections
import dataclasses
import re
from pathlib import Path
from typing import Annotated, Any

import tyro

from jaxrl_offline import settings, sweeps
from jaxrl_offline.cli import agents, console
from jaxrl_offline.errors import InputError
from jaxrl_offline.reports.markup import Table

_MOST_LISTED = 6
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
    """Check everything and show the jobs, but train nothing."""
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

    def show_or_submit(self, jobs: list[sweeps.Job], out: Path, as_json: bool, timed: bool = False) -> None:
        tasks = [] if self.dry_run else self.cluster.submit(jobs, out / "slurm")
        rows: list[dict[str, Any]] = [
            {"job": job.name, "runs": len(job.trials), "to run": len(job.remaining()), "steps": job.options.total_steps}
            for job in jobs
        ]
        seconds = [job.seconds() if timed else None for job in jobs]
        if as_json:
            runs = [dataclasses.asdict(result) for job in jobs for result in job.results()]
            rows = [
                x | {"seconds": own, "settings": job.changed()} for x, own, job in zip(rows, seconds, jobs, strict=True)
            ]
            console.print_json({"jobs": rows, "slurm_tasks": tasks, "runs": runs})
            return
        lines = [
            [*row.values(), _duration(own), " ".join(_assignments(job))]
            for row, own, job in zip(rows, seconds, jobs, strict=True)
        ]
        table = Table(["job", "runs", "to run", "steps", "time", "settings that are not the defaults"], lines)
        print(table.without_columns(() if timed else [4]).render())
        if timed:
            total = _duration(sum(filter(None, seconds)))
            print(
                f"\nAbout {total} of gradient steps on this device, besides compiling, simulators and fitting models."
            )
        if tasks:
            print(f"\nSubmitted {len(tasks)} tasks as Slurm job {tasks[0].partition('_')[0]}. Logs: {out / 'slurm'}")


def _assignments(job: sweeps.Job) -> list[str]:
    def listed(values: list[Any]) -> str:
        return ",".join(map(settings.spell, values if len(values) <= _MOST_LISTED else [*values[:3], "..."]))

    changed = job.changed()
    changed |= {"seeds": list(changed["seeds"][0])} if "seeds" in changed else {}
    return settings.assignments({name: listed(values) for name, values in changed.items()})


def _duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return (
        f"{seconds / 3600:.1f} h"
        if seconds > 5400
        else f"{seconds / 60:.0f} min"
        if seconds > 90
        else f"{seconds:.0f} s"
    )


@dataclasses.dataclass(frozen=True)
class _Arguments(agents.Shared):
    data: tuple[str, ...]
    """One or more datasets: files or folders, d4rl:NAME, ogbench:NAME, tfds:NAME or minari:ID. With --mix they
    are the logs of one dataset."""
    out: Path
    """Folder for the runs, as DATASET/AGENT/SETTINGS/seed-N."""


def main(args: list[str]) -> int:
    parsed = agents.parse("sweep", args, _Arguments, sweep=Sweeping)
    flags = parsed[0][1]
    how: Sweeping = flags.sweep
    part = how.part
    if len({(x.out, x.json, x.sweep.dry_run, x.sweep.shard, x.sweep.slurm, x.sweep.cluster) for _, x in parsed}) > 1:
        raise InputError(f"{flags.config}: out, json, dry-run, shard and the settings of Slurm are for the whole sweep")
    jobs = []
    for agent, own in parsed:
        options = vars(own.run) | {"reading": vars(own.reading)}
        jobs += sweeps.plan(agent, own.data, own.out, own.agent, own.sweep.search, **options)
    folders = collections.Counter(trial.path for job in jobs for trial in job.trials)
    if shared := [folder for folder, count in folders.items() if count > 1]:
        raise InputError(f"Two agents or datasets have one name, and would share {shared[0]}. Rename one")
    jobs = sweeps.shard(jobs, *part)
    if how.dry_run or how.slurm:
        how.show_or_submit(jobs, flags.out, flags.json, timed=not how.slurm)
        return 0
    for job in jobs:
        job.run(progress=True)
    return agents.report([result for job in jobs for result in job.results()], flags.json)

"""jaxrl-offline reproduce d4rl"""

import dataclasses
import logging
from pathlib import Path
from typing import Any

from jaxrl_offline import sweeps
from jaxrl_offline.cli import console
from jaxrl_offline.cli.sweep import Sweeping
from jaxrl_offline.experiments import locomotion, presets
from jaxrl_offline.reports.markup import Format
from jaxrl_offline.training.options import Recording


@dataclasses.dataclass(frozen=True)
class _Arguments:
    """D4RL's locomotion table, with each agent's published settings, beside the published scores."""

    agents: tuple[str, ...] = ("bc", "td3bc", "iql", "awac", "cql")
    """Any but abm. ensemble is EDAC."""
    datasets: tuple[str, ...] = presets.DATASETS
    """A part of the table."""
    data_dir: Path | None = None
    """A folder of D4RL's .hdf5 files. Unset: they are downloaded."""
    out: Path = Path("runs/d4rl")
    """Folder for the runs. The table shows all that it holds."""
    steps: int | None = None
    """Gradient steps. Unset: as published."""
    seeds: tuple[int, ...] = (0, 1, 2)
    """One run for each."""
    bfloat16: bool = False
    """Train with the products between hidden layers in bfloat16."""
    train: bool = True
    """Without it, only print the table."""
    format: Format = "text"
    """How to write the tables. csv has only the second."""
    json: bool = False
    """Print one JSON object in place of the tables."""


def main(args: list[str]) -> int:
    arguments = console.with_groups(_Arguments, sweep=Sweeping, run=Recording)
    flags: Any = console.parse(arguments, "reproduce d4rl", args, _Arguments.__doc__)
    agents = [x.lower() for x in flags.agents]
    datasets = [presets.dataset_name(x) for x in flags.datasets]
    how: Sweeping = flags.sweep
    jobs = []
    if flags.train:
        logging.getLogger("jaxrl_offline").setLevel(logging.WARNING)  # nine datasets' notes would only distract
        part = how.part
        options = vars(flags.run) | {x: getattr(flags, x) for x in ("seeds", "steps", "bfloat16")}
        jobs = sweeps.shard(locomotion.plan(agents, datasets, flags.data_dir, flags.out, how.search, **options), *part)
        logging.getLogger("jaxrl_offline").setLevel(logging.INFO)
    if how.dry_run or how.slurm:
        how.show_or_submit(jobs, flags.out, flags.json)
        return 0
    for job in jobs:
        job.run(progress=True)

    grid, beside = locomotion.tables(flags.out, agents)
    results = [result for job in jobs for result in job.results()]
    if flags.json:
        runs = [dataclasses.asdict(result) for result in results]
        console.print_json(
            {"scores": grid.records(), "comparison": beside.records(), "notes": beside.notes, "runs": runs}
        )
    else:
        print(
            "\n\n".join(table.render(flags.format) for table in ([beside] if flags.format == "csv" else [grid, beside]))
        )
    return int(any(result.status == "diverged" for result in results))

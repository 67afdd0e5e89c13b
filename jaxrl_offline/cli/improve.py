"""jaxrl-offline improve DATA"""

import dataclasses
from pathlib import Path

import tyro

from jaxrl_offline import sweeps
from jaxrl_offline.cli import console
from jaxrl_offline.improvement import pipeline, report
from jaxrl_offline.io.reading import Reading


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Arguments:
    """Look for a policy that is better than the one that made the log, and say whether to use it."""

    data: tyro.conf.Positional[str]
    """The log: a file or folder, d4rl:NAME, ogbench:NAME, tfds:NAME or minari:ID."""
    out: Path
    """Folder for the runs and the page. The same command resumes in it."""
    json: bool = False
    """Print one JSON object in place of the text."""
    slurm: bool = False
    """Submit the training as a Slurm array, and return. Repeat the command without it to get the verdict."""
    goal: pipeline.Settings
    reading: Reading
    cluster: sweeps.Slurm


def main(args: list[str]) -> None:
    flags = console.parse(_Arguments, "improve", args)
    planned = pipeline.Pipeline(flags.data, flags.out, flags.goal, flags.reading)
    if flags.slurm and (tasks := planned.submit(flags.cluster)):
        if flags.json:
            console.print_json({"slurm_tasks": tasks})
        else:
            print(f"Submitted {len(tasks)} tasks. When they are done, repeat the command without --slurm.")
        return
    found = planned.run(progress=True)
    if flags.json:
        console.print_json(report.as_json(found))
    else:
        print(report.as_text(found))

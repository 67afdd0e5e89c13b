"""jaxrl-offline reproduce NAME"""

import dataclasses
import logging
from pathlib import Path
from typing import Any

from jaxrl_offline import cli, experiments, settings
from jaxrl_offline.cli import console
from jaxrl_offline.experiments import EXPERIMENTS
from jaxrl_offline.reports.markup import Table


@dataclasses.dataclass(frozen=True)
class _Arguments:
    out: Path = Path("runs/reproduce")
    """Folder for the plot, NAME.png."""
    json: bool = False
    """Print one JSON object in place of the tables."""


def main(args: list[str]) -> int:
    if not args or args[0].startswith("-"):
        listing = Table(["NAME", "time on 2 cores", "shows"], [(name, *x) for name, x in EXPERIMENTS.items()])
        if "--json" in args:
            console.print_json({"experiments": {name: x._asdict() for name, x in EXPERIMENTS.items()}})
        else:
            print(f"Usage: jaxrl-offline reproduce NAME [--help]\n\n{listing.render()}")
        return 0
    if args[0] in experiments.SWEEPS:
        from jaxrl_offline.cli import paper_tables

        return getattr(paper_tables, args[0])(args[1:])
    experiment = experiments.find(args[0])
    arguments = console.with_groups(_Arguments, experiment=experiment.Settings)
    flags: Any = console.parse(arguments, f"reproduce {args[0]}", args[1:], experiment.Settings.__doc__)
    settings.check(flags.experiment)
    logging.getLogger("jaxrl_offline").setLevel(logging.WARNING)  # notes on scratch runs would only distract
    flags.out.mkdir(parents=True, exist_ok=True)
    commands = [cli.main] if args[0] in experiments.OF_COMMANDS else []
    report = experiment.run(flags.experiment, *commands)
    plot = flags.out / f"{args[0]}.png"
    if flags.json:
        console.print_json({"tables": report.tables, "notes": report.notes, "plot": str(plot)})
    else:
        print(f"{report.text()}\nPlot: {plot}")
    report.plot(plot)
    return 0

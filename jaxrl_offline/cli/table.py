"""jaxrl-offline table DIR"""

import dataclasses
import logging
from pathlib import Path
from typing import Annotated, Literal

import tyro

from jaxrl_offline import settings
from jaxrl_offline._util import files
from jaxrl_offline.cli import console
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import fqe
from jaxrl_offline.io.reading import Reading
from jaxrl_offline.ope.policy.methods import Method
from jaxrl_offline.reports import estimates, page
from jaxrl_offline.reports.comparison import Comparison
from jaxrl_offline.reports.markup import Format
from jaxrl_offline.settings import static

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Arguments:
    """Compare stored runs."""

    folders: tyro.conf.Positional[tuple[Path, ...]]
    """Runs, or folders of runs."""
    layout: Literal["methods", "wide", "runs", "aggregates", "improvement"] = "methods"
    """A row for each method on each dataset, datasets against methods as in a paper, a row for each run, aggregates
    over the datasets, or each method's probability of improvement on the others."""
    label: Annotated[tyro.conf.UseAppendAction[tuple[tuple[str, str], ...]], tyro.conf.arg(metavar="NAME LABEL")] = ()
    """Show a method, agent, dataset, setting or metric under this label. Repeat it, in the order to show them in."""
    digits: int | None = static(None, at_least=0, at_most=9)
    """Decimals of every number. Unset: as suits the scores."""
    format: Format = "text"
    """latex needs the booktabs package."""
    best: bool = False
    """Show each run's best evaluation, labelled as such, in place of its last."""
    plots: Path | None = None
    """A folder for learning curves, sensitivity plots, aggregates and performance profiles."""
    plot_formats: tuple[Literal["png", "pdf", "svg"], ...] = ("png",)
    """The files to write for each of --plots."""
    metrics: tuple[str, ...] = ()
    """The metrics that get a grid of learning curves, such as actor/loss. Unset: the score and critic/q."""
    html: Path | None = None
    """A file for one report with the tables and the plots."""
    overwrite: bool = False
    """Replace an --html that exists."""
    json: bool = False
    """Print one JSON object in place of the table."""
    ope: bool = False
    """Add off-policy estimates, as from ope policy. They replace the score where there was no simulator."""
    data: str | None = None
    """The logs for --ope. Unset: the episodes that the runs held out, or else those that they were trained on."""
    horizon: int | Literal["unlimited"] | None = None
    """For --ope, count this many steps from each episode's start, as in ope policy."""
    assume_unseen: bool = False
    """For --ope, vouch that runs with no record of their training data never saw the logs."""
    agent: Path | None = None
    """For --ope, the file of the runs' agent, if it is not built in."""
    estimator: Method = "auto"
    """For --ope, as in ope policy."""
    ope_model: fqe.Config
    reading: Reading


def main(args: list[str]) -> None:
    flags = console.parse(_Arguments, "table", args)
    settings.check(flags)
    settings.check(flags.ope_model)
    if not flags.folders:
        raise InputError("Name a folder of runs")
    if flags.html and flags.html.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{flags.html}: a report's name ends in .html")
    if flags.html:
        files.check_output(flags.html, flags.overwrite)
    comparison = Comparison.read(flags.folders, flags.best)
    if flags.ope or flags.data:
        comparison = estimates.with_estimates(
            comparison,
            flags.data,
            flags.ope_model,
            flags.agent,
            flags.horizon,
            flags.assume_unseen,
            flags.estimator,
            **vars(flags.reading),
        )

    comparison = dataclasses.replace(comparison, digits=flags.digits).labelled(dict(flags.label), flags.metrics)
    table = {
        "methods": comparison.by_method,
        "wide": lambda: comparison.wide(for_paper=flags.format == "latex" and not flags.json),
        "runs": comparison.by_run,
        "aggregates": comparison.aggregates,
        "improvement": comparison.improvements,
    }[flags.layout]()
    if flags.json:
        console.print_json({"rows": table.records(), "notes": table.notes})
    else:
        print(table.render(flags.format))
    if flags.plots:
        for path, caption in page.save_plots(comparison, flags.plots, flags.plot_formats, flags.metrics).items():
            _log.info(f"Wrote {path}. {caption}")
    if flags.html:
        page.write_report(comparison, flags.html, ", ".join(map(str, flags.folders)), flags.metrics)
        _log.info(f"Wrote {flags.html}.")

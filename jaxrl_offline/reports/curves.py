"""Learning curves."""

import os
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl_offline.reports.figures import figure

if TYPE_CHECKING:
    from jaxrl_offline.runs.folder import RunFolder


def plot_learning_curves(
    groups: Mapping[str, str | os.PathLike],
    path: str | os.PathLike,
    metric: str = "eval/return_mean",
    baseline: float | None = None,
) -> None:
    """Plots a line for each named folder of runs: the mean over its seeds, in a band from the least to the greatest.

    `baseline` draws the data's own return as a dashed line. A dotted one marks where runs go online.
    """
    from jaxrl_offline.runs.folder import find_runs

    with figure(path) as axes:
        draw_curves(axes, {label: find_runs(folder) for label, folder in groups.items()}, metric, baseline)


def draw_curves(
    axes: Any, groups: Mapping[str, Sequence["RunFolder"]], metric: str, baseline: float | None = None
) -> None:
    lines = {}
    marks = {}
    for label, runs in groups.items():
        by_step = defaultdict(list)
        for row in (row for run in runs for row in run.metrics(metric)):
            by_step[row["step"]].append(row[metric])
        steps = sorted(by_step)
        mean, low, high = ([reduce(by_step[step]) for step in steps] for reduce in (np.mean, np.min, np.max))
        [lines[label]] = axes.plot(steps, mean, marker=".")
        axes.fill_between(steps, low, high, alpha=0.15, color=lines[label].get_color())
        for switch in {run.record.online_from for run in runs} - {None}:
            axes.axvline(switch, color=lines[label].get_color(), linestyle=":")
            marks["goes online"] = axes.plot([], color="gray", linestyle=":")[0]
    lines |= marks
    if baseline is not None:
        lines["data"] = axes.axhline(baseline, color="gray", linestyle="--")
    axes.set(xlabel="gradient steps", ylabel=metric)
    axes.locator_params(axis="x", nbins=5)
    legend(axes, lines)


def legend(axes: Any, lines: Mapping[str, Any]) -> None:
    """Puts the legend beside the plot. Matplotlib hides a label that starts with _, so each gets a space first."""
    labels = [" " + textwrap.fill(label, 44, break_on_hyphens=False, max_lines=3) for label in lines]
    axes.legend(lines.values(), labels, loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")

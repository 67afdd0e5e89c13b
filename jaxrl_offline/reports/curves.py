"""Learning curves."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl_offline.reports.figures import figure, legend

if TYPE_CHECKING:
    from jaxrl_offline.runs.folder import RunFolder

_MOST_MARKERS = 25
_FAR_OUT = 10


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
        colors = {label: f"C{place}" for place, label in enumerate(groups)}
        lines = draw_curves(axes, {label: find_runs(folder) for label, folder in groups.items()}, metric, colors)
        if baseline is not None:
            lines["data"] = axes.axhline(baseline, color="gray", linestyle="--")
        axes.set(xlabel="gradient steps", ylabel=metric)
        legend(axes, lines)


def draw_curves(
    axes: Any, groups: Mapping[str, Sequence["RunFolder"]], metric: str, colors: Mapping[str, str]
) -> dict[str, Any]:
    """Draws the groups that have the metric, and returns what the legend should show."""
    from matplotlib.ticker import EngFormatter

    lines = {}
    marks = {}
    for label, runs in groups.items():
        by_step = defaultdict(list)
        for row in (row for run in runs for row in run.metrics(metric)):
            by_step[row["step"]].append(row[metric])
        if not (steps := sorted(by_step)):
            continue
        mean, low, high = ([reduce(by_step[step]) for step in steps] for reduce in (np.mean, np.min, np.max))
        [lines[label]] = axes.plot(steps, mean, color=colors[label], marker="." * (len(steps) <= _MOST_MARKERS))
        axes.fill_between(steps, low, high, alpha=0.15, color=colors[label], linewidth=0)
        for run in runs:
            if run.result().status == "diverged" and (rows := run.metrics(metric)):
                axes.plot(rows[-1]["step"], rows[-1][metric], "x", color=colors[label])
                marks["a run's last, before it diverged"] = axes.plot([], "x", color="gray")[0]
        for switch in {run.record.online_from for run in runs} - {None}:
            axes.axvline(switch, color=colors[label], linestyle=":")
            marks["goes online"] = axes.plot([], color="gray", linestyle=":")[0]
    if metric == "critic/q":
        marks |= _draw_value_ranges(axes, {label: groups[label] for label in lines}, colors)
    axes.set_xlim(left=0)
    axes.locator_params(axis="x", nbins=4, integer=True)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return lines | marks


def _draw_value_ranges(
    axes: Any, groups: Mapping[str, Sequence["RunFolder"]], colors: Mapping[str, str]
) -> dict[str, Any]:
    from matplotlib.ticker import FixedLocator

    ranges = {label: runs[0].record.value_range for label, runs in groups.items() if runs[0].record.value_range}
    if not ranges:
        return {}
    reach = np.abs(list(ranges.values())).max()
    if 0 < _FAR_OUT * reach < np.abs(axes.get_ylim()).max():  # or one divergence would flatten all else
        first, last = np.ceil(np.log10([reach, np.abs(axes.get_ylim()).max()]))
        stride = np.ceil((last - first + 1) / 4)
        powers = 10 ** np.arange(first, last + 1, stride)
        axes.set_yscale("symlog", linthresh=10**first, linscale=stride)
        axes.yaxis.set_major_locator(FixedLocator([*-powers, 0, *powers]))
    is_shared = len(set(ranges.values())) == 1
    for label, ends in ranges.items():
        for end in ends:
            axes.axhline(end, color="gray" if is_shared else colors[label], linestyle="--", linewidth=0.8)
    return {"what the rewards allow": axes.plot([], color="gray", linestyle="--", linewidth=0.8)[0]}

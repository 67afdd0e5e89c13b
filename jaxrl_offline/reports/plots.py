"""A comparison's plots: grids of learning curves, sensitivity to each setting, and those of Agarwal et al. 2021."""

import functools
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl_offline import settings
from jaxrl_offline._util import files
from jaxrl_offline.errors import InputError, suggestion
from jaxrl_offline.reports import aggregate
from jaxrl_offline.reports.comparison import Comparison
from jaxrl_offline.reports.curves import draw_curves
from jaxrl_offline.reports.figures import legend, legend_below
from jaxrl_offline.reports.pooled import Pooled
from jaxrl_offline.reports.records import ScoredRun, grouped

# Matplotlib has ten colours, and more lines than that cannot be told apart.
_MOST_LINES = 10
_MOST_TICKS = 8
_MOST_PAIRS = 21
_MOST_THRESHOLDS = 200
_PAGE_WIDTH = 6.75
# Paul Tol's muted scheme, so that a dataset is not taken for the method of that colour.
_OF_DATASETS = "#332288", "#44AA99", "#DDCC77", "#882255", "#88CCEE", "#117733", "#CC6677", "#999933", "#AA4499"
_SCORE = "eval"
"""Stands for each dataset's normalised score, or its return where it has none."""
_AXES = {"eval/normalized_score": "normalised score", "eval/return_mean": "return", "critic/q": "mean Q"}


class Plot(NamedTuple):
    name: str
    """A name that is safe to use for a file."""
    caption: str
    draw: Callable[[Any], None]
    size: tuple[float, float] = (_PAGE_WIDTH, 3.0)
    columns: int = 1
    rows: int = 1


def plots_of(comparison: Comparison, metrics: Sequence[str] = ()) -> Iterator[Plot]:
    """`metrics` are those that get learning curves. The default is the score and Q."""
    shown = comparison.leading(_MOST_LINES)
    colors = {method: f"C{place}" for place, method in enumerate(shown.methods)}
    total = len(comparison.methods)
    cut = f" Only {_MOST_LINES} of the {total} methods are shown." * (total > _MOST_LINES)
    for plot in _grids(shown, metrics, colors):
        yield plot._replace(caption=plot.caption + cut)

    in_order = (run for methods in comparison.cells().values() for runs in methods.values() for run in runs)
    scored = [run for run in in_order if run.value is not None]
    for (agent, measure), runs in grouped(scored, lambda run: (run.agent, comparison.measure([run]))).items():
        for setting in runs[0].varied:
            flag = settings.flag(setting)[2:]
            titles = {"title": comparison.label(agent), "xlabel": comparison.label(flag), "ylabel": measure}
            caption = "{title} against {xlabel}: each finished run, and the mean over seeds and other settings."
            caption = caption.format(**titles)
            draw = functools.partial(_sensitivity, runs=runs, setting=setting, titles=titles)
            yield Plot(_name("sensitivity", agent, flag, measure), caption, draw)

    if (pooled := shown.pooled()).scored:
        for plot in _of_pooled(pooled, shown.measure(scored), colors):
            yield plot._replace(caption=plot.caption + cut)


def _name(*parts: str) -> str:
    return files.name_for("-".join(parts).replace(" ", "-").replace("/", "-"))


def _grids(comparison: Comparison, metrics: Sequence[str], colors: dict[str, str]) -> Iterator[Plot]:
    logged = {run.folder.path: set().union(*run.folder.metrics()) - {"step"} for run in comparison.records}
    known = sorted(set().union(*logged.values()))
    if unknown := [metric for metric in metrics if metric not in known]:
        raise InputError(f"No run logged the metric {unknown[0]!r}. {suggestion(unknown[0], known)}")
    is_scaled = any(run.record.reward_transform != (1, 0) for run in comparison.records)
    labels = _AXES | ({"critic/q": "mean Q, of the scaled rewards"} if is_scaled else {}) | comparison.labels
    for metric in metrics or (_SCORE, "critic/q"):
        panels = {}
        for dataset, methods in comparison.cells().items():
            runs = [run for own in methods.values() for run in own]
            own_metric = runs[0].metric if metric == _SCORE else metric
            if any(own_metric in logged[run.folder.path] for run in runs):
                panels[dataset] = own_metric, {name: [run.folder for run in own] for name, own in methods.items()}
        if panels:
            columns = min(len(panels), 2 if len(panels) == 4 else 3)
            rows = math.ceil(len(panels) / columns)
            size = min(_PAGE_WIDTH, 1.5 + 2.7 * columns), 0.9 + 1.9 * rows + 0.1 * len(colors)
            title = "Scores" if metric == _SCORE else comparison.label(metric)
            caption = f"{title}: the mean over seeds, in a band from the least to the greatest."
            draw = functools.partial(_grid, panels=panels, colors=colors, labels=labels)
            yield Plot(_name("curves", metric), caption, draw, size, columns, rows)


def _grid(grid: Any, panels: dict[str, tuple], colors: dict[str, str], labels: dict[str, str]) -> None:
    every = np.ravel(grid)
    columns = every[0].get_gridspec().ncols
    is_one_metric = len({metric for metric, _ in panels.values()}) == 1
    lines: dict[str, Any] = {}
    for place, (axes, (dataset, (metric, groups))) in enumerate(zip(every, panels.items(), strict=False)):
        lines |= draw_curves(axes, groups, metric, colors)
        axes.set_title(textwrap.fill(dataset, 84 // columns))
        if place + columns >= len(panels):
            axes.set_xlabel("gradient steps")
        if place % columns == 0 or not is_one_metric:
            axes.set_ylabel(labels.get(metric, metric))
    for axes in every[len(panels) :]:
        axes.remove()
    legend_below(every[0].figure, {name: lines[name] for name in {**colors, **lines} if name in lines})


def _sensitivity(axes: Any, runs: list[ScoredRun], setting: str, titles: dict[str, str]) -> None:
    values = list(dict.fromkeys(run.settings.get(setting) for run in runs))
    numbers = sorted(x for x in values if isinstance(x, int | float) and not isinstance(x, bool))
    if len(numbers) == len(values):
        place: dict[Any, Any] = {x: x for x in numbers}
        axes.set_xscale("log" if 0 < 10 * numbers[0] <= numbers[-1] else "linear")
    else:
        place = {x: i for i, x in enumerate(sorted(values, key=lambda x: (len(settings.spell(x)), settings.spell(x))))}
    axes.set_prop_cycle(color=_OF_DATASETS)
    lines = {}
    for dataset, own in grouped(runs, lambda run: run.dataset).items():
        at = dict(sorted(grouped(own, lambda run: place[run.settings.get(setting)]).items()))
        [line] = axes.plot(list(at), [np.mean([run.value for run in group]) for group in at.values()])  # type: ignore[arg-type]
        points = [(x, run.value) for x, group in at.items() for run in group]
        axes.scatter(*zip(*points, strict=True), s=12, alpha=0.5, color=line.get_color())
        lines[dataset] = line
    if len(place) <= _MOST_TICKS or not numbers:
        axes.set_xticks(list(place.values()), [settings.spell(x) for x in place])
    axes.set(**titles)
    legend(axes, lines)


def _of_pooled(pooled: Pooled, measure: str, colors: dict[str, str]) -> Iterator[Plot]:
    how = "95% bootstrap intervals, stratified by dataset"
    draw = functools.partial(_aggregates, pooled=pooled, measure=measure, colors=colors)
    size = _PAGE_WIDTH, 0.9 + 0.3 * len(pooled.scored)
    yield Plot("aggregates", f"Aggregates of the finished runs, with {how}.", draw, size, len(pooled.statistics))

    if pairs := pooled.improvements()[:_MOST_PAIRS]:
        caption = f"How often a run of X beats one of Y on the same dataset, with {how}. A diverged run loses."
        size = _PAGE_WIDTH, 1.0 + 0.3 * len(pairs)
        yield Plot("improvement", caption, functools.partial(_improvement, pairs=pairs, colors=colors), size)

    caption = f"The share of runs above each value, with pointwise {how}. A diverged run is above none."
    yield Plot("profile", caption, functools.partial(_profile, pooled=pooled, measure=measure, colors=colors))


def _bar(axes: Any, place: int, value: float, low: float | None, high: float | None, color: str) -> None:
    if low is not None and high is not None:
        axes.barh(place, high - low, 0.6, low, color=color, alpha=0.6).patches[0].sticky_edges.x.clear()
    axes.vlines(value, place - 0.3, place + 0.3, color="black")


def _name_rows(axes: Any, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [textwrap.fill(name, 32, max_lines=2) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _aggregates(every: Any, pooled: Pooled, measure: str, colors: dict[str, str]) -> None:
    failures = [pooled.failures(method) for method in pooled.scored]
    names = [f"{x} ({count} failed)" if count else x for x, count in zip(pooled.scored, failures, strict=True)]
    for axes, statistic in zip(every, pooled.statistics, strict=True):
        for place, method in enumerate(pooled.scored):
            _bar(axes, place, *pooled.summary(method, statistic), colors[method])
        _name_rows(axes, names if axes is every[0] else [""] * len(names))
        axes.set_title(statistic)
        axes.locator_params(axis="x", nbins=3)
        axes.grid(axis="x", alpha=0.3)
    every[0].figure.supxlabel(measure, fontsize="medium")


def _improvement(axes: Any, pairs: list[tuple], colors: dict[str, str]) -> None:
    for place, (method, _, value, low, high) in enumerate(pairs):
        _bar(axes, place, value, low, high, colors[method])
    _name_rows(axes, [f"X: {pair[0]}" for pair in pairs])
    _name_rows(right := axes.twinx(), [f"Y: {pair[1]}" for pair in pairs])
    right.spines["bottom"].set_visible(False)
    axes.axvline(0.5, color="gray", linestyle="--", linewidth=0.8)
    axes.set(title="Probability of improvement", xlabel="P(X > Y)", xlim=(-0.02, 1.02))


def _profile(axes: Any, pooled: Pooled, measure: str, colors: dict[str, str]) -> None:
    known = np.unique(np.concatenate([runs for method in pooled.scored for runs in pooled.scores(method)]))
    known = np.linspace(known[0], known[-1], _MOST_THRESHOLDS) if len(known) > _MOST_THRESHOLDS else known
    margin = 0.03 * (np.ptp(known) or 1)
    thresholds = np.concatenate([[known[0] - margin], known, [known[-1] + margin]])
    profile = functools.partial(aggregate.performance_profile, thresholds=thresholds)
    lines = {}
    for method, scores in pooled.with_diverged.items():
        [lines[method]] = axes.step(thresholds, profile(scores), where="post", color=colors[method])
        if min(map(len, scores)) > 1:
            band = aggregate.stratified_interval(profile, scores)
            axes.fill_between(thresholds, *band, step="post", color=colors[method], alpha=0.15, linewidth=0)
    legend(axes, lines)
    axes.set(title="Performance profiles", xlabel=measure, ylabel="share of runs above", ylim=(0, 1.02))

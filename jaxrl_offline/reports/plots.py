"""A comparison's plots: learning curves, sensitivity to each setting, and performance profiles."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxrl_offline import settings
from jaxrl_offline._util import files
from jaxrl_offline.reports.aggregate import performance_profile
from jaxrl_offline.reports.comparison import Comparison
from jaxrl_offline.reports.curves import draw_curves, legend
from jaxrl_offline.reports.records import ScoredRun, grouped

# Matplotlib has ten colours, and more lines than that cannot be told apart.
_MOST_LINES = 10
_MOST_TICKS = 8


class Plot(NamedTuple):
    name: str
    """A name that is safe to use for a file."""
    caption: str
    draw: Callable[[Any], None]


def plots_of(comparison: Comparison) -> Iterator[Plot]:
    for dataset, methods in comparison.cells().items():
        runs = [run for method in methods.values() for run in method]
        metric = runs[0].metric
        if runs[0].record.env:
            shown = {method: [run.folder for run in methods[method]] for method in list(methods)[:_MOST_LINES]}
            caption = f"{dataset}: the mean over seeds, in a band from the least to the greatest{_cut(methods)}."
            yield Plot(_name("curves", dataset), caption, functools.partial(draw_curves, groups=shown, metric=metric))

    scored = [run for run in comparison.records if run.value is not None]
    for (agent, measure), runs in grouped(scored, lambda run: (run.agent, comparison.measure([run]))).items():
        for setting in runs[0].varied:
            flag = settings.flag(setting)[2:]
            caption = f"{agent} against {flag}: each finished run, and the mean over seeds and other settings."
            draw = functools.partial(_sensitivity, runs=runs, setting=setting, measure=measure)
            yield Plot(_name("sensitivity", agent, flag, measure), caption, draw)

    if scored and (pooled := comparison.pooled()):
        caption = f"The share of runs above each value, over all datasets{_cut(pooled)}. A failed run is above none."
        yield Plot("profile", caption, functools.partial(_profile, pooled=pooled, measure=comparison.measure(scored)))


def _name(*parts: str) -> str:
    return files.name_for("-".join(parts).replace(" ", "-"))


def _cut(methods: dict) -> str:
    return f", for the best {_MOST_LINES} of {len(methods)} methods" if len(methods) > _MOST_LINES else ""


def _sensitivity(axes: Any, runs: list[ScoredRun], setting: str, measure: str) -> None:
    values = list(dict.fromkeys(run.settings.get(setting) for run in runs))
    numbers = sorted(x for x in values if isinstance(x, int | float) and not isinstance(x, bool))
    if len(numbers) == len(values):
        place: dict[Any, Any] = {x: x for x in numbers}
        axes.set_xscale("log" if 0 < 10 * numbers[0] <= numbers[-1] else "linear")
    else:
        place = {x: i for i, x in enumerate(sorted(values, key=lambda x: (len(settings.spell(x)), settings.spell(x))))}
    lines = {}
    for dataset, own in grouped(runs, lambda run: run.dataset).items():
        at = dict(sorted(grouped(own, lambda run: place[run.settings.get(setting)]).items()))
        [line] = axes.plot(list(at), [np.mean([run.value for run in group]) for group in at.values()])  # type: ignore[arg-type]
        points = [(x, run.value) for x, group in at.items() for run in group]
        axes.scatter(*zip(*points, strict=True), s=12, alpha=0.5, color=line.get_color())
        lines[dataset] = line
    if len(place) <= _MOST_TICKS or not numbers:
        axes.set_xticks(list(place.values()), [settings.spell(x) for x in place])
    axes.set(xlabel=settings.flag(setting)[2:], ylabel=measure)
    legend(axes, lines)


def _profile(axes: Any, pooled: dict[str, list[list[ScoredRun]]], measure: str) -> None:
    scores = {
        method: [[np.nan if run.value is None else run.value for run in runs] for runs in strata]
        for method, strata in pooled.items()
    }
    known = np.unique([x for strata in scores.values() for runs in strata for x in runs if np.isfinite(x)] or [0.0])
    thresholds = np.append(known[0] - 0.03 * (np.ptp(known) or 1), known)
    profiles = {method: performance_profile(strata, thresholds) for method, strata in scores.items()}
    best = sorted(profiles, key=lambda method: -profiles[method][:-1] @ np.diff(thresholds))[:_MOST_LINES]
    legend(axes, {method: axes.step(thresholds, profiles[method], where="post")[0] for method in best})
    axes.set(xlabel=measure, ylabel="share of runs above", ylim=(0, 1.02))

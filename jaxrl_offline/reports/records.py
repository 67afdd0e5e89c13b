"""Stored runs as the rows of a comparison: which dataset, which method, and what score."""

import collections
import dataclasses
import math
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from jaxrl_offline import settings, tasks
from jaxrl_offline.runs.folder import Result, RunFolder, find_runs
from jaxrl_offline.runs.record import RunRecord

T = TypeVar("T")

REGENERATED_NOTE = "Regenerated data follow the published recipe: the same distribution, not the same file."


@dataclasses.dataclass(frozen=True)
class ScoredRun:
    folder: RunFolder
    result: Result
    settings: dict[str, Any]
    measure: str
    """What the value measures: a normalised score, a return, or an estimate where there was no simulator."""
    value: float | None
    """The run's result, or None unless it finished and was scored."""
    dataset: str = ""
    method: str = ""
    """The agent, and its `varied` settings."""
    varied: tuple[str, ...] = ()
    estimate: tuple[float, float, float] | None = None
    """The off-policy estimate, with its interval."""
    warnings: tuple[str, ...] = ()

    @property
    def record(self) -> RunRecord:
        return self.folder.record

    @property
    def agent(self) -> str:
        return self.record.agent

    @property
    def is_regenerated(self) -> bool:
        return bool(self.record.data.regenerated)

    @property
    def metric(self) -> str:
        return "eval/normalized_score" if self.measure == "score" else "eval/return_mean"


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def read_records(paths: Iterable[str | os.PathLike], best: bool = False) -> list[ScoredRun]:
    """Reads every run below `paths`, with its final score, or with the `best` of its evaluations."""
    folders = {run.path.resolve(): run for path in paths for run in find_runs(path)}
    return _with_methods(_with_datasets([_read(folder, best) for folder in folders.values()]))


def _read(folder: RunFolder, best: bool) -> ScoredRun:
    result = folder.result()
    env = folder.record.env
    normalised = env and (tasks.is_benchmark(env) or folder.record.reference_returns)
    measure, value = ("score", result.normalized_score) if normalised else ("return", result.return_mean)
    record = ScoredRun(folder, result, folder.record.flat_settings, measure, value, warnings=result.warnings)
    if best and value is not None:
        scores = filter(math.isfinite, (row[record.metric] for row in folder.metrics(record.metric)))
        return dataclasses.replace(record, value=max([value, *scores]))
    return record


def _with_datasets(records: list[ScoredRun]) -> list[ScoredRun]:
    """Names each run's dataset. Its content hash or simulator joins the name only to tell two datasets apart."""
    named = []
    by_content = grouped(records, lambda x: x.record.data.fingerprint)
    names = {content: runs[0].record.data.name for content, runs in by_content.items()}
    for content, runs in by_content.items():
        name = names[content] + (f"-{content[:8]}" if list(names.values()).count(names[content]) > 1 else "")
        several = len({run.record.env for run in runs}) > 1
        for run in runs:
            place = f" in {run.record.env or 'no simulator'}" if several else ""
            named.append(dataclasses.replace(run, dataset=name + place))
    return named


def _with_methods(records: list[ScoredRun]) -> list[ScoredRun]:
    """Names each run's method. Settings that differ only between datasets, as presets do, do not split a method."""
    named = []
    for agent, runs in grouped(records, lambda x: x.agent).items():
        varied = tuple(
            dict.fromkeys(
                name
                for first, *others in grouped(runs, lambda x: x.dataset).values()
                for other in others
                for name in first.settings | other.settings
                if first.settings.get(name) != other.settings.get(name)
            )
        )
        if len({run.settings.get("code") for run in runs}) > 1:
            varied = tuple(dict.fromkeys([*varied, "code"]))
        for run in runs:
            method = " ".join([agent, *settings.assignments({name: run.settings.get(name) for name in varied})])
            named.append(dataclasses.replace(run, method=method, varied=varied))

    # One seed twice means two experiments that the settings do not tell apart.
    apart = []
    for runs in grouped(named, lambda x: (x.dataset, x.method)).values():
        repeated = len({run.result.seed for run in runs}) < len(runs)
        apart += [
            dataclasses.replace(x, method=f"{x.method} ({x.folder.path.parent})") if repeated else x for x in runs
        ]
    return apart

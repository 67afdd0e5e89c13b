"""Tables of stored runs: by method, as a paper's grid, or run by run."""

import dataclasses
import math
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxrl_offline.reports.aggregate import interquartile_mean, stratified_interval
from jaxrl_offline.reports.markup import Table, highest
from jaxrl_offline.reports.records import REGENERATED_NOTE, ScoredRun, grouped, read_records

__all__ = ["Comparison"]

ALL = "all datasets"


class Summary(NamedTuple):
    """The summary of one method's runs on one dataset."""

    values: list[float]
    runs: int
    diverged: int
    unfinished: int

    @classmethod
    def of(cls, runs: list[ScoredRun]) -> "Summary":
        statuses = [run.result.status for run in runs]
        values = [run.value for run in runs if run.value is not None]
        return cls(values, len(runs), statuses.count("diverged"), statuses.count("unfinished"))

    @property
    def mean(self) -> float | None:
        return float(np.mean(self.values)) if self.values else None

    @property
    def std(self) -> float | None:
        return float(np.std(self.values, ddof=1)) if len(self.values) > 1 else None

    def __str__(self) -> str:
        return self.text(1 if abs(self.mean or 10) >= 10 or (self.std or 0) >= 1 else 2 + (abs(self.mean or 1) < 1))

    def text(self, digits: int) -> str:
        """Formats the summary as, for example, 52.0 ± 7.6 (2; 1 diverged)."""
        failed = [f"{count} {name}" for name in ("diverged", "unfinished") if (count := getattr(self, name))]
        score = " ± ".join(f"{x:.{digits}f}" for x in (self.mean, self.std) if x is not None)
        return f"{score} ({'; '.join([str(len(self.values)), *failed])})".lstrip()


@dataclasses.dataclass(frozen=True)
class Comparison:
    """A comparison of runs. Runs with the same agent, settings and dataset are the seeds of one method."""

    records: list[ScoredRun]
    best: bool = False
    notes: tuple[str, ...] = ()

    @classmethod
    def read(cls, paths: Iterable[str | os.PathLike], best: bool = False) -> "Comparison":
        return cls(read_records(paths, best), best)

    def cells(self) -> dict[str, dict[str, list[ScoredRun]]]:
        """The runs, grouped by dataset and then by method, with the best method first."""

        def rank(method: tuple[str, list[ScoredRun]]) -> float:
            mean = Summary.of(method[1]).mean
            return math.inf if mean is None else -mean

        by_dataset = grouped(self.records, lambda x: x.dataset)
        return {
            x: dict(sorted(grouped(by_dataset[x], lambda x: x.method).items(), key=rank)) for x in sorted(by_dataset)
        }

    def pooled(self) -> dict[str, list[list[ScoredRun]]]:
        """Each method's runs by dataset, for the methods that ran on all. Only normalised scores can be pooled."""
        cells = list(self.cells().values())
        if len(cells) > 1 and any(run.measure != "score" for run in self.records):
            return {}
        return {method: [x[method] for x in cells] for method in cells[0] if all(method in x for x in cells)}

    def by_method(self) -> Table:
        cells = self.cells()
        rows = [self._row(dataset, method, [runs]) for dataset in cells for method, runs in cells[dataset].items()]
        if len(cells) > 1:
            rows += [self._row(ALL, method, strata) for method, strata in self.pooled().items()]
        header = "dataset", "method", "measure", "mean", "std", "seeds", "diverged", "unfinished"
        note = (
            "Mean and sample standard deviation over the seeds that finished. IQM is their interquartile mean, "
            "with a 95% bootstrap interval that is stratified by dataset, and is too narrow below about ten runs."
        )
        table = Table([*header, "IQM", "low", "high", "estimate"], rows, [*self._notes(), note])
        estimated = any(run.estimate for run in self.records)
        return table if estimated else Table(table.header[:-1], [row[:-1] for row in rows], table.notes)

    def _row(self, dataset: str, method: str, strata: list[list[ScoredRun]]) -> list[Any]:
        runs = [run for stratum in strata for run in stratum]
        whole = Summary.of(runs)
        alone = len(strata) == 1
        estimates = [run.estimate[0] for run in runs if run.estimate and alone]
        spread = (whole.mean, whole.std) if alone else (None, None)
        counts = len(whole.values), whole.diverged, whole.unfinished
        estimate = float(np.mean(estimates)) if estimates else None
        return [dataset, method, self.measure(runs), *spread, *counts, *_iqm(strata), estimate]

    def wide(self) -> Table:
        cells = self.cells()
        methods = list(dict.fromkeys(run.method for run in self.records))
        rows = [
            [dataset, self.measure(next(iter(runs.values()))), *(_text(runs.get(method)) for method in methods)]
            for dataset, runs in cells.items()
        ]
        means = [[Summary.of(runs.get(method, [])).mean for method in methods] for runs in cells.values()]
        note = "Mean ± sample standard deviation (seeds that finished)."
        if len(cells) > 1 and (pooled := self.pooled()):
            rows.append([ALL, "IQM", *(_interval_text(*_iqm(pooled.get(method, [[]]))) for method in methods)])
            note += " IQM has a 95% bootstrap interval, stratified by dataset."
        return Table(["dataset", "measure", *methods], rows, [*self._notes(), note], highest(means, 2), {len(cells)})

    def by_run(self) -> Table:
        header = ["run", "dataset", "method", "seed", "status", "step", "measure", "value", "estimate", "low", "high"]
        rows = []
        for run in self.records:
            result = run.result
            row = [result.path, run.dataset, run.method, result.seed, result.status, result.step, self.measure([run])]
            rows.append([*row, run.value, *(run.estimate or [None] * 3), "; ".join(run.warnings) or None])
        return Table([*header, "warnings"], rows, self._notes()).without_empty_columns()

    def measure(self, runs: list[ScoredRun]) -> str:
        measure = runs[0].measure
        return measure if measure == "estimate" else f"{'best' if self.best else 'final'} {measure}"

    def _notes(self) -> list[str]:
        notes = [*self.notes, *[REGENERATED_NOTE] * any(run.is_regenerated for run in self.records)]
        if self.best:
            notes.append("These are each run's BEST CHECKPOINT, chosen by the same rollouts, so they are optimistic.")
        if unscored := sum(run.value is None and run.result.status == "finished" for run in self.records):
            notes.append(f"{unscored} finished runs have no score. Without a simulator, --ope estimates one.")
        if warned := sum(bool(run.warnings) for run in self.records):
            notes.append(f"{warned} of {len(self.records)} runs have warnings, which --layout runs shows.")
        return notes


def _iqm(strata: list[list[ScoredRun]]) -> tuple[float | None, float | None, float | None]:
    values = [Summary.of(runs).values for runs in strata]
    if not all(values):
        return None, None, None
    mean = float(interquartile_mean(np.concatenate(values)))
    return (mean, *stratified_interval(values)) if min(map(len, values)) > 1 else (mean, None, None)


def _text(runs: list[ScoredRun] | None) -> str | None:
    return str(Summary.of(runs)) if runs else None


def _interval_text(mean: float | None, low: float | None, high: float | None) -> str | None:
    return None if mean is None else f"{mean:.1f}" + ("" if low is None else f" [{low:.1f}, {high:.1f}]")

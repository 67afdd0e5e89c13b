"""Tables of stored runs: by method, as a paper's grid, or run by run."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl_offline import settings
from jaxrl_offline.errors import InputError, suggestion
from jaxrl_offline.reports import aggregate
from jaxrl_offline.reports.markup import Table, usual_digits
from jaxrl_offline.reports.pooled import Pooled, best_beyond_noise, by_seed, estimate
from jaxrl_offline.reports.records import REGENERATED_NOTE, ScoredRun, grouped, read_records
from jaxrl_offline.reports.text import cell

__all__ = ["Comparison"]

ALL = "all datasets"
BOLD_NOTE = "Bold: better than each other method, by Welch's test at the 5% level."
_BOOTSTRAP = "95% bootstrap intervals are stratified by dataset, and are too narrow below about ten runs."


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

    def text(self, digits: int, usual_seeds: int | None = None) -> str:
        """Formats the summary as, for example, 52.0 ± 7.6 (2; 1 diverged). The usual count of seeds is left out."""
        failed = [f"{count} {name}" for name in ("diverged", "unfinished") if (count := getattr(self, name))]
        score = " ± ".join(cell(x, digits) for x in (self.mean, self.std) if x is not None)
        if len(self.values) == usual_seeds and not failed:
            return score
        return f"{score} ({'; '.join([str(len(self.values)), *failed])})".lstrip()


@dataclasses.dataclass(frozen=True)
class Comparison:
    """A comparison of runs. Runs with the same agent, settings and dataset are the seeds of one method."""

    records: list[ScoredRun]
    best: bool = False
    notes: tuple[str, ...] = ()
    labels: dict[str, str] = dataclasses.field(default_factory=dict)
    digits: int | None = None
    """Decimals in its tables. Unset: as suits the scores."""

    @classmethod
    def read(cls, paths: Iterable[str | os.PathLike], best: bool = False) -> "Comparison":
        return cls(read_records(paths, best), best)

    def labelled(self, labels: Mapping[str, str], metrics: Sequence[str] = ()) -> "Comparison":
        """Renames methods, agents, datasets, swept settings and `metrics`, and puts them first in this order."""
        known = {name: None for run in self.records for name in (run.method, run.agent, run.dataset)}
        known |= {settings.flag(name)[2:]: None for run in self.records for name in run.varied}
        if unknown := [name for name in labels if name not in {*known, *metrics, "critic/q"}]:
            raise InputError(f"There is no method or dataset {unknown[0]!r} to label. {suggestion(unknown[0], known)}")

        def renamed(run: ScoredRun) -> ScoredRun:
            of_settings = re.sub(
                r"(?<= )[\w-]+(?==)", lambda x: labels.get(x[0], x[0]), run.method.removeprefix(run.agent)
            )
            method = labels.get(run.agent, run.agent) + of_settings
            dataset = labels.get(run.dataset, run.dataset)
            return dataclasses.replace(run, method=labels.get(run.method, method), dataset=dataset)

        def place(run: ScoredRun) -> int:
            return next((list(labels).index(x) for x in (run.method, run.agent) if x in labels), len(labels))

        for kind in "method", "dataset":
            for label, runs in grouped(self.records, lambda run, kind=kind: getattr(renamed(run), kind)).items():  # type: ignore[misc]
                if len(merged := dict.fromkeys(getattr(run, kind) for run in runs)) > 1:
                    raise InputError(f"The label {label!r} would merge {' and '.join(merged)}")
        return dataclasses.replace(
            self, records=list(map(renamed, sorted(self.records, key=place))), labels=dict(labels)
        )

    def label(self, name: str) -> str:
        return self.labels.get(name, name)

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(run.method for run in self.records))

    def leading(self, count: int) -> "Comparison":
        """Keeps this many methods: the labelled ones, and then those that rank best on average."""
        places = grouped(((x, i) for own in self.cells().values() for i, x in enumerate(own)), lambda pair: pair[0])
        kept = sorted(places, key=lambda x: (x not in self.labels.values(), np.mean([i for _, i in places[x]])))[:count]
        return dataclasses.replace(self, records=[run for run in self.records if run.method in kept])

    def cells(self) -> dict[str, dict[str, list[ScoredRun]]]:
        """The runs, grouped by dataset and then by method. Labelled ones come first, and then the best."""
        order = {label: place for place, label in enumerate(self.labels.values())}

        def rank(method: tuple[str, list[ScoredRun]]) -> tuple[float, float]:
            mean = Summary.of(method[1]).mean
            return order.get(method[0], math.inf), math.inf if mean is None else -mean

        by_dataset = grouped(self.records, lambda x: x.dataset)
        datasets = sorted(by_dataset, key=lambda x: (order.get(x, math.inf), x))
        return {x: dict(sorted(grouped(by_dataset[x], lambda x: x.method).items(), key=rank)) for x in datasets}

    def pooled(self) -> Pooled:
        """Pools the methods that ran on all datasets. That needs normalised scores, or returns in one simulator."""
        cells = list(self.cells().values())
        units = {run.measure == "score" or run.record.env for run in self.records}
        if len(cells) > 1 and (len(units) > 1 or None in units):
            return Pooled({})
        return Pooled(
            {method: [x[method] for x in cells] for method in self.methods if all(method in x for x in cells)}
        )

    def by_method(self) -> Table:
        cells = self.cells()
        rows = [self._row(dataset, method, [runs]) for dataset in cells for method, runs in cells[dataset].items()]
        if len(cells) > 1:
            rows += [self._row(ALL, method, strata) for method, strata in self.pooled().runs.items()]
        header = "dataset", "method", "measure", "mean", "std", "seeds", "diverged", "unfinished"
        note = (
            "Mean and sample standard deviation over the seeds that finished. IQM is their interquartile mean, "
            "with a 95% bootstrap interval that is stratified by dataset, and is too narrow below about ten runs."
        )
        table = Table([*header, "IQM", "low", "high", "estimate"], rows, [*self._notes(), note], digits=self.digits)
        estimated = any(run.estimate for run in self.records)
        return table if estimated else table.without_columns({len(table.header) - 1})

    def _row(self, dataset: str, method: str, strata: list[list[ScoredRun]]) -> list[Any]:
        runs = [run for stratum in strata for run in stratum]
        whole = Summary.of(runs)
        alone = len(strata) == 1
        estimates = [run.estimate[0] for run in runs if run.estimate and alone]
        spread = (whole.mean, whole.std) if alone else (None, None)
        counts = len(whole.values), whole.diverged, whole.unfinished
        estimate = float(np.mean(estimates)) if estimates else None
        return [dataset, method, self.measure(runs), *spread, *counts, *_iqm(strata), estimate]

    def wide(self, for_paper: bool = False) -> Table:
        """Sets datasets against methods. For a paper, what all cells share moves to the notes."""
        cells = self.cells()
        methods = self.methods
        summaries = [Summary.of(runs) for own in cells.values() for runs in own.values()]
        digits = usual_digits(x.mean or 0 for x in summaries) if self.digits is None else self.digits
        seeds = max(len(x.values) for x in summaries) if for_paper else None
        rows: list[list[Any]] = []
        contests = []
        for dataset, own in cells.items():
            texts = (Summary.of(own[x]).text(digits, seeds) if x in own else None for x in methods)
            rows.append([dataset, self.measure(next(iter(own.values()))), *texts])
            contests.append([[own[x]] if x in own else [] for x in methods])
        measures = {row[1] for row in rows}
        notes = [f"Mean ± sample standard deviation {f'over {seeds} seeds' if seeds else '(seeds that finished)'}."]

        if len(cells) > 1 and (pooled := self.pooled()).scored:
            of_methods = [_pooled_cells(pooled, x, digits) if x in pooled.scored else [None] * 3 for x in methods]
            rows += [[ALL, *row] for row in zip(["mean", "IQM", "95% interval"], *of_methods, strict=True)]
            contests.append([pooled.runs.get(x, []) for x in methods])
            notes.append("IQM is the interquartile mean, and its bootstrap interval is stratified by dataset.")
            notes += ["A * marks a figure without the runs that failed."] * any(map(pooled.failures, pooled.scored))

        bold = {(row, 2 + best) for row, own in enumerate(contests) if (best := best_beyond_noise(own)) is not None}
        table = Table(["dataset", "measure", *methods], rows, [*self._notes(), *notes], bold, {len(cells)})
        if not for_paper:
            return table
        table = dataclasses.replace(table, notes=[*table.notes, BOLD_NOTE])
        if len(measures) > 1:
            return table
        rows = [[row[1], *row[1:]] if place >= len(cells) else row for place, row in enumerate(rows)]
        notes = [f"{measures.pop().capitalize()}s. " + " ".join(table.notes)]
        return dataclasses.replace(table, rows=rows, notes=notes).without_columns({1})

    def aggregates(self) -> Table:
        pooled = self._poolable()
        rows = [
            [method, statistic, *pooled.summary(method, statistic), pooled.failures(method)]
            for statistic in pooled.statistics
            for method in pooled.scored
        ]
        notes = [*self._notes(), f"Of the {self.measure(self.records)}s of finished runs. {_BOOTSTRAP}"]
        return Table(["method", "statistic", "value", "low", "high", "failed"], rows, notes, digits=self.digits)

    def improvements(self) -> Table:
        notes = ["How often a run beats one of the other method on the same dataset. A diverged run loses.", _BOOTSTRAP]
        header = ["method", "against", "probability", "low", "high"]
        digits = 2 if self.digits is None else self.digits
        return Table(header, self._poolable().improvements(), [*self._notes(), *notes], digits=digits)

    def _poolable(self) -> Pooled:
        if not (pooled := self.pooled()).scored:
            raise InputError(
                "This needs a method with a finished run on every dataset, and normalised scores or one simulator"
            )
        return pooled

    def by_run(self) -> Table:
        header = ["run", "dataset", "method", "seed", "status", "step", "measure", "value", "estimate", "low", "high"]
        rows = []
        for run in self.records:
            result = run.result
            row = [result.path, run.dataset, run.method, result.seed, result.status, result.step, self.measure([run])]
            rows.append([*row, run.value, *(run.estimate or [None] * 3), "; ".join(run.warnings) or None])
        return Table([*header, "warnings"], rows, self._notes(), digits=self.digits).without_empty_columns()

    def measure(self, runs: list[ScoredRun]) -> str:
        measure = runs[0].measure
        return measure if measure == "estimate" else f"{'best' if self.best else 'final'} {measure}"

    def _notes(self) -> list[str]:
        notes = [*self.notes, *[REGENERATED_NOTE] * any(run.is_regenerated for run in self.records)]
        for method, runs in grouped(self.records, lambda x: x.method).items():
            if names := [name for name in runs[0].settings if _differs_by_dataset(name, runs)]:
                flags = ", ".join(settings.flag(name)[2:] for name in names)
                notes.append(f"{method} has other settings on each dataset: {flags}.")
        if self.best:
            notes.append("These are each run's BEST CHECKPOINT, chosen by the same rollouts, so they are optimistic.")
        if unscored := sum(run.value is None and run.result.status == "finished" for run in self.records):
            notes.append(f"{unscored} finished runs have no score. Without a simulator, --ope estimates one.")
        if warned := sum(bool(run.warnings) for run in self.records):
            notes.append(f"{warned} of {len(self.records)} runs have warnings, which --layout runs shows.")
        return notes


def _differs_by_dataset(name: str, runs: list[ScoredRun]) -> bool:
    follows_data = name.startswith("action_") or name in ("last_rows", "eval_episodes")
    return not follows_data and any(run.settings.get(name) != runs[0].settings[name] for run in runs)


def _iqm(strata: list[list[ScoredRun]]) -> tuple[float | None, float | None, float | None]:
    values = [Summary.of(runs).values for runs in strata]
    return estimate(aggregate.interquartile_mean, values) if all(values) else (None, None, None)


def _pooled_cells(pooled: Pooled, method: str, digits: int) -> list[str | None]:
    """Returns the mean with the spread of a mean of one run on each dataset, the IQM, and its interval."""
    scores = by_seed(pooled.runs[method])
    mean = cell(float(aggregate.mean(scores)), digits)
    if min(map(len, scores)) > 1:
        mean += f" ± {math.sqrt(sum(np.var(runs, ddof=1) for runs in scores)) / len(scores):.{digits}f}"
    iqm, low, high = pooled.summary(method, "IQM")
    interval = None if low is None else f"[{cell(low, digits)}, {cell(high, digits)}]"
    mark = "*" * bool(pooled.failures(method))
    return [mean + mark, cell(iqm, digits) + mark, interval]

"""The runs of a paper's table as a grid with means by family, and each score beside the published one."""

import dataclasses
import itertools
import logging
import math
import os
import string
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxrl_offline import envs, settings
from jaxrl_offline._util import files
from jaxrl_offline.errors import InputError
from jaxrl_offline.experiments.benchmarks import paper_tables, presets
from jaxrl_offline.experiments.benchmarks.paper_tables import departures, method_of, place_of
from jaxrl_offline.experiments.benchmarks.presets import family_of
from jaxrl_offline.io.sources import load_dataset
from jaxrl_offline.reports.comparison import BOLD_NOTE, Summary
from jaxrl_offline.reports.markup import Table
from jaxrl_offline.reports.pooled import best_beyond_noise
from jaxrl_offline.reports.records import REGENERATED_NOTE, ScoredRun, grouped, read_records

_log = logging.getLogger(__name__)
_ORDER: tuple[str, ...] = ("bc", "td3bc", "iql", "awr", "awac", "cql", "bear", "brac", "ensemble", "rebrac")
_ORDER += ("dt", "optidice", "mopo", "combo", "mobile", "ifql", "fql", "cal-ql", "rlpd")
_ORDER += ("gcbc", "gcivl", "gciql", "qrl", "crl", "hiql")
_TITLES = {"td3bc": "TD3+BC", "rebrac": "ReBRAC", "ensemble": "EDAC", "optidice": "OptiDICE", "cal-ql": "Cal-QL"}
# An episode that timed out has 1,000 steps, of which D4RL's own loader drops one and samples of it may drop another.
_WHOLE_EPISODE = 998
_MARKS = {"†": REGENERATED_NOTE, "*": "Not comparable with published scores."}


@dataclasses.dataclass(frozen=True)
class Layout:
    datasets: list[str]
    agents: dict[str, str]
    """The agent of each method, in the order of the columns."""
    cells: dict[tuple[str, str], list[ScoredRun]]
    data_scores: dict[str, float | None]

    @classmethod
    def read(cls, out: str | os.PathLike, agents: Sequence[str], datasets: Sequence[str]) -> "Layout":
        """Reads the runs of `agents` on the families of `datasets`, and any others of that benchmark in `out`."""
        benchmark = presets.benchmark_of(datasets[0])
        cells = grouped(_runs_in(out, benchmark), lambda run: (place_of(run.record)[0], run.method))
        methods = {method: method_of(runs[0].record) for (_, method), runs in cells.items()}
        methods |= {agent: agent for agent in agents if agent not in methods.values()}
        order = [*_ORDER, *methods.values()]
        shown = dict.fromkeys([*datasets, *(dataset for dataset, _ in cells)])
        families = list(dict.fromkeys(map(family_of, shown)))
        if benchmark != "d4rl":
            rows = sorted(shown, key=lambda dataset: (families.index(family_of(dataset)), dataset))
        else:
            rows = [dataset for dataset in presets.ROWS if family_of(dataset) in families]
        one_run = {dataset: runs[0] for (dataset, _), runs in cells.items()}
        data_scores = {dataset: _score_of_data(dataset, run) for dataset, run in one_run.items()}
        return cls(
            rows, dict(sorted(methods.items(), key=lambda x: (order.index(x[1]), x[0] != x[1]))), cells, data_scores
        )

    def _in_family(self, family: str) -> list[str]:
        return [dataset for dataset in self.datasets if family_of(dataset) == family]

    def _versions(self, dataset: str, method: str) -> list[list[ScoredRun]]:
        """Groups the runs by the version of their data, so that runs on different files are never averaged."""
        return list(grouped(self.cells.get((dataset, method), []), lambda run: run.dataset).values())

    def _mean(self, dataset: str, method: str) -> float | None:
        versions = self._versions(dataset, method)
        return Summary.of(versions[0]).mean if len(versions) == 1 else None

    def _best(self, datasets: list[str]) -> int | None:
        def strata(method: str) -> list[list[ScoredRun]]:
            versions = [self._versions(dataset, method) for dataset in datasets]
            return [own[0] for own in versions] if all(len(own) == 1 for own in versions) else []

        return best_beyond_noise(list(map(strata, self.agents)))

    def _text(self, dataset: str, method: str) -> str | None:
        texts = (Summary.of(runs).text(1) + _marks(runs[0]) for runs in self._versions(dataset, method))
        return " / ".join(texts) or None

    def _marks_of(self, datasets: list[str], method: str) -> str:
        found = "".join(_marks(runs[0]) for dataset in datasets for runs in self._versions(dataset, method))
        return "".join(mark for mark in _MARKS if mark in found)

    def scores(self) -> Table:
        rows = [[x, self.data_scores.get(x), *(self._text(x, method) for method in self.agents)] for x in self.datasets]
        return Table(["dataset", "data", *self.agents], rows)

    def means(self) -> Table:
        """Averages over whole families only, since a mean that lacked the hardest dataset would flatter its method."""
        rows = []
        for family, datasets in grouped(self.datasets, family_of).items():
            columns: list[Any] = [[self._mean(dataset, method) for dataset in datasets] for method in self.agents]
            is_whole = "singletask" not in datasets[0] or len(datasets) >= len(paper_tables.ogbench_datasets([family]))
            rows.append([family, *(float(np.mean(x)) if is_whole and None not in x else None for x in columns)])
        return Table(["family", *self.agents], rows)

    def grid(self, for_paper: bool = False) -> Table:
        """Makes the grid of scores. For a paper, methods have short names, and empty rows and columns are left out."""
        scores = {row[0]: row for row in self.scores().rows}
        rows: list[Sequence[Any]] = []
        best = []
        rules = set()
        for family, *means in self.means().rows:
            rules.add(len(rows))
            datasets = self._in_family(family)
            for dataset in datasets:
                if dataset in self.data_scores or not (for_paper and self.cells):
                    rows.append(scores[dataset])
                    best.append(self._best([dataset]))
            if len(datasets) > 1 and any(mean is not None for mean in means):
                marks = [self._marks_of(datasets, method) for method in self.agents]
                texts = (None if x is None else f"{x:.1f}{own}" for x, own in zip(means, marks, strict=True))
                rules.add(len(rows))
                rows.append([f"{family}, mean", None, *texts])
                best.append(self._best(datasets))

        titles, footnotes = _short_names(self.agents) if for_paper else (list(self.agents), [])
        has_data = any(row[1] is not None for row in rows)
        is_ogbench = presets.benchmark_of(self.datasets[0]) != "d4rl"
        measure = (
            "Success rates, over steps 800k, 900k and 1M or else final" if is_ogbench else "Final normalised scores"
        )
        legend = f"{measure}: mean ± sample standard deviation (seeds)."
        notes = [legend + " The data column is the score of the log's own whole episodes." * has_data]
        shown = "".join(cell for row in rows for cell in row[2:] if cell)
        notes += [f"{mark} {meaning}" for mark, meaning in _MARKS.items() if mark in shown]
        notes += [BOLD_NOTE] * for_paper
        bold = {(row, 2 + place) for row, place in enumerate(best) if place is not None}
        table = Table(["dataset", "data", *titles], rows, notes + footnotes, bold, rules - {0})
        if for_paper and self.cells:
            return table.without_empty_columns()
        return table if has_data else table.without_columns({1})

    def beside_published(self) -> Table:
        rows = []
        sources: dict[str, None] = {}
        for dataset, (method, agent) in itertools.product(self.datasets, self.agents.items()):
            if not paper_tables.has_preset(agent, dataset):
                continue
            preset = paper_tables.preset_for(agent, dataset)
            known = presets.published(agent, dataset)
            scores = f"scores from {known.source}" if known else "no scores"
            sources[f"{agent}: settings from {preset.source}; {scores}."] = None
            for runs in self._versions(dataset, method) or [[]]:
                reasons = "; ".join(departures(runs[0])) if runs else None
                remaining = "; ".join(preset.differences)
                origin = "regenerated" if runs and runs[0].is_regenerated else None
                compared = _against(known, runs, is_comparable=not reasons)
                rows.append([dataset, method, *compared, origin, reasons or None, remaining or None])
        for log, *means in self.means().rows:
            for (method, agent), mean in zip(self.agents.items(), means, strict=True):
                if known := presets.published_mean(agent, log):
                    sources[f"{agent}: means from {known.source}."] = None
                    figures = mean, None, None, None, known.score, known.std, None, None
                    marks = self._marks_of(self._in_family(log), method)
                    origin = "regenerated" if "†" in marks else None
                    causes = {"another paper's settings": known.source.startswith("QAM"), "see its tasks": "*" in marks}
                    reason = "; ".join(cause for cause, holds in causes.items() if holds) or None
                    rows.append([f"{log}, mean", method, *figures, origin, reason, None])
        header = ["dataset", "method", "ours", "std", "seeds", "failed", "published", "its std", "gap", "within spread"]
        notes = list(sources)
        if any(row[header.index("gap")] is not None for row in rows):
            spread = "A gap is within the spread if it is at most the root of the sum of the two variances over seeds."
            rebuilt = "The published runs used D4RL's own simulators, and ours their rebuilt forms."
            notes = [spread, *[rebuilt] * (presets.benchmark_of(self.datasets[0]) == "d4rl"), *notes]
        if any(run.is_regenerated for runs in self.cells.values() for run in runs):
            notes.append(REGENERATED_NOTE)
        return Table([*header, "data", "not comparable", "still different"], rows, notes)


def _marks(run: ScoredRun) -> str:
    return "†" * run.is_regenerated + "*" * bool(departures(run))


def _scored_as_published(run: ScoredRun) -> ScoredRun:
    averaged = paper_tables.averaged_score(run)
    return run if averaged is None else dataclasses.replace(run, value=averaged)


def _runs_in(out: str | os.PathLike, benchmark: str) -> list[ScoredRun]:
    paths = []
    others = []
    for folder in paper_tables.stored_runs(files.path(out)):
        record = folder.record
        dataset, _ = place_of(record)
        if paper_tables.has_preset(method_of(record), dataset) and presets.benchmark_of(str(dataset)) == benchmark:
            paths.append(folder.path)
        else:
            others.append(folder.path)
    if not paths and not others:
        _log.warning(f"{out} holds no runs.")
    if others:
        _log.warning(f"The table has no place for the agent or the data of {len(others):,} runs, such as {others[0]}.")
    return [_scored_as_published(_named_by_departures(run)) for run in read_records(paths)]


def _named_by_departures(run: ScoredRun) -> ScoredRun:
    """Names methods by how they depart from their preset, so a preset is one method over all datasets."""
    usual = paper_tables.as_in_preset(run.record)

    def name(agent: str, shown: Iterable[str]) -> str:
        return " ".join([agent, *settings.assignments({x: run.settings.get(x) for x in shown})])

    folder = run.method.removeprefix(name(run.agent, run.varied))
    unusual = (x for x in run.varied if x not in usual)
    return dataclasses.replace(run, method=name(method_of(run.record), unusual) + folder)


def _against(known: presets.Published | None, runs: list[ScoredRun], is_comparable: bool) -> list[Any]:
    ours = Summary.of(runs)
    counts = (len(ours.values), ours.diverged + ours.unfinished) if runs else (None, None)
    gap = within = None
    if known and ours.mean is not None:
        gap = ours.mean - known.score
        if is_comparable:
            within = "yes" if abs(gap) <= math.hypot(ours.std or 0, known.std) else "no"
    return [ours.mean, ours.std, *counts, *(known or [None] * 2)[:2], gap, within]


def _short_names(agents: dict[str, str]) -> tuple[list[str], list[str]]:
    """Returns a title for each method, and a footnote for each whose settings stand in its name."""
    letters = (
        "".join(x) for size in itertools.count(1) for x in itertools.product(string.ascii_lowercase, repeat=size)
    )
    titles = []
    footnotes = []
    for method, agent in agents.items():
        title = _TITLES.get(agent, agent.upper()) if paper_tables.is_built_in(agent) else agent.removesuffix(".py")
        if method != agent:
            letter = next(letters)
            title += f" ({letter})"
            footnotes.append(f"({letter}) {method.removeprefix(agent).strip()}")
        titles.append(title)
    return titles, footnotes


def _score_of_data(dataset: str, run: ScoredRun) -> float | None:
    """Returns the score of the log's own episodes, for the families whose logs are episodes of the scored task."""
    task = presets.task_of(dataset)
    if task.family != "locomotion":
        return None
    try:
        data = load_dataset(run.record.data.source)
    except InputError:  # the table outlives its data
        return None
    whole = data.steps.terminal[data.episode_ends - 1] | (data.episode_lengths >= _WHOLE_EPISODE)
    return envs.normalized_score(task.name, float(np.mean(data.episode_returns[whole]))) if whole.any() else None

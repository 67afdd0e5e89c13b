"""The results of the published cells, each beside its published score."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxrl_offline.experiments.benchmarks.reproduction import Cell
from jaxrl_offline.experiments.benchmarks.reproduction_file import Row
from jaxrl_offline.reports.comparison import Summary
from jaxrl_offline.reports.markup import Table
from jaxrl_offline.reports.records import REGENERATED_NOTE, grouped

_POINTS = 5
_DEVIATIONS = 2
_HEADER = "agent", "regenerated dataset", "steps", "score", "published", "agrees", "zero action", "seeds", "run on"


class Line(NamedTuple):
    """The seeds of one cell that share a length, a device and a precision."""

    agent: str
    regenerated_dataset: str
    steps: int
    score: float | None
    standard_error: float | None
    """That of the evaluations alone."""
    std: float | None
    seeds: int
    diverged: int
    published: float
    published_std: float
    agrees: bool | None
    """None if the runs have other steps or fewer episodes than the cell."""
    zero_action_score: float
    zero_action_agrees: bool
    device: str
    precision: str
    source: str


def agrees(score: float, standard_error: float, published: float, published_std: float) -> bool:
    return abs(score - published) <= max(_POINTS, _DEVIATIONS * math.hypot(standard_error, published_std))


def _line(cell: Cell, seeds: list[Row]) -> Line:
    first = seeds[0]
    scored = [row for row in seeds if not math.isnan(row.score)]
    ours = Summary([row.score for row in scored], len(seeds), len(seeds) - len(scored), unfinished=0)
    error = math.hypot(*(row.standard_error for row in scored)) / len(scored) if scored else None
    published = first.published, first.published_std
    is_as_defined = first.steps == cell.preset.steps and all(row.episodes >= cell.episodes for row in seeds)
    # The mean of the seeds that did not diverge would flatter the agent.
    is_close = ours.mean is not None and not ours.diverged and agrees(ours.mean, error or 0, *published)
    return Line(
        agent=cell.agent,
        regenerated_dataset=cell.dataset,
        steps=first.steps,
        score=ours.mean,
        standard_error=error,
        std=ours.std,
        seeds=ours.runs,
        diverged=ours.diverged,
        published=first.published,
        published_std=first.published_std,
        agrees=is_close if is_as_defined else None,
        zero_action_score=first.zero_action_score,
        zero_action_agrees=agrees(first.zero_action_score, 0, *published),
        device=first.device,
        precision=first.precision,
        source=first.source,
    )


def _lines(cells: Sequence[Cell], rows: Sequence[Row]) -> list[Line]:
    groups = grouped(rows, lambda row: row.setting).values()
    return [_line(cell, seeds) for cell in cells for seeds in groups if seeds[0].cell == cell.name]


def figures(cells: Sequence[Cell], rows: Sequence[Row]) -> Table:
    """Makes the table with a column for each number, for CSV and JSON."""
    return Table(Line._fields, _lines(cells, rows))


def of(cells: Sequence[Cell], rows: Sequence[Row]) -> Table:
    """Makes the table for people to read."""
    lines = _lines(cells, rows)
    notes = [
        REGENERATED_NOTE,
        "A score is the last checkpoint's. With one seed, ± is the standard error e of its evaluation. With several, "
        "and in a published score, ± is the standard deviation over seeds.",
        f"Scores agree if they differ by at most {_POINTS} points, or by at most {_DEVIATIONS} sqrt(e^2 + s^2), where "
        "s is the published standard deviation.",
        "Zero action is the score of a policy that does nothing. A star marks where that policy would agree too.",
    ]
    if any(line.agrees is None for line in lines):
        notes.append("Runs with other steps or fewer episodes than their cell get no verdict.")
    for source, own in grouped(lines, lambda line: line.source).items():
        notes.append(f"Published scores of {', '.join(dict.fromkeys(line.agent for line in own))}: {source}.")
    waiting = [cell for cell in cells if not any(row.cell == cell.name for row in rows)]
    for cell in cells:
        if cell not in waiting and cell.preset.differences:
            notes.append(f"{cell.name} still differs from its source: {'; '.join(cell.preset.differences)}.")
    if waiting:
        notes.append(f"Not yet run: {', '.join(cell.name for cell in waiting)}.")
    return Table(_HEADER, list(map(_shown, lines)), notes)


def _shown(line: Line) -> list[Any]:
    spread = line.std if line.seeds > 1 else line.standard_error
    score = " ± ".join(f"{x:.1f}" for x in (line.score, spread) if x is not None)
    if line.diverged:
        score = f"{score} ({line.diverged} diverged)" if score else "diverged"
    return [
        line.agent,
        line.regenerated_dataset,
        line.steps,
        score,
        f"{line.published:.1f} ± {line.published_std:.1f}",
        {True: "yes", False: "no", None: None}[line.agrees],
        f"{line.zero_action_score:.1f}" + "*" * line.zero_action_agrees,
        line.seeds,
        f"{line.device}, {line.precision}",
    ]

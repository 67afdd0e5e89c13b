"""The results of the published cells, each beside its published score."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl_offline.experiments.benchmarks.reproduction import Cell, Row
from jaxrl_offline.reports.markup import Table
from jaxrl_offline.reports.records import REGENERATED_NOTE, grouped

_POINTS = 5
_DEVIATIONS = 2
_HEADER = "agent", "regenerated dataset", "steps", "score", "published", "agrees", "zero action", "seeds", "run on"


def agrees(score: float, standard_error: float, published: float, published_std: float) -> bool:
    return abs(score - published) <= max(_POINTS, _DEVIATIONS * math.hypot(standard_error, published_std))


def of(cells: Sequence[Cell], rows: Sequence[Row]) -> Table:
    """Makes a table with a line for each cell that has run, and for each device and precision on which it ran."""
    groups = [
        seeds
        for cell in cells
        for seeds in grouped((row for row in rows if row.is_of(cell)), lambda row: (row.device, row.precision)).values()
    ]
    notes = [
        REGENERATED_NOTE,
        "A score is the last checkpoint's, ± the standard error of its evaluation. A published one has its standard "
        f"deviation over seeds. They agree within {_POINTS} points, or within {_DEVIATIONS} standard deviations that "
        "count both.",
        "Zero action is the score of a policy that does nothing. A star marks where that policy would agree too.",
    ]
    for source, own in grouped((seeds[0] for seeds in groups), lambda row: row.source).items():
        notes.append(f"Published scores of {', '.join(dict.fromkeys(row.agent for row in own))}: {source}.")
    if waiting := [cell.name for cell in cells if not any(row.is_of(cell) for row in rows)]:
        notes.append(f"Not yet run: {', '.join(waiting)}.")
    return Table(_HEADER, list(map(_line, groups)), notes)


def _line(seeds: list[Row]) -> list[Any]:
    first = seeds[0]
    score = float(np.mean([row.score for row in seeds]))
    standard_error = math.hypot(*(row.standard_error for row in seeds)) / len(seeds)
    idle = float(np.mean([row.zero_action_score for row in seeds]))
    published = first.published, first.published_std
    return [
        first.agent,
        first.dataset,
        first.steps,
        "diverged" if math.isnan(score) else f"{score:.1f} ± {standard_error:.1f}",
        "{:.1f} ± {:.1f}".format(*published),
        "yes" if agrees(score, standard_error, *published) else "no",
        f"{idle:.1f}" + "*" * agrees(idle, 0, *published),
        len(seeds),
        f"{first.device}, {first.precision}",
    ]

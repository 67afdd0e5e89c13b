"""Ranges of the context in which no row can stand for the others, as beyond a cut-off for eligibility.

A fitted propensity is smooth across such an edge, so the weights look sound and the balance nearly holds.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxrl_offline.data.columns.context import Context

_LEAST_SHARE = 0.02
_FEWEST_ROWS = 30
_FALSE_ALARMS = 0.002
_MOST_PAIRED = 16
_DIRECTIONS = 32
_ROWS_PROBED = 5000


class Overlap(NamedTuple):
    """Each row's chance of having any weight."""

    usual: np.ndarray
    """The chance if the context had no bearing on it."""
    fitted: np.ndarray


class Gap(NamedTuple):
    where: str
    """The rows in words, such as "with the highest age"."""
    share: float
    """Their share of the population."""


def widest_gap(
    counts: np.ndarray, overlap: Overlap, population: np.ndarray, context: Context, cluster: np.ndarray | None
) -> Gap | None:
    """Finds the largest part of the `population` with no row that `counts`, where chance does not explain that."""
    found = (gap for gap, _ in gaps(counts, overlap, population, context, cluster))
    return max(found, key=lambda gap: gap.share, default=None)


def gaps(
    counts: np.ndarray, overlap: Overlap, population: np.ndarray, context: Context, cluster: np.ndarray | None
) -> Iterator[tuple[Gap, np.ndarray]]:
    """Yields every such part, with its rows."""
    if counts.all() or not counts.any():
        return
    for where, rows, chance, places in _empty_parts(counts, overlap, population, context):
        share = population[rows].sum() / population.sum()
        if share > _LEAST_SHARE and np.count_nonzero(population[rows]) >= _FEWEST_ROWS:
            units = len(rows) if cluster is None else len(np.unique(cluster[rows]))
            if places * (context.columns + 1) * (1 - chance.mean()) ** units < _FALSE_ALARMS:
                yield Gap(where, float(share)), rows


def _empty_parts(
    counts: np.ndarray, overlap: Overlap, population: np.ndarray, context: Context
) -> Iterator[tuple[str, np.ndarray, np.ndarray, int]]:
    """Yields sets of rows of which none counts, with the chances that they should have, and how many such were seen."""
    rows = np.flatnonzero(overlap.fitted < overlap.fitted[counts].min())
    yield "with the lowest propensities", rows, overlap.usual[rows], 1
    for name, values in context.numbers.items():
        seen = np.unique(values[counts])
        for end, beyond in ("lowest", values < seen[0]), ("highest", values > seen[-1]):
            yield f"with the {end} {name}", np.flatnonzero(beyond), overlap.usual[beyond], 2
        above = np.searchsorted(seen, values)
        is_inside = (above > 0) & (above < len(seen)) & ~np.isin(values, seen)
        if population[is_inside].any():
            rows = np.flatnonzero(is_inside & (above == np.bincount(above[is_inside], population[is_inside]).argmax()))
            # Inside the range, weights make up for a chance that is merely low. Only a sudden gap escapes them.
            order = np.argsort(values)
            first = np.searchsorted(values[order], values[rows].min())
            beside = np.append(order[max(first - len(rows), 0) : first], order[first + len(rows) :][: len(rows)])
            yield f"in one range of {name}", rows, counts[beside], len(seen)
    yield from _empty_corners(counts, overlap, context)
    for name, level in context.categories.items():
        unseen = np.bincount(level, counts) == 0
        largest = int(np.argmax(unseen * np.bincount(level, population)))
        rows = np.flatnonzero(unseen[level] & (level == largest))
        which = context.levels[name][largest] if name in context.levels else "one of its levels"
        yield f"where {name} is {which}", rows, overlap.usual[rows], len(unseen)


def _empty_corners(
    counts: np.ndarray, overlap: Overlap, context: Context
) -> Iterator[tuple[str, np.ndarray, np.ndarray, int]]:
    """Yields the rows beyond a slanting cut-off in two columns, such as a limit on a score that adds them."""
    graded = [name for name, x in context.numbers.items() if len(np.unique(x[:_ROWS_PROBED])) > 2][:_MOST_PAIRED]
    pairs = list(itertools.combinations(graded, 2))
    angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False)
    directions = np.array([np.cos(angles), np.sin(angles)], np.float32)[
        :, np.arange(_DIRECTIONS) % (_DIRECTIONS // 4) > 0
    ]
    probed = slice(None, None, 1 + len(counts) // _ROWS_PROBED)
    for pair in pairs if counts[probed].any() else []:
        points = np.column_stack([(x - x.mean()) / x.std() for x in map(context.numbers.__getitem__, pair)])
        reach = points[probed] @ directions
        direction = directions[:, np.argmax(np.sum(reach > reach[counts[probed]].max(axis=0), axis=0))]
        along = points @ direction
        rows = np.flatnonzero(along > along[counts].max())
        ends = [f"{'high' if slope > 0 else 'low'} {name}" for slope, name in zip(direction, pair, strict=True)]
        yield f"with {' and '.join(ends)}", rows, overlap.usual[rows], _DIRECTIONS * len(pairs)

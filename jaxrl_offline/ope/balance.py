"""Whether weighting makes the rows that count look like the whole log.

Right propensities give weights that average 1 at every context, so no function of the context is correlated with
them. The functions tried are each number, its square and its deciles, each category, and products of pairs.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.estimators import clusters
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.ope.overlap import Gap, Overlap, widest_gap

MAX_DIFFERENCE = 0.05
"""A smaller standardised difference passes, however significant it is."""
_FALSE_ALARMS = 0.002
_BINS = 10
_MAX_FACTORS = 40
_LEVELS_IN_PRODUCTS = 3
_MIN_ROWS_PER_VALUE = 4
_KEPT = 12


class Imbalance(NamedTuple):
    term: str
    difference: float
    """How far weighting moves the term's mean, in standard deviations. For a category, it is pooled over levels."""
    p_value: float
    """The p-value is adjusted for the number of terms tested."""

    @property
    def fails(self) -> bool:
        return self.p_value < _FALSE_ALARMS and self.difference > MAX_DIFFERENCE


@dataclasses.dataclass(frozen=True)
class Balance:
    worst: tuple[Imbalance, ...]
    """The most unbalanced terms. Those that fail come first, and then the rest by their p-values."""
    terms: int
    gap: Gap | None = None

    @property
    def failed(self) -> list[str]:
        return [imbalance.term for imbalance in self.worst if imbalance.fails] + ([self.gap.where] if self.gap else [])

    def added_to(self, checked: Diagnostics, cause: str, subject: str = "") -> Diagnostics:
        """Returns the diagnostics with a failure, if there is one, and its likely `cause`."""
        if not self.failed:
            return checked
        unsupported = max(checked.unsupported_mass, self.gap.share if self.gap else 0)
        checked = dataclasses.replace(checked, unsupported_mass=unsupported)
        return checked.with_warnings(f"{subject}{self.complaint()}: {cause}")

    def complaint(self) -> str:
        if self.gap:
            return f"no row stands for the {self.gap.share:.0%} of the population {self.gap.where}"
        worst = self.worst[0]
        return f"weighting leaves {worst.term} unbalanced, by {worst.difference:.2f} standard deviations"


def check(
    weights: np.ndarray,
    context: Any,
    cluster: Any = None,
    expected: Any = 1.0,
    max_rows: int = 200_000,
    overlap: Overlap | None = None,
) -> Balance:
    """Tests whether `weights`, (rows,) or (rows, sets) for several at once, average `expected` in every context.

    With an `overlap`, it also looks for a range in which no row has any weight.
    """
    rows = len(weights)
    context = Context.of(context, rows)
    excess = (weights - expected).reshape(rows, -1)
    code = clusters.codes(cluster, rows)
    kept: Any = slice(None)
    if rows > max_rows:
        kept = np.sort(np.random.default_rng(0).choice(rows, max_rows, replace=False))
        context = context.take(kept)
        excess = excess[kept]
        code = None if code is None else code[kept]

    sets = _Excess(excess - excess.mean(axis=0), code)
    tests = [(name, *sets.against(values)) for name, values in terms_of(context)]
    tried = len(tests) * excess.shape[1]
    found = [Imbalance(name, difference, min(1.0, tried * chance)) for name, difference, chance in tests]
    found.sort(key=lambda imbalance: (not imbalance.fails, imbalance.p_value, -imbalance.difference))
    gap = None
    if overlap:
        overlap = Overlap(overlap.usual[kept], overlap.fitted[kept])
        gap = widest_gap(weights[kept] > 0, overlap, np.broadcast_to(expected, rows)[kept], context, code)
    return Balance(tuple(found[:_KEPT]), len(tests), gap)


def terms_of(context: Context) -> Iterator[tuple[str, np.ndarray]]:
    """Named functions of the context, one at a time: standardised floats, or levels as integers."""
    factors: dict[str, tuple[str, np.ndarray]] = {}  # each with the column that it comes from
    for name, column in context.numbers.items():
        values, level = np.unique(column, return_inverse=True)
        if len(values) < 2:
            continue
        factor = _standardized(column)
        yield name, factor
        if len(factors) < _MAX_FACTORS:
            factors[name] = name, factor
        if len(values) > 2:
            yield f"{name} squared", _standardized(factor**2)
            if len(values) * _MIN_ROWS_PER_VALUE <= context.rows:
                yield f"the values of {name}", level
        if len(values) > _BINS:
            yield f"the deciles of {name}", np.searchsorted(np.quantile(column, np.arange(1, _BINS) / _BINS), column)

    for name, level in context.categories.items():
        yield f"the levels of {name}", level
        commonest = np.argsort(-np.bincount(level), kind="stable")[:-1][:_LEVELS_IN_PRODUCTS]
        for rank, common in enumerate(commonest[: _MAX_FACTORS - len(factors)], start=1):
            which = f"={context.levels[name][common]}" if name in context.levels else f" (level {rank} by size)"
            factors[name + which] = name, _standardized(1.0 * (level == common))

    for (one, (source, x)), (other, (other_source, y)) in itertools.combinations(factors.items(), 2):
        if source != other_source:
            yield f"{one} times {other}", _standardized(x * y)


def _standardized(values: np.ndarray) -> np.ndarray:
    """Standardises the values and clips them, so that a few outliers cannot dominate a term."""
    centred = values - values.mean(dtype=np.float64)
    return np.clip(centred / (math.sqrt(centred @ centred / len(centred)) or 1), -5, 5)


class _Excess:
    """Holds the weights minus their expected mean, (rows, sets), and tests them against a term."""

    def __init__(self, values: np.ndarray, code: np.ndarray | None) -> None:
        self.values = values
        self.squares = values**2
        self.code = code
        sizes = clusters.sums(np.ones(len(values)), code)
        self.usual_square = np.square(clusters.sums(values, code)).sum(axis=0) / (sizes @ sizes)

    def against(self, term: np.ndarray) -> tuple[float, float]:
        """Returns the standardised difference and its p-value, in the set with the smallest p-value."""
        differences, chances = self._levels(term) if term.dtype.kind == "i" else self._mean(term)
        worst = np.lexsort((-differences, chances))[0]
        return float(differences[worst]), float(chances[worst])

    def _mean(self, term: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        total = np.abs(term @ self.values)
        if self.code is None:
            variance = term**2 @ self.squares
        else:
            variance = np.square(clusters.sums(term[:, None] * self.values, self.code)).sum(axis=0)
        # Rare large weights are often missing from where a term is large, and their variance with them.
        variance = np.maximum(variance, self.usual_square * np.square(clusters.sums(term, self.code)).sum())
        return total / len(term), 2 * special.ndtr(-total / np.sqrt(variance + 1e-300))

    def _levels(self, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A chi-squared test of all levels at once, with the degrees of freedom of Satterthwaite 1946."""
        size = np.bincount(level).clip(1)[:, None]
        squared_totals = clusters.sums(self.values, level) ** 2 / size
        if self.code is None:
            variances = clusters.sums(self.squares, level) / size
        else:
            cells, cell = np.unique(self.code * len(size) + level, return_inverse=True)
            variances = clusters.sums(clusters.sums(self.values, cell) ** 2, cells % len(size)) / size
        seen = squared_totals.sum(axis=0)
        by_chance = variances.sum(axis=0) + 1e-150
        freedom = by_chance**2 / (np.square(variances).sum(axis=0) + 1e-300)
        return np.sqrt((seen - by_chance).clip(0) / len(level)), special.chdtrc(freedom, freedom * seen / by_chance)

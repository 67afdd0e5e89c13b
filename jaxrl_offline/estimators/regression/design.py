"""The features that the propensity and reward models are given."""

import functools
from typing import Any

import numpy as np
from scipy import special

from jaxrl_offline.data.checks.limits import check_fits
from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators.regression.additive import Block

MAX_NUMBERS = 2_000
_MAX_COEFFICIENTS = 2_000_000
_MAX_Z_SCORE = 8
_MAX_FACTORS = 12
_MAX_IN_PRODUCT = 3
_MAX_ROWS_FOR_PRODUCTS = 50_000  # with more, trees learn the curves themselves
_ROWS_RANKED = 20_000
_FEW_VALUES = 10
_MAX_SKEWNESS = 0.5
_MAX_KURTOSIS = 4.0


class Design:
    """The context and the action as each kind of model takes them."""

    def __init__(
        self,
        context: Context,
        action: np.ndarray | None = None,
        actions: int | None = None,
        with_ranks: bool = False,
        with_products: bool = False,
    ) -> None:
        if len(context.numbers) > MAX_NUMBERS:
            raise InputError(f"{len(context.numbers):,} numeric context columns exceed the limit of {MAX_NUMBERS:,}")
        self.context = context
        self.action = action
        self.actions = actions
        self.levels = [(codes, int(codes.max()) + 1) for codes in context.categories.values()]
        self.standard = np.empty((context.rows, len(context.numbers)), np.float32)
        for i, column in enumerate(context.numbers.values()):
            self.standard[:, i] = (column - column.mean(dtype=np.float64)) / (column.std(dtype=np.float64) or 1)
        normal = [_normal_scores(x) if with_ranks else None for x in self.standard.T]
        ranks = [x for x in normal if x is not None]
        self.factors = None
        if with_products and 0 < len(normal) <= _MAX_FACTORS and context.rows <= _MAX_ROWS_FOR_PRODUCTS:
            self.factors = np.column_stack(
                [x if own is None else own for x, own in zip(self.standard.T, normal, strict=True)]
            )
        self.linear = np.column_stack([self.standard, *ranks]) if ranks else self.standard

    def logged(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.action is None else self.action[rows]

    def blocks(self, rows: np.ndarray, action: Any = None) -> list[Block]:
        numbers = self.linear[rows].clip(-_MAX_Z_SCORE, _MAX_Z_SCORE).astype(np.float64)
        ones = np.ones((len(rows), 1))
        everyone = np.zeros(len(rows), int)
        levels = [(codes[rows], count) for codes, count in self.levels]
        own = []
        if self.actions:
            own = [Block(ones, action, self.actions)]
            if self.actions * numbers.shape[1] ** 2 <= _MAX_COEFFICIENTS:
                own.append(Block(numbers, action, self.actions))
            pairs = [(codes * self.actions + action, count * self.actions) for codes, count in levels]
            own += [Block(ones, codes, count) for codes, count in pairs if count <= _MAX_COEFFICIENTS]
        elif action is not None:
            curve = self._curve(action)
            own = [Block(curve[:, :1] * numbers, everyone, 1), *(Block(curve[:, :1], *level) for level in levels)]
            numbers = np.hstack([numbers, curve])  # one block, since the logged action may follow the numbers closely
        shared = [Block(numbers, everyone, 1), *(Block(ones, *level) for level in levels)]
        if self.factors is not None:
            factors = self.factors[rows].clip(-_MAX_IN_PRODUCT, _MAX_IN_PRODUCT).astype(np.float64)
            one, other = np.triu_indices(factors.shape[1])
            shared.append(Block(factors[:, one] * factors[:, other] - (one == other), everyone, 1))
        return [block for block in shared + own if block.shape[1]] or [Block(ones, everyone, 1)]

    def _curve(self, action: np.ndarray) -> np.ndarray:
        """A cubic in a continuous action, as Hermite polynomials, held level beyond the logged range."""
        low, high, mean, std = self._action_summary
        z = (action.clip(low, high) - mean) / std
        return np.column_stack([z, (z**2 - 1) / np.sqrt(2), (z**3 - 3 * z) / np.sqrt(6)])

    @functools.cached_property
    def _action_summary(self) -> tuple[float, float, float, float]:
        assert self.action is not None
        return self.action.min(), self.action.max(), self.action.mean(), self.action.std() or 1

    def for_trees(self, rows: np.ndarray, action: Any) -> np.ndarray:
        """Stacks the numbers and then the levels. A continuous action is left out, as its effect should be smooth."""
        codes = [codes[rows] for codes, _ in self.levels] + ([action] if self.actions else [])
        return np.column_stack([self.standard[rows], *codes]).astype(np.float32)

    def one_hot(self, rows: np.ndarray, action: Any) -> np.ndarray:
        check_fits("The context, one-hot", 8 * len(rows) * sum(count for _, count in self.levels))
        columns = [np.zeros((len(rows), 0)), *(column[rows] for column in self.context.numbers.values())]
        columns += [codes[rows, None] == np.arange(count) for codes, count in self.levels]
        if action is not None:
            columns.append(action[:, None] == np.arange(self.actions) if self.actions else action)
        return np.column_stack(columns)


def _normal_scores(standard: np.ndarray) -> np.ndarray | None:
    """Maps a column with a long tail to a normal one by its ranks (van der Waerden 1952). Other columns give None.

    A linear model of such a column alone extrapolates in the tail, to propensities near 0 that dominate an estimate.
    """
    sample = standard[:: -(-len(standard) // _ROWS_RANKED)].astype(np.float64)
    values, counts = np.unique(sample, return_counts=True)
    has_tail = abs(np.mean(sample**3)) > _MAX_SKEWNESS or np.mean(sample**4) > _MAX_KURTOSIS
    if len(values) <= _FEW_VALUES or not has_tail:
        return None
    return np.interp(standard, values, special.ndtri((counts.cumsum() - counts / 2) / len(sample))).astype(np.float32)

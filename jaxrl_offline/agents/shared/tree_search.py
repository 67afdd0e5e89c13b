"""The search for the tree of splits whose leaves' actions have the greatest total score.

Two levels are searched exactly, from the joint histogram of each pair of columns. A deeper tree takes the first split
of the best two levels, and goes on from each side (Sverdrup et al. 2020).

Under budgets, each side of a first split has a best score for every number of rows that it may give each limited
action, as in a knapsack. Those numbers are rounded up to a grid, so a budget is never exceeded.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # which loads its slow parts on first use

_GRID_CELLS = 4096
_MOST_GRID_STEPS = 1024


class Splits(NamedTuple):
    """The ways to split the rows by one column."""

    bin: np.ndarray
    """(rows,)"""
    goes_right: np.ndarray
    """(splits, bins): 1 for the bins on the right of each split. The first has none, and stands for no split."""


class Leaf(NamedTuple):
    action: int
    weight: float
    """The total weight of its rows."""


class Node(NamedTuple):
    column: int
    split: int
    left: "Node | Leaf"
    right: "Node | Leaf"


@dataclasses.dataclass(frozen=True)
class Search:
    columns: Sequence[Splits]
    totals: np.ndarray
    """(rows, 1 + actions): each row's weight, and its weighted score under each action."""
    free: np.ndarray
    """The actions that any number of rows may get."""
    limited: np.ndarray
    """The actions that have a budget."""
    min_leaf: float
    penalty: float
    """A split must add this to the score, times the root of the weight on its smaller side."""

    def grow(self, depth: int, budget: np.ndarray) -> Node | Leaf:
        """Finds the best tree in which each limited action gets at most its `budget` of weight."""
        if depth == 1:
            return self._best_stump(budget)
        column, split, of_left = self._best_first_split(budget)
        if not split:
            return self._best_stump(budget)
        own = self.columns[column]
        goes_right = own.goes_right[split, own.bin] > 0
        left = self._of_rows(~goes_right).grow(depth - 1, of_left)
        spent = [sum(leaf.weight for leaf in leaves(left) if leaf.action == action) for action in self.limited]
        right = self._of_rows(goes_right).grow(depth - 1, np.maximum(budget - spent, 0))
        if isinstance(left, Leaf) and isinstance(right, Leaf) and left.action == right.action:
            return Leaf(left.action, left.weight + right.weight)
        return Node(column, split, left, right)

    def or_one_action(self, tree: Node | Leaf) -> Node | Leaf:
        """Gives all rows an action that is clearly best on average, unless the tree gains more than noise would.

        The best of n splits of pure noise gains up to sqrt(2 log n) standard errors (Donoho and Johnstone 1994).
        """
        best = self._leaf(self.totals.sum(axis=0), 0)
        errors = np.sqrt(2 * np.log(sum(len(own.goes_right) for own in self.columns) + 1))

        def is_clear(gain: np.ndarray) -> bool:
            return bool(gain.sum() > errors * np.sqrt(len(gain) * gain.var()))

        others = [Leaf(action, 0) for action in (*self.free, *self.limited) if action != best.action]
        is_best = all(is_clear(self._gain(best, other)) for other in others)
        return best if is_best and not is_clear(self._gain(tree, best)) else tree

    def _gain(self, tree: Node | Leaf, other: Leaf) -> np.ndarray:
        """Returns each row's score under a tree, less that under one action."""
        if isinstance(tree, Leaf):
            return self.totals[:, 1 + tree.action] - self.totals[:, 1 + other.action]
        own = self.columns[tree.column]
        return np.where(
            own.goes_right[tree.split, own.bin], self._gain(tree.right, other), self._gain(tree.left, other)
        )

    def _of_rows(self, rows: np.ndarray) -> "Search":
        columns = [own._replace(bin=own.bin[rows]) for own in self.columns]
        return dataclasses.replace(self, columns=columns, totals=self.totals[rows])

    def _best_stump(self, budget: np.ndarray) -> Node | Leaf:
        found = []
        for own in self.columns:
            sides = _sides(own, self._histogram(own.bin, own.goes_right.shape[1]))
            score, use = self._stumps(*sides)
            found.append((np.where((use <= budget + 1e-6).all(axis=-1), score, -np.inf), sides))
        column = int(np.argmax([score.max() for score, _ in found]))
        score, sides = found[column]
        split, *options = np.unravel_index(score.argmax(), score.shape)
        left, right = (self._leaf(side[split], option) for side, option in zip(sides, options, strict=True))
        return Node(column, int(split), left, right) if split else left

    def _leaf(self, totals: np.ndarray, option: int | np.integer) -> Leaf:
        action = self.limited[option - 1] if option else self.free[totals[1 + self.free].argmax()]
        return Leaf(int(action), float(totals[0]))

    def _best_first_split(self, budget: np.ndarray) -> tuple[int, int, np.ndarray]:
        """Returns the column and the split that start the best two levels, and the left side's part of the budget."""
        grid = (min(int(_GRID_CELLS ** (1 / max(len(budget), 1)) + 1e-9), _MOST_GRID_STEPS),) * len(budget)
        step = np.maximum(budget, 1e-9) / (np.array(grid) - 1)
        best = -np.inf, 0, 0, budget
        for column, own in enumerate(self.columns):
            left, right = self._best_by_allowance(own, step, grid)
            weights = _sides(own, self._histogram(own.bin, own.goes_right.shape[1]))
            # Reversed, the right side's cells hold what each of the left's leaves over.
            score = left + right[:, ::-1] - self._charge(*(side[:, 0] for side in weights))[:, None]
            split, cell = np.unravel_index(score.argmax(), score.shape)
            if score[split, cell] > best[0]:
                best = score[split, cell], column, int(split), step * np.unravel_index(cell, grid or 1)
        return best[1:]

    def _best_by_allowance(self, first: Splits, step: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
        """Returns (2 sides, splits, cells): the best score of one more split, within each allowance on the grid."""
        splits, bins = first.goes_right.shape
        cells = int(np.prod(grid))
        strides = cells // np.cumprod(grid, dtype=int)
        best = np.full(2 * splits * cells, -np.inf)
        start = cells * np.arange(2 * splits).reshape(2, splits, 1, 1, 1)
        for second in self.columns:
            width = second.goes_right.shape[1]
            joint = self._histogram(first.bin * np.int32(width) + second.bin, bins * width)
            halves = np.stack(_sides(first, joint.reshape(bins, -1))).reshape(2, splits, width, -1)
            score, use = self._stumps(*_sides(second, halves))
            place = np.ceil(use / step - 1e-6).astype(int).clip(0)
            fits = (place < grid).all(axis=-1)
            np.maximum.at(best, (start + place @ strides)[fits], score[fits])
        table = best.reshape(2, splits, *grid)
        for axis in range(2, table.ndim):
            table = np.maximum.accumulate(table, axis)
        return table.reshape(2, splits, cells)

    def _stumps(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the score, (..., splits, options, options), of each choice of two leaves, and its use of the budgets.

        A leaf's options are its best free action, and then each limited one.
        """
        scores = [
            np.concatenate([x[..., 1 + self.free].max(axis=-1, keepdims=True), x[..., 1 + self.limited]], axis=-1)
            for x in (left, right)
        ]
        charge = self._charge(left[..., 0], right[..., 0])
        score = scores[0][..., :, None] + scores[1][..., None, :] - charge[..., None, None]
        spends = np.eye(1 + len(self.limited))[:, 1:]
        return score, left[..., 0, None, None, None] * spends[:, None] + right[..., 0, None, None, None] * spends

    def _charge(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """What each split, on the last axis, must add to be worth making, given the weights of its sides."""
        smaller = np.minimum(left, right).clip(0)
        charge = np.where(smaller > self.min_leaf - 1e-6, self.penalty * np.sqrt(smaller), np.inf)
        charge[..., 0] = 0
        return charge

    def _histogram(self, bin: np.ndarray, bins: int) -> np.ndarray:
        """Sums the totals in each bin. One sparse product reads them once, where `bincount` would for each action."""
        return scipy.sparse.csc_array((self._ones, bin, self._row_starts), shape=(bins, len(bin))) @ self.totals

    @functools.cached_property
    def _ones(self) -> np.ndarray:
        return np.ones(len(self.totals))

    @functools.cached_property
    def _row_starts(self) -> np.ndarray:
        return np.arange(len(self.totals) + 1, dtype=np.int32)


def _sides(splits: Splits, histogram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turns totals by bin, (..., bins, totals), into those on the left and on the right of each split."""
    right = splits.goes_right @ histogram
    return histogram.sum(axis=-2, keepdims=True) - right, right


def leaves(tree: Node | Leaf) -> Iterator[Leaf]:
    return iter([tree]) if isinstance(tree, Leaf) else itertools.chain(leaves(tree.left), leaves(tree.right))

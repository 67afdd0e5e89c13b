"""Logged steps, in which each observation is stored once and a step names the row of its successor."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl_offline.data import frames

Observations = Any
"""One array, or a dict of arrays, with the row first.

Vectors and scalars are the columns of one float32 matrix. Each image is as `frames` has it. Where there are
several leaves, the matrix is under the key `FEATURES` and each image is under its path.
"""

FEATURES = "features"


def map_leaves(function: Callable[..., Any], tree: Observations, *others: Observations) -> Observations:
    """Does what `jax.tree.map` does, without the time that importing JAX takes."""
    if isinstance(tree, dict):
        return {name: function(leaf, *(other[name] for other in others)) for name, leaf in tree.items()}
    return function(tree, *others)


def leaves_of(tree: Observations) -> list[Any]:
    return list(tree.values()) if isinstance(tree, dict) else [tree]


def images_in(tree: Observations) -> dict[str, Any]:
    """Returns the images by their paths, in sorted order. The path of a lone array is empty."""
    return {path: x for path, x in (sorted(tree.items()) if isinstance(tree, dict) else [("", tree)]) if x.ndim > 2}


def features_in(tree: Observations) -> np.ndarray:
    """Returns the matrix of the values that are not images, which may have no columns."""
    leaves = leaves_of(tree)
    return next((leaf for leaf in leaves if leaf.ndim == 2), np.empty((len(leaves[0]), 0), np.float32))


class Transitions(NamedTuple):
    """Rows that each hold their own successor. Row t has action t and the reward that resulted from it."""

    observation: Observations
    action: Any
    reward: Any
    next_observation: Observations
    terminal: Any
    """Whether nothing follows. A time limit is not a terminal."""


@dataclasses.dataclass(frozen=True, eq=False)
class Steps:
    """The same as `Transitions`, in half the memory where a successor is the next row."""

    observations: Observations
    """Each step's own observation, in order, followed by the successors that are not the observation of any step."""
    action: np.ndarray
    reward: np.ndarray
    next_row: np.ndarray
    """For each step, the row of `observations` that holds its successor."""
    terminal: np.ndarray

    @classmethod
    def of(cls, rows: Transitions) -> "Steps":
        own = np.arange(len(rows.reward), dtype=np.int32)
        is_next = np.append(_are_equal(rows.next_observation, slice(-1), rows.observation, slice(1, None)), False)
        is_own = ~is_next
        is_own[is_own] = _are_equal(rows.next_observation, is_own, rows.observation, is_own)
        is_new = ~(is_next | is_own)
        next_row = own + is_next
        next_row[is_new] = len(own) + np.arange(is_new.sum())

        def joined(observation: np.ndarray, successor: np.ndarray) -> np.ndarray:
            return concatenated([observation, successor[is_new]]) if is_new.any() else observation

        observations = map_leaves(joined, rows.observation, rows.next_observation)
        return cls(observations, rows.action, rows.reward, next_row, rows.terminal)

    @classmethod
    def concatenate(cls, parts: Sequence["Steps"]) -> "Steps":
        counts = [len(part.reward) for part in parts]
        further = [len(leaves_of(part.observations)[0]) - len(part.reward) for part in parts]
        first_steps = np.cumsum([0, *counts])
        first_further = sum(counts) + np.cumsum([0, *further])

        def joined(*leaves: np.ndarray) -> np.ndarray:
            own = [_taken(leaf, slice(count)) for leaf, count in zip(leaves, counts, strict=True)]
            others = [_taken(leaf, slice(count, None)) for leaf, count in zip(leaves, counts, strict=True)]
            return concatenated(own + others)

        next_rows = [
            part.next_row + np.where(part.next_row < counts[i], first_steps[i], first_further[i] - counts[i])
            for i, part in enumerate(parts)
        ]
        return cls(
            observations=map_leaves(joined, *(part.observations for part in parts)),
            action=np.concatenate([part.action for part in parts]),
            reward=np.concatenate([part.reward for part in parts]),
            next_row=np.concatenate(next_rows).astype(np.int32),
            terminal=np.concatenate([part.terminal for part in parts]),
        )

    @property
    def observation(self) -> Observations:
        """Each step's own observation. Vectors are a view, and frames may be a copy."""
        return self.observations_at(slice(len(self.reward)))

    @property
    def features(self) -> np.ndarray:
        """Each step's own observation without its images, as a view."""
        return features_in(self.observations)[: len(self.reward)]

    @property
    def next_observation(self) -> Observations:
        """Each step's successor, as a new copy. For a few rows, use `successors`."""
        return self.observations_at(self.next_row)

    def replace(self, **fields: Any) -> "Steps":
        return dataclasses.replace(self, **fields)

    def observations_at(self, rows: Any) -> Observations:
        return map_leaves(lambda leaf: leaf[rows], self.observations)

    def successors(self, rows: Any) -> Observations:
        return self.observations_at(self.next_row[rows])

    def as_transitions(self) -> Transitions:
        return Transitions(self.observation, self.action, self.reward, self.next_observation, self.terminal)

    def uncopied(self) -> "Steps":
        """Returns the same steps, of which `select` copies no observation."""
        return self.replace(observations=map_leaves(lambda x: frames.selected(x, np.arange(len(x))), self.observations))

    def select(self, mask: np.ndarray) -> "Steps":
        """Returns the steps that a mask picks, and keeps only the observations that they need."""
        if mask.all():
            return self
        rows = np.flatnonzero(mask)
        own = Steps(None, self.action[rows], self.reward[rows], rows, self.terminal[rows])
        return own.observing(self.observations, rows, self.next_row[rows])

    def observing(self, observations: Observations, own: np.ndarray, following: np.ndarray) -> "Steps":
        """Gives the steps these rows of `observations`, as their own and as their successors. Frames are not copied."""
        kept = np.append(own, rows_outside(following, own))
        place = np.zeros(kept.max(initial=0) + 1, np.int32)
        place[kept] = np.arange(len(kept))
        return self.replace(observations=map_leaves(lambda x: _taken(x, kept), observations), next_row=place[following])


def rows_outside(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Does what `np.setdiff1d` does, without hashing the many rows that both have."""
    return np.unique(rows[~np.isin(rows, others, kind="table")])


def _taken(leaf: Any, rows: np.ndarray | slice) -> Any:
    is_uncopied = leaf.ndim > 2 or isinstance(leaf, frames.Selection)
    return frames.selected(leaf, np.arange(len(leaf))[rows]) if is_uncopied else leaf[rows]


def concatenated(parts: list[Any]) -> np.ndarray:
    """Joins the rows of one leaf. For frames it empties the list."""
    return frames.joined(parts) if parts[0].ndim > 2 else np.concatenate(parts)


def _are_equal(one: Observations, rows: Any, other: Observations, other_rows: Any) -> np.ndarray:
    """Compares bits, since a dataset's fingerprint tells 0 from -0."""

    def equal(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        bits = f"u{left.itemsize}"
        left, right = left.view(bits)[rows], right.view(bits)[other_rows]
        same = np.empty(len(left), bool)
        for block in frames.blocks_of(left):
            same[block] = (left[block] == right[block]).all(axis=tuple(range(1, left.ndim)))
        return same

    return np.all(leaves_of(map_leaves(equal, one, other)), axis=0)

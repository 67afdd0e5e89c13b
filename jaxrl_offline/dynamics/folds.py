"""Which episodes each member trains on, and which it holds out."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxrl_offline.data import Dataset


class Folds(NamedTuple):
    rows: Any
    """The indices of all rows, sorted by the member that holds them out."""
    bounds: Any
    """Where each member's held-out rows begin in `rows`, followed by the number of rows."""

    @classmethod
    def of(cls, data: Dataset, held_out_by: np.ndarray) -> "Folds":
        member = held_out_by[data.episode_of_step]
        return cls(np.argsort(member, kind="stable"), np.append(0, np.bincount(member).cumsum()))

    def training(self, key: Array, member: Array, count: int) -> Array:
        first, last = self.bounds[member], self.bounds[member + 1]
        return self.rows[jax.random.randint(key, (count,), last, first + len(self.rows)) % len(self.rows)]

    def held_out(self, member: Array, count: int) -> Array:
        """Samples a member's held-out rows, and gives the same ones at each call."""
        return self.rows[jax.random.randint(jax.random.key(0), (count,), self.bounds[member], self.bounds[member + 1])]

"""What a recipe is given and what it provides."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxrl_offline.data import Dataset
from jaxrl_offline.data.checks.limits import check_fits
from jaxrl_offline.errors import InputError

Advance = Callable[[int], None]
"""Takes the number of rows just made."""

_MOST_ROWS = 100_000_000


class Recipe(NamedTuple):
    make: Callable[["Request", Advance], Dataset | dict[str, np.ndarray]]
    """Gives a `Dataset`, or for OGBench the arrays of its own files."""
    rows: int
    """The published size."""
    row_size: int
    """The most numbers that are kept for each row."""
    is_ogbench: bool = False
    policy: str | None = None
    """The file that it needs in the folder of policies."""


class Request(NamedTuple):
    rows: int | None
    """The number of rows to make, or None for the published size."""
    seed: int
    policies: Path | None

    def check(self, recipe: Recipe) -> None:
        if not all(isinstance(x, int | np.integer) for x in (self.rows or 0, self.seed)):
            raise InputError(f"--rows and --seed are whole numbers, not {self.rows!r} and {self.seed!r}")
        if self.rows is not None and not 2 <= self.rows <= _MOST_ROWS:
            raise InputError(f"--rows must be between 2 and {_MOST_ROWS:,}, not {self.rows:,}")
        if self.seed < 0:
            raise InputError(f"--seed must be at least 0, not {self.seed}")
        rows = self.rows or recipe.rows
        check_fits(f"{rows:,} rows", 4 * rows * recipe.row_size)

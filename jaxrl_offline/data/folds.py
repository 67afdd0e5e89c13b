"""Random folds for cross-fitting, in which each unit is predicted by a model that never saw its fold."""

from typing import Any

import numpy as np

from jaxrl_offline.data.columns.context import level_codes

FOLDS = 5


def assign_folds(units: int, seed: int = 0, folds: int = FOLDS, cluster: Any = None, strata: Any = None) -> np.ndarray:
    """Deals the units at random into folds of equal size. Units with the same label in `cluster` share a fold.

    With a number for each unit in `strata`, every fold gets a like mix of them.
    """
    code = np.arange(units) if cluster is None else level_codes(cluster, "cluster", units)
    turn = np.random.default_rng(seed).permutation(code.max() + 1)
    if strata is not None:
        turn = np.lexsort([turn, np.bincount(code, strata) / np.bincount(code)]).argsort()
    return turn[code] % folds

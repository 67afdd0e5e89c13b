"""Rows that depend on each other, such as those of one user. A cluster, not a row, is then the independent unit.

A `cluster` is any label for each row, or None where the rows are independent.
"""

from typing import Any

import numpy as np

from jaxrl_offline.data.columns.context import level_codes


def codes(cluster: Any, rows: int) -> np.ndarray | None:
    """Numbers each row's cluster from 0, or gives None if there are no clusters."""
    return None if cluster is None else level_codes(cluster, "cluster", rows)


def sums(values: np.ndarray, code: np.ndarray | None) -> np.ndarray:
    """Each cluster's sum over the leading axis."""
    if code is None:
        return values
    columns = [np.bincount(code, column) for column in values.reshape(len(values), -1).T]
    return np.stack(columns, axis=1).reshape(-1, *values.shape[1:])

"""Rows that depend on each other, such as those of one user. A cluster, not a row, is then the independent unit.

A `cluster` is any label for each row, or None where the rows are independent.
"""

from typing import Any

import jax
import numpy as np

from jaxrl_offline.data.columns.context import level_codes
from jaxrl_offline.estimators.statistic import Statistic


def codes(cluster: Any, rows: int) -> np.ndarray | None:
    """Numbers each row's cluster from 0, or gives None if there are no clusters."""
    return None if cluster is None else level_codes(cluster, "cluster", rows)


def sums(values: np.ndarray, code: np.ndarray | None) -> np.ndarray:
    """Each cluster's sum over the leading axis."""
    if code is None:
        return values
    columns = [np.bincount(code, column) for column in values.reshape(len(values), -1).T]
    return np.stack(columns, axis=1).reshape(-1, *values.shape[1:])


def by_cluster(statistic: Statistic, cluster: Any) -> Statistic:
    """The same estimate as a function of means over clusters, so that an interval resamples them whole."""
    if cluster is None:
        return statistic
    rows = len(jax.tree.leaves(statistic.terms)[0])
    code = codes(cluster, rows)
    totals = jax.tree.map(lambda term: sums(np.asarray(term), code), statistic.terms)

    def combine(means: Any) -> jax.Array:
        total, size = means
        return statistic.combine(jax.tree.map(lambda x: x / size, total))

    return Statistic((totals, sums(np.ones(rows), code)), combine)

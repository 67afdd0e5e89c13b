"""The rows that a one-step analysis uses, with their clusters and subgroups. Every such analysis starts here."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl_offline.data import sample_weights
from jaxrl_offline.data.columns.context import Context, level_codes
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import clusters
from jaxrl_offline.ope import balance, repeated_ids
from jaxrl_offline.ope.balance import Balance
from jaxrl_offline.ope.bandit.inputs import Inputs
from jaxrl_offline.ope.overlap import Overlap

_MAX_SUBGROUPS = 500


@dataclasses.dataclass(frozen=True)
class Sample:
    inputs: Inputs
    context: Context
    cluster: np.ndarray | None
    members: dict[str, np.ndarray]
    """The rows of each subgroup."""
    notes: list[str]

    @classmethod
    def of(
        cls, inputs: Inputs, context: Any, cluster: Any, ids: Mapping[str, Any] | None, by: Any, thin: bool = True
    ) -> "Sample":
        """Checks the labels of the rows. With `thin`, weighted rows are subsampled if propensities must be fitted."""
        rows = len(inputs.reward)
        context = Context.of(context, rows)
        cluster, notes = _clusters(cluster, ids or {}, inputs, context)
        if thin and inputs.weight is not None and (inputs.propensity is None or np.isnan(inputs.reward).any()):
            kept = np.flatnonzero(sample_weights.thinned(inputs.weight))
            by = None if by is None else np.asarray(by)[kept]
            cluster = None if cluster is None else clusters.codes(cluster[kept], len(kept))
            inputs = dataclasses.replace(inputs.take(kept), weight=None)
            context = context.take(kept)
            notes.append(
                f"To fit propensities, the {rows:,} weighted rows were subsampled to {len(kept):,} of equal weight."
            )
        return cls(inputs, context, cluster, {} if by is None else _rows_by_label(by, context.rows), notes)

    @property
    def rows(self) -> int:
        return self.context.rows

    @property
    def clusters(self) -> int | None:
        return None if self.cluster is None else int(self.cluster.max()) + 1

    def within(self, rows: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Returns the clusters and the sampling weights of these rows."""
        cluster = None if self.cluster is None else clusters.codes(self.cluster[rows], len(rows))
        return cluster, None if self.inputs.weight is None else self.inputs.weight[rows]

    def balance(
        self, weights: np.ndarray, overlap: Overlap | None, expected: Any = 1.0, more: Context | None = None
    ) -> Balance:
        """Tests whether `weights` average as `expected` does at every value of the context, and in each subgroup."""
        known = self.context | (more or Context(self.rows))
        if self.members:
            code = np.zeros(self.rows, int)
            for place, own in enumerate(self.members.values()):
                code[own] = place
            known |= Context(self.rows, {}, {"the subgroups": code}, {"the subgroups": list(self.members)})
        row_weight = 1.0 if self.inputs.weight is None else self.inputs.weight
        return balance.check(row_weight * weights, known, self.cluster, row_weight * expected, overlap=overlap)


def _clusters(
    given: Any, ids: Mapping[str, Any], inputs: Inputs, context: Context
) -> tuple[np.ndarray | None, list[str]]:
    rows = len(inputs.reward)
    if (code := clusters.codes(given, rows)) is not None:
        return code, [f"Folds and intervals treat the rows as {code.max() + 1:,} independent clusters."]
    known = ~np.isnan(inputs.reward)
    columns = ids if known.all() else {name: np.asarray(labels)[known] for name, labels in ids.items()}
    modelled = {*context.numbers, *context.categories}
    repeated = None
    if known.any():
        repeated = repeated_ids.find_repeated_id(columns, inputs.reward[known], inputs.action[known], modelled)
    if repeated is None:
        return None, ["The rows are taken to be independent."]
    return clusters.codes(ids[repeated.name], rows) if repeated.dependent else None, [repeated.hint("rows")]


def _rows_by_label(labels: Any, rows: int) -> dict[str, np.ndarray]:
    code = level_codes(labels, "by", rows)
    sizes = np.bincount(code)
    if len(sizes) > _MAX_SUBGROUPS:
        raise InputError(f"--by makes {len(sizes):,} subgroups, past the limit of {_MAX_SUBGROUPS}. Bin the values")
    members = np.split(np.argsort(code, kind="stable"), np.cumsum(sizes)[:-1])
    labels = np.asarray(labels)
    return {str(labels[own[0]]): own for own in members}

"""Refusing extreme outliers, since one would set a bound or a scale and squeeze all other values together."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxrl_offline.data import Dataset
from jaxrl_offline.data.checks import magnitudes
from jaxrl_offline.errors import InputError


class Outlier(NamedTuple):
    field: str
    column: int
    value: float
    error: InputError

    def stands_out_in(self, data: Dataset) -> bool:
        """Tells whether it is also an outlier beside other rows. Those of its own shard may all have been small."""
        values = np.append(self.value, _values(data, self.field)[:, self.column])
        cell = magnitudes.stray_cell(values[:, None])
        return cell is not None and cell[0] == 0


def found_in(data: Dataset, sets_bounds: bool, standardize: bool) -> Iterator[Outlier]:
    schema = data.schema
    fields = (
        (sets_bounds, "actions", schema and schema.actions, "--action-low and --action-high"),
        (standardize, "observations", schema and schema.features, "--no-standardize"),
    )
    for matters, field, names, flags in fields:
        values = _values(data, field)
        if matters and values.size and (cell := magnitudes.stray_cell(values)):
            row, column = cell
            name = f"column {names[column]}" if names else f"{field}, column {column}"
            error = InputError(
                f"{data.source}: {name}, row {row if data.table_rows is None else data.table_rows[row]}: "
                f"{values[cell]:g} lies far beyond all other values. Correct it, or if it is real pass {flags}"
            )
            yield Outlier(field, column, values[cell], error)


def _values(data: Dataset, field: str) -> np.ndarray:
    return data.steps.action if field == "actions" else data.steps.features

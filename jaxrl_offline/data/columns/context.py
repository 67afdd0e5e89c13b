"""What was known before each action: named numbers, and categories with any number of levels."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl_offline.data import checks
from jaxrl_offline.errors import InputError

_ID_WORDS = "id|uid|uuid|guid|user|customer|client|patient|member|account|subject|visitor|session|device|household"
_ID_NAME = re.compile(rf"(^|_)({_ID_WORDS})(_?(id|no|nr|number|key|hash|name))?$")


@dataclasses.dataclass(frozen=True)
class Context:
    rows: int
    numbers: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """Maps each name to finite floats of shape (rows,)."""
    categories: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """Maps each name to levels counted from 0, of shape (rows,)."""
    levels: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    """The name of each level, for the categories whose levels have names."""

    @classmethod
    def of(cls, source: Any, rows: int) -> "Context":
        """Builds it from None, an array of numbers, or a DataFrame or dict of columns. Text is categorical."""
        if isinstance(source, Context):
            if source.rows != rows:
                raise InputError(f"log: context has {source.rows:,} rows, not {rows:,}")
            return source
        read = checks.FieldChecker("log", rows, "the log", np.float64)
        if not hasattr(source, "items") and source is not None and np.asarray(source).dtype.kind in "OUS":
            import pandas as pd

            source = pd.DataFrame(source).infer_objects().rename(columns="context[{}]".format)
        if not hasattr(source, "items"):
            columns = read.vectors(source, "context").T.copy() if source is not None and np.size(source) else ()
            return cls(rows, {f"context[{i}]": column for i, column in enumerate(columns)})

        numbers = {}
        categories = {}
        levels = {}
        for name, column in source.items():
            if np.asarray(column).dtype.kind in "biuf" and not hasattr(column, "cat"):
                numbers[str(name)] = read.scalars(column, str(name))
            else:
                categories[str(name)] = codes = level_codes(column, str(name), rows)
                levels[str(name)] = list(map(str, np.asarray(column)[np.unique(codes, return_index=True)[1]]))
        return cls(rows, numbers, categories, levels)

    @property
    def columns(self) -> int:
        return len(self.numbers) + len(self.categories)

    def __or__(self, other: "Context") -> "Context":
        numbers = {**self.numbers, **other.numbers}
        return Context(self.rows, numbers, {**self.categories, **other.categories}, {**self.levels, **other.levels})

    def take(self, rows: np.ndarray) -> "Context":
        """Returns the rows at these indices."""
        numbers = {name: column[rows] for name, column in self.numbers.items()}
        return Context(len(rows), numbers, {name: codes[rows] for name, codes in self.categories.items()}, self.levels)


def level_codes(labels: Any, name: str, rows: int) -> np.ndarray:
    """Returns each row's label as a number from 0, in the labels' sorted order."""
    labels = np.asarray(labels)
    if labels.shape != (rows,):
        raise InputError(f"log: {name} needs one label for each of {rows:,} rows, but has shape {labels.shape}")
    if labels.dtype.kind == "f":
        checks.vectors(labels, name, "log")
    return np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)[1]


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name.lower()))

"""Columns whose cells name things: actions and categories."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxrl_offline.data.columns.names import label, without_zeros
from jaxrl_offline.io.tables import numbers
from jaxrl_offline.io.tables.cells import UserTable

_NOTHING = ("nan", "n/a", "#n/a", "null")


class Labels(NamedTuple):
    table: UserTable
    column: str
    distinct: list[str]
    """The distinct labels, in one spelling each. A missing label is empty."""
    codes: np.ndarray
    """Each row's index in `distinct`."""
    spellings: list[list[str]]
    """How each label was written, the commonest way first."""

    @classmethod
    def of(cls, table: UserTable, column: str) -> "Labels":
        text = table.text(column, lower=False).combine_chunks().dictionary_encode()
        written = text.dictionary.to_pylist()
        indices = text.indices.to_numpy()
        names = ["" if value.lower() in _NOTHING else label(value) for value in written]
        if (grouped := numbers.could_be_thousands(pa.chunked_array([text.dictionary]))).any():
            values = table.numbers_or_nan(column)[np.unique(indices, return_index=True)[1]]
            names = [label(str(x)) if unsure else name for name, x, unsure in zip(names, values, grouped, strict=True)]
        places = {name: i for i, name in enumerate(dict.fromkeys(names))}
        spellings: list[list[str]] = [[] for _ in places]
        for i in np.argsort(-np.bincount(indices), kind="stable"):
            spellings[places[names[i]]].append(written[i])
        return cls(table, column, list(places), np.array([places[name] for name in names], int)[indices], spellings)

    @property
    def as_written(self) -> list[str]:
        """Each label in its commonest spelling."""
        return [own[0] for own in self.spellings]

    def refuse(self, bad_labels: list[bool], reason: str) -> None:
        if any(bad_labels):
            text = self.table.text(self.column, lower=False)
            self.table.refuse(np.array(bad_labels)[self.codes], text, self.column, reason)

    def places_in(self, names: Sequence[str]) -> np.ndarray:
        """Returns each row's index in `names`, or -1."""
        return self._places_of_distinct(names)[self.codes]

    def among(self, names: Sequence[str], reason: str = "") -> np.ndarray:
        places = self._places_of_distinct(names)
        self.refuse((places < 0).tolist(), reason)
        return places[self.codes]

    def _places_of_distinct(self, names: Sequence[str]) -> np.ndarray:
        position = {name: i for i, name in enumerate(names)}
        return np.array([position.get(name, position.get(without_zeros(name), -1)) for name in self.distinct], np.int32)

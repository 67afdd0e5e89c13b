"""Columns whose cells name things: actions, categories and ids."""

import re
from typing import NamedTuple

import numpy as np

from jaxrl_offline.data.formats.tables.cells import UserTable, normal_name

_WHOLE = re.compile(r"(-?\d+)([.,]0*)?")
_FRACTION = re.compile(r"-?\d*[.,]\d+")


def label(text: str) -> str:
    """One spelling for a name or a number, whether it stands in a cell or in a column's name."""
    text = text.strip()
    if whole := _WHOLE.fullmatch(text):
        return str(int(whole[1]))
    if _FRACTION.fullmatch(text):
        return str(float(text.replace(",", ".")))
    return {"true": "1", "false": "0"}.get(text, normal_name(text))


def is_fraction(text: str) -> bool:
    return bool(_FRACTION.fullmatch(text)) and not _WHOLE.fullmatch(text)


class Labels(NamedTuple):
    table: UserTable
    column: str
    distinct: list[str]
    codes: np.ndarray
    """Each row's place in `distinct`."""

    @classmethod
    def of(cls, table: UserTable, column: str) -> "Labels":
        text = table.text(column).combine_chunks().dictionary_encode()
        places: dict[str, int] = {}
        merged = [places.setdefault(label(value), len(places)) for value in text.dictionary.to_pylist()]
        return cls(table, column, list(places), np.array(merged)[text.indices.to_numpy()])

    def refuse(self, bad_labels: list[bool], reason: str) -> None:
        if any(bad_labels):
            self.table.refuse(np.array(bad_labels)[self.codes], self.table.text(self.column), self.column, reason)

    def among(self, names: list[str], reason: str = "") -> np.ndarray:
        """Each row's place in `names`."""
        position = {name: i for i, name in enumerate(names)}
        self.refuse([name not in position for name in self.distinct], reason)
        return np.array([position[name] for name in self.distinct], np.int32)[self.codes]

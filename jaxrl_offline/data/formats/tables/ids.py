"""Columns that say whose a row is."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxrl_offline.data.formats.tables.cells import UserTable
from jaxrl_offline.errors import InputError

_ROWS_PROBED = 100_000


def read_ids(table: UserTable, name: str, if_missing: str) -> tuple[list[str], np.ndarray]:
    """The labels as written, except that 7.0 is 7, and each row's place among them."""
    ids = table.text(name, lower=False).combine_chunks().dictionary_encode()
    table.refuse(table.missing(name), table.text(name), name, if_missing)
    labels = [
        re.sub(r"^(\d+)[.,]0+$", r"\1", unicodedata.normalize("NFC", label)) for label in ids.dictionary.to_pylist()
    ]
    return labels, ids.indices.to_numpy()


def possible_ids(table: UserTable, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Codes for those of the columns whose text or whole numbers repeat. An empty cell is a label of its own."""
    found = {}
    for name in names:
        if not name or table.cells.column_names.count(name) > 1:
            continue
        column = table.column(name)
        try:
            probe = column[:_ROWS_PROBED].cast(pa.string())
            fractions = pc.any(pc.match_substring_regex(probe, r"^\s*[-+]?\d*[.,]\d*[1-9]\d*\s*$")).as_py()
            if fractions or pc.count_distinct(probe).as_py() == len(probe):
                continue
            text = table.text(name, lower=False)
        except (pa.ArrowException, InputError):  # lists, raw bytes and the like
            continue
        labels = pc.if_else(table.missing(name), None, text).combine_chunks().dictionary_encode()
        codes = labels.indices.fill_null(-1).to_numpy()
        found[name] = np.where(codes < 0, -1 - np.arange(len(codes)), codes)
    return found

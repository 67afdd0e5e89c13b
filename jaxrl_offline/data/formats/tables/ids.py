"""Columns that say whose a row is."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxrl_offline.data.formats.tables.cells import UserTable

_ROWS_PROBED = 1000


def read_ids(table: UserTable, name: str, if_missing: str) -> tuple[list[str], np.ndarray]:
    """The labels as written, except that 7.0 is 7, and each row's place among them."""
    ids = table.text(name, lower=False).combine_chunks().dictionary_encode()
    table.refuse(table.missing(name), table.text(name), name, if_missing)
    labels = [
        re.sub(r"^(\d+)[.,]0+$", r"\1", unicodedata.normalize("NFC", label)) for label in ids.dictionary.to_pylist()
    ]
    return labels, ids.indices.to_numpy()


def possible_ids(table: UserTable, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Codes for those of the columns that hold text or whole numbers. An empty cell is a label of its own."""
    found = {}
    for name in names:
        if not name or table.cells.column_names.count(name) > 1 or pa.types.is_nested(table.column(name).type):
            continue
        column = table.column(name)
        if pa.types.is_binary(column.type) or pa.types.is_fixed_size_binary(column.type):
            filled = column
        else:
            probe = column[:_ROWS_PROBED].cast(pa.string())
            if pc.any(pc.match_substring_regex(probe, r"^\s*[-+]?\d*[.,]\d*[1-9]")).as_py():
                continue
            filled = pc.if_else(pc.equal(table.text(name), ""), None, table.text(name, lower=False))
        codes = filled.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
        found[name] = np.where(codes < 0, -1 - np.arange(len(codes)), codes)
    return found

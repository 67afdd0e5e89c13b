"""Columns of ids, which say whom a row belongs to."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxrl_offline.data.columns.names import number_label
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.numbers import matches

_ROWS_PROBED = 100_000
_FEW_FRACTIONS = 10  # fewer are rates or prices, which tell nobody apart
# As pandas and NumPy write whole floats. 1.000 is left alone, since it may be a thousand.
_FLOAT = re.compile(r"\d+[.,](0{1,2}|0{4,}|\d{18}e\+\d\d)")
_ROUNDED = re.compile(r"^\d[.,]\d{1,5}[eE]\+(1[1-9]|[2-9]\d)$")


def read_ids(table: UserTable, name: str, if_missing: str) -> tuple[list[str], np.ndarray]:
    """Returns the labels as written, except that 7.0 is 7, and each row's index among them."""
    ids = table.text(name, lower=False).combine_chunks().dictionary_encode()
    table.refuse(table.missing(name), table.text(name), name, if_missing)
    if any(map(_ROUNDED.fullmatch, ids.dictionary.to_pylist())):
        reason = "is an id that a spreadsheet has rounded, so several may have become one. Export the ids as text"
        table.refuse(matches(table.text(name), _ROUNDED.pattern), table.text(name, lower=False), name, reason)
    return list(map(_id, ids.dictionary.to_pylist())), ids.indices.to_numpy()


def _id(text: str) -> str:
    if _FLOAT.fullmatch(text) and float(text.replace(",", ".")).is_integer():
        return number_label(text) or text
    return unicodedata.normalize("NFC", text)


def possible_ids(table: UserTable, names: Iterable[str], fractions: bool = False) -> dict[str, np.ndarray]:
    """Returns codes for the columns whose text, whole numbers or `fractions` repeat. Each empty cell is a label."""
    found = {}
    for name in names:
        if not name:
            continue
        try:
            probe = table.column(name)[:_ROWS_PROBED].cast(pa.string())
            has_fractions = pc.any(pc.match_substring_regex(probe, r"^\s*[-+]?\d*[.,]\d*[1-9]\d*\s*$")).as_py()
            most = fractions * len(probe) / 2 if has_fractions else len(probe) - 1
            least = _FEW_FRACTIONS if has_fractions else 0
            if not least <= pc.count_distinct(probe).as_py() <= most:
                continue
            text = table.text(name, lower=False)
        except (pa.ArrowException, InputError):  # lists, raw bytes, two columns of one name
            continue
        labels = pc.if_else(table.missing(name), None, text).combine_chunks().dictionary_encode()
        codes = labels.indices.fill_null(-1).to_numpy()
        found[name] = np.where(codes < 0, -1 - np.arange(len(codes)), codes)
    return found

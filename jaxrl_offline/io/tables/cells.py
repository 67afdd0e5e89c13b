"""A user's table, whose columns are found by name and whose faults are named by column and row."""

import contextlib
import dataclasses
import fnmatch
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxrl_offline.data import checks
from jaxrl_offline.data.columns.names import natural_order, normal_name
from jaxrl_offline.errors import InputError, suggestion
from jaxrl_offline.io.tables import numbers
from jaxrl_offline.io.tables.numbers import Decimal

_MISSING = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"])
_ROWS_PROBED = 1000
_ROW_NUMBERS = re.compile(r"_index_level_\d+_|unnamed:_0")  # pandas' index, which no wildcard means


@dataclasses.dataclass
class UserTable:
    source: str
    original: pa.Table
    """The table as it was read."""
    places: np.ndarray
    """Each row's number and line in a text file or a sheet, both from 1. Elsewhere its index, from 0, and no line."""
    decimal: Decimal | None = None
    separator: str | None = None
    used: tuple[str, ...] = ()
    """The columns whose cells may settle each other's decimal mark."""
    proved: dict[str, set[Decimal]] = dataclasses.field(default_factory=dict)
    """The decimal marks that each column's cells have shown. All parts of one file share this."""

    def __len__(self) -> int:
        return self.original.num_rows

    def __contains__(self, name: str) -> bool:
        return normal_name(name) in self._by_name

    @functools.cached_property
    def flat(self) -> list[tuple[str, pa.ChunkedArray]]:
        """Lists each header and its cells. A column of vectors or of records becomes one for each part."""
        return [
            part for own in zip(self.original.column_names, self.original.columns, strict=True) for part in _parts(*own)
        ]

    @functools.cached_property
    def _by_name(self) -> dict[str, list[tuple[str, pa.ChunkedArray]]]:
        found: dict[str, list] = {}
        for header, cells in self.flat:
            found.setdefault(normal_name(header), []).append((header, cells))
        return found

    @property
    def names(self) -> list[str]:
        return list(self._by_name)

    def header(self, name: str) -> str:
        return self._by_name[normal_name(name)][0][0].strip()

    def column(self, name: str) -> pa.ChunkedArray:
        first, *others = self._by_name[normal_name(name)]
        if others:
            raise InputError(f"{self.source}: two columns are named {name}")
        return first[1]

    def matching(self, patterns: Sequence[str]) -> list[str]:
        """Returns the columns that names or wildcards select: in the order given, and in natural order within one."""
        found: dict[str, None] = {}
        named = [name for name in self._by_name if not _ROW_NUMBERS.fullmatch(name)]
        for pattern in map(normal_name, patterns):
            names = [pattern] if pattern in self else fnmatch.filter(named, pattern)
            found |= dict.fromkeys(sorted(filter(None, names), key=natural_order))
        return list(found)

    def require(self, patterns: Sequence[str], flag: str) -> list[str]:
        for pattern in patterns:
            if not self.matching([pattern]):
                hint = suggestion(pattern, self.names[:30])
                raise InputError(f"{self.source}: no column matches {pattern!r}. {hint} Name it with {flag}")
        return self.matching(patterns)

    def using(self, names: Iterable[str]) -> "UserTable":
        return dataclasses.replace(self, used=tuple(names))

    def only(self, rows: np.ndarray) -> "UserTable":
        if rows.all():
            return self
        return dataclasses.replace(self, original=self.original.filter(rows), places=self.places[rows])

    def rows(self, first: int, count: int) -> "UserTable":
        places = self.places[first : first + count]
        return dataclasses.replace(self, original=self.original.slice(first, count), places=places)

    def refuse(self, bad: np.ndarray, values: Any, name: str, reason: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            value = values[row].as_py() if isinstance(values[row], pa.Scalar) else values[row]
            shown = repr(value[:60]) if isinstance(value, str) else f"{value:g}"
            shown = "an empty cell" if value == "" else shown
            raise InputError(f"{self.source}: column {name}, {self.place(row)}: {shown} {reason}")

    def place(self, row: int) -> str:
        number, line = self.places[row]
        return f"row {number} (line {line})" if line else f"row {number}"

    def text(self, name: str, lower: bool = True) -> pa.ChunkedArray:
        """Returns a column as trimmed text, which is empty where a cell is missing."""
        column = self.column(name)
        try:
            text = pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
        except pa.ArrowException:
            raise InputError(f"{self.source}: column {name} holds {column.type}, not single values") from None
        return pc.utf8_lower(text) if lower else text

    def missing(self, name: str) -> np.ndarray:
        if _is_numeric(column := self.column(name)):
            return column.is_null(nan_is_null=True).to_numpy()
        return pc.is_in(self.text(name), _MISSING).to_numpy()

    def numbers(self, name: str, gaps: bool = False) -> np.ndarray:
        """Reads finite float64 values, or with `gaps` NaN where missing. TRUE is 1, FALSE is 0 and 25% is 0.25."""
        values = self.numbers_or_nan(name)
        bad = ~(np.abs(values) <= checks.MAX_MAGNITUDE)
        if bad.any():
            bad = bad & ~self.missing(name) if gaps else bad
            self.refuse(bad, self.text(name), name, "is not a finite number within 1e15")
        return values

    def flags(self, name: str, may_be_empty: np.ndarray | bool = False) -> np.ndarray:
        values = np.where(may_be_empty & self.missing(name), 0, self.numbers_or_nan(name))
        self.refuse((values != 0) & (values != 1), self.text(name), name, "is neither true nor false")
        return values == 1

    def numbers_or_nan(self, name: str, truth_words: bool = True) -> np.ndarray:
        if _is_numeric(column := self.column(name)):
            return column.cast(pa.float64(), safe=False).to_numpy()
        text = self.text(name)
        with contextlib.suppress(pa.ArrowInvalid):  # most columns need none of the spellings below
            plain = pc.if_else(pc.is_in(text, _MISSING), None, text).cast(pa.float64()).to_numpy()
            has_points = pc.any(pc.match_substring(text, ".")).as_py()
            if not has_points or self._mark(name, text, quick=True) == "point":
                return plain
        mark = self._mark(name, text)
        return numbers.parse(numbers.with_truth_as_digits(text) if truth_words else text, mark)

    def _mark(self, name: str, text: pa.ChunkedArray, quick: bool = False) -> Decimal | None:
        """Refuses a number such as 1,234 unless its own column, or else another that is used, shows what it means."""
        if self.decimal:
            return self.decimal
        marks = self._marks_of(name, text[:_ROWS_PROBED]) if quick else None
        marks = marks or self._marks_of(name, text)
        if marks != {"point"} and numbers.could_be_thousands(text).any():
            marks = marks or self._marks_of_used
            # Commas between the cells suggest decimal points. Any other separator suggests nothing.
            unproved = "," if self.separator in (",", None) else ".,"
            if marks != {"point"}:
                doubtful = numbers.could_be_thousands(text, "." if marks == {"comma"} else ".," if marks else unproved)
                reason = "could be a decimal or thousands. Pass --decimal point or --decimal comma"
                self.refuse(doubtful, text, name, reason)
        return None if len(marks) != 1 else next(iter(marks))

    @functools.cached_property
    def _marks_of_used(self) -> set[Decimal]:
        texts = (name for name in self.used if not _is_numeric(self.column(name)))
        return set().union(*(self._marks_of(name, self.text(name)) for name in texts))

    def _marks_of(self, name: str, text: pa.ChunkedArray) -> set[Decimal]:
        self.proved.setdefault(name, set()).update(numbers.marks_proved(text))
        return self.proved[name]


def _is_numeric(column: pa.ChunkedArray) -> bool:
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(is_kind(column.type) for is_kind in kinds)


def _parts(header: str, column: pa.ChunkedArray) -> list[tuple[str, pa.ChunkedArray]]:
    if pa.types.is_struct(column.type):
        fields = zip(column.type, column.flatten(), strict=True)
        return [part for field, cells in fields for part in _parts(f"{header}_{field.name}", cells)]
    widths = pc.unique(pc.list_value_length(column).drop_null()) if hasattr(column.type, "value_field") else []
    if len(widths) == 1:
        return [(f"{header}_{i}", pc.list_element(column, i)) for i in range(widths[0].as_py())]
    return [(header, column)]

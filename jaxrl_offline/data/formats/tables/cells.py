"""Tables as people save them: CSV with any common separator, Parquet, or a DataFrame.

Column names match whatever their case and spacing, and title and blank rows are passed over. What could be read
in two ways is refused, with the line and the flag that settles it.
"""

import csv
import dataclasses
import fnmatch
import functools
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from jaxrl_offline.data import checks
from jaxrl_offline.data.limits import check_fits
from jaxrl_offline.errors import InputError, first_line, suggestion

Decimal = Literal["point", "comma"]

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_MISSING = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"])
_TRUTH = {"1": "true|yes|t|y|wahr|vrai", "0": "false|no|f|n|falsch|faux"}
_PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"


def normal_name(name: Any) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", str(name)).strip().lower())


def natural_order(name: str) -> list[Any]:
    """A sort key that puts obs_10 after obs_9."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


@dataclasses.dataclass
class UserTable:
    source: str
    cells: pa.Table
    """Under normalised column names."""
    places: np.ndarray
    """Each row's number and line in a text file, both from 1. Elsewhere its index, from 0, and no line."""
    decimal: Decimal | None

    def __len__(self) -> int:
        return self.cells.num_rows

    def __contains__(self, name: str) -> bool:
        return normal_name(name) in self.cells.column_names

    def matching(self, patterns: Sequence[str]) -> list[str]:
        """The columns that the names or wildcards select: in the order given, and in natural order within one."""
        found: dict[str, None] = {}
        for pattern in map(normal_name, patterns):
            names = [pattern] if pattern in self else fnmatch.filter(self.cells.column_names, pattern)
            found |= dict.fromkeys(sorted(names, key=natural_order))
        return list(found)

    def require(self, patterns: Sequence[str], flag: str) -> list[str]:
        for pattern in patterns:
            if not self.matching([pattern]):
                hint = suggestion(pattern, self.cells.column_names[:30])
                raise InputError(f"{self.source}: no column matches {pattern!r}. {hint} Name it with {flag}")
        return self.matching(patterns)

    def refuse(self, bad: np.ndarray, values: Any, name: str, reason: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            value = values[row].as_py() if isinstance(values[row], pa.Scalar) else values[row]
            shown = "an empty cell" if value in ("", None) else repr(value) if isinstance(value, str) else f"{value:g}"
            raise InputError(f"{self.source}: column {name}, {self.place(row)}: {shown} {reason}")

    def place(self, row: int) -> str:
        number, line = self.places[row]
        return f"row {number} (line {line})" if line else f"row {number}"

    def column(self, name: str) -> pa.ChunkedArray:
        if self.cells.column_names.count(normal_name(name)) > 1:
            raise InputError(f"{self.source}: two columns are named {name}")
        return self.cells[normal_name(name)]

    def only(self, rows: np.ndarray) -> "UserTable":
        return (
            self if rows.all() else dataclasses.replace(self, cells=self.cells.filter(rows), places=self.places[rows])
        )

    def text(self, name: str, lower: bool = True) -> pa.ChunkedArray:
        """Trimmed, and empty where missing."""
        try:
            text = pc.utf8_trim_whitespace(self.column(name).cast(pa.string()).fill_null(""))
            return pc.utf8_lower(text) if lower else text
        except pa.ArrowException:
            raise InputError(
                f"{self.source}: column {name} holds {self.column(name).type}, not single values"
            ) from None

    def missing(self, name: str) -> np.ndarray:
        return pc.is_in(self.text(name), _MISSING).to_numpy()

    def numbers(self, name: str) -> np.ndarray:
        """Finite float64 values. TRUE and FALSE are 1 and 0, and 25% is 0.25."""
        values = self.numbers_or_nan(name)
        bad = ~(np.abs(values) <= checks.MAX_MAGNITUDE)
        if bad.any():
            self.refuse(bad, self.text(name), name, "is not a finite number within 1e15")
        return values

    def numbers_or_nan(self, name: str, truth_words: bool = True) -> np.ndarray:
        column = self.column(name)
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy()
        text = self.text(name)
        if self._has_plain_numbers:
            try:
                return text.cast(pa.float64()).to_numpy()
            except pa.ArrowInvalid:
                pass  # some cell needs the spellings below
        for digit, words in _TRUTH.items() if truth_words else ():
            text = pc.replace_substring_regex(text, f"^({words})$", digit)
        percent = pc.ends_with(text, "%").to_numpy()
        text = pc.replace_substring_regex(pc.replace_substring(text, "\u2212", "-"), r"[\pZ]*%$", "")
        text = self._with_decimal_point(name, text)
        values = pc.if_else(pc.match_substring_regex(text, _PLAIN_NUMBER), text, None).cast(pa.float64()).to_numpy()
        return np.where(percent, values / 100, values)

    def _with_decimal_point(self, name: str, text: pa.ChunkedArray) -> pa.ChunkedArray:
        mark = self.decimal or (next(iter(self._marks_seen)) if len(self._marks_seen) == 1 else None)
        if self.decimal is None:
            # 1,234 is in doubt unless other cells prove the mark. 1.234 is only beside decimal commas.
            doubtful = {"point": "", "comma": r"\.", None: "[.,]" if self._marks_seen else ","}[mark]
            if doubtful:
                bad = pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}{doubtful}\d{{3}}$").to_numpy()
                self.refuse(bad, text, name, "could be a decimal or thousands. Pass --decimal point or --decimal comma")
        for grouping, decimal in {"point": [(",", ".")], "comma": [(".", ",")], None: [(",", "."), (".", ",")]}[mark]:
            grouped = rf"^[+-]?[1-9]\d{{0,2}}([{grouping}'\pZ]\d{{3}})+([{decimal}]\d*)?$"
            ungrouped = pc.replace_substring_regex(text, rf"[{grouping}'\pZ]", "")
            if mark is not None or grouping == ",":
                text = pc.if_else(pc.match_substring_regex(text, grouped), ungrouped, text)
        return text if mark == "point" else pc.replace_substring(text, ",", ".")

    @property
    def _has_plain_numbers(self) -> bool:
        return self.decimal == "point" or (self.decimal is None and "comma" not in self._marks_seen)

    @functools.cached_property
    def _marks_seen(self) -> set[Decimal]:
        """The decimal marks that some cell proves, by being a number that cannot be grouped thousands."""
        seen: set[Decimal] = set()
        marks: dict[Decimal, tuple[str, str]] = {"point": (r"\.", ","), "comma": (",", r"\.")}
        for mark, (own, other) in marks.items():
            not_three_decimals = rf"\d*{own}(\d{{1,2}}|\d{{4,}})"
            not_a_leading_group = rf"(0?|\d{{4,}}|\d{{1,3}}({other}\d{{3}})+){own}\d+"
            number = rf"({not_three_decimals}|{not_a_leading_group}|\d{own}\d+[eE][+-]?\d+)"
            texts = (column for column in self.cells.columns if pa.types.is_string(column.type))
            if any(
                pc.any(pc.match_substring_regex(x, rf"^\s*[+\-\x{{2212}}]?{number}\s*%?\s*$")).as_py() for x in texts
            ):
                seen.add(mark)
        return seen


def read_table(source: Any, expected: Sequence[str], decimal: Decimal | None = None) -> UserTable:
    """Reads a path or a DataFrame. In a text file, the header is the first line with most of the `expected` names."""
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "iloc"):
            raise InputError(f"A table is a path or a pandas DataFrame, not a {type(source).__name__}")
        try:
            return _from_arrow("table", pa.Table.from_pandas(source), decimal)
        except (pa.ArrowException, ValueError) as error:
            raise InputError(f"table: {'; '.join(map(str, error.args))}") from None
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            with pyarrow.parquet.ParquetFile(path) as file:
                check_fits(path, 8 * file.metadata.num_rows * file.metadata.num_columns)
                return _from_arrow(str(path), file.read(), decimal)
        check_fits(path, 2 * path.stat().st_size)
        return _read_text(path, expected, decimal)
    except (pa.ArrowException, OSError, UnicodeDecodeError, csv.Error) as error:
        if isinstance(error, UnicodeDecodeError) or "UTF8" in str(error):
            raise InputError(f"{path}: not UTF-8 text. Save it as CSV UTF-8") from None
        raise InputError(f"{path}: cannot be read as a table: {first_line(error)}") from None


def _from_arrow(source: str, cells: pa.Table, decimal: Decimal | None) -> UserTable:
    names = []
    flat = []
    for name, column in zip(map(normal_name, cells.column_names), cells.columns, strict=True):
        # A column of equally long vectors becomes name_0, name_1 and so on.
        widths = pc.unique(pc.list_value_length(column).drop_null()) if hasattr(column.type, "value_field") else []
        if len(widths) == 1:
            names += [f"{name}_{i}" for i in range(widths[0].as_py())]
            flat += [pc.list_element(column, i) for i in range(widths[0].as_py())]
        else:
            names.append(name)
            flat.append(column.cast(pa.string()) if pa.types.is_large_string(column.type) else column)
    places = np.arange(cells.num_rows)[:, None] * [1, 0]
    return _without_blank_rows(UserTable(source, pa.table(flat, names), places, decimal))


def _read_text(path: Path, expected: Sequence[str], decimal: Decimal | None) -> UserTable:
    with io.TextIOWrapper(pa.input_stream(str(path)), encoding="utf-8-sig") as file:
        lines = list(itertools.islice(file, _LINES_ABOVE_HEADER))
    if not any(line.strip() for line in lines):
        raise InputError(f"{path}: holds no rows")

    def names_at(place: tuple[int, str]) -> list[str]:
        return [
            normal_name(name)
            for name in next(csv.reader([lines[place[0]]], delimiter=place[1], skipinitialspace=True), [])
        ]

    def likeness(place: tuple[int, str]) -> tuple[int, int]:
        names = names_at(place)
        return sum(bool(fnmatch.filter(names, normal_name(name))) for name in expected), sum(map(bool, names))

    header, separator = max(itertools.product(range(len(lines)), _SEPARATORS), key=likeness)
    names = names_at((header, separator))
    skipped: list[Any] = []
    ragged: list[Any] = []

    def on_uneven_row(row: Any) -> str:
        blank = not row.text.strip(_SEPARATORS + " ")
        (skipped if blank else ragged).append(row)
        return "skip" if blank else "error"

    positions = [str(i) for i in range(len(names))]
    try:
        cells = pyarrow.csv.read_csv(
            str(path),
            pyarrow.csv.ReadOptions(skip_rows=header + 1, column_names=positions, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                ignore_empty_lines=False,
                newlines_in_values=True,
                invalid_row_handler=on_uneven_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        raise InputError(
            f"{path}: line {row.number} has {row.actual_columns} cells, but the header has {len(names)}"
        ) from None
    lines_read = header + 2 + np.arange(cells.num_rows + len(skipped))
    places = np.setdiff1d(lines_read, [row.number for row in skipped], assume_unique=True)
    table = _without_blank_rows(
        UserTable(str(path), cells.rename_columns(names), np.column_stack([places, places]), decimal)
    )
    table.places[:, 0] = 1 + np.arange(len(table))
    return table


def _without_blank_rows(table: UserTable) -> UserTable:
    blank = np.ones(len(table), bool)
    for column in table.cells.columns:
        if not blank.any():
            break
        text = pa.types.is_string(column.type)
        blank &= (pc.equal(pc.utf8_trim_whitespace(column.fill_null("")), "") if text else column.is_null()).to_numpy()
    if blank.all():
        raise InputError(f"{table.source}: holds no rows")
    return table.only(~blank)

"""CSV with any common separator, under any title."""

import contextlib
import csv
import fnmatch
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxrl_offline.data.columns.names import normal_name
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.tables.cells import UserTable

LINES_ABOVE_HEADER = 50

_SEPARATORS = ",;\t|"
_BYTES_AT_ONCE = 2**22


class _Header(NamedTuple):
    lines_above: int
    separator: str
    names: list[str]


def likeness(cells: Sequence[Any], expected: Sequence[str]) -> tuple[int, int]:
    """Scores a line as the header: by how many of the `expected` names it has, and then by its number of cells."""
    names = set(map(normal_name, cells)) - {""}
    patterns = map(normal_name, expected)
    return sum(x in names or ("*" in x and bool(fnmatch.filter(names, x))) for x in patterns), sum(map(bool, cells))


def parts(path: Path, expected: Sequence[str]) -> Iterator[UserTable]:
    header = _header(path, expected)
    skipped: list[int] = []

    def on_uneven_row(row: Any) -> str:
        if row.text.strip(_SEPARATORS + " "):
            return "error"
        skipped.append(row.number)
        return "skip"

    positions = [str(i) for i in range(len(header.names))]
    options = (
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=_BYTES_AT_ONCE, skip_rows=header.lines_above + 1, column_names=positions
        ),
        pyarrow.csv.ParseOptions(
            delimiter=header.separator,
            ignore_empty_lines=False,
            newlines_in_values=True,
            invalid_row_handler=on_uneven_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
    )
    record = header.lines_above + 2
    breaks_so_far = 0
    try:
        with opened(path) as stream:
            for batch in pyarrow.csv.open_csv(stream, *options):
                breaks = _line_breaks(batch)
                if breaks.any() and not breaks_so_far:
                    _refuse_broken_rows(path, header)
                passed = list(skipped)
                records = np.setdiff1d(record + np.arange(len(batch) + len(passed)), passed)[: len(batch)]
                lines = records + breaks_so_far + breaks.cumsum() - breaks
                record = records.max(initial=record - 1) + 1
                breaks_so_far += int(breaks.sum())
                cells = pa.table(batch).rename_columns(header.names)
                yield UserTable(str(path), cells, np.column_stack([lines, lines]), separator=header.separator)
    except pa.ArrowInvalid as error:
        _refuse_broken_rows(path, header)
        if "Empty CSV" not in str(error):
            raise


def opened(path: Path) -> pa.NativeFile:
    return pa.input_stream(str(path), "gzip" if path.suffix.lower() == ".gz" else "detect")


def _lines(path: Path) -> TextIO:
    return io.TextIOWrapper(opened(path), encoding="utf-8-sig", newline="")


def _header(path: Path, expected: Sequence[str]) -> _Header:
    with _lines(path) as file:
        lines = list(itertools.islice(file, LINES_ABOVE_HEADER))
    readings = []
    for (above, line), separator in itertools.product(enumerate(lines), _SEPARATORS):
        with contextlib.suppress(csv.Error):  # a wide line is too long to be one cell
            names = next(csv.reader([line.rstrip("\r\n")], delimiter=separator, skipinitialspace=True), [])
            readings.append(_Header(above, separator, names))
    if not any(any(reading.names) for reading in readings):
        raise InputError(f"{path}: holds no rows")
    return max(readings, key=lambda reading: likeness(reading.names, expected))


def _line_breaks(batch: pa.RecordBatch) -> np.ndarray:
    """Counts the line breaks within each row's cells."""
    breaks = np.zeros(len(batch), int)
    for column in batch.columns:
        if np.isin(np.frombuffer(column.buffers()[2] or b"", np.uint8), (10, 13)).any():
            breaks += pc.count_substring_regex(column, r"\r\n|\r|\n").to_numpy()
    return breaks


def _refuse_broken_rows(path: Path, header: _Header) -> None:
    """Finds broken rows with Python's strict reader. Arrow lets a stray quote swallow rows, and counts no lines."""
    width = len(header.names)
    with _lines(path) as file:
        body = itertools.islice(file, header.lines_above + 1, None)
        rows = csv.reader(body, delimiter=header.separator, strict=True)
        while True:
            first = rows.line_num + 1
            line = f"{path}: line {header.lines_above + 1 + first}"
            stray = InputError(f'{line} opens a quote that takes in the rows after it. Close it, or remove the "')
            try:
                cells = next(rows, None)
            except csv.Error as error:
                if rows.line_num > first or "end of data" in str(error):
                    raise stray from None
                continue
            if cells is None:
                return
            if rows.line_num > first and any(_holds_rows(cell, header) for cell in cells):
                raise stray
            if len(cells) != width and "".join(cells).strip(_SEPARATORS + " "):
                raise InputError(f"{line} has {len(cells)} cells, but the header has {width}")


def _holds_rows(cell: str, header: _Header) -> bool:
    """Tells whether a cell has swallowed rows: it then has a row's worth of separators for each line break."""
    breaks = len(list(filter(None, cell.splitlines()))) - 1
    separators = cell.count(header.separator)
    return len(header.names) > 2 and breaks > 0 and separators == breaks * (len(header.names) - 1)
